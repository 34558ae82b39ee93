"""Binary glTF files, through trimesh."""

import io
from typing import BinaryIO

import numpy as np

from ..geometry.mesh import Mesh


def read_glb(data: bytes) -> Mesh:
    """Return all the scene's triangles as one mesh, where its nodes place them."""
    import trimesh

    if data[:4] != b"glTF":
        raise ValueError("it does not start with 'glTF'")
    length = int.from_bytes(data[8:12], "little")
    if len(data) < max(length, 20):
        raise ValueError(
            f"it is cut off: its header gives {length:,} bytes, and it has {len(data):,}"
        )
    if b"KHR_draco_mesh_compression" in data or b"EXT_meshopt_compression" in data:
        raise ValueError("its meshes are compressed, which is not supported")
    try:
        scene = trimesh.load_scene(io.BytesIO(data), file_type="glb", process=False)
    except (AssertionError, IndexError, KeyError, TypeError) as error:
        raise ValueError(
            f"it is damaged: its contents do not match its description ({error!r})"
        ) from None
    vertices, triangles, colors, count = [np.empty((0, 3))], [np.empty((0, 3), np.int32)], [], 0
    for matrix, name in map(scene.graph.get, scene.graph.nodes_geometry):
        if isinstance(part := scene.geometry[name], trimesh.Trimesh):
            placed = Mesh(np.array(part.vertices), np.array(part.faces, np.int32)).transformed(
                matrix
            )
            vertices.append(placed.vertices)
            triangles.append(placed.triangles + count)
            colors.append(
                np.array(part.visual.vertex_colors) if part.visual.kind == "vertex" else None
            )
            count += len(placed.vertices)
    painted = [part for part in colors if part is not None]
    return Mesh(
        np.concatenate(vertices),
        np.concatenate(triangles),
        colors=np.concatenate(painted) if 0 < len(painted) == len(colors) else None,
    )


def write_glb(file: BinaryIO, mesh: Mesh) -> None:
    """Write float32 vertices about a centre, which the node holds in float64."""
    import trimesh

    if not len(mesh.triangles) or not np.isfinite(mesh.vertices).all():
        raise ValueError("GLB needs at least one triangle, and finite vertices")
    low, high = mesh.vertices.min(0), mesh.vertices.max(0)
    matrix = np.eye(4)
    matrix[:3, 3] = np.where(np.abs(low) > 100 * (high - low).max(), low, 0)
    colors = mesh.colors
    if colors is not None and colors.dtype != np.uint8:
        colors = np.rint(np.clip(colors, 0, 1) * 255).astype(np.uint8)
    part = trimesh.Trimesh(
        mesh.vertices - matrix[:3, 3],
        mesh.triangles,
        vertex_normals=mesh.normals,
        vertex_colors=colors,
        process=False,
    )
    scene = trimesh.Scene()
    scene.add_geometry(part, transform=matrix)
    file.write(scene.export(file_type="glb"))
