"""The types, constants and primitives that kernels may use besides plain Python arithmetic.

Each primitive is declared here and implemented once for each target, in `cpu/primitives.py` and
`cuda/primitives.py`. The builtins `abs`, `min`, `max` and `int` are primitives too. `min(a, b)` and
`max(a, b)` take two numbers and give `b` when `a` is NaN.

In a team kernel a value that derives from `lane()` holds one number for each lane: a SIMD vector
on the CPU, a register of each thread in a warp on CUDA. Such a value cannot steer an `if` or a
loop; use `select`, `any_lane` or `ballot`. What follows `any_lane` in this file is collective: the
whole team must call it together, so never under `if any_lane(...)`. Scratch memory lasts only until
the function that declares it returns. docs/kernels.md has examples.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple, Protocol, TypeVar, cast, overload

Target = Literal["cpu", "cuda"]
Precision = Literal["float32", "float64"]
Number = TypeVar("Number", int, float)
Constant = TypeVar("Constant", bool, int, float)
Value = TypeVar("Value")
Function = TypeVar("Function", bound=Callable[..., object])


class Buffer(Protocol[Number]):
    """Flat memory, or outside a kernel an array. Only `TRIHEDRON_DEBUG=1` checks its offsets."""

    @overload
    def __getitem__(self, offset: int, /) -> Number: ...
    @overload
    def __getitem__(self, part: slice, /) -> Any: ...
    def __setitem__(self, offset: int, value: Number, /) -> None: ...
    def __len__(self) -> int: ...


class Reals(Buffer[float], Protocol):
    """Floats of the launch's precision."""


class Floats32(Buffer[float], Protocol):
    """Floats of 32 bits, whatever the launch's precision."""


class Floats64(Buffer[float], Protocol):
    """Floats of 64 bits, whatever the launch's precision."""


class Bytes(Buffer[int], Protocol):
    """Unsigned bytes, such as those of a boolean array."""


class Ints(Buffer[int], Protocol):
    """64-bit integers."""


class Ints32(Buffer[int], Protocol):
    """32-bit integers."""


class Strided(NamedTuple):
    """Stands for a buffer whose kernel works out the offsets from an array's own strides."""

    owner: object
    address: int


UNUSED: Any = Strided(None, 0)
"""Stands for a buffer that the kernel, with these arguments, never touches."""


def or_unused(array: Any) -> Any:
    """Return an optional array as a buffer."""
    return UNUSED if array is None else array


class Variant(NamedTuple):
    """What a function is compiled for. The CUDA compiler adds the card's major `generation`."""

    target: Target
    real: Precision
    generation: int = 0


@dataclass(frozen=True, eq=False)
class Setting:
    """A constant whose value is chosen when a kernel is compiled."""

    on: Callable[[Variant], float]


def per_target(*, cpu: Constant, cuda: Constant) -> Constant:
    """Return a kernel constant with one value for each target."""
    return cast(Constant, Setting(lambda variant: cpu if variant.target == "cpu" else cuda))


def per_precision(*, float32: Constant, float64: Constant) -> Constant:
    """Return a kernel constant with one value for each precision."""
    return cast(
        Constant, Setting(lambda variant: float32 if variant.real == "float32" else float64)
    )


@cache
def value_on(target: Target, constant: int) -> int:
    """Return a `per_target` constant's value, for use outside a kernel."""
    return int(cast(Setting, constant).on(Variant(target, "float32")))


LANES = per_target(cpu=16, cuda=32)
"""The number of lanes in a team."""
LANE_BITS = per_target(cpu=4, cuda=5)
"""The base-2 logarithm of `LANES`."""
THREADS = per_target(cpu=1, cuda=32)
"""The number of threads that run a team's lanes."""
THREAD_LANES = per_target(cpu=16, cuda=1)
"""The number of lanes that one thread runs."""
ON_CPU = per_target(cpu=True, cuda=False)
"""For the few schedules that differ. The branch that is not taken is never compiled."""
ROUNDING = per_precision(float32=2.0**-24, float64=2.0**-53)
"""The largest relative error of one rounding."""
TINY = per_precision(float32=2.0**-120, float64=2.0**-1000)
"""A number close to zero whose reciprocal is finite, on a GPU too."""
HUGE = per_precision(float32=(2 - 2.0**-23) * 2.0**127, float64=(2 - 2.0**-52) * 2.0**1023)
"""The largest finite number."""

