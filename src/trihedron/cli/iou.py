"""`trihedron iou`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from .. import boxes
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
    blocks = _row_blocks(place, first, second)
    if output is None:
        _print_matches(place, blocks, first, second)
        return
    shape = (len(first.boxes), len(second.boxes))
    _write_matrix(output, map(place.to_numpy, blocks), shape)
    print(f"{printable(str(output))}: {shape[0]} x {shape[1]} IoU values")


def _row_blocks(place: Place, first: Labels, second: Labels) -> Iterator[Array]:
    """Yield the matrix some rows at a time, so that memory does not grow with N x M."""
    others = second.boxes
    if first.quaternion and second.quaternion and first.quaternion != second.quaternion:
        others = others[:, [*range(6), *(6 + second.quaternion.index(k) for k in first.quaternion)]]
    others, rows = place.adopt(others), max(1, _PAIRS_AT_ONCE // max(1, len(others)))
    for start in range(0, max(1, len(first.boxes)), rows):
        some = place.adopt(first.boxes[start : start + rows])
        yield boxes.iou(some, others, quaternion=first.quaternion or second.quaternion)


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


def _print_matches(place: Place, blocks: Iterator[Array], first: Labels, second: Labels) -> None:
    matches: list[int | None] = []
    values: list[float] = []
    for block in blocks:
        if not block.shape[1]:
            matches, values = [None] * len(first.boxes), [0.0] * len(first.boxes)
            continue
        # An invalid box in B must not hide the matches of all the others.
        invalid = np.isnan(block)
        block[invalid] = -1
        best, value = (place.to_numpy(x).tolist() for x in (block.argmax(1), block.max(1)))
        matches += [
            index if overlap > 0 else None for index, overlap in zip(best, value, strict=True)
        ]
        values += [overlap if overlap >= 0 else np.nan for overlap in value]

    def of_matches(items: Array) -> list[object] | None:
        return None if items is None else ["-" if j is None else items[j] for j in matches]

    print_table(
        {
            "A": range(len(matches)),
            "A class": None if first.classes is None else first.classes.tolist(),
            "B": of_matches(range(len(second.boxes))),
            "B class": of_matches(second.classes),
            "IoU": [f"{value:.4f}" for value in values],
        }
    )
