"""Filling the cache of compiled kernels, on all cores."""

import multiprocessing
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from typing import Any

from ..runtime import cache
from ..runtime.kernel import backend_of
from ..runtime.lang import Target, Variant
from ..runtime.resources import memory_limit, thread_count
from .catalog import Item, kernels

_BYTES_PER_PROCESS = 2**30
"""About twice what a compiler's process grows to."""


def missing(items: Sequence[Item], target: Target, chip: Any) -> list[Item]:
    """Return those of some kernels that the cache lacks for a CPU or a compute capability."""
    entry_for = backend_of(target, "target").entry_for
    return [
        x
        for x in items
        if not entry_for(kernels()[x.name], Variant(target, x.precision), chip).read()
    ]


def processes_for(count: int) -> int:
    """Return how many processes compile some kernels."""
    return int(max(min(thread_count(), count, memory_limit() / _BYTES_PER_PROCESS), 1))


def compile_all(
    items: Sequence[Item], target: Target, chip: Any, report: Callable[[int], object]
) -> None:
    """Compile kernels into the cache, and `report` how many are done. The chip may be absent."""
    if not cache.is_writable():
        raise OSError(f"cannot write to the cache, {cache.directory()}; set TRIHEDRON_CACHE")
    # Team kernels take longest, and so go first.
    order = sorted(items, key=lambda item: not kernels()[item.name].team)
    context, deaf = multiprocessing.get_context("spawn"), (signal.SIGINT, signal.SIG_IGN)
    pool = ProcessPoolExecutor(processes_for(len(items)), context, signal.signal, deaf)
    try:
        jobs = [pool.submit(_compile, item, target, chip) for item in order]
        for done, job in enumerate(as_completed(jobs), 1):
            job.result()
            report(done)
    except BaseException:
        for process in multiprocessing.active_children():  # an entry is written whole or not at all
            process.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _compile(item: Item, target: Target, chip: Any) -> None:
    backend_of(target, "target").build(kernels()[item.name], Variant(target, item.precision), chip)
