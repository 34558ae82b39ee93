"""The loop behind `trihedron fuse`, and its report."""

import math
import signal
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..fusion import Status, Tracker, Volume
from ..geometry.camera import Camera
from ..geometry.mesh import Mesh
from ..geometry.trajectories import trajectory_errors
from ..io import Frame, Sequence
from ..runtime.arrays import Array, locate
from ..runtime.atomic import replacing
from .output import printable, progress_bar

_SHOWN_PROBLEMS = 5


@dataclass
class Run:
    """The fused frames' times and poses, and counts of what happened to frames."""

    times: list[float] = field(default_factory=list)
    poses: list[Array] = field(default_factory=list)
    compared: list[tuple[Array, Array]] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)
    shards: Counter[str] = field(default_factory=Counter)
    rate: float = 0.0
    is_cut_short: bool = False

    def extend(self, later: "Run") -> None:
        self.times += later.times
        self.poses += later.poses
        self.counts += later.counts
        self.problems += later.problems
        self.shards += later.shards
        self.is_cut_short |= later.is_cut_short

    def report(self) -> list[str]:
        counts = {"fused": len(self.poses), "lost": 0, **self.counts}
        lines = [printable(problem) for problem in self.problems[:_SHOWN_PROBLEMS]]
        lines += ["stopped early"] * self.is_cut_short
        lines.append(
            f"frames: {', '.join(f'{n:,} {what}' for what, n in counts.items())}; "
            f"{self.rate:,.1f} a second"
        )
        if self.shards:
            lines.append(f"shards: {', '.join(f'{n} on {at}' for at, n in self.shards.items())}")
        if len(self.compared) > 1:
            own, reference = np.array(self.compared).swapaxes(0, 1)
            distance, angle = trajectory_errors(own, reference)
            lines.append(
                f"trajectory error: {1000 * distance:.1f} mm RMSE, "
                f"{math.degrees(angle):.1f} degrees at worst"
            )
        return lines


@contextmanager
def stopping_on_interrupt() -> Iterator[threading.Event]:
    """Turn the first Ctrl-C into an event, so that no frame or file is left half done."""
    interrupted = threading.Event()

    def note(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    before = signal.signal(signal.SIGINT, note)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, before)


def fuse_frames(
    frames: Sequence, volume: Volume, tracks: bool, interrupted: threading.Event, shown: bool = True
) -> Run:
    """Fuse frames by their poses or by tracking, which starts from the first frame's pose."""
    options: dict[str, Any] = {
        "color_camera": frames.color_camera,
        "color_from_depth": frames.color_from_depth,
    }
    run, tracker = Run(), Tracker(volume, frames.camera, **options)
    ends: list[float] = []
    with progress_bar(shown) as progress:
        for frame in progress.track(_until_damage(frames, run), len(frames), description="fusing"):
            if interrupted.is_set():
                run.is_cut_short = True
                break
            pose = frame.world_from_camera
            if frame.problem:
                run.problems.append(f"{frame.name}: {frame.problem}")
                run.counts["unreadable" if frame.depth is None else "with unreadable colour"] += 1
            if frame.depth is None:
                continue
            if pose is None and frames.has_poses and not (tracks and run.poses):
                run.counts["without a pose"] += 1
                continue
            if tracks:
                step = tracker.step(frame.depth, frame.color, None if run.poses else pose)
                if step.status != Status.TRACKED:
                    run.counts[step.status.value] += 1
                if step.status != Status.LOST and pose is not None:
                    run.compared.append((step.world_from_camera, pose))
                pose = None if step.status == Status.LOST else step.world_from_camera
            elif not volume.integrate(frame.depth, frames.camera, pose, frame.color, **options):
                run.counts["with nothing in range"] += 1
            if pose is not None:
                run.times.append(frame.time)
                run.poses.append(pose)
            ends.append(time.perf_counter())
    # The first two frames wait for the kernels to load.
    timed = ends[1:] if len(ends) > 2 else ends
    run.rate = (len(timed) - 1) / (timed[-1] - timed[0]) if len(timed) > 1 else 0.0
    return run


def _until_damage(frames: Sequence, run: Run) -> Iterator[Frame]:
    """Yield frames until a recording breaks off, so that those before are not lost."""
    try:
        yield from frames
    except (OSError, ValueError) as error:
        run.problems.insert(0, str(error))
        run.is_cut_short = True


def draw(path: Path, mesh: Mesh, poses: list[Array], device: str) -> None:
    """Draw a mesh from behind the middle camera, far enough back to show most of it."""
    from ..rays import Scene
    from ..rays.preview import shaded

    mesh = Mesh(
        *(
            None if part is None else locate("mesh", part)[0].to_numpy(part)
            for part in vars(mesh).values()
        )
    )
    middle = poses[len(poses) // 2] if poses else np.eye(4)
    seen = (mesh.vertices - middle[:3, 3]) @ middle[:3, :3]
    camera, pose = Camera(1280, 960, 900, 900, 639.5, 479.5), middle.copy()
    needed = (np.abs(seen[:, :2]) * camera.fx / [camera.cx, camera.cy]).max(1) - seen[:, 2]
    pose[:3, 3] -= max(np.percentile(needed, 85), 0) * pose[:3, 2]
    with replacing(path) as file:
        Image.fromarray(shaded(mesh, Scene(mesh, device=device), camera, pose)).save(file, "PNG")
