"""The kernels that prepare a depth image for fusing."""

from typing import NamedTuple

from ...geometry.bounds import INFINITY
from ...geometry.depth_images import is_reading
from ...geometry.pinhole import Pinhole, project, transform_point, unproject
from ...geometry.vectors import Vec3, dot, highest, madd, scale, sub
from ...runtime.kernel import kernel
from ...runtime.lang import (
    LANES,
    Floats32,
    Ints,
    Ints32,
    any_lane,
    broadcast,
    claim,
    count_lanes,
    int32,
    lane,
    lane_min,
    per_target,
    real,
    reciprocal,
    rint,
    select,
    sqrt,
    store_if,
)
from .counters import COUNTERS as COUNTERS
from .counters import NOISE, NOISE_UNIT, PLAUSIBLE, READINGS
from .counters import USED as USED
from .field import Extent, TsdfParams, Viewpoint, vector_of
from .noise import Depths, noise_of

TILE = 8
"""The rows of pixels that are prepared together."""
CLEANED_ROWS = per_target(cpu=8, cuda=1)
_DEEPEST = 2.0**30
"""Deeper readings are brought to this many voxels, which fits an int32."""
_LEAST_SPAN, _MOST_SPAN = 2, 6
"""The pixels over which a surface's slope is measured. The noisier they are, the more it takes."""
_SHARED_VOXELS = 2.0
"""The most voxels that rows may span, if they share one row's slope and thickness."""
_SLOPE_ERROR = 0.3
"""The span is long enough for a pixel's noise to change the slope by about this much."""
DEPTH_STEPS = 2.0**22 - 1
"""The most steps in a reading."""
CUBE_DIAGONAL = 1.8
"""A little over the root of 3: no corner of a cube that a surface crosses is farther from it."""

_COS_STEPS = 63.0
_LEAST_COS = 0.05
"""Keeps the step from one surface to another from looking like a surface seen edge on."""
_STEP_SLOPE = 3.0
"""The tangent of an angle beyond which a fall on both sides of a pixel is a step."""
_EDGE_RATIO = 0.9
"""A neighbour at less than this part of a pixel's depth is on another, nearer surface."""
_UNKNOWN_COS = 0.5
"""Stands for the slope of a pixel at an edge."""
_QUARTERS = 4.0
"""A reading's thickness is a number of quarters of the band behind it."""
_CLEARS_ONLY, _MIXED_THIN, _THIN, _THICK, _MIXED_THICK = 0 << 6, 1 << 6, 2 << 6, 6 << 6, 7 << 6
"""The kinds of reading. Those from `_THIN` to `_THICK` count quarters."""
_OFF_PLANE = 0.75
"""In voxels, how far a surface may fall away from its tangent plane and still be the same one."""
_SURE_DEVIATIONS = 3.0
"""Noise seldom exceeds this many standard deviations."""
TOO_NEAR, TOO_FAR = 0.2, 20.0
"""Readings outside the depth range by these factors suggest a wrong unit."""


def first_pixel(camera: Pinhole) -> int:
    """Return the margin of zeros before and after a cleaned image, into which a team may read."""
    return _MOST_SPAN * camera.width + 64


def _is_within(extent: Extent, point: Vec3, margin: float) -> bool:
    gap = highest(sub(vector_of(extent.low), point), sub(point, vector_of(extent.high)))
    return (gap.x <= margin) & (gap.y <= margin) & (gap.z <= margin)


@kernel(team=True)
def clean_depth(
    team: int,
    depths: Depths,
    view: Viewpoint,
    params: TsdfParams,
    counters: Ints,
    out: Floats32,
) -> None:
    """Write `CLEANED_ROWS` rows of depths in voxels, with 0 for those not to use, and count them.

    Those that are too deep or too noisy are written negated.
    """
    width, readings, plausible, used = view.camera.width, 0, 0, 0
    reach, noise = noise_of(counters)
    far = min(reach, depths.far)
    for y in range(team * CLEANED_ROWS, min((team + 1) * CLEANED_ROWS, view.camera.height)):
        for first in range(0, width, LANES):
            x = first + lane()
            if first + LANES <= width:
                given = depths.values[y * width + x]
            else:
                given = select(x < width, depths.values[y * width + min(x, width - 1)], 0.0)
            is_given = is_reading(given)
            if depths.masked:
                is_given &= depths.mask[y * width + min(x, width - 1)] != 0
            depth = select(is_given, min(given * depths.unit, _DEEPEST), 0.0)
            in_range = is_given & (depth >= depths.near) & (depth <= far)
            cleaned = select(in_range, depth, select(depth > far, -depth, 0.0))
            store_if(x < width, out, first_pixel(view.camera) + y * width + x, cleaned)
            if depths.bounded:
                point = scale(unproject(view.camera, real(x), real(y)), depth)
                point = transform_point(view.pose, point)
                in_range &= _is_within(params.extent, point, params.truncation)
            is_plausible = (depth > TOO_NEAR * depths.near) & (depth < TOO_FAR * depths.far)
            readings += count_lanes(is_given)
            plausible += count_lanes(is_plausible)
            used += count_lanes(in_range)
    claim(counters, READINGS, readings)
    claim(counters, PLAUSIBLE, plausible)
    claim(counters, USED, used)
    if team == 0:
        counters[NOISE] = int(noise * (1 / NOISE_UNIT))


