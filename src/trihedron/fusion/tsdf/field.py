"""The truncated signed distance field (TSDF) as kernels see it.

Lengths are in voxels, and voxel centres are at integers. A block holds 8 x 8 x 8 voxels, with x
running fastest. A voxel that has not been seen has a NaN distance, as has all of block 0, which
stands for every absent block. A kernel's floats count from the first voxel of a `base` block near
the camera, so they are as precise in one part of a volume as in another.
"""

from typing import NamedTuple

from ...geometry.pinhole import Pinhole, Rigid
from ...geometry.vectors import Vec3, matvec_t, sub
from ...runtime.lang import Floats32, Ints, real, rint
from ...spatial.voxel_hash import REACH, Cell, Table, cell_of, number_of

VOXELS = 512
BLOCK_RADIUS = 6.1
"""No voxel's centre is this far from its block's."""
LEVELS = 256.0
"""A colour is red, green and blue, times this, and their weight: 16 bits each, lowest first."""
_MOST_COLOR_WEIGHT = 2.0**15 - 1


class Field(NamedTuple):
    """The hash table of blocks, and a row of `VOXELS` values for each block's number."""

    table: Table
    distances: Floats32
    weights: Floats32
    colors: Ints


class Viewpoint(NamedTuple):
    """A camera, and the motion from its frame to the lattice about `base`."""

    camera: Pinhole
    base: Cell
    pose: Rigid


class Extent(NamedTuple):
    """The first and last voxels of the volume."""

    low: Cell
    high: Cell


class TsdfParams(NamedTuple):
    """A volume's settings, in voxels."""

    truncation: float
    max_weight: float
    extent: Extent


class Sample(NamedTuple):
    """The interpolated distance, which is NaN next to an unseen voxel, and its gradient."""

    distance: float
    gradient: Vec3


def floor(x: float) -> int:
    """Round down. A whole number may come out one too low."""
    return int(rint(x - 0.5))


def vector_of(cell: Cell) -> Vec3:
    return Vec3(real(cell.x), real(cell.y), real(cell.z))


def first_voxel(table: Table, number: int, base: Cell) -> Cell:
    """Return where a block starts."""
    cell = cell_of(table.cells[number])
    return Cell((cell.x - base.x) << 3, (cell.y - base.y) << 3, (cell.z - base.z) << 3)


def in_camera(view: Viewpoint, point: Vec3) -> Vec3:
    return matvec_t(view.pose.rows, sub(point, view.pose.shift))


def block_centre(table: Table, number: int, view: Viewpoint) -> Vec3:
    """Return a block's centre in a camera's frame."""
    first = vector_of(first_voxel(table, number, view.base))
    return in_camera(view, Vec3(first.x + 3.5, first.y + 3.5, first.z + 3.5))


def within_block(x: int, y: int, z: int) -> int:
    return (z & 7) << 6 | (y & 7) << 3 | x & 7


def block_at(table: Table, base: Cell, x: int, y: int, z: int) -> int:
    return number_of(table, Cell(base.x + (x >> 3), base.y + (y >> 3), base.z + (z >> 3)))


def voxel_at(table: Table, base: Cell, x: int, y: int, z: int) -> int:
    """Return a voxel's offset in the field's buffers."""
    return block_at(table, base, x, y, z) * VOXELS + within_block(x, y, z)


def sample(field: Field, base: Cell, point: Vec3) -> Sample:
    """Interpolate the distance trilinearly."""
    return sample_beside(field, base, point, Cell(REACH, 0, 0), 0)


def sample_beside(field: Field, base: Cell, point: Vec3, known: Cell, number: int) -> Sample:
    """Like `sample`, given the number of one block in which the point may well lie."""
    x, y, z = floor(point.x), floor(point.y), floor(point.z)
    # The blocks of the cell's corners, each looked up only if it is a new one.
    table, past_x, past_y, past_z = field.table, x & 7 == 7, y & 7 == 7, z & 7 == 7
    is_known = (x >> 3 == known.x) & (y >> 3 == known.y) & (z >> 3 == known.z)
    b0 = number if is_known else block_at(table, base, x, y, z)
    part, values = sub(point, vector_of(Cell(x, y, z))), field.distances
    if past_x | past_y | past_z:
        b1 = block_at(table, base, x + 1, y, z) if past_x else b0
        b2, b3 = b0, b1
        if past_y:
            b2 = block_at(table, base, x, y + 1, z)
            b3 = block_at(table, base, x + 1, y + 1, z) if past_x else b2
        b4, b5, b6, b7 = b0, b1, b2, b3
        if past_z:
            b4 = block_at(table, base, x, y, z + 1)
            b5 = block_at(table, base, x + 1, y, z + 1) if past_x else b4
            b6, b7 = b4, b5
            if past_y:
                b6 = block_at(table, base, x, y + 1, z + 1)
                b7 = block_at(table, base, x + 1, y + 1, z + 1) if past_x else b6
        v0, s0 = _along_x(values, b0, b1, x, y, z, part.x)
        v1, s1 = _along_x(values, b2, b3, x, y + 1, z, part.x)
        v2, s2 = _along_x(values, b4, b5, x, y, z + 1, part.x)
        v3, s3 = _along_x(values, b6, b7, x, y + 1, z + 1, part.x)
    else:
        k = b0 * VOXELS + within_block(x, y, z)
        v0, s0 = _between(values[k], values[k + 1], part.x)
        v1, s1 = _between(values[k + 8], values[k + 9], part.x)
        v2, s2 = _between(values[k + 64], values[k + 65], part.x)
        v3, s3 = _between(values[k + 72], values[k + 73], part.x)
    low, high = mix(v0, v1, part.y), mix(v2, v3, part.y)
    slope_x = mix(mix(s0, s1, part.y), mix(s2, s3, part.y), part.z)
    return Sample(mix(low, high, part.z), Vec3(slope_x, mix(v1 - v0, v3 - v2, part.z), high - low))


def _along_x(
    distances: Floats32, left: int, right: int, x: int, y: int, z: int, part: float
) -> tuple[float, float]:
    start = distances[left * VOXELS + within_block(x, y, z)]
    return _between(start, distances[right * VOXELS + within_block(x + 1, y, z)], part)


def _between(start: float, end: float, part: float) -> tuple[float, float]:
    """Return a value between two, and their difference."""
    return start + (end - start) * part, end - start


def mix(a: float, b: float, part: float) -> float:
    return a + (b - a) * part


def corner_share(part: Vec3, corner: int) -> float:
    """Return the weight that one of a cell's corners has at a point within it."""
    x = part.x if corner & 1 else 1.0 - part.x
    y = part.y if corner & 2 else 1.0 - part.y
    return x * y * (part.z if corner & 4 else 1.0 - part.z)


def unpacked(color: int) -> tuple[Vec3, float]:
    """Return a colour, from 0 to 255, and its weight."""
    red, green, blue = real(color & 0xFFFF), real(color >> 16 & 0xFFFF), real(color >> 32 & 0xFFFF)
    return Vec3(red * (1 / LEVELS), green * (1 / LEVELS), blue * (1 / LEVELS)), real(color >> 48)


def packed(color: Vec3, weight: float) -> int:
    red, green = int(rint(color.x * LEVELS)), int(rint(color.y * LEVELS))
    return (
        red
        | green << 16
        | int(rint(color.z * LEVELS)) << 32
        | int(min(weight, _MOST_COLOR_WEIGHT)) << 48
    )
