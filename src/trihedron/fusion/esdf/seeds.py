"""The kernels that find what a volume knows of each cell, and the obstacles' nearest points."""

from typing import NamedTuple

from ...geometry.pinhole import Rigid, transform_point
from ...geometry.vectors import Vec3, absolute, largest, madd, sub
from ...runtime.kernel import kernel
from ...runtime.lang import (
    Bytes,
    Ints,
    atomic_add,
    atomic_min,
    lowest_bit,
    per_target,
    real,
    rint,
    select,
)
from ...spatial.voxel_hash import Cell, Table, cell_of
from ..tsdf.field import (
    VOXELS,
    Field,
    first_voxel,
    floor,
    sample,
    vector_of,
    within_block,
)
from ..tsdf.free_space import is_free
from ..tsdf.marching_cubes import Slabs, voxel_near
from .transform import FREE, NO_OFFSET, SOLID, STEPS, SUM_BITS, THIN, seed_entry

RUN = per_target(cpu=64, cuda=4)
"""The cells along z that one thread searches for the edge of the unknown."""
SHARES = per_target(cpu=1, cuda=16)
"""The threads that share the cells in a block."""
EDGE_SHARES = per_target(cpu=1, cuda=4)
_FIRST_SHARE = per_target(cpu=-1, cuda=0x1111111111111111)
"""The threads that share the 64 edges of a slab along an axis, and the bits of the first's."""
_MOST_SUMMED_RATIO = 6.0
"""A cell of so many voxels a side holds fewer than `MOST_SUMMED` vertices, however it is turned."""
_TIE = 0.3 / STEPS
"""Sends vertices that lie on the cells' faces all one way, so that no cell is left without."""
_ROUNDING = 0.05
"""In voxels, more than the error of a cell's position in float32."""
SEARCHED_BEYOND = NO_OFFSET // STEPS - 1
"""In cells, how far outside the box a surface can still be a seed."""


class Box(NamedTuple):
    """A field's shape, and the motions between its cells and a lattice about a base block.

    The cells' centres are at integers. The base block is the first of a chunk of free space.
    """

    shape: Cell
    base: Cell
    lattice_from_cells: Rigid
    cells_from_lattice: Rigid


def _offset(shape: Cell, x: int, y: int, z: int) -> int:
    return (x * shape.y + y) * shape.z + z


def _is_in(shape: Cell, x: int, y: int, z: int) -> bool:
    return (min(x, min(y, z)) >= 0) & (x < shape.x) & (y < shape.y) & (z < shape.z)


def _state(states: Bytes, shape: Cell, x: int, y: int, z: int) -> int:
    """Return a cell's state, or 0 outside the box."""
    return int(states[_offset(shape, x, y, z)]) if _is_in(shape, x, y, z) else 0


def _cells_near(box: Box, first: Cell, side: int) -> tuple[Cell, Cell]:
    """Return the first cell that may have its centre in a cube of voxels, and the end of them."""
    middle = madd(vector_of(first), Vec3(0.5, 0.5, 0.5), real(side - 1))
    middle, rows = transform_point(box.cells_from_lattice, middle), box.cells_from_lattice.rows
    x0, x1 = _cell_range(middle.x, rows.u, side, box.shape.x)
    y0, y1 = _cell_range(middle.y, rows.v, side, box.shape.y)
    z0, z1 = _cell_range(middle.z, rows.w, side, box.shape.z)
    return Cell(x0, y0, z0), Cell(x1, y1, z1)


def _cell_range(middle: float, row: Vec3, side: int, count: int) -> tuple[int, int]:
    reach = (0.5 * real(side) + _ROUNDING) * (abs(row.x) + abs(row.y) + abs(row.z))
    return max(floor(middle - reach) + 1, 0), min(floor(middle + reach) + 1, count)


@kernel(rank=2)
def classify_cells(
    index: int,
    share: int,
    table: Table,
    field: Field,
    words: Ints,
    side: int,
    box: Box,
    states: Bytes,
    observed: Bytes,
) -> None:
    """Write what a block, 8 voxels a side, or a chunk, 16, knows of the cells' centres in it."""
    cell = cell_of(table.cells[index + 1])
    first = Cell(
        side * cell.x - 8 * box.base.x,
        side * cell.y - 8 * box.base.y,
        side * cell.z - 8 * box.base.z,
    )
    low, end = _cells_near(box, first, side)
    deep, high = max(end.z - low.z, 0), max(end.y - low.y, 0)
    for x in range(low.x, end.x):
        for place in range(share, high * deep, SHARES):
            y, z = low.y + place // deep, low.z + place % deep
            point = transform_point(box.lattice_from_cells, vector_of(Cell(x, y, z)))
            i, j, k = (
                int(rint(point.x)) - first.x,
                int(rint(point.y)) - first.y,
                int(rint(point.z)) - first.z,
            )
            if (i | j | k) & -side == 0:
                if side == 8:
                    state = _voxel_state(
                        field, box.base, (index + 1) * VOXELS + within_block(i, j, k), point
                    )
                else:
                    state = FREE if is_free(words, index + 1, i >> 1, j >> 1, k >> 1) else 0
                if state:
                    states[_offset(box.shape, x, y, z)], observed[_offset(box.shape, x, y, z)] = (
                        state,
                        1,
                    )


