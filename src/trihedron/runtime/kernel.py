"""Kernels: plain functions of one index, and how to launch them over any shape."""

import importlib
import math
import operator
import os
import threading
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, Protocol, cast

from .lang import Ints, Ints32, Precision, Reals, Variant

if TYPE_CHECKING:
    from .arrays import Place

MAX_INDICES = 2**48
"""The most indices in one launch."""

# Neither compiler is thread-safe, and a child forked in mid-compilation would inherit held locks.
_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling._at_fork_reinit,  # type: ignore[attr-defined]
    )


class Program(Protocol):
    """A kernel's machine code, loaded on one device."""

    def run(self, count: int, values: Sequence[float], place: "Place", cost_ns: float) -> None:
        """Run `count` indices. `values` holds the shape and then the arguments."""


class Kernel:
    """A function whose first `rank` parameters are an index, compiled on first use.

    The other parameters are annotated `int`, `float`, `Reals`, `Ints` or `Ints32`. A `team` kernel
    runs each index on `LANES` lanes together.
    """

    def __init__(self, body: Callable[..., None], rank: int, team: bool) -> None:
        self.body = cast(FunctionType, body)
        self.rank, self.team = rank, team
        self.name = body.__name__
        names = body.__code__.co_varnames[rank : body.__code__.co_argcount]
        self.parameters: list[type] = [body.__annotations__[name] for name in names]
        self._buffers = [
            rank + position
            for position, kind in enumerate(self.parameters)
            if kind in (Reals, Ints, Ints32)
        ]
        self._programs: dict[tuple[int, Precision], Program] = {}

    def launch(
        self,
        place: "Place",
        precision: Precision,
        shape: tuple[int, ...],
        *arguments: Any,
        cost_ns: float = 5.0,
    ) -> None:
        """Run the body once for each index of `shape`, in no set order.

        Buffers are contiguous arrays that live at `place`. `cost_ns` estimates one index's time
        on a CPU core, which decides how the work is shared between threads.
        """
        count = math.prod(shape)
        if type(count) is not int or not 0 < count <= MAX_INDICES or min(shape) < 0:
            shape = _checked(shape)
            count = math.prod(shape)
            if not count:
                return
        if len(shape) != self.rank or len(arguments) != len(self.parameters):
            raise TypeError(
                f"{self.name} takes {self.rank} dimensions and {len(self.parameters)} arguments, "
                f"got {len(shape)} and {len(arguments)}"
            )
        program = self._programs.get((place.gpu, precision)) or self._load(place, precision)
        values = [*shape, *arguments]
        address = place.address
        for position in self._buffers:
            values[position] = address(values[position])
        program.run(count, values, place, cost_ns)

    def _load(self, place: "Place", precision: Precision) -> Program:
        with _compiling:
            key = (place.gpu, precision)
            if key not in self._programs:
                backend = importlib.import_module(f".{place.target}", __package__)
                variant = Variant(place.target, precision)
                self._programs[key] = backend.Program(self, variant, place.gpu)
            return self._programs[key]


def kernel(*, rank: int = 1, team: bool = False) -> Callable[[Callable[..., None]], Kernel]:
    """Return a decorator that makes a `Kernel` of one to three dimensions."""
    if rank not in (1, 2, 3):
        raise ValueError(f"rank must be 1, 2 or 3, got {rank}")
    return lambda body: Kernel(body, rank, team)


def _checked(shape: tuple[int, ...]) -> tuple[int, ...]:
    for axis, extent in enumerate(shape):
        if not hasattr(extent, "__index__"):
            raise TypeError(f"dimension {axis} of a launch must be an integer, got {extent!r}")
        if extent < 0:
            raise ValueError(f"dimension {axis} of a launch must not be negative, got {extent}")
    shape = tuple(map(operator.index, shape))
    if math.prod(shape) > MAX_INDICES:
        raise ValueError(f"a launch has at most 2^48 indices, got shape {shape}")
    return shape
