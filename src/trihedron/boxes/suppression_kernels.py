"""The kernels of greedy non-maximum suppression. A box's index in them is its rank by score."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from ..geometry.bounds import INFINITY
from ..runtime.kernel import Kernel, kernel
from ..runtime.lang import (
    LANES,
    THREADS,
    Ints,
    Ints32,
    Reals,
    append_if,
    ballot,
    broadcast,
    count_lanes,
    lane,
    load_fresh,
    lowest_bit,
    pack_if,
    per_target,
    publish_if,
    real,
    select,
    shuffle,
    sync_team,
    team_ints32,
    thread,
)
from ..runtime.records import columns
from ..runtime.turns import PROGRESS, await_turns, end_turn, take_turn
from ..spatial.box_tree import (
    MAX_ITEMS,
    STACK,
    Extent,
    Tree,
    bound_node,
    item_extent,
    next_leaf,
    start_search,
    tree_size,
)
from .box_tree import BoxTree, leaf_iou_function, leaf_kernel, partner_tags
from .shapes.common import Family

# A box's state. One whose outcome depends on a single other box holds _LINKED + 2 * that box's
# slot, plus 1 if it is kept exactly when that box is dropped. _LEFT is never stored.
_OPEN, _LEFT, _KEPT, _DROPPED, _LINKED = range(5)

TOTAL, STALLED, FLAGS = PROGRESS, PROGRESS + 32, PROGRESS + 64
"""After its progress, a `Work` counts the kept boxes, says if it gave up, and has a flag for each
rank that is not dropped. Each slot's state follows those."""
RANKS_PER_TEAM = per_target(cpu=16, cuda=MAX_ITEMS)
"""On the CPU the boxes are taken in turn, which does the least work, and a few at a time."""
_RANKED_PER_TURN = 4
_POLLS_PER_LOOK = 64
"""How often a waiting team looks whether the launch has stalled. All read the same word."""


class Work(NamedTuple):
    """`cells` start as zeros. A box waits for up to `patience` polls before the launch stalls."""

    cells: Ints32
    boxes: int
    threshold: float
    ratio: float
    patience: int


class Detections(NamedTuple):
    """Boxes of `numbers` floats each, in the caller's order."""

    boxes: Reals
    numbers: int
    scores: Reals
    groups: Ints
    grouped: bool


class Room(NamedTuple):
    """Memory for a few boxes in order of rank, and for each rank's index as given."""

    tree: BoxTree
    ranking: Ints


@cache
def suppression_kernel(family: Family[Any], hulls: bool) -> Kernel[[BoxTree, Work, Reals, Ints]]:
    """Return the kernel whose teams take the boxes in order of rank and decide each."""
    decide_box = _deciding(family, hulls)

    @kernel(team=True, serial=True)
    def decide(team: int, tree: BoxTree, work: Work, scores: Reals, ranking: Ints) -> None:
        """Claim the next boxes by rank, and mark each as kept or dropped."""
        for _ in range(RANKS_PER_TEAM):
            rank = take_turn(work.cells)
            if rank >= work.boxes:
                break
            decide_box(tree, work, scores, ranking, rank)

    return decide


@cache
def short_list_kernel(family: Family[Any], hulls: bool) -> Kernel[[Detections, Room, Work, Ints]]:
    """Return the kernel that does all the steps for a few boxes, one after another."""
    decide_box, fill_leaf = _deciding(family, hulls), leaf_kernel(family).body

    @kernel(team=True, serial=True)
    def suppress_few(team: int, given: Detections, room: Room, work: Work, out: Ints) -> None:
        """Rank the boxes, build their tree, decide each, and list the indices of those kept."""
        count, own, progress = work.boxes, room.tree, work.cells
        leaves, nodes = tree_size(count, LANES)
        bvh = Tree(own.bvh.entries, leaves, nodes)
        tree = BoxTree(
            bvh, own.shapes, own.items, own.slots, own.groups, given.grouped, own.boxes, own.layout
        )
        ranked = (count + _RANKED_PER_TURN - 1) // _RANKED_PER_TURN
        filled = ranked + leaves
        turn = take_turn(progress)
        while turn <= filled + count + 1:
            if turn < ranked:
                for index in range(
                    turn * _RANKED_PER_TURN, min((turn + 1) * _RANKED_PER_TURN, count)
                ):
                    _put_in_rank(given, count, index, room)
            elif turn < filled:
                await_turns(progress, ranked)
                fill_leaf(turn - ranked, tree, room.ranking, False, count)
            elif turn == filled:
                await_turns(progress, filled)
                for node in range(leaves, nodes - 1):
                    bound_node(bvh, node)
                    sync_team()
            elif turn <= filled + count:
                await_turns(progress, filled + 1)
                decide_box(tree, work, given.scores, room.ranking, turn - filled - 1)
            else:
                await_turns(progress, turn)
                _list_kept(work, room.ranking, out)
            end_turn(progress)
            turn = take_turn(progress)

    return suppress_few


def _put_in_rank(given: Detections, count: int, index: int, room: Room) -> None:
    """Count the boxes that are better than one, and copy it to that place."""
    own, rank = max(given.scores[index], -INFINITY), 0  # NaN counts as the lowest
    for first in range(0, count, LANES):
        other = first + lane()
        score = max(given.scores[min(other, count - 1)], -INFINITY)
        rank += count_lanes((other < count) & ((score > own) | ((score == own) & (other < index))))
    for k in range(thread(), given.numbers, THREADS):
        room.tree.boxes[rank * given.numbers + k] = given.boxes[index * given.numbers + k]
    if thread() == 0:
        room.ranking[rank] = index
        if given.grouped:
            room.tree.groups[rank] = given.groups[index]


