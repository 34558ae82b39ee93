"""The launches that fill a distance field from a volume. None waits for the device."""

import math

import numpy as np
from numpy.typing import NDArray

from ...geometry.pinhole import Rigid
from ...geometry.vectors import Mat3, Vec3, matvec, scale
from ...runtime.arrays import Array
from ...runtime.lang import UNUSED, per_target, value_on
from ...runtime.launcher import reused
from ...spatial.voxel_hash import Cell
from ..tsdf.grid import VoxelGrid
from ..tsdf.marching_cubes import find_surface
from .seeds import (
    EDGE_SHARES,
    RUN,
    SEARCHED_BEYOND,
    SHARES,
    Box,
    classify_cells,
    seed_frontier,
    seed_surface,
)
from .transform import (
    NO_SEED,
    OFFSET_BITS,
    STEPS,
    Layout,
    Lines,
    Output,
    spread_seeds,
    write_distances,
)

_TILE = per_target(cpu=8, cuda=4)
"""The entries that memory is written in: a cache line, or a GPU's sector."""


def _box(grid: VoxelGrid, low: NDArray[np.float64], voxel: float, shape: Cell) -> Box:
    first_cell = np.eye(4)
    first_cell[:3, 3] = low + voxel / 2
    view, ratio = grid.viewpoint_at(first_cell), voxel / grid.lattice.voxel
    rows, base = view.pose.rows, view.base
    shift = Vec3(*(x + 8 * (block & 1) for x, block in zip(view.pose.shift, base, strict=True)))
    forward = Mat3(*(Vec3(x * ratio, y * ratio, z * ratio) for x, y, z in rows))
    back = Mat3(*(Vec3(x / ratio, y / ratio, z / ratio) for x, y, z in zip(*rows, strict=True)))
    base = Cell(base.x & -2, base.y & -2, base.z & -2)
    return reused(
        Box(shape, base, Rigid(forward, shift), Rigid(back, scale(matvec(back, shift), -1.0)))
    )


def fill_field(
    grid: VoxelGrid,
    low: NDArray[np.float64],
    voxel: float,
    unknown_is_free: bool,
    min_weight: float,
    out: tuple[Array, Array],
) -> None:
    """Write the distances and the observed flags of a box of cells."""
    store, place, field = grid.store, grid.store.place, grid.store.field()
    x, y, z = shape = Cell._make(out[0].shape)
    side = value_on(place.target, _TILE)
    deep = -(-z // side) * side
    padded = ((x + 2) * (y + 2) * max(z + 2, deep),)
    truncation = grid.truncation / grid.lattice.voxel
    slabs = find_surface(store, place.arange(store.table.size), min_weight, truncation, math.inf)[0]
    seeds, spare = place.full(padded, "int64", NO_SEED), place.empty(padded, "int64")
    states, (distances, observed) = place.zeros((x, y, z), "uint8"), out
    place.clear(observed)
    box = _box(grid, low, voxel, shape)

    # The voxels come last, since they know better than the record of free space.
    sources = [(store.free.table.table(), store.free.words, 16)] if store.free else []
    for table, words, voxels in [*sources, (field.table, UNUSED, 8)]:
        threads = (table.size - 1, value_on(place.target, SHARES))
        classify = classify_cells.on(place, "float32", threads, cost_ns=1000.0)
        classify(table, field, words, voxels, box, states, observed)
    seed = seed_surface.on(
        place,
        "float32",
        (8 * store.table.size, 3, value_on(place.target, EDGE_SHARES)),
        cost_ns=40.0,
    )
    seed(field, slabs, box, voxel / grid.lattice.voxel, states, seeds)
    if not unknown_is_free:
        runs = (x, y, -(-z // value_on(place.target, RUN)))
        seed_frontier.on(place, "float32", runs, cost_ns=300.0)(shape, states, seeds)

    # So that neighbouring threads use neighbouring memory, y runs fastest until the second pass,
    # and z after it. That pass takes its lines in tiles, which suit both orders.
    row, layer = y + 2, (x + 2) * (y + 2)
    along_z, along_x = Layout(layer, row, 1, layer), Layout(layer + row, layer, 1, row)
    turned, along_y = Layout(0, 1, deep, row * deep), Layout(deep, row * deep, 1, deep)
    spread = spread_seeds.on(place, "float32", (x + 2, y + 2, 1), cost_ns=4.0 * z)
    spread(1, x + 2, Lines(seeds, along_z, z, 3 * OFFSET_BITS), spare, along_z)
    spread = spread_seeds.on(place, "float32", (deep // side, y + 2, side), cost_ns=6.0 * x)
    spread(side, z, Lines(spare, along_x, x, 2 * OFFSET_BITS), seeds, turned)
    farthest = (math.hypot(*shape) + SEARCHED_BEYOND) * voxel
    output = Output(distances, Layout(0, y * z, 1, z), voxel / STEPS, farthest, unknown_is_free)
    finish = write_distances.on(place, "float32", (x, z), cost_ns=8.0 * y)
    finish(Lines(seeds, along_y, y, OFFSET_BITS), spare, states, output)
