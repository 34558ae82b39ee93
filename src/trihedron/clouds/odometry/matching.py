"""Laying one scan on the local map, from coarse to fine."""

from functools import cached_property

import numpy as np

from ...geometry.least_squares import Matrix
from ..arguments import Points
from ..icp.kernels import GENERALISED
from ..icp.solver import Fit, Level, Settings, Status
from ..icp.surfaces import patch_table
from ..sampling.downsample import voxel_centroids
from .local_map import LocalMap, scan_about_sensor
from .motion import pose_after, turn_between

_SETTINGS = Settings(
    GENERALISED, robust=0.1, k=12, max_steps=30, min_fitness=0.3, mends_lines=False
)
_FINE_REACH, _COARSE_VOXEL, _COARSE_REACH = 2.0, 3.0, 12.0
"""In the map's voxels: how far apart a pair may be at each level, and the coarse level's voxel."""
_COARSE_STEPS, _SEARCH_STEPS = 10, 30
_TURNS = np.radians([[0, 0, 25], [0, 0, 50], [0, 0, 75], [30, 0, 0], [0, 30, 0]])
_MOVES = np.array([[6.0, 0, 0], [0, 6, 0]])
"""The turns, and the moves in voxels, that a search tries each way."""
FEWEST_POINTS = 50
"""A scan that fills fewer voxels than this is as good as blank."""
MARGIN = 1.02
"""A pose must fit this much better to replace a likelier one."""
_LEAST_AGREEMENT, _LEAST_QUALITY = 0.35, 0.6
"""The least `Agreement.least` and `quality_of` a fit that ICP itself does not vouch for."""
_SHARP_TURN = np.radians(10)
"""A predicted turn of more than this may have stopped, so the last pose is tried as well."""
_WIDEST_PATCH, _ROUGHEST_PATCH = 6.0, 0.2
"""A patch of more voxels, or a rougher one, may join two scan lines that share no surface. Such
patches travel with the sensor, and would hold it still in a corridor."""
_LEAST_RESISTANCE, _FACING = 0.005, 0.7
"""A direction is free if the normals' mean square along it is below this, and so is the share of
the patches that face it with at least this cosine."""


def is_found(fit: Fit) -> bool:
    """Return whether the scan lies on the map.

    Traffic and an uncorrected sweep conflict with the map in places, which `register` would call a
    mismatch. Such a fit still counts if most of the scan has a match, and most of that agrees.
    """
    if fit.status in (Status.CONVERGED, Status.UNDERCONSTRAINED):
        return True
    agreement = fit.agreement
    is_tolerable = agreement.least >= _LEAST_AGREEMENT and quality_of(fit) >= _LEAST_QUALITY
    return fit.status != Status.NO_OVERLAP and is_tolerable and not agreement.is_blind


def quality_of(fit: Fit) -> float:
    """Return about the share of the scan that has a match and does not conflict with it."""
    agreeing, conflicting = fit.agreement.agreeing, fit.agreement.conflicting
    return fit.fitness * agreeing / max(agreeing + conflicting, 1.0)


