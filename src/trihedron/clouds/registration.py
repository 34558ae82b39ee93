"""The rigid motion that lays one cloud on another, by iterating closest points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from ..geometry.cloud import Cloud
from ..geometry.least_squares import NO_PROBE, Equations, Matrix, motion_of, surface_equations
from ..geometry.pinhole import motion_fields
from ..geometry.poses import inverse, rigid
from ..runtime.arrays import Array, locate_both, precision_of
from ..runtime.checks import positive
from . import matching
from .arguments import Points, finite_sample, located, whole
from .features import normals_in
from .lists import MAX_K
from .thinning import means
from .tree import NONE, build
from .voxels import grouped

_METHODS = {"point": matching.POINT, "plane": matching.PLANE, "gicp": matching.GENERALISED}
_SETTLED = 2e-3
"""A step that moves the points by less than this share of the pairs' distance is the last."""
_SLACK = 30
"""Weights halve at no less than this many times the last step."""
_MOST_GAIN = 8
_ALL = np.eye(6)


class Status(StrEnum):
    """How a registration ended."""

    CONVERGED = "converged"
    UNDERCONSTRAINED = "underconstrained"
    NO_OVERLAP = "no_overlap"
    UNFINISHED = "unfinished"


@dataclass(frozen=True, eq=False)
class Registration:
    """A float64 NumPy pose. It is the start in unconstrained directions, and with no overlap.

    `fitness` is the share of the source's points that have a match, and `rmse` is their distance
    from it, both at the last voxel size.
    """

    target_from_source: Matrix
    status: Status
    fitness: float
    rmse: float
    steps: int


def register(
    source: Array | Cloud,
    target: Array | Cloud,
    max_distance: float | Sequence[float],
    method: str = "gicp",
    *,
    start: Array | None = None,
    voxel: float | Sequence[float | None] | None = None,
    robust: float = 0.1,
    k: int = 16,
    max_steps: int = 100,
    min_fitness: float = 0.1,
) -> Registration:
    """Refine the pose `start`, pairing points at most `max_distance` apart. This waits.

    `voxel` downsamples both clouds. With several sizes, from coarse to fine, each starts from the
    last, and may have its own `max_distance`. A pair's weight halves where its error is `robust`
    times that distance. Normals come from `k` neighbours. A fitness under `min_fitness` counts
    as no overlap.
    """
    if method not in _METHODS:
        raise ValueError(f"method must be 'point', 'plane' or 'gicp', got {method!r}")
    if not (robust > 0 and 0 <= min_fitness <= 1):
        raise ValueError(
            "robust must be positive and min_fitness from 0 to 1, "
            f"got {robust!r} and {min_fitness!r}"
        )
    levels, k = _levels(voxel, max_distance), whole("k", k, 3, MAX_K)
    max_steps = whole("max_steps", max_steps, 0)
    first = np.eye(4) if start is None else rigid("start", start)
    place, *arrays = locate_both(
        ("source", "target"), located("source", source)[1], located("target", target)[1]
    )
    precision = max(precision_of("points", array.dtype) for array in arrays)
    clouds = [
        Points(place, precision, place.take(place.view(array), precision)) for array in arrays
    ]

    # Work about the source's middle, in a unit of its size, wherever the clouds are in the world.
    sample = finite_sample(clouds[0], 256, np.random.default_rng(0))
    if not len(sample) or not len(clouds[1].array):
        return Registration(first, Status.NO_OVERLAP, 0.0, math.nan, 0)
    middle = np.median(sample, axis=0)
    unit = 2.0 ** math.frexp(np.median(np.abs(sample - middle).max(1)) or levels[-1][1])[1]
    middle += 0.0137 * unit  # so that points on a lattice do not sit on the voxels' faces
    frames = np.eye(4), np.eye(4)
    for frame, origin in zip(frames, (middle, first[:3, :3] @ middle + first[:3, 3]), strict=True):
        frame[:3, 3] = origin.astype(precision)
    motion, steps = inverse(frames[1]) @ first @ frames[0], 0
    motion[:3, 3] /= unit
    clouds = [
        _centred(cloud, frame[:3, 3], unit) for cloud, frame in zip(clouds, frames, strict=True)
    ]

    for size, distance in levels:
        level = _Level(clouds, size and size / unit, distance / unit, _METHODS[method], robust, k)
        motion, status = level.run(motion, max_steps, min_fitness)
        steps += level.steps
    motion[:3, 3] *= unit
    points, matches, squares = level.sums[matching.POINTS : matching.VOTES].tolist()
    found = first if status == Status.NO_OVERLAP else frames[1] @ motion @ inverse(frames[0])
    rmse = unit * math.sqrt(squares / matches) if matches else math.nan
    return Registration(found, status, matches / max(points, 1), rmse, steps)


def _levels(voxel: Any, max_distance: Any) -> list[tuple[float | None, float]]:
    sizes, distances = (list(x) if np.ndim(x) else [x] for x in (voxel, max_distance))
    count = max(len(sizes), len(distances))
    if not {len(sizes), len(distances)} <= {1, count} or not (sizes and distances):
        raise ValueError(
            "voxel and max_distance must each have one value, or one for each level, "
            f"got {len(sizes)} and {len(distances)}"
        )
    sizes = [None if size is None else positive("voxel", size) for size in sizes]
    distances = [positive("max_distance", distance) for distance in distances]
    return [(sizes[k % len(sizes)], distances[k % len(distances)]) for k in range(count)]


