"""The two clouds of a registration, each with the surfaces that have been built of it."""

import math
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ...geometry.cloud import Cloud
from ...geometry.least_squares import Matrix
from ...geometry.mesh import Mesh
from ...geometry.points import locate_points
from ...geometry.surface_sampling import sample_surface, write_area
from ...geometry.vectors import Vec3, read, sub, write
from ...runtime.arrays import Array, locate, locate_both, moved, precision_of
from ...runtime.kernel import kernel
from ...runtime.lang import Precision, Reals
from ...spatial.point_tree.tree import Tree, build
from ..arguments import Points, finite_sample
from ..index import Index
from ..sampling.downsample import voxel_centroids
from .surfaces import SOUND, Surface, fitted_surface, given_surface, patch_table
from .voxel_tree import voxel_tree

_SAMPLE = 256
_REMOTE = 16
"""A point this many times as far out as 95% of a cloud is an outlier, whose lever would rule."""
_OFF_LATTICE = 0.0137
"""A shift, in radii, so that the points of a lattice do not sit on the voxels' faces."""
_FLAT, _ROUNDED = 0.02, 1e-5
"""A 2D scan leaves its plane by less than the first share of its radius, and by no more than its
noise or else the second."""
_SPACING, _FEWEST_SAMPLES, _MOST_SAMPLES = 1 / 80, 50_000, 4_000_000
"""A mesh is sampled this many of the source's radii apart, within these counts. Each sample has its
triangle's plane, so the error is of the second order in the spacing."""
_PATCH_POINTS = 16
_MOST_KEPT = 12
"""The results that a scan keeps. An `Index` keeps its scan for as long as it lives."""


