"""A cloud as ICP needs it: a tree, and for each point the patch of surface round it."""

from functools import cache
from typing import NamedTuple

import numpy as np

from ...geometry.bounds import NAN
from ...geometry.covariance import Moments, no_moments, thinnest_axis
from ...geometry.least_squares import Matrix
from ...geometry.vectors import Vec3, add, cross, dot, largest, read, scale, sub, times
from ...runtime.arrays import Array, Place
from ...runtime.kernel import Kernel, kernel
from ...runtime.lang import (
    HUGE,
    LANE_BITS,
    LANES,
    TINY,
    Precision,
    Reals,
    broadcast,
    lane,
    select,
    sqrt,
    store_if,
    thread_ints32,
    thread_reals,
    value_on,
)
from ...runtime.launcher import reused
from ...spatial.point_tree.search import Rank
from ...spatial.point_tree.top_k import Scratch, finder, list_launches, offset_of, room_for
from ...spatial.point_tree.tree import NONE, Tree, point_at
from ..neighborhoods.normals import gather_moments

SOUND = 0.5
"""A patch with more `roughness` than this has no normal to speak of."""
NO_AXIS = Vec3(0.0, 0.0, 0.0)
_SLENDER = 0.03
"""A patch whose width squared is under this share of its length squared is a line."""
_BUSY_TEAMS = 2048
"""The teams that keep a GPU busy."""


class Patch(NamedTuple):
    """The plane through a point's nearest neighbours, which reach out to `radius`.

    `thickness` is their RMS distance from it. `roughness` is that over their RMS width: 0 for a
    clean plane, and 1 for a blob or a line. `imbalance` is how far along the plane their centre is
    from the point, over the radius: about 0.4 at a surface's edge. A heap has a normal of 0.
    """

    normal: Vec3
    thickness: float
    radius: float
    roughness: float
    imbalance: float


_FIELDS = 7


class Surface(NamedTuple):
    """A tree, and its slots' patches one field after another.

    A 2D scan has the normal of its plane as `axis`, and its patches' normals lie in that plane.
    """

    tree: Tree
    patches: Reals
    axis: Vec3


def patch_at(surface: Surface, slot: int) -> Patch:
    values, step = surface.patches, surface.tree.leaves * LANES
    normal = Vec3(values[slot], values[step + slot], values[2 * step + slot])
    thickness, radius = values[3 * step + slot], values[4 * step + slot]
    return Patch(normal, thickness, radius, values[5 * step + slot], values[6 * step + slot])


def point_in_slot(tree: Tree, slot: int) -> Vec3:
    return point_at(tree, slot & -LANES, slot & LANES - 1)


