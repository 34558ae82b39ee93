"""Following a depth camera against the volume that it builds."""

from typing import Any, NamedTuple

import numpy as np

from ..geometry.camera import Camera
from ..geometry.least_squares import Equations, Matrix, motion_of
from ..geometry.poses import inverse, rigid
from ..runtime.arrays import Array, Place
from ..runtime.lang import LANES, value_on
from . import alignment, integration
from .frames import Frame, checked_camera
from .lattice import motion_fields
from .results import Status, Step
from .volume import Volume

_MOST_PIXELS = 120_000
"""The finest level that is matched has no more than this."""
_FEWEST_PIXELS = 900
_MOST_RAYS, _MOST_NORMALS = 30_000, 8_000
_FEWEST_MATCHES = 150
_LEAST_OVERLAP, _LEAST_FITNESS = 0.2, 0.7
_RESUMING_OVERLAP, _RESUMING_FITNESS = 0.5, 0.85
_WEAKEST = 1e-3
"""A direction of motion is unseen if it changes the mean squared error by less than this."""
_NOISY_DEPTH = 1.25
"""Metres beyond which a reading counts less and less."""
_ALL = np.eye(6)


class _Level(NamedTuple):
    """The fields of a `Level`."""

    values: Array
    first: int
    pitch: int
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float

    @property
    def pixels(self) -> int:
        return self.width * self.height


class _Stage(NamedTuple):
    """Steps on one level, until they move the points by less than `enough` of their depth."""

    level: int
    steps: int
    reach: float
    knee: float
    cosine: float
    enough: float


_ROUGH = (_Stage(3, 10, 0.3, 0.05, 0.5, 3e-3), _Stage(2, 8, 0.12, 0.012, 0.7, 6e-4))
_FINE = (_Stage(1, 6, 0.06, 0.005, 0.8, 2e-4), _Stage(0, 5, 0.04, 0.004, 0.8, 1e-4))


class _Match(NamedTuple):
    pose: Matrix
    status: Status
    overlap: float
    fitness: float


class Tracker:
    """Finds each frame's pose by point-to-plane ICP against a volume, and then fuses it there.

    The options are those of `Volume.integrate`.
    """

    def __init__(
        self,
        volume: Volume,
        camera: Camera,
        *,
        units_per_metre: float | None = None,
        color_camera: Camera | None = None,
        color_from_depth: Array | None = None,
    ) -> None:
        if not isinstance(volume, Volume):
            raise TypeError(f"volume must be a Volume, got {type(volume).__name__}")
        self.volume, self.camera = volume, checked_camera("camera", camera)
        self.world_from_camera: Matrix = np.eye(4)
        """The last pose that was found, from which the next search starts."""
        self._options = (units_per_metre, color_camera, color_from_depth)
        self._last_motion: Matrix | None = None
        self._is_lost, self._saw_all = False, False

    def step(
        self,
        depth: Array,
        color: Array | None = None,
        hint: Array | None = None,
        *,
        mask: Array | None = None,
    ) -> Step:
        """Track and fuse one frame. This waits for the device.

        The search starts from `hint`, a `world_from_camera`, or else from the last pose. That is
        also where a frame goes if the volume is empty. An underconstrained frame stays there in the
        directions that it cannot see. A lost or blank frame changes nothing.
        """
        volume = self.volume
        start = rigid("hint", self.world_from_camera if hint is None else hint)
        frame = volume._frame(depth, self.camera, color, mask, *self._options)
        if not volume.blocks:
            pixels = volume._fuse(frame, start)
            if not pixels:
                return Step(self.world_from_camera.copy(), Status.LOST, 0.0, 0.0, 0)
            self.world_from_camera, self._last_motion = start, None
            self._is_lost, self._saw_all = False, False
            return Step(start.copy(), Status.TRACKED, 1.0, 1.0, pixels)

        levels, inside = _pyramid(volume, frame, start)
        starts = [start] if hint is None else [start, self.world_from_camera]
        if self._last_motion is not None:
            starts.append(self.world_from_camera @ self._last_motion)
        best = None
        for start in starts:
            match = _Search(volume, frame.place, levels, start).run(inside)
            if self._is_credible(match, hint is not None) and (
                not best or match.status == Status.TRACKED
            ):
                best = match
                if match.status == Status.TRACKED:
                    break
        if not best:
            self._is_lost = True
            return Step(self.world_from_camera.copy(), Status.LOST, match.overlap, match.fitness, 0)
        pixels = volume._fuse(frame, best.pose)
        self._last_motion = None if self._is_lost else inverse(self.world_from_camera) @ best.pose
        self.world_from_camera = best.pose
        self._is_lost, self._saw_all = False, best.status == Status.TRACKED
        return Step(best.pose.copy(), best.status, best.overlap, best.fitness, pixels)

    def _is_credible(self, match: _Match, has_hint: bool) -> bool:
        if not self._is_lost or has_hint:
            return match.status != Status.LOST
        # A lost camera may be anywhere, and one wall fits another: it must find the same view.
        allowed = [Status.TRACKED] if self._saw_all else [Status.TRACKED, Status.UNDERCONSTRAINED]
        return (
            match.status in allowed
            and match.overlap >= _RESUMING_OVERLAP
            and match.fitness >= _RESUMING_FITNESS
        )


