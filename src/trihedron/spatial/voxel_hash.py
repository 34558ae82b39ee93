"""A hash table that numbers the cells of a grid, and grows.

It is the voxel hashing of Niessner and others ("Real-time 3D reconstruction at scale using voxel
hashing", 2013), with open addressing. Cells are numbered from 1 as they arrive, in no set order.
0 stands for an absent cell.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..runtime.arrays import Array, Place
from ..runtime.cuda.streams import StreamTurns
from ..runtime.kernel import kernel
from ..runtime.lang import Ints, Ints32, atomic_add, atomic_replace, load_fresh
from ..runtime.launcher import reused

REACH = 2**20
"""Each coordinate of a cell lies from `-REACH` to `REACH - 1`."""
ADDED, OVERFLOWED = 0, 1
"""The first two of the counters that an insertion is given."""

_EMPTY = -1
GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_FIRST_CAPACITY = 2**12
_SLOTS_PER_CELL = 4
"""A table that is at most a quarter full keeps linear probing short."""
_MOST_PROBES = 256


class Cell(NamedTuple):
    x: int
    y: int
    z: int


class Table(NamedTuple):
    """Slots of keys and numbers. `cells` holds each number's key, and `size` counts 0 as well."""

    keys: Ints
    numbers: Ints32
    bits: int
    cells: Ints
    size: int
    capacity: int


def key_of(cell: Cell) -> int:
    return ((cell.z + REACH) << 42) | ((cell.y + REACH) << 21) | (cell.x + REACH)


def cell_of(key: int) -> Cell:
    mask = 2 * REACH - 1
    return Cell((key & mask) - REACH, (key >> 21 & mask) - REACH, (key >> 42) - REACH)


def _first_slot(table: Table, key: int) -> int:
    return (key * GOLDEN >> 64 - table.bits) & (1 << table.bits) - 1


def number_of(table: Table, cell: Cell) -> int:
    """Return a cell's number. It must be within reach, and no insertion may be running."""
    return number_at(table, key_of(cell))


def number_at(table: Table, key: int) -> int:
    """Like `number_of`, for a cell's key."""
    slot = _first_slot(table, key)
    held = table.keys[slot]
    while (held != key) & (held != _EMPTY):
        slot = (slot + 1) & (1 << table.bits) - 1
        held = table.keys[slot]
    return int(table.numbers[slot])


def insert(table: Table, counters: Ints, key: int) -> bool:
    """Add a cell unless it is there. Return False, and count an overflow, if there is no room."""
    slot, probes = _first_slot(table, key), 0
    held = table.keys[slot]
    while (held != key) & (probes < _MOST_PROBES):
        if held != _EMPTY:
            slot, probes = (slot + 1) & (1 << table.bits) - 1, probes + 1
            held = table.keys[slot]
        elif table.size + load_fresh(counters, ADDED) >= table.capacity:
            probes = _MOST_PROBES
        else:
            held = atomic_replace(table.keys, slot, _EMPTY, key)
            if held == _EMPTY:
                number = table.size + atomic_add(counters, ADDED, 1)
                if number < table.capacity:
                    table.numbers[slot], table.cells[number], held = number, key, key
                else:
                    probes = _MOST_PROBES
    if held != key:
        counters[OVERFLOWED] = 1
    return held == key


@kernel()
def enter_cell(index: int, table: Table) -> None:
    """Give a cell that already has a number its slot, in a table that was emptied."""
    key = table.cells[index + 1]
    slot = _first_slot(table, key)
    while atomic_replace(table.keys, slot, _EMPTY, key) != _EMPTY:
        slot = (slot + 1) & (1 << table.bits) - 1
    table.numbers[slot] = index + 1


@kernel()
def insert_key(index: int, table: Table, counters: Ints, keys: Ints) -> None:
    """Add one of a list of cells."""
    insert(table, counters, keys[index])


class CellTable:
    """The memory behind a `Table`. It holds fewer than `limit` cells."""

    def __init__(self, place: Place, limit: int) -> None:
        self.place, self.limit, self.size = place, limit, 1
        self.cells = place.zeros((1,), "int64")
        self.turns = StreamTurns(place)
        """All that is kept by the cells' numbers takes its turn with the table."""
        self._table: Table | None = None
        self._resize(_FIRST_CAPACITY)

    def table(self) -> Table:
        """Return the table as kernels on the current stream take it."""
        self.turns.take()
        if self._table is None or self._table.size != self.size:
            bits = (_SLOTS_PER_CELL * self.capacity).bit_length() - 1
            table = Table(self._keys, self._numbers, bits, self.cells, self.size, self.capacity)
            self._table = reused(table)
        return self._table

    @property
    def nbytes(self) -> int:
        return sum(int(array.nbytes) for array in (self._keys, self._numbers, self.cells))

    def coordinates(self) -> NDArray[np.int64]:
        """Return cells 1 and up, in main memory."""
        self.turns.take()
        keys = self.place.to_numpy(self.cells[1 : self.size])
        return np.stack(cell_of(keys), axis=1)

    def extend(self, attempt: Callable[[], list[int]], reserve: Callable[[int], None]) -> list[int]:
        """Run launches that insert cells, again in a larger table if need be.

        `attempt` runs them and returns their counters, which this returns too. `reserve` is told
        the new size before it counts. If anything raises, nothing has changed.
        """
        try:
            while True:
                found = attempt()
                if not found[OVERFLOWED]:
                    break
                if self.capacity >= self.limit:
                    raise MemoryError(f"the grid needs more than its limit of {self.limit:,} cells")
                self._resize(2 * self.capacity)
            reserve(self.size + found[ADDED])
        except BaseException:
            self._enter_all()
            raise
        self.size += found[ADDED]
        return found

    def counting(
        self, launch: Callable[[Table, Array], None], counters: int = 2
    ) -> Callable[[], list[int]]:
        """Return the attempt that gives a launch the table, and some counters from 0."""

        def attempt() -> list[int]:
            launch(self.table(), counted := self.place.zeros((counters,), "int64"))
            return self.place.first(counted, counters)

        return attempt

    def _resize(self, capacity: int) -> None:
        place = self.place
        slots = (_SLOTS_PER_CELL * capacity,)
        keys, numbers = place.empty(slots, "int64"), place.empty(slots, "int32")
        cells = place.zeros((capacity,), "int64")
        cells[: self.size] = self.cells[: self.size]
        self._keys, self._numbers, self.cells, self._table = keys, numbers, cells, None
        self.capacity = capacity
        self._enter_all()

    def _enter_all(self) -> None:
        self._keys[...], self._numbers[...] = _EMPTY, 0
        enter_cell.on(self.place, "float32", (self.size - 1,), cost_ns=20.0)(self.table())
