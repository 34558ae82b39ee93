"""Load a kernel's machine code on a GPU, and launch it on the caller's stream.

A warm start needs only the driver: the compiler is imported when something must be compiled.
"""

import ctypes
import struct
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

from ..arrays import Place
from ..install import driver_library, missing_cuda
from ..kernel import TEAMS_PER_PROCESSOR, Kernel
from ..lang import Variant
from .target import block_size, build, entry_for

try:
    from cuda.bindings import driver
except ImportError as error:
    raise missing_cuda("cuda-bindings") from error

_MAX_BLOCKS = 2**31 - 1
_SLOT_BYTES = 8
_CONFIG, _CONFIG_BYTES = "6I8xQ16x", 56
"""The driver's `CUlaunchConfig`: grid, block, no shared memory, stream, and no attributes."""
_PACKING = {"int64": "q", "float32": "f4x", "float64": "d"}


def _checked(status: Any, *results: Any) -> Any:
    if status:
        raise RuntimeError(f"CUDA failed with {status.name}")
    return results[0] if results else None


@cache
def _open(gpu: int) -> tuple[Any, tuple[int, int]]:
    """Return a GPU's primary context, which array libraries share, and its compute capability."""
    _checked(*driver.cuInit(0))
    device = _checked(*driver.cuDeviceGet(gpu))
    attribute = driver.CUdevice_attribute
    major, minor = (
        _checked(*driver.cuDeviceGetAttribute(name, device))
        for name in (
            attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
    )
    return _checked(*driver.cuDevicePrimaryCtxRetain(device)), (major, minor)


@cache
def processors(gpu: int) -> int:
    """Return a GPU's number of multiprocessors."""
    _open(gpu)
    name = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
    return int(_checked(*driver.cuDeviceGetAttribute(name, _checked(*driver.cuDeviceGet(gpu)))))


class _Arguments(threading.local):
    """A launch's grid and values, and the table of the values' addresses that the driver reads."""

    def __init__(self, count: int) -> None:
        self.values = ctypes.create_string_buffer(_CONFIG_BYTES + count * _SLOT_BYTES)
        first = ctypes.addressof(self.values) + _CONFIG_BYTES
        self.table = (ctypes.c_void_p * count)(
            *range(first, first + count * _SLOT_BYTES, _SLOT_BYTES)
        )
        self.current = ctypes.c_void_p()
        self.all = self.values, self.table, self.current, ctypes.byref(self.current)


class Program:
    """A kernel as one-dimensional grids, as many as it takes to cover the indices."""

    def __init__(self, kernel: Kernel[...], variant: Variant, gpu: int) -> None:
        self._context, capability = _open(gpu)
        self._context_address = int(self._context)
        stored = entry_for(kernel, variant, capability).read() or build(kernel, variant, capability)
        symbol, _, cubin = stored.partition(b"\0")
        _checked(*driver.cuCtxPushCurrent(self._context))
        try:
            module = _checked(*driver.cuModuleLoadData(cubin))
            self._function = _checked(*driver.cuModuleGetFunction(module, symbol))
        finally:
            driver.cuCtxPopCurrent()

        elements = kernel.signature.elements(variant.real)
        layout = "q" * (1 + kernel.rank) + "".join(
            "Q" if is_buffer else _PACKING[element] for element, is_buffer in elements
        )
        self._pack = struct.Struct(f"={_CONFIG}{layout}").pack_into
        self._arguments = _Arguments(1 + kernel.rank + len(elements))
        self._threads, self._handle = block_size(kernel), ctypes.c_void_p(int(self._function))
        # Called directly, these two take a third of the time that their Python bindings do.
        library: Any = driver_library()
        self._get_context, self._launch = library.cuCtxGetCurrent, library.cuLaunchKernelEx
        self._together = TEAMS_PER_PROCESSOR * processors(gpu) if kernel.cooperative else 0
        self._indices_per_block = 1 if kernel.team else self._threads

    def run(
        self,
        count: int,
        values: Sequence[float],
        place: Place,
        cost_ns: float,
        times: int,
        held: object,
    ) -> None:
        """Queue every index on the current stream, without waiting."""
        (config, table, current, into_current), each = self._arguments.all, self._indices_per_block
        self._get_context(into_current)
        if foreign := current.value != self._context_address:
            _checked(*driver.cuCtxPushCurrent(self._context))
        try:
            stream, skipped = place.stream(), 0
            while times:
                blocks = min((count - skipped + each - 1) // each, _MAX_BLOCKS)
                self._pack(config, 0, blocks, 1, 1, self._threads, 1, 1, stream, skipped, *values)
                if blocks <= self._together:
                    grid = (self._function, blocks, 1, 1, self._threads, 1, 1, 0, stream)
                    _checked(*driver.cuLaunchCooperativeKernel(*grid, ctypes.addressof(table)))
                elif status := self._launch(config, self._handle, table, None):
                    _checked(driver.CUresult(status))
                if (skipped := skipped + blocks * each) >= count:
                    skipped, times = 0, times - 1
        finally:
            if foreign:
                driver.cuCtxPopCurrent()
