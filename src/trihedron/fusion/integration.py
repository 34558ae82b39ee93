"""The kernels that fuse a frame, or another volume, into a field."""

from typing import NamedTuple

from ..geometry.bounds import INFINITY
from ..geometry.pinhole import Motion, Pinhole, carried, pixel_of
from ..geometry.vectors import Vec3, add, scale, step, sub
from ..runtime.kernel import kernel
from ..runtime.lang import (
    LANES,
    ON_CPU,
    Bytes,
    Floats32,
    Ints,
    Ints32,
    any_lane,
    lane,
    real,
    reciprocal,
    select,
    store_if,
    thread_ints,
)
from ..spatial.hashing import Cell, cell_of, number_of
from .field import (
    VOXELS,
    Field,
    Rules,
    Viewpoint,
    first_voxel,
    in_camera,
    packed,
    unpacked,
    vector_of,
)
from .readings import unpacked_reading

_PASSING_WEIGHT = 1 / 64
"""The weight of seeing past an empty voxel, which says little of how near a surface is."""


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
    depth, facing = unpacked_reading(reading)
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
