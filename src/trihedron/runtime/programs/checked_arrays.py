"""Arrays inside users' programs, where every index is checked.

A failed check touches no memory. It leaves a record in the launch's `fault` buffer, from which the
launcher raises. Helpers here take a value and a site: `(fault, place in the source, ...)`.
"""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from ..binding import define
from ..lang import Ints, atomic_add, atomic_try_replace, clock, has_turn, load_fresh

FAULT_FIELDS = 5
OUT_OF_RANGE, READ_ONLY = 1, 2


class View(NamedTuple):
    """An array of any strides. `data[0]` can always be read. Booleans are held as bytes."""

    data: Any
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    writable: int
    is_boolean: int


class ProgramError(Exception):
    """A mistake that shows only once the types are known."""


def report(fault: Ints, kind: int, site: int, index: int, size: int) -> None:
    """Record the launch's first fault."""
    if atomic_add(fault, 0, 1) == 0:
        fault[1], fault[2], fault[3], fault[4] = kind, site, index, size


# Generated helpers cannot name a primitive, so they call these.


_LONGEST_WAIT, _SCRAMBLE = 2**19, 0x9E3779B1


def _add(data: Any, offset: int, value: Any) -> None:
    atomic_add(data, offset, value)


def _load(data: Any, offset: int) -> Any:
    return load_fresh(data, offset)


def _try_replace(data: Any, offset: int, old: Any, new: Any) -> bool:
    """Of the threads that want one element or its neighbours, only one could succeed."""
    return atomic_try_replace(data, offset, old, new) if has_turn(offset >> 2) else False


def _back_off(limit: int) -> int:
    """Wait for a random part of some cycles after a lost race, and return the next limit.

    If a GPU's threads all retried at once, the time would grow with the square of their number.
    """
    start = clock()
    end = start + ((start * _SCRAMBLE >> 16 & 0xFFFF) * limit >> 16)
    while clock() < end:
        pass
    return min(2 * limit, _LONGEST_WAIT)


_NUMBER_TYPES = {
    name: getattr(np, name)
    for name in ("float32", "float64", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)))
}
ELEMENTS = {"bool": "uint8"} | {name: name for name in _NUMBER_TYPES}
"""The types of array that a program takes, and the type as which it sees each."""


def foreign(source: str, **scope: object) -> FunctionType:
    """Return a generated helper that keeps Python's own arithmetic."""
    function = define(source, scope)
    function.__dict__["foreign"] = source
    return function


def _generic(label: str, choose: Callable[[Any, Any], str]) -> FunctionType:
    """Return a helper whose body `choose` writes for its two arguments' types."""
    scope: dict[str, object] = {"report": report, "View": View, **_NUMBER_TYPES}
    scope |= {"add": _add, "load": _load, "try_replace": _try_replace, "back_off": _back_off}
    helper = cache(lambda body: foreign(f"def helper(x, y):\n{body}", **scope))

    def generic(x: Any, y: Any) -> FunctionType:
        return helper(choose(x, y))

    generic.__dict__.update(generic=True, foreign=label)
    return generic  # type: ignore[return-value]


def _rank(kind: Any) -> int | None:
    """Return the number of dimensions of a view's type, or None for any other type."""
    return len(kind[2]) if getattr(kind, "instance_class", None) is View else None


def _wrapped(position: int, size: str, on_fault: str) -> str:
    """Return the lines that set `k` to a site's index, counted from the front and checked."""
    return (
        f"    k = int(y[{position}])\n"
        f"    k = k + {size} if k < 0 else k\n"
        f"    if not 0 <= k < {size}:\n"
        f"        report(y[0], {OUT_OF_RANGE}, y[1], int(y[{position}]), {size})\n"
        f"        return {on_fault}\n"
    )


def _located(rank: int, indices: list[Any], on_fault: str) -> str:
    """Return the lines that set `start` to the element or the part that a site's indices pick."""
    if len(indices) > rank:
        raise ProgramError(f"{len(indices)} indices for an array of {rank} dimensions")
    _check_integers(indices)
    steps = (
        _wrapped(2 + k, f"x.shape[{k}]", on_fault) + f"    start += k * x.strides[{k}]\n"
        for k in range(len(indices))
    )
    return "    start = x.start\n" + "".join(steps)


def _check_integers(indices: list[Any]) -> None:
    for index in indices:
        if not hasattr(index, "signed"):
            raise ProgramError(f"an index must be an integer, got {index}")


def _fields(name: str, first: int, rank: int, factor: str = "") -> str:
    return "(" + "".join(f"x.{name}[{k}]{factor}, " for k in range(first, rank)) + ")"


