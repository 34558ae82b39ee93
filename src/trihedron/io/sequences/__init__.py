"""Recorded depth sequences."""

import os
from collections.abc import Sequence as Numbers
from pathlib import Path

from .folders import read_folder
from .model import Frame, Options, Sequence

__all__ = ["Frame", "Sequence", "read_sequence"]


def read_sequence(
    path: str | os.PathLike[str],
    *,
    intrinsics: Numbers[float] | None = None,
    units_per_metre: float | None = None,
    topic: str | None = None,
    frame: str | None = None,
) -> Sequence:
    """Open a TUM, 7-Scenes, 3DMatch or Redwood folder, a folder of depth images, or a ROS bag.

    `intrinsics` are fx, fy, cx and cy. They and `units_per_metre` replace what the recording says.
    In a bag, `topic` chooses among depth topics, and `frame` names the TF frame of the poses.
    """
    path, options = Path(path), Options(intrinsics, units_per_metre, topic, frame)
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if intrinsics is not None and len(intrinsics) != 4:
        raise ValueError(f"intrinsics must be fx, fy, cx and cy, got {intrinsics}")
    if path.is_file() or (path / "metadata.yaml").exists():
        from .bags import read_bag

        return read_bag(path, options)
    if topic or frame:
        raise ValueError(f"{path} is not a ROS bag, so it has no topics or TF frames")
    return read_folder(path, options)
