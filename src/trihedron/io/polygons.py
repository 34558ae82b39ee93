"""Faces of any number of corners, cut into triangles that stay inside them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_CONCAVE_CORNERS = 10_000


def triangulate(
    vertices: NDArray[Any], sizes: NDArray[Any], corners: NDArray[Any]
) -> NDArray[np.int32]:
    """Return n - 2 triangles for each face of n corners, in the faces' order.

    `corners` holds all the faces' vertex numbers, one face after another.
    """
    if len(corners) and not 0 <= corners.min() <= corners.max() < len(vertices):
        wrong = corners.min() if corners.min() < 0 else corners.max()
        raise ValueError(
            f"a face refers to vertex {wrong:.0f} (from 0), but there are {len(vertices)} vertices"
        )
    if corners.dtype.kind == "f" and (corners != np.floor(corners)).any():
        raise ValueError("a face's vertex number is not a whole number")
    sizes, corners = sizes.astype(np.int64), corners.astype(np.int32)
    if (sizes == 3).all():
        return corners.reshape(-1, 3)
    counts = np.maximum(sizes - 2, 0)
    starts, first_triangles = np.cumsum(sizes) - sizes, np.cumsum(counts) - counts
    triangles = np.empty((counts.sum(), 3), np.int32)
    for size in np.unique(sizes[sizes > 2]):
        chosen = np.flatnonzero(sizes == size)
        faces = corners[starts[chosen, None] + np.arange(size)]
        cuts = _cuts(vertices[faces].astype(np.float64)).reshape(len(faces), -1)
        triangles[first_triangles[chosen, None] + np.arange(size - 2)] = np.take_along_axis(
            faces, cuts, 1
        ).reshape(len(faces), -1, 3)
    return triangles


@np.errstate(all="ignore")
def _cuts(points: NDArray[Any]) -> NDArray[Any]:
    """Return each face's triangles, as places in the face. A fan serves unless it folds over."""
    count, size = points.shape[:2]
    fan = np.stack([np.zeros(size - 2, int), np.arange(1, size - 1), np.arange(2, size)], 1)
    cuts, points = np.tile(fan, (count, 1, 1)), points - points[:, :1]
    blades = np.cross(points[:, 1:-1], points[:, 2:])
    normals = blades.sum(1)
    folded = np.flatnonzero(((blades * normals[:, None]).sum(2) < 0).any(1))
    if size == 4:
        cuts[folded] = [[0, 1, 3], [1, 2, 3]]
        return cuts
    for face in folded:
        axis = np.abs(normals[face]).argmax()
        x, y = points[face, :, (axis + 1) % 3], points[face, :, (axis + 2) % 3]
        cuts[face] = _clip_ears(x + 1j * y * np.sign(normals[face, axis]))
    return cuts


def _clip_ears(points: NDArray[np.complex128]) -> list[tuple[int, int, int]]:
    """Cut an anticlockwise outline, which may touch itself to reach round a hole."""
    if len(points) > MOST_CONCAVE_CORNERS:
        raise ValueError(
            f"a concave face has {len(points):,} corners; the limit is {MOST_CONCAVE_CORNERS:,}"
        )
    left, cuts, place, misses = list(range(len(points))), [], 0, 0
    while len(left) > 2:
        place %= len(left)
        cut = (left[place - 1], left[place], left[(place + 1) % len(left)])
        # An outline that crosses itself may have no ear, and then the rest is cut as it comes.
        if misses > len(left) or _is_ear(points, *points[list(cut)]):
            cuts.append(cut)
            del left[place]
            place, misses = place + 1, misses if misses > len(left) + 1 else 0
        else:
            place, misses = place + 1, misses + 1
    return cuts


def _is_ear(points: NDArray[np.complex128], a: complex, b: complex, c: complex) -> bool:
    def left_of(p: complex, q: complex, r: Any) -> Any:
        return ((q - p).conjugate() * (r - p)).imag

    if left_of(a, b, c) <= 0:
        return bool(left_of(a, b, c) == 0)
    inside = (
        (left_of(a, b, points) >= 0) & (left_of(b, c, points) >= 0) & (left_of(c, a, points) >= 0)
    )
    return not (inside & (points != a) & (points != b) & (points != c)).any()
