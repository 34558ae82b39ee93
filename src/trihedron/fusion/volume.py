"""A sparse truncated signed-distance (TSDF) volume."""

from __future__ import annotations

import copy
import operator
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..geometry.camera import Camera, checked_camera
from ..geometry.cloud import Cloud
from ..geometry.mesh import Mesh
from ..geometry.pinhole import rigid_from
from ..geometry.points import locate_points
from ..geometry.poses import pose as pose_of
from ..geometry.poses import rigid
from ..runtime.arrays import NUMPY, Array, locate, moved, on_host, precision_of
from ..runtime.checks import positive
from ..runtime.devices import Home, on_own_gpu
from ..runtime.lang import or_unused
from .archive import SETTINGS, read_state, write_state
from .distance_field import DistanceField, world_point
from .results import View, Voxels
from .tsdf.editing import clear_box, drop_far, list_voxels
from .tsdf.frames import Frame, turned_over, upright
from .tsdf.free_space import FreeContents
from .tsdf.grid import VoxelGrid
from .tsdf.integrate import MOST_WEIGHT
from .tsdf.lattice import LONGEST, Lattice, Matrix
from .tsdf.marching_cubes import extract_mesh
from .tsdf.raycast import Canvas
from .tsdf.scans import fuse_scan
from .tsdf.store import Contents, Store

_ARGUMENTS = (*SETTINGS, "dims", "world_from_volume")


def _setting(name: str, meaning: str) -> Any:
    """Return a property for one of the grid's numbers that may change between frames."""
    return property(
        lambda volume: getattr(volume.grid, name),
        lambda volume, value: setattr(volume.grid, name, float(value)),
        doc=meaning,
    )


