"""The few calls that are made of NVIDIA's driver, for one GPU at a time.

They go straight to its library, in a third of the time that its Python bindings or an array library
take. The names and numbers are those of `cuda.h`.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from functools import cache
from typing import Any, cast

from ..install import driver_library

_MULTIPROCESSORS, _MAJOR, _MINOR = 16, 75, 76
_NO_TIMING = 2
_TRAY_BYTES = 4096
_SMALL_COPY = 2**16
"""The bytes of pageable memory that the driver takes without waiting for the device."""


class Driver:
    """A GPU's primary context, which array libraries share. Streams and addresses are integers."""

    def __init__(self, gpu: int) -> None:
        self.library = cast(Any, driver_library())
        device, self._context = c_int(), c_void_p()
        self.check(self.library.cuInit(0))
        self.check(self.library.cuDeviceGet(byref(device), gpu))
        self.check(self.library.cuDevicePrimaryCtxRetain(byref(self._context), device))
        numbers = {name: c_int() for name in (_MULTIPROCESSORS, _MAJOR, _MINOR)}
        for name, number in numbers.items():
            self.check(self.library.cuDeviceGetAttribute(byref(number), name, device))
        self.processors = numbers[_MULTIPROCESSORS].value
        self.capability = numbers[_MAJOR].value, numbers[_MINOR].value
        self._trays: list[tuple[c_void_p, c_void_p]] = []
        """Page-locked memory that is not in use, each piece with its event."""
        self.quick: Any = ctypes.PyDLL(self.library._name)
        """The library for calls that only queue work. They keep Python's lock, since winning it
        back from busy threads would take longer than they do."""
        self._get_context = self.quick.cuCtxGetCurrent

    def check(self, status: int) -> None:
        if status:
            name = c_char_p()
            self.library.cuGetErrorName(status, byref(name))
            raise RuntimeError(f"CUDA failed with {(name.value or b'%d' % status).decode()}")

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make the context this thread's for a while."""
        self.check(self.library.cuCtxPushCurrent_v2(self._context))
        try:
            yield
        finally:
            self.library.cuCtxPopCurrent_v2(byref(c_void_p()))

    def call(self, function: Callable[..., int], *arguments: object) -> None:
        """Call one of the library's functions in this context, whichever the thread has."""
        current = c_void_p()
        self._get_context(byref(current))
        if current.value == self._context.value:
            status = function(*arguments)
        else:
            with self.current():
                status = function(*arguments)
        if status:
            self.check(status)

    def load(self, cubin: bytes, symbol: bytes) -> c_void_p:
        """Return a kernel's handle."""
        module, function = c_void_p(), c_void_p()
        self.call(self.library.cuModuleLoadData, byref(module), cubin)
        self.call(self.library.cuModuleGetFunction, byref(function), module, symbol)
        return function

    def clear(self, address: int, size: int, stream: int) -> None:
        """Queue the zeroing of some bytes."""
        self.call(
            self.quick.cuMemsetD8Async, c_void_p(address), 0, c_size_t(size), c_void_p(stream)
        )

    def write(self, address: int, source: int, size: int, stream: int) -> None:
        """Queue a copy of main memory, which may be changed as soon as this returns."""
        goal, queue = c_void_p(address), c_void_p(stream)
        if size <= _SMALL_COPY:  # of a copy, since the driver would read page-locked memory later
            self.call(
                self.quick.cuMemcpyHtoDAsync_v2,
                goal,
                ctypes.string_at(source, size),
                c_size_t(size),
                queue,
            )
        else:
            self.call(
                self.library.cuMemcpyHtoDAsync_v2, goal, c_void_p(source), c_size_t(size), queue
            )
            self.call(self.library.cuStreamSynchronize, queue)

    def read(self, goal: int, address: int, size: int, stream: int) -> None:
        """Copy to main memory after all that a stream has queued, and wait for that."""
        copy = self.library.cuMemcpyDtoHAsync_v2
        self.call(copy, c_void_p(goal), c_void_p(address), c_size_t(size), c_void_p(stream))
        self.call(self.quick.cuStreamSynchronize, c_void_p(stream))

    def read_soon(self, address: int, size: int, stream: int) -> Callable[[], bytes]:
        """Queue a copy of up to `_TRAY_BYTES`, and return the function that waits for just that."""
        try:
            tray, event = held = self._trays.pop()
        except IndexError:
            tray, event = held = c_void_p(), self.mark(stream)
            self.call(self.library.cuMemAllocHost_v2, byref(tray), c_size_t(_TRAY_BYTES))
        size, queue = min(size, _TRAY_BYTES), c_void_p(stream)
        self.call(self.quick.cuMemcpyDtoHAsync_v2, tray, c_void_p(address), c_size_t(size), queue)
        self.call(self.quick.cuEventRecord, event, queue)

        def wait() -> bytes:
            self.call(self.library.cuEventSynchronize, event)
            found = ctypes.string_at(tray, size)
            self._trays.append(held)
            return found

        return wait

    def mark(self, stream: int) -> c_void_p:
        """Return a new event that follows all that a stream has queued."""
        event = c_void_p()
        self.call(self.library.cuEventCreate, byref(event), c_uint(_NO_TIMING))
        self.call(self.library.cuEventRecord, event, c_void_p(stream))
        return event

    def is_capturing(self, stream: int) -> bool:
        """Return whether a stream is recording a CUDA graph."""
        status = c_int()
        self.call(self.library.cuStreamIsCapturing, c_void_p(stream), byref(status))
        return bool(status.value)


@cache
def driver_of(gpu: int) -> Driver:
    return Driver(gpu)
