"""The kernels that fuse a frame, or another volume, into a field."""

from typing import NamedTuple

from ..geometry.bounds import INFINITY
from ..geometry.pinhole import Motion, Pinhole, carried, patches_under, pixel_of, ray_at
from ..geometry.vectors import Vec3, add, dot, highest, lowest, project, scale, step, sub
from ..runtime.kernel import kernel
from ..runtime.lang import (
    LANES,
    ON_CPU,
    Bytes,
    Floats32,
    Ints,
    Ints32,
    any_lane,
    atomic_add,
    atomic_min,
    claim,
    count_lanes,
    lane,
    real,
    reciprocal,
    rint,
    select,
    sqrt,
    store_if,
    thread_ints,
)
from ..spatial.hashing import ADDED, Cell, Table, cell_of, insert, key_of, number_of
from .field import (
    BLOCK_RADIUS,
    VOXELS,
    Field,
    Viewpoint,
    block_centre,
    first_voxel,
    in_camera,
    packed,
    unpacked,
    vector_of,
)

VISIBLE, READINGS, PLAUSIBLE, USED, COUNTERS = range(2, 7)
"""The counters that follow the table's own."""
TILE, PATCH = 4, 16
"""In pixels, the side of the square for which a thread adds blocks, and of one that hides them."""

SPAN = 2
"""The pixels over which a surface's slope is measured."""

_NO_READING = 65535.0
_STEPS = 2.0**14
_LEAST_FACING = 0.05
_PASSING_WEIGHT = 1 / 64
"""The weight of seeing past an empty voxel, which says little of how near a surface is."""


class Depths(NamedTuple):
    """A depth image as it was given, the voxels in its unit, and the range to use, in voxels."""

    values: Floats32
    mask: Bytes
    masked: int
    unit: float
    near: float
    far: float


class Extent(NamedTuple):
    """The first and last voxels of the volume."""

    low: Cell
    high: Cell


class Rules(NamedTuple):
    truncation: float
    max_weight: float
    extent: Extent


def _is_within(extent: Extent, point: Vec3, margin: float) -> bool:
    gap = highest(sub(vector_of(extent.low), point), sub(point, vector_of(extent.high)))
    return (gap.x <= margin) & (gap.y <= margin) & (gap.z <= margin)


@kernel(team=True)
def clean_depth(
    y: int, depths: Depths, view: Viewpoint, rules: Rules, counters: Ints, out: Floats32
) -> None:
    """Write a row's depths in voxels, with 0 for those not to use, and count them."""
    width, readings, plausible, used = view.camera.width, 0, 0, 0
    for first in range(0, width, LANES):
        x = first + lane()
        if first + LANES <= width:
            given = depths.values[y * width + x]
        else:
            given = select(x < width, depths.values[y * width + min(x, width - 1)], 0.0)
        is_reading = (given > 0.0) & (given < INFINITY) & (given != _NO_READING)
        if depths.masked:
            is_reading &= depths.mask[y * width + min(x, width - 1)] != 0
        depth = given * depths.unit
        in_range = is_reading & (depth >= depths.near) & (depth <= depths.far)
        store_if(x < width, out, y * width + x, select(in_range, depth, 0.0))
        point = carried(view.pose, scale(ray_at(view.camera, real(x), real(y)), depth))
        readings += count_lanes(is_reading)
        plausible += count_lanes(
            is_reading & (depth > 0.2 * depths.near) & (depth < 20.0 * depths.far)
        )
        used += count_lanes(in_range & _is_within(rules.extent, point, rules.truncation))
    claim(counters, READINGS, readings)
    claim(counters, PLAUSIBLE, plausible)
    claim(counters, USED, used)