class Volume:
    """Depth frames, fused into voxels near the surfaces that they show. Lengths are in metres.

    Each voxel holds its weighted mean distance in front of the surface (Curless and Levoy, "A
    volumetric method for building complex models from range images", 1996). The volume grows as it
    needs to. Threads take turns at it, and Ctrl-C leaves a frame fused whole or not at all.

    Parameters
    ----------
    voxel : float, default 0.01
        A voxel's side.
    dims : three ints, optional
        The voxels along each axis. By default the volume has no bounds.
    world_from_volume : (4, 4) array, optional
        The pose of the volume's corner. By default it is the world's origin.
    truncation : float, optional
        How far from a surface distances are kept. By default 5 voxels.
    min_depth, max_depth : float, optional
        The depths that are used. By default from 10 voxels or 0.1 m, whichever is less, to 800
        voxels or 5 m, whichever is more.
    max_weight : float, default 100
        The most that a voxel's past weighs. A frame weighs at most 1.
    free_space : bool, default False
        Also record the empty space that has been seen, for `distance_field`.
    device : str, optional
        `"cpu"`, `"cuda"` or `"cuda:N"`, to which all arguments are then moved. By default the first
        frame chooses the device and the array library.

    Raises
    ------
    ValueError
        If a setting is out of range, or the pose is not rigid.

    Examples
    --------
    >>> from trihedron import fusion
    >>> fusion.Volume(voxel=0.02)
    Volume(voxel=0.02, truncation=0.1, blocks=0, device='cpu')
    """

    min_depth: float = _setting("min_depth", "Nearer readings are left out.")
    max_depth: float = _setting("max_depth", "Deeper readings are left out.")
    max_weight: float = _setting("max_weight", "The most that a voxel's past weighs.")

    @on_own_gpu
    def __init__(
        self,
        voxel: float = 0.01,
        *,
        dims: Sequence[int] | None = None,
        world_from_volume: Array | None = None,
        truncation: float | None = None,
        min_depth: float | None = None,
        max_depth: float | None = None,
        max_weight: float = 100.0,
        free_space: bool = False,
        device: str | None = None,
    ) -> None:
        voxel = positive("voxel", voxel)
        band = positive("truncation", 5 * voxel if truncation is None else truncation)
        near = float(min(0.1, 10 * voxel) if min_depth is None else min_depth)
        far = float(max(5.0, 800 * voxel) if max_depth is None else max_depth)
        if not 1 <= band / voxel <= 256:
            raise ValueError(f"truncation must be from 1 to 256 voxels of {voxel} m, got {band} m")
        if not 0 <= near < far:
            raise ValueError(f"depths must have 0 <= min_depth < max_depth, got {near} and {far}")
        if not float(max_weight) >= 1:
            raise ValueError(f"max_weight must be at least 1, got {max_weight}")
        placed = rigid(
            "world_from_volume", np.eye(4) if world_from_volume is None else world_from_volume
        )
        lattice = Lattice(voxel, placed, None if dims is None else _checked_dims(dims))
        place, moves = Home.chosen(device, NUMPY)
        self.grid = VoxelGrid(
            lattice, band, near, far, float(max_weight), Store(place, free_space), moves
        )
        """The voxels, for the rest of this package. It is not part of the stable interface."""

    def __repr__(self) -> str:
        dims = f"dims={self.dims}, " if self.dims else ""
        return (
            f"Volume(voxel={self.voxel:g}, truncation={self.truncation:g}, {dims}"
            f"blocks={self.blocks}, device={self.device!r})"
        )

    @property
    def voxel(self) -> float:
        """A voxel's side."""
        return self.grid.lattice.voxel

    @property
    def truncation(self) -> float:
        """How far from a surface distances are kept."""
        return self.grid.truncation

    @property
    def dims(self) -> tuple[int, ...] | None:
        """The voxels along each axis, or None if the volume has no bounds."""
        return self.grid.lattice.dims

    @property
    def world_from_volume(self) -> Matrix:
        """The pose of the volume's corner."""
        return self.grid.lattice.world_from_volume.copy()

    @property
    def free_space(self) -> bool:
        """Whether it records the empty space that it has seen."""
        return self.grid.store.free is not None

    @property
    def home(self) -> Home:
        """The array library and the device."""
        return self.grid.home

    @property
    def device(self) -> str:
        """`"cpu"` or `"cuda:N"`."""
        return self.grid.store.place.device

    @property
    def blocks(self) -> int:
        """The number of blocks of 8 x 8 x 8 voxels."""
        return self.grid.blocks

    @property
    def nbytes(self) -> int:
        """The memory that the volume holds."""
        return self.grid.store.nbytes

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that make an empty volume like this one, apart from its device."""
        return {name: getattr(self, name) for name in (*_ARGUMENTS, "free_space")}

    @on_own_gpu
    def integrate(
        self,
        depth: Array,
        camera: Camera,
        world_from_camera: Array,
        color: Array | None = None,
        mask: Array | None = None,
        *,
        units_per_metre: float | None = None,
        color_camera: Camera | None = None,
        color_from_depth: Array | None = None,
    ) -> int:
        """Fuse one frame at a known pose. This waits for the device.

        Parameters
        ----------
        depth : (H, W) array
            Depth along z. 0, NaN, infinity and 65535 mean no reading.
        camera : Camera
            The depth image's camera.
        world_from_camera : (4, 4) array
            Its pose, which must be rigid to about 1e-3.
        color : (H, W, 3) or (H, W, 4) array, optional
            RGB or RGBA, as uint8 or as floats from 0 to 1.
        mask : (H, W) array, optional
            False for the pixels to leave out.
        units_per_metre : float, optional
            By default integer depth is in millimetres, and float depth in metres.
        color_camera : Camera, optional
            The colour image's camera, if it has its own.
        color_from_depth : (4, 4) array, optional
            The pose of the depth camera in the colour camera's frame.

        Returns
        -------
        int
            The number of pixels that were used.

        Raises
        ------
        ValueError
            For a wrong shape, device or pose, or a first frame far outside the depth range.
        MemoryError
            If the volume cannot grow. It is then unchanged.

        Examples
        --------
        >>> import numpy as np
        >>> from trihedron import Camera, fusion
        >>> camera, wall = Camera(64, 48, 60, 60, 31.5, 23.5), np.full((48, 64), 1500, "uint16")
        >>> fusion.Volume(0.02).integrate(wall, camera, np.eye(4))
        3072
        """
        pose, grid = rigid("world_from_camera", world_from_camera), self.grid
        with grid.lock:
            if not grid.is_placed:
                grid.settle_on(locate("depth", depth)[0])
            frame = Frame(grid.home, self.voxel, depth, camera, mask, units_per_metre)
            frame.add_color(color, color_camera, color_from_depth)
            return self._fuse(frame, pose)

    def _fuse(self, frame: Frame, world_from_camera: Matrix) -> int:
        return self.grid.fuse(frame, world_from_camera)

    @on_own_gpu
    def integrate_scan(
        self, points: Array | Cloud, world_from_sensor: Array, *, carve: bool = False
    ) -> int:
        """Fuse one scan of a LiDAR, of any pattern, at a known pose. This waits for the device.

        Parameters
        ----------
        points : (..., 3) array or Cloud
            Metres in the sensor's frame, in any order. Zeros, NaN and infinity mean no reading.
            `min_depth` and `max_depth` limit their range.
        world_from_sensor : (4, 4) array
            The sensor's pose.
        carve : bool, default False
            Also fade the surfaces that the rays pass through, such as those of things that moved.

        Returns
        -------
        int
            The number of points that were used.

        Raises
        ------
        ValueError
            For a wrong shape, device or pose, or a first scan far outside the range.
        MemoryError
            If the volume cannot grow. No voxel has then changed.

        Examples
        --------
        >>> import numpy as np
        >>> from trihedron import fusion
        >>> rays = np.random.default_rng(0).normal(size=(50_000, 3))
        >>> dome = 3 * rays / np.linalg.norm(rays, axis=1, keepdims=True)
        >>> volume = fusion.Volume(0.1)
        >>> volume.integrate_scan(dome, np.eye(4))
        50000
        >>> round(float(np.linalg.norm(volume.mesh().vertices, axis=1).mean()), 2)
        3.0
        """
        pose, grid = rigid("world_from_sensor", world_from_sensor), self.grid
        source, points = locate_points("points", points, "(..., 3)")
        with grid.lock:
            grid.settle_on(source)
            grid.home.serving("points", source, points, "a Volume")
            place = grid.store.place
            points = place.contiguous(moved(points, source, place), "float32").reshape(-1, 3)
            return fuse_scan(grid, points, pose, bool(carve))

    @on_own_gpu
    def mesh(self, min_weight: float = 0.0) -> Mesh:
        """Return the surface in the world, by marching cubes. This waits for the device.

        Parameters
        ----------
        min_weight : float, default 0
            Voxels that weigh less are left out.

        Returns
        -------
        Mesh
            Vertices are shared, normals point out, and colours are uint8. Vertices are float32, or
            float64 if the mesh is too far from the origin for that.

        Raises
        ------
        ValueError
            If every reading was left out, or `min_weight` is not from 0 to `max_weight`.

        Examples
        --------
        >>> import numpy as np
        >>> from trihedron import Camera, fusion
        >>> volume, camera = fusion.Volume(0.02), Camera(64, 48, 60, 60, 31.5, 23.5)
        >>> _ = volume.integrate(np.full((48, 64), 1.5), camera, np.eye(4))
        >>> round(float(volume.mesh().vertices[:, 2].mean()), 3)
        1.5
        """
        min_weight = self._checked_weight(min_weight)
        with (grid := self.grid).lock:
            if grid.readings and not grid.blocks:
                outside = "" if self.dims is None else ", or outside the volume's dims"
                raise ValueError(
                    f"all {grid.readings:,} readings were outside the range of {self.min_depth:g} "
                    f"to {self.max_depth:g} m{outside}; check the depth's unit, the poses and that "
                    "range"
                )
            return extract_mesh(grid.store, grid.lattice, min_weight, self.truncation / self.voxel)

    @on_own_gpu
    def render(self, camera: Camera, world_from_camera: Array) -> View:
        """Return what a camera would see of the surface's front.

        Parameters
        ----------
        camera : Camera
            The images' size and lens.
        world_from_camera : (4, 4) array
            Its pose.

        Returns
        -------
        View
            Depth, normals and colours, with 0 for a miss.

        Raises
        ------
        ValueError
            If the pose is not rigid, or is out of the volume's reach.

        Examples
        --------
        >>> import numpy as np
        >>> from trihedron import Camera, fusion, pose
        >>> volume, camera = fusion.Volume(0.02), Camera(64, 48, 60, 60, 31.5, 23.5)
        >>> _ = volume.integrate(np.full((48, 64), 1.5), camera, np.eye(4))
        >>> round(float(volume.render(camera, pose([0, 0, 0.5])).depth[24, 32]), 3)
        1.0
        """
        pose = rigid("world_from_camera", world_from_camera)
        shape = (checked_camera("camera", camera).height, camera.width)
        with (grid := self.grid).lock:
            place, is_colored = grid.store.place, grid.store.colors is not None
            depth, normals = place.empty(shape, "float32"), place.empty((*shape, 3), "float32")
            colors = place.empty((*shape, 3), "uint8") if is_colored else None
            turn = rigid_from(grid.lattice.world_from_volume).rows
            canvas = Canvas(depth, normals, or_unused(colors), is_colored, self.voxel, turn)
            grid.raycast(upright(camera), pose, canvas)

        def exported(image: Array) -> Array:
            return None if image is None else place.export(turned_over(place, image, camera))

        return View(exported(depth), exported(normals), exported(colors))

    @on_own_gpu
    def distance(self, points: Array | Cloud) -> Array:
        """Return how far points are in front of the surface, as the cameras saw it.

        Parameters
        ----------
        points : (..., 3) array or Cloud
            Points in the world.

        Returns
        -------
        (...) float32 array
            Metres, within the truncation. NaN in a voxel that is not stored or was never seen.

        Raises
        ------
        ValueError
            If the points have another shape, or are on another device.

        Examples
        --------
        >>> import numpy as np
        >>> from trihedron import Camera, fusion
        >>> volume, camera = fusion.Volume(0.02), Camera(64, 48, 60, 60, 31.5, 23.5)
        >>> _ = volume.integrate(np.full((48, 64), 1.5), camera, np.eye(4))
        >>> volume.distance([[0, 0, 1.45], [0, 0, 9]]).round(3)
        array([0.05,  nan], dtype=float32)
        """
        source, points = locate_points("points", points, "(..., 3)")
        precision = precision_of("points", points.dtype)
        with (grid := self.grid).lock:
            home = Home(grid.store.place, grid.moves or not grid.blocks)
            place = home.serving("points", source, points, "a Volume")
            points = place.contiguous(moved(points, source, place), precision)
            return place.export(grid.sample(place, precision, points))

    @on_own_gpu
    def distance_field(
        self,
        low: Array,
        high: Array,
        *,
        unknown: Literal["free", "occupied"],
        voxel: float | None = None,
        min_weight: float = 0.0,
    ) -> DistanceField:
        """Return the Euclidean distance to the mesh throughout a box, negative behind surfaces.

        Parameters
        ----------
        low, high : (3,) array
            The box's corners in the world. `high` is moved out to a whole number of voxels.
        unknown : "free" or "occupied"
            What space that was never seen counts as. `"occupied"` needs `free_space=True`.
        voxel : float, optional
            The field's voxel: by default the volume's, and never less.
        min_weight : float, default 0
            As for `mesh`.

        Returns
        -------
        DistanceField
            The field as the volume is now, on the same device.

        Raises
        ------
        ValueError
            If the box is empty or over 8,192 voxels on a side, or an option is out of range.

        Examples
        --------
        >>> import numpy as np
        >>> from trihedron import Camera, fusion
        >>> volume = fusion.Volume(0.02)
        >>> _ = volume.integrate(np.ones((48, 64)), Camera(64, 48, 60, 60, 31.5, 23.5), np.eye(4))
        >>> field = volume.distance_field([-0.2, -0.2, 0], [0.2, 0.2, 2], unknown="free")
        >>> field.sample([[0, 0, 0.2], [0, 0, 1.05]]).distance.round(2)
        array([ 0.8 , -0.05])
        """
        with self.grid.lock:
            return DistanceField(
                self.grid, low, high, unknown, voxel, self._checked_weight(min_weight)
            )

    @on_own_gpu
    def voxels(self) -> Voxels:
        """Return the voxels near surfaces that have been seen. This waits for the device.

        Returns
        -------
        Voxels
            Copies of their centres, distances, weights and colours.

        Examples
        --------
        >>> import numpy as np
        >>> from trihedron import Camera, fusion
        >>> volume = fusion.Volume(0.02)
        >>> _ = volume.integrate(np.ones((48, 64)), Camera(64, 48, 60, 60, 31.5, 23.5), np.eye(4))
        >>> voxels = volume.voxels()
        >>> round(float(voxels.centres[voxels.distances < 0, 2].min()), 2)
        1.01
        """
        with self.grid.lock:
            return list_voxels(self.grid)

    @on_own_gpu
    def clear(self, box: Array) -> None:
        """Forget all that is in a box, which becomes unknown space.

        Parameters
        ----------
        box : (2, 3) or (7,) array
            Its low and high corners in the world, or an upright cuboid: x, y, z, dx, dy, dz, yaw.

        Raises
        ------
        ValueError
            If it has another shape, a negative size, or a number that is not finite.

        Examples
        --------
        >>> import numpy as np
        >>> from trihedron import Camera, fusion
        >>> volume = fusion.Volume(0.02)
        >>> _ = volume.integrate(np.ones((48, 64)), Camera(64, 48, 60, 60, 31.5, 23.5), np.eye(4))
        >>> volume.clear([[0, -1, 0], [1, 1, 2]])
        >>> bool(volume.mesh().vertices[:, 0].max() < 0)
        True
        """
        box = on_host("box", box)
        if box.shape == (2, 3):
            box = np.r_[box.mean(0), box[1] - box[0], 0]
        if box.shape != (7,) or not np.isfinite(box).all() or (box[3:6] < 0).any():
            raise ValueError(
                "box must be finite: a low and a high corner, or x, y, z, dx, dy, dz and yaw with "
                f"no negative size, got {box.tolist()}"
            )
        turned = pose_of(box[:3], wxyz=[np.cos(box[6] / 2), 0, 0, np.sin(box[6] / 2)])
        with self.grid.lock:
            clear_box(self.grid, turned, box[3:6])

    @on_own_gpu
    def keep_near(self, centre: Array, radius: float) -> None:
        """Forget what is far from a point, and free its memory. This waits for the device.

        Whole blocks are dropped, so a little stays beyond the radius.

        Parameters
        ----------
        centre : (3,) array
            A point in the world, such as the robot's position.
        radius : float
            All that is within this distance of it is kept.

        Raises
        ------
        ValueError
            If the point is not finite, or the radius is not positive.

        Examples
        --------
        >>> import numpy as np
        >>> from trihedron import Camera, fusion
        >>> volume = fusion.Volume(0.02)
        >>> _ = volume.integrate(np.ones((48, 64)), Camera(64, 48, 60, 60, 31.5, 23.5), np.eye(4))
        >>> volume.keep_near([9, 0, 0], 5)
        >>> volume.blocks
        0
        """
        centre, radius = world_point("centre", centre), positive("radius", radius)
        with self.grid.lock:
            drop_far(self.grid, centre, radius)

    @on_own_gpu
    def reset(self) -> None:
        """Forget every frame, and free their memory. The settings and the device stay.

        Examples
        --------
        >>> import numpy as np
        >>> from trihedron import Camera, fusion
        >>> volume = fusion.Volume(0.02)
        >>> _ = volume.integrate(np.ones((48, 64)), Camera(64, 48, 60, 60, 31.5, 23.5), np.eye(4))
        >>> volume.reset()
        >>> volume.blocks
        0
        """
        with (grid := self.grid).lock:
            grid.store, grid.readings = Store(grid.store.place, self.free_space), 0

    @on_own_gpu
    def merge(self, other: Volume) -> None:
        """Take the weighted mean with another volume.

        Parameters
        ----------
        other : Volume
            One with the same voxel, truncation, dims and pose, on any device. It is not changed.

        Raises
        ------
        ValueError
            If one of those settings differs.

        Examples
        --------
        >>> import numpy as np
        >>> from trihedron import Camera, fusion
        >>> part, whole = fusion.Volume(0.02), fusion.Volume(0.02)
        >>> _ = part.integrate(np.ones((48, 64)), Camera(64, 48, 60, 60, 31.5, 23.5), np.eye(4))
        >>> whole.merge(part)
        >>> whole.blocks == part.blocks
        True
        """
        if not isinstance(other, Volume):
            raise TypeError(f"other must be a Volume, got {type(other).__name__}")
        for name in ("voxel", "truncation", "dims", "world_from_volume"):
            own, theirs = np.asarray(getattr(self, name)), np.asarray(getattr(other, name))
            if (
                self.dims != other.dims
                if name == "dims"
                else abs(own - theirs).max() > 1e-6 * self.voxel
            ):
                raise ValueError(
                    f"other must have the same {name}, {own.tolist()}, got {theirs.tolist()}"
                )
        grid, given = self.grid, other.grid
        first, second = sorted((grid, given), key=id)  # in one order, or two merges could deadlock
        with first.lock, second.lock:
            grid.settle_on(given.store.place)
            grid.absorb(
                given.store.contents(),
                given.store.free_contents(),
                given.lattice.anchor,
                given.store.place,
            )
            grid.is_placed |= given.is_placed

    @on_own_gpu
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the volume, so that the file is either whole or as it was.

        Parameters
        ----------
        path : str or path
            The `.npz` file to write.

        Raises
        ------
        OSError
            If it cannot be written.

        Examples
        --------
        >>> from trihedron import fusion
        >>> fusion.Volume(0.02).save("room.npz")
        """
        with self.grid.lock:
            write_state(Path(path), self._state())

    @classmethod
    @on_own_gpu
    def load(cls, path: str | os.PathLike[str], *, device: str | None = None) -> Volume:
        """Read a saved volume.

        Parameters
        ----------
        path : str or path
            A file that `save` wrote.
        device : str, optional
            By default the volume is on the CPU, until a frame chooses another device.

        Returns
        -------
        Volume
            The volume, ready for more frames.

        Raises
        ------
        ValueError
            If the file is damaged, or from a later version.

        Examples
        --------
        >>> from trihedron import fusion
        >>> fusion.Volume(0.02).save("room.npz")
        >>> fusion.Volume.load("room.npz").voxel
        0.02
        """
        volume, home = cls.__new__(cls), Home.chosen(device, NUMPY)
        try:
            volume._restore(read_state(Path(path)), home)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        return volume

    def _checked_weight(self, min_weight: float) -> float:
        if not 0 <= min_weight <= self.max_weight:
            raise ValueError(
                f"min_weight must be from 0 to max_weight, {self.max_weight:g}, got {min_weight}"
            )
        return min(min_weight, MOST_WEIGHT)

    def _state(self) -> dict[str, Any]:
        place, contents = self.grid.store.place, self.grid.store.contents()
        voxels = {
            name: None if rows is None else place.to_numpy(rows)
            for name, rows in contents._asdict().items()
            if name != "blocks"
        }
        if free := self.grid.store.free_contents():
            voxels |= {"free_chunks": free.chunks, "free_words": free.words}
        return (
            self.settings | voxels | {"blocks": contents.blocks, "anchor": self.grid.lattice.anchor}
        )

    def _restore(self, state: dict[str, Any], home: Home) -> None:
        Volume.__init__(self, **{name: state[name] for name in _ARGUMENTS})
        grid, contents = self.grid, Contents._make(state[name] for name in Contents._fields)
        grid.lattice.world_from_volume = np.array(state["world_from_volume"])  # not rounded again
        free = (
            FreeContents(state["free_chunks"], state["free_words"])
            if "free_chunks" in state
            else None
        )
        with home.place.selected():
            grid.store, grid.moves = Store(home.place, free is not None), home.moves
            grid.absorb(contents, free, tuple(map(int, state["anchor"])), NUMPY)

    @on_own_gpu
    def __getstate__(self) -> tuple[Any, ...]:
        with self.grid.lock:  # the pickler reads the arrays later, while other threads may fuse
            state = copy.deepcopy(self._state()) if self.device == "cpu" else self._state()
            return state, *self.home.pickled(), self.grid.is_placed

    def __setstate__(self, pickled: tuple[Any, ...]) -> None:
        state, kind, gpu, moves, is_placed = pickled
        self._restore(state, Home.unpickled(kind, gpu, moves))
        self.grid.is_placed = is_placed


def _checked_dims(dims: Any) -> tuple[int, ...]:
    if (
        np.ndim(dims) != 1
        or len(dims) != 3
        or not all(isinstance(n, int | np.integer) and 1 <= n <= LONGEST for n in dims)
    ):
        raise ValueError(f"dims must be three integers from 1 to {LONGEST:,}, got {dims!r}")
    return tuple(map(operator.index, dims))
