"""What meshes and clouds share: points with a normal and a colour each."""

import numpy as np

from ..runtime.arrays import Array, Place, as_reals, locate, on_host, quietly
from .poses import check_poses


def row_each(name: str, value: Array | None, place: Place, count: int, owner: str) -> Array | None:
    """Return `normals` or `colors` in their points' library, or raise for another shape."""
    if value is None:
        return None
    array = place.adopt(locate(name, value)[1])
    if tuple(array.shape) not in [(count, 3), (count, 4 if name == "colors" else 3)]:
        raise ValueError(
            f"{name} must have shape ({count}, 3), one for each {owner}, got {tuple(array.shape)}"
        )
    return array


@quietly
def moved_points(
    points: Array, normals: Array | None, target_from_source: Array
) -> tuple[Array, Array | None, bool]:
    """Return points and normals in another frame, and whether that is a mirror image."""
    check_poses("target_from_source", target_from_source)
    matrix = on_host("target_from_source", target_from_source).reshape(4, 4)
    place, (xp, points) = locate("points", points)[0], as_reals("points", points)
    linear, shift = matrix[:3, :3], matrix[:3, 3]
    reach = np.inf
    if len(points):
        reach = float(xp.max(xp.abs(xp.where(xp.isfinite(points), points, 0.0))))
    if np.abs(shift).max() > 100 * reach * np.abs(linear).max():
        points = xp.astype(points, xp.result_type(xp.float64))

    def applied(rows: Array, vectors: Array) -> Array:  # a matrix product may use fewer bits
        return sum(
            vectors[:, k : k + 1] * xp.astype(place.adopt(rows[:, k].copy()), vectors.dtype)
            for k in range(3)
        )

    if normals is not None:
        normals = applied(np.linalg.inv(linear).T, as_reals("normals", normals)[1])
        length = xp.linalg.vector_norm(normals, axis=1, keepdims=True)
        normals = normals / xp.where(length > 0, length, 1.0)
    points = applied(linear, points) + xp.astype(place.adopt(shift.copy()), points.dtype)
    return points, normals, bool(np.linalg.det(linear) < 0)