@kernel(rank=2, team=True)
def pack_readings(y: int, team: int, depth: Floats32, camera: Pinhole, out: Ints) -> None:
    """Write each pixel's depth and facing as one number, so that a voxel needs only one load.

    The facing is how far from its surface a point is, for each unit of depth that it is in front.
    It is negative beside the outline of something nearer, which the pixel may cover in part.
    `depth` can be read for `SPAN` rows and a team before and after itself.
    """
    x, width = team * LANES + lane(), camera.width
    pixel = y * width + x
    own, ray = depth[pixel], ray_at(camera, real(x), real(y))
    left, right = (
        select(x >= SPAN, depth[pixel - SPAN], 0.0),
        select(x < width - SPAN, depth[pixel + SPAN], 0.0),
    )
    above, below = (
        select(y >= SPAN, depth[pixel - SPAN * width], 0.0),
        select(y < camera.height - SPAN, depth[pixel + SPAN * width], 0.0),
    )
    across, down = _gentler(left, own, right) * camera.fx, _gentler(above, own, below) * camera.fy
    normal = Vec3(across, down, own + across * ray.x + down * ray.y)
    facing = max(own * reciprocal(sqrt(dot(normal, normal))), _LEAST_FACING)
    hidden = _hides(left, own) | _hides(right, own) | _hides(above, own) | _hides(below, own)
    facing = rint((select(hidden, -facing, facing) + 1.0) * _STEPS)
    store_if(x < width, out, pixel, int(own * _STEPS) << 16 | int(facing))
    if y == 0:
        out[width * camera.height] = 0


def _hides(other: float, own: float) -> bool:
    return (other > 0.0) & (other < 0.9 * own)


def _gentler(before: float, own: float, after: float) -> float:
    """Return the smaller of two slopes: the larger may be the step to another surface."""
    first, second = (
        select(before > 0.0, own - before, INFINITY),
        select(after > 0.0, after - own, INFINITY),
    )
    slope = select(abs(first) < abs(second), first, second)
    return select(slope < INFINITY, slope * (1 / SPAN), 0.0)


@kernel(rank=2)
def add_blocks(
    row: int,
    column: int,
    table: Table,
    counters: Ints,
    depth: Floats32,
    view: Viewpoint,
    rules: Rules,
    horizon: Ints32,
) -> None:
    """Add every block that has a voxel within the truncation of a tile's depths.

    `horizon` gets each patch's greatest depth, negated.
    """
    camera, rows, left, top = view.camera, view.pose.rows, column * TILE, row * TILE
    ray = project(rows, ray_at(camera, real(left) + (TILE - 1) / 2, real(top) + (TILE - 1) / 2))
    a, b = TILE / 2 / camera.fx, TILE / 2 / camera.fy
    fan = Vec3(
        abs(rows.u.x) * a + abs(rows.u.y) * b,
        abs(rows.v.x) * a + abs(rows.v.y) * b,
        abs(rows.w.x) * a + abs(rows.w.y) * b,
    )
    done, deepest, patch = 0.0, INFINITY, top // PATCH * _patches(camera.width) + left // PATCH
    while done < deepest:
        # Depths that are close together share a box, and those across an edge get their own.
        near, deepest = _span(depth, camera, left, top, done)
        done = min(deepest, near + 8.0)
        if -int(deepest + 1.0) < horizon[patch]:
            atomic_min(horizon, patch, -int(deepest + 1.0))
        if deepest > 0.0:
            start, end = max(near - rules.truncation, 0.0), done + rules.truncation
            p, q = step(view.pose.shift, ray, start), step(view.pose.shift, ray, end)
            low, high = step(lowest(p, q), fan, -end), step(highest(p, q), fan, end)
            if not _add_box(table, counters, view.base, rules.extent, low, high):
                done = INFINITY


def _span(
    depth: Floats32, camera: Pinhole, left: int, top: int, beyond: float
) -> tuple[float, float]:
    near, far = INFINITY, 0.0
    for y in range(TILE):
        row = min(top + y, camera.height - 1) * camera.width
        for x in range(TILE):
            own = depth[row + min(left + x, camera.width - 1)]
            near, far = min(select(own > beyond, own, INFINITY), near), max(own, far)
    return near, far


