"""Triangle meshes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..runtime.arrays import Array, as_reals, locate, locate_both, on_host, precision_of, quietly
from .poses import check_poses


@dataclass(frozen=True, eq=False)
class Mesh:
    """`(V, 3)` vertices, and `(T, 3)` integer triangles that are anticlockwise from outside.

    `normals` are `(V, 3)`. `colors` are `(V, 3)` or `(V, 4)`: uint8, or floats from 0 to 1.
    """

    vertices: Array
    triangles: Array
    normals: Array | None = None
    colors: Array | None = None

    def __post_init__(self) -> None:
        place, vertices, triangles = locate_both(
            ("vertices", "triangles"), self.vertices, self.triangles, move_host=True
        )
        for name, array in (("vertices", vertices), ("triangles", triangles)):
            precision_of(name, array.dtype)
            array = array.reshape(0, 3) if tuple(array.shape) == (0,) else array
            if array.ndim != 2 or array.shape[1] != 3:
                raise ValueError(f"{name} must have shape (N, 3), got {tuple(array.shape)}")
            object.__setattr__(self, name, array)
        if len(triangles) and "int" not in str(triangles.dtype):
            raise TypeError(f"triangles must hold integers, got {triangles.dtype}")
        if len(triangles):
            low, high = int(triangles.min()), int(triangles.max())
            if low < 0 or high >= len(vertices):
                raise ValueError(
                    f"triangles refer to vertex {low if low < 0 else high}, "
                    f"but there are {len(vertices)} vertices"
                )
        for name, widths in (("normals", (3,)), ("colors", (3, 4))):
            if getattr(self, name) is not None:
                array = place.adopt(locate(name, getattr(self, name))[1])
                if tuple(array.shape) not in [(len(vertices), width) for width in widths]:
                    raise ValueError(
                        f"{name} must have shape ({len(vertices)}, 3), one for each vertex, "
                        f"got {tuple(array.shape)}"
                    )
                object.__setattr__(self, name, array)

    @quietly
    def transformed(self, target_from_source: Array) -> Self:
        """Return the mesh in another frame. A mirror image keeps its faces pointing out.

        Float32 vertices become float64 if the move would otherwise round away their detail.
        """
        check_poses("target_from_source", target_from_source)
        matrix = on_host("target_from_source", target_from_source).reshape(4, 4)
        place, (xp, vertices) = (
            locate("vertices", self.vertices)[0],
            as_reals("vertices", self.vertices),
        )
        linear, shift = matrix[:3, :3], matrix[:3, 3]
        reach = (
            float(xp.max(xp.abs(xp.where(xp.isfinite(vertices), vertices, 0.0))))
            if len(vertices)
            else np.inf
        )
        if np.abs(shift).max() > 100 * reach * np.abs(linear).max():
            vertices = xp.astype(vertices, xp.result_type(xp.float64))

        def applied(rows: Array, points: Array) -> Array:  # a matrix product may use fewer bits
            return sum(
                points[:, k : k + 1] * xp.astype(place.adopt(rows[:, k].copy()), points.dtype)
                for k in range(3)
            )

        normals = self.normals
        if normals is not None:
            normals = applied(np.linalg.inv(linear).T, as_reals("normals", normals)[1])
            length = xp.linalg.vector_norm(normals, axis=1, keepdims=True)
            normals = normals / xp.where(length > 0, length, 1.0)
        triangles = xp.flip(self.triangles, axis=1) if np.linalg.det(linear) < 0 else self.triangles
        vertices = applied(linear, vertices) + xp.astype(place.adopt(shift.copy()), vertices.dtype)
        return replace(self, vertices=vertices, triangles=triangles, normals=normals)
