"""Fusing an unordered cloud of ranges, ray by ray.

As in VDBFusion (Vizzo and others, "VDBFusion: flexible and efficient TSDF integration of range
sensor data", 2022), each voxel on a ray and near its end takes its distance from that end. Rays add
these up as integers, so that their order does not matter, and each voxel then takes their mean.
"""

import math
from typing import NamedTuple

from ...geometry.bounds import INFINITY
from ...geometry.vectors import Vec3, dot, madd, matvec, read, scale, sub
from ...runtime.arrays import Array
from ...runtime.exclusion import Uninterrupted
from ...runtime.kernel import Kernel, kernel
from ...runtime.lang import (
    LANES,
    ON_CPU,
    THREAD_LANES,
    THREADS,
    TINY,
    Bytes,
    Floats32,
    Ints,
    append_if,
    atomic_add,
    atomic_try_replace,
    ballot,
    broadcast,
    count_lanes,
    int32,
    lane,
    load_fresh,
    lowest_bit,
    own_slot,
    pack_if,
    per_target,
    prefetch,
    real,
    rint,
    select,
    sqrt,
    sync_team,
    team_ints32,
    thread,
    thread_ints,
    value_on,
)
from ...spatial.voxel_hash import Cell, Table, enter_cell, insert, key_of, number_at
from .counters import PLAUSIBLE, READINGS, TOTALS, USED
from .depth import TOO_FAR, TOO_NEAR
from .field import VOXELS, Extent, Field, TsdfParams, Viewpoint, block_at, vector_of, within_block
from .free_space import CLEARANCE, WORDS, FreeBits
from .grid import VoxelGrid
from .integrate import add_distance, distance_weight, passing_weight, weight_kept
from .lattice import Matrix

_DEVIATION = 0.5
"""In voxels, the error of taking a distance along a ray that passes beside a voxel's centre."""
_CARVING_RADIUS = 0.35
"""A ray carves only the voxels whose centres it passes this close to: a ray that skims the ground
runs through the top of many a solid voxel."""
_CARVED_SHARE = 0.85
"""The part of its length that a ray carves. If a sensor's height above the ground is out by a
tenth, the last tenth of each ray to the ground runs under it."""
_WEIGHT_STEPS, _BATCH = 4096.0, 2**19 - 1
"""The steps in a weight of 1, and the most rays whose sum of them fits in 31 bits."""
_WEIGHT_BITS, _VOXEL_BITS = 13, 36
_VOXEL_MASK = (1 << _VOXEL_BITS) - 1
_AHEAD = 24
"""How many voxels early the CPU asks for one's memory."""
_COUNTED_TOGETHER = per_target(cpu=64, cuda=4)
"""The rays that share one addition to the counters."""


class Scan(NamedTuple):
    """Points in the sensor's frame, the voxels in their unit, and the range to use, in voxels."""

    points: Floats32
    size: int
    unit: float
    near: float
    far: float
    viewpoint: Viewpoint
    params: TsdfParams


class _Walk(NamedTuple):
    """The cell that a ray is in, how far along it came in, and where it crosses the next faces."""

    cell: Cell
    entry: float
    exits: Vec3


def _ray(scan: Scan, index: int) -> tuple[Vec3, float]:
    """Return a ray's direction in the lattice, and its length, which is 0 for no reading."""
    point = scale(read(scan.points, 3 * index), scan.unit)
    length = sqrt(dot(point, point))
    length = select(length < INFINITY, length, 0.0)
    return matvec(scan.viewpoint.pose.rows, scale(point, 1.0 / max(length, TINY))), length


def _start(scan: Scan, direction: Vec3, along: float, bits: int) -> _Walk:
    """Start a walk through cells that are `1 << bits` voxels wide.

    It is that of Amanatides and Woo, "A fast voxel traversal algorithm for ray tracing", 1987.
    """
    point = madd(scan.viewpoint.pose.shift, direction, along)
    odd = _odd_start(scan, bits)
    x, exit_x = _first_face(point.x + odd.x, direction.x, bits)
    y, exit_y = _first_face(point.y + odd.y, direction.y, bits)
    z, exit_z = _first_face(point.z + odd.z, direction.z, bits)
    return _Walk(Cell(x, y, z), along, Vec3(along + exit_x, along + exit_y, along + exit_z))


def _odd_start(scan: Scan, bits: int) -> Vec3:
    """Return where the base block starts in its chunk, for walks through free space, or zeros."""
    base, is_free_space = scan.viewpoint.base, int((bits == 1) | (bits == 4))
    return scale(vector_of(Cell(base.x & 1, base.y & 1, base.z & 1)), real(8 * is_free_space))


def _first_face(x: float, direction: float, bits: int) -> tuple[int, float]:
    cell = int(rint(x)) >> bits
    face = real(cell + int(direction > 0.0) << bits) - 0.5
    return cell, select(abs(direction) > TINY, (face - x) / direction, INFINITY)


