"""The one search of a point tree. Each lane has a query, and neighbouring queries walk together.

A walk goes to the leaves nearest its leader first. Lanes that are far from the leader would gain
little from that order, and wait for a walk of their own.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..geometry.bounds import INFINITY
from ..geometry.vectors import Vec3, is_finite
from ..runtime.lang import (
    HUGE,
    LANE_BITS,
    LANES,
    ROUNDING,
    TINY,
    ballot,
    count_bits,
    from_lane,
    lane,
    least,
    lowest_bit,
    per_target,
    select,
    sqrt,
    team_reals,
)
from .tree import (
    LEVELS,
    NAN,
    Tree,
    box_at,
    entries_of,
    gaps_to_children,
    slots_of,
    squared_distance,
    squared_gap,
)

_FRAMES = per_target(cpu=16 * LEVELS, cuda=32 * LEVELS)
_GROUP = 64.0
"""A group's squared radius, in squared diagonals of the smallest leaf nearby."""


class Rank(NamedTuple):
    """A point's squared distance and its index, by which it comes before or after another."""

    distance: float
    row: int


def precedes(a: Rank, b: Rank) -> bool:
    return (a.distance < b.distance) | ((a.distance == b.distance) & (a.row < b.row))


def point_of_lane(points: Vec3, k: int) -> Vec3:
    return Vec3(from_lane(points.x, k), from_lane(points.y, k), from_lane(points.z, k))


def _always(tree: Tree, entries: int, child: int, state: Any) -> bool:
    return True


def searching(
    visit: Callable[[Tree, int, Vec3, Rank, Any], tuple[Rank, Any]],
    wants: Callable[[Tree, int, int, Any], bool] = _always,
) -> Callable[[Tree, Vec3, Rank, Any], tuple[Rank, Any]]:
    """Return a helper that visits each leaf which may hold a point that precedes a lane's limit.

    `visit` gets the leaf's slots, and NaN for the queries that have no business there. It returns
    the limits, which may only shrink, and its state. `wants` can spare lanes a whole child.
    """

    def search(tree: Tree, queries: Vec3, limit: Rank, state: Any) -> tuple[Rank, Any]:
        frames, waiting = team_reals(_FRAMES), ballot(is_finite(queries))
        while waiting != 0:
            leader = lowest_bit(waiting) + (count_bits(waiting) >> 1)
            leader += lowest_bit(waiting >> leader)
            centre, level, node = point_of_lane(queries, leader), tree.depth, 0
            entries = entries_of(tree, level, node)
            gaps = gaps_to_children(tree, entries, centre)
            while level > 1:
                child = lowest_bit(ballot(gaps == least(gaps)))
                frames[level * LANES + lane()] = select(lane() == child, INFINITY, gaps)
                level, node = level - 1, node * LANES + child
                entries = entries_of(tree, level, node)
                gaps = gaps_to_children(tree, entries, centre)

            box, apart = box_at(tree, entries, lane()), squared_distance(queries, centre)
            near = max(_GROUP * least(squared_distance(box.low, box.high)), 0.25 * least(gaps))
            joins = (waiting >> lane() & 1 != 0) & (apart <= near)
            waiting, apart = waiting ^ ballot(joins), sqrt(apart)
            reach = _reach(joins, apart, limit)
            while level <= tree.depth:
                gap = least(gaps)
                if gap <= reach:
                    child = lowest_bit(ballot(gaps == gap))
                    gaps = select(lane() == child, INFINITY, gaps)
                    own = squared_gap(queries, box_at(tree, entries, child))
                    enters = joins & precedes(Rank(own, int(tree.firsts[entries + child])), limit)
                    if ballot(enters) != 0:
                        enters &= wants(tree, entries, child, state)
                    if ballot(enters) != 0:
                        if level == 1:
                            slots = slots_of(tree, node * LANES + child)
                            inside = select(enters, queries, Vec3(NAN, NAN, NAN))
                            limit, state = visit(tree, slots, inside, limit, state)
                            reach = _reach(joins, apart, limit)
                        else:
                            frames[level * LANES + lane()] = gaps
                            level, node = level - 1, node * LANES + child
                            entries = entries_of(tree, level, node)
                            gaps = gaps_to_children(tree, entries, centre)
                else:
                    level, node = level + 1, node >> LANE_BITS
                    entries = entries_of(tree, level, node)
                    gaps = frames[min(level, tree.depth) * LANES + lane()]
        return limit, state

    return search


def _reach(joins: bool, apart: float, limit: Rank) -> float:
    """Return a squared distance from the leader beyond which no lane's limit extends."""
    farthest = -least(select(joins & (limit.distance >= 0.0), -apart - sqrt(limit.distance), 0.0))
    return min(farthest * farthest * (1.0 + 32.0 * ROUNDING) + TINY, HUGE)
