"""OBJ and OFF files. They do not declare a type, so coordinates are read as float64."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ..geometry.mesh import Mesh
from .polygons import triangulate


def numbers(words: Sequence[bytes]) -> NDArray[np.float64]:
    """Return words as numbers, or raise for the first that is none."""
    try:
        return np.fromiter(map(float, words), np.float64, len(words))
    except ValueError as error:
        raise ValueError(
            f"{str(error).partition(': b')[2][:40]} stands where a number belongs"
        ) from None


def _lines(data: bytes) -> list[list[bytes]]:
    """Return the words of each line that has any, without comments."""
    data = re.sub(rb"\\\r?\n", b" ", re.sub(rb"#[^\r\n]*", b"", data.removeprefix(b"\xef\xbb\xbf")))
    return [words for line in data.splitlines() if (words := line.split())]


def _table(
    what: str, rows: Sequence[Sequence[bytes]], first: int, count: int
) -> NDArray[np.float64]:
    """Return `count` numbers from each row."""
    words = [word for row in rows for word in row[first : first + count]]
    if len(words) != count * len(rows):
        short = next(k for k, row in enumerate(rows) if len(row) < first + count)
        raise ValueError(f"it is cut off or damaged: {what} {short + 1} has too few numbers")
    return numbers(words).reshape(-1, count)


def _colors(values: NDArray[np.float64]) -> NDArray[Any]:
    return values.astype(np.uint8 if values.max(initial=0) > 1.5 else np.float32)


def read_obj(data: bytes) -> Mesh:
    points, normals, faces, known = [], [], [], []
    for words in _lines(data):
        if (keyword := words[0].lower()) == b"v":
            points.append(words)
        elif keyword == b"f":
            faces.append(words[1:])
            known.append(len(points))
        elif keyword == b"vn":
            normals.append(words)
    if not points and _lines(data):
        raise ValueError("no line gives a vertex")
    vertices, sizes = _table("vertex", points, 1, 3), np.fromiter(map(len, faces), np.int64)
    if (sizes < 3).any():
        raise ValueError(
            f"it is cut off or damaged: face {(sizes < 3).argmax() + 1} has under three corners"
        )
    words = list(chain.from_iterable(faces))
    corners = numbers([word.partition(b"/")[0] for word in words])
    corners = np.where(corners < 0, corners + np.repeat(known, sizes), corners - 1)
    has_colors = points and min(map(len, points)) >= 7
    # Normals belong to the faces' corners. They are kept if they follow the vertices' numbers.
    has_normals = (
        words
        and len(normals) == len(points)
        and all(word.split(b"/")[2:] == word.split(b"/")[:1] for word in words)
    )
    return Mesh(
        vertices,
        triangulate(vertices, sizes, corners),
        _table("normal", normals, 1, 3).astype(np.float32) if has_normals else None,
        _colors(_table("vertex", points, 4, 3)) if has_colors else None,
    )


def read_off(data: bytes) -> Mesh:
    lines = _lines(data)
    start = re.fullmatch(rb"(?:ST)?(C?)(N?)OFF(.*)", b" ".join(lines[0]).upper()) if lines else None
    if not start:
        raise ValueError("it does not start with 'OFF'")
    counts, *rows = [start[3].split(), *lines[1:]] if start[3] else lines[1:] or [[]]
    if len(counts) < 2 or not (counts[0].isdigit() and counts[1].isdigit()):
        raise ValueError("its header does not give the numbers of vertices and faces")
    vertex_count, face_count = int(counts[0]), int(counts[1])
    if len(rows) < vertex_count + face_count:
        raise ValueError(
            "it is cut off, or its header is wrong: "
            f"it does not hold {vertex_count:,} vertices and {face_count:,} faces"
        )
    points: list[Any] = rows[:vertex_count]
    faces: list[Any] = rows[vertex_count : vertex_count + face_count]
    vertices, sizes = _table("vertex", points, 0, 3), _table("face", faces, 0, 1)[:, 0]
    if not (
        sound := (sizes >= 0) & (sizes % 1 == 0) & (sizes < [len(face) for face in faces])
    ).all():
        raise ValueError(f"it is cut off or damaged: face {sound.argmin() + 1} has too few corners")
    corners = numbers(
        [
            word
            for face, size in zip(faces, sizes.astype(int).tolist(), strict=True)
            for word in face[1 : 1 + size]
        ]
    )
    normals = _table("vertex", points, 3, 3).astype(np.float32) if start[2] else None
    colors = _colors(_table("vertex", points, 6 if start[2] else 3, 3)) if start[1] else None
    return Mesh(vertices, triangulate(vertices, sizes, corners), normals, colors)


def _write_rows(file: BinaryIO, pattern: str, rows: NDArray[Any]) -> None:
    for start in range(0, len(rows), 2**16):
        some = rows[start : start + 2**16]
        file.write((f"{pattern}\n" * len(some) % tuple(some.ravel().tolist())).encode())


def _vertex_rows(mesh: Mesh, *others: NDArray[Any] | None) -> tuple[str, NDArray[Any]]:
    """Return a pattern with enough digits to read the same numbers back, and its values."""
    given = [array for array in (mesh.vertices, *others) if array is not None]
    pattern = " ".join(
        "%r" if array.dtype == np.float64 else "%.9g"
        for array in given
        for _ in range(array.shape[1])
    )
    return pattern, np.hstack(given)


def _unit_colors(mesh: Mesh) -> NDArray[Any] | None:
    colors = mesh.colors
    return (
        None
        if colors is None
        else (colors[:, :3] / (255 if colors.dtype == np.uint8 else 1)).astype(np.float32)
    )


def write_obj(file: BinaryIO, mesh: Mesh) -> None:
    pattern, rows = _vertex_rows(mesh, _unit_colors(mesh))
    _write_rows(file, f"v {pattern}", rows)
    if mesh.normals is None:
        _write_rows(file, "f %d %d %d", mesh.triangles + 1)
    else:
        _write_rows(file, "vn %.9g %.9g %.9g", mesh.normals)
        _write_rows(file, "f %d//%d %d//%d %d//%d", mesh.triangles.repeat(2, 1) + 1)


def write_off(file: BinaryIO, mesh: Mesh) -> None:
    prefix = "C" * (mesh.colors is not None) + "N" * (mesh.normals is not None)
    file.write(f"{prefix}OFF\n{len(mesh.vertices)} {len(mesh.triangles)} 0\n".encode())
    pattern, rows = _vertex_rows(mesh, mesh.normals, _unit_colors(mesh))
    _write_rows(file, pattern + " 1.0" * (mesh.colors is not None), rows)
    _write_rows(file, "3 %d %d %d", mesh.triangles)
