"""Where a volume's voxels are in the world."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...geometry.camera import Camera
from ...geometry.pinhole import Rigid, pinhole_from
from ...geometry.vectors import Mat3, Vec3
from ...runtime.launcher import reused
from ...spatial.voxel_hash import REACH, Cell
from .field import Extent, Viewpoint

Matrix = NDArray[np.float64]
LONGEST = 2**22
"""The most voxels along a bounded volume's side, and between a camera and what it sees."""
_ANCHOR_STEP = 1024
"""In blocks. Volumes that start near each other, or near the origin, get the same anchor."""
_UNBOUNDED = Extent(Cell(-LONGEST, -LONGEST, -LONGEST), Cell(LONGEST - 1, LONGEST - 1, LONGEST - 1))


@dataclass
class Lattice:
    """Voxel `(i, j, k)` has its centre at `voxel * (i + 0.5, j + 0.5, k + 0.5)` in the volume.

    Blocks are counted from the `anchor` block, so that a volume can be at map coordinates.
    """

    voxel: float
    world_from_volume: Matrix
    dims: tuple[int, ...] | None
    anchor: tuple[int, ...] = (0, 0, 0)

    def world_from_lattice(self) -> Matrix:
        """Return the scaled pose that takes voxel coordinates, from the anchor, to the world."""
        pose = self.world_from_volume.copy()
        pose[:3, :3] *= self.voxel
        pose[:3, 3] += pose[:3, :3] @ (8 * np.array(self.anchor) + 0.5)
        return pose

    def _camera_pose(self, world_from_camera: Matrix) -> tuple[Mat3, list[float]]:
        """Return a camera's rotation in the volume, and its position in voxels."""
        # Plain floats are several times as fast as such small arrays.
        (a, b, c, x), (d, e, f, y), (g, h, i, z), _ = world_from_camera.tolist()
        u, v, w, _ = self.world_from_volume.tolist()
        x, y, z, rows, eye = x - u[3], y - v[3], z - w[3], [], []
        for p, q, r in zip(u[:3], v, w, strict=False):
            rows.append(Vec3(p * a + q * d + r * g, p * b + q * e + r * h, p * c + q * f + r * i))
            eye.append((p * x + q * y + r * z) / self.voxel - 0.5)
        return Mat3(*rows), eye

    def settle(self, world_from_camera: Matrix) -> None:
        """Anchor an empty volume near its first camera."""
        if self.dims is None:
            eye = self._camera_pose(world_from_camera)[1]
            self.anchor = tuple(_ANCHOR_STEP * round(x / (8 * _ANCHOR_STEP)) for x in eye)

    def checked(self, blocks: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return blocks' coordinates, or raise if they are too far from the anchor."""
        if len(blocks) and not -REACH + 2 <= blocks.min() <= blocks.max() < REACH - 2:
            raise ValueError(
                f"the blocks are more than {8 * REACH * self.voxel:,.0f} m from the volume's first"
            )
        return blocks

    def viewpoint(self, camera: Camera, world_from_camera: Matrix) -> Viewpoint:
        """Return a camera as kernels take it, about the block that it is in."""
        rows, (x, y, z) = self._camera_pose(world_from_camera)
        i, j, k, first = math.floor(x / 8), math.floor(y / 8), math.floor(z / 8), self.anchor
        base = Cell(i - first[0], j - first[1], k - first[2])
        if max(map(abs, base)) > REACH - LONGEST // 8 - 4 or max(abs(x), abs(y), abs(z)) > 2**48:
            raise ValueError(
                f"world_from_camera must be within {LONGEST * self.voxel:,.0f} m of the volume, "
                f"got a camera at {world_from_camera[:3, 3].tolist()}"
            )
        shift = Vec3(x - 8 * i, y - 8 * j, z - 8 * k)
        return reused(Viewpoint(pinhole_from(camera), base, Rigid(rows, shift)))

    def extent(self, view: Viewpoint) -> Extent:
        """Return the volume's first and last voxels, counted from a viewpoint's base."""
        if self.dims is None:
            return _UNBOUNDED
        low = Cell._make(-8 * block for block in view.base)
        return Extent(low, Cell._make(a + size - 1 for a, size in zip(low, self.dims, strict=True)))
