"""Load a kernel's machine code for this processor, and run it on a pool of threads.

A warm start needs only LLVM's loader: Numba is imported when something must be compiled.
"""

import ctypes
import importlib
import math
import os
import struct
import time
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from ..arrays import NUMPY, Place
from ..binding import is_foreign
from ..kernel import Kernel, machine_code
from ..lang import UNUSED, Strided, Variant
from ..resources import thread_count
from .levels import runnable
from .target import DEBUG, ENTRY, FAULT, target_machine
from .thread_pool import ThreadPool, play_role

_CHUNK_NS = 20_000
"""Work that a thread claims at a time."""
_THREAD_NS = 40_000
"""Work that pays for waking one more thread."""
_AWAY_NS = 20e6
"""The calling thread runs chunks for about this long, and then lets Python handle Ctrl-C."""
_FIRST_TURNS, _MOST_TURNS = 8, 500
"""The chunks that it runs before it knows their cost, and the most in case later ones cost more."""


@cache
def _pool() -> ThreadPool:
    program = play_role.program(NUMPY, "float32")
    return ThreadPool(lambda *values: program.run(1, (1, *values), NUMPY, 1.0, 1, None))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


class Program:
    """A kernel as a native loop that claims chunks of indices from a shared counter."""

    def __init__(self, kernel: Kernel[...], variant: Variant, gpu: int) -> None:
        code = machine_code(kernel, variant, runnable())
        if is_foreign(kernel.body):  # users' code may call into Numba's own support library
            importlib.import_module("numba.core.registry").cpu_target.target_context.refresh()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

        self._is_serial, self._is_foreign = kernel.serial or DEBUG, is_foreign(kernel.body)
        self._kernel = kernel
        self._entry = self._engine.get_function_address(ENTRY)
        self._loop = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, ctypes.c_int64)(self._entry)
        slots = "q" * (2 + kernel.rank) + "".join(
            "Q" if is_buffer else "q" if element == "int64" else "d"
            for element, is_buffer in kernel.signature.elements(variant.real)
        )
        self._pack, self._job = struct.Struct("=" + slots).pack_into, ctypes.c_int64 * len(slots)

    def run(
        self,
        count: int,
        values: Sequence[float],
        place: Place,
        cost_ns: float,
        times: int,
        held: object,
    ) -> None:
        """Run every index, and return when all are done."""
        for _ in range(times - 1):
            self.run(count, values, place, cost_ns, 1, held)
        # Nothing is known of the cost of a user's program, so its chunks start as single indices.
        chunk, turns = (1, 1) if self._is_foreign else (int(_CHUNK_NS / cost_ns) or 1, _FIRST_TURNS)
        job = self._job()
        if DEBUG:
            values, _alive = self._with_lengths(values, held)
        self._pack(job, 0, 0, chunk, *values)
        address, failed = ctypes.addressof(job), 0
        helpers = min(thread_count(), count, int(count * cost_ns / _THREAD_NS)) - 1
        helpers = 0 if self._is_serial else helpers
        # While another thread leads the pool, the cores are busy, and this one works alone.
        pool = _pool() if helpers > 0 else None
        pool = pool if pool and pool.lead.acquire(blocking=False) else None
        try:
            if pool:
                pool.post(self._entry, job, helpers, held)
            while True:
                started = time.perf_counter_ns()
                if (failed := self._loop(address, turns)) or job[0] >= count:
                    break
                job[1], turns = _paced(job[1], (time.perf_counter_ns() - started + 1) / turns)
        finally:
            if pool:
                job[0] = count
                try:
                    failed |= pool.close()
                finally:
                    pool.lead.release()
        if failed:
            raise self._fault() or RuntimeError("a kernel raised an exception")

    def _with_lengths(self, values: Sequence[Any], held: object) -> tuple[list[Any], object]:
        """Replace each buffer's address by that of a pair: the address, and the length."""
        values, pairs = list(values), (ctypes.c_int64 * 2 * len(values))()
        given = zip(self._kernel.signature.parameters, _leaves(held), strict=True)
        for slot, (parameter, array) in enumerate(given, self._kernel.rank):
            if parameter.is_buffer:
                length = 0 if array is UNUSED else math.prod(getattr(array, "shape", [-1]))
                pairs[slot][:] = [values[slot], length]
                values[slot] = ctypes.addressof(pairs[slot])
        return values, pairs

    def _fault(self) -> IndexError | None:
        """Return the error for the access out of bounds that stopped a launch, if one did."""
        if not (address := DEBUG and self._engine.get_global_value_address(FAULT)):
            return None
        name, offset, length = (ctypes.c_int64 * 3).from_address(address)
        function, kernel = ctypes.string_at(name).decode(), self._kernel.name
        where = f"kernel {kernel}" + ("" if function == kernel else f", in {function}")
        return IndexError(f"{where}: offset {offset} is outside a buffer of length {length}")


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list) and not isinstance(value, Strided):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _paced(chunk: int, chunk_ns: float) -> tuple[int, int]:
    """Return the indices in a chunk and the chunks to run, from the last chunks' mean time."""
    if not _CHUNK_NS / 8 < chunk_ns < 8 * _CHUNK_NS:
        resized = max(1, int(chunk * min(_CHUNK_NS / chunk_ns, 16)))
        chunk, chunk_ns = resized, chunk_ns * resized / chunk
    return chunk, max(1, min(int(_AWAY_NS / chunk_ns), _MOST_TURNS, 8 * chunk))
