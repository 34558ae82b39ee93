"""Whether two surfaces really coincide at a pose, and which motions they rule out.

A point *agrees* if it lies on the other surface, and *conflicts* if it hovers over it or crosses
it. One that lies past the other's edge says nothing, so partial overlap costs nothing. A wrong fit
often lays a floor on a floor, so it is not enough that most points agree: for every motion, most
of the surface that resists that motion must.
"""

import math
from typing import NamedTuple

import numpy as np

from ...geometry.least_squares import (
    SUMS,
    Equations,
    Matrix,
    Twist,
    WeakDirections,
    no_equations,
    stands_up,
    with_gap,
    with_plane,
    write_sums,
    write_total,
    write_totals,
)
from ...geometry.vectors import Vec3, add, cross, dot
from ...runtime.kernel import kernel
from ...runtime.lang import Floats32, broadcast, real, select, sqrt
from .kernels import PLANE, POINT, Pair, Pairing, is_usable, pair_at, with_counts, with_scan_plane
from .stepping import FIELDS, POINTS, SLOPES, VOTES, placement_of
from .surfaces import SOUND

BOTH_NORMALS = -1
BAND = 0.2
"""Surfaces within this share of the overlap's radius of each other should be one surface."""
_TIGHTEST, _LOOSEST = 0.02, 0.06
"""The limits of the tolerance, as shares of that radius. The first absorbs a sensor's warp."""
_SIGMAS = 3.0
"""Between those limits, the tolerance is this many times the patches' thickness."""
_PARALLEL = 0.7
"""The least cosine between two normals of one surface."""
_COPY = 0.15
"""A point within this share of a patch's radius is the same point. Chance puts 5% so near."""
_EDGE = 0.3
"""A patch with more imbalance lies at an edge. At random, 1 in 15 of the others has as much."""
_MOST_COPIED = 0.8
_GENTLEST = 0.004
"""A slope below this may be a sensor's warp, which moves with it and fixes nothing."""
_WIDESPREAD = 0.25
"""A gentle slope fixes a motion if both clouds show it, beyond their noise, at this many points."""
_LEAST_AGREEMENT = 0.6
_LEAST_EVIDENCE = 0.2
"""At least this share of the points that touch the other cloud must agree or conflict."""
_PRIOR = 0.005
"""A motion that less than this share of the surface resists takes on the whole's agreement."""
_IDENTITY = np.eye(6)
_TOUCHING = SUMS
"""Where a sum has its numbers of touching, smooth and conflicting points."""


class Agreement(NamedTuple):
    """Numbers of the source's points, and the `least` share that agrees for any motion.

    `grip` is about the number of agreeing points that resist the three freest motions.
    """

    agreeing: float
    conflicting: float
    touching: float
    smooth: float
    least: float
    grip: float

    @property
    def is_blind(self) -> bool:
        """Whether too few points tell anything either way, as on a wire."""
        return self.agreeing + self.conflicting <= _LEAST_EVIDENCE * self.touching

    @property
    def coincides(self) -> bool:
        return self.least >= _LEAST_AGREEMENT and not self.is_blind

    @property
    def is_copy(self) -> bool:
        """Whether the clouds show no surface, and yet agree point for point."""
        return self.smoothness < _LEAST_EVIDENCE and self.agreeing > _MOST_COPIED * self.touching

    @property
    def smoothness(self) -> float:
        """The share of the touching points at which both clouds show a surface."""
        return self.smooth / max(self.touching, 1)


