"""The open edges of meshes, and a heap of runs of them."""

from typing import NamedTuple

import numpy as np

from ..geometry.vectors import (
    Vec2,
    Vec3,
    add,
    dot,
    guarded_reciprocal,
    read,
    step,
    sub,
    write,
)
from ..runtime.kernel import kernel
from ..runtime.lang import (
    Floats32,
    Ints,
    Ints32,
    atomic_add,
    bits_of,
    narrow,
    real,
    select,
    sqrt,
)
from ..runtime.records import columns
from ..spatial.morton import morton_order
from .meshes import Meshes, is_sound
from .tracing import Surface, read_triangle

EDGE, _RUN = 7, 12


class Rims(NamedTuple):
    """The edges that no opposite edge cancels, by mesh: two ends and a multiplicity for each.

    `runs` is a binary heap over them with `leaves` leaves. `starts` has each mesh's first edge.
    `is_open` is 0 for a mesh whose every edge is used an even number of times. The CPU
    holds both by columns, which are `2 * leaves + 16` long.
    """

    edges: Floats32
    runs: Floats32
    leaves: int
    starts: Ints
    is_open: Ints32


def find_rims(meshes: Meshes) -> Rims:
    """Find the open edges. Vertices are matched by position, so split ones still close a mesh."""
    place, count, mesh_count = meshes.place, 3 * meshes.count, len(meshes.roots)
    edges = (*meshes.surface, meshes.mesh_of_triangle)
    keys, net = place.empty((count,), "int64"), place.empty((count,), "int32")
    hash_edge.launch(place, "float32", (count,), *edges, keys)
    order, is_open = place.argsort(keys), place.zeros((mesh_count,), "int32")
    tallies = place.zeros((mesh_count,), "int64")
    cancel_edges.launch(
        place, "float32", (count,), *edges, order, count, net, is_open, tallies, cost_ns=30.0
    )
    chosen = place.compact(place.arange(count), net)

    size = len(chosen)
    leaves = 1 << (size - 1).bit_length() if size else 0
    found, owners = place.empty((size, EDGE), "float32"), place.empty((size,), "int64")
    copy_edge.launch(place, "float32", (size,), *edges, order, chosen, net, found, owners)
    order = morton_order(place, "float32", found, size, EDGE, 3, None)
    found = place.rows(found, place.rows(order, place.argsort(place.rows(owners, order))))
    runs = place.empty((2 * leaves, _RUN), "float32")
    for level in reversed(range(leaves.bit_length())):
        sum_run.launch(
            place, "float32", (1 << level,), found, size, runs, leaves, 1 << level, cost_ns=20.0
        )
    starts = place.take(
        place.adopt(np.concatenate([[0], place.to_numpy(tallies).cumsum()])), "int64"
    )
    if place.target == "cpu":
        found, runs = (
            np.pad(rows, [(0, 2 * leaves + 16 - len(rows)), (0, 0)]).T.copy()
            for rows in (found, runs)
        )
    return Rims(found, runs, leaves, starts, is_open)


class _Edge(NamedTuple):
    """An edge with its ends in a fixed order. `sense` is 1 or -1, or 0 if it does not count."""

    a: Vec3
    b: Vec3
    sense: int
    mesh: int


