"""Boxes in a tree, with their shapes read once and kept in the tree's order."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from ..geometry.bounds import INFINITY, Bounds
from ..geometry.vectors import Vec3
from ..runtime.arrays import Array, Place
from ..runtime.kernel import Kernel, kernel
from ..runtime.lang import (
    LANES,
    THREADS,
    UNUSED,
    Ints,
    Ints32,
    Precision,
    Reals,
    broadcast,
    count_lanes,
    lane,
    or_unused,
    real,
    select,
    store_if,
    team_reals,
    thread,
    value_on,
)
from ..runtime.records import columns
from ..spatial.box_tree import (
    MAX_ITEMS,
    Extent,
    Tree,
    empty_extent,
    finish_tree,
    new_tree,
    put_leaf,
)
from ..spatial.morton import bucket_of, morton_order
from .kinds import Kind
from .shapes.common import DEFERRED, IOU, NEAR_CUBOIDS, Family, pair_function
from .shapes.hulls import measure_hulls
from .shapes.near_cuboids import measure_near_cuboids

_RATIO_SLACK = 0.999
"""Absorbs the rounding of sizes, so that a pair exactly at a threshold is still found."""


class BoxTree(NamedTuple):
    """The arguments that a kernel needs to search boxes.

    An item's tags are its group's bucket, its shape's size and its index. `items` gives the index
    of the box in each slot, and `slots` each box's slot. Invalid and empty boxes are never found.
    """

    bvh: Tree
    shapes: Reals
    items: Ints32
    slots: Ints32
    groups: Ints
    grouped: bool
    boxes: Reals
    layout: int


def build_tree(
    place: Place,
    precision: Precision,
    family: Family[Any],
    kind: Kind,
    boxes: Array,
    count: int,
    groups: Array | None,
    unsorted_up_to: int,
) -> BoxTree:
    """Index `count` contiguous boxes. Sorting a few costs more than it saves."""
    if count > MAX_ITEMS:
        raise ValueError(f"a search takes at most 2^29 boxes, got {count:,}")
    built = empty_tree(place, precision, family, kind, boxes, count, groups)
    order, is_sorted = UNUSED, count > unsorted_up_to
    if is_sorted:
        stride = math.prod(kind.tail)
        order = morton_order(place, precision, boxes, count, stride, kind.dimension, groups)
    launch = leaf_kernel(family).on(place, precision, (built.bvh.leaves,), cost_ns=200.0)
    launch(built, order, is_sorted, count)
    finish_tree(place, precision, built.bvh)
    return built


def empty_tree(
    place: Place,
    precision: Precision,
    family: Family[Any],
    kind: Kind,
    boxes: Array,
    count: int,
    groups: Array | None,
) -> BoxTree:
    """Allocate the tree of `count` contiguous boxes."""
    tree = new_tree(place, precision, count)
    room = tree.leaves * value_on(place.target, LANES)
    shapes = place.empty((room * columns(family.shape).fields,), precision)
    items, slots = place.empty((room,), "int32"), place.empty((count,), "int32")
    is_grouped = groups is not None
    return BoxTree(tree, shapes, items, slots, or_unused(groups), is_grouped, boxes, kind.layout)


@cache
def leaf_kernel(family: Family[Any]) -> Kernel[[BoxTree, Ints, bool, int]]:
    """Return the kernel that reads boxes into the leaves."""
    read = family.read
    fields, put, _ = columns(family.shape)

    @kernel(team=True)
    def fill_leaf(leaf: int, tree: BoxTree, order: Ints, is_sorted: bool, count: int) -> None:
        """Read one leaf's boxes, and store their shapes, bounds and tags."""
        slot = leaf * LANES + lane()
        index = min(slot, count - 1)
        index = order[index] if is_sorted else index
        shape, bounds = read(tree.boxes, index, tree.layout)
        put(tree.shapes, LANES, leaf * (fields * LANES) + lane(), shape)
        tree.items[slot] = index
        store_if(slot < count, tree.slots, index, slot)
        bucket = real(bucket_of(tree.groups[index])) if tree.grouped else broadcast(0.0)
        tags, is_used = Vec3(bucket, shape.size, real(index)), (slot < count) & (shape.size > 0.0)
        extent = select(is_used, Extent(bounds, Bounds(tags, tags)), empty_extent())
        put_leaf(tree.bvh, leaf, extent)

    return fill_leaf


def size_ratio(kind_a: Kind, kind_b: Kind, threshold: float) -> float:
    """Return the least ratio of two shapes' `size` at which their IoU can reach a threshold."""
    if kind_a.tail == (8, 3) or kind_b.tail == (8, 3):
        return 0.0  # the size of irregular corners says little about their hull
    return _RATIO_SLACK * math.pow(min(threshold, 1.0), 0.5 if kind_a.dimension == 2 else 0.25)


def partner_tags(bucket: float, size: float, ratio: float, first: float, last: float) -> Bounds:
    """Return the tags of the boxes, from index `first` to `last`, that could match a box."""
    largest = size / ratio if ratio > 0.0 else INFINITY
    return Bounds(Vec3(bucket, size * ratio, first), Vec3(bucket, largest, last))


@cache
def leaf_iou_function(family: Family[Any], hulls: bool) -> Callable[..., float]:
    """Return the helper that gives a box's IoU with chosen boxes of a leaf, just as `iou` does."""
    measure_pair = pair_function(family)
    fields, _, get = columns(family.shape)

    def leaf_iou(
        shape: Any, leaf: int, chosen: bool, tree: BoxTree, own: BoxTree, index: int
    ) -> float:
        leaf_shapes = get(tree.shapes, LANES, leaf * (fields * LANES) + lane())
        iou = select(chosen, measure_pair(shape, leaf_shapes, IOU), 0.0)
        if hulls and count_lanes(iou == NEAR_CUBOIDS) > 0:
            others = int(tree.items[leaf * LANES + lane()])
            exact = measure_near_cuboids(
                own.boxes, broadcast(index), own.layout, tree.boxes, others, tree.layout, IOU
            )
            iou = select(iou == NEAR_CUBOIDS, exact, iou)
        if hulls and count_lanes(iou == DEFERRED) > 0:
            results = team_reals(LANES)
            results[lane()] = iou
            for k in range(thread(), LANES, THREADS):
                if results[k] == DEFERRED:
                    j = int(tree.items[leaf * LANES + k])
                    results[k] = measure_hulls(
                        own.boxes, index, own.layout, tree.boxes, j, tree.layout, IOU
                    )
            iou = results[lane()]
        return iou

    return leaf_iou