def split_for(place: Place, leaves: int) -> int:
    """Return how many times to halve each leaf's queries, so that a small cloud fills a GPU."""
    if place.target == "cpu":
        return 0
    return min((_BUSY_TEAMS // leaves).bit_length(), value_on("cuda", LANE_BITS) - 1)


def share_of_leaf(team: int, split: int) -> tuple[int, bool]:
    """Return a team's leaf, and whether each lane's slot is among those that it serves."""
    return team >> split, lane() >> LANE_BITS - split == team & (1 << split) - 1


def fitted_surface(
    place: Place, precision: Precision, tree: Tree, k: int, axis: Vec3 = NO_AXIS
) -> Surface:
    """Return a tree's surface, with patches of `k` points."""
    surface = reused(Surface(tree, place.empty((_FIELDS * len(tree.indices),), precision), axis))
    split = split_for(place, tree.leaves)
    for launch, scratch in list_launches(patch_kernel, place, precision, tree.leaves << split, k):
        launch(surface, split, k, scratch)
    return surface


def given_surface(
    place: Place, precision: Precision, tree: Tree, normals: Array, radius: float
) -> Surface:
    """Return the surface of points whose exact unit normals are known."""
    surface = Surface(tree, place.empty((_FIELDS * len(tree.indices),), precision), NO_AXIS)
    copy_normals.on(place, precision, (tree.leaves,), cost_ns=100.0)(surface, normals, radius)
    return surface


class PatchTable(NamedTuple):
    """Fields of `Patch` for many points. The points and the normals are `(3, N)`."""

    points: Matrix
    normal: Matrix
    thickness: Matrix
    radius: Matrix
    roughness: Matrix


def patch_table(place: Place, surface: Surface) -> PatchTable:
    """Return the finite points' patches in main memory. This waits."""
    lanes, is_used = value_on(place.target, LANES), place.to_numpy(surface.tree.indices) != NONE
    points = place.to_numpy(surface.tree.points).reshape(-1, 3, lanes).swapaxes(0, 1).reshape(3, -1)
    table = np.concatenate([points, place.to_numpy(surface.patches).reshape(_FIELDS, -1)[:6]])
    table = table.compress(is_used, 1).astype(np.float64)
    return PatchTable(table[:3], table[3:6], *table[6:])


def with_normals(place: Place, surface: Surface, normals: Matrix) -> Surface:
    """Return a surface with other normals, which are in the order of its `patch_table`."""
    table = place.to_numpy(surface.patches).reshape(_FIELDS, -1).copy()
    table[:3, place.to_numpy(surface.tree.indices) != NONE] = normals
    return surface._replace(patches=place.upload(table.ravel()))


@cache
def patch_kernel(capacity: int) -> Kernel[[Surface, int, int, Scratch]]:
    find, room = finder(capacity, False), room_for(capacity)

    @kernel(team=True)
    def fit_patches(team: int, surface: Surface, split: int, k: int, scratch: Scratch) -> None:
        """Fit a patch to the k nearest neighbours of each of a team's points."""
        tree = surface.tree
        leaf, is_own = share_of_leaf(scratch.first + team, split)
        point = select(is_own, point_at(tree, leaf * LANES, lane()), Vec3(NAN, NAN, NAN))
        if capacity:
            scratch = Scratch(thread_reals(room), thread_ints32(room), scratch.first)
        found = find(tree, point, Rank(HUGE, 0), k, scratch, team)
        square = found.distances[offset_of(found, (capacity if capacity else k) - 1)]
        limit = Rank(select(square > 0.0, square, -1.0), broadcast(NONE))
        moments = gather_moments(tree, point, limit, broadcast(no_moments()))[1]
        _put_patch(surface, leaf, is_own, _patch_of(moments, sqrt(square), surface.axis))

    return fit_patches


def _patch_of(moments: Moments, radius: float, axis: Vec3) -> Patch:
    """Return a patch from the eigenvalues of its covariance, taken in units of their sum."""
    mean = scale(moments.sums, 1.0 / max(moments.size, 1.0))
    own = sub(moments.squares, times(moments.sums, mean))
    shared = sub(moments.products, scale(_products(mean), moments.size))
    total = max(own.x + own.y + own.z, TINY)
    own, shared = scale(own, 1.0 / total), scale(shared, 1.0 / total)
    # A 2D scan is thinnest along its axis. Spread out that way, it is next thinnest across a wall.
    spread = add(own, times(axis, axis)), add(shared, _products(axis))
    zero = scale(own, 0.0)
    normal = thinnest_axis(Moments(zero.x + 1.0, zero, spread[0], spread[1]))
    normal = scale(normal, 1.0 / sqrt(dot(normal, normal)))
    least = max(dot(own, times(normal, normal)) + 2.0 * dot(shared, _products(normal)), 0.0)
    rest = 1.0 - least
    others = dot(_products(own), Vec3(1.0, 1.0, 1.0)) - dot(shared, shared) - least * rest
    middle = 0.5 * (rest - sqrt(max(rest * rest - 4.0 * others, 0.0)))
    if dot(axis, axis) > 0.0:
        middle = rest
    is_defined = (moments.size >= 3.0) & (largest(moments.squares) > 0.0)
    roughness = select(is_defined & (middle > _SLENDER * rest), sqrt(least / middle), 1.0)
    thickness = select(is_defined, sqrt(least * total / moments.size), 0.0)
    aside = cross(mean, normal)
    normal = select(is_defined, normal, Vec3(0.0, 0.0, 0.0))
    return Patch(normal, thickness, radius, roughness, sqrt(dot(aside, aside)) / radius)


def _products(a: Vec3) -> Vec3:
    return Vec3(a.y * a.z, a.z * a.x, a.x * a.y)


def _put_patch(surface: Surface, leaf: int, is_own: bool, patch: Patch) -> None:
    values, slot, step = surface.patches, leaf * LANES + lane(), surface.tree.leaves * LANES
    store_if(is_own, values, slot, patch.normal.x)
    store_if(is_own, values, step + slot, patch.normal.y)
    store_if(is_own, values, 2 * step + slot, patch.normal.z)
    store_if(is_own, values, 3 * step + slot, patch.thickness)
    store_if(is_own, values, 4 * step + slot, patch.radius)
    store_if(is_own, values, 5 * step + slot, patch.roughness)
    store_if(is_own, values, 6 * step + slot, patch.imbalance)


@kernel(team=True)
def copy_normals(leaf: int, surface: Surface, normals: Reals, radius: float) -> None:
    """Give a leaf's points flat patches with their own normals, or none if those are not sound."""
    index, zero = int(surface.tree.indices[leaf * LANES + lane()]), broadcast(0.0)
    normal = read(normals, 3 * select(index == NONE, 0, index))
    square = dot(normal, normal)
    is_sound = (index != NONE) & (square > 0.0) & (square <= HUGE)
    normal = select(is_sound, scale(normal, 1.0 / sqrt(square)), Vec3(0.0, 0.0, 0.0))
    _put_patch(surface, leaf, broadcast(True), Patch(normal, zero, zero + radius, zero, zero))