def frame_noise(counters: Ints) -> float:
    """Return a cleaned frame's noise, over the square of depth."""
    return real(counters[NOISE]) * NOISE_UNIT


class Readings(NamedTuple):
    """Each pixel's `Reading` as one number, within a border of zeros that is one pixel wide.

    From the highest bit, it has 22 for steps of the depth's square root, so that near depths are
    fine in any range, 3 for the kind of reading, and 6 for the cosine.
    """

    values: Ints32
    step: float


class Reading(NamedTuple):
    """What one pixel says of the voxels along its ray.

    `incidence_cos` is how far from the surface a point is, for each unit of depth that it is in
    front. `thickness` is the part of the band behind the surface that lies under it, and not out
    beyond its edge. `is_surface` is False for a reading that is out of range. `is_clear` says that
    the ray is empty up to the reading, and is False beside the outline of something nearer, which
    the pixel may cover in part.
    """

    depth: float
    incidence_cos: float
    thickness: float
    is_surface: bool
    is_clear: bool


def pack_readings(
    depth: Floats32,
    camera: Pinhole,
    x: int,
    top: int,
    truncation: float,
    noise: float,
    out: Readings,
) -> float:
    """Write the readings of some columns of pixels, in `TILE` rows. Return how deep they reach.

    Where a voxel is many pixels wide, rows share the slope and the thickness of one of them.
    """
    width, bottom = camera.width, min(top + TILE, camera.height)
    middle = first_pixel(camera) + (top + bottom >> 1) * width + x
    deepest, rows = -lane_min(select(x < width, -abs(depth[middle]), 0.0)), TILE
    while (rows > 1) & (real(rows) * deepest > _SHARED_VOXELS * camera.fy):
        rows >>= 1
    span = int(min(noise * deepest * camera.fx * (1 / _SLOPE_ERROR) + 0.5, real(_MOST_SPAN)))
    span, reach = max(max(span, _LEAST_SPAN), (rows >> 1) + 1), broadcast(0.0)
    for first in range(top, bottom, rows):
        shared = min(first + (rows - 1 >> 1), bottom - 1)
        kind, cos_steps, expected, slope = _surface_at(
            depth, camera, x, shared, span, truncation, noise
        )
        behind = band_behind(_COS_STEPS * reciprocal(cos_steps), truncation)
        for y in range(first, min(first + rows, bottom)):
            signed = depth[first_pixel(camera) + y * width + x]
            own = abs(signed)
            deviation = noise * own * own
            is_same = (
                abs(own - expected - slope * real(y - shared))
                < 1.0 + 2.0 * _SURE_DEVIATIONS * deviation
            )
            own_kind = select(is_same, kind, real(_MIXED_THIN))
            is_useful = select(_is_clear(own_kind), own, signed) > 0.0
            own_kind = select(signed < 0.0, real(_CLEARS_ONLY), own_kind)
            code = own_kind + select(is_same, cos_steps, rint(_UNKNOWN_COS * _COS_STEPS))
            # A noisy reading may be too deep, so it clears only what is surely in front of it.
            sure = select(signed < 0.0, max(own - _SURE_DEVIATIONS * deviation, 0.5 * own), own)
            # The code will be read as part of a step, and so rounds it.
            steps = min(rint(sqrt(sure) * reciprocal(out.step) - code * (1 / 512)), DEPTH_STEPS)
            reading = select(is_useful, int32(steps) << 9 | int32(code), 0)
            store_if(x < width, out.values, (y + 1) * (width + 2) + 1 + x, reading)
            reach = max(select((x < width) & (own > 0.0), own + behind, 0.0), reach)
    return reach


