"""`trihedron compare`."""

import math
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer

from .compile import expect
from .options import Device, check_distinct, check_output
from .output import printable
from .register import (
    MEANINGS,
    ColumnLists,
    Formats,
    Seed,
    Start,
    load_both,
    pose_text,
    save_shape,
    start_files,
    start_in,
)
from .render import Axis


class Sign(Enum):
    CONTAINS = "contains"
    NORMAL = "normal"


def compare(
    scan: Annotated[Path, typer.Argument(help="The cloud or mesh to inspect.")],
    model: Annotated[Path, typer.Argument(help="The mesh that it should match, in the same unit.")],
    tolerance: Annotated[
        float | None, typer.Option(help="Report the share of the points within this deviation.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the coloured scan as PLY.")
    ] = None,
    picture: Annotated[Path | None, typer.Option(help="Write a PNG with a colour bar.")] = None,
    json: Annotated[Path | None, typer.Option(help="Write the numbers as JSON.")] = None,
    start: Start = None,
    align: Annotated[
        bool, typer.Option(help="Align first, or measure the scan where it is.")
    ] = True,
    sign: Annotated[
        Sign | None,
        typer.Option(help="Negative inside, or behind the faces. By default inside, if closed."),
    ] = None,
    max_deviation: Annotated[
        float | None, typer.Option(help="Leave out points farther off, such as a fixture's.")
    ] = None,
    limit: Annotated[float | None, typer.Option(help="The end of the colour bar.")] = None,
    up: Annotated[Axis, typer.Option(case_sensitive=False, help="Up in the picture.")] = Axis.Z,
    azimuth: Annotated[
        float | None, typer.Option(help="In degrees. By default the view faces the deviation.")
    ] = None,
    elevation: Annotated[float | None, typer.Option(help="Degrees above the horizon.")] = None,
    format: Formats = None,
    columns: ColumnLists = None,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Measure how a scan deviates from its model. The exit status is 1 if they do not align."""
    from json import dumps

    from .. import pipelines
    from ..runtime.atomic_files import replacing
    from ..runtime.checks import positive

    outputs = ((output, ".ply"), (picture, ".png"), (json, ".json"))
    for path, suffix in outputs:
        check_output(path, (suffix,), scan, model, *start_files(start))
    check_distinct(output, picture, json)
    limit, first = None if limit is None else positive("--limit", limit), start_in(start)
    loaded = load_both((scan, model), format, columns)
    for path, suffix in outputs:
        check_output(path, (suffix,), *loaded[0].companions, *loaded[1].companions)
    expect("compare", device)
    found = pipelines.compare(
        loaded[0].shape,
        loaded[1].shape,
        tolerance=tolerance,
        start=first,
        align=align,
        sign=sign.value if sign else None,
        max_deviation=max_deviation,
        seed=seed,
        device=device,
    )

    summary = found.summary()
    _print_summary(summary)
    if json:
        with replacing(json) as file:
            file.write(dumps(summary, indent=2).encode() + b"\n")
        print(printable(f"{json}: these numbers"))
    if output:
        save_shape(output, found.colored(limit=limit), loaded[0].left_out)
    if picture:
        angles = {"azimuth": azimuth, "elevation": elevation}
        view: dict[str, Any] = {
            name: math.radians(x) for name, x in angles.items() if x is not None
        }
        drawn = found.picture(limit=limit, up=up.value, device=device, **view)
        drawn.save(picture)
        print(printable(f"{picture}: red stands out, and blue falls short"))
    if summary["status"] in ("mismatched", "no_overlap", "unfinished"):
        raise typer.Exit(1)


def _print_summary(summary: dict[str, Any]) -> None:
    if status := summary["status"]:
        print(f"model_from_scan:\n{pose_text(summary['model_from_scan'])}")
        print(f"alignment: {status}" + (f" ({MEANINGS[status]})" if status in MEANINGS else ""))
    side = "outside the model" if summary["sign"] == "contains" else "in front of its faces"
    print(f"deviation of {summary['measured']:,} of {summary['points']:,} points, positive {side}:")
    print(f"  mean {summary['mean']:+.4g}, RMS {summary['rms']:.4g}, ", end="")
    print(f"from {summary['min']:+.4g} to {summary['max']:+.4g}")
    print("  percentiles " + ", ".join(f"{k}: {x:+.4g}" for k, x in summary["percentiles"].items()))
    if summary["tolerance"] is not None:
        share = math.floor(1e4 * summary["within_tolerance"]) / 100  # so that 100% means all
        print(f"  {share:.2f}% within {summary['tolerance']:g}")
