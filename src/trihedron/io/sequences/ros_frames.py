"""A bag's tree of TF frames."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from ...geometry.poses import inverse
from .model import Image
from .timeline import Timeline


def seconds(header: Any) -> float:
    return float(header.stamp.sec + header.stamp.nanosec * 1e-9)


def frame_name(name: str) -> str:
    return name.strip().lstrip("/")


class FrameTree:
    """Built from transforms, each with whether it is static. One that never changes is as well."""

    def __init__(self, transforms: Iterable[tuple[Any, bool]]) -> None:
        rows, static = defaultdict(list), set()
        self._parents: dict[str, set[str]] = defaultdict(set)
        for message, is_static in transforms:
            child, t, q = (
                frame_name(message.child_frame_id),
                message.transform.translation,
                message.transform.rotation,
            )
            self._parents[child].add(frame_name(message.header.frame_id))
            rows[child].append((seconds(message.header), t.x, t.y, t.z, q.x, q.y, q.z, q.w))
            if is_static:
                static.add(child)
        self._timelines = {child: Timeline(np.array(own)) for child, own in rows.items()}
        self._fixed = {
            child: line.at(line.rows[-1, 0])
            for child, line in self._timelines.items()
            if len(line.rows) and (child in static or (line.rows[:, 1:] == line.rows[0, 1:]).all())
        }

    def ancestry(self, frame: str) -> list[str]:
        """Return a frame and those above it, up to the root."""
        chain = [frame]
        while parents := self._parents.get(chain[-1]):
            if len(parents) > 1 or not parents.isdisjoint(chain):
                raise ValueError(
                    f"TF is not a tree: {chain[-1]!r} has the parents {sorted(parents)}"
                )
            chain += parents
        return chain

    def _paths(self, target: str, source: str) -> tuple[list[str], list[str]] | None:
        down, up = self.ancestry(target), self.ancestry(source)
        if down[-1] != up[-1]:
            return None
        return [frame for frame in down if frame not in up], [
            frame for frame in up if frame not in down
        ]

    def joins(self, target: str, source: str) -> bool:
        return self._paths(target, source) is not None

    def is_fixed(self, target: str, source: str) -> bool:
        """Return whether two frames are joined, and never move against each other."""
        paths = self._paths(target, source)
        return paths is not None and all(frame in self._fixed for path in paths for frame in path)

    def pose(self, target: str, source: str, time: float) -> Image | None:
        """Return `target_from_source`, or None if a link is missing at that time."""
        ends = []
        for path in self._paths(target, source) or ():
            above = np.eye(4)
            for frame in path:
                link = (
                    self._fixed[frame] if frame in self._fixed else self._timelines[frame].at(time)
                )
                if link is None:
                    return None
                above = link @ above
            ends.append(above)
        return inverse(ends[0]) @ ends[1] if ends else None
