"""`trihedron register`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .compile import expect
from .options import Device, check_distinct, check_output, numbers_in
from .output import printable
from .shape_files import print_losses, print_reading, save_and_report, storable

if TYPE_CHECKING:
    from ..io.reading import Loaded

Formats = Annotated[
    list[str] | None,
    typer.Option(help="How to read the files, such as text or kitti. Twice: one for each."),
]
ColumnLists = Annotated[
    list[str] | None,
    typer.Option(help='The columns of a text, .npy or .bin file: "id x y z". Twice: one for each.'),
]
Start = Annotated[
    str | None,
    typer.Option(
        metavar="FILE",
        help='Only refine a pose: the 4 x 4 matrix in a text file, or "identity".',
    ),
]
Seed = Annotated[int, typer.Option(min=0, help="For the search from no start.")]

MEANINGS = {
    "mismatched": "the surfaces do not coincide, so the pose is wrong or the units differ",
    "ambiguous": "another pose fits about as well; pass --start to choose",
    "underconstrained": "the surfaces can slide on each other, so part of the pose is arbitrary",
    "no_overlap": "too few points found a match",
    "unfinished": "the pose was still moving",
}


def register(
    source: Annotated[Path, typer.Argument(help="The cloud or mesh to move.")],
    target: Annotated[Path, typer.Argument(help="The cloud or mesh to lay it on.")],
    start: Start = None,
    max_distance: Annotated[
        str | None,
        typer.Option(
            metavar="D,...", help="How far apart a pair may be. By default it follows the size."
        ),
    ] = None,
    voxel: Annotated[
        str | None, typer.Option(metavar="V,...", help="Downsample, from coarse to fine.")
    ] = None,
    method: Annotated[str, typer.Option(help="point, plane or gicp.")] = "gicp",
    pose: Annotated[Path | None, typer.Option(help="Write the pose as text.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the moved source.")
    ] = None,
    format: Formats = None,
    columns: ColumnLists = None,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Find the pose that lays one scan on another. The exit status is 1 unless it converged."""
    import numpy as np

    from .. import Mesh, clouds
    from ..clouds.registration import default_levels
    from ..io.clouds import CLOUD_FORMATS, check_cloud_name
    from ..io.meshes import MESH_FORMATS
    from ..io.shapes import holds_mesh
    from ..runtime.arrays import on_device
    from ..runtime.atomic_files import replacing

    if method not in ("point", "plane", "gicp"):
        raise ValueError(f"--method must be point, plane or gicp, got {method!r}")
    is_mesh = holds_mesh(source, _for_each("--format", format, (source, target))[0])
    suffixes = tuple(dict.fromkeys([*CLOUD_FORMATS, *(MESH_FORMATS if is_mesh else ())]))
    inputs = (source, target, *start_files(start))
    check_output(output, suffixes, *inputs)
    check_output(pose, (".txt",), *inputs)
    check_distinct(output, pose)
    if output and output.suffix.lower() in CLOUD_FORMATS:
        check_cloud_name(output)
    sizes: Any = numbers_in("--voxel", voxel)
    distances, first = numbers_in("--max-distance", max_distance), start_in(start)
    loaded = load_both((source, target), format, columns)
    check_output(output, suffixes, *loaded[0].companions, *loaded[1].companions)
    moving, fixed = (
        each.shape.to(device)
        if isinstance(each.shape, Mesh)
        else on_device(each.shape.points, device)
        for each in loaded
    )

    expect("register", device)
    found = clouds.align(moving, fixed, seed=seed) if first is None else None
    if found is None or (found.status == "converged" and (sizes or distances or method != "gicp")):
        if distances is None:
            shape = loaded[0].shape
            sizes, distances = default_levels(
                shape.vertices if isinstance(shape, Mesh) else shape.points, sizes
            )
        first = found.target_from_source if found else first
        found = clouds.register(moving, fixed, distances, method, start=first, voxel=sizes)

    print(f"target_from_source:\n{pose_text(found.target_from_source)}")
    print(f"{found.status.value} after {found.steps} steps; ", end="")
    print(f"fitness {found.fitness:.3f}, RMSE {found.rmse:.4g}")
    if found.status != clouds.Status.CONVERGED:
        print(f"Do not rely on it: {MEANINGS[found.status.value]}.")
    if found.status != clouds.Status.NO_OVERLAP:
        if pose:
            with replacing(pose) as file:
                np.savetxt(file, found.target_from_source, "%.17g")
        if output:
            save_shape(output, loaded[0].shape, loaded[0].left_out, found.target_from_source)
    if found.status != clouds.Status.CONVERGED:
        raise typer.Exit(1)


def start_files(start: str | None) -> list[Path]:
    """Return the file that `--start` names, if it names one."""
    is_file = start is not None and (start.lower() != "identity" or Path(start).exists())
    return [Path(start)] if start and is_file else []


def start_in(start: str | None) -> Any:
    """Return the pose that `--start` gives, or None."""
    import numpy as np

    from ..io.tables import read_table

    if not (files := start_files(start)):
        return None if start is None else np.eye(4)
    table = read_table(files[0])
    return table.numbers(range(len(table.columns)))


def load_both(
    paths: tuple[Path, Path], formats: list[str] | None, columns: list[str] | None
) -> "list[Loaded[Any]]":
    """Read two clouds or meshes, and say how."""
    from ..io.shapes import load_shape

    options = (_for_each("--format", formats, paths), _for_each("--columns", columns, paths))
    loaded = []
    for path, own_format, own_columns in zip(paths, *options, strict=True):
        loaded.append(load_shape(path, own_format, own_columns))
        print_reading(path, loaded[-1])
    return loaded


def pose_text(pose: Any) -> str:
    return "\n".join(" ".join(f"{x + 0:19.12f}" for x in row) for row in pose)


def save_shape(output: Path, shape: Any, left_out: list[str], pose: Any = None) -> None:
    """Write a cloud or a mesh, perhaps moved, and say what the file has no place for."""
    from .. import Cloud, Mesh
    from ..io.clouds import cloud_losses
    from ..io.meshes import MESH_FORMATS, mesh_losses, write_mesh

    shape = shape if pose is None else shape.transformed(pose)
    if isinstance(shape, Mesh) and output.suffix.lower() in MESH_FORMATS:
        write_mesh(output, shape)
        print(printable(f"{output}: {len(shape.triangles):,} triangles"))
        print_losses(output, left_out + mesh_losses(output, shape))
        return
    if isinstance(shape, Mesh):
        shape, left_out = Cloud(shape.vertices, shape.normals, shape.colors), [*left_out, "faces"]
    cloud, lost = storable(shape)
    save_and_report(output, cloud, lost + left_out + cloud_losses(output, cloud))


def _for_each(option: str, given: list[str] | None, paths: tuple[Path, Path]) -> list[str | None]:
    """Return an option's value for the source and the target. An empty one means the default.

    Given once it is for both, except a file that describes itself beside one that does not.
    """
    from ..io.clouds import SELF_NAMING
    from ..io.meshes import MESH_SUFFIXES

    if len(given := given or [""]) > 2:
        raise ValueError(f"{option} can be given once, or once for each cloud")
    if len(given) == 1:
        known = [*SELF_NAMING, *(suffix[1:] for suffix in MESH_SUFFIXES)]
        known += ["npy"] if option == "--format" else []
        needs = [path.suffix.lower()[1:] not in known for path in paths]
        given = [given[0] if need or not any(needs) else "" for need in needs]
    return [value or None for value in given]