@cache
def getter(constant: int | None) -> FunctionType:
    """Return the helper for `x[i, ...]`. A tuple of mixed types needs its `constant` index."""

    def choose(x: Any, y: Any) -> str:
        rank, indices = _rank(x), list(y)[2:]
        if rank is None:
            if len(indices) != 1 or not hasattr(x, "__len__"):
                raise ProgramError(f"a value of type {x} cannot take {len(indices)} indices")
            _check_integers(indices)
            if constant is None:
                return _wrapped(2, str(len(x)), "x[0]") + "    return x[k]\n"
            if not -len(x) <= constant < len(x):
                raise ProgramError(f"index {constant} is out of range for a tuple of {len(x)}")
            return f"    return x[{constant % len(x)}]\n"
        if len(indices) == rank:
            # The CUDA compiler mistakes the sign of a narrow integer in several conversions.
            is_narrow = hasattr(x[0].dtype, "signed") and x[0].dtype.bitwidth < 64
            first, own = (f"{'int64' * is_narrow}(x.data[{cell}])" for cell in ("0", "start"))
            return _located(rank, indices, first) + f"    return {own}\n"
        shape = _fields("shape", len(indices), rank)
        strides = _fields("strides", len(indices), rank)
        nothing = (
            f"View(x.data, x.start, {_fields('shape', len(indices), rank, ' * 0')}, {strides}, "
            "x.writable, x.is_boolean)"
        )
        return (
            _located(rank, indices, nothing)
            + f"    return View(x.data, start, {shape}, {strides}, x.writable, x.is_boolean)\n"
        )

    return _generic(f"get {constant}", choose)


def _setting(x: Any, y: Any) -> str:
    """Return the lines that store a value, converted with the sign that its own type has."""
    return _writing(x, y, lambda cell, value, _: f"    x.data[{cell}] = {x[0].dtype}({value})\n")


def _writing(x: Any, y: Any, write: Callable[[str, str, Any], str]) -> str:
    """Return the lines that check a site, and then `write` its value to an element or a row."""
    rank, (*indices, value) = _rank(x), list(y)[2:]
    if rank is None:
        raise ProgramError(f"only an array's elements can be assigned, got {x}")
    last = len(y) - 1
    lines = (
        f"    if x.writable == 0:\n        report(y[0], {READ_ONLY}, y[1], 0, 0)\n        return\n"
        + _located(rank, indices, "")
    )
    if len(indices) == rank and not hasattr(value, "__len__"):
        return lines + write("start", f"y[{last}]", value)
    if len(indices) != rank - 1 or _rank(value) is not None or not hasattr(value, "__len__"):
        raise ProgramError(
            "assign a number to an element, or a tuple to a row, "
            f"of this array of {rank} dimensions"
        )
    size = f"x.shape[{rank - 1}]"
    lines += (
        f"    if {size} != {len(value)}:\n        report(y[0], {OUT_OF_RANGE}, y[1], max({size}, "
        f"{len(value)}) - 1, min({size}, {len(value)}))\n        return\n"
    )
    return lines + "".join(
        write(f"start + {k} * x.strides[{rank - 1}]", f"y[{last}][{k}]", value[k])
        for k in range(len(value))
    )


@cache
def updater(operator: str) -> FunctionType:
    """Return the helper for an augmented assignment such as `x[i, ...] += value`. It is atomic."""

    def choose(x: Any, y: Any) -> str:
        def updated(cell: str, value: str, kind: Any) -> str:
            element = x[0].dtype
            # Both devices can add to 32 and 64 bits in one instruction. A fraction that is added
            # to an integer must not be cut off before the sum is.
            is_exact = hasattr(kind, "signed") or not hasattr(element, "signed")
            if operator in ("+", "-") and element.bitwidth >= 32 and is_exact:
                return f"    add(x.data, {cell}, {element}({operator}{element}({value})))\n"
            new = f"{element}(old {operator} {value})"
            if str(element) == "uint8":
                new = f"uint8((old {operator} {value}) != 0) if x.is_boolean != 0 else {new}"
            return (
                "    wait = 256\n"
                "    while True:\n"
                f"        old = load(x.data, {cell})\n"
                f"        if try_replace(x.data, {cell}, old, {new}):\n"
                "            break\n"
                "        wait = back_off(wait)\n"
            )

        return _writing(x, y, updated)

    return _generic(f"update {operator}", choose)


setter = _generic("set", _setting)
length = _generic(
    "len", lambda x, y: "    return len(x)\n" if _rank(x) is None else "    return x.shape[0]\n"
)


@cache
def unpacker(count: int) -> FunctionType:
    """Return the helper that gives a row of `count` numbers as a tuple, and leaves a tuple be."""

    def choose(x: Any, y: Any) -> str:
        if _rank(x) is None:
            if not hasattr(x, "__len__") or len(x) != count:
                raise ProgramError(f"expected {count} values, got {x}")
            return "    return x\n"
        if _rank(x) != 1:
            raise ProgramError(
                f"expected a row of {count} numbers, got an array of {_rank(x)} dimensions"
            )
        values = "".join(f"x.data[x.start + {k} * x.strides[0]], " for k in range(count))
        return (
            f"    if x.shape[0] != {count}:\n"
            f"        report(y[0], {OUT_OF_RANGE}, y[1], max(x.shape[0], {count}) - 1, "
            f"min(x.shape[0], {count}))\n"
            f"        return ({'x.data[0], ' * count})\n"
            f"    return ({values})\n"
        )

    return _generic(f"unpack {count}", choose)
