"""Queries in an order that lets teams share their searches."""

from typing import Any, NamedTuple

from ..geometry.bounds import NAN
from ..geometry.vectors import Vec3, read
from ..runtime.arrays import Array, Place
from ..runtime.lang import LANES, Buffer, Ints, Number, Precision, Reals, lane, select, value_on
from ..spatial.hilbert import expect_rows, index_mask, sorted_keys
from .tree import MAX_POINTS

_BUSY_TEAMS = 2048
"""The teams that keep a GPU busy."""


class Queries(NamedTuple):
    """Each cloud's `size` queries go to `teams` teams. They are in order if `mask` is not 0."""

    points: Reals
    keys: Ints
    mask: int
    size: int
    width: int
    teams: int


def ordered(place: Place, precision: Precision, points: Array) -> tuple[Any, ...]:
    """Return the fields of `Queries` for `(B, N, 3)` working points."""
    (clouds, count), width = points.shape[:2], value_on(place.target, LANES)
    if count > MAX_POINTS:
        raise ValueError(f"there may be at most {MAX_POINTS:,} queries at once, got {count:,}")
    if place.target == "cuda":
        width = min(width, -(-max(clouds * count, 1) // _BUSY_TEAMS))
    order = (0, 0)
    if count > 256 and width > 2:
        order = (sorted_keys(place, precision, points)[0], index_mask(count))
    return points, *order, count, width, -(-count // width)


def queries_of(queries: Queries, team: int) -> tuple[int, bool, int, Vec3]:
    """Return a team's cloud and, for each lane, whether it has a query, its row, and it or NaN."""
    cloud = team // queries.teams
    first, position = cloud * queries.size, (team - cloud * queries.teams) * queries.width + lane()
    is_used = (position < queries.size) & (lane() < queries.width)
    row = first + min(position, queries.size - 1)
    if queries.mask:
        expect_queries(queries, team + 1, queries.points, 3)
        row = first + (queries.keys[row] & queries.mask)
    return cloud, is_used, row, select(is_used, read(queries.points, 3 * row), Vec3(NAN, NAN, NAN))


def expect_queries(queries: Queries, team: int, buffer: Buffer[Number], width: int) -> None:
    """Start to fetch a team's rows of a buffer, in the first cloud."""
    if queries.mask:
        end = min((team + 1) * LANES, queries.size)
        expect_rows(buffer, width, queries.keys, queries.mask, team * LANES, end)
