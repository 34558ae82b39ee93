"""The kernels that fuse a frame, or another volume, into a field."""

from typing import NamedTuple

from ...geometry.bounds import INFINITY
from ...geometry.pinhole import Pinhole, Rigid, project, transform_point
from ...geometry.vectors import Vec3, add, madd, scale, sub
from ...runtime.kernel import kernel
from ...runtime.lang import (
    LANES,
    ON_CPU,
    Bytes,
    Floats32,
    Ints,
    Ints32,
    any_lane,
    lane,
    per_target,
    prefetch,
    real,
    reciprocal,
    select,
    store_if,
    team_ints32,
)
from ...spatial.voxel_hash import ADDED, OVERFLOWED, Cell, cell_of, number_of
from .counters import VISIBLE
from .depth import (
    CUBE_DIAGONAL,
    Reading,
    Readings,
    bordered,
    bordered_pixel,
    frame_noise,
    unpacked_reading,
)
from .field import (
    VOXELS,
    Field,
    TsdfParams,
    Viewpoint,
    first_voxel,
    in_camera,
    packed,
    unpacked,
    vector_of,
)

PASSING_WEIGHT = 1 / 64
"""The weight of seeing past an empty voxel, which says little of how near a surface is."""


_HALF_WEIGHT_DISTANCE, _NOISE_DEVIATIONS = 0.8, 1.5
"""The weight is halved this many voxels from a surface, and this many deviations of noise more."""
_LEAST_FRONT_WEIGHT = 0.125
"""Space in front of a surface was seen to be empty, and must outweigh a stray reading."""
MOST_WEIGHT = 2.0**24
"""Past this, adding 1 to a float32 changes nothing. A volume with no lower cap forgets nothing."""
_NEW_SURFACE = 1.5
"""In voxels, how near a reading must be to a voxel to show that something has come there."""
_NEW_GAP, _NEW_DEVIATIONS = 2.0, 3.0
"""How much emptier the voxel must have been: these voxels, and these deviations of noise."""
_NEW_MARGIN = 0.5
"""In voxels. A thin plate seen from its other side is never this much nearer than was thought."""
_FORGETTING = 0.15
"""The part of its weight that the voxel then keeps."""
_LEAST_THICKNESS = 1.0
"""In voxels of depth, how thick any surface is taken to be: a thinner one could fall between."""
_ROWS = per_target(cpu=2.0, cuda=4.0)
"""The rows of a block that a team covers at once."""


class Tally(NamedTuple):
    """If `active`, a frame that sees past a voxel is only counted."""

    active: bool
    passes: Floats32


def voxels_from(view: Viewpoint, first: Cell) -> tuple[Vec3, Vec3]:
    """Return a block's first voxels, one to a lane, in the lattice and in the camera's frame."""
    own = add(vector_of(first), Vec3(real(lane() & 7), real(lane() >> 3), 0.0))
    return own, in_camera(view, own)


def voxels_at(view: Viewpoint, start: Vec3, k: int) -> Vec3:
    return madd(madd(start, view.pose.rows.v, real(k >> 3 & 7)), view.pose.rows.w, real(k >> 6))


def fetch_readings(view: Viewpoint, readings: Readings, start: Vec3, fetched: Ints32) -> None:
    """Load the reading that each voxel of a block is seen in, or 0."""
    camera, rows = view.camera, view.pose.rows
    first, down = bordered(camera, start), scale(bordered(camera, rows.v), _ROWS)
    deeper = bordered(camera, rows.w)
    for z in range(8):
        point = madd(first, deeper, real(z))
        for k in range(0, 64, LANES):
            pixel = bordered_pixel(camera, point)
            fetched[64 * z + k + lane()] = pixel if ON_CPU else readings.values[pixel]
            point = add(point, down)
    if ON_CPU:  # one by one is faster than gathering lanes
        for k in range(VOXELS):
            fetched[k] = readings.values[fetched[k]]


def in_front(readings: Readings, fetched: Ints32, k: int, z: float) -> tuple[Reading, float]:
    """Return the readings of the voxels from `k` on, and their depth in front of those, or -inf."""
    reading = unpacked_reading(fetched[k + lane()], readings.step)
    return reading, select(min(reading.depth, z) > 0.0, reading.depth - z, -INFINITY)


