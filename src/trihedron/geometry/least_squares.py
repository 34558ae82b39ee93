"""Gauss-Newton steps for a rigid motion.

A twist is a rotation vector and then a translation. It acts in the target's frame, after the motion
so far. Kernels add up the normal equations, and the host solves them.
"""

import math
from bisect import bisect
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..runtime.lang import Buffer, Floats32, lane_sum, thread
from .vectors import Mat3, Vec3, add, cross, dot, madd, scale

Matrix = NDArray[np.float64]
SUMS = 38
"""The floats of a `NormalEquations`."""

_STEEP = 0.04
"""A surface resists a motion if at least this share of the squared motion is along its normal."""
_WEAKEST = 1e-3
"""A twist is unseen if moving the points by 1 adds less than this to their mean squared error."""
_FEWEST_VOTES, _EMPHASIS = 20, 30


class NormalEquations(NamedTuple):
    """Blocks of the normal equations, and the points' weight, first moment and second moment."""

    turning: Mat3
    mixed: Mat3
    moving: Mat3
    turning_error: Vec3
    moving_error: Vec3
    weight: float
    moment: Vec3
    spread: float


def no_equations() -> NormalEquations:
    zero = Vec3(0.0, 0.0, 0.0)
    block = Mat3(zero, zero, zero)
    return NormalEquations(block, block, block, zero, zero, 0.0, zero, 0.0)


def with_plane(
    sums: NormalEquations, point: Vec3, normal: Vec3, twin: Vec3, error: float, weight: float
) -> NormalEquations:
    """Add a point that is `error` in front of its plane.

    `twin` is the normal again. If it is an independent measurement, the noise of the two cancels,
    and the equations show only what the shape itself constrains.
    """
    lever, own = cross(point, normal), scale(twin, weight)
    own_lever = cross(point, own)
    return NormalEquations(
        _with_outer(sums.turning, own_lever, lever),
        _with_outer(_with_outer(sums.mixed, scale(own_lever, 0.5), normal), scale(lever, 0.5), own),
        _with_outer(sums.moving, own, normal),
        madd(sums.turning_error, own_lever, error),
        madd(sums.moving_error, own, error),
        sums.weight + weight,
        madd(sums.moment, point, weight),
        sums.spread + weight * dot(point, point),
    )


def with_gap(sums: NormalEquations, point: Vec3, gap: Vec3, weight: float) -> NormalEquations:
    """Add a point that is `gap` from where it belongs, as for three planes at right angles."""
    p, zero = scale(point, weight), weight * 0.0
    square = dot(p, point)
    turning = _with_outer(_plus_diagonal(sums.turning, square), scale(p, -1.0), point)
    mixed = sums.mixed
    return NormalEquations(
        turning,
        Mat3(
            add(mixed.u, Vec3(zero, -p.z, p.y)),
            add(mixed.v, Vec3(p.z, zero, -p.x)),
            add(mixed.w, Vec3(-p.y, p.x, zero)),
        ),
        _plus_diagonal(sums.moving, weight),
        add(sums.turning_error, cross(p, gap)),
        madd(sums.moving_error, gap, weight),
        sums.weight + weight,
        add(sums.moment, p),
        sums.spread + square,
    )


def _plus_diagonal(block: Mat3, x: float) -> Mat3:
    u, v, w = block.u, block.v, block.w
    return Mat3(Vec3(u.x + x, u.y, u.z), Vec3(v.x, v.y + x, v.z), Vec3(w.x, w.y, w.z + x))


def _with_outer(block: Mat3, a: Vec3, b: Vec3) -> Mat3:
    return Mat3(madd(block.u, b, a.x), madd(block.v, b, a.y), madd(block.w, b, a.z))


class Twist(NamedTuple):
    turn: Vec3
    move: Vec3


class WeakDirections(NamedTuple):
    """If `active`, only points whose surface resists one of three weak twists are summed.

    Each votes 1 if its two normals agree on how, and -2 if they do not.
    """

    active: bool
    first: Twist
    second: Twist
    third: Twist


_STILL = Twist(Vec3(0.0, 0.0, 0.0), Vec3(0.0, 0.0, 0.0))
NO_PROBE = WeakDirections(False, _STILL, _STILL, _STILL)


def _effect(twist: Twist, point: Vec3, normal: Vec3, twin: Vec3) -> Vec3:
    """Return how far a twist moves a point along two normals, and how far in all, squared."""
    moved = add(cross(twist.turn, point), twist.move)
    return Vec3(dot(moved, normal), dot(moved, twin), dot(moved, moved))


def stands_up(probe: WeakDirections, point: Vec3, normal: Vec3, twin: Vec3) -> tuple[bool, bool]:
    a, b = _effect(probe.first, point, normal, twin), _effect(probe.second, point, normal, twin)
    c = _effect(probe.third, point, normal, twin)
    one, other = Vec3(a.x, b.x, c.x), Vec3(a.y, b.y, c.y)
    least = _STEEP * (a.z + b.z + c.z)
    return min(dot(one, one), dot(other, other)) > least, dot(one, other) > 0.0


def write_sums(out: Floats32, k: int, sums: NormalEquations) -> None:
    """Write the total of a team's sums."""
    _write_block(out, k, sums.turning)
    _write_block(out, k + 9, sums.mixed)
    _write_block(out, k + 18, sums.moving)
    write_totals(out, k + 27, sums.turning_error)
    write_totals(out, k + 30, sums.moving_error)
    write_total(out, k + 33, sums.weight)
    write_totals(out, k + 34, sums.moment)
    write_total(out, k + 37, sums.spread)


