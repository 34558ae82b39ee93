"""Poses in time."""

from pathlib import Path

import numpy as np

from ...geometry.poses import pose, quaternion_of
from ...runtime.atomic import replacing
from .model import Image

_LONGEST_GAP = 0.5
"""Seconds without a pose, past which none is made up."""
_SAME_TIME = 0.01


class Timeline:
    """Rows of time, translation and xyzw quaternion. Those that are not poses are left out."""

    def __init__(self, rows: Image) -> None:
        rows = rows[np.isfinite(rows).all(1) & rows[:, 4:].any(1)]
        self.rows = rows[np.argsort(rows[:, 0], kind="stable")]
        self.rows[:, 4:] /= np.linalg.norm(self.rows[:, 4:], axis=1, keepdims=True)
        self._times = self.rows[:, 0].copy()

    def at(self, time: float) -> Image | None:
        """Return the pose at a time, between those on either side, or None if there are none."""
        after = int(np.searchsorted(self._times, time))
        near = self.rows[max(after - 1, 0) : after + 1]
        if len(near) == 2 and near[1, 0] - near[0, 0] <= _LONGEST_GAP:
            a, b = near
            part, cosine = (time - a[0]) / (b[0] - a[0]), a[4:] @ b[4:]
            # These are the weights of an even turn, and stay finite for a turn of 0.
            turn = np.arccos(min(abs(cosine), 1)) / np.pi
            first, second = (share * np.sinc(share * turn) for share in (1 - part, part))
            q = first * a[4:] + np.copysign(second, cosine) * b[4:]
            return np.asarray(pose(a[1:4] + part * (b[1:4] - a[1:4]), xyzw=q))
        near = near[np.abs(near[:, 0] - time) <= _SAME_TIME]
        return np.asarray(pose(near[0, 1:4], xyzw=near[0, 4:])) if len(near) else None


def write_trajectory(path: Path, times: list[float], poses: list[Image]) -> None:
    """Write poses in TUM's format, so that the file is either whole or as it was."""
    stacked = np.reshape(poses, (-1, 4, 4))
    rows = np.column_stack([times, stacked[:, :3, 3], quaternion_of(stacked)])
    with replacing(path) as file:
        np.savetxt(file, rows, ["%.6f"] * 4 + ["%.9f"] * 4, header="timestamp tx ty tz qx qy qz qw")
