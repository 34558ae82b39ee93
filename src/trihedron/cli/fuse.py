"""`trihedron fuse`."""

import math
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from .compile import expect
from .options import MinTriangles, Simplify, camera_in, check_output, numbers_in


def fuse(
    sequence: Annotated[
        Path,
        typer.Argument(help="A folder of depth images or of LiDAR scans, or a bag."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The mesh to write.")],
    track: Annotated[
        bool, typer.Option("--track", help="Track, even if the sequence has poses.")
    ] = False,
    voxel: Annotated[
        float | None,
        typer.Option(help="A voxel's side in metres. By default 0.01, or one that suits a LiDAR."),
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
    carve: Annotated[
        bool, typer.Option("--carve", help="Fade what a LiDAR later sees through, such as traffic.")
    ] = False,
    min_weight: Annotated[
        float, typer.Option(min=0, help="Mesh only voxels of this weight.")
    ] = 0.0,
    min_triangles: MinTriangles = None,
    simplify: Simplify = None,
    intrinsics: Annotated[
        str | None,
        typer.Option(metavar="FX,FY,CX,CY|FILE", help="The depth camera, in pixels."),
    ] = None,
    poses: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="world_from_camera poses: TUM rows with or without times, 12 or 16 numbers a "
            "line, a Redwood log, or a folder with a file for each frame.",
        ),
    ] = None,
    check: Annotated[
        bool, typer.Option(help="Stop if the poses do not make a few frames agree.")
    ] = True,
    units_per_metre: Annotated[
        float | None, typer.Option(help="The depth's scale, if not the layout's own.")
    ] = None,
    topic: Annotated[
        str | None, typer.Option(help="A bag's depth or LiDAR topic, if it has several.")
    ] = None,
    frame: Annotated[
        str | None, typer.Option(help="The TF frame of the volume and the mesh.")
    ] = None,
    trajectory: Annotated[Path | None, typer.Option(help="Write the poses as TUM text.")] = None,
    preview: Annotated[Path | None, typer.Option(help="Draw the mesh in a PNG file.")] = None,
    view: Annotated[
        bool, typer.Option("--view", help="Watch the mesh grow, in a browser on this machine.")
    ] = False,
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
    """Fuse depth or LiDAR into a mesh. Ctrl-C stops early, and writes what was fused."""
    from ..geometry.poses import pose
    from ..io import Scans, Sequence, read_scans, read_sequence, write_mesh
    from ..io.meshes import MESH_FORMATS
    from ..io.sequences.pose_files import write_trajectory
    from ..io.sequences.scans import holds_scans
    from ..pipelines import fuse_on_cluster, fuse_scans, fuse_sequence, voxel_for_scans
    from .fusing import (
        check_apart,
        draw,
        open_viewer,
        open_volume,
        reading_of,
        stopping_on_interrupt,
    )
    from .mesh_steps import refined
    from .output import printable, progress_bar

    check_output(output, tuple(MESH_FORMATS))
    for path, suffix in ((trajectory, ".txt"), (preview, ".png"), (save, ".npz")):
        check_output(path, (suffix,))
    if scheduler and (track or max_weight not in (None, math.inf)):
        raise ValueError(
            "--scheduler fuses frames in any order, so it takes neither --track nor --max-weight"
        )
    if scheduler and view:
        raise ValueError("--view cannot be used with --scheduler, whose workers hold the volume")
    read = partial(
        read_sequence,
        sequence.absolute() if scheduler else sequence,
        poses=poses and poses.absolute(),
        intrinsics=camera_in(intrinsics),
        units_per_metre=units_per_metre,
        topic=topic,
        frame=frame,
    )
    try:
        frames: Sequence | Scans = read()
    except ValueError:
        if intrinsics or units_per_metre or not holds_scans(sequence, topic):
            raise
        frames = read_scans(sequence, poses=poses, topic=topic, frame=frame)
    if isinstance(frames, Scans):
        if scheduler:
            raise ValueError("--scheduler takes depth images, and not a LiDAR's scans")
        voxel = voxel_for_scans(frames) if voxel is None and not load else voxel
    elif carve:
        raise ValueError("--carve is for a LiDAR's scans, and these are depth images")
    camera = frames.camera if isinstance(frames, Sequence) else None
    here, corner = "cpu" if scheduler else device or "cpu", numbers_in("--origin", origin, 3)
    is_tracked = track or not frames.has_poses
    expect("fuse scans" if not camera else "track depth" if is_tracked else "fuse depth", here)
    volume = open_volume(
        load,
        here,
        voxel=voxel,
        dims=numbers_in("--dims", dims, 3, int),
        world_from_volume=corner and pose(corner),
        truncation=truncation,
        max_depth=max_depth,
        max_weight=math.inf if scheduler and not load else max_weight,
    )
    if not min_weight <= volume.max_weight:
        raise ValueError(f"--min-weight must be at most the maximum weight, {volume.max_weight:g}")
    check_apart([output, trajectory, preview, save], frames.files)
    check_apart([output, trajectory, preview], [load])
    print(*map(printable, reading_of(sequence, frames, is_tracked)), sep="\n")
    if camera is None:
        print(f"  voxel: {volume.voxel:g} m, out to a range of {volume.max_depth:g} m")
    viewer = open_viewer(volume, camera) if view else None

    with stopping_on_interrupt() as stop:
        with progress_bar(True) as display:
            bar = display.add_task("fusing", total=1)

            def show(share: float) -> None:
                display.update(bar, completed=share)

            if scheduler:
                report = fuse_on_cluster(
                    read, volume, scheduler, device=device, check=check, stop=stop, progress=show
                )
            else:
                on_pose = viewer.follow if viewer else None
                run = (
                    partial(fuse_scans, frames, carve=carve)
                    if isinstance(frames, Scans)
                    else partial(fuse_sequence, frames)
                )
                report = run(
                    volume,
                    track=track,
                    check=check,
                    stop=stop,
                    progress=show,
                    on_pose=on_pose,
                )
        print(*map(printable, report.lines()), sep="\n")
        if save and volume.blocks:
            volume.save(save)
        if trajectory and report.poses:
            write_trajectory(trajectory, report.times, report.poses)
        mesh = volume.mesh(min_weight)
        if not len(mesh.triangles):
            raise ValueError(
                "no surface was found; check the depth's unit, the poses, --dims, "
                "--origin and --min-weight"
            )
        mesh = refined(mesh, min_triangles, simplify)
        write_mesh(output, mesh)
        print(f"{printable(str(output))}: {len(mesh.triangles):,} triangles")
    if preview:
        draw(preview, mesh, report.poses, camera, here)
    if viewer:
        viewer.finish(mesh)
    if report.is_mostly_lost:
        raise ValueError(
            f"most frames were lost or skipped: {output} holds only "
            f"{len(report.poses):,} of {len(frames):,}"
        )
