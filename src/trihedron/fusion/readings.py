"""The kernels that prepare a depth image for fusing."""

from typing import NamedTuple

from ..geometry.bounds import INFINITY
from ..geometry.pinhole import Pinhole, carried, ray_at
from ..geometry.vectors import Vec3, dot, highest, scale, sub
from ..runtime.kernel import kernel
from ..runtime.lang import (
    LANES,
    Bytes,
    Floats32,
    Ints,
    claim,
    count_lanes,
    lane,
    real,
    reciprocal,
    rint,
    select,
    sqrt,
    store_if,
)
from .field import (
    Extent,
    Rules,
    Viewpoint,
    vector_of,
)

VISIBLE, READINGS, PLAUSIBLE, USED, COUNTERS = range(2, 7)
"""The counters of a frame, which follow those of the table."""
SPAN = 2
"""The pixels over which a surface's slope is measured."""

_NO_READING = 65535.0
_STEPS = 2.0**14
_LEAST_FACING = 0.05


class Depths(NamedTuple):
    """A depth image as it was given, the voxels in its unit, and the range to use, in voxels."""

    values: Floats32
    mask: Bytes
    masked: int
    unit: float
    near: float
    far: float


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


def unpacked_reading(reading: int) -> tuple[float, float]:
    """Return a pixel's depth and facing."""
    return real(reading >> 16) * (1 / _STEPS), real(reading & 0xFFFF) * (1 / _STEPS) - 1.0
