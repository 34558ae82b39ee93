"""Keeping other threads and Ctrl-C out while an object changes, so none sees it half changed."""

import importlib
import signal
import threading
from typing import Any

# The public wrappers convert each handler to an enum, which takes longer than a launch.
_signal: Any = importlib.import_module("_signal")
_STOPPING = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGALRM") if name in dir(signal)
]


class Uninterrupted:
    """A block that Python's handlers of Ctrl-C, termination and timers wait for.

    Keep it short, and compile its kernels before it.
    """

    def __enter__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self._waiting: list[tuple[int, Any]] = []
        self._is_holding = False
        if threading.get_ident() == threading.main_thread().ident:  # no other runs a handler
            for number in _STOPPING:
                if callable(handler := _signal.getsignal(number)):
                    self._handlers[number] = handler
                    _signal.signal(number, self._receive)
        self._is_holding = True

    def __exit__(self, *error: object) -> None:
        self._is_holding = False
        try:
            for number, handler in self._handlers.items():
                _signal.signal(number, handler)
        finally:
            for number, frame in self._waiting:
                self._handlers[number](number, frame)

    def _receive(self, number: int, frame: Any) -> None:
        if self._is_holding:
            self._waiting.append((number, frame))
        else:  # the signal came while the handlers were being exchanged
            _signal.signal(number, self._handlers[number])
            self._handlers[number](number, frame)
