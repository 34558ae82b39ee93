"""A binary tree over boxes, built by merging neighbours along a Morton curve.

This is PLOC (Meister and Bittner, "Parallel locally-ordered clustering for bounding volume
hierarchy construction", 2018): two clusters merge when each is the other's cheapest partner nearby.
Here each team does many rounds within one window of the list, so that a handful of launches
suffice. Items of different segments never merge, which gives one tree for each segment.
"""

from typing import NamedTuple

from ...geometry.bounds import INFINITY, Bounds, half_area, read_bounds, union, write_bounds
from ...geometry.vectors import Vec3
from ...runtime.arrays import Array, Place
from ...runtime.kernel import kernel
from ...runtime.lang import (
    LANES,
    THREADS,
    Buffer,
    Floats32,
    Ints,
    Ints32,
    Number,
    Reals,
    ballot,
    broadcast,
    count_bits,
    count_lanes,
    int32,
    lane,
    or_unused,
    per_target,
    real,
    select,
    store_if,
    sync_team,
    team_ints32,
    team_reals,
    thread,
    value_on,
)
from ...runtime.launcher import reused
from ..morton import morton_order

_WINDOW = per_target(cpu=512, cuda=256)
"""The clusters that one team merges in its shared memory."""
_RADIUS = 24
"""How far along the curve, each way, a cluster looks for its partner."""
_MARGIN = 32
"""Spare slots at each end of a window, so that the search needs no check of its bounds."""
_SLOTS = per_target(cpu=512 + 2 * _MARGIN, cuda=256 + 2 * _MARGIN)
_MOST_ROUNDS = 48
"""Bounds a launch's time where each round merges only a few clusters."""
_STALLED = 0.75
"""If a launch leaves more than this share of the clusters, the next merges plain neighbours."""
_OUTSIDE = -1
"""The segment of the slots before and after a window's clusters."""


class BinaryTree(NamedTuple):
    """Nodes below `items` are the items. `sizes` holds each node's items and then its leaves."""

    bounds: Floats32
    children: Ints32
    sizes: Ints32
    items: int
    leaf_size: int


