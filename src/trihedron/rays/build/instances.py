"""A scene's posed copies of its meshes, and the trees over them."""

import copy
from dataclasses import replace

import numpy as np

from ...geometry.bounds import INFINITY, Bounds, nowhere, union, write_bounds
from ...geometry.vectors import (
    Mat3,
    Vec3,
    absolute,
    add,
    cofactors,
    dot,
    highest,
    largest,
    madd,
    matvec,
    read,
    scale,
    sub,
    write,
)
from ...runtime.arrays import Array
from ...runtime.kernel import kernel
from ...runtime.lang import (
    ROUNDING,
    Floats32,
    Floats64,
    Ints32,
    in_float64,
    select,
    thread_reals,
)
from ...runtime.places import Element
from ...spatial.bvh.build import (
    NOTHING,
    PAD_ROUNDINGS,
    build_bvh,
    leaf_packs,
    node_bounds,
    padded,
    refit,
)
from ..trace.single import Surface
from .layout import (
    PACK,
    PLACEMENT,
    TOP,
    is_within_reach,
    placement_of,
    position_of,
    world_from_mesh,
)
from .meshes import Meshes, triangle_bounds

_NAN = float("nan")
_REFITS = 16
"""Refits wear a tree down as instances wander, so it is built again after this many."""
_SAMPLE = 9
"""The instances whose median is the origin of the trees over all of them."""
_MOST_STRETCH = 1e12
"""A pose that scales lengths by more than this, up or down, would overflow float32 squares."""
_ROUNDED_DOWN = 0.99999
"""Keeps the least stretch a lower bound after it is rounded to float32."""


class Instances:
    """Instances that never change once they are made.

    `mesh` and `group` are NumPy arrays with one integer for each instance. -1 is all groups.
    """

    def __init__(self, meshes: Meshes, mesh: Array, group: Array, poses: Array) -> None:
        self.mesh, self.group = mesh, group
        self.place = meshes.place
        self.count, self.groups = len(mesh), int(group.max(initial=-1)) + 1
        starts = np.array(meshes.triangle_starts)
        self.table = self._put(np.stack([meshes.roots[mesh], starts[mesh], mesh], 1), "int32")

        # Each instance is an item of the tree of all, and of its group's if there are groups.
        segments = np.concatenate([0 * group, group + 2]) if self.groups else 0 * group
        self._segments, self._filled = self._put(segments, "int64"), np.unique(segments)
        self._refits_left = 0
        self._place_all(meshes, poses)
        self._refits_left = 0  # poses are often placeholders until the first update

    def _put(self, array: Array, element: Element) -> Array:
        return self.place.upload(np.ascontiguousarray(array, element))

    def moved(self, meshes: Meshes, poses: Array) -> "Instances":
        """Return these instances at other poses, or of the same meshes with other vertices."""
        new = copy.copy(self)
        new._place_all(meshes, poses)
        return new

    def _place_all(self, meshes: Meshes, poses: Array) -> None:
        """Place the instances by a float64 working array of poses, in new arrays and trees."""
        place, items, self.poses = self.place, len(self._segments), poses
        self.placements = place.empty((1 + self.count, PLACEMENT), "float32")
        launch = place_instance.on(place, "float32", (self.count,), cost_ns=40.0)
        launch(poses, meshes.origins_on_device, self.table, self.placements)
        place_top.on(place, "float32", (3,))(self.placements, self.count)

        def bounds(room: int) -> Array:
            out, bvh = place.empty((room, 6), "float32"), meshes.bvh
            launch = bound_instance.on(place, "float32", (items,), cost_ns=40.0)
            launch(
                bvh.nodes, bvh.items, meshes.surface, self.table, self.placements, self.count, out
            )
            return out

        if self._refits_left == 0:
            segments = self._segments if self.groups else None
            self.bvh = build_bvh(place, bounds(2 * items), items, segments, len(self._filled), 1, 1)
            roots = np.full(2 + self.groups, NOTHING)
            roots[self._filled] = self.bvh.roots
            roots[1] = roots[1] if self.groups else roots[0]
            self.roots = self._put(roots, "int32")
            self.items = self.bvh.items
            if self.groups:  # whose items follow those of the tree of all
                self.items = self.items % self.count
            self._refits_left = _REFITS
        else:
            self.bvh = replace(self.bvh, nodes=place.lined_up(len(self.bvh.nodes)))
        self._refits_left -= 1
        if self.bvh.levels[-1]:
            refit(place, self.bvh, bounds(items))


