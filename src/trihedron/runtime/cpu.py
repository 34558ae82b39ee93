"""Load a kernel's machine code for this processor, and run it on a pool of threads.

A warm start needs only LLVM's loader: Numba is imported when something must be compiled.
"""

import contextlib
import ctypes
import importlib
import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from importlib.metadata import version
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from . import cache as disk
from .arrays import Place
from .binding import is_foreign
from .kernel import Kernel
from .lang import Variant

ENTRY = "trihedron_entry"
_CHUNK_NS = 20_000
"""Work that a thread claims at a time."""
_THREAD_NS = 60_000
"""Work that pays for waking one more thread."""
_TURNS = 2_000
"""Chunks that the calling thread runs before it lets Python handle Ctrl-C."""
_FOREVER = 2**62


@cache
def thread_count() -> int:
    """Return `TRIHEDRON_THREADS`, or else the number of cores that this process may use."""
    chosen = os.environ.get("TRIHEDRON_THREADS")
    if not chosen:
        return (
            len(os.sched_getaffinity(0))
            if hasattr(os, "sched_getaffinity")
            else os.cpu_count() or 1
        )
    if not chosen.isdecimal() or int(chosen) < 1:
        raise ValueError(f"TRIHEDRON_THREADS must be a positive integer, got {chosen!r}")
    return int(chosen)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count() - 1, thread_name_prefix="trihedron")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


@cache
def processor() -> tuple[str, str, str]:
    """Return this machine's target triple, processor name and features."""
    features = llvm.get_host_cpu_features().flatten()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def target_machine() -> Any:
    """Return a new LLVM description of this processor."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, name, features = processor()
    return llvm.Target.from_triple(triple).create_target_machine(name, features, opt=3, jit=True)


class Program:
    """A kernel as a native loop that claims chunks of indices from a shared counter."""

    def __init__(self, kernel: Kernel, variant: Variant, gpu: int) -> None:
        def build() -> bytes:
            from .cpu_compiler import compile_kernel

            return compile_kernel(kernel, variant)

        identity = [*kernel.identity(variant), processor()]
        code = disk.fetch(kernel.name, [*identity, version("numba"), version("llvmlite")], build)
        if is_foreign(kernel.body):  # users' code may call into Numba's own support library
            importlib.import_module("numba.core.registry").cpu_target.target_context.refresh()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

        kinds = [
            ctypes.c_void_p if is_buffer else np.ctypeslib.as_ctypes_type(np.dtype(element))
            for element, is_buffer in kernel.signature.elements(variant.real)
        ]
        # Numba's calling convention starts with places for the result and for an exception.
        signature: list[Any] = [ctypes.c_void_p] * 3 + [ctypes.c_int64] * (2 + kernel.rank) + kinds
        address = self._engine.get_function_address(ENTRY)
        self._loop = ctypes.CFUNCTYPE(ctypes.c_int32, *signature)(address)
        self._unused = (ctypes.c_int64 * 2)()

    def run(self, count: int, values: Sequence[float], place: Place, cost_ns: float) -> None:
        """Run every index, and return when all are done."""
        claimed = (ctypes.c_int64 * 1)()
        head = (self._unused, self._unused, claimed, max(1, int(_CHUNK_NS / cost_ns)))
        threads = min(thread_count(), count, int(count * cost_ns / _THREAD_NS))
        failed = 0
        helpers: list[Future[int]] = []
        try:
            with contextlib.suppress(RuntimeError):  # no new threads while Python shuts down
                for _ in range(threads - 1):
                    helpers.append(_pool().submit(self._loop, *head, _FOREVER, *values))
            while claimed[0] < count and not failed:
                failed = self._loop(*head, _TURNS, *values)
        finally:
            if helpers:
                claimed[0] = count
                failed += sum(abs(helper.result()) for helper in helpers if not helper.cancel())
        if failed:
            raise RuntimeError("a kernel raised an exception")
