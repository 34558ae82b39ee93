"""Cameras and rigid motions as kernels see them."""

from typing import NamedTuple

from ..runtime.lang import real, reciprocal, rint, select
from .vectors import Mat3, Vec3, add, project


class Pinhole(NamedTuple):
    """The fields of a `Camera`."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float


class Motion(NamedTuple):
    """A rotation, by rows, and then a shift."""

    rows: Mat3
    shift: Vec3


def carried(motion: Motion, point: Vec3) -> Vec3:
    return add(project(motion.rows, point), motion.shift)


def ray_at(camera: Pinhole, x: float, y: float) -> Vec3:
    """Return the point at depth 1 that a place in the image shows."""
    return Vec3(
        (x - camera.cx) * reciprocal(camera.fx), (y - camera.cy) * reciprocal(camera.fy), 1.0
    )


def pixel_of(camera: Pinhole, point: Vec3) -> tuple[bool, float, float]:
    """Return whether a point is in view, and its nearest pixel's column and row, or else 0 and 0."""
    pace = reciprocal(point.z)
    x, y = (
        rint(point.x * pace * camera.fx + camera.cx),
        rint(point.y * pace * camera.fy + camera.cy),
    )
    seen = (
        (point.z > 0.0)
        & (x >= 0.0)
        & (x < real(camera.width))
        & (y >= 0.0)
        & (y < real(camera.height))
    )
    return seen, select(seen, x, 0.0), select(seen, y, 0.0)