def write_total(out: Buffer[float], k: int, x: float) -> None:
    value = lane_sum(x)
    if thread() == 0:
        out[k] = value


def write_totals(out: Buffer[float], k: int, a: Vec3) -> None:
    write_total(out, k, a.x)
    write_total(out, k + 1, a.y)
    write_total(out, k + 2, a.z)


def _write_block(out: Floats32, k: int, block: Mat3) -> None:
    write_totals(out, k, block.u)
    write_totals(out, k + 3, block.v)
    write_totals(out, k + 6, block.w)


_BLOCKS = np.arange(27).reshape(3, 3, 3)
_HESSIAN = np.block([[_BLOCKS[0], _BLOCKS[1]], [_BLOCKS[1].T, _BLOCKS[2]]])
_IDENTITY = np.eye(6)
_TURNING = np.array([0, 7, 14, 19, 20, 24, 26, 30, 31])
"""The entries of a 6 x 6 matrix whose first three columns turn about a point."""
_DAMPING = 1e-6 * _IDENTITY


class Equations:
    """The normal equations for each unit of weight, from the floats of a `NormalEquations`."""

    def __init__(self, sums: NDArray[Any]) -> None:
        means = sums / sums[33]
        self.hessian, self.gradient = means[_HESSIAN], means[27:33]
        self.centre, self.reach = means[34:37], math.sqrt(means[37])

    @staticmethod
    def hessian_of(sums: NDArray[Any]) -> Matrix:
        """Return the symmetric part of the matrix, not divided by the weight."""
        matrix = sums[_HESSIAN]
        return np.asarray((matrix + matrix.T) / 2)

    @staticmethod
    def has_weight(sums: NDArray[Any]) -> bool:
        return bool(sums[33] > 0)

    @cached_property
    def _spectrum(self) -> tuple[Matrix, Matrix]:
        """The matrix's strengths, rising, and its twists, which each move the points by about 1."""
        x, y, z = self.centre.tolist()
        s = 1 / math.sqrt(max(self.reach**2 - (x * x + y * y + z * z), 1e-6 * self.reach**2))
        about_centre = _IDENTITY.copy()
        about_centre.put(_TURNING, (s, s, s, -z * s, y * s, z * s, -x * s, -y * s, x * s))
        hessian = about_centre.T @ self.hessian @ about_centre
        strengths, twists = np.linalg.eigh(hessian + hessian.T)
        return strengths / 2, about_centre @ twists

    def twists(self, seen: bool) -> Matrix:
        """Return columns that span the twists which the points constrain, or else the others."""
        strengths, twists = self._spectrum
        weak = bisect(strengths.tolist(), _WEAKEST)
        return twists[:, weak:] if seen else twists[:, :weak]

    def seen_from_origin(self) -> Matrix:
        """Return columns that hold no unseen twist as measured at the origin, where a camera is."""
        weak = self.twists(seen=False)
        if not (unseen := weak.shape[1]):
            return _IDENTITY
        lengths = np.repeat([[self.reach], [1.0]], 3, axis=0)
        basis: Matrix = np.linalg.svd(lengths * weak)[0]
        return np.asarray(basis[:, unseen:] * self.reach / lengths)

    def solve(self, seen: Matrix) -> Matrix:
        """Return the best twist in the span of some columns."""
        if seen.shape[1] == 6:
            return np.linalg.solve(self.hessian + _DAMPING, -self.gradient)
        hessian = seen.T @ (self.hessian + _DAMPING) @ seen
        twist: Matrix = seen @ np.linalg.solve(hessian, -self.gradient @ seen)
        return twist

    def travel(self, twist: Matrix) -> float:
        """Return about how far a twist moves the points from their planes."""
        return math.sqrt(abs(twist @ self.hessian @ twist))


def surface_equations(
    sums: Matrix, probing: Callable[[WeakDirections], tuple[Matrix, float]]
) -> Equations:
    """Return equations that tell which twists a surface constrains, from sums with twin normals.

    `probing` takes the `WeakDirections`, and returns the sums and the votes under them.
    """
    equations = Equations(sums)
    weak = equations.twists(seen=False)
    if 0 < weak.shape[1] <= 3:
        # A few small things on a large floor fix the pose, and a slightly warped wall does not.
        twists = [Twist(Vec3._make(row[:3]), Vec3._make(row[3:])) for row in weak.T.tolist()]
        first, second, third, *_ = *twists, _STILL, _STILL
        standing, votes = probing(WeakDirections(True, first, second, third))
        if votes >= _FEWEST_VOTES:
            equations = Equations(sums + _EMPHASIS * standing)
    return equations


def motion_of(twist: Matrix) -> Matrix:
    """Return the pose that turns by a twist's first half, and then moves by its second."""
    a, b, c, x, y, z = twist.tolist()
    a, b, c = a / 2, b / 2, c / 2
    s = 2 / (1 + a * a + b * b + c * c)
    return np.array(
        [
            [1 - s * (b * b + c * c), s * (a * b - c), s * (a * c + b), x],
            [s * (a * b + c), 1 - s * (a * a + c * c), s * (b * c - a), y],
            [s * (a * c - b), s * (b * c + a), 1 - s * (a * a + b * b), z],
            [0, 0, 0, 1],
        ]
    )