def _add_box(
    table: Table, counters: Ints, base: Cell, extent: Extent, low: Vec3, high: Vec3
) -> bool:
    x0, x1 = _blocks_between(low.x, high.x, extent.low.x, extent.high.x)
    y0, y1 = _blocks_between(low.y, high.y, extent.low.y, extent.high.y)
    z, z1 = _blocks_between(low.z, high.z, extent.low.z, extent.high.z)
    x, y, has_room = x0, y0, True
    while has_room & (x <= x1) & (y <= y1) & (z <= z1):
        has_room = insert(table, counters, key_of(Cell(base.x + x, base.y + y, base.z + z)))
        x += 1
        if x > x1:
            x, y = x0, y + 1
            if y > y1:
                y, z = y0, z + 1
    return has_room


def _blocks_between(low: float, high: float, first: int, last: int) -> tuple[int, int]:
    return max(int(rint(low + 0.49)), first) >> 3, min(int(rint(high - 0.49)), last) >> 3


@kernel()
def list_visible(
    index: int,
    table: Table,
    counters: Ints,
    view: Viewpoint,
    rules: Rules,
    horizon: Ints32,
    visible: Ints32,
) -> None:
    """List the blocks that are in view and not hidden, those that a frame sees through as well."""
    if 0 < index < table.size + counters[ADDED]:
        centre, deepest = block_centre(table, index, view), 0
        left, right, top, bottom = patches_under(view.camera, centre, BLOCK_RADIUS, PATCH)
        for row in range(top, bottom):
            for column in range(left, right):
                deepest = max(-horizon[row * _patches(view.camera.width) + column], deepest)
        if (deepest > 1) & (centre.z - BLOCK_RADIUS < real(deepest) + 2.0 * rules.truncation):
            visible[atomic_add(counters, VISIBLE, 1)] = index


def _patches(pixels: int) -> int:
    return (pixels + PATCH - 1) // PATCH


def _voxels_from(view: Viewpoint, first: Cell) -> tuple[Vec3, Vec3]:
    """Return a block's first voxels, one to a lane, in the lattice and in the camera's frame."""
    own = Vec3(real(first.x + (lane() & 7)), real(first.y + (lane() >> 3)), real(first.z))
    return own, in_camera(view, own)


def _voxels_at(view: Viewpoint, start: Vec3, k: int) -> Vec3:
    return step(step(start, view.pose.rows.v, real(k >> 3 & 7)), view.pose.rows.w, real(k >> 6))


def _pixels_at(view: Viewpoint, start: Vec3, k: int) -> int:
    """Return the pixels of the voxels from `k` on. The one past the last has no reading."""
    camera = view.camera
    seen, x, y = pixel_of(camera, _voxels_at(view, start, k))
    return select(seen, int(y) * camera.width + int(x), camera.width * camera.height)


def _fetch(view: Viewpoint, readings: Ints, start: Vec3, fetched: Ints) -> None:
    """On the CPU, load all a block's readings one by one: that is faster than gathering lanes."""
    if ON_CPU:
        for k in range(0, VOXELS, LANES):
            fetched[k + lane()] = _pixels_at(view, start, k)
        for k in range(VOXELS):
            fetched[k] = readings[fetched[k]]


def _in_front(
    view: Viewpoint, readings: Ints, fetched: Ints, start: Vec3, k: int
) -> tuple[Vec3, float, float]:
    """Return the voxels from `k` on, their pixels' facing, and their depth in front or -inf."""
    point = _voxels_at(view, start, k)
    reading = fetched[k + lane()] if ON_CPU else readings[_pixels_at(view, start, k)]
    depth, facing = real(reading >> 16) * (1 / _STEPS), real(reading & 0xFFFF) * (1 / _STEPS) - 1.0
    return point, facing, select(depth > 0.0, depth - point.z, -INFINITY)


