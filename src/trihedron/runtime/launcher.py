"""The function that checks a launch's arguments and flattens them into numbers and addresses.

It is generated for each kernel, because a general loop over the arguments would take longer than
most launches.
"""

import struct
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from .lang import Precision
from .parameters import Group, Parameter

if TYPE_CHECKING:
    from .kernel import Kernel, Program
    from .places import Place

Record = TypeVar("Record", bound=tuple[Any, ...])

_FEW = 12
"""A record of no more numbers, and no buffer, is flattened sooner than it is looked up."""
_LAUNCH = """
def {name}(_count, _cost_ns, _times, _shape, {arguments}):
    {unpacking}
    _values = (*_shape, {values})
    try:
        _run(_count, _values, _place, _cost_ns, _times, ({arguments}))
    except _packing_error:
        _explain(_values[len(_shape):])
"""
_RECORD = """
def _flat_{name}({name}):
    if type({name}) is not _type_{name}:
        if type({name}) is not _reused_{name}:
            _wrong_record({label!r}, _type_{name}, {name})
        _known = {name}.__dict__
        if _key not in _known:
            _known[_key] = _flat_{name}(_new(_type_{name}, {name}))
        return _known[_key]
    {unpacking}
    return ({values})
"""


def reused(record: Record) -> Record:
    """Return an equal record that only its first launch has to check and flatten."""
    return tuple.__new__(_reusable(type(record)), record)  # type: ignore[no-any-return]


@cache
def _reusable(record: type) -> Any:
    """Return a subclass whose instances, unlike a named tuple's, can keep their flat form."""

    def reduce(self: Any) -> tuple[Any, ...]:
        return record, tuple(self)  # a copy has other addresses

    return type(record.__name__, (record,), {"__reduce__": reduce})


def make_launcher(
    kernel: "Kernel[...]", program: "Program", place: "Place", precision: Precision
) -> Callable[..., None]:
    """Return a function of the count, cost, times and shape, and then the kernel's arguments."""
    functions, labels = [], []
    scope: dict[str, Any] = {"_run": program.run, "_place": place, "_wrong_record": _wrong_record}
    scope |= {"_new": tuple.__new__, "_key": f"{precision} on {place.device}"}

    def flatten(name: str, label: str, item: Parameter | Group, lines: list[str]) -> str:
        """Return the source of a variable's flat values, after any `lines` that this adds."""
        if isinstance(item, Parameter):
            element = item.element or precision
            scope[f"_{element}"] = place.address_reader(element)
            labels.append((label, element))
            return f"_{element}({name}, {label!r}), " if item.is_buffer else f"{name}, "
        members = [f"{name}_{number}_" for number in range(len(item.members))]
        flat = [*_parameters(item)]
        has_function = item.record and (len(flat) > _FEW or any(part.is_buffer for part in flat))
        own = [] if has_function else lines
        if item.record:
            scope[f"_type_{name}"], scope[f"_reused_{name}"] = item.record, _reusable(item.record)
        if item.record and not has_function:
            check = f"_wrong_record({label!r}, _type_{name}, {name})"
            own.append(f"isinstance({name}, _type_{name}) or {check}")
        own.append(f"({_listed(members)}) = {name}")
        fields = getattr(item.record, "_fields", range(len(members)))
        parts = zip(members, fields, item.members, strict=True)
        values = "".join(flatten(x, f"{label}.{field}", part, own) for x, field, part in parts)
        if not has_function:
            return values
        unpacking = "\n    ".join(own)
        functions.append(_RECORD.format(name=name, label=label, unpacking=unpacking, values=values))
        return f"*_flat_{name}({name}), "

    def explain(given: tuple[Any, ...]) -> None:
        for value, (label, element) in zip(given, labels, strict=True):
            try:
                struct.pack("d" if element.startswith("float") else "q", value)
            except struct.error:
                raise TypeError(f"{label} must fit {element}, got {value!r}") from None
        raise

    lines, arguments = ["pass"], kernel.signature.arguments
    values = "".join(
        flatten(x, f"{kernel.name}: {x}", item, lines) for x, item in arguments.items()
    )
    unpacking = "\n    ".join(lines)
    functions.append(
        _LAUNCH.format(
            name=kernel.name, arguments=_listed([*arguments]), unpacking=unpacking, values=values
        )
    )
    scope |= {"_packing_error": struct.error, "_explain": explain}
    exec(compile("".join(functions), f"<launch of {kernel.name}>", "exec"), scope)
    return scope[kernel.name]  # type: ignore[no-any-return]


def _parameters(item: Parameter | Group) -> Iterator[Parameter]:
    if isinstance(item, Parameter):
        yield item
    else:
        for member in item.members:
            yield from _parameters(member)


def _listed(names: list[str]) -> str:
    return "".join(f"{name}, " for name in names)


def _wrong_record(label: str, record: type, value: object) -> None:
    raise TypeError(f"{label} must be a {record.__name__}, got a {type(value).__name__}")
