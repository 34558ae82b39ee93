"""A volume's blocks in memory."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...runtime.arrays import NUMPY, Array, Place, moved
from ...runtime.lang import UNUSED, or_unused
from ...runtime.launcher import reused
from ...runtime.places import Element
from ...spatial.voxel_hash import Cell, CellTable, insert_key, key_of
from .field import VOXELS, Field
from .free_space import FreeContents, FreeSpace
from .integrate import Blocks, merge_block
from .workspace import Workspace

MAX_BLOCKS = 2**25
_CHEAP_ROWS = 4096
"""A small volume doubles, by up to so many blocks. A large one grows by a quarter."""


class Contents(NamedTuple):
    """Blocks' coordinates in main memory, and a row of voxels for each on any device."""

    blocks: NDArray[np.int64]
    distances: Array
    weights: Array
    colors: Array | None


class Store:
    """The memory behind a `Field`. Rows past the table's size are blank."""

    def __init__(self, place: Place, free_space: bool) -> None:
        self.free = FreeSpace(place) if free_space else None
        self.stamp = 0
        """The number, from 1 to 255, of the last scan that carved."""
        self.place, self.table = place, CellTable(place, MAX_BLOCKS)
        self.distances = place.full((1, VOXELS), "float32", math.nan)
        self.weights = place.zeros((1, VOXELS), "float32")
        self.colors: Array | None = None
        self.cases: Array = None
        """The marching-cubes table on this device, once a mesh has needed it."""
        self.rows = 1
        """The blocks for which there is memory."""
        self.passes: Array = None
        """For a shard, how many frames saw past each voxel."""
        self.workspace: Workspace | None = None
        """The memory for the last camera's frames."""
        self._field: Field | None = None
        self._scratch: dict[str, tuple[tuple[int, ...], Array]] = {}

    def scratch(self, use: str, shape: tuple[int, ...], element: Element) -> Array:
        """Return memory that starts as zeros, which a use keeps while it asks for one shape."""
        held = self._scratch.get(use)
        if held is None or held[0] != shape:
            held = self._scratch[use] = shape, self.place.zeros(shape, element)
        return held[1]

    def field(self) -> Field:
        table = self.table.table()
        if self._field is None or self._field.table is not table:
            self._field = reused(Field(table, self.distances, self.weights, or_unused(self.colors)))
        return self._field

    @property
    def nbytes(self) -> int:
        arrays = [self.distances, self.weights, self.colors, self.free.words if self.free else None]
        arrays += [self._scratch[use][1] for use in ("sums", "stamps") if use in self._scratch]
        tables = self.table.nbytes + (self.free.table.nbytes if self.free else 0)
        return tables + sum(int(array.nbytes) for array in arrays if array is not None)

    def extend(self, attempt: Callable[[], list[int]], colored: bool) -> list[int]:
        """Add blocks as `CellTable.extend` does, with memory for their voxels."""

        def reserve(size: int) -> None:
            if size <= self.rows and (self.colors is not None or not colored):
                return
            self._field = None
            self.distances = self._grown(self.distances, size, "float32", math.nan)
            self.weights = self._grown(self.weights, size, "float32", 0)
            if self.passes is not None:
                self.passes = self._grown(self.passes, size, "float32", 0)
            if self.colors is not None:
                self.colors = self._grown(self.colors, size, "int64", 0)
            elif colored:
                self.colors = self.place.zeros(tuple(self.weights.shape), "int64")
            self.rows = min(
                len(x)
                for x in (self.distances, self.weights, self.colors, self.passes)
                if x is not None
            )

        return self.table.extend(attempt, reserve)

    def _grown(self, rows: Array, size: int, element: Element, blank: float) -> Array:
        if size <= len(rows):
            return rows
        larger = self.place.empty((size + max(size // 4, min(size, _CHEAP_ROWS)), VOXELS), element)
        larger[: len(rows)], larger[len(rows) :] = rows, blank
        return larger

    def contents(self) -> Contents:
        """Return the blocks, without copying their voxels."""
        used = slice(1, self.table.size)
        colors = None if self.colors is None else self.colors[used]
        return Contents(self.table.coordinates(), self.distances[used], self.weights[used], colors)

    def free_contents(self) -> FreeContents | None:
        return self.free.contents() if self.free else None

    def add(self, blocks: NDArray[np.int64], colored: bool) -> Array:
        """Add the blocks that are absent, and return the keys of all."""
        place = self.place
        keys = place.contiguous(moved(key_of(Cell(*blocks.T)), NUMPY, place), "int64")
        add = insert_key.on(place, "float32", (len(keys),), cost_ns=20.0)
        self.extend(
            self.table.counting(lambda table, counters: add(table, counters, keys)), colored
        )
        return keys

    def merge(self, other: Contents, source: Place, max_weight: float) -> None:
        """Take the weighted mean with distinct blocks whose voxels are at `source`."""
        place, count, colored = self.place, len(other.blocks), other.colors is not None

        def here(rows: Array, element: Element) -> Array:
            return UNUSED if rows is None else place.contiguous(moved(rows, source, place), element)

        distances, weights = here(other.distances, "float32"), here(other.weights, "float32")
        colors = here(other.colors, "int64")
        blocks = Blocks(self.add(other.blocks, colored), distances, weights, colors, colored)
        merge_block.on(place, "float32", (count,), cost_ns=500.0)(self.field(), blocks, max_weight)
