"""Inside and outside, by the winding number.

A mesh's winding number is the sum of the sides that a ray along +z crosses, less the solid angle
of a curtain that hangs from the mesh's open edges towards -z. A closed mesh has no such edges, so
its answer is exact. Runs of edges that are far from the ray are summed by their first moments.
"""

import math
from typing import NamedTuple

import numpy as np

from ..geometry.bounds import INFINITY
from ..geometry.triangles import edge_side, ray_frame
from ..geometry.vectors import (
    Vec2,
    Vec3,
    add,
    cross2,
    dot,
    guarded_reciprocal,
    project,
    read,
    scale,
    step,
    sub,
    write,
)
from ..runtime.kernel import kernel
from ..runtime.lang import (
    Floats32,
    Ints,
    Ints32,
    atan2,
    atomic_add,
    bits_of,
    copysign,
    lowest_bit,
    narrow,
    real,
    select,
    sqrt,
    thread_ints32,
    thread_reals,
)
from ..spatial.bvh import NOTHING, STACK, leaf_packs
from ..spatial.morton import morton_order
from ..spatial.traversal import RESUME, Search, next_leaf_near_point, point_probe, ray_probe
from .layout import (
    Position,
    SceneData,
    is_within_reach,
    mesh_from_world,
    offset_from,
    start_instance_search,
)
from .meshes import Meshes, is_sound
from .tracing import COUNT, WINDING, Found, Passage, Sight, Surface, read_triangle, trace_mesh

_TURN = 2 * math.pi
_FAR = 8.0
"""A run of edges is summed by its moments when the ray stays this many of its radii away."""
_EDGE, _RUN = 7, 12


class Rims(NamedTuple):
    """The edges that no opposite edge cancels, by mesh: two ends and a multiplicity for each.

    `runs` is a binary heap over them with `leaves` leaves. `starts` has each mesh's first edge.
    `is_open` is 0 for a mesh whose every edge is used an even number of times.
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
    found, owners = place.empty((size, _EDGE), "float32"), place.empty((size,), "int64")
    copy_edge.launch(place, "float32", (size,), *edges, order, chosen, net, found, owners)
    order = morton_order(place, "float32", found, size, _EDGE, 3, None)
    found = place.rows(found, place.rows(order, place.argsort(place.rows(owners, order))))
    runs = place.empty((2 * leaves, _RUN), "float32")
    for level in reversed(range(leaves.bit_length())):
        sum_run.launch(
            place, "float32", (1 << level,), found, size, runs, leaves, 1 << level, cost_ns=20.0
        )
    starts = place.take(
        place.adopt(np.concatenate([[0], place.to_numpy(tallies).cumsum()])), "int64"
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
    edge, total = _edge(surface, meshes, order[position]), 0
    if position == 0 or not _same(edge, _edge(surface, meshes, order[position - 1])):
        for later in range(position, count):
            other = _edge(surface, meshes, order[later])
            if not _same(edge, other):
                break
            total += other.sense
    net[position] = total
    if total != 0:
        atomic_add(tallies, edge.mesh, 1)
    if total & 1:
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
    write(out, _EDGE * number, edge.a)
    write(out, _EDGE * number + 3, edge.b)
    out[_EDGE * number + 6], owners[number] = real(net[chosen[number]]), edge.mesh


class _Run(NamedTuple):
    """A sphere round edges, the sum of their steps, and the steps' moments in x and in y."""

    centre: Vec3
    radius: float
    total: Vec2
    in_x: Vec3
    in_y: Vec3


def _run(runs: Floats32, node: int) -> _Run:
    k = _RUN * node
    return _Run(
        read(runs, k),
        real(runs[k + 3]),
        Vec2(real(runs[k + 4]), real(runs[k + 5])),
        read(runs, k + 6),
        read(runs, k + 9),
    )


@kernel()
def sum_run(
    offset: int, edges: Floats32, count: int, runs: Floats32, leaves: int, first: int
) -> None:
    node = first + offset
    if node >= leaves:
        k = _EDGE * min(offset, count - 1)
        along, zero = sub(read(edges, k + 3), read(edges, k)), Vec3(0.0, 0.0, 0.0)
        total = Vec2(along.x * real(edges[k + 6]), along.y * real(edges[k + 6]))
        run = _Run(
            step(read(edges, k), along, 0.5), 0.5 * sqrt(dot(along, along)), total, zero, zero
        )
    else:
        run = _joined(_run(runs, 2 * node), _run(runs, 2 * node + 1))
    write(runs, _RUN * node, run.centre)
    write(runs, _RUN * node + 3, Vec3(run.radius, run.total.x, run.total.y))
    write(runs, _RUN * node + 6, run.in_x)
    write(runs, _RUN * node + 9, run.in_y)


