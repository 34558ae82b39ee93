"""`trihedron convert`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import Device, check_output
from .output import printable

if TYPE_CHECKING:
    from .. import Cloud, Mesh


def convert(
    source: Annotated[Path, typer.Argument(metavar="IN", help="A mesh or a cloud.")],
    output: Annotated[Path, typer.Argument(metavar="OUT", help="Its suffix names the format.")],
    voxel: Annotated[
        float | None, typer.Option(help="Keep one point or vertex for each voxel of this side.")
    ] = None,
    device: Device = "cpu",
) -> None:
    """Write a mesh or a cloud in another format. A mesh's vertices can be written as a cloud."""
    from .. import Cloud, clouds, io
    from ..io.clouds import CLOUD_FORMATS
    from ..io.meshes import MESH_FORMATS
    from ..io.ply import has_faces
    from ..runtime.checks import positive

    known = tuple(CLOUD_FORMATS | MESH_FORMATS)
    check_output(output, known, source)
    voxel = None if voxel is None else positive("--voxel", voxel)
    given, wanted = source.suffix.lower(), output.suffix.lower()
    if given not in known:
        raise ValueError(f"{source}: the input must end in {', '.join(known)}")
    is_mesh = has_faces(source) if given == ".ply" else given in MESH_FORMATS
    if is_mesh and wanted in MESH_FORMATS:
        mesh = io.read_mesh(source)
        mesh = _coarser(mesh, voxel, device) if voxel else mesh
        io.write_mesh(output, mesh)
        print(f"{printable(str(output))}: {len(mesh.triangles):,} triangles")
        return
    if wanted not in CLOUD_FORMATS:
        raise ValueError(
            f"{source} has no faces, so the output must end in {', '.join(CLOUD_FORMATS)}"
        )
    if given in CLOUD_FORMATS:
        cloud = io.read_cloud(source)
    else:
        mesh = io.read_mesh(source)
        cloud = Cloud(mesh.vertices, mesh.normals, mesh.colors)
    cloud = clouds.downsample(cloud.to(device), voxel) if voxel else cloud
    io.write_cloud(output, cloud)
    print(f"{printable(str(output))}: {len(cloud):,} points")
    if lost := _left_out(cloud, wanted):
        print(f"{wanted} has no place for: {printable(', '.join(lost))}")


def _left_out(cloud: "Cloud", suffix: str) -> list[str]:
    lost = []
    if suffix == ".bin":
        lost += [name for name in ("normals", "colors") if getattr(cloud, name) is not None]
        lost += [
            name for name in cloud.attributes if name.lower().removeprefix("scalar_") != "intensity"
        ]
    records = cloud.metadata.get("las", {}).get("vlrs", [])
    has_system = "crs" in cloud.metadata or any(
        record[0] == "LASF_Projection" for record in records
    )
    return lost + ["the coordinate system"] * (has_system and suffix not in (".las", ".laz"))


def _coarser(mesh: "Mesh", voxel: float, device: str) -> "Mesh":
    """Merge the vertices in each voxel, and keep one of each triangle that still has three."""
    import numpy as np

    from .. import Cloud, Mesh, clouds

    is_finite = np.isfinite(mesh.vertices).all(1)
    cells = np.floor(mesh.vertices[is_finite].astype(np.float64) / voxel)
    numbers = np.full(len(is_finite), -1)
    numbers[is_finite] = np.unique(cells, axis=0, return_inverse=True)[1].ravel()
    merged = clouds.downsample(
        Cloud(mesh.vertices, mesh.normals, mesh.colors).to(device), voxel
    ).to("cpu")
    triangles = numbers[mesh.triangles]
    triangles = triangles[((triangles >= 0) & (triangles != np.roll(triangles, 1, 1))).all(1)]
    firsts = np.unique(np.sort(triangles), axis=0, return_index=True)[1]
    return Mesh(merged.points, triangles[np.sort(firsts)], merged.normals, merged.colors)