@kernel(team=True)
def fuse_block(
    index: int,
    field: Field,
    visible: Ints32,
    readings: Ints,
    view: Viewpoint,
    rules: Rules,
) -> None:
    number, limit = int(visible[index]), rules.truncation
    own, start = _voxels_from(view, first_voxel(field.table, number, view.base))
    room = sub(vector_of(rules.extent.high), own)
    fetched = thread_ints(VOXELS)
    _fetch(view, readings, start, fetched)
    for k in range(0, VOXELS, LANES):
        _, facing, ahead = _in_front(view, readings, fetched, start, k)
        inside = (room.x >= 0.0) & (room.y >= real(k >> 3 & 7)) & (room.z >= real(k >> 6))
        wanted = inside & (ahead >= -2.0 * limit)
        if any_lane(wanted):
            voxel = number * VOXELS + k + lane()
            new, weight = min(max(ahead * abs(facing), -limit), limit), field.weights[voxel]
            # Behind a slanted surface the band is longer, to be as thick as a cube of voxels.
            wanted &= ((ahead >= -limit) | (new >= -1.8)) & ((new < limit) | (facing > 0.0))
            old = select(weight > 0.0, field.distances[voxel], new)
            passing = max(select(old < 0.0, min(weight * weight, 1.0), 0.0), _PASSING_WEIGHT)
            added = select(new < limit, min(2.0 * facing * facing, 1.0), passing)
            store_if(
                wanted,
                field.distances,
                voxel,
                old + (new - old) * added * reciprocal(weight + added),
            )
            store_if(wanted, field.weights, voxel, min(weight + added, rules.max_weight))


class Picture(NamedTuple):
    """A colour image, its camera, and the motion to that from the depth camera."""

    values: Bytes
    channels: int
    camera: Pinhole
    pose: Motion


@kernel(team=True)
def paint_block(
    index: int,
    field: Field,
    visible: Ints32,
    readings: Ints,
    view: Viewpoint,
    rules: Rules,
    picture: Picture,
) -> None:
    number, values = int(visible[index]), picture.values
    start = _voxels_from(view, first_voxel(field.table, number, view.base))[1]
    fetched = thread_ints(VOXELS)
    _fetch(view, readings, start, fetched)
    for k in range(0, VOXELS, LANES):
        point, _, ahead = _in_front(view, readings, fetched, start, k)
        near = abs(ahead) <= rules.truncation
        if any_lane(near):
            # The colour is that of the surface point which the voxel's own pixel shows.
            surface = scale(point, (point.z + ahead) / point.z)
            seen, x, y = pixel_of(picture.camera, carried(picture.pose, surface))
            pixel = (int(y) * picture.camera.width + int(x)) * picture.channels
            red, green, blue = int(values[pixel]), int(values[pixel + 1]), int(values[pixel + 2])
            new, voxel = (
                vector_of(Cell(red & 255, green & 255, blue & 255)),
                number * VOXELS + k + lane(),
            )
            old, weight = unpacked(field.colors[voxel])
            mean = step(old, sub(new, old), 1.0 / (weight + 1.0))
            store_if(
                near & seen, field.colors, voxel, packed(mean, min(weight + 1.0, rules.max_weight))
            )


class Blocks(NamedTuple):
    """Blocks from elsewhere. `colors` is read only if they are `colored`."""

    keys: Ints
    distances: Floats32
    weights: Floats32
    colors: Ints
    colored: int


@kernel(team=True)
def merge_block(index: int, field: Field, other: Blocks, max_weight: float) -> None:
    number = number_of(field.table, cell_of(other.keys[index]))
    for k in range(0, VOXELS, LANES):
        voxel, source = number * VOXELS + k + lane(), index * VOXELS + k + lane()
        weight, added, new = field.weights[voxel], other.weights[source], other.distances[source]
        old = select(weight > 0.0, field.distances[voxel], new)
        store_if(
            added > 0.0, field.distances, voxel, old + (new - old) * (added / (weight + added))
        )
        store_if(added > 0.0, field.weights, voxel, min(weight + added, max_weight))
        if other.colored:
            own, weight = unpacked(field.colors[voxel])
            theirs, added = unpacked(other.colors[source])
            mean = add(own, scale(sub(theirs, own), added / max(weight + added, 1.0)))
            field.colors[voxel] = packed(mean, min(weight + added, max_weight))
