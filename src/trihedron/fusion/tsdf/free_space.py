"""A record of the space that has been seen to be empty.

It has one bit for each cell of 2 x 2 x 2 voxels. A chunk of 8 x 8 x 8 cells is laid out as a block
of voxels is, in eight 64-bit words, so kernels treat it as a block of a lattice twice as coarse.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...geometry.vectors import Vec3, madd
from ...runtime.arrays import Array, Place
from ...runtime.kernel import kernel
from ...runtime.lang import LANES, Ints, ballot, sync_team, team_ints32
from ...spatial.voxel_hash import (
    Cell,
    CellTable,
    Table,
    cell_of,
    insert,
    insert_key,
    key_of,
    number_of,
)
from .allocate import is_in_view
from .counters import COUNTERS
from .field import (
    VOXELS,
    Viewpoint,
    block_centre,
    first_voxel,
    in_camera,
    vector_of,
    within_block,
)
from .integrate import Visit, fetch_readings, in_front, voxels_at, voxels_from

WORDS = 8
CLEARANCE = 2.0
"""In voxels, how far in front of a reading a cell's centre must be for all of it to be empty."""
_MOST_CHUNKS = 2**27


class FreeBits(NamedTuple):
    table: Table
    words: Ints


class FreeContents(NamedTuple):
    """Chunks' coordinates, and a row of words for each, in main memory."""

    chunks: NDArray[np.int64]
    words: NDArray[np.int64]


def halved(view: Viewpoint) -> Viewpoint:
    """Return a viewpoint in the lattice of cells."""
    base, shift = view.base, view.pose.shift
    eye = Vec3._make((x + 8 * (block & 1) - 0.5) / 2 for x, block in zip(shift, base, strict=True))
    return Viewpoint(
        view.camera, Cell._make(block >> 1 for block in base), view.pose._replace(shift=eye)
    )


def is_free(words: Ints, chunk: int, x: int, y: int, z: int) -> bool:
    """Return the bit of a cell in a chunk."""
    return words[WORDS * chunk + (z & 7)] >> within_block(x, y, 0) & 1 == 1


@kernel(rank=3)
def add_chunks(
    z: int, y: int, x: int, table: Table, counters: Ints, first: Cell, view: Viewpoint, depths: Ints
) -> None:
    """Add a chunk if a frame, whose counters are `depths`, sees into it."""
    x, y, z = first.x + x, first.y + y, first.z + z
    centre = madd(Vec3(3.5, 3.5, 3.5), vector_of(Cell(x, y, z)), 8.0)
    if is_in_view(view, in_camera(view, centre), 2.0, depths):
        insert(table, counters, key_of(Cell(view.base.x + x, view.base.y + y, view.base.z + z)))


@kernel(team=True)
def mark_seen_through(index: int, free: FreeBits, view: Viewpoint, visit: Visit) -> None:
    """Set the bits of those of a chunk's cells that are well in front of their readings."""
    chunk, every = index + 1, -1
    for z in range(WORDS):
        every &= free.words[WORDS * chunk + z]
    is_wanted = is_in_view(view, block_centre(free.table, chunk, view), 2.0, visit.counters)
    sync_team()
    if is_wanted & (every != -1):
        start = voxels_from(view, first_voxel(free.table, chunk, view.base))[1]
        fetched = team_ints32(VOXELS)
        fetch_readings(view, visit.readings, start, fetched)
        for z in range(WORDS):
            word = free.words[WORDS * chunk + z]
            for k in range(0, 64, LANES):
                depth = 2.0 * voxels_at(view, start, 64 * z + k).z
                ahead = in_front(visit.readings, fetched, 64 * z + k, depth)[1]
                word |= ballot(ahead >= CLEARANCE) << k
            free.words[WORDS * chunk + z] = word


@kernel(rank=2)
def merge_word(index: int, word: int, free: FreeBits, keys: Ints, words: Ints) -> None:
    """Add the bits of a chunk from elsewhere."""
    own = WORDS * number_of(free.table, cell_of(keys[index])) + word
    free.words[own] = free.words[own] | words[WORDS * index + word]


class FreeSpace:
    """The memory behind `FreeBits`. Row 0 stands for every absent chunk."""

    def __init__(self, place: Place) -> None:
        self.place, self.table = place, CellTable(place, _MOST_CHUNKS)
        self.words = place.zeros((1, WORDS), "int64")

    def bits(self) -> FreeBits:
        return FreeBits(self.table.table(), self.words)

    def extend(self, launch: Callable[[Table, Array], None]) -> None:
        """Add chunks as `CellTable.extend` does, with memory for their bits."""

        def reserve(size: int) -> None:
            if size > len(self.words):
                larger = self.place.zeros((size + size // 4, WORDS), "int64")
                larger[: len(self.words)] = self.words
                self.words = larger

        self.table.extend(self.table.counting(launch), reserve)

    def make_room(self, visit: Visit, farthest: float) -> None:
        """Add the chunks that a frame sees into, up to a depth. This waits for the device."""
        view, camera = halved(visit.viewpoint), visit.viewpoint.camera
        depth = min(-int(visit.counters[COUNTERS:].min()), farthest) / 2
        columns, rows = (-0.5, camera.width - 0.5), (-0.5, camera.height - 0.5)
        rays = [
            [(x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy, 1]
            for x in columns
            for y in rows
        ]
        corners = (
            depth * np.array([[0, 0, 0], *rays]) @ np.transpose(view.pose.rows) + view.pose.shift
        )
        odd = 8 * (np.array(visit.viewpoint.base) & 1)
        low = np.maximum((corners.min(0) + 0.5) // 8, (odd + visit.params.extent.low) >> 4).astype(
            int
        )
        high = np.minimum(
            (corners.max(0) + 0.5) // 8, (odd + visit.params.extent.high) >> 4
        ).astype(int)
        shape = tuple((high - low + 1).clip(0)[::-1].tolist())
        if math.prod(shape) > _MOST_CHUNKS:
            raise MemoryError(
                f"the frame's free space spans {math.prod(shape):,} chunks of 16 voxels a side; "
                "use larger voxels or a smaller max_depth"
            )
        add, first = add_chunks.on(self.place, "float32", shape, cost_ns=25.0), Cell(*low.tolist())
        self.extend(lambda table, counters: add(table, counters, first, view, visit.counters))

    def mark(self, visit: Visit) -> None:
        """Record what a frame sees through, in the chunks that `make_room` added."""
        mark = mark_seen_through.on(self.place, "float32", (self.table.size - 1,), cost_ns=150.0)
        mark(self.bits(), halved(visit.viewpoint), visit)

    def contents(self) -> FreeContents:
        """Return a copy of the chunks that have any free cell."""
        words = self.place.to_numpy(self.words[1 : self.table.size])
        used = words.any(1)
        return FreeContents(self.table.coordinates()[used], words[used])

    def merge(self, other: FreeContents) -> None:
        """Add the free cells of distinct chunks."""
        place, count = self.place, len(other.chunks)
        keys = place.contiguous(place.upload(key_of(Cell(*other.chunks.T))), "int64")
        words = place.contiguous(place.upload(other.words), "int64")
        add = insert_key.on(place, "float32", (count,), cost_ns=20.0)
        self.extend(lambda table, counters: add(table, counters, keys))
        merge_word.on(place, "float32", (count, WORDS), cost_ns=5.0)(self.bits(), keys, words)
