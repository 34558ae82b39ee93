"""Marching cubes (Lorensen and Cline, SIGGRAPH 1987).

A slab is one block's 8 x 8 voxels at one z, and a fact about them is one 64-bit mask. A voxel owns
the cube above it and that cube's three edges that start at it. Counting the bits of the edge masks
numbers the vertices, so they are shared with no search.
"""

import math
from typing import NamedTuple

from ...geometry.mesh import Mesh
from ...geometry.pinhole import Rigid, rigid_from, transform_point
from ...geometry.vectors import Vec3, absolute, dot, largest, madd, matvec, scale, sub, write
from ...runtime.arrays import Array
from ...runtime.kernel import kernel
from ...runtime.lang import (
    LANES,
    ON_CPU,
    THREADS,
    TINY,
    Bytes,
    Floats32,
    Ints,
    Ints32,
    Precision,
    Reals,
    ballot,
    count_bits,
    lane,
    lowest_bit,
    or_unused,
    per_target,
    real,
    select,
    sqrt,
    thread,
    thread_ints,
    value_on,
)
from ...runtime.launcher import reused
from ...spatial.voxel_hash import Cell, Table, cell_of, number_of
from .cube_cases import CASE_FIELDS, case_table
from .depth import CUBE_DIAGONAL
from .field import VOXELS, Field, first_voxel, unpacked, vector_of, within_block
from .integrate import distance_weight
from .lattice import Lattice
from .raycast import GREY, write_color
from .store import Store

_NOT_LAST_X, _FIRST_X, _NOT_LAST_Y = 0x7F7F7F7F7F7F7F7F, 0x0101010101010101, 2**56 - 1
"""Masks of a slab's voxels. Voxel `(x, y)` is bit `x + 8 * y`."""
_SURE_DEPTH = 2.0
"""In voxels, the deepest that a corner of a cube on a real surface is, with room for error."""
_ROUNDING = 0.999
"""Absorbs the rounding in a weight or a distance that should be exactly on its limit."""
_OFF_CENTRE = 1 / 512
"""Kept this far from a voxel's centre, a vertex cannot fall on another."""
_PARTS = per_target(cpu=1, cuda=4)
"""The threads that share a slab's triangles."""
_FLOAT32_REACH = 2**15
"""Up to this many voxels from the origin, float32 places a vertex to a 500th of a voxel."""


class Slabs(NamedTuple):
    """Masks for each slab, and each block's 27 neighbours and its rank in the mesh.

    `cubes` marks those that have triangles, and `edges` has a mask for each axis.
    """

    around: Ints32
    ranks: Ints
    known: Ints
    solid: Ints
    cubes: Ints
    edges: Ints
    cases: Ints32