class Scan:
    """Points, and their surfaces at any voxel size. These lie about `origin`."""

    def __init__(self, points: Points, tree: Tree | None = None) -> None:
        self.points, self.origin, self.tree = points, np.zeros(3), tree
        self.exact: tuple[Array, float] | None = None
        """The true normals and the patches' radius, for points that were sampled from a mesh."""
        self._surfaces: dict[tuple[float | None, int, bool], tuple[Surface, int]] = {}
        self.scales: tuple[float, float, float] | None = None
        self.features: dict[float, Any] = {}
        self.cleaned: list[Scan] | None = None
        """What `align` has worked out: voxel sizes, features, and any copy without outliers."""
        self._centred: Scan | None = None

    @cached_property
    def sample(self) -> Matrix:
        """Some of the finite points, in main memory."""
        place, _, array = self.points
        rows = np.asarray(place.to_numpy(array[:: len(array) // _SAMPLE | 1]), np.float64)
        if np.isfinite(rows).all():
            return rows
        return finite_sample(self.points, _SAMPLE, np.random.default_rng(0))

    @cached_property
    def extent(self) -> tuple[Matrix, float, float]:
        """The middle, the typical distance from it, and that beyond which points are ignored."""
        rows = self.sample
        for _ in range(2):  # the second time without a heap in the middle, such as a LiDAR's misses
            middle = np.sort(rows, axis=0)[len(rows) // 2]
            distances = np.sqrt(((rows - middle) ** 2).sum(1))
            rows, distances = rows[distances > 0], np.sort(distances[distances > 0])
            if len(rows) < 2 or 2 * len(rows) > len(self.sample):
                break
        if not len(distances):
            return middle, 0.0, math.inf
        radius, outer = distances[[len(distances) // 2, int(0.95 * len(distances))]].tolist()
        return middle, radius, _REMOTE * outer

    @cached_property
    def plane(self) -> tuple[Vec3, float] | None:
        """The normal of a plane that holds all the points and their RMS distance from it."""
        middle, radius, remote = self.extent
        rows = self.sample - middle
        rows = rows[(rows * rows).sum(1) <= remote * remote]
        rows -= rows.sum(0) / len(rows)
        spreads, axes = np.linalg.eigh(rows.T @ rows / len(rows))
        off = math.sqrt(max(spreads[0], 0))
        return (Vec3._make(axes[:, 0].tolist()), off) if off < _FLAT * radius else None

    def about(self, origin: Matrix) -> "Scan":
        """Return the scan as seen from a point near it, so that far-off clouds lose no digits."""
        (place, precision, array), count = self.points, len(self.points.array)
        scan = Scan(Points(place, precision, place.empty((count, 3), precision)))
        scan.origin, scan.exact = origin.astype(precision).astype(np.float64), self.exact
        launch = shift_point.on(place, precision, (count,), cost_ns=1.0)
        launch(array, Vec3._make(scan.origin.tolist()), scan.points.array)
        return scan

    def centred(self) -> "Scan":
        """Return the scan about its own middle."""
        if self._centred is None:
            middle, radius, remote = self.extent
            scan = self.about(middle + _OFF_LATTICE * radius)
            scan.sample, scan.plane = self.sample - scan.origin, self.plane
            scan.extent, self._centred = (middle - scan.origin, radius, remote), scan
        return self._centred

    def with_points(self, array: Array) -> "Scan":
        """Return a scan of some of these points, which keeps what is known of the whole."""
        scan = Scan(self.points._replace(array=array))
        scan.origin, scan.sample = self.origin, self.sample
        scan.extent, scan.plane = self.extent, self.plane
        return scan

    def surface(self, voxel: float | None, k: int, may_be_2d: bool) -> tuple[Surface, int]:
        """Return the surface at a voxel size, or of all the points, and its number of points."""
        key = (voxel, k, may_be_2d and len(self.sample) > 0 and self.plane is not None)
        if (found := self._surfaces.get(key)) is None:
            if len(self._surfaces) >= _MOST_KEPT:
                self._surfaces, self.features = {}, {}
            found = self._surfaces[key] = self._built(*key)
        return found

    def _built(self, voxel: float | None, k: int, is_flat: bool) -> tuple[Surface, int]:
        (place, precision, array), count = self.points, len(self.points.array)
        if voxel and place.target == "cuda" and (made := voxel_tree(self.points, voxel)):
            tree, count = made
        elif voxel:
            array = voxel_centroids(self.points, voxel)
            tree, count = build(place, precision, array[None]), len(array)
        else:
            tree = self.tree or build(place, precision, array[None])
        if self.exact and not voxel:
            return given_surface(place, precision, tree, *self.exact), count
        if is_flat and self.plane:
            axis, off = self.plane
            curves = fitted_surface(place, precision, tree, k, axis)
            *_, thickness, _, roughness = patch_table(place, curves)
            noise = 3 * np.median(thickness) + _ROUNDED * self.extent[1]
            if np.median(roughness) < SOUND / 2 and off <= noise:
                return curves, count
        return fitted_surface(place, precision, tree, k), count


_INDEXED: "WeakKeyDictionary[Index, dict[object, Scan]]" = WeakKeyDictionary()


def scans_of(source: Array | Cloud | Mesh, target: Array | Cloud | Mesh | Index) -> list[Scan]:
    """Return both arguments on one device, in the finer of their precisions."""
    given = locate_points("source", source.vertices if isinstance(source, Mesh) else source)[1]
    if isinstance(target, Index):
        if target._batch:
            raise ValueError(f"target must be the index of one cloud, got {target}")
        tree, place, precision, array = target._prepared(given)
        known = _INDEXED.setdefault(target, {})
        if (place, precision) not in known:
            rows = place.contiguous(moved(target._points(), target.home.place, place), precision)
            known[place, precision] = Scan(Points(place, precision, rows), tree)
        return [_scan_of(source, Points(place, precision, array)), known[place, precision]]
    other = locate_points("target", target.vertices if isinstance(target, Mesh) else target)[1]
    place, *arrays = locate_both(("source", "target"), given, other)
    finer: Precision = max(precision_of("points", array.dtype) for array in arrays)
    first, second = (Points(place, finer, place.contiguous(place.view(x), finer)) for x in arrays)
    moving = _scan_of(source, first)
    return [moving, _scan_of(target, second, moving)]


def _scan_of(shape: object, points: Points, moving: Scan | None = None) -> Scan:
    """Return a scan of some points or, if they are a mesh's vertices, of its surface.

    A target is sampled the more densely, the smaller the `moving` scan is beside it.
    """
    if not isinstance(shape, Mesh) or not len(shape.triangles):
        return Scan(points)
    place, precision, vertices = points
    triangles = moved(shape.triangles, locate("mesh", shape.triangles)[0], place)
    triangles, areas = (
        place.contiguous(triangles, "int64"),
        place.empty((len(triangles),), "float64"),
    )
    write_area.on(place, precision, (len(areas),), cost_ns=10.0)(vertices, triangles, areas)
    area, count = float(areas.sum()), _FEWEST_SAMPLES
    if moving and len(moving.sample) and (radius := moving.extent[1]):
        count = int(min(max(area / (_SPACING * radius) ** 2, count), _MOST_SAMPLES))
    samples = sample_surface(Mesh(vertices, triangles), count)
    scan = Scan(Points(place, precision, place.contiguous(samples.points, precision)))
    reach = math.sqrt(_PATCH_POINTS * area / count / math.pi)
    scan.exact = place.contiguous(samples.normals, precision), reach
    return scan


@kernel()
def shift_point(k: int, points: Reals, origin: Vec3, out: Reals) -> None:
    """Write a point as seen from a new origin."""
    write(out, 3 * k, sub(read(points, 3 * k), origin))
