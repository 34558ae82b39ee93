"""Following a depth camera against the volume that it builds."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..geometry.camera import Camera, checked_camera
from ..geometry.least_squares import Matrix
from ..geometry.poses import rigid
from ..runtime.arrays import Array, locate
from ..runtime.devices import Home, on_own_gpu
from ..runtime.exclusion import Uninterrupted
from .results import Status, Step
from .tracking.finder import Finder, Memory
from .tracking.images import Images
from .tsdf.frames import Frame
from .volume import Volume


class Tracker:
    """Finds each frame's pose against a volume, by its shape and its colour, and fuses it there.

    Parameters
    ----------
    volume : Volume
        The model, which may hold frames already.
    camera : Camera
        The depth images' camera.
    units_per_metre, color_camera, color_from_depth : optional
        As for `Volume.integrate`.

    Attributes
    ----------
    world_from_camera : (4, 4) float64 array
        The last pose that was found.

    Raises
    ------
    TypeError
        If `volume` or `camera` is of another type.

    Examples
    --------
    >>> from trihedron import Camera, fusion
    >>> fusion.Tracker(fusion.Volume(0.02), Camera(64, 48, 60, 60, 31.5, 23.5))
    Tracker(at=[0.0, 0.0, 0.0], keyframes=0, voxel=0.02, device='cpu')
    """

    def __init__(
        self,
        volume: Volume,
        camera: Camera,
        *,
        units_per_metre: float | None = None,
        color_camera: Camera | None = None,
        color_from_depth: Array | None = None,
    ) -> None:
        if not isinstance(volume, Volume):
            raise TypeError(f"volume must be a Volume, got {type(volume).__name__}")
        self.volume, self.camera = volume, checked_camera("camera", camera)
        self.world_from_camera: Matrix = np.eye(4)
        self._options = (units_per_metre, color_camera, color_from_depth)
        self._memory = Memory.blank(camera, volume.voxel)
        self._images: Images | None = None

    def __repr__(self) -> str:
        return (
            f"Tracker(at={self.world_from_camera[:3, 3].round(3).tolist()}, "
            f"keyframes={len(self._memory.keyframes.kept)}, "
            f"voxel={self.volume.voxel:g}, device={self.volume.device!r})"
        )

    @property
    def home(self) -> Home:
        """The volume's array library and device."""
        return self.volume.home

    @on_own_gpu
    def step(
        self,
        depth: Array,
        color: Array | None = None,
        hint: Array | None = None,
        *,
        mask: Array | None = None,
    ) -> Step:
        """Track and fuse one frame. This waits for the device.

        Parameters
        ----------
        depth : (H, W) array
            As for `Volume.integrate`.
        color : (H, W, 3) or (H, W, 4) array, optional
            As for `Volume.integrate`. Its texture fixes motions that the shape does not.
        hint : (4, 4) array, optional
            A rough `world_from_camera` to start from, by default the last pose. The first frame is
            placed there, and an underconstrained one stays there in the directions that it cannot
            see.
        mask : (H, W) array, optional
            False for the pixels to leave out.

        Returns
        -------
        Step
            The pose and the verdict on it. A lost or blank frame is not fused.

        Raises
        ------
        ValueError
            For a wrong shape, device or hint.

        Examples
        --------
        >>> import numpy as np
        >>> from trihedron import Camera, fusion
        >>> tracker = fusion.Tracker(fusion.Volume(0.02), Camera(64, 48, 60, 60, 31.5, 23.5))
        >>> steps = [tracker.step(np.full((48, 64), metres)) for metres in (1.5, 1.45)]
        >>> print(steps[1].status, steps[1].world_from_camera[2, 3].round(3))  # a wall is flat
        underconstrained 0.05
        """
        given = None if hint is None else rigid("hint", hint)
        with (grid := self.volume.grid).lock:
            last = rigid("world_from_camera", self.world_from_camera)
            if not grid.is_placed:
                grid.settle_on(locate("depth", depth)[0])
            units_per_metre, color_camera, color_from_depth = self._options
            frame = Frame(grid.home, grid.lattice.voxel, depth, self.camera, mask, units_per_metre)
            frame.add_color(color, color_camera, color_from_depth)
            images = self._images
            if not images or (images.grid, images.place, images.camera) != (
                grid,
                frame.place,
                frame.camera,
            ):
                images = self._images = Images(grid, frame.camera)
            images.load(frame, last if given is None else given)
            memory = self._memory if grid.blocks else Memory.blank(self.camera, self.volume.voxel)
            finder = Finder(images, memory, last, given)
            match, status = finder.find()
            grid.load_kernels(frame)
            with Uninterrupted():
                pixels = 0 if status == Status.LOST else grid.integrate(frame, match.pose)
                if not grid.blocks:  # the first frame was blank
                    return Step(last, Status.LOST, 0.0, 0.0, 0)
                finder.remember(match, status)
                self._memory = memory
                self.world_from_camera = last if status == Status.LOST else match.pose
            return Step(self.world_from_camera.copy(), status, match.overlap, match.fitness, pixels)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_images": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Tracker.__init__(self, state["volume"], state["camera"])
        self._memory.is_lost = state.get("_is_lost", False)  # as the first release kept it
        vars(self).update({name: state[name] for name in vars(self).keys() & state.keys()})
