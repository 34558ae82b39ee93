"""Farthest-point sampling.

Each entry of the tree remembers its point that is farthest from the samples. A new sample revisits
only the entries that it is nearer to than that.
"""

import math
from typing import NamedTuple

from ..geometry.bounds import INFINITY
from ..geometry.cloud import Cloud
from ..geometry.vectors import Vec3, is_finite, read
from ..runtime.arrays import Array
from ..runtime.kernel import kernel
from ..runtime.lang import (
    LANE_BITS,
    LANES,
    Ints,
    Ints32,
    Reals,
    ballot,
    from_lane,
    lane,
    least,
    lowest_bit,
    select,
    thread,
    thread_ints,
)
from .arguments import points_of, whole
from .search import Rank
from .tree import (
    LEVELS,
    NONE,
    Tree,
    build,
    entries_of,
    gaps_to_children,
    of_cloud,
    point_at,
    slots_of,
    squared_distance,
)


def farthest(points: Array | Cloud, k: int, *, start: int = 0) -> Array:
    """Return the `(..., k)` indices of samples from each cloud of `(..., N, 3)` points.

    The first is `start`, and each next is the farthest from all before, with ties to the lower
    index. None repeats or is a point that is not finite: when those run out, the rest are -1.
    """
    place, precision, array = points_of("points", points, "(..., N, 3)")
    (*batch, count, _), k = array.shape, whole("k", k, 0)
    start, clouds = whole("start", start, 0, max(count - 1, 0)), math.prod(batch)
    out = place.full((*batch, k), "int64", -1)
    if count and k:
        tree = build(place, precision, array.reshape(clouds, count, 3))
        remaining = (
            place.full((len(tree.indices),), precision, math.inf),
            place.full((len(tree.firsts),), precision, math.inf),
            place.empty((len(tree.firsts),), "int32"),
        )
        arguments = (*tree, *remaining, array, count, start, k, out)
        sample_cloud.launch(place, precision, (clouds,), *arguments, cost_ns=count + 500.0 * k)
    return place.give(out)


class Remaining(NamedTuple):
    """Each slot's squared distance to the samples, and each entry's farthest. A sample has -1."""

    slots: Reals
    distances: Reals
    indices: Ints32


def _farthest(lanes: Rank) -> Rank:
    distance = -least(-lanes.distance)
    ties = ballot(lanes.distance == distance)
    if ties & ties - 1 == 0:
        return Rank(distance, from_lane(lanes.row, lowest_bit(ties)))
    return Rank(distance, least(select(lanes.distance == distance, lanes.row, NONE)))


def _children(tree: Tree, remaining: Remaining, entries: int) -> Rank:
    is_empty = tree.firsts[entries + lane()] == NONE
    distance = select(is_empty, -1.0, remaining.distances[entries + lane()])
    return Rank(distance, int(remaining.indices[entries + lane()]))


def _changed(tree: Tree, entries: int, children: Rank, point: Vec3, sample: int) -> int:
    gaps = gaps_to_children(tree, entries, point)
    return ballot((gaps < children.distance) | ((children.row == sample) & (gaps < INFINITY)))


def _sampled_leaf(tree: Tree, remaining: Remaining, leaf: int, point: Vec3, sample: int) -> Rank:
    slots = slots_of(tree, leaf)
    index, before = int(tree.indices[slots + lane()]), remaining.slots[slots + lane()]
    distance = min(squared_distance(point_at(tree, slots, lane()), point), before)
    distance = select((index == sample) | (index == NONE), -1.0, distance)
    remaining.slots[slots + lane()] = distance
    return _farthest(Rank(distance, index))


def _after(tree: Tree, remaining: Remaining, stack: Ints, point: Vec3, sample: int) -> Rank:
    """Take a sample, and return the farthest point that remains."""
    level, node = tree.depth, 0
    entries = entries_of(tree, level, node)
    children = _children(tree, remaining, entries)
    waiting = _changed(tree, entries, children, point, sample)
    while (waiting != 0) | (level < tree.depth):
        child = lowest_bit(waiting)
        if (waiting != 0) & (level > 1):
            stack[level], level, node = waiting, level - 1, node * LANES + child
            entries = entries_of(tree, level, node)
            children = _children(tree, remaining, entries)
            waiting = _changed(tree, entries, children, point, sample)
        else:
            if waiting != 0:
                best = _sampled_leaf(tree, remaining, node * LANES + child, point, sample)
            else:
                best = _farthest(children)
                _put(remaining, entries, children)
                level, child, node = level + 1, node & LANES - 1, node >> LANE_BITS
                entries, waiting = entries_of(tree, level, node), stack[level]
                children = _children(tree, remaining, entries)
            children, waiting = select(lane() == child, best, children), waiting & waiting - 1
            if level > 1:
                _put(remaining, entries, children)
    _put(remaining, entries, children)
    return _farthest(children)


def _put(remaining: Remaining, entries: int, children: Rank) -> None:
    remaining.distances[entries + lane()] = children.distance
    remaining.indices[entries + lane()] = children.row


@kernel(team=True)
def sample_cloud(
    cloud: int,
    trees: Tree,
    remaining: Remaining,
    points: Reals,
    count: int,
    start: int,
    k: int,
    out: Ints,
) -> None:
    tree, stack, sample, taken = of_cloud(trees, cloud), thread_ints(LEVELS), start, 0
    if not is_finite(read(points, 3 * (cloud * count + start))):
        sample = least(int(tree.firsts[entries_of(tree, tree.depth, 0) + lane()]))
    while (sample != NONE) & (taken < k):
        if thread() == 0:
            out[cloud * k + taken] = sample
        best = _after(tree, remaining, stack, read(points, 3 * (cloud * count + sample)), sample)
        sample, taken = best.row if best.distance >= 0.0 else NONE, taken + 1
