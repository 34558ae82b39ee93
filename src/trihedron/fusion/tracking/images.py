"""The images that a tracker matches: the frame's pyramids, and the model's depth and normals."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...geometry.camera import Camera
from ...geometry.least_squares import Matrix
from ...geometry.pinhole import Pinhole, pinhole_from, rigid_from
from ...runtime.lang import UNUSED, value_on
from ...runtime.launcher import reused
from ..tsdf.counters import READINGS, TOTALS, USED
from ..tsdf.depth import first_pixel
from ..tsdf.field import Viewpoint
from ..tsdf.frames import Frame
from ..tsdf.grid import VoxelGrid
from ..tsdf.raycast import Canvas
from .icp_kernels import FIELDS, TEAMS, Colors
from .pyramid import (
    Image,
    Pyramid,
    at_most,
    depth_filters,
    fill_brightness,
    halved,
    images_of,
    level_of,
    new_pyramid,
    pixels,
    teams_over,
)
from .residuals import Model, write_normals

# The most pixels in a frame's finest depth, its finest brightness, a model, and its normals.
_MOST_DEPTHS, _MOST_SHADES, _MOST_RAYS, _MOST_NORMALS = 120_000, 50_000, 30_000, 8_000
_NEAR, _MOST_USES = 0.04, 3
"""A model serves up to so many frames, within so many radians or shares of the depth."""
_STILL = rigid_from(np.eye(4))


class Brightness(NamedTuple):
    """A colour image's brightness, and the pose of the depth camera in its own, in voxels."""

    pyramid: Pyramid
    color_from_depth: Matrix


class Images:
    """Memory for one camera's images, on a grid's device. Each frame overwrites the last."""

    def __init__(self, grid: VoxelGrid, camera: Camera) -> None:
        self.grid, self.place, self.camera = grid, grid.store.place, camera
        place, full = self.place, pinhole_from(camera)
        self.depths = reused(new_pyramid(place, at_most(full, _MOST_DEPTHS)))
        self.levels = images_of(self.depths)
        self.cameras = tuple(level.camera for level in self.levels)
        self.brightness: Brightness | None = None
        self.share_inside = 1.0
        """The share of the frame's readings that lie within a bounded volume."""
        self._too_fine = self._halvings(full, 4 * _MOST_DEPTHS)
        self.modelled = next(
            (x for x in self.levels if pixels(x.camera) <= _MOST_RAYS), self.levels[-1]
        )
        """The level that is as fine as a model."""
        drawn = self.modelled.camera
        self._drawn = Image(
            place.empty((drawn.height, drawn.width), "float32"), 0, drawn.width, drawn
        )
        self._drawn_camera = Camera(*drawn)
        self._rough_normals = place.empty((pixels(drawn), 3), "float32")
        self._smooth = level_of(new_pyramid(place, at_most(drawn, _MOST_NORMALS), 1), 0)
        self._normals = place.empty((self._smooth.camera.height, self._smooth.pitch, 3), "float32")
        self.rows = place.zeros((value_on(place.target, TEAMS), FIELDS), "float32")
        self.reference: tuple[object, Any] = None, None
        """The keyframe whose brightness was last brought to the device, and that."""
        self._last: tuple[Model, Matrix] | None = None
        self._uses = 0
        self._filters: tuple[object, list[Callable[[], None]]] = None, []
        self._view: Viewpoint | None = None
        blank = Pyramid(UNUSED, self.depths.camera, 1)
        self.no_colors = reused(Colors(False, blank, _STILL, blank, _STILL))
        self.finished = place.zeros((1,), "int32")

    def _halvings(self, camera: Pinhole, most_pixels: int) -> list[Image]:
        images = []
        while pixels(camera) > most_pixels:
            images.append(level_of(new_pyramid(self.place, camera := halved(camera), 1), 0))
        return images

    def load(self, frame: Frame, world_from_camera: Matrix) -> None:
        """Make a frame's pyramids. Its rough pose matters only to a bounded volume."""
        grid, place = self.grid, self.place
        if grid.lattice.dims is not None or self._view is None:
            self._view = grid.viewpoint(frame.camera, world_from_camera)
        view = self._view
        work = grid.clean(frame, view, grid.params(view))
        if self._filters[0] is not work:
            given = Image(work.depth, first_pixel(view.camera), view.camera.width, view.camera)
            self._filters = work, depth_filters(place, reused(given), self._too_fine + self.levels)
        for launch in self._filters[1]:
            launch()
        if grid.lattice.dims is not None:
            counts = place.first(work.counters, TOTALS)
            self.share_inside = counts[USED] / max(counts[READINGS], 1)
        self.brightness = None
        if picture := frame.picture:
            pyramid, pose = new_pyramid(place, at_most(picture.camera, _MOST_SHADES)), np.eye(4)
            fill_brightness(place, picture, images_of(pyramid))
            pose[:3, :3], pose[:3, 3] = picture.pose
            self.brightness = Brightness(pyramid, pose)

    def model_near(self, world_from_camera: Matrix, depth: float) -> tuple[Model, Matrix]:
        """Return a model and its pose: the last one if it is recent and near, for this depth."""
        if self._last and self._uses < _MOST_USES:
            gap = self._last[1][:3] - world_from_camera[:3]
            gap[:, 3] *= 1.4 / depth  # a turn by an angle changes a matrix by about 1.4 times that
            if np.vdot(gap, gap) < (1.4 * _NEAR) ** 2:
                self._uses += 1
                return self._last
        return self.drawn_model(world_from_camera), world_from_camera

    def drawn_model(self, world_from_camera: Matrix) -> Model:
        """Return the volume as the camera would see it. This overwrites the last model."""
        canvas = Canvas(self._drawn.values, self._rough_normals, UNUSED, False, 1.0, _STILL.rows)
        self.grid.raycast(self._drawn_camera, world_from_camera, canvas)
        self._last, self._uses = (self.model_of(self._drawn), world_from_camera), 1
        return self._last[0]

    def model_of(self, depth: Image) -> Model:
        """Return a model of a depth image that is as fine as `modelled`."""
        smooth, place, self._last = self._smooth, self.place, None
        depth_filters(place, depth, [smooth])[0]()
        write_normals.on(place, "float32", teams_over(place, smooth.camera), cost_ns=50.0)(
            smooth, self._normals
        )
        return reused(Model(depth, self._normals, int(smooth.camera != depth.camera), smooth.pitch))
