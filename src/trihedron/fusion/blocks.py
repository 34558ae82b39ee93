"""The kernels that find which blocks a frame adds, and which it changes."""

from ..geometry.bounds import INFINITY
from ..geometry.pinhole import Pinhole, patches_under, ray_at
from ..geometry.vectors import Vec3, highest, lowest, project, step
from ..runtime.kernel import kernel
from ..runtime.lang import (
    Floats32,
    Ints,
    Ints32,
    atomic_add,
    atomic_min,
    real,
    rint,
    select,
)
from ..spatial.hashing import ADDED, Cell, Table, insert, key_of
from .field import (
    BLOCK_RADIUS,
    Extent,
    Rules,
    Viewpoint,
    block_centre,
)
from .readings import VISIBLE

TILE, PATCH = 4, 16
"""In pixels, the side of the square for which a thread adds blocks, and of one that hides them."""


@kernel(rank=2)
def add_blocks(
    row: int,
    column: int,
    table: Table,
    counters: Ints,
    depth: Floats32,
    view: Viewpoint,
    rules: Rules,
    horizon: Ints32,
) -> None:
    """Add every block that has a voxel within the truncation of a tile's depths.

    `horizon` gets each patch's greatest depth, negated.
    """
    camera, rows, left, top = view.camera, view.pose.rows, column * TILE, row * TILE
    ray = project(rows, ray_at(camera, real(left) + (TILE - 1) / 2, real(top) + (TILE - 1) / 2))
    a, b = TILE / 2 / camera.fx, TILE / 2 / camera.fy
    fan = Vec3(
        abs(rows.u.x) * a + abs(rows.u.y) * b,
        abs(rows.v.x) * a + abs(rows.v.y) * b,
        abs(rows.w.x) * a + abs(rows.w.y) * b,
    )
    done, deepest, patch = 0.0, INFINITY, top // PATCH * _patches(camera.width) + left // PATCH
    while done < deepest:
        # Depths that are close together share a box, and those across an edge get their own.
        near, deepest = _span(depth, camera, left, top, done)
        done = min(deepest, near + 8.0)
        if -int(deepest + 1.0) < horizon[patch]:
            atomic_min(horizon, patch, -int(deepest + 1.0))
        if deepest > 0.0:
            start, end = max(near - rules.truncation, 0.0), done + rules.truncation
            p, q = step(view.pose.shift, ray, start), step(view.pose.shift, ray, end)
            low, high = step(lowest(p, q), fan, -end), step(highest(p, q), fan, end)
            if not _add_box(table, counters, view.base, rules.extent, low, high):
                done = INFINITY


def _span(
    depth: Floats32, camera: Pinhole, left: int, top: int, beyond: float
) -> tuple[float, float]:
    near, far = INFINITY, 0.0
    for y in range(TILE):
        row = min(top + y, camera.height - 1) * camera.width
        for x in range(TILE):
            own = depth[row + min(left + x, camera.width - 1)]
            near, far = min(select(own > beyond, own, INFINITY), near), max(own, far)
    return near, far


def _add_box(
    table: Table, counters: Ints, base: Cell, extent: Extent, low: Vec3, high: Vec3
) -> bool:
    x0, x1 = _blocks_between(low.x, high.x, extent.low.x, extent.high.x)
    y0, y1 = _blocks_between(low.y, high.y, extent.low.y, extent.high.y)
    z, z1 = _blocks_between(low.z, high.z, extent.low.z, extent.high.z)
    x, y, has_room = x0, y0, True
    while has_room & (x <= x1) & (y <= y1) & (z <= z1):
        has_room = insert(table, counters, key_of(Cell(base.x + x, base.y + y, base.z + z)))
        x += 1
        if x > x1:
            x, y = x0, y + 1
            if y > y1:
                y, z = y0, z + 1
    return has_room


def _blocks_between(low: float, high: float, first: int, last: int) -> tuple[int, int]:
    return max(int(rint(low + 0.49)), first) >> 3, min(int(rint(high - 0.49)), last) >> 3


@kernel()
def list_visible(
    index: int,
    table: Table,
    counters: Ints,
    view: Viewpoint,
    rules: Rules,
    horizon: Ints32,
    visible: Ints32,
) -> None:
    """List the blocks that are in view and not hidden, those that a frame sees through as well."""
    if 0 < index < table.size + counters[ADDED]:
        centre, deepest = block_centre(table, index, view), 0
        left, right, top, bottom = patches_under(view.camera, centre, BLOCK_RADIUS, PATCH)
        for row in range(top, bottom):
            for column in range(left, right):
                deepest = max(-horizon[row * _patches(view.camera.width) + column], deepest)
        if (deepest > 1) & (centre.z - BLOCK_RADIUS < real(deepest) + 2.0 * rules.truncation):
            visible[atomic_add(counters, VISIBLE, 1)] = index


def _patches(pixels: int) -> int:
    return (pixels + PATCH - 1) // PATCH
