"""`trihedron demo`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from ..compile import expect
from ..options import AnyDevice, check_output
from ..output import print_table, printable, progress_bar


def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder for demo.ply and demo.png.")
    ] = Path("trihedron-demo"),
    seed: Annotated[
        int, typer.Option(min=0, help="Chooses the objects' places and the noise.")
    ] = 0,
    device: AnyDevice = None,
) -> None:
    """Scan a simulated table, and find the objects on it. This needs no data and no GPU."""
    from ...runtime.arrays import place_named
    from ...runtime.atomic_files import replacing
    from ...runtime.install import best_device, cuda_advice, gpus
    from ..fusing import check_apart
    from .tabletop import Tabletop

    if device is None and gpus() and best_device() == "cpu":
        print(f"To use this machine's GPU, {cuda_advice()}")
    device = place_named(device or best_device()).device
    output.mkdir(parents=True, exist_ok=True)
    mesh_file, picture_file = output / "demo.ply", output / "demo.png"
    check_output(mesh_file, (".ply",))
    check_output(picture_file, (".png",))
    check_apart([mesh_file, picture_file], [])
    print(f"Running on {device}.")
    expect("demo", device)
    with progress_bar(True) as progress:
        run = Tabletop(device, seed, progress.track)
        stages = [run.simulate, run.fuse, run.segment, run.score]
        for stage in stages:
            bar, started = progress.add_task(stage.__name__, total=None), time.perf_counter()
            report = stage()
            progress.remove_task(bar)
            print(f"{time.perf_counter() - started:6.2f} s  {report}")
        progress.add_task("draw", total=None)
        run.write_mesh(mesh_file)
        with replacing(picture_file) as file:
            run.picture().save(file, "PNG")
    print_table({"object": run.names, "IoU with the truth": [f"{iou:.3f}" for iou in run.ious]})
    print(f"Wrote {printable(str(mesh_file))} and {printable(str(picture_file))}")
