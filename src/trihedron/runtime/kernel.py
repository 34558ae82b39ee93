"""Kernels: plain functions of one index, and how to launch them over any shape."""

import importlib
import math
import operator
import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    TypedDict,
    cast,
    overload,
)

from .binding import fingerprint
from .cuda.driver import driver_of
from .lang import Precision, Target, Variant
from .launcher import make_launcher
from .parameters import Signature

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from .places import Place

Arguments = ParamSpec("Arguments")

MAX_INDICES = 2**48
"""The most indices in one launch."""
TEAMS_PER_PROCESSOR = 4

before_compiling: list[Callable[["Kernel[...]", Variant, Any], None]] = []
"""Each is told of a kernel that the cache lacks for some chip, and may put it there."""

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

    def run(
        self,
        count: int,
        values: Sequence[float],
        place: "Place",
        cost_ns: float,
        times: int,
        held: object,
    ) -> None:
        """Run `count` indices. `values` are the shape and the arguments, which `held` owns."""


class Kernel(Generic[Arguments]):
    """A function whose first `rank` parameters are an index, compiled on first use.

    The other parameters are annotated `int`, `float`, a buffer type of `lang`, or a named tuple of
    these. A `team` kernel runs each index on `LANES` lanes together. On a GPU, fewer `registers`
    for each thread let more threads hide each other's waits for memory, and `cooperative` teams,
    at most `teams_at_once`, may wait for each other. On the CPU, one thread runs the indices of a
    `serial` kernel in order.
    """

    def __init__(
        self,
        body: Callable[..., None],
        rank: int,
        team: bool = False,
        registers: int = 255,
        cooperative: bool = False,
        serial: bool = False,
    ) -> None:
        self.body, self.name = cast(FunctionType, body), body.__name__
        self.rank, self.team, self.registers = rank, team, registers
        self.cooperative, self.serial = cooperative, serial
        names = body.__code__.co_varnames[rank : body.__code__.co_argcount]
        self.signature = Signature({name: body.__annotations__[name] for name in names})
        self._programs: dict[tuple[int, Precision], Program] = {}
        self._launchers: dict[tuple[Place, Precision], Callable[..., None]] = {}

    def on(
        self,
        place: "Place",
        precision: Precision,
        shape: tuple[int, ...],
        *,
        cost_ns: float = 5.0,
        times: int = 1,
    ) -> Callable[Arguments, None]:
        """Return the function that runs the body once for each index of `shape`, in no set order.

        It takes the body's own arguments. A buffer is a contiguous array of its declared type at
        `place`, or `UNUSED`. `cost_ns` estimates one index's time on a CPU core, which decides how
        many threads are woken. The launch is made `times` times, one after another.
        """
        count = math.prod(shape)
        if type(count) is not int or not 0 < count <= MAX_INDICES or min(shape) < 0:
            shape = checked_shape(shape)
            if not (count := math.prod(shape)):
                return _do_nothing
        if len(shape) != self.rank:
            raise TypeError(f"{self.name} takes {self.rank} dimensions, got {shape}")
        if not (launcher := self._launchers.get((place, precision))):
            launcher = make_launcher(self, self.program(place, precision), place, precision)
            self._launchers[place, precision] = launcher
        return partial(launcher, count, cost_ns, times, shape)

    def identity(self, variant: Variant) -> list[object]:
        """Return all that the machine code depends on, besides the compiler and the device."""
        signature = self.signature
        records = [(name, record._fields) for name, record in signature.records.items()]  # type: ignore[attr-defined]
        layout = [
            self.rank,
            self.team,
            self.registers,
            signature.parameters,
            signature.regrouped,
            records,
        ]
        return [fingerprint(self.body, variant), *layout]

    def program(self, place: "Place", precision: Precision) -> Program:
        """Return the machine code for a device, from memory, the disk or the compiler."""
        if program := self._programs.get(key := (place.gpu, precision)):
            return program
        with _compiling:
            if key not in self._programs:
                backend = backend_of(place.target, "program")
                variant = Variant(place.target, precision)
                self._programs[key] = backend.Program(self, variant, place.gpu)
            return self._programs[key]


def machine_code(kernel: Kernel[...], variant: Variant, chips: Sequence[Any]) -> bytes:
    """Return the cache's code for the first of some chips that it has, or compile for the first."""
    backend = backend_of(variant.target, "target")
    for chip in chips:
        if code := backend.entry_for(kernel, variant, chip).read():
            return cast(bytes, code)
    for listener in before_compiling:
        listener(kernel, variant, chips[0])
    found = backend.entry_for(kernel, variant, chips[0]).read()
    return cast(bytes, found or backend.build(kernel, variant, chips[0]))


def backend_of(target: Target, module: str) -> Any:
    """Return one of the modules that `cpu/` and `cuda/` both have."""
    return importlib.import_module(f".{target}.{module}", __package__)


def _do_nothing(*arguments: Any, **keywords: Any) -> None:
    pass


class _Options(TypedDict, total=False):
    team: bool
    registers: int
    cooperative: bool
    serial: bool


@overload
def kernel(
    *, rank: Literal[1] = 1, **options: "Unpack[_Options]"
) -> Callable[[Callable[Concatenate[int, Arguments], None]], Kernel[Arguments]]: ...
@overload
def kernel(
    *, rank: Literal[2], **options: "Unpack[_Options]"
) -> Callable[[Callable[Concatenate[int, int, Arguments], None]], Kernel[Arguments]]: ...
@overload
def kernel(
    *, rank: Literal[3], **options: "Unpack[_Options]"
) -> Callable[[Callable[Concatenate[int, int, int, Arguments], None]], Kernel[Arguments]]: ...
def kernel(*, rank: int = 1, **options: Any) -> Any:
    """Return a decorator that makes a `Kernel` of one to three dimensions."""
    if rank not in (1, 2, 3):
        raise ValueError(f"rank must be 1, 2 or 3, got {rank}")
    return lambda body: Kernel(body, rank, **options)


def teams_at_once(place: "Place") -> int:
    """Return how many teams are sure to fit on a device at one time."""
    if place.target == "cpu":
        return 1
    return TEAMS_PER_PROCESSOR * driver_of(place.gpu).processors


def checked_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return a launch's shape as plain integers, or raise to name the dimension at fault."""
    for axis, extent in enumerate(shape):
        if not hasattr(extent, "__index__"):
            raise TypeError(
                f"dimension {axis} of a launch must be an integer from 0 to 2^48, got {extent!r}"
            )
        if extent < 0:
            raise ValueError(
                f"dimension {axis} of a launch is negative, {extent}; it must lie from 0 to 2^48"
            )
    shape = tuple(map(operator.index, shape))
    if math.prod(shape) > MAX_INDICES:
        axis = next(k for k in range(len(shape)) if math.prod(shape[: k + 1]) > MAX_INDICES)
        raise ValueError(
            f"dimension {axis} takes the launch {shape} past its limit of 2^48 indices"
        )
    return shape
