"""A team's scattered rays through one mesh on the CPU, all a step at a time.

One ray's steps each wait for the last, on memory and on a branch. Steps of different rays do not,
so each round takes one for every ray: first all choose, then some open nodes and some meet leaves.
"""

from typing import NamedTuple

from ..geometry.bounds import INFINITY
from ..runtime.lang import (
    LANES,
    ROUNDING,
    TINY,
    Ints,
    Ints32,
    Reals,
    append_if,
    ballot,
    count_lanes,
    lane,
    least,
    lowest_bit,
    prefetch,
    select,
    thread_ints,
    thread_ints32,
    thread_reals,
    value_on,
)
from ..runtime.records import columns
from ..spatial.bvh import LINK_ROW, NODE_FIELDS, STACK, WIDTH, leaf_packs, read_box
from ..spatial.traversal import ray_entry
from .layout import PACK, PACK_FIELDS, SceneData, root_of
from .tracing import NEAREST, Found, Passage, is_open, meet_leaf


class _Shelved(NamedTuple):
    """A prepared ray, and last what it has found."""

    passage: Passage
    t: float
    u: float
    v: float


_FIELDS, _put, _get = columns(_Shelved)
_LIMITS = (_FIELDS - 3) * 16
_DEEP = value_on("cpu", STACK)
"""Above this depth, a stack is worked from the top, which bounds its growth."""
_PITCH = 2 * _DEEP + 48


def trace_in_rounds(
    scene: SceneData, instance: int, passages: Passage, active: bool, found: Found, mode: int
) -> Found:
    # Through memory, one ray's values cost a load each. From registers, they would cost far more.
    shelf, numbers = thread_reals(_FIELDS * LANES), thread_ints(3 * LANES)
    links, entries = thread_ints32(LANES * _PITCH), thread_reals(LANES * _PITCH)
    depths, chosen, going = thread_ints32(LANES), thread_ints32(LANES), thread_ints32(LANES + 1)
    at_node, at_leaf = thread_ints32(LANES + 1), thread_ints32(LANES + 1)
    _put(shelf, LANES, lane(), _Shelved(passages, found.t, found.u, found.v))
    _put_numbers(numbers, lane(), found)
    for k in range(LANES):
        entries[k * _PITCH + lane()] = INFINITY
        entries[k * _PITCH + LANES], links[k * _PITCH + LANES] = 0.0, root_of(scene, instance)
    depths[lane()], count = 1, count_lanes(active)
    append_if(active, going, 0, lane())
    while count > 0:
        nodes, leaves, left = 0, 0, 0
        for position in range(count):
            k = int(going[position])
            depth = int(depths[k])
            if mode == NEAREST:
                has_work, link, depth = _choose(links, entries, k, depth, shelf[_LIMITS + k])
            else:  # no hit brings the limit nearer, so any order will do
                has_work, link, depth = (
                    depth > 0,
                    int(links[k * _PITCH + LANES + depth - 1]),
                    depth - 1,
                )
            depths[k], chosen[k], at_node[nodes], at_leaf[leaves], going[left] = (
                depth,
                link,
                k,
                k,
                k,
            )
            nodes, leaves = nodes + int(has_work & (link >= 0)), leaves + int(has_work & (link < 0))
            left += int(has_work | (depth > 0))
        count = left
        for position in range(leaves):
            pack = leaf_packs(int(chosen[at_leaf[position]]))[0]
            for row in range(9):
                prefetch(scene.corners, pack * (PACK * PACK_FIELDS) + row * PACK)
            if mode == NEAREST:
                prefetch(scene.triangles, pack * PACK)
        for position in range(nodes):
            k = int(at_node[position])
            ray, base = _get(shelf, LANES, k), chosen[k] * (NODE_FIELDS * WIDTH)
            entry = ray_entry(ray.passage.probe, read_box(scene.nodes, base + lane(), WIDTH), ray.t)
            is_hit, top = entry < INFINITY, k * _PITCH + LANES + depths[k]
            append_if(is_hit, entries, top, entry)
            append_if(is_hit, links, top, scene.node_links[base + LINK_ROW * WIDTH + lane()])
            depths[k] += count_lanes(is_hit)
        for position in range(leaves):
            k = int(at_leaf[position])
            ray = _get(shelf, LANES, k)
            met = meet_leaf(
                scene, int(chosen[k]), instance, ray.passage, _found(ray, numbers, k), mode
            )
            shelf[_LIMITS + k], shelf[_LIMITS + LANES + k] = met.t, met.u
            shelf[_LIMITS + 2 * LANES + k] = met.v
            _put_numbers(numbers, k, met)
            depths[k] = select(is_open(met, mode), depths[k], 0)
    return _found(_get(shelf, LANES, lane()), numbers, lane())


def _choose(
    links: Ints32, entries: Reals, k: int, depth: int, limit: float
) -> tuple[bool, int, int]:
    """Take the nearest of a stack's last `LANES` links or, if all are past the limit, drop them."""
    window, last = k * _PITCH + depth, k * _PITCH + depth + LANES - 1
    near = entries[window + lane()]
    entry = least(near)
    place = select(depth > _DEEP, last, window + lowest_bit(ballot(near == entry)))
    link, is_near = (
        int(links[place]),
        (entry < INFINITY) & (entry <= limit * (1 + 8 * ROUNDING) + TINY),
    )
    links[place], entries[place] = links[last], entries[last]
    return is_near, link, select(is_near, depth - 1, max(depth - LANES, 0))


def _put_numbers(numbers: Ints, k: int, found: Found) -> None:
    numbers[k], numbers[LANES + k] = found.triangle, found.instance
    numbers[2 * LANES + k] = found.tally


def _found(ray: _Shelved, numbers: Ints, k: int) -> Found:
    return Found(ray.t, ray.u, ray.v, numbers[k], numbers[LANES + k], numbers[2 * LANES + k])
