"""A wide bounding volume hierarchy (BVH) that one thread searches on its own, nearest child first.

A node has `WIDTH` children: a SIMD vector's worth on the CPU, four on a GPU. It holds their boxes
as six rows (centres, then half sides), and then a row of links. A link is a node's number, or
below zero for a leaf: a run of slots, each of which names an item.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from ...geometry.bounds import INFINITY, Bounds, half_area, nowhere, read_bounds, union
from ...geometry.vectors import Vec3, absolute, add, highest, largest, madd, scale, sub
from ...runtime.arrays import Array, Place
from ...runtime.kernel import kernel
from ...runtime.lang import (
    LANES,
    ROUNDING,
    THREADS,
    TINY,
    UNUSED,
    Floats32,
    Ints,
    Ints32,
    atomic_add,
    per_target,
    thread,
    thread_ints32,
    value_on,
)
from ...runtime.launcher import reused
from ...runtime.turns import PROGRESS, await_turns, end_turn, take_turn
from .ploc import BinaryTree, cluster, root_of

WIDTH = per_target(cpu=16, cuda=4)
LINK_ROW, NODE_FIELDS = 6, 7
STACK = per_target(cpu=480, cuda=96)
"""Room for a search. A tree that could need more is built again, balanced."""
NOTHING = -(2**31)
"""The link of an unused child, and of an empty tree."""
MAX_ITEMS = 2**27

PAD_ROUNDINGS = 16
"""Absorbs the roundings, each relative to the largest coordinate, of a box or a triangle test."""
_BOX_ROUNDINGS = 4
"""Absorbs the roundings in turning two corners into a centre and half sides, and back."""
_LEVELS_PER_WAIT = 10
"""Waiting for a GPU takes longer than a level does, so this many run on a bound of their size."""
_MOST_LEAF_ITEMS = 16
_FEW_NODES = 128
"""For up to so many nodes a CPU, like a GPU, is faster with one launch than one for each level."""
_SLOTS, _OVERFLOW, _LEVELS = range(3)
"""The counters of a growing tree. From `_LEVELS` on, they are each level's nodes."""


@dataclass(frozen=True)
class Bvh:
    """One tree for each segment. Each level's nodes start at an entry of `levels`.

    `roots` is in main memory, and `level_starts` is `levels` on the device.
    """

    nodes: Array
    links: Array
    items: Array
    roots: Array
    levels: list[int]
    level_starts: Array
    pack: int

    @cached_property
    def node_links(self) -> Array:
        """Return the memory of `nodes` as integers, to read the rows of links."""
        return self.nodes.view(self.links.dtype)


def build_bvh(
    place: Place,
    bounds: Array,
    count: int,
    segments: Array | None,
    trees: int,
    leaf_size: int,
    pack: int,
) -> Bvh:
    """Build the links of `trees` trees. `refit` fills in the nodes.

    `bounds` has room for `2 * count` boxes, and holds the items'. A leaf holds up to `leaf_size`
    items in at most four packs of `pack` slots. Spare slots hold -1.
    """
    if count > MAX_ITEMS:
        raise ValueError(f"a tree holds at most 2^27 items, got {count:,}")
    width = value_on(place.target, WIDTH)
    if count == 1:  # such as the one instance of most scenes: a leaf with no node above it
        items, links = (
            place.upload(-np.arange(pack, dtype=np.int32).clip(0, 1)),
            place.empty((0, width), "int32"),
        )
        return Bvh(place.lined_up(0), links, items, np.array([_leaf_link(0, 1)]), [0], UNUSED, pack)
    for balanced in (False, True):
        tree, clusters = cluster(place, bounds, count, segments, trees, leaf_size, balanced)
        totals, roots = place.zeros((1,), "int64"), place.empty((trees,), "int32")
        count_leaves.on(place, "float32", (trees,))(tree, clusters, totals)
        (leaves,) = place.first(totals, 1)
        links, tasks = place.empty((leaves, width), "int32"), place.empty((leaves, 2), "int32")
        items = place.empty((count if pack == 1 else leaves * pack,), "int32")
        counters = place.zeros(
            (_LEVELS + value_on(place.target, STACK) + 2 * _LEVELS_PER_WAIT,), "int64"
        )
        growth = reused(_Growth(links, tasks, items, counters, pack))
        link_roots.on(place, "float32", (trees,))(tree, growth, clusters, roots)
        if (levels := _widen_all(place, tree, growth, trees, leaves)) is not None:
            nodes = place.lined_up(levels[-1] * NODE_FIELDS * width)
            starts = place.upload(np.array(levels, np.int64))
            return Bvh(
                nodes, links[: levels[-1]], items, place.to_numpy(roots), levels, starts, pack
            )
    raise AssertionError("a balanced tree is shallow")


