"""A TSDF's state, and the launches that read and change it."""

import math
import threading
from dataclasses import dataclass, field

import numpy as np

from ...geometry.camera import Camera
from ...geometry.pinhole import rigid_from
from ...geometry.vectors import Vec3
from ...runtime.arrays import Array, Place, place_on
from ...runtime.devices import Home
from ...runtime.exclusion import Uninterrupted
from ...runtime.kernel import Kernel
from ...runtime.lang import LANES, Precision, or_unused, value_on
from ...spatial.voxel_hash import enter_cell, insert_key
from .allocate import PATCH, add_blocks, list_visible
from .counters import PLAUSIBLE, READINGS, TOTALS, USED, VISIBLE
from .depth import DEPTH_STEPS, Readings, clean_depth
from .field import TsdfParams, Viewpoint
from .frames import Frame
from .free_space import FreeContents, add_chunks, mark_seen_through, merge_word
from .integrate import MOST_WEIGHT, Tally, Visit, fuse_blocks, merge_block, paint_blocks
from .lattice import LONGEST, Lattice, Matrix
from .noise import Depths, measure_noise
from .raycast import FARTHEST, Canvas, bound_depths, render_pixel, sample_point
from .store import Contents, Store
from .workspace import Workspace

_NO_IMAGE = Camera(1, 1, 1, 1, 0, 0)
_MOST_TEAMS, _ENOUGH_ROWS = 4096, 2**62
"""Teams that fill a GPU, and a `Visit`'s rows once memory has been found for all its blocks."""
_CLEARED_BEYOND = 4
"""How many truncations beyond `max_depth` a reading is kept, to clear the voxels at that depth."""
_RANGE_MARGIN = 1e-6
"""Keeps in range a depth that is exactly on a limit, whatever the rounding."""


