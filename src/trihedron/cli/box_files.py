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
Device = Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")]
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


def check_output(output: Path | None, suffixes: tuple[str, ...], *inputs: Path) -> None:
    """Refuse, before any work, an output of an unknown type or one that would replace an input."""
    if output is None:
        return
    if output.suffix.lower() not in suffixes:
        raise ValueError(f"{output}: the output must end in {', '.join(suffixes)}")
    if output.exists() and any(map(output.samefile, inputs)):
        raise ValueError(f"{output}: the output would replace an input")