def _pyramid(volume: Volume, frame: Frame, pose: Matrix) -> tuple[list[_Level], float]:
    """Return the levels to match, finest first, and that one's readings within the volume."""
    place, camera = frame.place, frame.camera
    counters = place.zeros((integration.COUNTERS,), "int64")
    depth = volume._clean(frame, volume._lattice.viewpoint(camera, pose), counters)[0]
    given = _Level(depth, 0, camera.width, *vars(camera).values())
    levels = [_filtered(place, given, 2 if given.pixels > _MOST_PIXELS else 1)]
    while levels[0].pixels > _MOST_PIXELS:
        levels = [_filtered(place, levels[0], 2)]
    while len(levels) < 4 and levels[-1].pixels >= 4 * _FEWEST_PIXELS:
        levels.append(_filtered(place, levels[-1], 2))
    inside = np.inf if volume.dims is None else int(counters[integration.USED])
    return levels, inside * levels[0].pixels / given.pixels


def _teams(place: Place, level: _Level) -> tuple[int, int]:
    return level.height, -(-level.width // value_on(place.target, LANES))


def _filtered(place: Place, fine: _Level, stride: int) -> _Level:
    width, height = -(-fine.width // stride), -(-fine.height // stride)
    centre = ((middle + 0.5) / stride - 0.5 for middle in (fine.cx, fine.cy))
    pitch = width + -width % alignment.BORDER + alignment.BORDER
    values = place.zeros((height + 2, pitch), "float32")
    level = _Level(values, pitch, pitch, width, height, fine.fx / stride, fine.fy / stride, *centre)
    alignment.filter_depth.launch(
        place, "float32", _teams(place, level), *fine, stride, *level, cost_ns=300.0
    )
    return level


def _model(volume: Volume, place: Place, drawn: _Level, pose: Matrix) -> tuple[Any, ...]:
    """Return the fields of a `Model`."""
    depth = volume._render(Camera(*drawn[3:]), pose, 1.0, _ALL[:3, :3])[0]
    level, coarseness = drawn._replace(values=depth, first=0, pitch=drawn.width), 0
    while level.pixels > _MOST_NORMALS:
        level, coarseness = _filtered(place, level, 2), coarseness + 1
    level = level if coarseness else _filtered(place, level, 1)
    normals = place.empty((level.height, level.pitch, 3), "float32")
    alignment.write_normals.launch(
        place, "float32", _teams(place, level), *level, normals, cost_ns=50.0
    )
    return depth, *drawn[3:], normals, coarseness, level.pitch


class _Search:
    """ICP from one start. Its motions lead from the frame to the start, and are in voxels."""

    def __init__(self, volume: Volume, place: Place, levels: list[_Level], start: Matrix) -> None:
        self.place, self.levels, self.voxel = place, levels, volume.voxel
        drawn = next((level for level in levels if level.pixels <= _MOST_RAYS), levels[-1])
        self.start, self.model = start, _model(volume, place, drawn, start)
        self.rows = place.empty((levels[0].height, alignment.FIELDS), "float32")
        self.sums = np.zeros(alignment.FIELDS)

    def run(self, inside: float) -> _Match:
        still = np.eye(4)
        motion = self._descend(_ROUGH, still, _ALL)
        seen = self._seen_twists(motion)
        if seen.shape[1] < 6:
            # Too few matches may be all that hides a direction, so get closer and look again.
            closer = self._descend(_FINE[:1], motion, _ALL)
            if closer is not None and self._seen_twists(closer).shape[1] == 6:
                motion, seen = closer, _ALL
            else:
                motion = self._descend(_ROUGH, still, seen)
        motion = self._descend(_FINE, motion, seen)
        readings, covered, agreeing = self.sums[alignment.READINGS :].tolist()
        overlap, fitness = (
            min(covered / max(min(readings, inside), 1), 1.0),
            agreeing / max(covered, 1),
        )
        if motion is None or overlap < _LEAST_OVERLAP or fitness < _LEAST_FITNESS:
            return _Match(self.start, Status.LOST, overlap, fitness)
        motion[:3, 3] *= self.voxel
        motion = self.start @ motion
        return _Match(
            motion,
            Status.TRACKED if seen.shape[1] == 6 else Status.UNDERCONSTRAINED,
            overlap,
            fitness,
        )

    def _seen_twists(self, motion: Matrix | None) -> Matrix:
        equations = None if motion is None else self._equations(_ROUGH[-1], motion, twins=True)
        return equations.seen_twists(_WEAKEST) if equations else _ALL

    def _descend(
        self, stages: tuple[_Stage, ...], motion: Matrix | None, seen: Matrix
    ) -> Matrix | None:
        if motion is None:
            return None
        for stage in stages:
            for _ in range(stage.steps):
                if not (equations := self._equations(stage, motion)):
                    return None
                twist = equations.solve(seen)
                motion = motion_of(twist) @ motion
                if equations.travel(twist) < stage.enough * equations.reach:
                    break
        return motion

    def _equations(self, stage: _Stage, motion: Matrix, twins: bool = False) -> Equations | None:
        """Return the equations of a stage's level or, if that has too few matches, a finer one."""
        gates = (
            stage.reach,
            stage.knee,
            stage.cosine,
            (self.voxel / _NOISY_DEPTH) ** 2,
            int(twins),
        )
        rest = (*self.model, *motion_fields(motion), *gates, self.rows)
        for level in self.levels[stage.level :: -1]:
            alignment.sum_row.launch(
                self.place, "float32", (level.height,), *level, *rest, cost_ns=8.0 * level.width
            )
            self.sums = self.place.to_numpy(self.rows)[: level.height].sum(0, dtype=np.float64)
            if self.sums[alignment.COVERED] >= _FEWEST_MATCHES and Equations.has_weight(self.sums):
                return Equations(self.sums)
        return None
