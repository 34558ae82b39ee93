"""The kernels that read a field: along a camera's rays, and at points."""

from typing import NamedTuple

from ...geometry.pinhole import Rigid, patches_under, transform_point, unproject
from ...geometry.vectors import (
    Mat3,
    Vec3,
    absolute,
    dot,
    is_finite,
    largest,
    madd,
    matvec,
    read,
    scale,
    sub,
    write,
)
from ...runtime.kernel import kernel
from ...runtime.lang import (
    TINY,
    Bytes,
    Floats32,
    Ints32,
    Reals,
    atomic_min,
    copysign,
    real,
    rint,
    sqrt,
)
from ...spatial.voxel_hash import REACH, Cell, Table
from .field import (
    BLOCK_RADIUS,
    VOXELS,
    Field,
    Viewpoint,
    block_at,
    block_centre,
    corner_share,
    floor,
    sample_beside,
    unpacked,
    vector_of,
    voxel_at,
    within_block,
)

PATCH = 8
"""The side of the patches of pixels that share a span of depths in which to search."""
FARTHEST = 2**22
"""The depth, in voxels, beyond which nothing is drawn."""

_NAN = float("nan")
_SAFE_SHARE, _LONGEST_STEP, _NEAR_STEP = 0.9, 2.5, 0.8
"""A ray advances by this share of the stored distance, which may be too great, and by at most this
many voxels. Within a voxel of the surface it takes the short step."""
_NEWTON_REACH, _NEWTON_FINISH = 1.5, 0.4
"""In voxels along the ray, the longest Newton step to try, and the longest to finish with."""
_ROUNDING = 0.999


@kernel()
def bound_depths(index: int, table: Table, view: Viewpoint, spans: Ints32) -> None:
    """Widen the spans that a block covers. Each is its nearest depth, and its farthest negated."""
    camera, p = view.camera, block_centre(table, index + 1, view)
    near, far = max(p.z - BLOCK_RADIUS - 1.0, 0.0), p.z + BLOCK_RADIUS + 1.0
    if 0.0 < far < FARTHEST:
        left, right, top, bottom = patches_under(camera, p, BLOCK_RADIUS + 1.0, PATCH)
        start, end, columns = int(near), -1 - int(far), (camera.width + PATCH - 1) // PATCH
        for row in range(top, bottom):
            for patch in range(row * columns + left, row * columns + right):
                if start < spans[2 * patch]:
                    atomic_min(spans, 2 * patch, start)
                if end < spans[2 * patch + 1]:
                    atomic_min(spans, 2 * patch + 1, end)


def _first_crossing(
    field: Field, base: Cell, origin: Vec3, ray: Vec3, t: float, end: float
) -> tuple[float, Vec3]:
    """Return where a unit ray first enters the surface, or 0, and the gradient there."""
    before, last, held, block = _NAN, t, Cell(REACH, 0, 0), 0
    found, gradient = 0.0, Vec3(0.0, 0.0, 0.0)
    while t < end:
        point = madd(origin, ray, t)
        x, y, z = int(rint(point.x)), int(rint(point.y)), int(rint(point.z))
        if (x >> 3 != held.x) | (y >> 3 != held.y) | (z >> 3 != held.z):
            held, block = Cell(x >> 3, y >> 3, z >> 3), block_at(field.table, base, x, y, z)
        distance, stride = field.distances[block * VOXELS + within_block(x, y, z)], 1.0
        if block == 0:
            stride = min(_exit(held.x, point.x, ray.x), _exit(held.y, point.y, ray.y))
            stride = max(min(stride, _exit(held.z, point.z, ray.z)), 0.0) + 0.5
        elif distance > 1.0:
            stride = min(_SAFE_SHARE * distance, _LONGEST_STEP)
        elif distance <= 1.0:
            here = sample_beside(field, base, point, held, block)
            distance, slope, stride = here.distance, dot(here.gradient, ray), _NEAR_STEP
            crossed = (before > 0.0) & (distance <= 0.0)
            if crossed | (abs(distance) < -_NEWTON_REACH * slope):
                guess = (
                    last + (t - last) * before / (before - distance)
                    if crossed
                    else t - distance / slope
                )
                there = sample_beside(field, base, madd(origin, ray, guess), held, block)
                slope = dot(there.gradient, ray)
                if abs(there.distance) < -_NEWTON_FINISH * slope:
                    found, gradient, end = guess - there.distance / slope, there.gradient, 0.0
                elif crossed:
                    found, gradient, end = guess, here.gradient, 0.0
        before, last, t = distance, t, t + stride
    return max(found, 0.0), gradient


