"""`trihedron nms`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from .. import boxes
from ..runtime.arrays import place_named
from ..runtime.atomic import replacing
from .box_files import BoxFile, Degrees, Quaternion, read_and_describe
from .options import Device, check_output
from .output import print_table, printable


def nms(
    file: BoxFile,
    threshold: Annotated[
        float, typer.Option(help="Drop a box whose IoU with a better one is above this.")
    ] = 0.5,
    across_classes: Annotated[
        bool, typer.Option("--across-classes", help="Let different classes suppress each other.")
    ] = False,
    footprint: Annotated[
        bool, typer.Option("--footprint", help="Judge 3D boxes as seen from above.")
    ] = False,
    max_keep: Annotated[int | None, typer.Option(min=0, help="Keep at most this many.")] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write the kept indices, as .npy, .csv or .txt."),
    ] = None,
    device: Device = "cpu",
    degrees: Degrees = None,
    quaternion: Quaternion = None,
) -> None:
    """Print the scored boxes in FILE that non-maximum suppression keeps, best first."""
    place = place_named(device)
    check_output(output, (".npy", ".csv", ".txt"), file)
    labels = read_and_describe(file, degrees, quaternion, scored=True)
    if labels.scores is None:
        raise ValueError(f"{file}: the boxes have no scores; add a column named score")
    shapes = place.adopt(labels.boxes)
    if footprint and len(shapes):
        shapes = boxes.footprint(shapes, quaternion=labels.quaternion)
    groups = None
    if labels.classes is not None and not across_classes:
        groups = place.adopt(np.unique(labels.classes, return_inverse=True)[1])
    kept = boxes.nms(
        shapes,
        place.adopt(labels.scores),
        threshold,
        groups=groups,
        max_keep=max_keep,
        quaternion=labels.quaternion,
    )
    kept = place.to_numpy(kept)
    if output is None:
        classes = None if labels.classes is None else labels.classes[kept].tolist()
        print_table(
            {
                "box": kept.tolist(),
                "class": classes,
                "score": [f"{s:g}" for s in labels.scores[kept].tolist()],
            }
        )
    else:
        with replacing(output) as stream:
            if output.suffix.lower() == ".npy":
                np.save(stream, kept)
            else:
                np.savetxt(stream, kept, "%d")
    print(
        f"kept {len(kept)} of {len(shapes)}"
        + (f", written to {printable(str(output))}" if output else "")
    )
