"""Coarse-to-fine ICP of a frame against a model, from the host's side."""

import math
from bisect import bisect
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...geometry.least_squares import NO_PROBE, Equations, Matrix, WeakDirections, surface_equations
from ...geometry.pinhole import Pinhole, rigid_from
from ...geometry.poses import inverse, rigid
from ...geometry.rigid_solver import WEIGHT
from ...runtime.lang import value_on
from . import icp_kernels as kernels
from .icp_kernels import (
    CONFLICT,
    CONSTRAINT,
    FIELDS,
    SOLVE,
    STAGE_FIELDS,
    STAGES,
    Colors,
    Noise,
    Stage,
    Work,
)
from .images import Brightness, Images
from .pyramid import pixels
from .residuals import Model
from .verdict import CLEAR, DISPUTED, WRONG, Match, grade

ROUGH = (
    Stage(SOLVE, 3, 0, steps=12, reach=0.3, slack=0.025, cosine=0.5, enough=2e-3),
    Stage(SOLVE, 2, 0, steps=8, reach=0.12, slack=0.006, cosine=0.7, enough=6e-4),
)
FINE = (
    Stage(SOLVE, 1, 0, steps=6, reach=0.05, slack=0.002, cosine=0.9, enough=2e-4),
    Stage(SOLVE, 0, 0, steps=4, reach=0.03, slack=0.001, cosine=0.9, enough=1e-4),
)
_FIXING = Stage(CONSTRAINT, 2, 0, steps=1, reach=0.12, slack=0.0, cosine=0.7, enough=0.0)
_VERDICT = (_FIXING, _FIXING._replace(kind=CONFLICT))
_USUAL_PIXELS = 320 * 240
"""A stage's level counts halvings from an image of about this size."""
_ALL = np.eye(6)
_NEARLY_ALL = 0.9
_CONTRADICTION = 2e-3
"""The share of the weight that, facing an unfixed direction, would have fixed it twice over."""
_FIRST_SHADE_NOISE = 20.0
"""Levels of brightness: enough for an exposure that has not yet been matched."""
_GPU_BATCH = 14
"""The steps that are queued before the host looks. Those after the last do nothing."""


class Reference(NamedTuple):
    """A keyframe's pose in the world, and its brightness."""

    world_from_camera: Matrix
    brightness: Brightness


class _Run(NamedTuple):
    """The motion from the frame to the model in voxels, or None, and each stage's last sums."""

    motion: Matrix | None
    sums: Matrix


