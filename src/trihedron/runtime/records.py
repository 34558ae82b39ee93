"""Kernel helpers that are generated from the fields of a named tuple of floats."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from .binding import define, is_record
from .lang import Reals, select


class Columns(NamedTuple):
    """Keeps records in a buffer one field after another, so that lanes read them together.

    `put(buffer, slots, slot, record)` writes and `get(buffer, slots, slot)` reads one of `slots`
    records. The buffer holds `fields * slots` floats.
    """

    fields: int
    put: Callable[[Reals, int, int, Any], None]
    get: Callable[[Reals, int, int], Any]


@cache
def columns(record: type) -> Columns:
    """Return the helpers that store and load a record, whose fields may be records too."""
    paths = list(_paths(record))
    cells = [f"buffer[{number} * slots + slot]" for number in range(len(paths))]
    writes = "".join(
        f"    {cell} = record{path}\n" for cell, path in zip(cells, paths, strict=True)
    )
    classes: dict[str, object] = {}
    reads = _construction(record, iter(cells), classes)
    return Columns(
        len(paths),
        define(f"def put(buffer, slots, slot, record):\n{writes}", {}),
        define(f"def get(buffer, slots, slot):\n    return {reads}\n", classes),
    )


@cache
def comparison(record: type) -> Callable[[Any, Any], float]:
    """Return a helper that gives `a - b` for the first field in which two records differ, or 0."""
    last, *others = reversed(list(_paths(record)))
    steps = "".join(f"    gap = select(a{p} == b{p}, gap, a{p} - b{p})\n" for p in others)
    source = f"def compare(a, b):\n    gap = a{last} - b{last}\n{steps}    return gap\n"
    return define(source, {"select": select})


def _paths(record: type) -> Iterator[str]:
    for name, kind in record.__annotations__.items():
        for rest in _paths(kind) if is_record(kind) else [""]:
            yield f".{name}{rest}"


def _construction(record: type, cells: Iterator[str], classes: dict[str, object]) -> str:
    classes[record.__name__] = record
    fields = [
        _construction(kind, cells, classes) if is_record(kind) else next(cells)
        for kind in record.__annotations__.values()
    ]
    return f"{record.__name__}({', '.join(fields)})"