class Matcher:
    """ICP of one scan against the map. All poses are `world_from_sensor`."""

    def __init__(self, points: Points, local: LocalMap) -> None:
        self.map, self.thinned = local, voxel_centroids(points, local.voxel)
        self.points = points
        self._scans = [scan_about_sensor(points._replace(array=self.thinned)), local.scan]

    @cached_property
    def _fine(self) -> Level:
        return Level(self._scans, (None, None), _FINE_REACH * self.map.voxel, _SETTINGS)

    @cached_property
    def _coarse(self) -> Level:
        voxel = _COARSE_VOXEL * self.map.voxel
        return Level(self._scans, (voxel, voxel), _COARSE_REACH * self.map.voxel, _SETTINGS)

    @cached_property
    def _free_moves(self) -> Matrix:
        """Columns of the directions, in the sensor's frame, that no sound surface faces."""
        place, surface = self.map.place, self._fine.source
        _, normals, _, radius, roughness = patch_table(place, surface)
        is_sound = (radius < _WIDEST_PATCH * self.map.voxel) & (roughness < _ROUGHEST_PATCH)
        normals = normals[:, is_sound]
        if 10 * (count := normals.shape[1]) < len(is_sound):  # too few to speak for the scan
            return np.empty((3, 0))
        strengths, axes = np.linalg.eigh(normals @ normals.T / count)
        facing = (abs(axes.T @ normals) > _FACING).mean(1)
        is_free = np.maximum(strengths, facing) < _LEAST_RESISTANCE
        if surface.axis != (0, 0, 0):  # a 2D scan is held by its own plane
            is_free &= abs(np.array(surface.axis) @ axes) < _FACING
        return np.asarray(axes[:, is_free])

    def nudge(self, start: Matrix) -> Matrix:
        """Return the pose that is reached from coarse to fine, with no verdict on it."""
        poses, _ = self._coarse.descend((self.map.map_from_world @ start)[None], _COARSE_STEPS)
        return np.asarray(self.map.world_from_map @ self._fine.descend(poses, _COARSE_STEPS)[0][0])

    def refine(self, start: Matrix, guess: Matrix) -> Fit:
        """Return the fit from a start within a voxel or so. Free moves keep to the guess."""
        level, inward = self._fine, self.map.map_from_world
        level.settings = _SETTINGS
        fit = level.run(inward @ start)
        if fit.is_weak and self._free_moves.size and fit.status != Status.NO_OVERLAP:
            free, pose = fit.pose[:3, :3] @ self._free_moves, fit.pose.copy()
            pose[:3, 3] += free @ free.T @ (inward @ guess - pose)[:3, 3]
            poses, _ = level.descend(pose[None], _COARSE_STEPS, np.vstack([0 * free, free]))
            (agreement,) = level.agreements(poses)
            # Nothing sound resists the free moves, so only the points' overall agreement counts.
            is_on = agreement.agreeing > 4 * agreement.conflicting
            status = Status.UNDERCONSTRAINED if is_on else Status.MISMATCHED
            fit = fit._replace(pose=poses[0], status=status, agreement=agreement)
        return fit._replace(pose=self.map.world_from_map @ fit.pose)

    def follow(self, guess: Matrix, last: Matrix) -> Fit:
        """Return the fit from a guess that may be some voxels and tens of degrees off."""
        starts = [guess, last] if turn_between(guess, last) > _SHARP_TURN else [guess]
        return self._best(starts, _COARSE_STEPS, guess)

    def search(self, guess: Matrix, last: Matrix) -> Fit:
        """Return the best fit from starts all round a guess and the last known pose."""
        twists = [np.r_[turn, 0, 0, 0] for turn in _TURNS]
        twists += [np.r_[0, 0, 0, move * self.map.voxel] for move in _MOVES]
        offsets = [np.eye(4), *(pose_after(way * twist) for twist in twists for way in (1, -1))]
        centres = [guess] if np.allclose(guess, last) else [guess, last]
        starts = [own @ offset for own in centres for offset in offsets]
        return self._best(starts, _SEARCH_STEPS, guess)

    def _best(self, starts: list[Matrix], steps: int, guess: Matrix) -> Fit:
        """Refine all starts at the coarse level, and the best of them at the fine one."""
        poses, _ = self._coarse.descend(self.map.map_from_world @ np.array(starts), steps)
        rivals = self._coarse.agreements(poses) if len(poses) > 1 else []
        scores = [own.agreeing - own.conflicting for own in rivals]
        best = next((k for k, own in enumerate(scores) if own * MARGIN >= max(scores)), 0)
        fit = self.refine(self.map.world_from_map @ poses[best], guess)
        if fit.status != Status.UNDERCONSTRAINED:
            return fit
        # The coarse level may have slid or spun where only the guess can be trusted.
        held = self.refine(guess, guess)
        return held if is_found(held) and quality_of(held) * MARGIN >= quality_of(fit) else fit