class Search:
    """ICP of the loaded frame against one model, whose camera is at `world_from_model`."""

    def __init__(
        self,
        images: Images,
        model: Model,
        world_from_model: Matrix,
        noise: Noise,
        reference: Reference | None,
    ) -> None:
        self.images, self.model, self.noise = images, model, noise
        self.world_from_model, self.voxel = world_from_model, images.grid.lattice.voxel
        own, self.colors = images.brightness, images.no_colors
        if own and reference:
            key = reference.brightness
            key_from_model = key.color_from_depth @ inverse(
                self._motion_to(reference.world_from_camera)
            )
            self.colors = Colors(
                True,
                own.pyramid,
                rigid_from(own.color_from_depth),
                key.pyramid,
                rigid_from(key_from_model),
            )

    def _motion_to(self, pose: Matrix) -> Matrix:
        motion: Matrix = inverse(self.world_from_model) @ pose
        motion[:3, 3] /= self.voxel
        return motion

    def _pose_of(self, motion: Matrix) -> Matrix:
        scaled = motion.copy()
        scaled[:3, 3] *= self.voxel
        # Predictions multiply poses together, which would compound any rounding in the rotation.
        return np.asarray(rigid("a match", self.world_from_model @ scaled))

    def rough(self, start: Matrix) -> Match:
        """Match on the coarse levels alone, to compare one start with another."""
        return self._judged(
            self._run((*ROUGH, *_VERDICT), self._motion_to(start), _ALL), start, _ALL
        )

    def match(self, start: Matrix, resting: Matrix) -> Match:
        """Match from a pose. In directions that the frame does not fix, it stays at `resting`."""
        run = self._run((*ROUGH, _FIXING, *FINE, *_VERDICT), self._motion_to(start), _ALL)
        seen = self._fixed_twists(run, run.sums[-2] if run.motion is not None else run.sums[2])
        free = self._judged(run, start, seen)
        if seen.shape[1] == 6:
            return free
        held = self._run((*ROUGH, *FINE, *_VERDICT), self._motion_to(resting), seen)
        match = self._judged(held, start, seen)
        # Too little may show a motion to fix it, and yet enough to rule out that there was none.
        has_moved = grade(match) == WRONG or (match.is_contradicted and not free.is_contradicted)
        return free if has_moved and grade(free) == CLEAR else match

    def _fixed_twists(self, run: _Run, sums: Matrix) -> Matrix:
        if not Equations.has_weight(sums):
            return _ALL

        def probing(probe: WeakDirections) -> tuple[Matrix, float]:
            if run.motion is None:
                return sums, 0.0
            found = self._run((_FIXING,), run.motion, _ALL, probe).sums[0]
            return found, found[kernels.VOTES]

        return surface_equations(sums, probing).seen_from_origin()

    def _judged(self, run: _Run, start: Matrix, seen: Matrix) -> Match:
        fixing, conflicting = run.sums[-2:]
        if run.motion is None or not Equations.has_weight(fixing):
            return Match(start)
        readings, covered, agreeing = fixing[kernels.COVERAGE : kernels.COVERAGE + 3].tolist()
        overlap = min(covered / max(readings * self.images.share_inside, 1e-30), 1.0)
        match = Match(
            self._pose_of(run.motion), seen.shape[1], overlap, agreeing / covered, sums=fixing
        )
        shares, match.correlation = _supports(fixing, conflicting, seen), _correlation(fixing)
        if match.fixed < 6:
            weak = Equations(fixing).twists(seen=False)
            against = np.trace(weak.T @ Equations.hessian_of(conflicting) @ weak)
            match.is_contradicted = bool(against > _CONTRADICTION * fixing[WEIGHT])
        # Where nearly all agrees, a direction that is in dispute hangs on very few points.
        disputed = bisect(shares[:-3], DISPUTED) if match.fitness >= _NEARLY_ALL else 0
        match.fixed, match.support = match.fixed - disputed, shares[disputed]
        return match

    def _run(
        self,
        stages: tuple[Stage, ...],
        motion: Matrix,
        seen: Matrix,
        probe: WeakDirections = NO_PROBE,
    ) -> _Run:
        images, place, count = self.images, self.images.place, len(stages)
        shades = self.colors.own
        state = _first_state(stages, images.cameras, shades.camera.fx, shades.levels).copy()
        state[kernels.MOTION : kernels.MOTION + 9] = motion[:3, :3].ravel()
        state[kernels.MOTION + 9 : kernels.BASIS] = motion[:3, 3]
        state[kernels.BASIS : STAGES].reshape(6, 6)[:, : seen.shape[1]] = seen
        work = Work(place.upload(state), count, images.rows, images.finished)
        teams = value_on(place.target, kernels.TEAMS)
        try:
            while state[kernels.STAGE] < count:
                level = int(state[STAGES + int(state[kernels.STAGE]) * STAGE_FIELDS + 1])
                cost = (8.0 + 12.0 * self.colors.active) * pixels(images.cameras[level]) / teams
                times = 1 if place.target == "cpu" else min(_GPU_BATCH, 3 * count)
                launch = kernels.icp_step.on(place, "float32", (teams,), cost_ns=cost, times=times)
                launch(images.depths, self.model, self.colors, self.noise, probe, work)
                state = place.to_numpy(work.state)
        except BaseException:
            images.finished[:] = 0  # a launch that Ctrl-C cut short has counted only some teams
            raise
        found = np.eye(4)
        found[:3, :3] = state[kernels.MOTION : kernels.MOTION + 9].reshape(3, 3)
        found[:3, 3] = state[kernels.MOTION + 9 : kernels.BASIS]
        is_found = not state[kernels.FAILED] and np.isfinite(found).all()
        return _Run(found if is_found else None, state[-count * FIELDS :].reshape(count, FIELDS))


@lru_cache(64)
def _first_state(
    stages: tuple[Stage, ...], cameras: tuple[Pinhole, ...], shade_fx: float, shade_levels: int
) -> Matrix:
    """Return a solver's state, with stages on levels that exist, of about one size of pixel."""
    state = np.zeros(STAGES + len(stages) * (STAGE_FIELDS + FIELDS))
    state[kernels.GAIN], state[kernels.SHADE_NOISE] = 1.0, _FIRST_SHADE_NOISE
    missing = max(round(math.log(_USUAL_PIXELS / pixels(cameras[0]), 4)), 0)
    for row, stage in zip(range(STAGES, len(state), STAGE_FIELDS), stages, strict=False):
        level = min(max(int(stage.level) - missing, 0), len(cameras) - 1)
        shade_level = min(max(round(math.log2(shade_fx / cameras[level].fx)), 0), shade_levels - 1)
        state[row : row + STAGE_FIELDS] = stage.kind, level, shade_level, *stage[3:]
    return state


def _supports(fixing: Matrix, conflicting: Matrix, seen: Matrix) -> list[float]:
    """Return the shares that agreeing points have in fixing a span of twists, from the least.

    A floor agrees wherever a camera slides on it, and so fitness alone says little.
    """
    agreeing, both = Equations.hessian_of(fixing), Equations.hessian_of(fixing + conflicting)
    strengths, twists = np.linalg.eigh(seen.T @ both @ seen)
    whitening = seen @ twists / np.sqrt(np.maximum(strengths, 1e-12 * strengths[-1]))
    shares: list[float] = np.linalg.eigvalsh(whitening.T @ agreeing @ whitening).tolist()
    return shares


def _correlation(sums: Matrix) -> float:
    count, a, b, aa, bb, ab, with_contrast = sums[
        kernels.SHADES : kernels.SHADE_ERRORS + 1
    ].tolist()
    if with_contrast < kernels.FEWEST_MATCHES:
        return math.nan
    return float(count * ab - a * b) / math.sqrt(
        max((count * aa - a * a) * (count * bb - b * b), 1e-30)
    )
