"""Searching a `Bvh` with a ray or from a point.

A search keeps a stack of links and their distances. `next_leaf` functions take the link to start
from, or `RESUME` to go on from the stack, and return the nearest unvisited leaf within the limit,
or `NOTHING`, and the stack's new depth.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..geometry.bounds import INFINITY, Bounds
from ..geometry.vectors import Vec3, absolute, add, dot, highest, largest, lowest, step, sub, times
from ..runtime.lang import (
    ON_CPU,
    ROUNDING,
    Floats32,
    Ints32,
    Reals,
    ballot,
    copysign,
    count_bits,
    from_lane,
    lane,
    least,
    load4,
    lowest_bit,
    reciprocal,
    select,
)
from .bvh import NODE_FIELDS, NOTHING, WIDTH

RESUME = NOTHING + 1


class Search(NamedTuple):
    """The nodes, as floats and as integers, and a thread's stack of `STACK` places."""

    nodes: Floats32
    node_links: Ints32
    links: Ints32
    distances: Reals


class Rows(NamedTuple):
    """For each axis, the offset in a node of the row that a search meets first."""

    x: int
    y: int
    z: int


class RayProbe(NamedTuple):
    """A plane at `b` is crossed between `b * pace + early` and `b * pace + late`."""

    rows: Rows
    pace: Vec3
    early: Vec3
    late: Vec3
    start: float


class PointProbe(NamedTuple):
    """Squared distances from the box `low` to `high`, which holds the point, times `factor`."""

    rows: Rows
    low: Vec3
    high: Vec3
    factor: float


class BeamProbe(NamedTuple):
    """Rays of one octant from a point between `ahead` and `behind`, with paces between two ends."""

    rows: Rows
    ahead: Vec3
    behind: Vec3
    slow: Vec3
    fast: Vec3
    start: float


def ray_probe(origin: Vec3, direction: Vec3, start: float) -> RayProbe:
    """Prepare a ray. Its origin is widened, as boxes are, so that rounding never skips a box."""
    floor = largest(absolute(direction)) * 2.0**-50
    pace = Vec3(_pace(direction.x, floor), _pace(direction.y, floor), _pace(direction.z, floor))
    rows = rows_for(pace)
    shift = times(Vec3(-origin.x, -origin.y, -origin.z), pace)
    pad = 16 * ROUNDING * largest(absolute(origin))
    return RayProbe(
        rows, pace, step(shift, absolute(pace), -pad), step(shift, absolute(pace), pad), start
    )


def rows_for(pace: Vec3) -> Rows:
    return Rows(
        int(pace.x < 0.0) * WIDTH, (2 + int(pace.y < 0.0)) * WIDTH, (4 + int(pace.z < 0.0)) * WIDTH
    )


def _pace(component: float, floor: float) -> float:
    return reciprocal(copysign(max(abs(component), floor), component))


def beam_probe(origin: Vec3, rays: RayProbe) -> BeamProbe:
    """Bound the lanes' rays, which share an origin and an octant."""
    pace, pad = rays.pace, 32 * ROUNDING * largest(absolute(origin))
    slow, fast = (
        Vec3(least(pace.x), least(pace.y), least(pace.z)),
        Vec3(-least(-pace.x), -least(-pace.y), -least(-pace.z)),
    )
    nudge = Vec3(copysign(pad, slow.x), copysign(pad, slow.y), copysign(pad, slow.z))
    return BeamProbe(
        from_lane(rays.rows, 0),
        add(origin, nudge),
        sub(origin, nudge),
        slow,
        fast,
        least(rays.start),
    )


def ray_enters(ray: RayProbe, bounds: Bounds, limit: float) -> bool:
    """Return whether a ray meets a box before a limit."""
    low, high, pace = bounds.low, bounds.high, ray.pace
    near = Vec3(
        select(pace.x < 0.0, high.x, low.x),
        select(pace.y < 0.0, high.y, low.y),
        select(pace.z < 0.0, high.z, low.z),
    )
    far = Vec3(
        select(pace.x < 0.0, low.x, high.x),
        select(pace.y < 0.0, low.y, high.y),
        select(pace.z < 0.0, low.z, high.z),
    )
    return _ray_entry(ray, near, far, limit) < INFINITY


def _beam_entry(beam: BeamProbe, near: Vec3, far: Vec3, limit: float) -> float:
    near, far = sub(near, beam.ahead), sub(far, beam.behind)
    entry = max(largest(lowest(times(near, beam.slow), times(near, beam.fast))), beam.start)
    leave = highest(times(far, beam.slow), times(far, beam.fast))
    return select(entry <= min(min(leave.x, leave.y), min(leave.z, limit)), entry, INFINITY)


def point_probe(point: Vec3, factor: float) -> PointProbe:
    """Prepare a point."""
    pad, ones = 16 * ROUNDING * largest(absolute(point)), Vec3(1.0, 1.0, 1.0)
    return PointProbe(
        Rows(0, 2 * WIDTH, 4 * WIDTH), step(point, ones, -pad), step(point, ones, pad), factor
    )