PRIMITIVES: dict[str, Callable[..., object]] = {}


def primitive(declaration: Function) -> Function:
    """Mark a function that each target implements itself."""
    PRIMITIVES[declaration.__name__] = declaration
    return declaration


def in_float64(helper: Function) -> Function:
    """Mark a helper that computes in float64, as do all that it calls, in any kernel."""
    helper.__dict__["precision"] = "float64"
    return helper


def in_float32(helper: Function) -> Function:
    """Mark a helper that computes in float32, as do all that it calls, in any kernel."""
    helper.__dict__["precision"] = "float32"
    return helper


# Arithmetic


@primitive
def real(x: float) -> float:
    """Convert to the kernel's precision."""


@primitive
def int32(x: float) -> int:
    """Like `int`, for `|x| < 2^31`. Converting to and from floats is faster at this width."""


@primitive
def product(a: Number, b: Number) -> Number:
    """Return `a * b`, rounded on its own: never fused into a neighbouring sum."""


@primitive
def fused(a: Number, b: Number, c: Number) -> Number:
    """Return `a * b + c` with one rounding. Kernels get this by writing `a * b + c`."""


@primitive
def reciprocal(x: float) -> float:
    """Return `1 / x` to within one unit in the last place, for `TINY <= |x| <= 1 / TINY`."""


@primitive
def saturate(x: float) -> float:
    """Clamp to [0, 1]. NaN gives 0."""


@primitive
def copysign(magnitude: float, sign: float) -> float:
    """Return the first number with the sign of the second."""


@primitive
def binade(x: float) -> float:
    """Return the largest power of two that is at most `|x|`. Scaling by it rounds nothing."""


@primitive
def bits_of(x: float) -> int:
    """Return the bits of a float, as a signed integer."""


@primitive
def max_positive(a: float, b: float) -> float:
    """Like `max`, but of two negative numbers it may give either. On a GPU it is faster."""


@primitive
def min_positive(a: float, b: float) -> float:
    """Like `min`, but of two negative numbers it may give either."""


@primitive
def tagged(x: float, tag: int) -> float:
    """Return a float32 with its last two bits replaced, on CUDA only. Infinity may become NaN."""


@primitive
def rint(x: float) -> float:
    """Round to the nearest whole number, ties to even."""


@primitive
def sqrt(x: float) -> float:
    """Return the correctly rounded square root."""


@primitive
def sin(x: float) -> float:
    """Return the maths library's sine, one lane at a time."""


@primitive
def cos(x: float) -> float:
    """Return the maths library's cosine, one lane at a time."""


@primitive
def count_bits(x: int) -> int:
    """Return the number of set bits."""


@primitive
def select(condition: bool, if_true: Value, if_false: Value) -> Value:
    """Choose between two numbers or two records, lane by lane and without a branch."""


# Memory


@primitive
def store_if(condition: bool, buffer: Buffer[Number], offset: int, value: Number) -> None:
    """Write `buffer[offset]` in the lanes where `condition` holds."""


@primitive
def load4(buffer: Buffer[Number], offset: int, row: int) -> tuple[Number, Number, Number, Number]:
    """Read the four 32-bit numbers from `offset + 4 * row` at once, on CUDA only.

    They are aligned, no running kernel writes them, and `offset` is below 2^32.
    """


@primitive
def load_triples(buffer: Buffer[Number], offset: int) -> tuple[Number, Number, Number]:
    """Give lane k the three numbers from `offset + 3 * k` on. On the CPU this beats a gather."""


@primitive
def store_triples(buffer: Buffer[Number], offset: int, x: Number, y: Number, z: Number) -> None:
    """Write what `load_triples` reads, on the CPU only."""


@primitive
def prefetch(buffer: Buffer[Number], offset: int) -> None:
    """Start to bring an element into the cache, on the CPU only."""


@primitive
def load_fresh(buffer: Buffer[Number], offset: int) -> Number:
    """Read what another team may have published during this launch."""


@primitive
def publish_if(condition: bool, buffer: Buffer[Number], offset: int, value: Number) -> None:
    """Write like `store_if`, so that other teams can see it during this launch."""


