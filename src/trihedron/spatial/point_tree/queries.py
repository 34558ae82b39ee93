"""Queries in an order that lets teams share their searches."""

from typing import NamedTuple

from ...geometry.bounds import NAN
from ...geometry.vectors import Vec3, read, read_rows
from ...runtime.arrays import Array, Place
from ...runtime.lang import (
    LANES,
    ON_CPU,
    UNUSED,
    Buffer,
    Ints,
    Number,
    Precision,
    Reals,
    lane,
    select,
    value_on,
)
from ..hilbert import expect_rows, index_mask, refined, sorted_keys
from .tree import MAX_POINTS

_BUSY_TEAMS = 2048
"""The teams that keep a GPU busy."""
_FEW_QUERIES = 256
"""Sorting this few would cost more than it saves."""


class Queries(NamedTuple):
    """Each cloud's `size` queries go to `teams` teams, `width` to each.

    If `mask` is not 0, `keys & mask` lists their rows along the Hilbert curve.
    """

    points: Reals
    are_in_order: bool
    keys: Ints
    mask: int
    size: int
    width: int
    teams: int


def ordered(place: Place, precision: Precision, points: Array) -> Queries:
    """Return `(B, N, 3)` working points as queries."""
    (clouds, count), width = points.shape[:2], value_on(place.target, LANES)
    if count > MAX_POINTS:
        raise ValueError(f"there may be at most {MAX_POINTS:,} queries at once, got {count:,}")
    if place.target == "cuda":
        width = min(width, -(-max(clouds * count, 1) // _BUSY_TEAMS))
    keys, in_order, mask = UNUSED, None, 0
    if count > _FEW_QUERIES and width > 2:
        (keys, in_order), mask = sorted_keys(place, precision, points), index_mask(count)
        # Finding crowded cells would make a GPU wait.
        if (
            place.target == "cpu"
            and clouds == 1
            and (finer := refined(place, precision, points, keys)) is not keys
        ):
            keys, in_order = finer, None
    points = points if in_order is None else in_order
    return Queries(points, in_order is not None, keys, mask, count, width, -(-count // width))


def queries_of(queries: Queries, team: int) -> tuple[int, bool, int, Vec3]:
    """Return a team's cloud and, for each lane, whether it has a query, its row, and it or NaN."""
    cloud = team // queries.teams
    first, position = cloud * queries.size, (team - cloud * queries.teams) * queries.width + lane()
    is_used = (position < queries.size) & (lane() < queries.width)
    row = first + min(position, queries.size - 1)
    if queries.mask:
        row = first + (queries.keys[row] & queries.mask)
    if ON_CPU and queries.are_in_order:
        points = read_rows(queries.points, team * LANES, queries.size)
    else:
        points = read(queries.points, 3 * row)
    return cloud, is_used, row, select(is_used, points, Vec3(NAN, NAN, NAN))


def expect_queries(queries: Queries, team: int, buffer: Buffer[Number], width: int) -> None:
    """Start to fetch a team's rows of a buffer, in the first cloud."""
    if queries.mask:
        end = min((team + 1) * LANES, queries.size)
        expect_rows(buffer, width, queries.keys, queries.mask, team * LANES, end)