def _voxel_state(field: Field, base: Cell, voxel: int, point: Vec3) -> int:
    distance = real(field.distances[voxel])
    if abs(distance) < 1.0:
        between = sample(field, base, point).distance
        distance = select(between == between, between, distance)
    return select(distance < 0.0, SOLID, select(distance >= 0.0, FREE, 0))


def _add_seed(seeds: Ints, shape: Cell, point: Vec3, is_summed: bool) -> None:
    """Count a point toward the mean of its cell, or else make it the seed if it is the nearest.

    The seeds have a layer of cells all round for the points outside, and run fastest in y, then x.
    """
    x = min(max(int(rint(point.x + _TIE)), -1), shape.x)
    y = min(max(int(rint(point.y + _TIE)), -1), shape.y)
    z = min(max(int(rint(point.z + _TIE)), -1), shape.z)
    gap = sub(point, vector_of(Cell(x, y, z)))
    if largest(absolute(gap)) <= SEARCHED_BEYOND:
        i, j, k = _in_steps(gap.x), _in_steps(gap.y), _in_steps(gap.z)
        cell, half = ((z + 1) * (shape.x + 2) + x + 1) * (shape.y + 2) + y + 1, STEPS // 2
        if is_summed & _is_in(shape, x, y, z):
            atomic_add(
                seeds,
                cell,
                (((1 << SUM_BITS) + k + half << SUM_BITS) + j + half << SUM_BITS) + i + half,
            )
        else:
            atomic_min(seeds, cell, seed_entry(i, j, k))


def _in_steps(gap: float) -> int:
    """Round an offset so that seeds in neighbouring cells never meet, and keep their order."""
    steps = int(rint(gap * STEPS))
    return select(steps == STEPS // 2, steps - 1, steps)


@kernel(rank=3)
def seed_surface(
    slab: int,
    axis: int,
    share: int,
    field: Field,
    slabs: Slabs,
    box: Box,
    ratio: float,
    states: Bytes,
    seeds: Ints,
) -> None:
    """Make seeds of the mesh's vertices on a share of a slab's edges along one axis.

    A cell is `ratio` voxels wide.
    """
    block, edges = slab >> 3, slabs.edges[3 * slab + axis] & _FIRST_SHARE << share
    step = Cell(int(axis == 0), int(axis == 1), int(axis == 2))
    while edges:
        k, edges = lowest_bit(edges), edges & edges - 1
        x, y, z, first = k & 7, k >> 3, slab & 7, first_voxel(field.table, block, box.base)
        low = real(field.distances[64 * slab + k])
        high = field.distances[voxel_near(slabs, block, x + step.x, y + step.y, z + step.z)]
        point = vector_of(Cell(first.x + x, first.y + y, first.z + z))
        point = transform_point(
            box.cells_from_lattice, madd(point, vector_of(step), low / (low - high))
        )
        _add_seed(seeds, box.shape, point, ratio <= _MOST_SUMMED_RATIO)
        if ratio > 1.0:
            _keep_if_thin(states, box.shape, point)


def _keep_if_thin(states: Bytes, shape: Cell, point: Vec3) -> None:
    """Mark the cell of a point on a surface, if the obstacle is too thin to hold any cell round it.

    Threads that mark one cell at once all write the same byte.
    """
    x, y, z = int(rint(point.x)), int(rint(point.y)), int(rint(point.z))
    if _is_in(shape, x, y, z):
        low, around = Cell(floor(point.x), floor(point.y), floor(point.z)), 0
        for k in range(8):
            around |= _state(states, shape, low.x + (k & 1), low.y + (k >> 1 & 1), low.z + (k >> 2))
        if around & SOLID == 0:
            states[_offset(shape, x, y, z)] = int(states[_offset(shape, x, y, z)]) | THIN


@kernel(rank=3)
def seed_frontier(x: int, y: int, run: int, shape: Cell, states: Bytes, seeds: Ints) -> None:
    """Give each of a run of cells that is unknown, and beside free ones, a seed on that side."""
    for z in range(run * RUN, min((run + 1) * RUN, shape.z)):
        if states[_offset(shape, x, y, z)] == 0:
            left, right = _state(states, shape, x - 1, y, z), _state(states, shape, x + 1, y, z)
            front, back = _state(states, shape, x, y - 1, z), _state(states, shape, x, y + 1, z)
            below, above = _state(states, shape, x, y, z - 1), _state(states, shape, x, y, z + 1)
            if (left | right | front | back | below | above) & FREE:
                side = Cell(_toward(left, right), _toward(front, back), _toward(below, above))
                _add_seed(
                    seeds,
                    shape,
                    madd(vector_of(Cell(x, y, z)), vector_of(side), 0.5 - 1 / STEPS),
                    False,
                )


def _toward(before: int, after: int) -> int:
    return int(after & FREE != 0) - int(before & FREE != 0)