def _step(walk: _Walk, direction: Vec3, bits: int) -> _Walk:
    cell, exits, side = walk.cell, walk.exits, real(1 << bits)
    entry = min(exits.x, min(exits.y, exits.z))
    is_x = exits.x == entry
    is_y = (exits.y == entry) & (exits.x != entry)
    is_z = (exits.y != entry) & (exits.x != entry)
    x, exit_x = _cross(is_x, cell.x, exits.x, direction.x, side)
    y, exit_y = _cross(is_y, cell.y, exits.y, direction.y, side)
    z, exit_z = _cross(is_z, cell.z, exits.z, direction.z, side)
    return _Walk(Cell(x, y, z), entry, Vec3(exit_x, exit_y, exit_z))


def _cross(
    wanted: bool, cell: int, face: float, direction: float, side: float
) -> tuple[int, float]:
    after = cell + select(direction > 0.0, 1, -1)
    return select(wanted, after, cell), select(wanted, face + side / abs(direction), face)


def _overlaps(extent: Extent, low: Cell, size: int) -> bool:
    """Return whether a cube of voxels has any within the volume."""
    first, last = extent.low, extent.high
    reaches = (low.x + size > first.x) & (low.y + size > first.y) & (low.z + size > first.z)
    return reaches & (low.x <= last.x) & (low.y <= last.y) & (low.z <= last.z)


def _is_used(scan: Scan, length: float) -> bool:
    return (length > 0.0) & (length >= scan.near) & (length <= scan.far)


@kernel()
def add_scan_blocks(group: int, table: Table, counters: Ints, scan: Scan) -> None:
    """Add the blocks that some rays cross within the truncation of their ends, and count them."""
    base, limit, readings, plausible, used = scan.viewpoint.base, scan.params.truncation, 0, 0, 0
    for index in range(group * _COUNTED_TOGETHER, min((group + 1) * _COUNTED_TOGETHER, scan.size)):
        direction, length = _ray(scan, index)
        readings += int(length > 0.0)
        plausible += int((length > TOO_NEAR * scan.near) & (length < TOO_FAR * scan.far))
        if _is_used(scan, length):
            walk, is_inside = _start(scan, direction, max(length - limit, 0.0), 3), False
            while walk.entry < length + limit:
                x, y, z = walk.cell.x, walk.cell.y, walk.cell.z
                if _overlaps(scan.params.extent, Cell(x << 3, y << 3, z << 3), 8):
                    insert(table, counters, key_of(Cell(base.x + x, base.y + y, base.z + z)))
                    is_inside = True
                walk = _step(walk, direction, 3)
            used += int(is_inside)
    atomic_add(counters, READINGS, readings)
    atomic_add(counters, PLAUSIBLE, plausible)
    atomic_add(counters, USED, used)


def _block_of(table: Table, base: Cell, cell: Cell, last: Cell, number: int) -> int:
    """Return the number of a voxel's block, given that of the last voxel's, or -1."""
    is_new = ((cell.x ^ last.x) | (cell.y ^ last.y) | (cell.z ^ last.z)) >> 3 != 0
    return block_at(table, base, cell.x, cell.y, cell.z) if is_new | (number < 0) else number


class Sums(NamedTuple):
    """For each voxel, its weighted distances in the high half and its weights in the low.

    Each team has `room` places in `reached`: the number of voxels that its rays were the first to
    reach, and then those voxels.
    """

    totals: Ints
    reached: Ints
    room: int


@kernel(team=True)
def sum_rays(team: int, table: Table, scan: Scan, sums: Sums) -> None:
    """Add some rays' distances to the totals of the voxels near their ends."""
    first, reached = team * sums.room + 1, sums.reached
    end = _list_crossings(team, table, scan, reached, first, first + sums.room - 1 - LANES)
    sync_team()
    for k in range(first + thread(), end, THREADS):
        if ON_CPU:  # an atomic addition waits for its memory
            prefetch(sums.totals, reached[min(k + _AHEAD, end - 1)] & _VOXEL_MASK)
        voxel, both = reached[k] & _VOXEL_MASK, reached[k] >> _VOXEL_BITS
        both = (both >> _WEIGHT_BITS << 32) + (both & (1 << _WEIGHT_BITS) - 1)
        reached[k] = voxel * int(atomic_add(sums.totals, voxel, both) == 0)
    listed = first
    for k in range(first, end, LANES):
        sync_team()
        voxels = reached[k + lane()]
        is_own = (k + lane() < end) & (voxels != 0)
        pack_if(is_own, reached, listed, voxels)
        listed += count_lanes(is_own)
    reached[first - 1] = listed - first