def _surface_at(
    depth: Floats32, camera: Pinhole, x: int, y: int, span: int, truncation: float, noise: float
) -> tuple[float, float, float, float]:
    """Return a pixel's kind of reading, its cosine in steps, its depth, and its slope downward."""
    width, pixel = camera.width, first_pixel(camera) + y * camera.width + x
    signed = select(x < width, depth[pixel], 0.0)
    own, ray = abs(signed), unproject(camera, real(x), real(y))
    left = select(x >= span, abs(depth[pixel - span]), 0.0)
    right = select(x < width - span, abs(depth[pixel + span]), 0.0)
    above, below = abs(depth[pixel - span * width]), abs(depth[pixel + span * width])
    across = _gentler(left, own, right, camera.fx / real(span))
    down = _gentler(above, own, below, camera.fy / real(span))
    normal = Vec3(-across, -down, own + across * ray.x + down * ray.y)
    squared = dot(normal, normal)  # its product with the ray is the depth
    secant = min(sqrt(squared) * reciprocal(own), 1 / _LEAST_COS)
    cos, tangent = reciprocal(secant), madd(ray, normal, -own * reciprocal(squared))

    point, tangent = scale(ray, own), scale(tangent, band_behind(secant, truncation))
    slack = (_OFF_PLANE + _SURE_DEVIATIONS * noise * own * own) * secant
    quarters = _quarters_under(depth, camera, signed > 0.0, point, tangent, slack)
    is_mixed = _hides(left, own) | _hides(right, own) | _hides(above, own) | _hides(below, own)
    mixed_kind = select(quarters == _QUARTERS, real(_MIXED_THICK), real(_MIXED_THIN))
    kind = select(is_mixed, mixed_kind, real(_THIN) + quarters * 64.0)
    return kind, rint(min(cos, 1.0) * _COS_STEPS), own, down * reciprocal(camera.fy)


def band_behind(secant: float, truncation: float) -> float:
    """Return the depth of the band behind a surface: more at a slant, to hold a cube of voxels."""
    return max(truncation, min(CUBE_DIAGONAL * secant, 2.0 * truncation))


def _quarters_under(
    depth: Floats32, camera: Pinhole, wanted: bool, point: Vec3, tangent: Vec3, slack: float
) -> float:
    """Return for how many quarters of a tangent the surface at a point goes on.

    A ray that enters a surface aslant travels along it too, and near an edge it comes out again. A
    voxel on it is under the surface only if the image shows the surface above that voxel.
    """
    ends = wanted & _falls_away(depth, camera, madd(point, tangent, 1.0), slack)
    quarters = select(ends, 0.0, _QUARTERS)
    if any_lane(ends):
        for k in range(2):
            more = quarters + real(2 - k)
            gone = _falls_away(depth, camera, madd(point, tangent, more * (1 / _QUARTERS)), slack)
            quarters = select(gone, quarters, min(more, _QUARTERS))
    return quarters


def _falls_away(depth: Floats32, camera: Pinhole, point: Vec3, slack: float) -> bool:
    """Return whether a point is in view, and its pixel shows something deeper or nothing."""
    seen, x, y = project(camera, point)
    shown = abs(depth[int32(first_pixel(camera) + int32(y) * camera.width + int32(x))])
    return seen & ((shown == 0.0) | (shown > point.z + slack))


def bordered(camera: Pinhole, point: Vec3) -> Vec3:
    """Return a point's homogeneous image coordinates, from the corner of the readings' border."""
    x, y = camera.cx + 1.5, camera.cy + 1.5
    return Vec3(point.x * camera.fx + point.z * x, point.y * camera.fy + point.z * y, point.z)


def bordered_pixel(camera: Pinhole, point: Vec3) -> int:
    """Return the offset of a reading. A point outside the image gets one in the border."""
    inverse_depth = reciprocal(point.z)
    x = min(max(point.x * inverse_depth, 0.0), real(camera.width + 1))
    y = min(max(point.y * inverse_depth, 0.0), real(camera.height + 1))
    return int32(int32(y) * (camera.width + 2) + int32(x))


def _hides(other: float, own: float) -> bool:
    return (other > 0.0) & (other < _EDGE_RATIO * own)


def _gentler(before: float, own: float, after: float, gain: float) -> float:
    """Return the smaller of two slopes: the larger may be the step to another surface.

    Something thin has a step on each side, and is taken to face the camera.
    """
    first = select(before > 0.0, own - before, -INFINITY) * gain
    second = select(after > 0.0, after - own, INFINITY) * gain
    slope = select(abs(first) < abs(second), first, second)
    is_thin = (first < -_STEP_SLOPE * own) & (second > _STEP_SLOPE * own)
    return select(is_thin, 0.0, slope)


def _is_clear(kind: float) -> bool:
    return (kind != real(_MIXED_THIN)) & (kind != real(_MIXED_THICK))


def unpacked_reading(packed: int, step: float) -> Reading:
    root, kind = real(int32(packed)) * (step * (1 / 512)), real(int32(packed & 7 << 6))
    cos = real(int32(packed & 63)) * (1 / _COS_STEPS)
    thickness = min((kind - real(_THIN)) * (1 / (_THICK - _THIN)), 1.0)
    return Reading(root * root, cos, thickness, kind != real(_CLEARS_ONLY), _is_clear(kind))