@kernel(team=True)
def mark_voxels(
    rank: int, field: Field, order: Ints, min_weight: float, farthest: float, slabs: Slabs
) -> None:
    """Note which of a block's voxels are known and which are solid, and find its neighbours."""
    block = order[rank]
    slabs.ranks[block] = rank
    for slab in range(8 * block, 8 * block + 8):
        known, solid = 0, 0
        for k in range(0, 64, LANES):
            weight = field.weights[64 * slab + k + lane()]
            distance = field.distances[64 * slab + k + lane()]
            is_heavy = weight >= min_weight * distance_weight(distance, 0.0) * _ROUNDING
            # Far behind a surface there may be air, unless many frames say otherwise.
            is_guess = (distance < -_SURE_DEPTH) & (weight < 1.0)
            is_known = is_heavy & (select(is_guess, 0.0, weight) > 0.0) & (distance < farthest)
            known |= ballot(is_known) << k
            solid |= ballot(distance < 0.0) << k
        slabs.known[slab], slabs.solid[slab] = known, solid
    own = cell_of(field.table.cells[block])
    for k in range(thread(), 27, THREADS):
        other = Cell(own.x + k % 3 - 1, own.y + k // 3 % 3 - 1, own.z + k // 9 - 1)
        slabs.around[27 * block + k] = number_of(field.table, other) if block else 0


def _neighbour(slabs: Slabs, block: int, x: int, y: int, z: int) -> int:
    """Return the block of a voxel that is given from another block's start."""
    return int(slabs.around[27 * block + 13 + (x >> 3) + 3 * (y >> 3) + 9 * (z >> 3)])


def _shifted_in_x(slabs: Slabs, masks: Ints, block: int, dx: int, y: int, z: int) -> int:
    own = masks[8 * _neighbour(slabs, block, 0, y, z) + (z & 7)]
    other = masks[8 * _neighbour(slabs, block, 8 * dx, y, z) + (z & 7)]
    ahead = own >> 1 & _NOT_LAST_X | (other & _FIRST_X) << 7
    behind = (own & _NOT_LAST_X) << 1 | other >> 7 & _FIRST_X
    return select(dx == 0, own, select(dx > 0, ahead, behind))


def _shifted(slabs: Slabs, masks: Ints, slab: int, dx: int, dy: int, dz: int) -> int:
    """Return for each of a slab's voxels the bit of the voxel a step away."""
    block, z = slab >> 3, (slab & 7) + dz
    own = _shifted_in_x(slabs, masks, block, dx, 0, z)
    other = _shifted_in_x(slabs, masks, block, dx, 8 * dy, z)
    ahead, behind = own >> 8 & _NOT_LAST_Y | other << 56, own << 8 | other >> 56 & 255
    return select(dy == 0, own, select(dy > 0, ahead, behind))


@kernel()
def mark_cubes(slab: int, slabs: Slabs) -> None:
    """Note which of a slab's cubes have eight known corners, on both sides of the surface."""
    known, some, every = -1, 0, -1
    for corner in range(8):
        solid = _shifted(slabs, slabs.solid, slab, corner & 1, corner >> 1 & 1, corner >> 2)
        known &= _shifted(slabs, slabs.known, slab, corner & 1, corner >> 1 & 1, corner >> 2)
        some, every = some | solid, every & solid
    slabs.cubes[slab] = known & (some ^ every)


def _corner_masks(slabs: Slabs, slab: int, out: Ints) -> None:
    for corner in range(8):
        out[corner] = _shifted(slabs, slabs.solid, slab, corner & 1, corner >> 1 & 1, corner >> 2)


def _case_of(corners: Ints, k: int) -> int:
    """Return where the row of a slab's cube `k` starts in the table of cases."""
    case = 0
    for corner in range(8):
        case |= (corners[corner] >> k & 1) << corner
    return case * CASE_FIELDS


def _place_of(slabs: Slabs, slab: int) -> int:
    """Return a slab's position in the order of the mesh."""
    return 8 * slabs.ranks[slab >> 3] + (slab & 7)


def _bits_of_part(mask: int, part: int) -> int:
    return mask if ON_CPU else mask & (1 << 64 // _PARTS) - 1 << 64 // _PARTS * part


def _triangles_in(slabs: Slabs, corners: Ints, cubes: int) -> int:
    count = 0
    while cubes:
        count += int(slabs.cases[_case_of(corners, lowest_bit(cubes))])
        cubes &= cubes - 1
    return count


@kernel()
def count_parts(slab: int, slabs: Slabs, table: Table, float32_reach: float, counts: Ints) -> None:
    """Note which of a slab's edges get a vertex, and write three rows of counts.

    They are its vertices, its triangles, and 1 if they are beyond the reach of float32.
    """
    corners, vertex_count, cubes = thread_ints(8), 0, slabs.cubes[slab]
    _corner_masks(slabs, slab, corners)
    for axis in range(3):
        crossed, used = corners[0] ^ corners[1 << axis], cubes
        for corner in range(1, 8 if crossed else 0):
            if corner >> axis & 1 == 0:
                used |= _shifted(
                    slabs, slabs.cubes, slab, -(corner & 1), -(corner >> 1 & 1), -(corner >> 2)
                )
        slabs.edges[3 * slab + axis] = crossed & used
        vertex_count += count_bits(crossed & used)
    place, row = _place_of(slabs, slab), 8 * table.size
    distance = largest(absolute(vector_of(first_voxel(table, slab >> 3, Cell(0, 0, 0)))))
    counts[place] = vertex_count
    counts[row + place] = _triangles_in(slabs, corners, cubes)
    counts[2 * row + place] = int((vertex_count > 0) & (distance >= float32_reach))


def _vertex_on(slabs: Slabs, ends: Ints, block: int, x: int, y: int, z: int, axis: int) -> int:
    """Return the number of an edge's vertex. `ends` holds the running sums of the slabs' counts."""
    slab, k = 8 * _neighbour(slabs, block, x, y, z) + (z & 7), within_block(x, y, 0)
    later = count_bits(slabs.edges[3 * slab + axis] & -1 << k)
    for other in range(axis + 1, 3):
        later += count_bits(slabs.edges[3 * slab + other])
    return ends[_place_of(slabs, slab)] - later


@kernel(rank=2)
def write_triangles(slab: int, part: int, slabs: Slabs, ends: Ints, row: int, out: Ints32) -> None:
    """Write the triangles of a part of a slab. `ends` are the running sums of all the counts."""
    corners, cubes = thread_ints(8), _bits_of_part(slabs.cubes[slab], part)
    if cubes:
        _corner_masks(slabs, slab, corners)
        earlier = _triangles_in(slabs, corners, slabs.cubes[slab] & (cubes & -cubes) - 1)
        written = 3 * (ends[row + _place_of(slabs, slab) - 1] - ends[row - 1] + earlier)
        while cubes:
            k, cubes = lowest_bit(cubes), cubes & cubes - 1
            case = _case_of(corners, k)
            for position in range(case + 1, case + 1 + 3 * int(slabs.cases[case])):
                edge = int(slabs.cases[position])
                x, y = (k & 7) + (edge & 1), (k >> 3) + (edge >> 1 & 1)
                z = (slab & 7) + (edge >> 2 & 1)
                out[written] = _vertex_on(slabs, ends, slab >> 3, x, y, z, edge >> 3)
                written += 1


def voxel_near(slabs: Slabs, block: int, x: int, y: int, z: int) -> int:
    """Return the offset of a voxel that is given from a block's start, and may be in the next."""
    return _neighbour(slabs, block, x, y, z) * VOXELS + within_block(x, y, z)


def _slope(field: Field, slabs: Slabs, block: int, at: Cell, along: Cell, own: float) -> float:
    """Return a central difference, or a one-sided one beside a voxel that was never seen."""
    before = voxel_near(slabs, block, at.x - along.x, at.y - along.y, at.z - along.z)
    after = voxel_near(slabs, block, at.x + along.x, at.y + along.y, at.z + along.z)
    rising, falling = real(field.distances[after]) - own, own - real(field.distances[before])
    rising = select(rising == rising, rising, falling)
    falling = select(falling == falling, falling, rising)
    return 0.5 * (rising + falling)


def _gradient(field: Field, slabs: Slabs, block: int, at: Cell, own: float) -> Vec3:
    return Vec3(
        _slope(field, slabs, block, at, Cell(1, 0, 0), own),
        _slope(field, slabs, block, at, Cell(0, 1, 0), own),
        _slope(field, slabs, block, at, Cell(0, 0, 1), own),
    )


class Vertices(NamedTuple):
    """Where vertices go, and the motion to the world from the lattice."""

    positions: Reals
    normals: Floats32
    colors: Bytes
    colored: bool
    pose: Rigid


@kernel(rank=2)
def write_vertices(
    slab: int, axis: int, field: Field, slabs: Slabs, ends: Ints, out: Vertices
) -> None:
    """Write the vertices on a slab's edges along one axis."""
    edges = slabs.edges[3 * slab + axis]
    if edges:
        k = lowest_bit(edges)
        first = _vertex_on(slabs, ends, slab >> 3, k & 7, k >> 3, slab & 7, axis)
        for number in range(first, first + count_bits(edges)):
            _write_vertex(field, slabs, slab, lowest_bit(edges), axis, number, out)
            edges &= edges - 1


def _write_vertex(
    field: Field, slabs: Slabs, slab: int, k: int, axis: int, number: int, out: Vertices
) -> None:
    """Write the position, normal and colour of the vertex on an edge from a slab's voxel `k`."""
    block, step = slab >> 3, Cell(int(axis == 0), int(axis == 1), int(axis == 2))
    a, along = Cell(k & 7, k >> 3, slab & 7), vector_of(step)
    b = Cell(a.x + step.x, a.y + step.y, a.z + step.z)
    start, end = 64 * slab + k, voxel_near(slabs, block, b.x, b.y, b.z)
    low, high = real(field.distances[start]), real(field.distances[end])
    part = min(max(low / (low - high), _OFF_CENTRE), 1.0 - _OFF_CENTRE)
    first = first_voxel(field.table, block, Cell(0, 0, 0))
    point = vector_of(Cell(first.x + a.x, first.y + a.y, first.z + a.z))
    write(out.positions, 3 * number, transform_point(out.pose, madd(point, along, part)))

    normal = scale(_gradient(field, slabs, block, a, low), 1.0 - part)
    normal = madd(normal, _gradient(field, slabs, block, b, high), part)
    # Along its own edge, the slope is known to point out.
    normal = madd(normal, along, high - low - dot(normal, along))
    normal = matvec(out.pose.rows, scale(normal, 1.0 / max(largest(absolute(normal)), TINY)))
    write(out.normals, 3 * number, scale(normal, 1.0 / sqrt(dot(normal, normal))))
    if out.colored:
        color = _color_between(field.colors[start], field.colors[end], part)
        write_color(out.colors, number, color)


def _color_between(first: int, second: int, part: float) -> Vec3:
    a, a_weight = unpacked(first)
    b, b_weight = unpacked(second)
    part = select(a_weight > 0.0, select(b_weight > 0.0, part, 0.0), 1.0)
    return select(a_weight + b_weight > 0.0, madd(a, sub(b, a), part), Vec3(GREY, GREY, GREY))


def find_surface(
    store: Store, order: Array, min_weight: float, truncation: float, reach: float
) -> tuple[Slabs, Array]:
    """Return the masks of the surface, and what `count_parts` counts, with blocks in an order."""
    place, count, field, row = store.place, store.table.size, store.field(), 8 * store.table.size
    masks = place.empty((6 * row + count,), "int64")
    known = masks[:row]
    solid = masks[row : 2 * row]
    cubes = masks[2 * row : 3 * row]
    edges = masks[3 * row :]
    if store.cases is None:
        store.cases = place.upload(case_table())
    around, counts = place.empty((count, 27), "int32"), place.empty((3 * row,), "int64")
    slabs = reused(Slabs(around, masks[6 * row :], known, solid, cubes, edges, store.cases))
    # A voxel that frames only saw past is not known to be near a surface, so it bounds none.
    farthest = truncation * _ROUNDING if truncation > 2 * CUBE_DIAGONAL else math.inf
    mark_voxels.on(place, "float32", (count,), cost_ns=400.0)(
        field, order, min_weight, farthest, slabs
    )
    mark_cubes.on(place, "float32", (row,), cost_ns=50.0)(slabs)
    count_parts.on(place, "float32", (row,), cost_ns=100.0)(slabs, field.table, reach, counts)
    return slabs, counts


def extract_mesh(store: Store, lattice: Lattice, min_weight: float, truncation: float) -> Mesh:
    """Return the surface, in the same order whatever order the blocks came in. This waits once."""
    place, count, field = store.place, store.table.size, store.field()
    row, world_from_lattice = 8 * count, lattice.world_from_lattice()
    reach = _FLOAT32_REACH - max(map(abs, world_from_lattice[:3, 3].tolist())) / lattice.voxel
    order = place.argsort(store.table.cells[:count])
    slabs, counts = find_surface(store, order, min_weight, truncation, reach)
    ends = place.cumsum(counts)
    total, with_triangles, with_far = ends[row - 1 :: row].tolist()
    if total >= 2**31:
        raise MemoryError(f"the mesh has {total:,} vertices, more than int32 can number")

    triangles = place.empty((with_triangles - total, 3), "int32")
    parts = value_on(place.target, _PARTS)
    write_triangles.on(place, "float32", (row, parts), cost_ns=200.0)(slabs, ends, row, triangles)
    precision: Precision = "float64" if with_far > with_triangles else "float32"
    positions, normals = place.empty((total, 3), precision), place.empty((total, 3), "float32")
    colors = None if store.colors is None else place.empty((total, 3), "uint8")
    pose = rigid_from(world_from_lattice)
    out = Vertices(positions, normals, or_unused(colors), colors is not None, pose)
    write_vertices.on(place, precision, (row, 3), cost_ns=100.0)(field, slabs, ends, out)
    mesh = object.__new__(Mesh)  # its constructor would wait for the device, to check the triangles
    arrays = {"vertices": positions, "triangles": triangles, "normals": normals, "colors": colors}
    vars(mesh).update({name: x if x is None else place.export(x) for name, x in arrays.items()})
    return mesh
