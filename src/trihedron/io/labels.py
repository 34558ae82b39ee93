"""Files of boxes: .npy arrays, tables, DOTA labels and KITTI labels."""

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..boxes import convert
from ..boxes.kinds import QuaternionOrder, kind_of
from .headers import Header, parse_header
from .tables import Table, read_table

_TAILS: dict[int, tuple[int, ...]] = {5: (5,), 7: (7,), 8: (4, 2), 10: (10,), 24: (8, 3)}
_WIDEST_RADIANS = 2 * math.pi + 0.01
"""A full turn, and room for its rounding."""

Fault = Callable[[int, str], ValueError]


@dataclass(frozen=True)
class Labels:
    """Boxes in Trihedron's conventions, with their classes and scores where the file has them.

    `quaternion` is the order of the last four columns of free cuboids, and otherwise None.
    """

    boxes: NDArray[np.floating[Any]]
    classes: NDArray[np.object_] | None = None
    scores: NDArray[np.floating[Any]] | None = None
    quaternion: QuaternionOrder = None


class _Options(NamedTuple):
    degrees: bool | None
    quaternion: QuaternionOrder
    scored: bool


def read_boxes(
    path: str | os.PathLike[str],
    *,
    degrees: bool | None = None,
    quaternion: QuaternionOrder = None,
    scored: bool = False,
) -> Labels:
    """Read a .npy array, a CSV or whitespace table, a DOTA label file or a KITTI label file.

    Angles are radians unless `degrees` is true or the file names their unit. If nothing says,
    an angle beyond a full turn in radians is an error. `quaternion` gives the order of free
    cuboids' last four columns. With `scored`, an unnamed column after the box is its score.

    A faulty or ambiguous file raises `ValueError`, naming the file, the line and the cause.
    """
    kind_of("boxes", (5,), quaternion)
    path, options = Path(path), _Options(degrees, quaternion, scored)
    if path.suffix.lower() == ".npy":
        return _read_array(path, options)
    table = read_table(path)
    header = next(filter(None, map(parse_header, reversed(table.preamble))), None)
    if not table.lines:
        return _without_rows(table)
    if _is_kitti(table) and (header is None or "ry" in header.columns):
        return _read_kitti(table)
    return _read_named(table, header, options) if header else _read_unnamed(table, options)


def _read_array(path: Path, options: _Options) -> Labels:
    try:
        array = np.array(np.lib.format.open_memmap(path, mode="r"))
    except ValueError as error:
        raise ValueError(f"{path}: not a whole .npy array of numbers ({error})") from None
    if array.dtype.kind not in "fiu":
        raise ValueError(f"{path}: expected floats or integers, got {array.dtype}")
    array = array.astype(
        np.float32 if array.dtype.kind == "f" and array.itemsize <= 4 else np.float64
    )
    if array.shape == (0,):
        return Labels(array)
    array = array[None] if array.ndim == 1 or array.shape in _TAILS.values() else array
    if array.ndim == 3 and array.shape[1:] in _TAILS.values():
        return Labels(array)
    if array.ndim != 2:
        raise ValueError(
            f"{path}: expected shape (N, columns), (N, 4, 2) or (N, 8, 3), got {array.shape}"
        )

    def fault(row: int, cause: str) -> ValueError:
        return ValueError(f"{path}, row {row}: {cause}")

    boxes, scores = _split_scores(array, options.scored, fault)
    return _finish(boxes, None, scores, options, fault)


def _without_rows(table: Table) -> Labels:
    """Read a file that lists no objects. Its kind is unknown, so it matches any."""
    last = " ".join(table.preamble[-1]) if table.preamble else ""
    is_dota = last.casefold().startswith(("imagesource", "gsd"))
    if last and not is_dota and not parse_header(re.split(r"[\s,;|]+", last)):
        raise ValueError(
            f"{table.path}: no line holds the numbers of a box; the last is {last[:60]!r}"
        )
    return Labels(np.empty(0), np.empty(0, object), np.empty(0))


def _is_kitti(table: Table) -> bool:
    filled = [k for k, cells in enumerate(table.columns) if any(cells)]
    numeric = [table.is_numeric(k) for k in filled]
    return filled in ([*range(15)], [*range(16)]) and not numeric[0] and all(numeric[1:])


def _read_kitti(table: Table) -> Labels:
    values = table.numbers([k for k in range(1, len(table.columns)) if any(table.columns[k])])
    kept = np.flatnonzero([name.casefold() != "dontcare" for name in table.columns[0]])
    values, classes = values[kept], np.array(table.columns[0], object)[kept]
    boxes = convert(values[:, 7:14], source="kitti")
    _check_values(boxes, lambda row, cause: table.error(kept[row], cause))
    return Labels(boxes, classes, values[:, 14] if values.shape[1] == 15 else None)


