"""Gauss-Newton steps for a rigid motion.

A twist is a rotation vector and then a translation. It acts in the target's frame, after the motion
so far. Kernels add up the normal equations, and the host solves them.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..runtime.lang import Floats32, thread, total
from .vectors import Mat3, Vec3, cross, dot, scale, step

Matrix = NDArray[np.float64]
SUMS = 38
"""The floats of a `Sums`."""


class Sums(NamedTuple):
    """Blocks of the normal equations, and the points' weight, first moment and second moment."""

    turning: Mat3
    mixed: Mat3
    moving: Mat3
    turning_error: Vec3
    moving_error: Vec3
    weight: float
    moment: Vec3
    spread: float


def no_sums() -> Sums:
    zero = Vec3(0.0, 0.0, 0.0)
    block = Mat3(zero, zero, zero)
    return Sums(block, block, block, zero, zero, 0.0, zero, 0.0)


def with_plane(
    sums: Sums, point: Vec3, normal: Vec3, twin: Vec3, error: float, weight: float
) -> Sums:
    """Add a point that is `error` in front of its plane.

    `twin` is the normal again. If it is an independent measurement, the noise of the two cancels,
    and the equations show only what the shape itself constrains.
    """
    lever, own = cross(point, normal), scale(twin, weight)
    own_lever = cross(point, own)
    return Sums(
        _with_outer(sums.turning, own_lever, lever),
        _with_outer(_with_outer(sums.mixed, scale(own_lever, 0.5), normal), scale(lever, 0.5), own),
        _with_outer(sums.moving, own, normal),
        step(sums.turning_error, own_lever, error),
        step(sums.moving_error, own, error),
        sums.weight + weight,
        step(sums.moment, point, weight),
        sums.spread + weight * dot(point, point),
    )


def _with_outer(block: Mat3, a: Vec3, b: Vec3) -> Mat3:
    return Mat3(step(block.u, b, a.x), step(block.v, b, a.y), step(block.w, b, a.z))


def write_sums(out: Floats32, k: int, sums: Sums) -> None:
    """Write the total of a team's sums."""
    _write_block(out, k, sums.turning)
    _write_block(out, k + 9, sums.mixed)
    _write_block(out, k + 18, sums.moving)
    _write_vector(out, k + 27, sums.turning_error)
    _write_vector(out, k + 30, sums.moving_error)
    write_total(out, k + 33, sums.weight)
    _write_vector(out, k + 34, sums.moment)
    write_total(out, k + 37, sums.spread)


def write_total(out: Floats32, k: int, x: float) -> None:
    value = total(x)
    if thread() == 0:
        out[k] = value


def _write_vector(out: Floats32, k: int, a: Vec3) -> None:
    write_total(out, k, a.x)
    write_total(out, k + 1, a.y)
    write_total(out, k + 2, a.z)


def _write_block(out: Floats32, k: int, block: Mat3) -> None:
    _write_vector(out, k, block.u)
    _write_vector(out, k + 3, block.v)
    _write_vector(out, k + 6, block.w)


_BLOCKS = np.arange(27).reshape(3, 3, 3)
_HESSIAN = np.block([[_BLOCKS[0], _BLOCKS[1]], [_BLOCKS[1].T, _BLOCKS[2]]])
_DAMPING = 1e-6 * np.eye(6)


class Equations:
    """The normal equations for each unit of weight, from the floats of a `Sums`."""

    def __init__(self, sums: NDArray[Any]) -> None:
        means = sums / sums[33]
        self.hessian, self.gradient = means[_HESSIAN], means[27:33]
        self.centre, self.reach = means[34:37], math.sqrt(means[37])

    @staticmethod
    def has_weight(sums: NDArray[Any]) -> bool:
        return bool(sums[33] > 0)

    def weak_twists(self, least: float) -> Matrix:
        """Return columns that span the twists which the points do not constrain.

        For each unit that such a twist moves them, their mean squared error grows by under `least`.
        """
        radius = math.sqrt(max(self.reach**2 - self.centre @ self.centre, 1e-6 * self.reach**2))
        about_centre = np.eye(6)
        about_centre[:3, :3], about_centre[3:, :3] = (
            np.eye(3) / radius,
            _crossing(self.centre) / radius,
        )
        hessian = about_centre.T @ self.hessian @ about_centre
        strengths, twists = np.linalg.eigh((hessian + hessian.T) / 2)
        return np.asarray(about_centre @ twists[:, strengths < least])

    def seen_twists(self, least: float) -> Matrix:
        """Return columns that hold none of the weak twists, as measured at the frame's origin."""
        weak = self.weak_twists(least)
        if not (unseen := weak.shape[1]):
            return np.eye(6)
        lengths = np.repeat([[self.reach], [1.0]], 3, axis=0)
        basis: Matrix = np.linalg.svd(lengths * weak)[0]
        return np.asarray(basis[:, unseen:] * self.reach / lengths)

    def solve(self, seen: Matrix) -> Matrix:
        """Return the best twist in the span of some columns."""
        hessian = seen.T @ (self.hessian + _DAMPING) @ seen
        twist: Matrix = seen @ np.linalg.solve(hessian, -self.gradient @ seen)
        return twist

    def travel(self, twist: Matrix) -> float:
        """Return about how far a twist moves the points from their planes."""
        return math.sqrt(abs(twist @ self.hessian @ twist))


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


def _crossing(a: Matrix) -> Matrix:
    return np.array([[0, -a[2], a[1]], [a[2], 0, -a[0]], [-a[1], a[0], 0]])