def agreement_in(agreeing: Matrix, conflicting: Matrix) -> Agreement:
    """Return the agreement from the two sums of `sum_agreement`."""
    touching, smooth, conflicts = agreeing[_TOUCHING : _TOUCHING + 3].tolist()
    if not Equations.has_weight(agreeing):
        return Agreement(0.0, conflicts, touching, smooth, 0.0, 0.0)
    both, own = Equations(agreeing + conflicting), Equations(agreeing)
    count = float(agreeing[33])
    share = count / (count + conflicts)
    # The least generalised eigenvalue of the two Hessians is the least share for any motion.
    even = _evening(both)
    resisted, agreed = even.T @ both.hessian @ even, even.T @ own.hessian @ even
    values, vectors = np.linalg.eigh(resisted)  # of which rounding can make some negative
    whiten = (vectors / np.sqrt(values.clip(0) + _PRIOR)).T
    ratio = whiten @ (agreed + _PRIOR * _IDENTITY) @ whiten.T
    ratios, strengths = np.linalg.eigvalsh(np.array([ratio, agreed])).tolist()
    grip = count * math.prod(max(strength, _PRIOR) for strength in strengths[:3]) ** (1 / 3)
    return Agreement(count, conflicts, touching, smooth, share * ratios[0], grip)


def radius_of(equations: Equations) -> float:
    """Return the RMS distance of the summed points from their centre."""
    square = equations.reach**2
    return math.sqrt(max(square - equations.centre @ equations.centre, 1e-6 * square))


def _evening(equations: Equations) -> Matrix:
    """Return columns of twists about the points' centre, which each move them by about 1."""
    radius, twists = radius_of(equations) or 1.0, _IDENTITY.copy()
    (x, y, z), s = (equations.centre / radius).tolist(), 1 / radius
    twists[:, :3] = [[s, 0, 0], [0, s, 0], [0, 0, s], [0, -z, y], [z, 0, -x], [-y, x, 0]]
    return twists


def gently_fixed(sums: Matrix, matches: float) -> list[bool]:
    """Return, for each twist of a probe, whether gentle slopes all over the surface fix it."""
    return [bool(slope > _WIDESPREAD * matches) for slope in sums[SLOPES:FIELDS].tolist()]


@kernel(rank=3, team=True)
def sum_agreement(
    row: int, side: int, team: int, pairing: Pairing, radius: float, out: Floats32
) -> None:
    """Sum what a team's points resist: on side 0 those that agree, and on 1 those in conflict."""
    pose, end = placement_of(pairing.state, row), pairing.source.tree.leaves
    sums, counts = broadcast(no_equations()), broadcast(Vec3(0.0, 0.0, 0.0))
    for leaf in range(team * pairing.share, min((team + 1) * pairing.share, end)):
        pair = pair_at(pairing, pose, row, leaf)
        agrees, conflicts = _testimony(pairing, pair, radius)
        normal = select(pair.own.roughness < SOUND, pair.own.normal, pair.other.normal)
        weight = select(conflicts if side else agrees, 1.0, 0.0)
        sums = with_plane(sums, pair.point, normal, normal, 0.0 * weight, weight)
        reach = max(pair.other.radius * pairing.per_unit, _TIGHTEST * radius)
        touches = select(pair.is_found & (dot(pair.gap, pair.gap) <= reach * reach), 1.0, 0.0)
        smooth = select(max(pair.own.roughness, pair.other.roughness) < SOUND, touches, 0.0)
        counts = add(counts, Vec3(touches, smooth, select(conflicts, 1.0, 0.0)))
    at = ((2 * row + side) * pairing.teams + team) * FIELDS
    write_sums(out, at, sums)
    write_totals(out, at + _TOUCHING, counts)


def _testimony(pairing: Pairing, pair: Pair, radius: float) -> tuple[bool, bool]:
    """Return whether a point agrees with the other surface, and whether it conflicts."""
    own, other, square = pair.own, pair.other, dot(pair.gap, pair.gap)
    height, reach = dot(pair.gap, other.normal), other.radius * pairing.per_unit
    noise = sqrt(own.thickness * own.thickness + other.thickness * other.thickness)
    tolerance = min(max(_SIGMAS * noise * pairing.per_unit, _TIGHTEST * radius), _LOOSEST * radius)
    # Over the surface, the nearest point is about straight below. Past its edge, it is aside.
    is_over = 4.0 * (square - height * height) <= max(reach * reach, height * height)
    # A patch much wider than its match is rough for want of points, and its point still counts.
    is_sound = own.roughness < SOUND
    is_telling = (other.roughness < SOUND) & (is_sound | (own.radius > 2.0 * other.radius))
    is_near = is_usable(pairing, pair) & (square <= BAND * BAND * radius * radius)
    crosses = is_sound & (dot(own.normal, other.normal) < _PARALLEL)
    is_on = (abs(height) <= tolerance) & (crosses ^ True)
    same = min(_COPY * reach, tolerance)
    is_copy = is_near & (square <= same * same) & (is_telling ^ True)
    counts = is_near & is_over & is_telling
    # A wall that only one scan sees stands over the edge of the floor that the other sees.
    return (counts & is_on) | is_copy, counts & (is_on ^ True) & (other.imbalance < _EDGE)


