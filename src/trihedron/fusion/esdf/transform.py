"""The Euclidean distance transform, one axis at a time.

Along each line it finds the lower envelope of parabolas (Felzenszwalb and Huttenlocher, "Distance
transforms of sampled functions", 2012), with the whole-number boundaries of Meijster, Roerdink and
Hesselink ("A general algorithm for computing distance transforms in linear time", 2000). Unlike
theirs, a seed need not be at its cell's centre.

A cell's entry is one integer: the squared distance to its seed, above the seed's offsets from the
cell's centre along the axes that are still to come. All are in steps.
"""

from typing import NamedTuple

from ...runtime.kernel import kernel
from ...runtime.lang import (
    Bytes,
    Floats32,
    Ints,
    Ints32,
    Reals,
    int32,
    real,
    reciprocal,
    rint,
    select,
    sqrt,
    thread_ints32,
    thread_reals,
)

STEPS, OFFSET_BITS = 32, 12
"""The steps in a cell's side, and the bits of an offset."""
NO_OFFSET = 1 << OFFSET_BITS - 1
NO_SEED = 2**62

SUM_BITS, MOST_SUMMED = 16, 2**11 - 1
"""Before the first pass, an entry above `NO_SEED` counts some points in its cell, above the sums of
their steps from the cell's low corner. Their mean becomes the seed."""

SOLID, FREE, THIN = 1, 2, 4
"""A cell's state is one of the first two, or 0 if it is unknown. `THIN` may be added to that."""
_POSITION_BITS = 20
_RING = 16
"""The last seeds of an envelope, which a thread keeps unpacked in its own memory."""
_GROUP = 8
"""The cells that are loaded together, so that a GPU's thread waits for memory once for them all."""


class Layout(NamedTuple):
    """The offset in a buffer of a line's first cell is `first + i * per_i + j * per_j`."""

    first: int
    per_i: int
    per_j: int
    per_cell: int


class Lines(NamedTuple):
    """Entries in lines of `size` cells, with one more at each end for the seeds beyond them.

    `bits` is the number of bits under the squared distance.
    """

    entries: Ints
    layout: Layout
    size: int
    bits: int


def seed_entry(i: int, j: int, k: int) -> int:
    """Return the entry of a seed that is some steps along x, y and z from its cell's centre."""
    entry = (i * i + j * j + k * k << OFFSET_BITS) + j + NO_OFFSET
    return ((entry << OFFSET_BITS) + i + NO_OFFSET << OFFSET_BITS) + k + NO_OFFSET


def _mean_steps(sums: int, field: int) -> int:
    total, count = (
        sums >> field * SUM_BITS & (1 << SUM_BITS) - 1,
        sums >> 3 * SUM_BITS & MOST_SUMMED,
    )
    return int(int32(real(total) * reciprocal(real(count)) + 0.5)) - STEPS // 2


def _start(layout: Layout, i: int, j: int) -> int:
    return layout.first + i * layout.per_i + j * layout.per_j


class _Seed(NamedTuple):
    """A parabola over a line, the first cell that it is lowest at, and its later axes' offsets."""

    centre: float
    height: float
    first: float
    offsets: int


class _Stack(NamedTuple):
    """A line, and memory for its envelope: the seeds that are some cell's nearest, in order.

    An item is a seed's position and its first cell. `ring` and `offsets` have the last seeds.
    """

    lines: Lines
    start: int
    items: Ints
    bottom: int
    pitch: int
    ring: Reals
    offsets: Ints32


class _Top(NamedTuple):
    """The last of a stack's `size` seeds. Those from number `held` on are in the ring."""

    seed: _Seed
    size: int
    held: int


def _entry_at(stack: _Stack, position: int) -> int:
    return stack.lines.entries[stack.start + position * stack.lines.layout.per_cell]


def _seed_of(stack: _Stack, entry: int, position: int, first: float) -> _Seed:
    offset, bits = real(int32(entry & 2 * NO_OFFSET - 1)) - real(NO_OFFSET), stack.lines.bits
    centre, height = STEPS * real(int32(position)) + offset, real(entry >> bits) - offset * offset
    return _Seed(centre, height, first, (entry & (1 << bits) - 1) >> OFFSET_BITS)


def _hold(stack: _Stack, number: int, seed: _Seed) -> None:
    k = number & _RING - 1
    stack.ring[k], stack.ring[_RING + k], stack.ring[2 * _RING + k] = (
        seed.centre,
        seed.height,
        seed.first,
    )
    stack.offsets[k] = seed.offsets


def _refilled(stack: _Stack, top: _Top) -> _Top:
    """Bring the `_GROUP` seeds below the top into the ring."""
    for k in range(_GROUP):
        number = max(top.size - 2 - k, 0)
        item = stack.items[stack.bottom + number * stack.pitch]
        position, first = (
            (item >> _POSITION_BITS) - 1,
            real(int32(item & (1 << _POSITION_BITS) - 1)),
        )
        _hold(stack, number, _seed_of(stack, _entry_at(stack, position), position, first))
    return _Top(top.seed, top.size, max(top.size - 1 - _GROUP, 0))


def _popped(stack: _Stack, top: _Top) -> _Top:
    k = top.size - 2 & _RING - 1
    seed = _Seed(
        stack.ring[k], stack.ring[_RING + k], stack.ring[2 * _RING + k], int(stack.offsets[k])
    )
    return _Top(seed, top.size - 1, top.held)


