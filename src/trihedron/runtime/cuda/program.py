"""Load a kernel's machine code on a GPU, and launch it on the caller's stream.

A warm start needs only the driver: the compiler is imported when something must be compiled.
"""

import ctypes
import struct
import threading
from collections.abc import Sequence

from ..arrays import Place
from ..kernel import TEAMS_PER_PROCESSOR, Kernel, machine_code
from ..lang import Variant
from .driver import driver_of
from .target import block_size

_MAX_BLOCKS = 2**31 - 1
_CONFIG = "6I8xPPI4x"
"""The driver's `CUlaunchConfig`: grid, block, no shared memory, stream, and some attributes."""
_COOPERATIVE = (ctypes.c_int32 * 18)(2, 0, 1)
"""The `CUlaunchAttribute` that makes all of a grid's blocks run at once."""
_COOPERATIVE_AT = ctypes.addressof(_COOPERATIVE)
_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 0
_PACKING = {"int64": "q", "float32": "f", "float64": "d"}


class _Arguments(threading.local):
    """A launch's grid and then its values, and the list by which the driver finds those values."""

    def __init__(self, size: int) -> None:
        memory, first = ctypes.create_string_buffer(size), struct.calcsize(_CONFIG)
        self._size = ctypes.c_size_t(size - first)
        places = ctypes.addressof(memory) + first, ctypes.addressof(self._size)
        extra = (ctypes.c_void_p * 5)(_BUFFER_POINTER, places[0], _BUFFER_SIZE, places[1], _END)
        self.both = memory, extra


class Program:
    """A kernel as one-dimensional grids, as many as it takes to cover the indices."""

    def __init__(self, kernel: Kernel[...], variant: Variant, gpu: int) -> None:
        driver = driver_of(gpu)
        symbol, _, cubin = machine_code(kernel, variant, [driver.capability]).partition(b"\0")
        self._function = driver.load(cubin, symbol)

        # A kernel's parameters are aligned as the fields of a C structure are.
        fields = "q" * (1 + kernel.rank) + "".join(
            "Q" if is_buffer else _PACKING[element]
            for element, is_buffer in kernel.signature.elements(variant.real)
        )
        layout = struct.Struct(_CONFIG + fields)
        self._pack, self._arguments = layout.pack_into, _Arguments(layout.size)
        self._call, self._launch = driver.call, driver.quick.cuLaunchKernelEx
        self._together = TEAMS_PER_PROCESSOR * driver.processors if kernel.cooperative else 0
        self._threads = block_size(kernel)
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
        (memory, extra), each, stream = (
            self._arguments.both,
            self._indices_per_block,
            place.stream(),
        )
        skipped, packed = 0, -1
        while times:
            if packed != skipped:
                blocks, packed = min((count - skipped + each - 1) // each, _MAX_BLOCKS), skipped
                config = stream, _COOPERATIVE_AT, blocks <= self._together
                self._pack(memory, 0, blocks, 1, 1, self._threads, 1, 1, *config, skipped, *values)
            self._call(self._launch, memory, self._function, None, extra)
            if (skipped := skipped + blocks * each) >= count:
                skipped, times = 0, times - 1
