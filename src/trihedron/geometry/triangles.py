"""Rays and points against triangles."""

from typing import NamedTuple

from ..runtime.lang import any_lane, reciprocal, saturate, select
from .vectors import (
    Mat3,
    Vec2,
    Vec3,
    absolute,
    accurate_cross,
    cross,
    cross2,
    dot,
    guarded_reciprocal,
    largest,
    scale,
    step,
    sub,
)


class Crossing(NamedTuple):
    """Where a ray meets a triangle: at `(1 - u - v) a + u b + v c`.

    `side` is 0 for a miss, and otherwise the sign of the triangle's area as the ray sees it.
    """

    side: float
    t: float
    u: float
    v: float


def ray_frame(direction: Vec3) -> Mat3:
    """Return the rows of a shear that takes a direction to (0, 0, 1)."""
    size = absolute(direction)
    along_x, along_y = (size.x > size.y) & (size.x > size.z), size.y > size.z
    x, y, z = Vec3(1.0, 0.0, 0.0), Vec3(0.0, 1.0, 0.0), Vec3(0.0, 0.0, 1.0)
    axes = select(along_x, Mat3(y, z, x), select(along_y, Mat3(z, x, y), Mat3(x, y, z)))
    pace = reciprocal(dot(axes.w, direction))
    u = step(axes.u, axes.w, -dot(axes.u, direction) * pace)
    return Mat3(u, step(axes.v, axes.w, -dot(axes.v, direction) * pace), scale(axes.w, pace))


def edge_side(p: Vec2, q: Vec2, twice_area: float) -> float:
    """Return a number with the sign of the area between the origin and an edge.

    An origin on the edge's line counts as moved a little along x, and far less along y. Every
    triangle sees the same move, so just one of those round an edge or a vertex is hit.
    """
    return select(twice_area != 0.0, twice_area, select(p.y != q.y, p.y - q.y, q.x - p.x))


def cross_triangle(origin: Vec3, frame: Mat3, triangle: Mat3) -> Crossing:
    """Meet a ray's line with a triangle, watertight (Woop, Benthin and Wald, 2013).

    A vertex is rounded into the ray's frame in the same way for all its triangles, and the signs
    of the areas in that frame are exact.
    """
    a, b, c = sub(triangle.u, origin), sub(triangle.v, origin), sub(triangle.w, origin)
    p, q = Vec2(dot(frame.u, a), dot(frame.v, a)), Vec2(dot(frame.u, b), dot(frame.v, b))
    r = Vec2(dot(frame.u, c), dot(frame.v, c))
    # Two separately rounded products compare rightly, or come out equal.
    x0, y0, x1, y1, x2, y2 = q.x * r.y, q.y * r.x, r.x * p.y, r.y * p.x, p.x * q.y, p.y * q.x
    possible = ((x0 >= y0) & (x1 >= y1) & (x2 >= y2)) | ((x0 <= y0) & (x1 <= y1) & (x2 <= y2))
    if not any_lane(possible):
        zero = select(possible, 0.0, 0.0)
        return Crossing(zero, zero, zero, zero)
    w, u, v = cross2(q, r), cross2(r, p), cross2(p, q)
    first, second, third = edge_side(q, r, w), edge_side(r, p, u), edge_side(p, q, v)
    side = select(
        min(min(first, second), third) > 0.0,
        1.0,
        select(max(max(first, second), third) < 0.0, -1.0, 0.0),
    )
    per_area = reciprocal(w + u + v)
    u, v, depth = u * per_area, v * per_area, dot(frame.w, a)
    t = (u * (dot(frame.w, b) - depth) + depth) + v * (dot(frame.w, c) - depth)
    return Crossing(select(possible, side, 0.0), t, u, v)


def nearest_on_triangle(triangle: Mat3) -> Vec3:
    """Return a triangle's nearest point to the origin. It may be a segment or a point."""
    a, b, c = triangle.u, triangle.v, triangle.w
    ab, bc, ca = sub(b, a), sub(c, b), sub(a, c)
    best = _nearer(
        _nearer(_nearest_on_edge(a, ab), _nearest_on_edge(b, bc)), _nearest_on_edge(c, ca)
    )
    # Scaled, the normal's square stays in range for triangles of any size.
    normal = accurate_cross(ca, ab)
    normal = scale(normal, guarded_reciprocal(largest(absolute(normal))))
    inside = (
        (dot(cross(a, ab), normal) > 0.0)
        & (dot(cross(b, bc), normal) > 0.0)
        & (dot(cross(c, ca), normal) > 0.0)
    )
    return select(inside, scale(normal, dot(normal, a) * reciprocal(dot(normal, normal))), best)


def _nearest_on_edge(start: Vec3, edge: Vec3) -> Vec3:
    return step(start, edge, saturate(-dot(start, edge) * guarded_reciprocal(dot(edge, edge))))


def _nearer(p: Vec3, q: Vec3) -> Vec3:
    return select(dot(q, q) < dot(p, p), q, p)