def _list_kept(work: Work, ranking: Ints, out: Ints) -> None:
    total = 0
    for first in range(0, work.boxes, LANES):
        rank = min(first + lane(), work.boxes - 1)
        is_kept = (first + lane() < work.boxes) & (work.cells[FLAGS + rank] != 0)
        pack_if(is_kept, out, total, ranking[rank])
        total += count_lanes(is_kept)
    if thread() == 0:
        work.cells[TOTAL] = total


@cache
def _deciding(
    family: Family[Any], hulls: bool
) -> Callable[[BoxTree, Work, Reals, Ints, int], None]:
    """Return the helper that decides one box, once every better one is in some team's hands.

    A kept box drops the later boxes that it overlaps. Where teams run side by side, a box also
    looks for earlier rivals that are still open, and waits for them.
    """
    leaf_iou = leaf_iou_function(family, hulls)
    fields, _, get = columns(family.shape)
    solid = family.solid

    def decide_box(tree: BoxTree, work: Work, scores: Reals, ranking: Ints, rank: int) -> None:
        stack, rivals, slot = team_ints32(STACK), team_ints32(2 * LANES), int(tree.slots[rank])
        if shuffle(_state_of(work, slot), 0) == _DROPPED:
            return
        shape = get(tree.shapes, LANES, slot // LANES * (fields * LANES) + slot % LANES)
        extent, score = item_extent(tree.bvh.entries, slot), scores[ranking[rank]]
        state = _OPEN if THREADS > 1 else _KEPT
        state = state if (score == score) & (shape.size >= 0.0) else _DROPPED
        while (state != _DROPPED) & (state != _LEFT):
            kept, found = state == _KEPT, 0
            if kept:
                _publish(work, slot, _KEPT)
            first, last = (real(rank), INFINITY) if kept else (0.0, real(rank))
            tags = partner_tags(extent.tags.low.x, shape.size, work.ratio, first, last)
            wanted = Extent(extent.space, tags)
            depth = start_search(stack, tree.bvh)
            while state != _DROPPED:
                leaf, hit, depth = next_leaf(tree.bvh, stack, depth, wanted, solid)
                if leaf < 0:
                    break
                others = leaf * LANES + lane()
                ranks, states = tree.items[others], _state_of(work, others)
                hit &= (states != _DROPPED) & (ranks > rank if kept else ranks < rank)
                if tree.grouped:
                    hit &= tree.groups[ranks] == tree.groups[rank]
                if count_lanes(hit) == 0:
                    continue
                hit &= leaf_iou(broadcast(shape), leaf, hit, tree, tree, rank) > work.threshold
                if kept:
                    publish_if(hit, work.cells, FLAGS + work.boxes + others, _DROPPED)
                elif count_lanes(hit & (states == _KEPT)) > 0:
                    state = _DROPPED
                else:
                    append_if(hit, rivals, min(found, LANES), others)
                    found += count_lanes(hit)
            if kept:
                break
            if state == _OPEN:
                state = _await_rivals(work, slot, rivals, found)
        if state == _DROPPED:
            _publish(work, slot, _DROPPED)
        else:
            work.cells[FLAGS + rank] = 1

    return decide_box


def _state_of(work: Work, slot: int) -> int:
    return load_fresh(work.cells, FLAGS + work.boxes + slot)


def _publish(work: Work, slot: int, state: int) -> None:
    publish_if(lane() == 0, work.cells, FLAGS + work.boxes + slot + lane(), state)


def _has_stalled(work: Work, polls: int) -> bool:
    return polls % _POLLS_PER_LOOK == 2 and shuffle(load_fresh(work.cells, STALLED), 0) != 0


def _await_rivals(work: Work, slot: int, rivals: Ints32, found: int) -> int:
    """Wait for the better boxes that overlap a box, and return whether it is kept or dropped.

    Only `LANES` of them are listed. If those are dropped and there are more, it stays `_OPEN`. If
    the launch stalls, it is `_LEFT` for the host to decide.
    """
    sync_team()
    listed, polls = lane() < found, 0
    rival = select(listed, rivals[lane()], slot)
    while True:
        states = _state_of(work, rival)
        if count_lanes(listed & (states == _KEPT)) > 0:
            return _DROPPED
        waiting = ballot(listed & (states != _DROPPED))
        if waiting == 0:
            return _KEPT if found <= LANES else _OPEN
        if (found <= LANES) & (waiting & waiting - 1 == 0):
            break
        polls += 1
        publish_if((lane() == 0) & (polls == work.patience), work.cells, STALLED + lane(), 1)
        if _has_stalled(work, polls):
            return _LEFT
    # One rival is left. Pointer jumping halves a chain of such boxes at each step.
    state = _LINKED + 2 * shuffle(rival, lowest_bit(waiting)) + 1
    _publish(work, slot, state)
    while state >= _LINKED:
        other = shuffle(_state_of(work, (state - _LINKED) >> 1), 0)
        if other != _OPEN:
            state = other ^ (state & 1)
            _publish(work, slot, state)
        else:
            polls += 1
            if _has_stalled(work, polls):
                return _LEFT
    return state


@kernel()
def drop_in_order(index: int, pairs: Ints, total: int, count: int, flags: Ints32) -> None:
    """Let each box that is still flagged drop worse ones. `pairs` are `i * count + j`, rising."""
    i = 0
    for k in range(total):
        while pairs[k] >= (i + 1) * count:
            i += 1
        if (pairs[k] - i * count > i) & (flags[i] != 0):
            flags[pairs[k] - i * count] = 0
