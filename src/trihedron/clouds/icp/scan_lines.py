"""Patches that show a LiDAR's pattern of lines, and not the surface that it saw.

They travel with the sensor, so both scans have them, and they pull the scans together as if it had
stood still. In most scenes the true surfaces outweigh them. Along a corridor they do not.
"""

import numpy as np
from numpy.typing import NDArray

from ...geometry.least_squares import Equations, Matrix
from .surfaces import SOUND, PatchTable

Flags = NDArray[np.bool_]

_WEAK = 0.1
"""Directions along which the normals' mean square is greater are safe. To reach it falsely, a fifth
of all patches would have to lean by 45 degrees."""
_SIGMAS = 3.0
"""A patch that is so many times as thick as the usual one lies on more than one surface."""
_ROUGHEST = 0.2
"""A rougher patch's normal is bent by the noise, which lies along the sensor's rays."""
_LEAST_HOLD, _FACING = 0.005, 0.7
"""A direction is free if the true normals' mean square along it is below this, and so is the share
of them that face it with at least this cosine."""
_WIDEST = 0.25
"""A patch of this share of the usual range can join a corridor's floor to its wall, as if there
were a wall across it."""
_EDGE_ON = 0.1
"""The sine of the angle below which a sensor gets no return from a surface."""
_HARMLESS = 0.1
"""The share of a direction's resistance that false patches may have."""
_UNEVEN = 1.5
"""A scan thins out with range if a tenth of its patches are this many times the usual width."""


def has_weak_move(sums: Matrix) -> bool:
    """Return whether some translation is held so weakly that scan lines could sway it."""
    return bool(np.linalg.eigvalsh(Equations(sums).hessian[3:, 3:])[0] < _WEAK)


def false_patches(table: PatchTable, sensor: Matrix) -> Flags:
    """Return which patches may owe their normal to the lines of a sensor at some point.

    Those are a piece of one line; a line that a corner or noise has bent, whose plane then holds
    the sensor's rays; and lines on different surfaces.
    """
    is_sound = table.roughness < SOUND
    if not is_sound.any():
        return is_sound
    usual, wide = np.percentile(table.radius, [50, 90])
    if wide < _UNEVEN * usual:
        return np.zeros_like(is_sound)
    rays = table.points - sensor[:, None]
    ranges = np.sqrt(np.square(rays).sum(0))
    is_edge_on = abs((rays * table.normal).sum(0)) < _EDGE_ON * ranges
    is_thick = table.thickness > _SIGMAS * np.median(table.thickness[is_sound])
    is_wide = table.radius > _WIDEST * np.median(ranges)
    return np.asarray((table.roughness > _ROUGHEST) | is_edge_on | is_thick | is_wide)


def swayed_moves(normals: Matrix, is_false: Flags) -> Matrix:
    """Return columns of the weak directions, if false patches give one much of its resistance."""
    true, false = normals[:, ~is_false], normals[:, is_false]
    strengths, axes = np.linalg.eigh(true @ true.T)
    is_swayed = np.square(axes.T @ false).sum(1) > _HARMLESS * strengths
    return np.asarray(axes[:, is_swayed & (strengths < _WEAK * true.shape[1])][:, :1])


def is_free(normals: Matrix, moves: Matrix) -> Flags:
    """Return, for each of some columns, whether `(3, N)` true normals leave that direction free."""
    cosines, least = abs(moves.T @ normals), _LEAST_HOLD * max(normals.shape[1], 1)
    return np.asarray(np.maximum(np.square(cosines).sum(1), (cosines > _FACING).sum(1)) < least)


def upright(normals: Matrix, is_false: Flags, moves: Matrix) -> Matrix:
    """Return `(3, N)` normals, of which the false ones do not resist some columns' directions."""
    return np.asarray(normals - moves @ (moves.T @ normals) * is_false)
