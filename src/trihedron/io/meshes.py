"""Mesh files, told apart by their suffix."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..geometry.mesh import Mesh
from ..runtime.arrays import locate
from ..runtime.atomic import replacing
from .glb import read_glb, write_glb
from .ply import read_ply, write_ply
from .saving import check_float32_suffices, host_colors, host_reals
from .stl import read_stl, write_stl
from .text_meshes import read_obj, read_off, write_obj, write_off

MESH_FORMATS: dict[str, tuple[Callable[[bytes], Mesh], Callable[[BinaryIO, Mesh], None]]] = {
    ".ply": (read_ply, write_ply),
    ".obj": (read_obj, write_obj),
    ".stl": (read_stl, write_stl),
    ".off": (read_off, write_off),
    ".glb": (read_glb, write_glb),
}


def read_mesh(path: str | os.PathLike[str]) -> Mesh:
    """Read a PLY, OBJ, STL, OFF or GLB file as one mesh of NumPy arrays.

    Faces with more corners are cut into triangles. A damaged file raises `ValueError`.
    """
    path = Path(path)
    read = MESH_FORMATS[_suffix(path)][0]
    try:
        if not (data := path.read_bytes()):
            raise ValueError("it is empty")
        return read(data)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def write_mesh(path: str | os.PathLike[str], mesh: Mesh) -> None:
    """Write a mesh, so that the file is either whole or as it was. PLY keeps everything."""
    path = Path(path)
    suffix = _suffix(path)
    if not isinstance(mesh, Mesh):
        raise TypeError(f"mesh must be a Mesh, got {type(mesh).__name__}")
    place, triangles = locate("triangles", mesh.triangles)
    mesh = Mesh(
        host_reals(mesh.vertices),
        place.to_numpy(triangles).astype(np.int32),
        host_reals(mesh.normals),
        host_colors(mesh.colors),
    )
    if suffix == ".stl":
        check_float32_suffices(f"{path}: STL", mesh.vertices)
    with replacing(path) as file, np.errstate(invalid="ignore"):
        MESH_FORMATS[suffix][1](file, mesh)


def _suffix(path: Path) -> str:
    if path.suffix.lower() not in MESH_FORMATS:
        raise ValueError(f"{path}: a mesh file must end in {', '.join(MESH_FORMATS)}")
    return path.suffix.lower()
