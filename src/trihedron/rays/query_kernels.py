"""The kernels behind a scene's queries and sensors."""

from typing import NamedTuple

from ..geometry.vectors import (
    Mat3,
    Vec3,
    absolute,
    add,
    dot,
    largest,
    project,
    read,
    scale,
    sub,
    unit_for,
    write,
)
from ..runtime.kernel import kernel
from ..runtime.lang import Bytes, Floats32, Ints, Ints32, Reals, real, select, sqrt
from .layout import SceneData, position_of, rounded
from .tracing import ANY, COUNT, NEAREST, Found, Sight, Surface, find_nearest, normal_of, trace_ray
from .winding import Rims, is_inside

TILE_HEIGHT = 4
"""Neighbouring threads take a patch of pixels, whose rays meet much the same nodes."""

_NAN = float("nan")


class Vectors(NamedTuple):
    """A vector for each query or, with a `stride` of 0, one for all."""

    values: Reals
    stride: int


class Lengths(NamedTuple):
    """A number for each query or, unless it `varies`, a constant."""

    values: Reals
    varies: int
    constant: float


class Labels(NamedTuple):
    """An integer for each query or, unless it `varies`, a constant."""

    values: Ints
    varies: int
    constant: int


class Sights(NamedTuple):
    group: Labels
    ignore: Labels


class Limits(NamedTuple):
    near: Lengths
    far: Lengths


def _length(column: Lengths, number: int) -> float:
    return column.values[number] if column.varies else column.constant


def _label(column: Labels, number: int) -> int:
    return column.values[number] if column.varies else column.constant


def _sight(sights: Sights, number: int) -> Sight:
    return Sight(_label(sights.group, number), _label(sights.ignore, number))


def _trace(
    scene: SceneData,
    origin: Vec3,
    direction: Vec3,
    limits: Limits,
    sights: Sights,
    number: int,
    mode: int,
) -> Found:
    near, far = _length(limits.near, number), _length(limits.far, number)
    return trace_ray(
        scene, position_of(origin), rounded(direction), near, far, _sight(sights, number), mode
    )


@kernel()
def cast_ray(
    ray: int,
    scene: SceneData,
    origins: Vectors,
    directions: Vectors,
    limits: Limits,
    sights: Sights,
    t: Floats32,
    triangle: Ints32,
    instance: Ints32,
    uv: Floats32,
) -> None:
    origin, direction = (
        read(origins.values, ray * origins.stride),
        read(directions.values, ray * directions.stride),
    )
    found = _trace(scene, origin, direction, limits, sights, ray, NEAREST)
    t[ray], triangle[ray], instance[ray] = found.t, found.triangle, found.instance
    uv[2 * ray], uv[2 * ray + 1] = found.u, found.v


@kernel()
def tally_ray(
    ray: int,
    scene: SceneData,
    origins: Vectors,
    directions: Vectors,
    limits: Limits,
    sights: Sights,
    mode: int,
    blocked: Bytes,
    counts: Ints32,
) -> None:
    origin, direction = (
        read(origins.values, ray * origins.stride),
        read(directions.values, ray * directions.stride),
    )
    tally = _trace(
        scene, origin, direction, limits, sights, ray, ANY if mode == ANY else COUNT
    ).tally
    if mode == ANY:
        blocked[ray] = int(tally > 0)
    else:
        counts[ray] = tally


@kernel()
def write_normal(
    number: int,
    scene: SceneData,
    surface: Surface,
    instances: Ints32,
    triangles: Ints32,
    count: int,
    starts: Ints,
    out: Floats32,
) -> None:
    instance, triangle, normal = int(instances[number]), int(triangles[number]), Vec3(0.0, 0.0, 0.0)
    if (0 <= instance < count) & (triangle >= 0):
        mesh = scene.instances[3 * instance + 2]
        if triangle < starts[mesh + 1] - starts[mesh]:
            normal = normal_of(scene, surface, instance, triangle)
    write(out, 3 * number, normal)


@kernel()
def write_closest(
    number: int,
    scene: SceneData,
    points: Reals,
    sights: Sights,
    out: Reals,
    distance: Floats32,
    triangle: Ints32,
    instance: Ints32,
) -> None:
    point = read(points, 3 * number)
    best = find_nearest(scene, position_of(point), _sight(sights, number))
    write(
        out, 3 * number, select(best.instance >= 0, add(point, best.offset), Vec3(_NAN, _NAN, _NAN))
    )
    distance[number] = sqrt(best.squared) + dot(sub(point, point), Vec3(1.0, 1.0, 1.0))
    triangle[number], instance[number] = best.triangle, best.instance


@kernel()
def write_inside(
    number: int, scene: SceneData, rims: Rims, points: Reals, sights: Sights, out: Bytes
) -> None:
    out[number] = int(
        is_inside(scene, rims, position_of(read(points, 3 * number)), _sight(sights, number))
    )


def _sense(
    scene: SceneData, poses: Reals, sensor: int, direction: Vec3, limits: Limits, sights: Sights
) -> Found:
    """Cast a ray that is given in a sensor's frame."""
    k = 16 * sensor
    rows = Mat3(read(poses, k), read(poses, k + 4), read(poses, k + 8))
    origin = Vec3(poses[k + 3], poses[k + 7], poses[k + 11])
    return _trace(scene, origin, project(rows, direction), limits, sights, sensor, NEAREST)


class Pinhole(NamedTuple):
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float


@kernel(rank=3)
def render_depth(
    sensor: int,
    band: int,
    place: int,
    scene: SceneData,
    poses: Reals,
    limits: Limits,
    sights: Sights,
    camera: Pinhole,
    out: Floats32,
) -> None:
    """Render one pixel of a band of `TILE_HEIGHT` rows, which is walked column by column."""
    x, y = place // TILE_HEIGHT, band * TILE_HEIGHT + place % TILE_HEIGHT
    if y < camera.height:
        direction = Vec3((real(x) - camera.cx) / camera.fx, (real(y) - camera.cy) / camera.fy, 1.0)
        found = _sense(scene, poses, sensor, direction, limits, sights)
        out[(sensor * camera.height + y) * camera.width + x] = select(
            found.instance >= 0, found.t, 0.0
        )


@kernel(rank=2)
def scan_beam(
    sensor: int,
    beam: int,
    scene: SceneData,
    poses: Reals,
    limits: Limits,
    sights: Sights,
    directions: Reals,
    beams: int,
    ranges: Floats32,
    points: Floats32,
    instance: Ints32,
) -> None:
    direction = read(directions, 3 * beam)
    direction = scale(direction, 1.0 / unit_for(largest(absolute(direction))))
    direction = scale(direction, 1.0 / sqrt(dot(direction, direction)))
    found, cell = _sense(scene, poses, sensor, direction, limits, sights), sensor * beams + beam
    ranges[cell], instance[cell] = found.t, found.instance
    write(points, 3 * cell, scale(direction, select(found.instance >= 0, found.t, _NAN)))
