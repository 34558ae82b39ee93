"""The kernels that find which blocks a frame adds, and which it changes."""

from typing import NamedTuple

from ...geometry.bounds import INFINITY
from ...geometry.pinhole import Pinhole, patches_under, project, unproject
from ...geometry.vectors import Vec3, highest, lowest, madd, matvec
from ...runtime.kernel import kernel
from ...runtime.lang import (
    LANES,
    ON_CPU,
    THREAD_LANES,
    THREADS,
    Floats32,
    Ints,
    Ints32,
    ballot,
    broadcast,
    claim,
    count_lanes,
    int32,
    lane,
    lane_min,
    lowest_bit,
    pack_if,
    per_target,
    real,
    reciprocal,
    rint,
    select,
    shuffle,
    sqrt,
    sync_team,
    team_ints32,
    team_reals,
    thread,
)
from ...spatial.voxel_hash import ADDED, Cell, Table, insert, key_of
from .counters import COUNTERS, VISIBLE
from .depth import TILE, Readings, first_pixel, frame_noise, pack_readings
from .field import BLOCK_RADIUS, Extent, TsdfParams, Viewpoint, block_centre

PATCH = TILE
"""In pixels, the side of the squares whose greatest depths decide which blocks are hidden."""

_SIDE = 7.25
"""The side of a cube round the centres of a block's voxels, with room for rounding."""
STRIP = per_target(cpu=64, cuda=32)
"""The width of the strip of `TILE` rows that a team takes."""
_SHARES = per_target(cpu=1, cuda=8)
"""The threads that share a patch's blocks, each of which takes a trip to memory."""
ROLES = per_target(cpu=1, cuda=2)
"""On a GPU, one team writes a strip's readings while another adds its blocks."""
_AT_ONCE = per_target(cpu=1, cuda=8)
"""The patches that are loaded together."""
_NEARLY_HALF = 0.49
"""Rounds a range inward to whole voxels, but keeps one that float32 may have put just outside."""
_BOX_DEPTH = 8.0
"""In voxels, the range of a tile's depths that share a box. Those across an edge get their own."""


class _Box(NamedTuple):
    """A range of blocks, with both ends."""

    low: Cell
    high: Cell


class _Tile(NamedTuple):
    """A square of pixels whose blocks are added together."""

    left: int
    top: int
    width: int


