"""What a point's neighbours say of it: its normal, and whether it is a stray."""

import math
from functools import cache

import numpy as np

from ..geometry.cloud import Cloud
from ..geometry.least_squares import write_totals
from ..geometry.scatter import Moments, no_moments, thinnest_axis, with_point
from ..geometry.vectors import Vec3, add, dot, largest, scale, sub
from ..runtime.arrays import Array, Place, on_host
from ..runtime.kernel import Kernel, kernel
from ..runtime.lang import (
    HUGE,
    LANES,
    Bytes,
    Floats64,
    Precision,
    Reals,
    lane,
    real,
    reciprocal,
    select,
    spread,
    sqrt,
    store_if,
    thread_ints32,
    thread_reals,
    wide,
)
from .arguments import points_of, squared_limit, whole
from .lists import MAX_K, Spare, finder, launch_with_lists, offset_of, room_for
from .search import Rank, searching
from .tree import NONE, HeldTree, Tree, build, point_at, squared_distance
from .within import count_near

_CHUNK = 2048


def normals(
    points: Array | Cloud, k: int = 16, *, radius: float = math.inf, viewpoint: Array | None = None
) -> Array:
    """Return the `(N, 3)` unit normals of the planes that fit each point's `k` nearest.

    Those include the point itself and any that tie with the last, but none beyond `radius`. A
    normal faces `viewpoint`, or else has its largest component positive. It is 0 where there are
    under three points or all coincide, and NaN for a point that is not finite.
    """
    (place, precision, array), k = points_of("points", points), whole("k", k, 3, MAX_K)
    eye = np.zeros(3) if viewpoint is None else on_host("viewpoint", viewpoint)
    if eye.shape != (3,) or not np.isfinite(eye).all():
        raise ValueError(f"viewpoint must be three finite numbers, got {viewpoint!r}")
    limit, tree = squared_limit("radius", radius, precision), build(place, precision, array[None])
    facing = (viewpoint is not None, *eye.tolist())
    return place.give(normals_in(tree, place, precision, len(array), k, limit, facing))


def normals_in(
    tree: HeldTree,
    place: Place,
    precision: Precision,
    count: int,
    k: int,
    limit: float = math.inf,
    facing: tuple[float, ...] = (0, 0.0, 0.0, 0.0),
) -> Array:
    out, radii = (
        place.full((count, 3), precision, math.nan),
        _spacing(tree, place, precision, k, limit),
    )
    cost = 3000.0 + 100.0 * k
    fit_normals.launch(place, precision, (tree.leaves,), *tree, radii, *facing, out, cost_ns=cost)
    return out


