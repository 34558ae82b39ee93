"""`trihedron fuse --scheduler`: a posed sequence on a Dask cluster."""

import gc
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

from ..fusion import Volume, shards
from ..io import Sequence
from ..runtime.install import best_device, missing_extra
from .fusing import Run, fuse_frames
from .output import progress_bar

try:
    from distributed import Client, KilledWorker
except ImportError as error:
    raise missing_extra("--scheduler", "dask") from error

_SHARDS_PER_WORKER = 3
_PATIENCE = 60
"""Seconds to wait for a first worker."""


@contextmanager
def _without_deadlock() -> Iterator[None]:
    """Pause the collector where it can deadlock with Dask's profiler (CPython gh-106883)."""
    pauses = sys.version_info < (3, 12) and gc.isenabled()
    if pauses:
        gc.disable()
    try:
        yield
    finally:
        if pauses:
            gc.enable()


class Job(NamedTuple):
    """What a worker needs. `open` reads the sequence from a path that all machines share."""

    open: Callable[[], Sequence]
    settings: dict[str, Any]
    device: str | None

    @_without_deadlock()
    def survey(self, span: slice) -> shards.Blocks:
        volume = shards.Survey(**self.settings, device=self.device or best_device())
        fuse_frames(self.open()[span], volume, False, threading.Event(), shown=False)
        return volume.found()

    @_without_deadlock()
    def fuse(self, span: slice, blocks: shards.Blocks) -> tuple[shards.Part, Run]:
        volume = shards.Shard(blocks, **self.settings, device=self.device or best_device())
        run = fuse_frames(self.open()[span], volume, False, threading.Event(), shown=False)
        run.shards[volume.device] = 1
        return volume.part(), run


def fuse_on_cluster(
    address: str, job: Job, count: int, volume: Volume, interrupted: threading.Event
) -> Run:
    """Fuse `count` frames into a volume. A shard that is run twice is still added once."""
    with Client(address, set_as_default=False) as client:
        try:
            client.wait_for_workers(1, timeout=_PATIENCE)
        except TimeoutError:
            raise OSError(f"the scheduler at {address} has no workers") from None
        pieces = max(min(_SHARDS_PER_WORKER * len(client.nthreads()), count), 1)
        spans = [slice(*ends) for ends in pairwise(count * k // pieces for k in range(pieces + 1))]
        run, started = Run(), time.perf_counter()
        # The union is a task, not scattered data, so the cluster can make it again if it is lost.
        surveys = [client.submit(Job.survey, job, span, pure=False) for span in spans]
        blocks = client.submit(shards.union, surveys, pure=False)
        parts = [client.submit(Job.fuse, job, span, blocks, pure=False) for span in spans]
        with progress_bar(True) as progress:
            bar = progress.add_task("fusing", total=pieces + 1)

            def awaited(future: Any) -> Any:
                while not interrupted.is_set():
                    try:
                        found = future.result() if future.done() else None
                    except KilledWorker as error:
                        raise OSError(
                            f"workers keep dying, perhaps for lack of memory: {error}"
                        ) from None
                    except CancelledError:
                        raise OSError(f"the scheduler at {address} dropped the job") from None
                    if found is not None:
                        progress.advance(bar)
                        return found
                    interrupted.wait(0.01)
                run.is_cut_short = True
                return None

            if (union := awaited(blocks)) is None:
                return run
            total = shards.Total(union, **job.settings)
            while parts and (done := awaited(parts.pop(0))):
                total.add(done[0])
                run.extend(done[1])
        total.finish(volume)
    run.rate = len(run.poses) / (time.perf_counter() - started)
    return run
