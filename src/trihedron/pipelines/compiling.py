"""Filling the cache of compiled kernels, on all cores."""

import gc
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from queue import SimpleQueue
from typing import Any

from ..runtime import cache
from ..runtime.kernel import backend_of
from ..runtime.lang import Target, Variant
from ..runtime.resources import memory_limit, thread_count
from .catalog import Item, kernels

_BYTES_PER_PROCESS = 2**30
"""About twice what a compiler's process grows to."""
_WORKER = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
"""Unlike one of `multiprocessing`'s, such a process does not run the caller's script again."""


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
    command, pipe = [sys.executable, "-c", _WORKER, *sys.path], subprocess.PIPE
    # In sessions of their own they do not hear Ctrl-C, which the caller may be putting off.
    workers = [
        subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
        for _ in range(processes_for(len(items)))
    ]
    idle: SimpleQueue[Any] = SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def compile_one(item: Item) -> None:
        worker = idle.get()
        try:
            worker.stdin.write(pickle.dumps((item, target, chip)))
            worker.stdin.flush()
            if not worker.stdout.readline():
                raise OSError(f"the process that was compiling {item.name} failed")
        finally:
            idle.put(worker)

    pool = ThreadPoolExecutor(len(workers))
    try:
        order = sorted(items, key=lambda item: not kernels()[item.name].team)  # the slowest first
        for done, job in enumerate(as_completed([pool.submit(compile_one, x) for x in order]), 1):
            job.result()
            report(done)
    finally:
        for worker in workers:  # an entry of the cache is written whole or not at all
            worker.kill()
        pool.shutdown(cancel_futures=True)
        for worker in workers:
            worker.communicate()


def serve() -> None:
    """Compile each kernel that the parent names, and answer with a line."""
    answers, sys.stdout = sys.stdout, sys.stderr
    # The CUDA compiler would import PyTorch if it could, and collecting is a quarter of its time.
    sys.modules["torch"] = None  # type: ignore[assignment]
    gc.set_threshold(1_000_000)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        item, target, chip = pickle.load(sys.stdin.buffer)
        backend_of(target, "target").build(
            kernels()[item.name], Variant(target, item.precision), chip
        )
        print(file=answers, flush=True)