def _ray_entry(ray: RayProbe, near: Vec3, far: Vec3, limit: float) -> float:
    x0, x1 = near.x * ray.pace.x + ray.early.x, far.x * ray.pace.x + ray.late.x
    y0, y1 = near.y * ray.pace.y + ray.early.y, far.y * ray.pace.y + ray.late.y
    z0, z1 = near.z * ray.pace.z + ray.early.z, far.z * ray.pace.z + ray.late.z
    entry = max(max(x0, y0), max(z0, ray.start))
    return select(entry <= min(min(x1, y1), min(z1, limit)), entry, INFINITY)


def _point_gap(point: PointProbe, low: Vec3, high: Vec3, limit: float) -> float:
    below, above = sub(low, point.high), sub(point.low, high)
    gap = Vec3(
        max(max(below.x, above.x), 0.0),
        max(max(below.y, above.y), 0.0),
        max(max(below.z, above.z), 0.0),
    )
    squared = dot(gap, gap) * point.factor
    return select(squared <= limit, squared, INFINITY)


class _Child(NamedTuple):
    distance: float
    link: int


def _in_order(a: _Child, b: _Child) -> tuple[_Child, _Child]:
    swapped = b.distance < a.distance
    nearer = _Child(min(a.distance, b.distance), select(swapped, b.link, a.link))
    return nearer, _Child(max(a.distance, b.distance), select(swapped, a.link, b.link))


def _push(search: Search, depth: int, child: _Child) -> int:
    if child.distance < INFINITY:
        search.links[depth], search.distances[depth] = child.link, child.distance
        depth += 1
    return depth


def _searching(
    distance_to: Callable[[Any, Vec3, Vec3, float], float],
) -> Callable[..., tuple[int, int]]:
    def open_in_lanes(
        search: Search, base: int, depth: int, probe: Any, limit: float
    ) -> tuple[int, int]:
        nodes, rows, k = search.nodes, probe.rows, base + lane()
        near = Vec3(nodes[k + rows.x], nodes[k + rows.y], nodes[k + rows.z])
        far = Vec3(
            nodes[k + (rows.x ^ WIDTH)], nodes[k + (rows.y ^ WIDTH)], nodes[k + (rows.z ^ WIDTH)]
        )
        distances = distance_to(probe, near, far, limit)
        reached = ballot(distances < INFINITY)
        if reached & reached - 1 == 0:
            return (
                int(search.node_links[base + 6 * WIDTH + lowest_bit(reached)])
                if reached
                else RESUME
            ), depth
        # Each child's place on the stack is the number of children that are farther.
        count, left = count_bits(reached), reached
        while left:
            child = lowest_bit(left)
            left &= left - 1
            distance = from_lane(distances, child)
            ties = ballot(distances == distance) & left
            place = depth + count_bits((ballot(distances > distance) & reached) | ties)
            search.links[place], search.distances[place] = (
                search.node_links[base + 6 * WIDTH + child],
                distance,
            )
        return int(search.links[depth + count - 1]), depth + count - 1

    def open_in_turn(
        search: Search, base: int, depth: int, probe: Any, limit: float
    ) -> tuple[int, int]:
        nodes, rows = search.nodes, probe.rows
        x0, y0, z0 = (
            load4(nodes, base + rows.x),
            load4(nodes, base + rows.y),
            load4(nodes, base + rows.z),
        )
        x1, y1 = load4(nodes, base + (rows.x ^ WIDTH)), load4(nodes, base + (rows.y ^ WIDTH))
        z1, links = (
            load4(nodes, base + (rows.z ^ WIDTH)),
            load4(search.node_links, base + 6 * WIDTH),
        )
        a = _Child(
            distance_to(probe, Vec3(x0[0], y0[0], z0[0]), Vec3(x1[0], y1[0], z1[0]), limit),
            links[0],
        )
        b = _Child(
            distance_to(probe, Vec3(x0[1], y0[1], z0[1]), Vec3(x1[1], y1[1], z1[1]), limit),
            links[1],
        )
        c = _Child(
            distance_to(probe, Vec3(x0[2], y0[2], z0[2]), Vec3(x1[2], y1[2], z1[2]), limit),
            links[2],
        )
        d = _Child(
            distance_to(probe, Vec3(x0[3], y0[3], z0[3]), Vec3(x1[3], y1[3], z1[3]), limit),
            links[3],
        )
        a, b = _in_order(a, b)
        c, d = _in_order(c, d)
        a, c = _in_order(a, c)
        b, d = _in_order(b, d)
        b, c = _in_order(b, c)
        depth = _push(search, _push(search, _push(search, depth, d), c), b)
        return (int(a.link) if a.distance < INFINITY else RESUME), depth

    def next_leaf(
        search: Search, link: int, depth: int, probe: Any, limit: float
    ) -> tuple[int, int]:
        while (link >= 0) | (link == RESUME):
            if link >= 0:
                base = link * (NODE_FIELDS * WIDTH)
                link, depth = (
                    open_in_lanes(search, base, depth, probe, limit)
                    if ON_CPU
                    else open_in_turn(search, base, depth, probe, limit)
                )
            while link == RESUME:
                link = NOTHING
                if depth > 0:
                    depth -= 1
                    link = int(search.links[depth]) if search.distances[depth] <= limit else RESUME
        return link, depth

    return next_leaf


next_leaf_on_ray = _searching(_ray_entry)
next_leaf_near_point = _searching(_point_gap)
next_leaf_in_beam = _searching(_beam_entry)