def _joined(p: _Run, q: _Run) -> _Run:
    between = sub(q.centre, p.centre)
    distance = sqrt(dot(between, between))
    radius = max(0.5 * (distance + p.radius + q.radius), max(p.radius, q.radius))
    centre = step(p.centre, between, min((radius - p.radius) * guarded_reciprocal(distance), 1.0))
    to_p, to_q = sub(p.centre, centre), sub(q.centre, centre)
    in_x = step(step(add(p.in_x, q.in_x), to_p, p.total.x), to_q, q.total.x)
    in_y = step(step(add(p.in_y, q.in_y), to_p, p.total.y), to_q, q.total.y)
    return _Run(centre, radius, Vec2(p.total.x + q.total.x, p.total.y + q.total.y), in_x, in_y)


@narrow
def is_inside(scene: SceneData, rims: Rims, point: Position, sight: Sight) -> bool:
    """Return whether any instance winds round a point more than half way, in either sense."""
    top = Search(scene.top_nodes, scene.top_node_links, thread_ints32(STACK), thread_reals(STACK))
    inner = Search(scene.nodes, scene.node_links, thread_ints32(STACK), thread_reals(STACK))
    link, depth = start_instance_search(scene, top, sight.group)
    while is_within_reach(offset_from(scene, 0, point)):
        link, depth = next_leaf_near_point(
            top, link, depth, point_probe(offset_from(scene, 0, point), 1.0), 0.0
        )
        if link == NOTHING:
            break
        instance, link = int(scene.top_items[leaf_packs(link)[0]]), RESUME
        local = project(
            mesh_from_world(scene.placements, instance), offset_from(scene, instance, point)
        )
        if (instance == sight.ignore) | (not is_within_reach(local)):
            continue
        mesh = scene.instances[3 * instance + 2]
        first, stop = rims.starts[mesh], rims.starts[mesh + 1]
        # A closed mesh whose triangles turn both ways has no winding number, but it has a parity.
        by_parity = (stop > first) & (rims.is_open[mesh] == 0)
        unlimited, mode = Found(INFINITY, 0.0, 0.0, -1, -1, 0), COUNT if by_parity else WINDING
        up = Vec3(0.0, 0.0, 1.0)
        passage = Passage(local, ray_probe(local, up, 0.0), ray_frame(up))
        tally = trace_mesh(scene, inner, instance, passage, unlimited, mode).tally
        if (
            tally & 1 != 0
            if by_parity
            else abs(real(tally) - _curtain(rims, first, stop, local)) > 0.5
        ):
            return True
    return False


def _curtain(rims: Rims, first: int, stop: int, point: Vec3) -> float:
    """Return the winding number of the curtain below a range of edges."""
    angle, k = 0.0, first
    while k < stop:
        level = lowest_bit(k | rims.leaves)
        while level > 0:
            if k + (1 << level) <= stop:
                run = _run(rims.runs, (rims.leaves + k) >> level)
                r = sub(run.centre, point)
                below = min(r.z, 0.0)
                if r.x * r.x + (r.y * r.y + below * below) > (_FAR * run.radius) * (
                    _FAR * run.radius
                ):
                    angle += _far_angle(run, r)
                    break
            level -= 1
        if level == 0:
            a, b = (
                sub(read(rims.edges, _EDGE * k), point),
                sub(read(rims.edges, _EDGE * k + 3), point),
            )
            angle += rims.edges[_EDGE * k + 6] * _edge_angle(a, b)
        k += 1 << level
    return angle * (1 / _TURN)


def _drop(r: Vec3) -> float:
    """Return `|r| - r.z`, without cancellation."""
    across, length = r.x * r.x + r.y * r.y, sqrt(dot(r, r))
    return across / (length + r.z) if r.z > 0.0 else length - r.z


def _edge_angle(a: Vec3, b: Vec3) -> float:
    """Return half the solid angle of an edge's curtain. It jumps where the ray's count does."""
    p, q = Vec2(a.x, a.y), Vec2(b.x, b.y)
    side = edge_side(p, q, cross2(p, q))
    # An end that is exactly on the ray counts as beside it, as `edge_side` has it.
    p = select((a.x == 0.0) & (a.y == 0.0) & (a.z >= 0.0), Vec2(-1.0, 0.0), p)
    q = select((b.x == 0.0) & (b.y == 0.0) & (b.z >= 0.0), Vec2(-1.0, 0.0), q)
    return atan2(copysign(cross2(p, q), side), _drop(a) * _drop(b) + (p.x * q.x + p.y * q.y))


def _far_angle(run: _Run, r: Vec3) -> float:
    """Integrate `(x dy - y dx) / (2 |r| (|r| - z))` along a run, to first order at its centre."""
    length, drop = sqrt(dot(r, r)), _drop(r)
    density = 0.5 / (length * drop)
    slope = scale(
        Vec3(r.x * (length + drop), r.y * (length + drop), -drop * drop),
        -1.0 / length / (length * drop),
    )
    swept = (r.x * run.total.y - r.y * run.total.x) + (run.in_y.x - run.in_x.y)
    return density * (swept + dot(step(scale(run.in_y, r.x), run.in_x, -r.y), slope))