def _pushed(stack: _Stack, top: _Top, position: int) -> _Top:
    """Drop the seeds that a new one hides, and add it unless it is no cell's nearest."""
    entry, last = _entry_at(stack, position), real(stack.lines.size - 1)
    if entry > NO_SEED:
        entry = seed_entry(_mean_steps(entry, 0), _mean_steps(entry, 1), _mean_steps(entry, 2))
        stack.lines.entries[stack.start + position * stack.lines.layout.per_cell] = entry
    new = _seed_of(stack, entry, position, 0.0)
    while top.size > 0:
        # The new seed is nearer than the top one where `run * cell` exceeds `rise`. Rounding can
        # only give a cell to a seed that is all but as near.
        old = top.seed
        run = 2 * STEPS * (new.centre - old.centre)
        rise = (new.centre - old.centre) * (new.centre + old.centre) + (new.height - old.height)
        if run * old.first <= rise:
            if (run * last <= rise) | (old.first == last):
                return top
            first = min(max(rint(rise * reciprocal(run) + 0.5), old.first + 1.0), last)
            new = _Seed(new.centre, new.height, first, new.offsets)
            break
        top = _popped(stack, _refilled(stack, top) if top.held > max(top.size - 2, 0) else top)
    _hold(stack, top.size, new)
    stack.items[stack.bottom + top.size * stack.pitch] = position + 1 << _POSITION_BITS | int32(
        new.first
    )
    return _Top(new, top.size + 1, max(top.held, top.size + 1 - _RING))


def _envelope(stack: _Stack) -> _Top:
    """Stack a line's seeds, and return the last."""
    top, last = _Top(_Seed(0.0, 0.0, 0.0, 0), 0, 0), stack.lines.size
    for group in range(-1, last + 1, _GROUP):
        seeded = 0
        for k in range(_GROUP):
            is_seed = _entry_at(stack, min(group + k, last)) != NO_SEED
            seeded |= int(is_seed & (group + k <= last)) << k
        for k in range(_GROUP if seeded else 0):
            if seeded >> k & 1:
                top = _pushed(stack, top, group + k)
    return top


def _ready(stack: _Stack, top: _Top) -> _Top:
    """Return a top that can be popped for each of the next `_GROUP` cells."""
    return _refilled(stack, top) if top.held > max(top.size - 1 - _GROUP, 0) else top


def _squared(seed: _Seed, cell: float) -> float:
    return (STEPS * cell - seed.centre) * (STEPS * cell - seed.centre) + seed.height


@kernel(rank=3)
def spread_seeds(
    tile: int, j: int, k: int, side: int, count: int, lines: Lines, out: Ints, layout: Layout
) -> None:
    """Give each cell of a line the entry of the line's nearest seed. Its `i` is below `count`.

    The output holds the stack meanwhile, which shrinks ahead of the cells as they are written.
    """
    i = tile * side + k
    if i >= count:
        return
    start, bottom, pitch = _start(lines.layout, i, j), _start(layout, i, j), layout.per_cell
    stack = _Stack(lines, start, out, bottom, pitch, thread_reals(3 * _RING), thread_ints32(_RING))
    top = _envelope(stack)
    for group in range(lines.size - 1, -1, -_GROUP):
        top = _ready(stack, top)
        for cell in range(group, max(group - _GROUP, -1), -1):
            if real(int32(cell)) < top.seed.first:
                top = _popped(stack, top)
            entry = int(_squared(top.seed, real(int32(cell)))) << lines.bits - OFFSET_BITS
            out[bottom + cell * pitch] = entry | top.seed.offsets if top.size else NO_SEED


class Output(NamedTuple):
    """The field's distances, a step in metres, and the distance that stands for no obstacle."""

    distances: Floats32
    layout: Layout
    step: float
    farthest: float
    unknown_is_free: bool


@kernel(rank=2)
def write_distances(i: int, j: int, lines: Lines, items: Ints, states: Bytes, out: Output) -> None:
    """Give each cell of a line along the last axis its signed distance."""
    start, bottom, pitch = _start(lines.layout, i, j), _start(out.layout, i, j), out.layout.per_cell
    stack = _Stack(
        lines, start, items, bottom, pitch, thread_reals(3 * _RING), thread_ints32(_RING)
    )
    top = _envelope(stack)
    for group in range(lines.size - 1, -1, -_GROUP):
        known = 0
        for k in range(_GROUP):
            known |= (int(states[bottom + max(group - k, 0) * pitch]) & 15) << 4 * k
        top = _ready(stack, top)
        for cell in range(group, max(group - _GROUP, -1), -1):
            if real(int32(cell)) < top.seed.first:
                top = _popped(stack, top)
            distance = sqrt(_squared(top.seed, real(int32(cell)))) * out.step
            distance = select(top.size > 0, distance, out.farthest)
            out.distances[bottom + cell * pitch] = _signed(distance, known, out.unknown_is_free)
            known >>= 4


def _signed(distance: float, state: int, unknown_is_free: bool) -> float:
    is_inside = state & SOLID != 0 if unknown_is_free else state & FREE == 0
    distance = select(state & THIN != 0, 0.0, distance)
    return select(is_inside, -distance, distance)
