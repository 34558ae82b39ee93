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
from ...runtime.lang import Bytes, Floats32, Ints, int32, lowest_bit, real, reciprocal, select, sqrt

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


def _parabola(lines: Lines, entry: int, position: int) -> tuple[int, int]:
    """Return how far along its line an entry's seed is, and its squared distance from the line."""
    offset = (entry & 2 * NO_OFFSET - 1) - NO_OFFSET
    return STEPS * position + offset, (entry >> lines.bits) - offset * offset


class _Stack(NamedTuple):
    """A line, and memory for its envelope: the seeds that are some cell's nearest, in order."""

    lines: Lines
    start: int
    items: Ints
    bottom: int
    pitch: int


class _Top(NamedTuple):
    """The last of a stack's `size` seeds: its entry, its parabola, and the first cell that it has.

    With the position of the seed below, popping can load that one's entry and item at once.
    """

    size: int
    entry: int
    centre: int
    height: int
    first: int
    position: int
    below: int


def _entry_at(stack: _Stack, position: int) -> int:
    return stack.lines.entries[stack.start + position * stack.lines.layout.per_cell]


def _popped(stack: _Stack, top: _Top) -> _Top:
    item, entry = (
        stack.items[stack.bottom + max(top.size - 2, 0) * stack.pitch],
        _entry_at(stack, top.below),
    )
    centre, height = _parabola(stack.lines, entry, top.below)
    first, below = item & (1 << _POSITION_BITS) - 1, (item >> _POSITION_BITS) - 1
    return _Top(top.size - 1, entry, centre, height, first, top.below, below)


def _pushed(stack: _Stack, top: _Top, position: int) -> _Top:
    """Drop the seeds that a new one hides, and add it unless it is no cell's nearest."""
    entry = _entry_at(stack, position)
    if entry > NO_SEED:
        entry = seed_entry(_mean_steps(entry, 0), _mean_steps(entry, 1), _mean_steps(entry, 2))
        stack.lines.entries[stack.start + position * stack.lines.layout.per_cell] = entry
    centre, height = _parabola(stack.lines, entry, position)
    while True:
        # The new seed is nearer than the top one where `run * cell` exceeds `rise`.
        run = 2 * STEPS * (centre - top.centre)
        rise = (centre - top.centre) * (centre + top.centre) + height - top.height
        if (top.size == 0) | (run * top.first <= rise):
            break
        top = _popped(stack, top)
    if (top.size > 0) & (run * (stack.lines.size - 1) <= rise):
        return top
    # Rounding can only give a cell to a seed that is all but as near.
    first = int(int32(real(rise) * reciprocal(real(run)))) + 1
    first = min(max(first, top.first + 1), stack.lines.size - 1) if top.size else 0
    stack.items[stack.bottom + top.size * stack.pitch] = top.position + 1 << _POSITION_BITS | first
    return _Top(top.size + 1, entry, centre, height, first, position, top.position)


def _envelope(stack: _Stack) -> _Top:
    """Stack a line's seeds, and return the last."""
    top, last = _Top(0, 0, 0, 0, 0, 0, 0), stack.lines.size
    for group in range(-1, last + 1, _GROUP):
        seeded = 0
        for k in range(_GROUP):
            seeded |= (
                int((_entry_at(stack, min(group + k, last)) != NO_SEED) & (group + k <= last)) << k
            )
        while seeded:
            top, seeded = _pushed(stack, top, group + lowest_bit(seeded)), seeded & seeded - 1
    return top


def _squared(top: _Top, cell: int) -> int:
    return (STEPS * cell - top.centre) * (STEPS * cell - top.centre) + top.height


@kernel(rank=2)
def spread_seeds(i: int, j: int, lines: Lines, out: Ints, layout: Layout) -> None:
    """Give each cell of a line the entry of the line's nearest seed.

    The output holds the stack meanwhile, which shrinks ahead of the cells as they are written.
    """
    stack = _Stack(lines, _start(lines.layout, i, j), out, _start(layout, i, j), layout.per_cell)
    top = _envelope(stack)
    for cell in range(lines.size - 1, -1, -1):
        if cell < top.first:
            top = _popped(stack, top)
        offsets = (top.entry & (1 << lines.bits) - 1) >> OFFSET_BITS
        entry = _squared(top, cell) << lines.bits - OFFSET_BITS | offsets
        out[stack.bottom + cell * stack.pitch] = entry if top.size else NO_SEED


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
    bottom, pitch = _start(out.layout, i, j), out.layout.per_cell
    stack = _Stack(lines, _start(lines.layout, i, j), items, bottom, pitch)
    top = _envelope(stack)
    for group in range(lines.size - 1, -1, -_GROUP):
        known = 0
        for k in range(_GROUP):
            known |= (int(states[bottom + max(group - k, 0) * pitch]) & 15) << 4 * k
        for cell in range(group, max(group - _GROUP, -1), -1):
            if cell < top.first:
                top = _popped(stack, top)
            distance = sqrt(real(_squared(top, cell))) * out.step if top.size else out.farthest
            out.distances[bottom + cell * pitch] = _signed(distance, known, out.unknown_is_free)
            known >>= 4


def _signed(distance: float, state: int, unknown_is_free: bool) -> float:
    is_inside = state & SOLID != 0 if unknown_is_free else state & FREE == 0
    distance = select(state & THIN != 0, 0.0, distance)
    return select(is_inside, -distance, distance)