def distance_weight(distance: float, deviation: float) -> float:
    """Return a weight that is 1 near a surface, and falls to nearly nothing behind it.

    The object may end anywhere there, so a camera that sees the voxel from the other side must win
    (Bylow and others, "Real-time camera tracking and 3D reconstruction using signed distance
    functions", 2013). It starts to fall in front as well, and only beyond the noise: otherwise
    errors in depth and pose would push the surface in.
    """
    x = max(abs(distance) - _NOISE_DEVIATIONS * deviation, 0.0) * (1 / _HALF_WEIGHT_DISTANCE)
    least = select(distance > 0.0, _LEAST_FRONT_WEIGHT, 0.0)
    return max(reciprocal(1.0 + x * x * (x * x)), least)


class Visit(NamedTuple):
    """A frame that is ready to fuse, and the blocks that it sees, which `teams` share out.

    The field has memory for `rows` blocks.
    """

    counters: Ints
    visible: Ints32
    teams: int
    rows: int
    readings: Readings
    viewpoint: Viewpoint
    params: TsdfParams


def _ready_blocks(field: Field, visit: Visit) -> int:
    """Return how many blocks to fuse, or 0 if the table or the voxels' memory must grow first."""
    counters = visit.counters
    fits = (counters[OVERFLOWED] == 0) & (field.table.size + counters[ADDED] <= visit.rows)
    return counters[VISIBLE] if fits else 0


@kernel(team=True)
def fuse_blocks(team: int, field: Field, visit: Visit, tally: Tally) -> None:
    """Add a frame's distance to the weighted mean in each voxel of some visible blocks."""
    count = _ready_blocks(field, visit)
    for index in range(team, count, visit.teams):
        following = int(visit.visible[min(index + 1, count - 1)])
        _fuse_block(field, visit, tally, int(visit.visible[index]), following)


def _fuse_block(field: Field, visit: Visit, tally: Tally, number: int, following: int) -> None:
    readings, view, params = visit.readings, visit.viewpoint, visit.params
    limit, rows = params.truncation, view.pose.rows
    own, start = voxels_from(view, first_voxel(field.table, number, view.base))
    room = sub(vector_of(params.extent.high), own)
    fetched, noise = team_ints32(VOXELS), frame_noise(visit.counters)
    fetch_readings(view, readings, start, fetched)
    for z in range(8):
        depth = select(min(room.x, room.z - real(z)) >= 0.0, start.z + rows.w.z * real(z), 0.0)
        per_row = select(min(room.x, room.z - real(z)) >= 0.0, rows.v.z, 0.0)
        for k in range(0, 64, LANES):
            if ON_CPU:  # the next block comes from memory while this one is worked on
                prefetch(field.weights, following * VOXELS + 64 * z + k)
                prefetch(field.distances, following * VOXELS + 64 * z + k)
            y = real(k >> 3)
            reading, ahead = in_front(readings, fetched, 64 * z + k, depth + per_row * y)
            # Behind a slanted surface the band is longer, to be as thick as a cube of voxels.
            distance = ahead * reading.incidence_cos
            in_band = (ahead >= -limit) | ((distance >= -CUBE_DIAGONAL) & (ahead >= -2.0 * limit))
            wanted = in_band & (room.y >= y)
            voxel = number * VOXELS + 64 * z + k + lane()
            if any_lane(wanted & (distance < limit)):
                _blend(field, params, tally, voxel, wanted, ahead, reading, noise)
            elif any_lane(wanted):
                _see_past(field, params, tally, voxel, wanted & reading.is_clear)


def _see_past(field: Field, params: TsdfParams, tally: Tally, voxel: int, wanted: bool) -> None:
    """Do what `_blend` does for voxels that are all far in front of their readings, sooner."""
    if tally.active:
        store_if(wanted, tally.passes, voxel, tally.passes[voxel] + 1.0)
    else:
        add_distance(
            field, params, voxel, wanted, params.truncation, passing_weight(field, voxel), 1.0
        )


def passing_weight(field: Field, voxel: int) -> float:
    """Return the weight of seeing past a voxel. It is more for one that was taken to be solid."""
    weight = field.weights[voxel]
    return max(select(field.distances[voxel] < 0.0, min(weight * weight, 1.0), 0.0), PASSING_WEIGHT)