def _list_crossings(team: int, table: Table, scan: Scan, out: Ints, first: int, last: int) -> int:
    """List each voxel that a lane's ray crosses, under its distance and weight. Return the end."""
    index, limit, view = team * LANES + lane(), scan.params.truncation, scan.viewpoint
    direction, length = _ray(scan, min(index, scan.size - 1))
    is_walking, end = (index < scan.size) & _is_used(scan, length), first
    walk = _start(scan, direction, max(length - limit, 0.0), 0)
    blocks, keys, known = team_ints32(LANES), thread_ints(THREAD_LANES), broadcast(-1)
    blocks[lane()] = 0
    while (count_lanes(is_walking) > 0) & (end <= last):
        x, y, z = walk.cell.x, walk.cell.y, walk.cell.z
        key = key_of(Cell(view.base.x + (x >> 3), view.base.y + (y >> 3), view.base.z + (z >> 3)))
        keys[own_slot(0)], entering, known = key, ballot(is_walking & (key != known)), key
        entering = entering if ON_CPU else entering & 1 << thread()
        while entering:
            k, entering = lowest_bit(entering), entering & entering - 1
            blocks[k] = number_at(table, keys[k if ON_CPU else 0])
        block = int(blocks[lane()])
        distance = length - dot(sub(vector_of(walk.cell), view.pose.shift), direction)
        is_near = is_walking & (block > 0) & (abs(distance) < limit)
        is_near &= _overlaps(scan.params.extent, walk.cell, 1)
        weight = max(rint(distance_weight(distance, _DEVIATION) * _WEIGHT_STEPS), 1.0)
        both = int(int32(rint(weight * distance * (1.0 / limit)))) << _WEIGHT_BITS | int(
            int32(weight)
        )
        append_if(is_near, out, end, both << _VOXEL_BITS | block * VOXELS + within_block(x, y, z))
        end, walk = end + count_lanes(is_near), _step(walk, direction, 0)
        is_walking &= walk.entry < length + limit
    return end


@kernel(team=True)
def fuse_sums(team: int, field: Field, params: TsdfParams, sums: Sums) -> None:
    """Fuse the totals of the voxels that a team listed, and zero them. A scan weighs at most 1."""
    first = team * sums.room + 1
    end = first + sums.reached[first - 1]
    for k in range(first + thread(), end, THREADS):
        if ON_CPU:
            ahead = sums.reached[min(k + _AHEAD, end - 1)]
            prefetch(sums.totals, ahead)
            prefetch(field.distances, ahead)
            prefetch(field.weights, ahead)
        voxel = sums.reached[k]
        total, sums.totals[voxel] = sums.totals[voxel], 0
        weight = real(total & 0xFFFFFFFF)
        new = real(total >> 32) * params.truncation / weight
        kept = weight_kept(field, params, voxel, new, _DEVIATION)
        add_distance(field, params, voxel, True, new, min(weight * (1 / _WEIGHT_STEPS), 1.0), kept)


@kernel()
def carve_ray(index: int, field: Field, scan: Scan, stamps: Bytes, stamp: int) -> None:
    """Fade the solid voxels that a ray passes through. A stamp lets only one ray do it to each."""
    direction, length = _ray(scan, index)
    params, view = scan.params, scan.viewpoint
    end = min(length * _CARVED_SHARE - params.truncation, scan.far) if length >= scan.near else 0.0
    blocks = _start(scan, direction, 0.0, 3)
    while blocks.entry < end:
        own, following = blocks.cell, _step(blocks, direction, 3)
        block = block_at(field.table, view.base, own.x << 3, own.y << 3, own.z << 3)
        walk = _start(scan, direction, blocks.entry, 0) if block else following
        while walk.entry < min(following.entry, end):
            cell = walk.cell
            voxel = block * VOXELS + within_block(cell.x, cell.y, cell.z)
            is_own = (cell.x >> 3 == own.x) & (cell.y >> 3 == own.y) & (cell.z >> 3 == own.z)
            if is_own & (field.distances[voxel] < 0.0):
                offset = sub(vector_of(cell), view.pose.shift)
                aside = madd(offset, direction, -dot(offset, direction))
                if dot(aside, aside) < _CARVING_RADIUS * _CARVING_RADIUS:
                    _carve_once(field, params, stamps, voxel, stamp)
            walk = _step(walk, direction, 0)
        blocks = following


def _carve_once(field: Field, params: TsdfParams, stamps: Bytes, voxel: int, stamp: int) -> None:
    held = int(load_fresh(stamps, voxel))
    while held != stamp:
        if atomic_try_replace(stamps, voxel, held, stamp):
            add_distance(
                field, params, voxel, True, params.truncation, passing_weight(field, voxel), 1.0
            )
        held = int(load_fresh(stamps, voxel))


def _free_length(scan: Scan, length: float) -> float:
    return min(length - CLEARANCE, scan.far) if length >= scan.near else 0.0


