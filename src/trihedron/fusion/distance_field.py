"""A Euclidean signed distance field (ESDF) over a box, for planners."""

import math
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ..geometry.cloud import Cloud
from ..geometry.points import locate_points
from ..geometry.vectors import Vec3
from ..runtime.arrays import Array, moved, needs_operator, on_host, precision_of
from ..runtime.checks import positive
from ..runtime.devices import on_own_gpu
from ..spatial.voxel_hash import Cell
from .esdf.build import fill_field
from .esdf.sampling import Grid, sample_field
from .results import Samples
from .tsdf.grid import VoxelGrid

_LONGEST_SIDE = 2**13
"""The most cells along a side. A squared distance must fit beside its offsets in 62 bits."""
_SIZE_ROUNDING = 1e-4
"""In cells, the rounding that a box's size may have without gaining a layer."""


def world_point(name: str, value: Array) -> NDArray[np.float64]:
    """Return one finite point in main memory."""
    point = np.array(on_host(name, value))
    if point.shape != (3,) or not np.isfinite(point).all():
        raise ValueError(f"{name} must be three finite numbers, got {point.tolist()}")
    return point


class DistanceField:
    """The signed distance to the nearest obstacle, on a grid along the world's axes, in metres.

    `Volume.distance_field` makes one. It does not change with its volume until `refresh`.

    Parameters
    ----------
    grid : VoxelGrid
        The volume's voxels.
    low, high, unknown, voxel, min_weight
        As for `Volume.distance_field`.

    Attributes
    ----------
    low, high : (3,) float64 NumPy array
        The box's corners. Cell `(i, j, k)` has its centre at `low + voxel * (i, j, k) + voxel / 2`.
    voxel : float
        A cell's side.
    unknown : str
        `"free"` or `"occupied"`: what space that was never seen counts as.

    Examples
    --------
    >>> from trihedron import fusion
    >>> fusion.Volume(0.02).distance_field([0, 0, 0], [2, 1, 0.5], unknown="free")
    DistanceField(shape=(100, 50, 25), voxel=0.02, unknown='free', device='cpu')
    """

    def __init__(
        self,
        grid: VoxelGrid,
        low: Array,
        high: Array,
        unknown: Literal["free", "occupied"],
        voxel: float | None,
        min_weight: float,
    ) -> None:
        low, high, finest = world_point("low", low), world_point("high", high), grid.lattice.voxel
        self.voxel = finest if voxel is None else positive("voxel", voxel)
        if unknown not in ("free", "occupied"):
            raise ValueError(f"unknown must be 'free' or 'occupied', got {unknown!r}")
        if unknown == "occupied" and not grid.store.free:
            raise ValueError("unknown='occupied' needs a Volume that was made with free_space=True")
        if self.voxel < finest * (1 - _SIZE_ROUNDING):
            raise ValueError(f"voxel must be at least the volume's, {finest:g} m, got {voxel}")
        if not (low < high).all():
            raise ValueError(
                f"low must be below high on each axis, got {low.tolist()} and {high.tolist()}"
            )
        sides = np.ceil((high - low) / self.voxel - _SIZE_ROUNDING).clip(1)
        if sides.max() > _LONGEST_SIDE:
            raise ValueError(
                f"the box may be at most {_LONGEST_SIDE:,} voxels on a side, got {sides.max():,.0f}"
            )
        self.low, self.high, self.unknown = low, low + sides * self.voxel, unknown
        self._grid, self._min_weight, self._shape = grid, min_weight, Cell(*map(int, sides))
        self._allocate()
        self.refresh()

    def _allocate(self) -> None:
        home, shape = self._grid.home, tuple(self._shape)
        self._arrays = (
            home.place.empty(shape, "float32"),
            home.place.empty(shape, "bool"),
        )
        self.home = home

    def __repr__(self) -> str:
        return (
            f"DistanceField(shape={tuple(self._shape)}, voxel={self.voxel:g}, "
            f"unknown={self.unknown!r}, device={self.home.place.device!r})"
        )

    @property
    def distances(self) -> Array:
        """The `(X, Y, Z)` float32 distances at the cells' centres. `refresh` overwrites them."""
        return self.home.place.export(self._arrays[0])

    @property
    def observed(self) -> Array:
        """The `(X, Y, Z)` flags of the cells that were seen. `refresh` overwrites them."""
        return self.home.place.export(self._arrays[1])

    @on_own_gpu
    def refresh(self) -> None:
        """Compute the field again from its volume, in the same memory, without waiting.

        Raises
        ------
        MemoryError
            If there is no room for the 17 bytes a cell that it needs meanwhile.

        Examples
        --------
        >>> import numpy as np
        >>> from trihedron import Camera, fusion
        >>> volume = fusion.Volume(0.02)
        >>> field = volume.distance_field([-0.2, -0.2, 0], [0.2, 0.2, 2], unknown="free")
        >>> _ = volume.integrate(np.ones((48, 64)), Camera(64, 48, 60, 60, 31.5, 23.5), np.eye(4))
        >>> field.refresh()
        >>> round(float(field.sample([0, 0, 0.75]).distance), 2)
        0.25
        """
        with (grid := self._grid).lock, grid.store.place.selected():
            if grid.store.place is not self.home.place:  # its first frame has moved the volume
                self._allocate()
            fill_field(
                grid, self.low, self.voxel, self.unknown == "free", self._min_weight, self._arrays
            )

    @on_own_gpu
    def sample(self, points: Array | Cloud) -> Samples:
        """Interpolate the field at points. With points on its GPU, this never waits.

        Parameters
        ----------
        points : (..., 3) array or Cloud
            Points in the world. One outside the box counts as unknown.

        Returns
        -------
        Samples
            Distances, gradients and flags. In PyTorch the distances are differentiable, once.

        Raises
        ------
        ValueError
            If the points have another shape, or are on another device.

        Examples
        --------
        >>> import numpy as np
        >>> from trihedron import Camera, fusion
        >>> volume = fusion.Volume(0.02, free_space=True)
        >>> _ = volume.integrate(np.ones((48, 64)), Camera(64, 48, 60, 60, 31.5, 23.5), np.eye(4))
        >>> field = volume.distance_field([-1, -1, 0], [1, 1, 2], unknown="occupied")
        >>> found = field.sample([[0, 0, 0.9], [0, 0, 1.5]])
        >>> (found.distance > 0).tolist(), found.observed.tolist()
        ([True, False], [True, False])
        """
        source, given = locate_points("points", points, "(..., 3)")
        precision = precision_of("points", given.dtype)
        place = self.home.serving("points", source, given, "a DistanceField")
        points, shape = (
            place.contiguous(moved(given, source, place), precision),
            tuple(given.shape[:-1]),
        )
        out = (
            place.empty(shape, precision),
            place.empty((*shape, 3), precision),
            place.empty(shape, "bool"),
        )
        origin = self.low.astype(precision)
        corner = Vec3(*origin.tolist()), Vec3(*(self.low - origin).tolist())
        grid = Grid(*self._arrays, self._shape, *corner, self.voxel, self.unknown == "free")
        sample_field.on(place, precision, (math.prod(shape),), cost_ns=40.0)(grid, points, *out)
        distance, gradient, observed = map(place.export, out)
        if needs_operator(given, given):
            # Adding 0 times the gradient lets PyTorch differentiate, with no function of our own.
            if place is not source:
                distance, gradient, observed = (source.asarray(place.to_numpy(x)) for x in out)
            distance = distance + ((given - given.detach()) * gradient).sum(-1)
        return Samples(distance, gradient, observed)