def _widen_all(
    place: Place, tree: BinaryTree, growth: "_Growth", trees: int, leaves: int
) -> list[int] | None:
    """Return where each level starts and the last ends, or None if a search might overflow."""
    width, level, most = value_on(place.target, WIDTH), 0, trees if leaves > trees else 0
    sizes: list[int] = []
    while most:
        for _ in range(1 if place.target == "cpu" else _LEVELS_PER_WAIT):
            widen.on(place, "float32", (most,), cost_ns=100.0 * width)(tree, growth, level)
            level, most = level + 1, min(most * width, leaves)
        _, is_too_deep, *sizes = place.first(growth.counters, _LEVELS + level + 1)
        if is_too_deep:
            return None
        most = sizes[level]
    return [0, *accumulate(filter(None, sizes))]


def refit(place: Place, bvh: Bvh, bounds: Array) -> None:
    """Bound each node's children by the items' current bounds, from the leaves up.

    See Wald, Boulos and Shirley, "Ray tracing deformable scenes using dynamic bounding volume
    hierarchies", 2007.
    """
    width, levels = value_on(place.target, WIDTH), bvh.levels
    tree = _Refit(bvh.nodes, bvh.node_links, bvh.links, bvh.items, bounds, bvh.pack)
    if place.target == "cuda" or levels[-1] <= _FEW_NODES:
        lanes, progress = value_on(place.target, LANES), place.zeros((PROGRESS,), "int32")
        turns = sum(-(-(stop - start) * width // lanes) for start, stop in pairwise(levels))
        bound_levels.on(place, "float32", (turns,))(
            tree, bvh.level_starts, len(levels) - 1, progress
        )
        return
    for start, stop in reversed(list(pairwise(levels))):
        bound_child.on(place, "float32", ((stop - start) * width,), cost_ns=30.0)(
            tree, start * width
        )


def _leaf_link(first: int, packs: int) -> int:
    return -1 - (4 * first + packs - 1)


def leaf_packs(link: int) -> tuple[int, int]:
    """Return a leaf's first pack, and the one after its last."""
    code = -1 - link
    return code >> 2, (code >> 2) + (code & 3) + 1


class Box(NamedTuple):
    """Bounds in the form that a ray tests without knowing its own octant. Empty if `half` < 0."""

    centre: Vec3
    half: Vec3


def read_box(buffer: Floats32, k: int, stride: int) -> Box:
    centre = Vec3(buffer[k], buffer[k + stride], buffer[k + 2 * stride])
    return Box(centre, Vec3(buffer[k + 3 * stride], buffer[k + 4 * stride], buffer[k + 5 * stride]))


def write_box(buffer: Floats32, k: int, stride: int, bounds: Bounds) -> None:
    """Store a box that holds the bounds in spite of its rounding."""
    centre = scale(add(bounds.low, bounds.high), 0.5)
    half = scale(sub(bounds.high, bounds.low), 0.5)
    half = madd(half, add(absolute(centre), half), _BOX_ROUNDINGS * ROUNDING)
    if not bounds.low.x <= bounds.high.x:
        centre, half = Vec3(0.0, 0.0, 0.0), Vec3(-INFINITY, -INFINITY, -INFINITY)
    buffer[k], buffer[k + stride], buffer[k + 2 * stride] = centre.x, centre.y, centre.z
    buffer[k + 3 * stride], buffer[k + 4 * stride], buffer[k + 5 * stride] = half.x, half.y, half.z


def node_bounds(nodes: Floats32, node: int) -> Bounds:
    """Return the bounds of all of a node's children."""
    whole = nowhere()
    for child in range(WIDTH):
        box = read_box(nodes, node * (NODE_FIELDS * WIDTH) + child, WIDTH)
        whole = union(whole, Bounds(sub(box.centre, box.half), add(box.centre, box.half)))
    return whole


def padded(bounds: Bounds) -> Bounds:
    """Widen bounds by more than a test against them, or against what they hold, can round."""
    if not bounds.low.x <= bounds.high.x:
        return bounds
    pad = (
        PAD_ROUNDINGS * ROUNDING * largest(highest(absolute(bounds.low), absolute(bounds.high)))
        + TINY
    )
    ones = Vec3(1.0, 1.0, 1.0)
    return Bounds(madd(bounds.low, ones, -pad), madd(bounds.high, ones, pad))


def slot_bounds(items: Ints32, bounds: Floats32, start: int, stop: int) -> Bounds:
    """Return the padded bounds of the items in a run of slots."""
    whole = nowhere()
    for slot in range(start, stop):
        if items[slot] >= 0:
            whole = union(whole, read_bounds(bounds, int(items[slot])))
    return padded(whole)


class _Growth(NamedTuple):
    """A wide tree in the making. A task is a binary node, and the stack in use on reaching it."""

    links: Ints32
    tasks: Ints32
    items: Ints32
    counters: Ints
    pack: int


@kernel()
def count_leaves(number: int, tree: BinaryTree, clusters: Ints, totals: Ints) -> None:
    """Add one tree's leaves to the total, which bounds the number of wide nodes."""
    atomic_add(totals, 0, tree.sizes[2 * root_of(clusters[number]) + 1])


@kernel()
def link_roots(
    number: int, tree: BinaryTree, growth: _Growth, clusters: Ints, roots: Ints32
) -> None:
    """Start one wide tree from its binary root."""
    roots[number] = _link(tree, growth, root_of(clusters[number]), 0, 0, 0)


@kernel()
def widen(offset: int, tree: BinaryTree, growth: _Growth, level: int) -> None:
    """Collapse binary nodes into one wide node, opening those of largest surface area first."""
    count, first = growth.counters[_LEVELS + level], 0
    if offset >= count:
        return
    for above in range(level):
        first += growth.counters[_LEVELS + above]
    node, children, size = first + offset, thread_ints32(WIDTH), 1
    children[0] = growth.tasks[2 * node]
    # A subtree that fits one node is opened wholly or not at all, so that nodes come out full.
    promised, room = 0, WIDTH - 1
    while size < WIDTH:
        chosen, largest_area = -1, -1.0
        for k in range(size):
            leaves = tree.sizes[2 * children[k] + 1]
            fits = ((promised >> k) & 1 == 1) | (room >= (1 if leaves > WIDTH else leaves - 1))
            area = half_area(read_bounds(tree.bounds, int(children[k])))
            if (leaves > 1) & fits & (area > largest_area):
                chosen, largest_area = k, area
        if chosen < 0:
            break
        leaves = tree.sizes[2 * children[chosen] + 1]
        if (promised >> chosen) & 1 == 0:
            room -= 1 if leaves > WIDTH else leaves - 1
        if leaves <= WIDTH:
            promised |= 1 << chosen | 1 << size
        number = children[chosen] - tree.items
        children[chosen], children[size] = tree.children[2 * number], tree.children[2 * number + 1]
        size += 1
    waiting = growth.tasks[2 * node + 1] + size - 1
    if waiting > STACK - 2 * WIDTH:
        growth.counters[_OVERFLOW] = 1
    for k in range(WIDTH):
        growth.links[node * WIDTH + k] = (
            _link(tree, growth, int(children[k]), waiting, level + 1, first + count)
            if k < size
            else NOTHING
        )


def _link(
    tree: BinaryTree, growth: _Growth, binary: int, waiting: int, level: int, start: int
) -> int:
    """Turn a binary node into a leaf, or a task of the level from `start`, and return its link."""
    if tree.sizes[2 * binary + 1] > 1:
        node = start + atomic_add(growth.counters, _LEVELS + level, 1)
        growth.tasks[2 * node], growth.tasks[2 * node + 1] = binary, waiting
        return node
    packs = (tree.sizes[2 * binary] + growth.pack - 1) // growth.pack
    first = atomic_add(growth.counters, _SLOTS, packs)
    stack, depth, slot = thread_ints32(_MOST_LEAF_ITEMS), 1, first * growth.pack
    stack[0] = binary
    while depth > 0:
        depth -= 1
        number = stack[depth] - tree.items
        if number < 0:
            growth.items[slot] = stack[depth]
            slot += 1
        else:
            stack[depth] = tree.children[2 * number + 1]
            stack[depth + 1] = tree.children[2 * number]
            depth += 2
    for spare in range(slot, (first + packs) * growth.pack):
        growth.items[spare] = -1
    return _leaf_link(first, packs)


class _Refit(NamedTuple):
    """A tree and its items' bounds. `node_links` is the memory of `nodes`, as integers."""

    nodes: Floats32
    node_links: Ints32
    links: Ints32
    items: Ints32
    bounds: Floats32
    pack: int


@kernel()
def bound_child(offset: int, tree: _Refit, first: int) -> None:
    """Fill one column of a node, of a level whose children are all filled."""
    _fill_column(tree, first + offset)


@kernel(team=True, serial=True)
def bound_levels(team: int, tree: _Refit, starts: Ints, levels: int, progress: Ints32) -> None:
    """Fill the next `LANES` columns of a level, once the levels below it are filled."""
    turn, below = take_turn(progress), 0
    for level in range(levels - 1, -1, -1):
        first, end = starts[level] * WIDTH, starts[level + 1] * WIDTH
        own = first + (turn - below) * LANES
        if own < end:
            await_turns(progress, below)
            for number in range(own + thread(), min(own + LANES, end), THREADS):
                _fill_column(tree, number)
            break
        below += (end - first + LANES - 1) // LANES
    end_turn(progress)


def _fill_column(tree: _Refit, number: int) -> None:
    link, whole = int(tree.links[number]), nowhere()
    if link >= 0:
        whole = node_bounds(tree.nodes, link)
    elif link != NOTHING:
        start, stop = leaf_packs(link)
        whole = slot_bounds(tree.items, tree.bounds, start * tree.pack, stop * tree.pack)
    k = number // WIDTH * (NODE_FIELDS * WIDTH) + number % WIDTH
    write_box(tree.nodes, k, WIDTH, whole)
    tree.node_links[k + LINK_ROW * WIDTH] = link
