"""Share arrays between CUDA streams."""

import sys
from contextlib import suppress
from ctypes import c_void_p
from typing import Any

from ..arrays import HOST, Place
from .driver import driver_of


class SharedArrays:
    """Keeps arrays that were written on the current stream, and makes other streams safe to read.

    Another stream must not read them before they are written. Nor may they be freed while it is
    reading, since an array library hands freed memory straight back to the stream that made it.
    `earlier` kept some of the same arrays. In main memory, and on one stream, nothing ever waits.
    """

    def __init__(self, place: Place, arrays: object, earlier: "SharedArrays | None" = None) -> None:
        self._events: list[Any] = []
        self._arrays, self._gpu = arrays, place.gpu
        self._streams: set[int] = earlier._streams if earlier else set()
        if place.gpu != HOST:
            self._home = place.stream()
            self._streams.add(self._home)
            if self._home:  # the default stream is never destroyed, so it can be marked later
                self._mark_written()

    def _mark_written(self) -> None:
        self._events.append(driver_of(self._gpu).mark(self._home))

    def read_on(self, place: Place) -> None:
        """Order a place's current stream after the writes. The host does not wait."""
        if self._gpu == HOST or (stream := place.stream()) == self._home:
            return
        self._streams.add(stream)
        # A stream that is capturing a graph cannot wait for work outside the graph.
        if not (driver := driver_of(self._gpu)).is_capturing(stream):
            if not self._events:
                self._mark_written()
            driver.call(driver.library.cuStreamWaitEvent, c_void_p(stream), self._events[0], 0)

    def __del__(self) -> None:
        if (self._events or len(self._streams) > 1) and not sys.is_finalizing():
            # In a forked child the driver refuses every call, and there is nothing to wait for.
            with suppress(RuntimeError), (driver := driver_of(self._gpu)).current():
                if len(self._streams) > 1:
                    driver.library.cuCtxSynchronize()
                for event in self._events:
                    driver.library.cuEventDestroy_v2(event)


class StreamTurns:
    """Lets CUDA streams take turns at arrays that change, and that kernels may still be using."""

    def __init__(self, place: Place) -> None:
        self._place, self._stream = place, place.gpu != HOST and place.stream()

    def take(self) -> None:
        """Wait for the device, if the arrays were last used on another stream than the current."""
        if self._place.gpu == HOST or (stream := self._place.stream()) == self._stream:
            return
        # A stream that is capturing a graph runs nothing yet, and may not wait.
        if not (driver := driver_of(self._place.gpu)).is_capturing(stream):
            driver.call(driver.library.cuCtxSynchronize)
            self._stream = stream
