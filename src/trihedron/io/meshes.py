"""Mesh files, told apart by their suffix."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..geometry.mesh import Mesh
from ..runtime.arrays import Array, locate, precision_of
from ..runtime.atomic import replacing
from .glb import read_glb, write_glb
from .ply import read_ply, write_ply
from .stl import read_stl, write_stl
from .text_meshes import read_obj, read_off, write_obj, write_off

_FORMATS: dict[str, tuple[Callable[[bytes], Mesh], Callable[[BinaryIO, Mesh], None]]] = {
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
    read = _FORMATS[_suffix(path)][0]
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
    colors = _on_host(mesh.colors)
    if colors is not None and "int" in str(mesh.colors.dtype):  # type: ignore[union-attr]
        if not 0 <= colors.min(initial=0) <= colors.max(initial=0) <= 255:
            raise ValueError("integer colors must lie from 0 to 255")
        colors = colors.astype(np.uint8)
    place, triangles = locate("triangles", mesh.triangles)
    mesh = Mesh(
        _on_host(mesh.vertices),
        place.to_numpy(triangles).astype(np.int32),
        _on_host(mesh.normals),
        colors,
    )
    if suffix == ".stl":
        _check_float32_suffices(path, mesh.vertices)
    with replacing(path) as file, np.errstate(invalid="ignore"):
        _FORMATS[suffix][1](file, mesh)


def _suffix(path: Path) -> str:
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"{path}: a mesh file must end in {', '.join(_FORMATS)}")
    return path.suffix.lower()


def _on_host(value: Array | None) -> Array:
    if value is None:
        return None
    place, array = locate("mesh", value)
    return place.to_numpy(array).astype(precision_of("mesh", array.dtype))


def _check_float32_suffices(path: Path, vertices: Array) -> None:
    vertices = vertices[np.isfinite(vertices).all(1)]
    if (
        len(vertices)
        and np.abs(vertices - vertices.astype(np.float32)).max()
        > 1e-5 * np.ptp(vertices, axis=0).max()
    ):
        raise ValueError(
            f"{path}: STL holds float32, which would distort a mesh this far from the origin; "
            "move it, or write PLY"
        )