def _exit(block: int, x: float, along: float) -> float:
    """Return how far a ray goes before it leaves a block, through the faces across one axis."""
    return (copysign(4.0, along) + (real(block << 3) + 3.5 - x)) / copysign(
        max(abs(along), 1e-9), along
    )


class Canvas(NamedTuple):
    """Images to fill. Depths are multiplied by `unit`, and normals by `turn`."""

    depth: Floats32
    normals: Floats32
    colors: Bytes
    colored: bool
    unit: float
    turn: Mat3


@kernel(rank=2)
def render_pixel(y: int, x: int, field: Field, view: Viewpoint, spans: Ints32, out: Canvas) -> None:
    """March one pixel's ray to the surface, as KinectFusion does (Newcombe and others, 2011)."""
    camera, origin = view.camera, view.pose.shift
    patch, pixel = (y >> 3) * ((camera.width + PATCH - 1) >> 3) + (x >> 3), y * camera.width + x
    ray = matvec(view.pose.rows, unproject(camera, real(x), real(y)))
    length = sqrt(dot(ray, ray))
    ray, end = scale(ray, 1.0 / length), min(-real(spans[2 * patch + 1]) * length, real(FARTHEST))
    t, gradient = _first_crossing(
        field, view.base, origin, ray, real(spans[2 * patch]) * length, end
    )
    size = (1.0 if t > 0.0 else 0.0) / max(sqrt(dot(gradient, gradient)), TINY)
    out.depth[pixel] = t / length * out.unit
    write(out.normals, 3 * pixel, matvec(out.turn, scale(gradient, size)))
    if out.colored:
        color = (
            _color_at(field, view.base, madd(origin, ray, t)) if t > 0.0 else Vec3(0.0, 0.0, 0.0)
        )
        write_color(out.colors, pixel, color)


def write_color(out: Bytes, number: int, color: Vec3) -> None:
    out[3 * number] = int(color.x + 0.5)
    out[3 * number + 1] = int(color.y + 0.5)
    out[3 * number + 2] = int(color.z + 0.5)


GREY = 160.0
"""The colour of a surface that no colour image has shown."""


def _color_at(field: Field, base: Cell, point: Vec3) -> Vec3:
    cell = Cell(floor(point.x), floor(point.y), floor(point.z))
    part, mean, shares = sub(point, vector_of(cell)), Vec3(GREY, GREY, GREY), 0.0
    for corner in range(8):
        color, weight = unpacked(field.colors[_corner(field.table, base, cell, corner)])
        share = corner_share(part, corner)
        if share * weight > 0.0:
            shares += share
            mean = madd(mean, sub(color, mean), share / shares)
    return mean


def _corner(table: Table, base: Cell, cell: Cell, corner: int) -> int:
    return voxel_at(
        table, base, cell.x + (corner & 1), cell.y + (corner >> 1 & 1), cell.z + (corner >> 2)
    )


@kernel()
def sample_point(
    index: int, field: Field, points: Reals, origin: Vec3, pose: Rigid, voxel: float, out: Floats32
) -> None:
    """Interpolate over the seen corners of a point's cell, if the voxel that holds it is one."""
    point, distance = transform_point(pose, sub(read(points, 3 * index), origin)), _NAN
    if is_finite(point) & (largest(absolute(point)) < 8.0 * (REACH - 2)):
        base, cell = Cell(0, 0, 0), Cell(floor(point.x), floor(point.y), floor(point.z))
        part, weighted, shares, nearest = sub(point, vector_of(cell)), 0.0, 0.0, 0.0
        for corner in range(8):
            own = real(field.distances[_corner(field.table, base, cell, corner)])
            share = corner_share(part, corner)
            if own == own:  # not NaN
                weighted += share * own
                shares += share
                nearest = max(nearest, share)
        # The voxel that holds a point has the largest share.
        largest_share = (
            max(part.x, 1.0 - part.x) * max(part.y, 1.0 - part.y) * max(part.z, 1.0 - part.z)
        )
        if nearest >= _ROUNDING * largest_share:
            distance = weighted / shares * voxel
    out[index] = distance
