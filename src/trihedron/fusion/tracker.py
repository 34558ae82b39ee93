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
_FEWEST_MATCHES = 50
_LEAST_OVERLAP, _LEAST_FITNESS = 0.2, 0.7
_WEAKEST = 1.5e-3
"""A direction of motion is unseen if it changes the mean squared error by less than this."""
_ALL = np.eye(6)


class _Stage(NamedTuple):
    """Steps on one level, until they move the points by less than `enough` of their depth."""

    level: int
    steps: int
    reach: float
    knee: float
    enough: float


_ROUGH = (_Stage(3, 10, 0.3, 0.05, 3e-3), _Stage(2, 8, 0.12, 0.012, 6e-4))
_FINE = (_Stage(1, 6, 0.06, 0.005, 2e-4), _Stage(0, 5, 0.04, 0.004, 1e-4))


class _Match(NamedTuple):
    motion: Matrix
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
            return Step(start.copy(), Status.TRACKED, 1.0, 1.0, pixels)

        levels = _pyramid(volume, frame, start)
        starts = [start] if hint is None else [start, self.world_from_camera]
        if self._last_motion is not None:
            starts.append(self.world_from_camera @ self._last_motion)
        for start in starts:
            match = _Search(volume, frame.place, levels, start).run()
            if match.status != Status.LOST:
                pose = start @ match.motion
                pixels = volume._fuse(frame, pose)
                self._last_motion, self.world_from_camera = (
                    inverse(self.world_from_camera) @ pose,
                    pose,
                )
                return Step(pose.copy(), match.status, match.overlap, match.fitness, pixels)
        return Step(self.world_from_camera.copy(), Status.LOST, match.overlap, match.fitness, 0)


def _pyramid(volume: Volume, frame: Frame, pose: Matrix) -> list[tuple[Any, ...]]:
    """Return the fields of each `Level` to match, the finest first."""
    place, camera, lanes = frame.place, frame.camera, value_on(frame.place.target, LANES)
    counters = place.empty((integration.COUNTERS,), "int64")
    depth = volume._clean(frame, volume._lattice.viewpoint(camera, pose), counters)[0]
    level, (width, height, fx, fy, cx, cy) = (
        (depth, 0, camera.width, *vars(camera).values()),
        vars(camera).values(),
    )
    levels: list[tuple[Any, ...]] = []
    while not levels or (len(levels) < 4 and width * height >= 4 * _FEWEST_PIXELS):
        stride = 2 if levels or width * height > _MOST_PIXELS else 1
        width, height = -(-width // stride), -(-height // stride)
        fx, fy, cx, cy = (
            fx / stride,
            fy / stride,
            (cx + 0.5) / stride - 0.5,
            (cy + 0.5) / stride - 0.5,
        )
        pitch = width + -width % alignment.BORDER + alignment.BORDER
        coarse = (
            place.zeros((height + 2, pitch), "float32"),
            pitch,
            pitch,
            width,
            height,
            fx,
            fy,
            cx,
            cy,
        )
        alignment.filter_depth.launch(
            place, "float32", (height, -(-width // lanes)), *level, stride, *coarse, cost_ns=300.0
        )
        level = coarse
        if width * height <= _MOST_PIXELS:
            levels.append(level)
    return levels


class _Search:
    """ICP from one start. Its motions lead from the frame to the start, and are in voxels."""

    def __init__(
        self, volume: Volume, place: Place, levels: list[tuple[Any, ...]], start: Matrix
    ) -> None:
        self.place, self.levels, self.voxel = place, levels, volume.voxel
        lens, turn = levels[0][3:], start[:3, :3].T @ volume.world_from_volume[:3, :3]
        self.model = (*volume._render(Camera(*lens), start, 1.0, turn), *lens)
        self.rows = place.empty((lens[1], alignment.FIELDS), "float32")
        self.sums = np.zeros(alignment.FIELDS)

    def run(self) -> _Match:
        still, seen = np.eye(4), _ALL
        motion = self._descend(_ROUGH, still, seen)
        if motion is not None and (equations := self._equations(_ROUGH[-1], motion, twins=True)):
            seen = equations.seen_twists(_WEAKEST)
            motion = (
                self._descend(_FINE, motion, seen)
                if seen.shape[1] == 6
                else self._descend(_ROUGH + _FINE, still, seen)
            )
        readings, covered, agreeing = self.sums[alignment.READINGS :].tolist()
        overlap, fitness = covered / max(readings, 1), agreeing / max(covered, 1)
        if motion is None or overlap < _LEAST_OVERLAP or fitness < _LEAST_FITNESS:
            return _Match(still, Status.LOST, overlap, fitness)
        motion[:3, 3] *= self.voxel
        return _Match(
            motion,
            Status.TRACKED if seen.shape[1] == 6 else Status.UNDERCONSTRAINED,
            overlap,
            fitness,
        )

    def _descend(self, stages: tuple[_Stage, ...], motion: Matrix, seen: Matrix) -> Matrix | None:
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
        level = self.levels[min(stage.level, len(self.levels) - 1)]
        width, height = level[3:5]
        arguments = (
            *level,
            *self.model,
            *motion_fields(motion),
            stage.reach,
            stage.knee,
            int(twins),
            self.rows,
        )
        alignment.sum_row.launch(self.place, "float32", (height,), *arguments, cost_ns=8.0 * width)
        self.sums = self.place.to_numpy(self.rows)[:height].sum(0, dtype=np.float64)
        if self.sums[alignment.COVERED] < _FEWEST_MATCHES or not Equations.has_weight(self.sums):
            return None
        return Equations(self.sums)