def _edge(surface: Surface, meshes: Ints, number: int) -> _Edge:
    t, side = read_triangle(surface, number // 3), number % 3
    a, b = (
        select(side == 0, t.u, select(side == 1, t.v, t.w)),
        select(side == 0, t.v, select(side == 1, t.w, t.u)),
    )
    gap = select(a.x != b.x, b.x - a.x, select(a.y != b.y, b.y - a.y, b.z - a.z))
    sense = (int(gap > 0.0) - int(gap < 0.0)) * int(is_sound(t))
    return _Edge(select(gap > 0.0, a, b), select(gap > 0.0, b, a), sense, meshes[number // 3])


def _same(p: _Edge, q: _Edge) -> bool:
    first = (p.a.x == q.a.x) & (p.a.y == q.a.y) & (p.a.z == q.a.z)
    return first & (p.b.x == q.b.x) & (p.b.y == q.b.y) & (p.b.z == q.b.z) & (p.mesh == q.mesh)


def _mixed(key: int, point: Vec3) -> int:
    return _stirred(_stirred(_stirred(key, point.x), point.y), point.z)


def _stirred(key: int, x: float) -> int:
    key = (key ^ bits_of(x + 0.0)) * -7046029254386353131  # adding 0 turns -0 into 0
    return key ^ (key >> 32) & 0xFFFFFFFF


@kernel()
def hash_edge(number: int, surface: Surface, meshes: Ints, keys: Ints) -> None:
    edge = _edge(surface, meshes, number)
    keys[number] = (
        _mixed(_mixed(edge.mesh * -4658895280553007687, edge.a), edge.b) if edge.sense != 0 else 0
    )


@kernel()
def cancel_edges(
    position: int,
    surface: Surface,
    meshes: Ints,
    order: Ints,
    count: int,
    net: Ints32,
    is_open: Ints32,
    tallies: Ints,
) -> None:
    """At the first of each run of equal edges, write how many go forward less how many go back."""
    edge, balance = _edge(surface, meshes, order[position]), 0
    if position == 0 or not _same(edge, _edge(surface, meshes, order[position - 1])):
        for later in range(position, count):
            other = _edge(surface, meshes, order[later])
            if not _same(edge, other):
                break
            balance += other.sense
    net[position] = balance
    if balance != 0:
        atomic_add(tallies, edge.mesh, 1)
    if balance & 1:
        is_open[edge.mesh] = 1


@kernel()
def copy_edge(
    number: int,
    surface: Surface,
    meshes: Ints,
    order: Ints,
    chosen: Ints,
    net: Ints32,
    out: Floats32,
    owners: Ints,
) -> None:
    edge = _edge(surface, meshes, order[chosen[number]])
    write(out, EDGE * number, edge.a)
    write(out, EDGE * number + 3, edge.b)
    out[EDGE * number + 6], owners[number] = real(net[chosen[number]]), edge.mesh


class Run(NamedTuple):
    """A sphere round edges, the sum of their steps, and the steps' moments in x and in y."""

    centre: Vec3
    radius: float
    total: Vec2
    in_x: Vec3
    in_y: Vec3


class Rim(NamedTuple):
    a: Vec3
    b: Vec3
    times: float


get_run, get_rim = columns(Run).get, columns(Rim).get


def run_at(runs: Floats32, node: int) -> Run:
    return get_run(runs, 1, _RUN * node)  # type: ignore[no-any-return]


@kernel()
def sum_run(
    offset: int, edges: Floats32, count: int, runs: Floats32, leaves: int, first: int
) -> None:
    _write_run(edges, count, runs, leaves, first + offset)


@narrow
def _write_run(edges: Floats32, count: int, runs: Floats32, leaves: int, node: int) -> None:
    if node >= leaves:
        k = EDGE * min(node - leaves, count - 1)
        along, zero = sub(read(edges, k + 3), read(edges, k)), Vec3(0.0, 0.0, 0.0)
        steps = Vec2(along.x * real(edges[k + 6]), along.y * real(edges[k + 6]))
        run = Run(
            step(read(edges, k), along, 0.5), 0.5 * sqrt(dot(along, along)), steps, zero, zero
        )
    else:
        run = _joined(run_at(runs, 2 * node), run_at(runs, 2 * node + 1))
    write(runs, _RUN * node, run.centre)
    write(runs, _RUN * node + 3, Vec3(run.radius, run.total.x, run.total.y))
    write(runs, _RUN * node + 6, run.in_x)
    write(runs, _RUN * node + 9, run.in_y)


def _joined(p: Run, q: Run) -> Run:
    between = sub(q.centre, p.centre)
    distance = sqrt(dot(between, between))
    radius = max(0.5 * (distance + p.radius + q.radius), max(p.radius, q.radius))
    centre = step(p.centre, between, min((radius - p.radius) * guarded_reciprocal(distance), 1.0))
    to_p, to_q = sub(p.centre, centre), sub(q.centre, centre)
    in_x = step(step(add(p.in_x, q.in_x), to_p, p.total.x), to_q, q.total.x)
    in_y = step(step(add(p.in_y, q.in_y), to_p, p.total.y), to_q, q.total.y)
    return Run(centre, radius, Vec2(p.total.x + q.total.x, p.total.y + q.total.y), in_x, in_y)
