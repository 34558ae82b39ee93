"""The options and the reporting that commands on files of boxes share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, cast

import typer

from ..boxes.kinds import QuaternionOrder, kind_of
from ..io import Labels, read_boxes
from .output import printable


class Order(StrEnum):
    WXYZ = "wxyz"
    XYZW = "xyzw"


BoxFile = Annotated[Path, typer.Argument(help="A .npy array, a table, or DOTA or KITTI labels.")]
Degrees = Annotated[
    bool | None,
    typer.Option("--degrees/--radians", help="The unit of angles where a file does not name it."),
]
Quaternion = Annotated[Order | None, typer.Option(help="The quaternion order of ten-column boxes.")]


def read_and_describe(path: Path, degrees: bool | None, order: str | None, scored: bool) -> Labels:
    """Read a file, and print how many boxes of which kind it holds."""
    quaternion = cast(QuaternionOrder, order and str(order))
    labels = read_boxes(path, degrees=degrees, quaternion=quaternion, scored=scored)
    count = len(labels.boxes)
    kind = kind_of(str(path), labels.boxes.shape, labels.quaternion).name if count else "box"
    plural = "" if count == 1 else "es" if kind.endswith("x") else "s"
    print(f"{printable(str(path))}: {count} {kind}{plural}")
    return labels