@kernel()
def place_top(axis: int, placements: Floats32, count: int) -> None:
    """Write one coordinate of the trees' origin. As a median, no far instance can draw it away."""
    values, size, taken = thread_reals(_SAMPLE), 0, min(count, _SAMPLE)
    for k in range(taken):
        cell = placement_of((2 * k + 1) * count // (2 * taken))
        if placements[cell + 6] == placements[cell + 6]:  # the instance is not hidden
            values[size] = placements[cell + axis]
            size += 1
    median = 0.0 if size == 0 else INFINITY
    for k in range(size):
        below, above = 0, 0
        for other in range(size):
            below += int(values[other] < values[k])
            above += int(values[other] > values[k])
        if (2 * max(below, above) <= size) & (abs(values[k]) < abs(median)):
            median = values[k]
    placements[placement_of(TOP) + axis], placements[placement_of(TOP) + 3 + axis] = median, 0.0


@kernel()
def place_instance(
    number: int, poses: Floats64, origins: Floats64, table: Ints32, placements: Floats32
) -> None:
    """Turn one instance's pose into the floats that `layout.PLACEMENT` describes."""
    _write_placement(
        poses, 16 * number, origins, 3 * table[3 * number + 2], placements, placement_of(number)
    )


@in_float64
def _write_placement(
    poses: Floats64, k: int, origins: Floats64, mesh: int, out: Floats32, cell: int
) -> None:
    """Write an instance's floats. A singular pose gets a NaN inverse, which hides it."""
    rows = Mat3(read(poses, k), read(poses, k + 4), read(poses, k + 8))
    origin = add(matvec(rows, read(origins, mesh)), Vec3(poses[k + 3], poses[k + 7], poses[k + 11]))
    inverse = cofactors(_transposed(rows))
    factor = 1.0 / dot(rows.u, Vec3(inverse.u.x, inverse.v.x, inverse.w.x))
    inverse = Mat3(scale(inverse.u, factor), scale(inverse.v, factor), scale(inverse.w, factor))
    # Gershgorin's bound on the inverse's largest stretch. It is exact for a turn with a scale.
    ones = Vec3(1.0, 1.0, 1.0)
    sums = Vec3(
        dot(absolute(matvec(inverse, inverse.u)), ones),
        dot(absolute(matvec(inverse, inverse.v)), ones),
        dot(absolute(matvec(inverse, inverse.w)), ones),
    )
    stretch = largest(absolute(rows.u)) + largest(absolute(rows.v)) + largest(absolute(rows.w))
    sound = is_within_reach(origin) & (stretch < _MOST_STRETCH)
    sound &= sums.x + sums.y + sums.z < _MOST_STRETCH**2
    position = position_of(select(sound, origin, Vec3(0.0, 0.0, 0.0)))
    write(out, cell, position.high)
    write(out, cell + 3, position.low)
    write(out, cell + 6, select(sound, inverse.u, Vec3(_NAN, _NAN, _NAN)))
    write(out, cell + 9, inverse.v)
    write(out, cell + 12, inverse.w)
    write(out, cell + 15, rows.u)
    write(out, cell + 18, rows.v)
    write(out, cell + 21, rows.w)
    out[cell + 24] = _ROUNDED_DOWN / largest(sums)


def _transposed(m: Mat3) -> Mat3:
    return Mat3(Vec3(m.u.x, m.v.x, m.w.x), Vec3(m.u.y, m.v.y, m.w.y), Vec3(m.u.z, m.v.z, m.w.z))


@kernel()
def bound_instance(
    item: int,
    nodes: Floats32,
    items: Ints32,
    surface: Surface,
    table: Ints32,
    placements: Floats32,
    count: int,
    out: Floats32,
) -> None:
    """Bound an instance about the trees' origin."""
    instance = item % count
    root, own, cell = int(table[3 * instance]), nowhere(), placement_of(instance)
    if root >= 0:
        own = node_bounds(nodes, root)
    elif root != NOTHING:
        start, stop = leaf_packs(root)
        for slot in range(start * PACK, stop * PACK):
            if items[slot] >= 0:
                own = union(own, triangle_bounds(surface, int(items[slot])))
    own, rows = padded(own), world_from_mesh(placements, instance)
    shift = add(
        sub(read(placements, cell), read(placements, placement_of(TOP))), read(placements, cell + 3)
    )
    centre = add(matvec(rows, scale(add(own.low, own.high), 0.5)), shift)
    spans = Mat3(absolute(rows.u), absolute(rows.v), absolute(rows.w))
    # The terms of the centre may cancel, and leave their rounding behind.
    terms = add(matvec(spans, highest(absolute(own.low), absolute(own.high))), absolute(shift))
    error = PAD_ROUNDINGS * ROUNDING * largest(terms)
    reach = madd(matvec(spans, scale(sub(own.high, own.low), 0.5)), Vec3(1.0, 1.0, 1.0), error)
    present = (
        is_within_reach(centre)
        & is_within_reach(reach)
        & (placements[cell + 6] == placements[cell + 6])
    )
    write_bounds(
        out, item, select(present, Bounds(sub(centre, reach), add(centre, reach)), nowhere())
    )
