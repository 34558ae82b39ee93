"""Iterating closest points at one voxel size, and the verdict on it."""

import math
from typing import NamedTuple

import numpy as np

from ...geometry.least_squares import NO_PROBE, Equations, Matrix, WeakDirections, surface_equations
from ...runtime.arrays import Array
from ...runtime.compat import StrEnum
from ...runtime.launcher import reused
from ...spatial.point_tree.tree import NONE
from . import stepping, verdict
from .kernels import PLANE, POINT, Pairing, pair_points, sum_errors
from .scan_lines import false_patches, has_weak_move, is_free, swayed_moves, upright
from .scans import Scan
from .stepping import FIELDS, MOVING, PHASE, SETTLED, STEPS, TOTALS
from .surfaces import NO_AXIS, Surface, patch_table, split_for, with_normals
from .verdict import Agreement

_DAMPING = 1e-6 * np.eye(6)
"""Keeps a step finite where the surfaces can slide."""
_RIGID = 1e6
"""The stiffness that holds a pose still in a direction."""
_STEPS_PER_WAIT = 6
"""The steps that a GPU is given at a time. Those after the last cost only their launches."""
_MOST_TEAMS = 512
_FEW_PATCHES = 8
"""A cloud with the points of fewer patches than this shows no surface."""
_SMOOTHING = ((1 / 256, 16), (1 / 64, 32), (1 / 16, 32), (1 / 12, 96))
"""The voxels, in radii, and the neighbours with which to look again for a surface that noise or
repeated points have hidden."""
_SMOOTH, _SAME = 0.4, 0.01
"""They are tried below this smoothness, or half of it to overturn conflicts that were seen. One
that ends within this many radii confirms a pose."""
_SLOPE_VOXEL = 1 / 16
"""The one of these at which to look for gentle slopes."""
_PULL = 3.0
"""In Cauchy scales, the error beyond which a pair has under a tenth of its weight."""
_NO_GAIN = 0.7
"""With more than this share of the patches left, nothing is smoothed."""


class Status(StrEnum):
    """How a registration ended. Each member equals its name in lower case.

    Attributes
    ----------
    CONVERGED
        The pose settled, the surfaces coincide, and they fix all six directions.
    MISMATCHED
        The surfaces do not coincide at this pose, so it is probably wrong.
    AMBIGUOUS
        A different pose fits about as well. Only `align` looks for one.
    UNDERCONSTRAINED
        The surfaces coincide but can slide, as a corridor can.
    NO_OVERLAP
        Too few points found a match.
    UNFINISHED
        The pose was still moving after the last step.

    Examples
    --------
    >>> from trihedron import clouds
    >>> clouds.Status.MISMATCHED == "mismatched"
    True
    """

    CONVERGED = "converged"
    MISMATCHED = "mismatched"
    AMBIGUOUS = "ambiguous"
    UNDERCONSTRAINED = "underconstrained"
    NO_OVERLAP = "no_overlap"
    UNFINISHED = "unfinished"


class Settings(NamedTuple):
    """The options of `register` that hold at every voxel size."""

    method: int
    robust: float = 0.1
    k: int = 16
    max_steps: int = 100
    min_fitness: float = 0.1
    mends_lines: bool = True


class Fit(NamedTuple):
    """A pose between the two scans' origins, and how well it fits."""

    pose: Matrix
    status: Status
    fitness: float
    rmse: float
    agreement: Agreement
    is_weak: bool
    """Whether the surfaces hold some translation only weakly."""