def inliers(
    points: Array | Cloud,
    k: int | None = None,
    *,
    deviations: float | None = None,
    radius: float | None = None,
    min_neighbors: int | None = None,
) -> Array:
    """Return a mask of the points that are finite and not strays.

    By default a stray's mean distance to its `k` (16) nearest points, itself among them, is more
    than `deviations` (2) standard deviations above the cloud's mean. With `radius`, a stray has
    fewer than `min_neighbors` (1) others within that.
    """
    place, precision, array = points_of("points", points)
    if (min_neighbors is not None) if radius is None else (k, deviations) != (None, None):
        raise TypeError("pass k and deviations, or else radius and min_neighbors")
    if radius is not None:
        limit, out = squared_limit("radius", radius, precision), place.zeros((len(array),), "bool")
        enough = whole("min_neighbors", 1 if min_neighbors is None else min_neighbors, 0) + 1
        tree = build(place, precision, array[None])
        mark_crowded.launch(
            place, precision, (tree.leaves,), *tree, limit, enough, out, cost_ns=2e3
        )
        return place.give(out)
    k, deviations = (
        whole("k", 16 if k is None else k, 2, MAX_K),
        2.0 if deviations is None else deviations,
    )
    if not 0 <= deviations < math.inf:
        raise ValueError(f"deviations must be finite and 0 or more, got {deviations!r}")
    tree, means = (
        build(place, precision, array[None]),
        place.full((len(array),), precision, math.nan),
    )
    _spacing(tree, place, precision, k, math.inf, means)
    rows = place.empty((-(-len(array) // _CHUNK), 3), "float64")
    sum_powers.launch(place, precision, (len(rows),), means, len(array), rows, cost_ns=_CHUNK)
    with np.errstate(all="ignore"):
        count, total, squares = rows.sum(0)
        variance = (squares - total * total / count).clip(0, None) / (count - 1).clip(1, None)
        # The margin keeps points whose spacings are equal but for rounding.
        return place.give(means <= total / count * (1 + 1e-5) + deviations * variance**0.5)


@wide
def _write_powers(values: Reals, first: int, end: int, out: Floats64, k: int) -> None:
    sums = spread(Vec3(0.0, 0.0, 0.0))
    for start in range(first, end, LANES):
        x = real(values[min(start + lane(), end - 1)])
        sums = select((x == x) & (start + lane() < end), add(sums, Vec3(1.0, x, x * x)), sums)
    write_totals(out, k, sums)


@kernel(team=True)
def sum_powers(chunk: int, values: Reals, count: int, out: Floats64) -> None:
    _write_powers(values, chunk * _CHUNK, min((chunk + 1) * _CHUNK, count), out, 3 * chunk)


def _spacing(
    tree: HeldTree, place: Place, precision: Precision, k: int, limit: float, means: Array = None
) -> Array:
    """Return each slot's squared distance to its k-th neighbour, and write each point's mean."""
    radii = place.empty((len(tree.indices),), precision)
    out = (radii, *((0, 0) if means is None else (1, means)))
    launch_with_lists(spacing_kernel, place, precision, tree.leaves, k, *tree, limit, *out)
    return radii


@cache
def spacing_kernel(capacity: int) -> Kernel:
    find, room = finder(capacity, False), room_for(capacity)

    @kernel(team=True)
    def measure_spacing(
        team: int,
        tree: Tree,
        limit: float,
        radii: Reals,
        has_means: int,
        means: Reals,
        k: int,
        spare: Spare,
    ) -> None:
        slots = (spare.first + team) * LANES
        if capacity:
            spare = Spare(thread_reals(room), thread_ints32(room), spare.first)
        found = find(tree, point_at(tree, slots, lane()), Rank(limit, 0), k, spare, team)
        size = capacity if capacity else k
        radii[slots + lane()] = found.distances[offset_of(found, size - 1)]
        if has_means:
            total, count, index = spread(0.0), spread(0.0), int(tree.indices[slots + lane()])
            for j in range(size):
                square = found.distances[offset_of(found, j)]
                counts = (square >= 0.0) & (square <= HUGE)
                total, count = (
                    total + sqrt(select(counts, square, 0.0)),
                    count + select(counts, 1.0, 0.0),
                )
            # A point so far from the others that its distances overflow is a stray.
            is_remote = (count == 1.0) & (tree.indices[1] != NONE)
            store_if((index != NONE) & (is_remote ^ True), means, index, total / count)

    return measure_spacing


def _gather(
    tree: Tree, slots: int, queries: Vec3, limit: Rank, moments: Moments
) -> tuple[Rank, Moments]:
    for j in range(LANES):
        point = point_at(tree, slots, j)
        is_near = squared_distance(queries, point) <= limit.distance
        moments = with_point(moments, sub(point, queries), is_near)
    return limit, moments


_gathering = searching(_gather)


@kernel(team=True)
def fit_normals(leaf: int, tree: Tree, radii: Reals, has_eye: int, eye: Vec3, out: Reals) -> None:
    slots = leaf * LANES
    point, radius = point_at(tree, slots, lane()), radii[slots + lane()]
    limit = Rank(select(radius > 0.0, min(radius, HUGE), -1.0), spread(NONE))
    moments = _gathering(tree, point, limit, spread(no_moments()))[1]
    normal = thinnest_axis(moments)
    if has_eye:
        side = dot(normal, sub(eye, point))
    else:
        side = largest(normal) - largest(scale(normal, -1.0))
    normal = scale(normal, select(side < 0.0, -1.0, 1.0) * reciprocal(sqrt(dot(normal, normal))))
    is_defined = (moments.size >= 3.0) & (largest(moments.squares) > 0.0)
    normal, index = (
        select(is_defined, normal, Vec3(0.0, 0.0, 0.0)),
        int(tree.indices[slots + lane()]),
    )
    store_if(index != NONE, out, 3 * index, normal.x)
    store_if(index != NONE, out, 3 * index + 1, normal.y)
    store_if(index != NONE, out, 3 * index + 2, normal.z)


@kernel(team=True)
def mark_crowded(leaf: int, tree: Tree, limit: float, enough: int, out: Bytes) -> None:
    count = count_near(tree, point_at(tree, leaf * LANES, lane()), limit, enough)
    store_if(count >= enough, out, int(tree.indices[leaf * LANES + lane()]), 1)