def _read_named(table: Table, header: Header, options: _Options) -> Labels:
    try:
        form = header.form()
    except ValueError as error:
        raise ValueError(f"{table.path}, above line {table.lines[0]}: {error}") from None
    if header.width > len(table.columns) or any(map(any, table.columns[header.width :])):
        raise table.error(0, f"{len(table.columns)} values, under a header of {header.width} names")
    names, columns = form.columns, header.columns
    if "qw" in columns:
        order = options.quaternion or ("wxyz" if columns["qw"] < columns["qx"] else "xyzw")
        names, options = [*names[:6], *(f"q{k}" for k in order)], options._replace(quaternion=order)
    boxes = table.numbers([columns[name] for name in names])
    if form.tail:
        boxes = boxes.reshape(-1, *form.tail)
    elif names[-1] in ("angle", "ry"):
        unit = header.units.get(names[-1])
        options = options._replace(degrees=unit == "degrees") if unit else options
        _to_radians(boxes, _in_degrees(table, columns[names[-1]], options), table.error)
    boxes = convert(boxes, source=form.source) if form.source else boxes
    _check_values(boxes, table.error)
    named = columns.get("class", columns.get("name"))
    classes = None if named is None else np.array(table.columns[named], object)
    scores = table.numbers([columns["score"]])[:, 0] if "score" in columns else None
    return Labels(boxes, classes, scores, options.quaternion if "qw" in columns else None)


def _read_unnamed(table: Table, options: _Options) -> Labels:
    filled = [k for k, cells in enumerate(table.columns) if any(cells)]
    first = [table.columns[k][0] for k in filled if table.columns[k][0]]
    if first == [str(number) for number in range(len(first))]:
        raise table.error(
            0, "these may be column numbers or a box; add a header such as x, y, w, h, angle"
        )
    numeric = [k for k in filled if table.is_numeric(k)]
    words = [k for k in filled if k not in numeric]
    is_dota = words == filled[8:9] != [] and len(filled) <= 10
    if len(words) > 1:
        raise table.error(0, f"{len(words)} columns of text; add a header that names the columns")
    if words and not is_dota and words[0] not in (filled[0], filled[-1]):
        table.numbers(words)  # text in the midst of a box is a faulty number
    values = table.numbers(numeric)
    if is_dota:
        is_difficulty = np.isin(values[:, 8:], (0, 1, 2)).all()
        boxes, scores = values[:, :8].reshape(-1, 4, 2), None if is_difficulty else values[:, 8]
    else:
        boxes, scores = _split_scores(values, options.scored, table.error)
    _check_values(boxes, table.error)
    if _has_angle(boxes):
        options = options._replace(degrees=_in_degrees(table, numeric[boxes.shape[1] - 1], options))
    classes = np.array(table.columns[words[0]], object) if words else None
    return _finish(boxes, classes, scores, options, table.error)


def _split_scores(values: NDArray[Any], scored: bool, fault: Fault) -> tuple[NDArray[Any], Any]:
    """Tell the kind of box from the number of unnamed columns."""
    count, last = values.shape[1], values[:, -1:]
    like_scores = bool(((last >= 0) & (last <= 1)).all())
    if count == 8 and len(values) and like_scores and (values[:, 3:6] > 0).all():
        if not scored:
            raise fault(
                0,
                "8 numbers may be four corners, or an upright cuboid and a score; "
                "add a header, or pass --scored (scored=True) for the second",
            )
    elif count in _TAILS:
        return values.reshape(-1, *_TAILS[count]), None
    if scored and count - 1 in _TAILS and like_scores:
        return values[:, :-1].reshape(-1, *_TAILS[count - 1]), values[:, -1]
    raise fault(
        0,
        f"{count} numbers, where a box has 5, 7, 8, 10 or 24; add a header that names the columns"
        + (
            ", or pass --scored (scored=True) if the last is a score"
            if like_scores and count - 1 in _TAILS
            else ""
        ),
    )


def _finish(
    boxes: NDArray[Any], classes: Any, scores: Any, options: _Options, fault: Fault
) -> Labels:
    """Apply the options to boxes whose columns had no names."""
    if _has_angle(boxes):
        _to_radians(boxes, options.degrees, fault)
    if boxes.shape[1:] != (10,):
        return Labels(boxes, classes, scores)
    if options.quaternion is None:
        raise fault(
            0,
            "10 numbers; if the last four are a quaternion, pass --quaternion (quaternion=) "
            "wxyz or xyzw, and otherwise add a header that names the columns",
        )
    return Labels(boxes, classes, scores, options.quaternion)


def _in_degrees(table: Table, column: int, options: _Options) -> bool | None:
    return any(cell.endswith("°") for cell in table.columns[column]) or options.degrees


def _to_radians(boxes: NDArray[Any], degrees: bool | None, fault: Fault) -> None:
    """Convert the last column in place."""
    angles = boxes[:, -1]
    if degrees:
        np.radians(angles, out=angles)
    elif degrees is None:
        for row in np.flatnonzero(np.isfinite(angles) & (np.abs(angles) > _WIDEST_RADIANS))[:1]:
            raise fault(
                row,
                f"the angle {angles[row]:g} is more than a full turn in radians; "
                "pass --degrees (degrees=True), or --radians (degrees=False) if it is meant",
            )


def _check_values(boxes: NDArray[Any], fault: Fault) -> None:
    flat = boxes.reshape(len(boxes), math.prod(boxes.shape[1:]))
    sizes = {5: flat[:, 2:4], 7: flat[:, 3:6], 10: flat[:, 3:6]}.get(flat.shape[1], flat[:, :0])
    faults = {
        "a value is NaN or infinite": ~np.isfinite(flat).all(1),
        "a size is negative": (sizes < 0).any(1),
        "the quaternion is zero": ~flat[:, 6:].any(1) & (flat.shape[1] == 10),
    }
    for cause, faulty in faults.items():
        if faulty.any():
            raise fault(int(faulty.argmax()), cause)


def _has_angle(boxes: NDArray[Any]) -> bool:
    return boxes.ndim == 2 and boxes.shape[1] in (5, 7)