class Level:
    """ICP between two scans at one voxel size each, or None for all their points."""

    def __init__(
        self,
        scans: list[Scan],
        voxels: tuple[float | None, float | None],
        distance: float,
        settings: Settings,
    ) -> None:
        self.scans, self.voxels, self.distance, self.settings = scans, voxels, distance, settings
        self.place, self.precision, _ = scans[0].points
        _, radius, self.remote = scans[0].extent
        self.unit = self.radius = radius or distance
        may_be_2d = scans[0].plane is not None
        self.source, count = scans[0].surface(voxels[0], settings.k, may_be_2d)
        self.target, others = scans[1].surface(voxels[1], settings.k, may_be_2d)
        self.counts, self.steps = (count, others), 0
        self.is_small = min(self.counts) < _FEW_PATCHES * settings.k
        self._is_by_pairs = self.is_small
        """A handful of points have no surface, but pair by pair they may still fix a pose."""
        self._mended: tuple[Surface, Surface, Matrix] | None = None
        """Once scan lines have been set right: the surfaces as given, and any move that is free."""
        self._matches: Array = ()

    def refine(self, start: Matrix) -> Fit:
        """Like `run`, but look again at larger voxels if noise may have decided the verdict."""
        fit = self.run(start)
        if fit.status == Status.NO_OVERLAP or self.is_small:
            return fit
        for share, k in _SMOOTHING:
            is_refuted = fit.status == Status.MISMATCHED and not fit.agreement.is_blind
            is_rough = fit.agreement.smoothness < (_SMOOTH / 2 if is_refuted else _SMOOTH)
            # Larger patches would find slopes in scan lines too.
            may_slope = fit.status == Status.UNDERCONSTRAINED and not self._mended
            if not (is_rough or (may_slope and share == _SLOPE_VOXEL)):
                continue
            if (level := self._smoothed(share, k)) is None:
                continue
            other, self.steps = level.run(start), self.steps + level.steps
            is_clearer = other.agreement.smoothness > min(fit.agreement.smoothness, _SMOOTH)
            if other.agreement.is_blind or not is_clearer:
                continue
            gap = abs(other.pose - fit.pose)[:3] * [*[self.radius] * 3, 1]
            if fit.status == other.status == Status.CONVERGED and gap.max() < _SAME * self.radius:
                fit = fit._replace(agreement=other.agreement)
            elif is_rough or other.status == Status.CONVERGED:
                fitness, rmse = self._fitness(self._survey(other.pose)[1])
                fit = other._replace(fitness=fitness, rmse=rmse)
        return fit

    def _smoothed(self, share: float, k: int) -> "Level | None":
        """Return a level with larger patches than these, if the clouds have points for one."""
        voxel = 2.0 ** round(math.log2(share * self.radius))
        settings = self.settings._replace(k=max(k, self.settings.k))
        sizes = max(voxel, self.voxels[0] or 0), max(voxel, self.voxels[1] or 0)
        level = Level(self.scans, sizes, max(self.distance, 2 * voxel), settings)
        kept = min(level.counts[n] / self.counts[n] for n in (0, 1)) * self.settings.k / settings.k
        return None if level.is_small or kept > _NO_GAIN else level

    def run(self, start: Matrix) -> Fit:
        """Return the best pose near a start, which it keeps in the directions that are free."""
        (pose,), (phase,) = self.descend(start[None], self.settings.max_steps)
        pairing, sums, agreement = self._survey(pose)
        if agreement.is_copy and self.settings.k <= Settings(PLANE).k and not self._is_by_pairs:
            self._is_by_pairs = True  # with wider patches, chance alone would look like a copy
            pairing, sums, agreement = self._survey(pose)
        status = Status.CONVERGED if phase == SETTLED else Status.UNFINISHED
        is_weak = Equations.has_weight(sums) and has_weak_move(sums)
        if is_weak and self.settings.mends_lines and self._mend_scan_lines(pose):
            return self.run(start)
        free, is_gentle = self._free_twists(pairing, sums)
        if self._mended and self._mended[2].size and not free.size:
            free = self._mended[2]
        if is_gentle and self.settings.method != PLANE:
            # The other methods' pull along the surface would outweigh so slight a slope.
            self.settings = self.settings._replace(method=PLANE)
            return self.run(pose if not free.shape[1] else start)
        if phase == stepping.WEIGHTLESS:
            status = Status.UNDERCONSTRAINED
        elif free.shape[1]:
            (pose,), _ = self.descend(start[None], self.settings.max_steps, free)
            (_, sums, agreement), status = self._survey(pose), Status.UNDERCONSTRAINED
        fitness, rmse = self._fitness(sums)
        if not fitness or fitness < self.settings.min_fitness:
            pose, status = start, Status.NO_OVERLAP
        elif status != Status.UNFINISHED and not agreement.coincides:
            is_excused = status == Status.UNDERCONSTRAINED and agreement.is_blind
            status = status if is_excused else Status.MISMATCHED
        return Fit(pose, status, fitness, rmse, agreement, is_weak)

    def descend(
        self, poses: Matrix, max_steps: int, held: Matrix | None = None
    ) -> tuple[Matrix, list[float]]:
        """Refine `(K, 4, 4)` poses with no step along the `held` columns. Return their phases."""
        place, precision = self.place, self.precision
        pairing, state = self._pairing(poses)
        stiffness = _DAMPING if held is None else _DAMPING + _RIGID * held @ held.T
        schedule = reused(
            stepping.Schedule(self.unit, pairing.cauchy_scale, place.upload(stiffness))
        )
        shape, split = (len(poses), pairing.teams), split_for(place, self._leaves * len(poses))
        sums = place.empty((*shape, FIELDS), "float32")
        pair = pair_points.on(place, precision, (len(poses), self._leaves << split), cost_ns=2e3)
        add = sum_errors.on(place, precision, shape, cost_ns=300.0 * pairing.share)
        step = stepping.take_step.on(place, "float64", (len(poses),), cost_ns=1000.0)
        stint = _STEPS_PER_WAIT if place.target == "cuda" else 1
        for done in range(0, max_steps, stint):
            for _ in range(min(stint, max_steps - done)):
                pair(pairing, split, self.distance**2)
                add(pairing, self.settings.method, sums)
                step(pairing.state, sums, pairing.teams, schedule)
            state = place.to_numpy(pairing.state)
            if MOVING not in state[:, PHASE]:
                break
        self.steps += int(state[:, STEPS].max())
        if len(poses) == 1 and Equations.has_weight(totals := state[0, TOTALS:]):
            self.radius = self.unit * verdict.radius_of(Equations(totals)) or self.radius
        return stepping.poses_in(state), state[:, PHASE].tolist()

    def agreements(self, poses: Matrix) -> list[Agreement]:
        """Return how well the surfaces coincide at each of `(K, 4, 4)` poses."""
        pairing = self._pairing(poses)[0]
        sums = self.place.zeros((2 * len(poses), pairing.teams, FIELDS), "float32")
        self._sum_agreement(pairing, sums)
        totals = self._totals(sums)
        return [verdict.agreement_in(*totals[k : k + 2]) for k in range(0, len(totals), 2)]

    @property
    def _leaves(self) -> int:
        return self.source.tree.leaves

    def _pairing(self, poses: Matrix) -> tuple[Pairing, Matrix]:
        """Return a pairing at some poses, which keeps the last one's matches, and its state."""
        place, slots = self.place, len(poses) * len(self.source.tree.indices)
        if len(self._matches) != slots:
            self._matches = place.full((slots,), "int32", NONE)
        share = max(-(-self._leaves // _MOST_TEAMS), 32 if place.target == "cpu" else 1)
        distance = self.distance / self.unit
        tightest = self.settings.robust * distance
        state = stepping.first_state(poses, max(distance, tightest))
        pairing = Pairing(
            source=self.source,
            target=self.target,
            state=place.upload(state),
            matches=self._matches,
            share=share,
            teams=-(-self._leaves // share),
            per_unit=1 / self.unit,
            distance=distance,
            cauchy_scale=tightest,
            remote=self.remote / self.unit,
        )
        return reused(pairing), state

    def _sum_agreement(self, pairing: Pairing, out: Array) -> None:
        place, precision, count = self.place, self.precision, len(pairing.state)
        split = split_for(place, self._leaves * count)
        pair = pair_points.on(place, precision, (count, self._leaves << split), cost_ns=3e3)
        pair(pairing, split, max(self.distance, verdict.BAND * self.radius) ** 2)
        shape, cost = (count, 2, pairing.teams), 300.0 * pairing.share
        add = verdict.sum_agreement.on(place, precision, shape, cost_ns=cost)
        if self._mended:
            pairing = pairing._replace(source=self._mended[0], target=self._mended[1])
        add(pairing, self.radius / self.unit, out)

    def _sum_constraints(self, pairing: Pairing, probe: WeakDirections, out: Array) -> None:
        method = PLANE if self.settings.method == PLANE else POINT
        method = method if self._is_by_pairs else verdict.BOTH_NORMALS
        shape, cost = (pairing.teams,), 300.0 * pairing.share
        add = verdict.sum_constraints.on(self.place, self.precision, shape, cost_ns=cost)
        add(pairing, method, self.settings.k, probe, out)

    def _totals(self, sums: Array) -> Matrix:
        return np.asarray(self.place.to_numpy(sums).sum(-2, dtype=np.float64))

    def _survey(self, pose: Matrix) -> tuple[Pairing, Matrix, Agreement]:
        """Return the pairing at a pose, the sums of its constraints, and its agreement."""
        pairing = self._pairing(pose[None])[0]
        sums = self.place.zeros((3, pairing.teams, FIELDS), "float32")
        self._sum_agreement(pairing, sums)
        self._sum_constraints(pairing, NO_PROBE, sums[2])
        agreeing, conflicting, constraints = self._totals(sums)
        return pairing, constraints, verdict.agreement_in(agreeing, conflicting)

    def _fitness(self, sums: Matrix) -> tuple[float, float]:
        points, matches, squares = sums[stepping.POINTS : stepping.VOTES].tolist()
        rmse = self.unit * math.sqrt(squares / matches) if matches else math.nan
        return matches / max(points, 1), rmse

    def _mend_scan_lines(self, pose: Matrix) -> bool:
        """Keep the patches of scan lines from swaying a weak move, and return whether any did."""
        if self._mended or self._is_by_pairs or self.source.axis != NO_AXIS:
            return False
        own = patch_table(self.place, self.source)
        is_false = false_patches(own, -self.scans[0].origin)
        if not (moves := swayed_moves(own.normal, is_false)).size:
            return False
        turned = pose[:3, :3] @ moves
        free = turned[:, is_free(own.normal[:, ~is_false], moves)]
        # Once the sensors are well apart, a patch of lines no longer meets its twin.
        travel = pose[:3, 3] - pose[:3, :3] @ self.scans[0].origin + self.scans[1].origin
        if not free.size and math.hypot(*travel) > _PULL * self.settings.robust * self.distance:
            return False
        other = patch_table(self.place, self.target)
        is_theirs = false_patches(other, -self.scans[1].origin)
        self._mended = self.source, self.target, np.vstack([0 * free, free])
        self.source = with_normals(self.place, self.source, upright(own.normal, is_false, moves))
        self.target = with_normals(
            self.place, self.target, upright(other.normal, is_theirs, turned)
        )
        # The other methods also pull each point to its match, which lies on the same line.
        self.settings = self.settings._replace(method=PLANE)
        return True

    def _free_twists(self, pairing: Pairing, sums: Matrix) -> tuple[Matrix, bool]:
        """Return orthonormal columns at right angles to all the twists that the surfaces fix.

        Also return whether it takes gentle slopes to fix any of those.
        """
        if not Equations.has_weight(sums):
            return np.eye(6), False
        sloping: list[list[float]] = []

        def probing(probe: WeakDirections) -> tuple[Matrix, float]:
            out = self.place.empty((pairing.teams, FIELDS), "float32")
            self._sum_constraints(pairing, probe, out)
            totals = self._totals(out)
            is_fixed = verdict.gently_fixed(totals, sums[stepping.MATCHES])
            for twist, counts in zip(probe[1:], is_fixed, strict=True):
                sloping.extend([[*twist.turn, *twist.move]] * counts)
            return totals, totals[stepping.VOTES]

        strong = Equations(sums).twists(seen=True)
        if strong.shape[1] == 6:
            return strong[:, :0], False
        fixed = surface_equations(sums, probing).twists(seen=True)
        if is_gentle := strong.shape[1] + len(sloping) > fixed.shape[1]:
            fixed = np.column_stack([strong, *sloping])
        basis = np.linalg.svd(fixed)[0] if fixed.size else np.eye(6)
        return basis[:, fixed.shape[1] :], is_gentle