@dataclass(eq=False)
class VoxelGrid:
    """What lies behind a `Volume`, for the tracker and the shards too. Hold its `lock` to use it.

    Lengths are in metres. `readings` counts all that frames have brought, used or not.
    """

    lattice: Lattice
    truncation: float
    min_depth: float
    max_depth: float
    max_weight: float
    store: Store
    moves: bool
    is_placed: bool = False
    readings: int = 0
    lock: threading.RLock = field(default_factory=threading.RLock)  # type: ignore[valid-type,unused-ignore]
    _loaded: tuple[Place, bool] | None = None

    @property
    def home(self) -> Home:
        return Home(self.store.place, self.moves)

    @property
    def blocks(self) -> int:
        return self.store.table.size - 1

    @property
    def is_empty(self) -> bool:
        """Whether it holds nothing, so that its anchor may still move."""
        return not self.blocks and not (self.store.free and self.store.free.table.size > 1)

    def settle_on(self, like: Place) -> None:
        """Move to the device and the library of the first frame, or only to its library."""
        old = self.store
        place = place_on(old.place.device, like) if self.moves else like
        if not self.is_placed and place is not old.place:
            store = Store(place, old.free is not None)
            store.merge(old.contents(), old.place, math.inf)
            if old.free and store.free:
                store.free.merge(old.free.contents())
            self.store = store

    def fuse(self, frame: Frame, world_from_camera: Matrix) -> int:
        """Fuse a frame whole or not at all, and return its pixels used."""
        self.load_kernels(frame)
        with Uninterrupted():
            return self.integrate(frame, world_from_camera)

    def load_kernels(self, frame: Frame) -> None:
        """Compile what a frame needs, which may take seconds, while Ctrl-C still works."""
        if self._loaded == (needs := (frame.place, frame.picture is not None)):
            return
        kernels: list[Kernel[...]] = [
            measure_noise,
            clean_depth,
            add_blocks,
            list_visible,
            fuse_blocks,
        ]
        kernels += [enter_cell, paint_blocks] if frame.picture else [enter_cell]
        for kernel in kernels + [add_chunks, mark_seen_through] * (self.store.free is not None):
            kernel.program(frame.place, "float32")
        self._loaded = needs

    def params(self, view: Viewpoint) -> TsdfParams:
        truncation = self.truncation / self.lattice.voxel
        return TsdfParams(truncation, min(self.max_weight, MOST_WEIGHT), self.lattice.extent(view))

    def depth_range(self) -> tuple[float, float]:
        """Return the least and the greatest depth to use, in voxels."""
        near, far = self.min_depth / self.lattice.voxel, self.max_depth / self.lattice.voxel
        return near * (1 - _RANGE_MARGIN), min(far * (1 + _RANGE_MARGIN), LONGEST / 4)

    def clean(self, frame: Frame, view: Viewpoint, params: TsdfParams) -> Workspace:
        """Return the workspace, with a frame's depths and its counts of pixels."""
        store, (near, far) = self.store, self.depth_range()
        store.table.turns.take()
        if not (work := store.workspace) or work.pinhole != view.camera:
            work = store.workspace = Workspace(frame.place, view.camera)
        unit = 1 / (frame.units_per_metre * self.lattice.voxel)
        is_masked, is_bounded = frame.mask is not None, self.lattice.dims is not None
        depths = Depths(frame.depth, or_unused(frame.mask), is_masked, unit, near, far, is_bounded)
        work.clean(depths, view, params)
        frame.is_cleaned = not is_bounded  # or else the count depends on the pose
        return work

    def integrate(self, frame: Frame, world_from_camera: Matrix, updates: bool = True) -> int:
        """Add a frame's blocks and, if it `updates`, fuse it into them. Return its pixels used.

        This waits for the device, as a rule only once. If it raises, no voxel has changed.
        """
        store, place = self.store, frame.place
        view = self.viewpoint(frame.camera, world_from_camera)
        params, farthest = self.params(view), self.depth_range()[1]
        step = math.sqrt(farthest + _CLEARED_BEYOND * params.truncation) / DEPTH_STEPS
        # A GPU is given the update before the host knows whether the new blocks fit, as they
        # nearly always do. If they do not, the update does nothing, and is repeated below.
        is_eager = place.target == "cuda" and not (
            store.free or (frame.picture and store.colors is None)
        )
        rows, visits = store.rows, []

        def attempt() -> list[int]:
            work = store.workspace if frame.is_cleaned else None
            work, frame.is_cleaned = work or self.clean(frame, view, params), False
            table, counters, readings = (
                store.table.table(),
                work.counters,
                Readings(work.readings, step),
            )
            work.add_blocks(table, counters, work.depth, view, params, readings)
            counts = place.first_soon(counters, TOTALS)
            visible = store.scratch("visible", (table.capacity,), "int32")
            list_visible.on(
                place, "float32", (table.capacity // value_on(place.target, LANES),), cost_ns=120.0
            )(table, counters, view, visible)
            visits.append(
                Visit(counters, visible, min(rows, _MOST_TEAMS), rows, readings, view, params)
            )
            if is_eager and updates:
                self._update(frame, visits[-1])
            return counts()

        counts = store.extend(attempt, frame.picture is not None)
        if counts[READINGS] and not counts[PLAUSIBLE] and not self.blocks:
            raise ValueError(
                f"depth is in the wrong unit: at {frame.units_per_metre:g} units per metre, all of "
                f"it is far outside the range of {self.min_depth:g} to {self.max_depth:g} m. "
                "Pass units_per_metre, or give the Volume another min_depth or max_depth"
            )
        if updates and store.free:
            store.free.make_room(visits[-1], farthest)
            store.free.mark(visits[-1])
        self.is_placed, self.readings = True, self.readings + counts[READINGS]
        if updates and not (is_eager and store.table.size <= rows):
            teams = counts[VISIBLE] if place.target == "cpu" else min(store.rows, _MOST_TEAMS)
            self._update(frame, visits[-1]._replace(teams=teams, rows=_ENOUGH_ROWS))
        return counts[USED]

    def _update(self, frame: Frame, visit: Visit) -> None:
        tally = Tally(self.store.passes is not None, or_unused(self.store.passes))
        place, field, shape = frame.place, self.store.field(), (visit.teams,)
        fuse_blocks.on(place, "float32", shape, cost_ns=600.0)(field, visit, tally)
        if frame.picture:
            paint_blocks.on(place, "float32", shape, cost_ns=2000.0)(field, visit, frame.picture)

    def viewpoint(self, camera: Camera, world_from_camera: Matrix) -> Viewpoint:
        if self.is_empty:
            self.lattice.settle(world_from_camera)
        return self.lattice.viewpoint(camera, world_from_camera)

    def viewpoint_at(self, world_from_sensor: Matrix) -> Viewpoint:
        """Return the viewpoint of something that has no image."""
        return self.viewpoint(_NO_IMAGE, world_from_sensor)

    def raycast(self, camera: Camera, world_from_camera: Matrix, canvas: Canvas) -> None:
        """Draw the surface's front as a camera sees it."""
        store, place, shape = self.store, self.store.place, (camera.height, camera.width)
        view, field = self.viewpoint(camera, world_from_camera), store.field()
        spans = place.full((-(-shape[0] // PATCH), -(-shape[1] // PATCH), 2), "int32", FARTHEST)
        bound_depths.on(place, "float32", (self.blocks,), cost_ns=60.0)(field.table, view, spans)
        render_pixel.on(place, "float32", shape, cost_ns=200.0)(field, view, spans, canvas)

    def sample(self, place: Place, precision: Precision, points: Array) -> Array:
        """Return the distance, in metres, at contiguous `(..., 3)` points of the world."""
        pose, voxel = self.lattice.world_from_lattice(), self.lattice.voxel
        # The kernel subtracts an origin that its precision holds exactly, and then does the rest.
        origin, back = pose[:3, 3].astype(precision).astype(np.float64), np.eye(4)
        back[:3, :3] = pose[:3, :3].T / voxel**2
        back[:3, 3] = back[:3, :3] @ (origin - pose[:3, 3])
        out = place.empty(tuple(points.shape[:-1]), "float32")
        launch = sample_point.on(place, precision, (math.prod(out.shape),), cost_ns=80.0)
        launch(self.store.field(), points, Vec3(*origin.tolist()), rigid_from(back), voxel, out)
        return out

    def absorb(
        self, contents: Contents, free: FreeContents | None, anchor: tuple[int, ...], source: Place
    ) -> None:
        """Take the weighted mean with blocks that are counted from another anchor."""
        store = self.store
        kernels: list[Kernel[...]] = [insert_key, enter_cell, merge_block] * bool(
            len(contents.blocks)
        )
        for kernel in kernels + [merge_word] * bool(
            free and len(free.chunks)
        ):  # while Ctrl-C works
            kernel.program(store.place, "float32")
        with Uninterrupted():
            if self.is_empty:
                self.lattice.anchor = anchor
            shift = np.subtract(anchor, self.lattice.anchor)
            cells = self.lattice.checked(contents.blocks + shift)
            if free and store.free:
                chunks = self.lattice.checked(2 * free.chunks + shift) >> 1
                store.free.merge(FreeContents(chunks, free.words))
            store.merge(contents._replace(blocks=cells), source, min(self.max_weight, MOST_WEIGHT))