def cluster(
    place: Place,
    bounds: Array,
    count: int,
    segments: Array | None,
    trees: int,
    leaf_size: int,
    balanced: bool,
) -> tuple[BinaryTree, Array]:
    """Return the nodes, and the root of each of the `trees` segments that has items, in order.

    `bounds` has room for `2 * count` boxes, and holds the items'. `balanced` merges plain
    neighbours, which gives a worse tree of the least depth.
    """
    centres, clusters = place.empty((count, 3), "float32"), place.empty((count,), "int64")
    children, sizes = place.empty((count, 2), "int32"), place.empty((2 * count, 2), "int32")
    tree = reused(BinaryTree(bounds, children, sizes, count, leaf_size))
    start_items.on(place, "float32", (count,))(tree, centres)
    order = (
        morton_order(place, "float32", centres, count, 3, 3, None)
        if count > 2
        else place.arange(count)
    )
    if segments is not None:
        order = place.gather(order, place.argsort(place.gather(segments, order)))
        segments = place.gather(segments, order)
    start_clusters.on(place, "float32", (count,), cost_ns=1.0)(order, clusters)

    size, shift, stalled, window = count, 0, False, value_on(place.target, _WINDOW)
    labels, segmented = or_unused(segments), segments is not None
    spare = place.empty((count,), "int64")
    while size > trees:
        windows = -(-(size + shift) // window)
        left = place.empty((windows,), "int64")
        launch = merge_window.on(place, "float32", (windows,), cost_ns=40.0 * window)
        launch(
            tree, clusters, size, shift, labels, segmented, balanced or stalled, windows == 1, left
        )
        ends = place.cumsum(left)
        join_windows.on(place, "float32", (windows,), cost_ns=0.3 * window)(
            clusters, shift, ends, spare
        )
        clusters, spare, before, (size,) = spare, clusters, size, place.first(ends[-1:], 1)
        stalled = size - trees > _STALLED * (before - trees)
        # Moving the windows' borders lets the clusters on both sides of one meet.
        shift = 0 if shift or size <= window else window // 2
    return tree, clusters


def root_of(cluster: int) -> int:
    """Return the node of an entry of the list of clusters."""
    return (cluster >> 32) - 1


def first_of(cluster: int) -> int:
    """Return the place of a cluster's first item in the sorted order."""
    return cluster & 0xFFFFFFFF


@kernel()
def start_items(item: int, tree: BinaryTree, centres: Reals) -> None:
    """Make an item a leaf, and write twice its centre, by which it is sorted."""
    bounds = read_bounds(tree.bounds, item)
    if not bounds.low.x <= bounds.high.x:  # an absent item still needs a place, for later refits
        bounds = Bounds(Vec3(0.0, 0.0, 0.0), Vec3(0.0, 0.0, 0.0))
        write_bounds(tree.bounds, item, bounds)
    centres[3 * item] = bounds.low.x + bounds.high.x
    centres[3 * item + 1] = bounds.low.y + bounds.high.y
    centres[3 * item + 2] = bounds.low.z + bounds.high.z
    tree.sizes[2 * item] = tree.sizes[2 * item + 1] = 1


@kernel()
def start_clusters(position: int, order: Ints, clusters: Ints) -> None:
    """Make each item a cluster: its node plus 1 in the high bits, its sorted position below."""
    clusters[position] = (order[position] + 1) << 32 | position


@kernel(team=True)
def merge_window(
    window: int,
    tree: BinaryTree,
    clusters: Ints,
    count: int,
    shift: int,
    segments: Ints,
    segmented: bool,
    balanced: bool,
    is_last: bool,
    left: Ints,
) -> None:
    """Merge a window's clusters until a quarter is left at its start, and count those."""
    boxes, numbers, partners = team_reals(6 * _SLOTS), team_ints32(3 * _SLOTS), team_ints32(_SLOTS)
    start = max(window * _WINDOW - shift, 0)
    length = min((window + 1) * _WINDOW - shift, count) - start
    for k in range(thread(), _SLOTS, THREADS):
        entry = clusters[start + min(max(k - _MARGIN, 0), length - 1)]
        _keep(boxes, k, read_bounds(tree.bounds, root_of(entry)))
        numbers[k], numbers[_SLOTS + k] = root_of(entry), first_of(entry)
        segment = segments[first_of(entry)] if segmented else 0
        numbers[2 * _SLOTS + k] = segment if _MARGIN <= k < _MARGIN + length else _OUTSIDE
        partners[k] = 0
    size, goal = length, 1 if is_last else max(length // 4, 1)
    for _ in range(_MOST_ROUNDS):
        sync_team()
        for first in range(0, size, LANES):
            slot = _MARGIN + first + lane()
            if balanced:
                partners[slot] = _plain_partner(numbers, slot)
            else:
                partners[slot] = _cheapest_partner(boxes, numbers, slot)
        sync_team()
        before, size = size, _merge_round(tree, boxes, numbers, partners, size)
        if (size <= goal) | (size == before):
            break
    sync_team()
    for k in range(thread(), size, THREADS):
        clusters[start + k] = (int(numbers[_MARGIN + k]) + 1) << 32 | int(
            numbers[_SLOTS + _MARGIN + k]
        )
    left[window] = size
    sync_team()


@kernel(team=True)
def join_windows(window: int, clusters: Ints, shift: int, ends: Ints, out: Ints) -> None:
    """Copy the clusters that are left in a window to follow those of the window before."""
    start, first = max(window * _WINDOW - shift, 0), ends[window - 1] if window else 0
    for k in range(thread(), ends[window] - first, THREADS):
        out[first + k] = clusters[start + k]


def _keep(boxes: Reals, slot: int, bounds: Bounds) -> None:
    boxes[slot] = bounds.low.x
    boxes[_SLOTS + slot] = bounds.low.y
    boxes[2 * _SLOTS + slot] = bounds.low.z
    boxes[3 * _SLOTS + slot], boxes[4 * _SLOTS + slot] = bounds.high.x, bounds.high.y
    boxes[5 * _SLOTS + slot] = bounds.high.z


def _kept(boxes: Reals, slot: int) -> Bounds:
    low = Vec3(boxes[slot], boxes[_SLOTS + slot], boxes[2 * _SLOTS + slot])
    return Bounds(
        low, Vec3(boxes[3 * _SLOTS + slot], boxes[4 * _SLOTS + slot], boxes[5 * _SLOTS + slot])
    )


def _may_join(numbers: Ints32, slot: int, offset: int) -> bool:
    return numbers[2 * _SLOTS + slot + offset] == numbers[2 * _SLOTS + slot]


def _plain_partner(numbers: Ints32, slot: int) -> int:
    """Return each lane's offset to a neighbour, or 0. An even place prefers the next."""
    has_before, has_next = _may_join(numbers, slot, -1), _may_join(numbers, slot, 1)
    return select(has_next & ((slot & 1 == 0) | (has_before ^ True)), 1, select(has_before, -1, 0))


def _cost(boxes: Reals, numbers: Ints32, slot: int, offset: int) -> float:
    area = half_area(union(_kept(boxes, slot), _kept(boxes, slot + offset)))
    return select(_may_join(numbers, slot, offset), area, INFINITY)


def _cheapest_partner(boxes: Reals, numbers: Ints32, slot: int) -> int:
    """Return each lane's offset to its partner, or 0. Ties pair even places with the next."""
    best, least_area = broadcast(0.0), broadcast(INFINITY)
    for start in range(1, _RADIUS, 4):  # four at a time, so that their loads overlap
        for more in range(4):
            reach = start + more
            before, after = _cost(boxes, numbers, slot, -reach), _cost(boxes, numbers, slot, reach)
            offset = select(after < before, real(int32(reach)), -real(int32(reach)))
            area = min(before, after)
            best, least_area = select(area < least_area, offset, best), min(area, least_area)
    is_tied = (_cost(boxes, numbers, slot, 1) == least_area) & (least_area < INFINITY)
    return select(is_tied & (slot & 1 == 0), 1, int32(best))


def _merge_round(
    tree: BinaryTree, boxes: Reals, numbers: Ints32, partners: Ints32, size: int
) -> int:
    """Merge mutual partners into the earlier one, close the gaps, and return the new size."""
    for slot in range(_MARGIN + thread(), _MARGIN + size, THREADS):
        other = slot + partners[slot]
        if (other > slot) & (partners[other] == slot - other):
            # The later partner's first place is given up here, so it can number the new node.
            left = int(numbers[slot])
            right = int(numbers[other])
            number = int(numbers[_SLOTS + other])
            node, bounds = tree.items + number, union(_kept(boxes, slot), _kept(boxes, other))
            tree.children[2 * number], tree.children[2 * number + 1] = left, right
            items = tree.sizes[2 * left] + tree.sizes[2 * right]
            leaves = tree.sizes[2 * left + 1] + tree.sizes[2 * right + 1]
            tree.sizes[2 * node] = items
            tree.sizes[2 * node + 1] = leaves if items > tree.leaf_size else 1
            write_bounds(tree.bounds, node, bounds)
            _keep(boxes, slot, bounds)
            numbers[slot], numbers[other] = node, -1
    kept = 0
    for first in range(0, size, LANES):
        sync_team()
        slot = _MARGIN + first + lane()
        stays = (first + lane() < size) & (numbers[slot] >= 0)
        place = _MARGIN + kept + count_bits(ballot(stays) & (1 << lane()) - 1)
        for field in range(6):
            _move(boxes, field * _SLOTS, slot, place, stays)
        for field in range(3):
            _move(numbers, field * _SLOTS, slot, place, stays)
        kept += count_lanes(stays)
    sync_team()
    for slot in range(_MARGIN + kept + thread(), _MARGIN + min(kept + _RADIUS, size), THREADS):
        numbers[2 * _SLOTS + slot] = _OUTSIDE
    return kept


def _move(buffer: Buffer[Number], start: int, slot: int, place: int, stays: bool) -> None:
    value = buffer[start + slot]
    sync_team()
    store_if(stays, buffer, start + place, value)