@kernel()
def add_ray_chunks(index: int, table: Table, counters: Ints, scan: Scan) -> None:
    """Add the chunks of free space that a ray crosses."""
    direction, length = _ray(scan, index)
    walk = _start(scan, direction, 0.0, 4)
    end = _free_length(scan, length)
    base = scan.viewpoint.base
    while walk.entry < end:
        x = (base.x >> 1) + walk.cell.x
        y = (base.y >> 1) + walk.cell.y
        z = (base.z >> 1) + walk.cell.z
        first = Cell(2 * x - base.x << 3, 2 * y - base.y << 3, 2 * z - base.z << 3)
        if _overlaps(scan.params.extent, first, 16):
            insert(table, counters, key_of(Cell(x, y, z)))
        walk = _step(walk, direction, 4)


@kernel()
def mark_ray_cells(index: int, free: FreeBits, scan: Scan) -> None:
    """Set the bits of the cells of free space that a ray crosses and leaves again."""
    direction, length = _ray(scan, index)
    walk = _start(scan, direction, 0.0, 1)
    end = _free_length(scan, length)
    own = scan.viewpoint.base
    base, last, chunk = Cell(own.x >> 1, own.y >> 1, own.z >> 1), walk.cell, -1
    while min(walk.exits.x, min(walk.exits.y, walk.exits.z)) < end:
        cell = walk.cell
        chunk, last = _block_of(free.table, base, cell, last, chunk), cell
        word, bit = WORDS * chunk + (cell.z & 7), 1 << within_block(cell.x, cell.y, 0)
        held = free.words[word]
        while (chunk > 0) & (held & bit == 0):
            held = (
                bit
                if atomic_try_replace(free.words, word, held, held | bit)
                else load_fresh(free.words, word)
            )
        walk = _step(walk, direction, 1)


def fuse_scan(grid: VoxelGrid, points: Array, world_from_sensor: Matrix, carves: bool) -> int:
    """Fuse contiguous float32 points whole or not at all, and return how many were used."""
    store, place, free = grid.store, grid.store.place, grid.store.free
    kernels: list[Kernel[...]] = [
        add_scan_blocks,
        sum_rays,
        fuse_sums,
        enter_cell,
        *[carve_ray] * carves,
    ]
    for each in kernels + [add_ray_chunks, mark_ray_cells] * (free is not None):
        each.program(place, "float32")  # while Ctrl-C still works
    view, (near, far) = grid.viewpoint_at(world_from_sensor), grid.depth_range()
    scan = Scan(points, len(points), 1 / grid.lattice.voxel, near, far, view, grid.params(view))
    each_ray = (len(points),)
    groups = (-(-len(points) // value_on(place.target, _COUNTED_TOGETHER)),)
    with Uninterrupted():
        add = add_scan_blocks.on(place, "float32", groups, cost_ns=4000.0)
        attempt = store.table.counting(lambda table, counters: add(table, counters, scan), TOTALS)
        counts = store.extend(attempt, False)
        if counts[READINGS] and not counts[PLAUSIBLE] and not grid.blocks:
            raise ValueError(
                f"points must be in metres from the sensor, but all are far outside the range of "
                f"{grid.min_depth:g} to {grid.max_depth:g} m"
            )
        if free:
            add_chunks = add_ray_chunks.on(place, "float32", each_ray, cost_ns=200.0)
            free.extend(lambda table, counters: add_chunks(table, counters, scan))
        # A ray crosses at most the root of 3 faces for each voxel of its length.
        lanes, shape = value_on(place.target, LANES), (store.rows, VOXELS)
        room = 1 + lanes * (math.ceil(2 * math.sqrt(3) * scan.params.truncation) + 5)
        reached = place.empty((-(-min(len(points), _BATCH) // lanes), room), "int64")
        sums = Sums(store.scratch("sums", shape, "int64"), reached, room)
        if carves:
            stamps, store.stamp = store.scratch("stamps", shape, "uint8"), store.stamp % 255 + 1
            if store.stamp == 1:
                stamps[...] = 0
            carve = carve_ray.on(place, "float32", each_ray, cost_ns=800.0)
            carve(store.field(), scan, stamps, store.stamp)
        for first in range(0, len(points), _BATCH):
            batch = points[first : first + _BATCH]
            teams, part = (-(-len(batch) // lanes),), scan._replace(points=batch, size=len(batch))
            sum_rays.on(place, "float32", teams, cost_ns=3000.0)(store.table.table(), part, sums)
            fuse_sums.on(place, "float32", teams, cost_ns=1000.0)(store.field(), scan.params, sums)
        if free:
            mark_ray_cells.on(place, "float32", each_ray, cost_ns=800.0)(free.bits(), scan)
        grid.is_placed, grid.readings = True, grid.readings + counts[READINGS]
    return counts[USED]
