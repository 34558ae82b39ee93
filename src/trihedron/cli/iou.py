"""`trihedron iou`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from .. import boxes
from ..boxes.kinds import QuaternionOrder
from ..io import Labels
from ..runtime.arrays import Array, Place, place_named
from ..runtime.atomic import replacing
from .box_files import BoxFile, Degrees, Quaternion, read_and_describe
from .options import Device, check_output
from .output import print_table, printable

_PAIRS_AT_ONCE = 2**24


def iou(
    a: BoxFile,
    b: BoxFile,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the matrix, as .npy, .csv or .txt.")
    ] = None,
    device: Device = "cpu",
    degrees: Degrees = None,
    quaternion: Quaternion = None,
    scored: Annotated[
        bool, typer.Option("--scored", help="An unnamed column after the box is a score.")
    ] = False,
) -> None:
    """Print the box in B that best overlaps each box in A, or write the IoU of every pair."""
    place = place_named(device)
    check_output(output, (".npy", ".csv", ".txt"), a, b)
    first = read_and_describe(a, degrees, quaternion, scored)
    second = read_and_describe(b, degrees, quaternion, scored)
    others, order = second.boxes, first.quaternion or second.quaternion
    if first.quaternion and second.quaternion and first.quaternion != second.quaternion:
        others = others[:, [*range(6), *(6 + second.quaternion.index(k) for k in first.quaternion)]]
    pair = place.adopt(first.boxes), place.adopt(others)
    if output is None:
        _print_matches(*_best_matches(place, *pair, order), first, second)
        return
    blocks = _row_blocks(*pair, order)
    shape = (len(first.boxes), len(second.boxes))
    _write_matrix(output, map(place.to_numpy, blocks), shape)
    print(f"{printable(str(output))}: {shape[0]} x {shape[1]} IoU values")


def _row_blocks(a: Array, b: Array, order: QuaternionOrder) -> Iterator[Array]:
    """Yield the matrix some rows at a time, so that memory does not grow with N x M."""
    rows = max(1, _PAIRS_AT_ONCE // max(1, len(b)))
    for start in range(0, max(1, len(a)), rows):
        yield boxes.iou(a[start : start + rows], b, quaternion=order)


def _best_matches(place: Place, a: Array, b: Array, order: QuaternionOrder) -> tuple[Array, Array]:
    """Return each box's best match or -1, and their IoU, which is NaN for an invalid box."""
    matches, values = np.full(len(a), -1), np.zeros(len(a))
    if not len(a) or not len(b):
        return matches, values
    start, rows = 0, max(1, _PAIRS_AT_ONCE // len(b))
    while start < len(a):
        i, j, found = map(
            place.to_numpy, boxes.overlaps(a[start : start + rows], b, quaternion=order)
        )
        ranked = np.lexsort((j, -found, i))
        best = ranked[np.flatnonzero(np.diff(i[ranked], prepend=-1))]
        matches[start + i[best]], values[start + i[best]] = j[best], found[best]
        # Few pairs overlap, as a rule, so the rows at a time grow until they fill the room.
        start, rows = (
            start + rows,
            max(1, rows * _PAIRS_AT_ONCE // max(len(i), _PAIRS_AT_ONCE // 16)),
        )
    values[np.isnan(place.to_numpy(boxes.iou(a, a, aligned=True, quaternion=order)))] = np.nan
    return matches, values


def _write_matrix(path: Path, blocks: Iterator[Array], shape: tuple[int, int]) -> None:
    suffix = path.suffix.lower()
    with replacing(path) as file:
        for number, block in enumerate(blocks):
            if suffix != ".npy":
                digits = np.finfo(block.dtype).precision + 2
                np.savetxt(file, block, f"%.{digits}g", delimiter="," if suffix == ".csv" else " ")
                continue
            if number == 0:
                header = {"descr": block.dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(block.tobytes())


def _print_matches(matches: Array, values: Array, first: Labels, second: Labels) -> None:
    def of_matches(items: Array) -> list[object] | None:
        return None if items is None else ["-" if j < 0 else items[j] for j in matches.tolist()]

    print_table(
        {
            "A": range(len(matches)),
            "A class": None if first.classes is None else first.classes.tolist(),
            "B": of_matches(range(len(second.boxes))),
            "B class": of_matches(second.classes),
            "IoU": [f"{value:.4f}" for value in values.tolist()],
        }
    )