def _blend(
    field: Field,
    params: TsdfParams,
    tally: Tally,
    voxel: int,
    wanted: bool,
    ahead: float,
    reading: Reading,
    noise: float,
) -> None:
    limit, cos, thickness = params.truncation, reading.incidence_cos, reading.thickness
    new, deviation = min(max(ahead * cos, -limit), limit), noise * reading.depth * reading.depth
    is_under = -ahead <= max(thickness * limit, _LEAST_THICKNESS)
    is_under |= (-new <= thickness * CUBE_DIAGONAL) & (thickness > 0.0)
    is_near = wanted & (new < limit) & is_under & reading.is_surface
    is_past = wanted & (new >= limit) & reading.is_clear
    if tally.active:
        store_if(is_past, tally.passes, voxel, tally.passes[voxel] + 1.0)
    near = min(2.0 * cos * cos, 1.0) * distance_weight(new, deviation * cos)
    kept = weight_kept(field, params, voxel, new, deviation)
    added = select(is_near, near, passing_weight(field, voxel))
    add_distance(
        field, params, voxel, is_near if tally.active else is_near | is_past, new, added, kept
    )


def weight_kept(
    field: Field, params: TsdfParams, voxel: int, new: float, deviation: float
) -> float:
    """Return the part of its weight that a voxel keeps: little, if something has come to fill it.

    A few frames then outweigh any past, and yet one or two stray readings do not.
    """
    held, near = field.distances[voxel], min(_NEW_SURFACE, params.truncation)
    has_come = (
        (abs(new) < near)
        & (held - new > _NEW_GAP + _NEW_DEVIATIONS * deviation)
        & (held > _NEW_MARGIN - new)
    )
    return select(has_come, _FORGETTING if params.max_weight < MOST_WEIGHT else 1.0, 1.0)


def add_distance(
    field: Field,
    params: TsdfParams,
    voxel: int,
    wanted: bool,
    new: float,
    added: float,
    kept: float,
) -> None:
    """Add a distance to a voxel's weighted mean, in which its past has a part of its weight."""
    held, before = field.distances[voxel], field.weights[voxel]
    weight = before * kept
    old = select(weight > 0.0, held, new)
    mean = old + (new - old) * added * reciprocal(weight + added)
    field.distances[voxel] = select(wanted, mean, held)
    field.weights[voxel] = select(wanted, min(weight + added, params.max_weight), before)


class Picture(NamedTuple):
    """A colour image, its camera, and the motion to that from the depth camera."""

    values: Bytes
    channels: int
    camera: Pinhole
    pose: Rigid


@kernel(team=True)
def paint_blocks(team: int, field: Field, visit: Visit, picture: Picture) -> None:
    """Add a frame's colour to the mean in those of some visible blocks' voxels near a surface."""
    for index in range(team, _ready_blocks(field, visit), visit.teams):
        _paint_block(field, visit, picture, int(visit.visible[index]))


def _paint_block(field: Field, visit: Visit, picture: Picture, number: int) -> None:
    readings, view, params, values = visit.readings, visit.viewpoint, visit.params, picture.values
    start = voxels_from(view, first_voxel(field.table, number, view.base))[1]
    fetched = team_ints32(VOXELS)
    fetch_readings(view, readings, start, fetched)
    for k in range(0, VOXELS, LANES):
        point = voxels_at(view, start, k)
        reading, ahead = in_front(readings, fetched, k, point.z)
        near = (abs(ahead) <= params.truncation) & reading.is_surface
        if any_lane(near):
            # The colour is that of the surface point which the voxel's own pixel shows.
            surface = scale(point, (point.z + ahead) / point.z)
            seen, x, y = project(picture.camera, transform_point(picture.pose, surface))
            pixel = (int(y) * picture.camera.width + int(x)) * picture.channels
            red, green, blue = int(values[pixel]), int(values[pixel + 1]), int(values[pixel + 2])
            new = vector_of(Cell(red & 255, green & 255, blue & 255))
            voxel = number * VOXELS + k + lane()
            old, weight = unpacked(field.colors[voxel])
            mean = madd(old, sub(new, old), 1.0 / (weight + 1.0))
            store_if(
                near & seen, field.colors, voxel, packed(mean, min(weight + 1.0, params.max_weight))
            )


class Blocks(NamedTuple):
    """Blocks from elsewhere. `colors` is read only if they are `colored`."""

    keys: Ints
    distances: Floats32
    weights: Floats32
    colors: Ints
    colored: bool


@kernel(team=True)
def merge_block(index: int, field: Field, other: Blocks, max_weight: float) -> None:
    """Take the weighted mean of one block and its counterpart from elsewhere."""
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