@primitive
def atomic_add(buffer: Buffer[Number], offset: int, value: Number) -> Number:
    """Add to one element indivisibly, and return what it held."""


@primitive
def atomic_min(buffer: Buffer[int], offset: int, value: int) -> None:
    """Lower one element to `value` indivisibly, if it is larger."""


@primitive
def atomic_replace(buffer: Ints, offset: int, expected: int, value: int) -> int:
    """Write one element indivisibly if it holds `expected`, and return what it held."""


@primitive
def atomic_try_replace(buffer: Buffer[Number], offset: int, old: Number, new: Number) -> bool:
    """Write one element of any type indivisibly if it has the bits of `old`, and say if it did.

    It may also fail when a neighbouring element changes, so call it in a loop.
    """


@primitive
def has_turn(key: int) -> bool:
    """Return True in just one of a GPU's threads that come here together with the same key.

    Threads that do not run in step, such as all of a CPU's, each get True.
    """


@primitive
def clock() -> int:
    """Return a GPU's count of cycles. A CPU gives 0."""


@primitive
def pause(nanoseconds: int) -> None:
    """Let this thread of a GPU rest, for a time that ends with others' rests. A CPU goes on."""


@primitive
def fence() -> None:
    """Keep this thread's earlier reads and writes before its later ones, as others see them."""


@primitive
def call_native(address: int, a: int, b: int) -> int:
    """Call the machine code at an address, on the CPU only."""


@primitive
def thread_reals(count: int) -> Reals:
    """Return uninitialised floats that belong to this thread. `count` is a constant."""


@primitive
def thread_ints(count: int) -> Ints:
    """Return uninitialised integers that belong to this thread. `count` is a constant."""


@primitive
def thread_ints32(count: int) -> Ints32:
    """Return uninitialised 32-bit integers that belong to this thread. `count` is a constant."""


# Teams


@primitive
def team_reals(count: int) -> Reals:
    """Return uninitialised floats that a team shares. `count` is a constant."""


@primitive
def team_ints32(count: int) -> Ints32:
    """Return uninitialised integers that a team shares. `count` is a constant."""


@primitive
def lane() -> int:
    """Return each lane's number, from 0 to `LANES - 1`."""


@primitive
def thread() -> int:
    """Return this thread's number in its team, from 0 to `THREADS - 1`."""


@primitive
def broadcast(x: Value) -> Value:
    """Copy a number or a record to every lane."""


@primitive
def any_lane(condition: bool) -> bool:
    """Return whether any lane of this thread meets the condition, to skip needless work."""


@primitive
def ballot(condition: bool) -> int:
    """Return one bit for each lane that meets the condition."""


@primitive
def shuffle(x: Value, number: int) -> Value:
    """Return the `x` of lane `number`. On the CPU, `x` may be a record."""


@primitive
def lane_min(x: Number) -> Number:
    """Return the smallest of the lanes' values, none of which may be NaN."""


@primitive
def lane_sum(x: float) -> float:
    """Return the sum of the lanes' floats."""


@primitive
def pack_if(condition: bool, queue: Buffer[Number], length: int, value: Number) -> None:
    """Pack the values of the lanes that meet the condition into `queue`, from `length` on."""


@primitive
def append_if(condition: bool, queue: Buffer[Number], length: int, value: Number) -> None:
    """Like `pack_if` and faster, but it may overwrite all `LANES` places from `length` on."""


@primitive
def sync_team() -> None:
    """Wait until every lane's writes can be seen by the rest of its team."""


def count_lanes(condition: bool) -> int:
    """Count the lanes that meet the condition."""
    return count_bits(ballot(condition))


def own_slot(slot: int) -> int:
    """Return each lane's offset in thread scratch that has `THREAD_LANES` places for a slot."""
    return slot * LANES + lane() if ON_CPU else slot


def lowest_bit(bits: int) -> int:
    """Return the position of the lowest set bit."""
    return count_bits((bits & -bits) - 1)


def claim(counters: Buffer[int], offset: int, amount: int) -> int:
    """Add to a counter once for the team, and return what it held."""
    before = 0
    if thread() == 0:
        before = int(atomic_add(counters, offset, amount))
    return shuffle(before, 0)