def _centred(cloud: Points, origin: Matrix, unit: float) -> Points:
    (place, precision, array), count = cloud, len(cloud.array)
    out = place.empty((count, 3), precision)
    arguments = (array, *origin.tolist(), 1 / unit, out)
    matching.centre_point.launch(place, precision, (count,), *arguments, cost_ns=1.0)
    return Points(place, precision, out)


class _Level:
    """ICP at one voxel size."""

    def __init__(
        self,
        clouds: list[Points],
        voxel: float | None,
        distance: float,
        method: int,
        robust: float,
        k: int,
    ) -> None:
        self.place, self.precision = place, precision = clouds[0][:2]
        self.distance, self.method, self.robust = distance, method, robust
        self.knee = robust * distance
        self.held: list[Any] = []
        for cloud in clouds:
            points = means(place, grouped(cloud, voxel), cloud.array) if voxel else cloud.array
            points = points if len(points) else cloud.array
            tree = build(place, precision, points[None])
            self.held += [points, normals_in(tree, place, precision, len(points), k), *tree]
        self.scans = [x if type(x) is int else place.address(x) for x in self.held]
        slots, self.leaves = len(self.held[3]), self.held[6]
        self.is_small = min(len(self.held[0]), len(points)) < 8 * k
        self.matches = place.full((slots,), "int32", NONE)
        self.share = max(-(-self.leaves // 512), 32 if place.target == "cpu" else 1)
        self.rows = place.empty((-(-self.leaves // self.share), matching.FIELDS), "float32")
        self.sums: Matrix = np.zeros(matching.FIELDS)
        self.steps = 0

    def run(self, start: Matrix, max_steps: int, min_fitness: float) -> tuple[Matrix, Status]:
        motion, status = self._descend(start, _ALL, max_steps)
        seen = self._seen_twists(motion)
        if seen.shape[1] < 6 and status != Status.NO_OVERLAP:
            motion, status = self._descend(start, seen, max_steps)[0], Status.UNDERCONSTRAINED
        self._pair(motion)
        self._sum(motion, self.method)
        points, matches = self.sums[matching.POINTS : matching.SQUARES].tolist()
        if matches < max(min_fitness * points, 1):
            return start, Status.NO_OVERLAP
        return motion, Status.UNDERCONSTRAINED if status == Status.NO_OVERLAP else status

    def _descend(self, motion: Matrix, seen: Matrix, max_steps: int) -> tuple[Matrix, Status]:
        # Tight weights at a poor pose would favour the wrong pairs, so they tighten as it settles.
        earlier, tightest = [motion], self.robust * self.distance
        self.knee, gain, last = max(self.distance, tightest), 1, np.zeros(6)
        for _ in range(max_steps):
            self._pair(motion)
            if not Equations.has_weight(self._sum(motion, self.method)):
                return motion, Status.NO_OVERLAP
            equations = Equations(self.sums)
            twist = equations.solve(seen)
            # Old pairs hold a slide back, so steps that keep their heading are lengthened.
            heading = twist * np.repeat([equations.reach, 1], 3)
            heading /= np.linalg.norm(heading) or 1
            is_steady = heading @ last > 0.95 and self.steps > 2
            gain, last = min(2 * gain, _MOST_GAIN) if is_steady else 1, heading
            motion, self.steps = motion_of(gain * twist) @ motion, self.steps + 1
            # A few pairs may swap back and forth for ever, so a pose that recurs is an end too.
            moves = np.abs(motion - earlier[-8:])[:, :3] * [*[equations.reach] * 3, 1]
            move, matches = moves.max((1, 2)).min(), self.sums[matching.MATCHES]
            settled = max(
                _SETTLED * math.sqrt(self.sums[matching.SQUARES] / matches), 1e-6 * equations.reach
            )
            if self.knee == tightest and move < settled:
                return motion, Status.CONVERGED
            self.knee = max(min(self.knee, _SLACK * move), tightest)
            earlier.append(motion)
        return motion, Status.UNFINISHED

    def _seen_twists(self, motion: Matrix) -> Matrix:
        # A handful of points have no surface, but pair by pair they may still fix a pose.
        method = self.method if self.is_small else matching.TWINS
        self._pair(motion)
        if not Equations.has_weight(sums := self._sum(motion, method)):
            return _ALL[:, :0]

        def probing(probe: Sequence[float]) -> tuple[Matrix, float]:
            return self._sum(motion, method, probe), self.sums[matching.VOTES]

        return surface_equations(sums, probing).twists(seen=True)

    def _pair(self, motion: Matrix) -> None:
        arguments = (*self.scans, *motion_fields(motion), self.distance**2, self.matches)
        matching.pair_points.launch(
            self.place, self.precision, (self.leaves,), *arguments, cost_ns=2000.0
        )

    def _sum(self, motion: Matrix, method: int, probe: Sequence[float] = NO_PROBE) -> Matrix:
        pairs = (*self.scans, *motion_fields(motion), self.matches, self.share)
        arguments = (*pairs, method, self.knee**2, *probe, self.rows)
        shape, cost = (len(self.rows),), 300.0 * self.share
        matching.sum_pairs.launch(self.place, self.precision, shape, *arguments, cost_ns=cost)
        self.sums = np.asarray(self.place.to_numpy(self.rows).sum(0, dtype=np.float64))
        return self.sums
