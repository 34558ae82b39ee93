"""Axis-aligned boxes."""

import math
from typing import NamedTuple

from .vectors import Vec3

INFINITY = math.inf


class Bounds(NamedTuple):
    """An axis-aligned box round a shape. In the plane, z is not used."""

    low: Vec3
    high: Vec3


def nowhere() -> Bounds:
    """Return the bounds of nothing, which touch no finite bounds."""
    return Bounds(Vec3(INFINITY, INFINITY, INFINITY), Vec3(-INFINITY, -INFINITY, -INFINITY))


def touch(a: Bounds, b: Bounds, solid: bool) -> bool:
    """Return whether two bounds share a point."""
    near = (
        (a.low.x <= b.high.x)
        & (b.low.x <= a.high.x)
        & (a.low.y <= b.high.y)
        & (b.low.y <= a.high.y)
    )
    return near & (a.low.z <= b.high.z) & (b.low.z <= a.high.z) if solid else near
