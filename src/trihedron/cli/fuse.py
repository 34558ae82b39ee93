"""`trihedron fuse`."""

import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .options import check_output, numbers_in

if TYPE_CHECKING:
    from ..fusion import Volume


def fuse(
    sequence: Annotated[
        Path,
        typer.Argument(help="A TUM, 7-Scenes, 3DMatch, Redwood or plain folder, or a ROS bag."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The mesh to write.")],
    track: Annotated[
        bool, typer.Option("--track", help="Track, even if the sequence has poses.")
    ] = False,
    voxel: Annotated[
        float | None, typer.Option(help="A voxel's side in metres. By default 0.01.")
    ] = None,
    dims: Annotated[
        str | None, typer.Option(metavar="X,Y,Z", help="Bound the volume to this many voxels.")
    ] = None,
    origin: Annotated[
        str | None, typer.Option(metavar="X,Y,Z", help="The volume's lowest corner.")
    ] = None,
    truncation: Annotated[
        float | None, typer.Option(help="In metres. By default 5 voxels.")
    ] = None,
    max_depth: Annotated[
        float | None, typer.Option(help="Leave out deeper readings, in metres.")
    ] = None,
    max_weight: Annotated[
        float | None, typer.Option(help="How many frames a voxel remembers.")
    ] = None,
    min_weight: Annotated[
        float, typer.Option(min=0, help="Mesh only voxels of this weight.")
    ] = 0.0,
    intrinsics: Annotated[
        str | None, typer.Option(metavar="FX,FY,CX,CY", help="The depth camera, in pixels.")
    ] = None,
    units_per_metre: Annotated[
        float | None, typer.Option(help="The depth's scale, if not the layout's own.")
    ] = None,
    topic: Annotated[
        str | None, typer.Option(help="A bag's depth topic, if it has several.")
    ] = None,
    frame: Annotated[
        str | None, typer.Option(help="The TF frame of the volume and the mesh.")
    ] = None,
    trajectory: Annotated[Path | None, typer.Option(help="Write the poses as TUM text.")] = None,
    preview: Annotated[Path | None, typer.Option(help="Draw the mesh in a PNG file.")] = None,
    load: Annotated[Path | None, typer.Option(help="Continue a saved volume.")] = None,
    save: Annotated[Path | None, typer.Option(help="Save the volume.")] = None,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Share a posed sequence over a Dask cluster."),
    ] = None,
    device: Annotated[
        str | None,
        typer.Option(
            help="cpu, cuda or cuda:N. By default the CPU, or a cluster's GPUs if it has any."
        ),
    ] = None,
) -> None:
    """Fuse a depth sequence into a mesh. Ctrl-C stops early, and writes what was fused."""
    from ..geometry.poses import pose
    from ..io import read_sequence, write_mesh
    from ..io.meshes import MESH_FORMATS
    from ..io.sequences.timeline import write_trajectory
    from .fusing import draw, fuse_frames, stopping_on_interrupt
    from .output import printable

    own = [
        path
        for path in (
            sequence,
            sequence / "groundtruth.txt",
            sequence / "depth.txt",
            sequence / "rgb.txt",
        )
        if path.is_file()
    ]
    for path, suffixes in (
        (output, tuple(MESH_FORMATS)),
        (trajectory, (".txt",)),
        (preview, (".png",)),
        (save, (".npz",)),
    ):
        check_output(path, suffixes, *own)
    if scheduler and (track or max_weight not in (None, math.inf)):
        raise ValueError(
            "--scheduler fuses frames in any order, so it takes neither --track nor --max-weight"
        )
    here = "cpu" if scheduler else device or "cpu"
    corner = numbers_in("--origin", origin, 3)
    settings = {
        "voxel": voxel,
        "dims": numbers_in("--dims", dims, 3, int),
        "world_from_volume": corner and pose(corner),
        "truncation": truncation,
        "max_depth": max_depth,
        "max_weight": math.inf if scheduler and not load else max_weight,
    }
    volume = _volume(
        load, here, {name: value for name, value in settings.items() if value is not None}
    )
    if not min_weight <= volume.max_weight:
        raise ValueError(f"--min-weight must be at most the maximum weight, {volume.max_weight:g}")
    read = partial(
        read_sequence,
        sequence.absolute() if scheduler else sequence,
        intrinsics=numbers_in("--intrinsics", intrinsics, 4),
        units_per_metre=units_per_metre,
        topic=topic,
        frame=frame,
    )
    frames = read()
    if scheduler and not frames.has_poses:
        raise ValueError(f"{sequence} has no poses, and --scheduler cannot track")
    tracks, camera = track or not frames.has_poses, frames.camera
    print(
        f"{printable(str(sequence))}: {frames.layout}, "
        f"{len(frames):,} frames of {camera.width} x {camera.height}, "
        f"{'tracking' if tracks else 'with its poses'}"
    )

    with stopping_on_interrupt() as interrupted:
        if scheduler:
            from .sharding import Job, fuse_on_cluster

            job = Job(read, volume._settings(), device)
            run = fuse_on_cluster(scheduler, job, len(frames), volume, interrupted)
        else:
            run = fuse_frames(frames, volume, tracks, interrupted)
        print(*run.report(), sep="\n")
        if save and volume.blocks:
            volume.save(save)
        if trajectory and run.poses:
            write_trajectory(trajectory, run.times, run.poses)
        mesh = volume.mesh(min_weight)
        if not len(mesh.triangles):
            raise ValueError(
                "no surface was found; check the depth's unit, the poses, --dims, "
                "--origin and --min-weight"
            )
        write_mesh(output, mesh)
        print(f"{printable(str(output))}: {len(mesh.triangles):,} triangles")
    if preview:
        draw(preview, mesh, run.poses, here)


def _volume(load: Path | None, device: str, settings: dict[str, Any]) -> "Volume":
    import numpy as np

    from ..fusion import Volume

    if load is None:
        return Volume(**settings, device=device)
    volume = Volume.load(load, device=device)
    for name, value in settings.items():
        if not np.array_equal(value, own := getattr(volume, name)):
            raise ValueError(
                f"{load} was made with {name} {np.asarray(own).tolist()}, which cannot be changed"
            )
    return volume