@kernel(team=True)
def sum_constraints(
    team: int, pairing: Pairing, method: int, k: int, probe: WeakDirections, out: Floats32
) -> None:
    """Sum what the first pose's pairs resist: as `POINT` or `PLANE` has it, or by `BOTH_NORMALS`.

    With one normal from each cloud, their noise cancels and only the shape is left.
    """
    pose, end = placement_of(pairing.state, 0), pairing.source.tree.leaves
    sums, votes = broadcast(no_equations()), broadcast(0.0)
    counts, slopes = broadcast(Vec3(0.0, 0.0, 0.0)), broadcast(Vec3(0.0, 0.0, 0.0))
    for leaf in range(team * pairing.share, min((team + 1) * pairing.share, end)):
        pair = pair_at(pairing, pose, 0, leaf)
        is_match = pair.is_found & (dot(pair.gap, pair.gap) <= pairing.distance * pairing.distance)
        counts = with_counts(counts, pair, is_match)
        weight = select(is_match & is_usable(pairing, pair), 1.0, 0.0)
        normal, twin = pair.other.normal, pair.own.normal
        if method == POINT:
            sums = with_gap(sums, pair.point, pair.gap, weight)
            continue
        if method == PLANE:
            sums = with_plane(sums, pair.point, normal, normal, 0.0 * weight, weight)
            continue
        error = dot(pair.gap, normal) / pairing.cauchy_scale
        weight = select(dot(normal, twin) > _PARALLEL, weight / (1.0 + error * error), 0.0)
        roughness = min(pair.own.roughness, pair.other.roughness)
        weight = select(roughness < SOUND, weight, 0.0)
        if probe.active:
            a, b = _slope_vote(probe.first, pair, k), _slope_vote(probe.second, pair, k)
            c = _slope_vote(probe.third, pair, k)
            slopes = select(weight > 0.0, add(slopes, Vec3(a, b, c)), slopes)
            resists, agrees = stands_up(probe, pair.point, normal, twin)
            weight = select(resists, weight, 0.0)
            votes += select(weight > 0.0, select(agrees, 1.0, -2.0), 0.0)
        sums = with_plane(sums, pair.point, normal, twin, 0.0 * weight, weight)
        sums = with_scan_plane(sums, pairing, pair, weight)
    write_sums(out, team * FIELDS, sums)
    write_totals(out, team * FIELDS + POINTS, counts)
    write_total(out, team * FIELDS + VOTES, votes)
    write_totals(out, team * FIELDS + SLOPES, slopes)


def _slope_vote(twist: Twist, pair: Pair, k: int) -> float:
    """Return 1 if both patches clearly slope the same way along a twist, and -1 if opposite ways.

    The standard error of a patch's slope is its roughness over the root of its `k` points.
    """
    motion = add(cross(twist.turn, pair.point), twist.move)
    length, doubt = sqrt(dot(motion, motion)), _SIGMAS / sqrt(real(k))
    a, b = dot(motion, pair.own.normal), dot(motion, pair.other.normal)
    is_clear = abs(a) > length * max(doubt * pair.own.roughness, _GENTLEST)
    is_clear &= abs(b) > length * max(doubt * pair.other.roughness, _GENTLEST)
    return select(is_clear, select(a * b > 0.0, 1.0, -1.0), 0.0)