@kernel(rank=3, team=True)
def add_blocks(
    role: int,
    row: int,
    team: int,
    table: Table,
    counters: Ints,
    depth: Floats32,
    view: Viewpoint,
    params: TsdfParams,
    readings: Readings,
) -> None:
    """Write the readings of a strip, and add the blocks within the truncation of them.

    After the frame's own, the counters get the greatest depth that each patch changes, negated.
    """
    camera, top, first, spans = view.camera, row * TILE, team * STRIP, team_reals(3 * STRIP)
    noise, adds, packs = frame_noise(counters), role == 0, role == ROLES - 1
    for k in range(0, min(STRIP, camera.width - first), LANES):
        x, near, far = first + k + lane(), broadcast(INFINITY), broadcast(0.0)
        if packs:
            reach = pack_readings(depth, camera, x, top, params.truncation, noise, readings)
            spans[2 * STRIP + k + lane()] = reach
        for y in range(TILE if adds else 0):
            pixel = first_pixel(camera) + min(top + y, camera.height - 1) * camera.width + x
            own = select(x < camera.width, depth[pixel], 0.0)
            near, far = min(select(own > 0.0, own, INFINITY), near), max(own, far)
        spans[k + lane()], spans[STRIP + k + lane()] = near, far
    sync_team()
    last = _Box(Cell(0, 0, 0), Cell(-1, -1, -1))
    for k in range(thread() // _SHARES * PATCH, min(STRIP, camera.width - first), THREADS * PATCH):
        left, nearest, deepest, cleared = first + k, INFINITY, 0.0, 0.0
        for column in range(k, k + PATCH):
            nearest = min(spans[column], nearest)
            deepest = max(spans[STRIP + column], deepest)
        if packs:
            for column in range(k, k + PATCH):
                cleared = max(spans[2 * STRIP + column], cleared)
            counters[COUNTERS + top // PATCH * _patches(camera.width) + left // PATCH] = -int(
                cleared + 1.0
            )
        side = PATCH if camera.fx >= 2.0 * deepest else PATCH // 2
        for corner in range(1 if side == PATCH else 4):
            tile, low = _Tile(left + side * (corner & 1), top + side * (corner >> 1), side), nearest
            if side < PATCH:
                low = _next_depth(depth, camera, tile, 0.0)
            while low <= deepest:
                high = min(deepest, low + _BOX_DEPTH)
                box = _box_of(view, params, tile, low, high)
                if not _holds(last, box):
                    last = box
                    if not _add_box(table, counters, view.base, box):
                        high = deepest
                low = _next_depth(depth, camera, tile, high) if high < deepest else INFINITY


def _box_of(view: Viewpoint, params: TsdfParams, tile: _Tile, near: float, far: float) -> _Box:
    """Return the blocks with a voxel within the truncation of a tile's depths."""
    camera, rows, half_width = view.camera, view.pose.rows, 0.5 * real(tile.width)
    x, y = real(tile.left) + half_width - 0.5, real(tile.top) + half_width - 0.5
    ray = matvec(rows, unproject(camera, x, y))
    a, b = half_width * reciprocal(camera.fx), half_width * reciprocal(camera.fy)
    fan = Vec3(
        abs(rows.u.x) * a + abs(rows.u.y) * b,
        abs(rows.v.x) * a + abs(rows.v.y) * b,
        abs(rows.w.x) * a + abs(rows.w.y) * b,
    )
    start, end = max(near - params.truncation, 0.0), far + params.truncation
    p, q = madd(view.pose.shift, ray, start), madd(view.pose.shift, ray, end)
    return _box_between(madd(lowest(p, q), fan, -end), madd(highest(p, q), fan, end), params.extent)


def _box_between(low: Vec3, high: Vec3, extent: Extent) -> _Box:
    """Return the blocks that have a voxel between two corners, and within the volume."""
    x0, x1 = _blocks_between(low.x, high.x, extent.low.x, extent.high.x)
    y0, y1 = _blocks_between(low.y, high.y, extent.low.y, extent.high.y)
    z0, z1 = _blocks_between(low.z, high.z, extent.low.z, extent.high.z)
    return _Box(Cell(x0, y0, z0), Cell(x1, y1, z1))


def _holds(outer: _Box, inner: _Box) -> bool:
    return _at_most(outer.low, inner.low) & _at_most(inner.high, outer.high)


def _at_most(a: Cell, b: Cell) -> bool:
    return (a.x <= b.x) & (a.y <= b.y) & (a.z <= b.z)


def _next_depth(depth: Floats32, camera: Pinhole, tile: _Tile, beyond: float) -> float:
    """Return the least of a tile's depths that are beyond a given one."""
    near, right = broadcast(INFINITY), min(tile.left + tile.width, camera.width) - 1
    for y in range(tile.top, min(tile.top + tile.width, camera.height)):
        row = first_pixel(camera) + y * camera.width
        for k in range(0, PATCH, THREAD_LANES):  # a fixed count, so that all are loaded at once
            x = tile.left + k + lane() if ON_CPU else tile.left + k
            own = depth[row + x]
            near = min(select((own > beyond) & (x <= right), own, INFINITY), near)
    return lane_min(near) if ON_CPU else near


def _add_box(table: Table, counters: Ints, base: Cell, box: _Box) -> bool:
    """Add this thread's share of a box's blocks, and return whether the table had room."""
    low, high = box.low, box.high
    x, y, z, has_room = low.x + (thread() & _SHARES - 1), low.y, low.z, _at_most(low, high)
    if not has_room:
        return True
    while has_room:
        while x > high.x:
            x, y = x - (high.x - low.x + 1), y + 1
            if y > high.y:
                y, z = low.y, z + 1
        if z > high.z:
            break
        has_room = insert(table, counters, key_of(Cell(base.x + x, base.y + y, base.z + z)))
        x += _SHARES
    return has_room


def _blocks_between(low: float, high: float, first: int, last: int) -> tuple[int, int]:
    return max(int(rint(low + _NEARLY_HALF)), first) >> 3, min(
        int(rint(high - _NEARLY_HALF)), last
    ) >> 3


@kernel(team=True)
def list_visible(team: int, table: Table, counters: Ints, view: Viewpoint, visible: Ints32) -> None:
    """List the blocks that are in view and not hidden, those that a frame sees through as well."""
    first, size = team * LANES, min(table.size + counters[ADDED], table.capacity)
    if first >= size:
        return
    number, seen = first + lane(), team_ints32(LANES)
    centre = block_centre(table, min(number, size - 1), view)
    is_near = (number > 0) & (number < size) & _is_in_frustum(view.camera, centre)
    is_plain = is_near & _reaches_centre(view.camera, centre, counters)
    seen[lane()], near = select(is_plain, 1, 0), ballot(is_near) - ballot(is_plain)
    near = near if ON_CPU else near & 1 << thread()
    while near:
        k, near = lowest_bit(near), near & near - 1
        seen[k] = int(is_in_view(view, shuffle(centre, k) if ON_CPU else centre, 1.0, counters))
    is_seen = seen[lane()] != 0
    if count_lanes(is_seen):
        pack_if(is_seen, visible, claim(counters, VISIBLE, count_lanes(is_seen)), number)


def _reaches_centre(camera: Pinhole, centre: Vec3, counters: Ints) -> bool:
    """Return whether a frame reaches a block's centre, which settles most blocks at one look."""
    is_seen, x, y = project(camera, centre)
    patch = COUNTERS + int32(y * (1 / PATCH)) * _patches(camera.width) + int32(x * (1 / PATCH))
    return is_seen & (real(int32(counters[patch])) < -max(centre.z - 3.0, 1.0))


def _is_in_frustum(camera: Pinhole, centre: Vec3) -> bool:
    """Return False only for a block that is wholly to one side of the image, by two pixels."""
    low, high = (
        unproject(camera, -2.0, -2.0),
        unproject(camera, real(camera.width + 1), real(camera.height + 1)),
    )
    is_across = _is_above(centre.x, centre.z, low.x) & _is_above(-centre.x, centre.z, -high.x)
    return (
        is_across & _is_above(centre.y, centre.z, low.y) & _is_above(-centre.y, centre.z, -high.y)
    )


def _is_above(x: float, z: float, slope: float) -> bool:
    return x - slope * z > -BLOCK_RADIUS * sqrt(1.0 + slope * slope)


def is_in_view(view: Viewpoint, centre: Vec3, unit: float, counters: Ints) -> bool:
    """Return whether a frame reaches into a block, of cells that are `unit` voxels wide."""
    camera, rows = view.camera, view.pose.rows
    depths = Vec3(rows.u.z, rows.v.z, rows.w.z)
    reach = _reach_along(depths)
    nearest = centre.z - reach
    if nearest > 1.0:
        x, y, widening = centre.x / centre.z, centre.y / centre.z, 1.0 / nearest
        wide = _reach_along(madd(Vec3(rows.u.x, rows.v.x, rows.w.x), depths, -x)) * widening
        high = _reach_along(madd(Vec3(rows.u.y, rows.v.y, rows.w.y), depths, -y)) * widening
        left, right = _patches_between(x - wide, x + wide, camera.fx, camera.cx, camera.width)
        top, bottom = _patches_between(y - high, y + high, camera.fy, camera.cy, camera.height)
    elif centre.z > -reach:
        left, right, top, bottom = patches_under(camera, centre, BLOCK_RADIUS, PATCH)
    else:
        return False
    needed = -max(int32(nearest * unit), 1)
    for row in range(top, bottom if left < right else top):
        first = COUNTERS + row * _patches(camera.width)
        for column in range(left, right, _AT_ONCE):
            deepest = 0
            for k in range(_AT_ONCE):
                deepest = min(counters[first + min(column + k, right - 1)], deepest)
            if deepest < needed:
                return True
    return False


def _reach_along(direction: Vec3) -> float:
    """Return how far a block's voxels extend from its centre, along a direction of the lattice."""
    return 0.5 * _SIDE * (abs(direction.x) + abs(direction.y) + abs(direction.z))


def _patches_between(
    low: float, high: float, focal: float, middle: float, pixels: int
) -> tuple[int, int]:
    """Return the range of patches that lie within a pixel of some rays."""
    a, b = (low * focal + middle - 0.5) * (1 / PATCH), (high * focal + middle + 1.5) * (1 / PATCH)
    end = real(_patches(pixels))
    return int(min(max(a, 0.0), end)), int(max(min(b + 1.0, end), 0.0))


def _patches(pixels: int) -> int:
    return (pixels + PATCH - 1) // PATCH
