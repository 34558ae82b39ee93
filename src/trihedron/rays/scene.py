"""Meshes that can be queried with rays and points."""

import operator
import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..geometry.mesh import Mesh
from ..geometry.poses import check_poses
from ..runtime.arrays import HOST, NUMPY, Array, Place, is_integer, locate, moved, precision_of
from ..runtime.devices import Home, on_own_gpu
from .build.instances import Instances
from .build.layout import SceneData
from .build.meshes import Meshes
from .build.snapshot import POSES, Snapshot
from .queries.casting import RayQueries
from .queries.proximity import PointQueries
from .queries.sensors import SensorQueries
from .trace.single import Surface

MAX_GROUPS = 2**24


class SceneArgument(NamedTuple):
    """A scene as a ray-generation program holds it."""

    data: SceneData
    surface: Surface


class Scene(RayQueries, PointQueries, SensorQueries):
    """One mesh, or posed instances of several, to query with rays and points.

    Every query broadcasts its arguments' leading dimensions. A scene pickles, and may be queried
    and updated from several threads. In PyTorch its distances are differentiable in the queries,
    and in the vertices and poses that it was last given.

    Parameters
    ----------
    meshes : Mesh or sequence of Mesh
        They are copied. Degenerate, repeated and NaN triangles are fine.
    instances : (N,) int array, optional
        Each instance's mesh, whose memory it shares. By default there is one for each mesh or, with
        a single mesh, for each pose.
    world_from_instance : (N, 4, 4) array, optional
        The instances' poses, which may also scale or mirror. By default, the identity.
    groups : (N,) int array, optional
        Each instance's group, from 0 up. The default, -1, is all groups.
    device : str, optional
        `"cpu"`, `"cuda"` or `"cuda:N"`, to which all arguments are then moved. By default the scene
        is built where the meshes are.

    Raises
    ------
    TypeError
        If `meshes` holds anything but meshes.
    ValueError
        If a shape, an index or a pose is wrong, or the meshes are on different devices.

    Examples
    --------
    >>> from trihedron import Mesh, rays
    >>> scene = rays.Scene(Mesh([[-4, -4, 0], [4, -4, 0], [0, 4, 0]], [[0, 1, 2]]))
    >>> scene
    Scene(meshes=1, triangles=1, instances=1, groups=0, device='cpu')
    """

    @on_own_gpu
    def __init__(
        self,
        meshes: Mesh | Sequence[Mesh],
        instances: Array | None = None,
        world_from_instance: Array | None = None,
        groups: Array | None = None,
        *,
        device: str | None = None,
    ) -> None:
        meshes = list(meshes) if isinstance(meshes, list | tuple) else [meshes]  # type: ignore[list-item]
        for mesh in meshes:
            if not isinstance(mesh, Mesh):
                raise TypeError(
                    f"meshes must be a Mesh or a list of them, got {type(mesh).__name__}"
                )
        meshes = [replace(mesh) for mesh in meshes]  # checks the indices, which may have changed
        places = [locate("meshes", mesh.vertices)[0] for mesh in meshes] or [NUMPY]
        if device is None and any(place.gpu != places[0].gpu for place in places):
            raise ValueError("meshes must share a device, unless device= names one")
        self.home = Home.chosen(device, places[0])
        if world_from_instance is not None:
            check_poses("world_from_instance", world_from_instance)
        self._build(meshes, instances, world_from_instance, groups)

    def _build(self, meshes: Sequence[Mesh], instances: Any, poses: Any, groups: Any) -> None:
        if poses is not None:
            poses = locate("world_from_instance", poses)[1]
        if instances is None:
            many = len(meshes) == 1 and poses is not None and poses.ndim == 3
            instances = [0] * len(poses) if many else range(len(meshes))
        mesh = _integers("instances", instances, None, range(len(meshes)))
        group = (
            np.full(len(mesh), -1)
            if groups is None
            else _integers("groups", groups, len(mesh), range(-1, MAX_GROUPS))
        )
        poses = np.tile(np.eye(4), (len(mesh), 1, 1)) if poses is None else poses
        given = {k: own.vertices for k, own in enumerate(meshes)} | {POSES: poses}
        poses = self._poses(poses, len(mesh))
        own = Meshes(self.home.place, meshes)
        self._snapshot = Snapshot(own, Instances(own, mesh, group, poses), given)
        # One lock for each process: a forked child must not inherit one that is held.
        self._update_locks: dict[int, threading.Lock] = {}

    def _poses(self, poses: Array, count: int) -> Array:
        """Return the scene's own float64 copy of the instances' poses."""
        source, poses = locate("world_from_instance", poses)
        precision_of("world_from_instance", poses.dtype)
        if tuple(poses.shape) != (count, 4, 4) and (count, tuple(poses.shape)) != (1, (4, 4)):
            raise ValueError(
                f"world_from_instance must have shape ({count}, 4, 4), got {tuple(poses.shape)}"
            )
        place = self.home.place
        own = place.contiguous(given := moved(poses, source, place), "float64")
        if place.address(own) == place.address(given):
            own = place.empty((count, 4, 4), "float64")
            own[...] = given
        return own if own.ndim == 3 else own[None]

    @property
    def device(self) -> str:
        """Return `"cpu"` or `"cuda:N"`."""
        return self.home.place.device

    @on_own_gpu
    def update(
        self,
        *,
        world_from_instance: Array | None = None,
        vertices: Array | None = None,
        mesh: int | None = None,
    ) -> None:
        """Move all instances, or one mesh's vertices, without building the meshes' trees again.

        An update is all or nothing: a query in another thread sees the scene before it or after it,
        and an error or an interrupt leaves the scene as it was.

        Parameters
        ----------
        world_from_instance : (N, 4, 4) array, optional
            New poses. Those on a GPU are not checked: one that is not finite or not invertible
            hides its instance.
        vertices : (V, 3) array, optional
            New positions for all of one mesh's vertices.
        mesh : int, optional
            The mesh that `vertices` belong to, if the scene has several.

        Raises
        ------
        ValueError
            If a shape or a pose is wrong, or `mesh` names no mesh.

        Examples
        --------
        >>> from trihedron import Mesh, pose, rays
        >>> scene = rays.Scene(Mesh([[-4, -4, 0], [4, -4, 0], [0, 4, 0]], [[0, 1, 2]]))
        >>> scene.update(world_from_instance=pose([0, 0, 1]))
        >>> float(scene.cast([0, 0, 3], [0, 0, -1]).t)
        2.0
        """
        poses, number, given = None, 0, {}
        if world_from_instance is not None:
            if locate("world_from_instance", world_from_instance)[0].gpu == HOST:
                check_poses("world_from_instance", world_from_instance)
            poses = self._poses(world_from_instance, self._snapshot.instances.count)
            given[POSES] = world_from_instance
        if vertices is not None:
            number = _mesh_number(mesh, len(self._snapshot.meshes.roots))
            given[number] = locate("vertices", vertices)[1]
        with self._update_locks.setdefault(os.getpid(), threading.Lock()):
            old = self._snapshot
            old.wait_on(self.home.place)
            meshes = old.meshes if vertices is None else old.meshes.with_vertices(number, vertices)
            instances = old.instances.moved(meshes, old.instances.poses if poses is None else poses)
            self._snapshot = Snapshot(meshes, instances, given, old)

    def __kernel_argument__(self) -> tuple[Place, SceneArgument, Snapshot]:
        """Return where the scene is, its form in a program, and the owner of that form's memory."""
        place, snapshot = self.home.place, self._snapshot
        return place, SceneArgument(snapshot.data(place), snapshot.meshes.surface), snapshot

    def __repr__(self) -> str:
        meshes, instances = (snapshot := self._snapshot).meshes, snapshot.instances
        return (
            f"Scene(meshes={len(meshes.roots)}, triangles={meshes.count}, "
            f"instances={instances.count}, groups={instances.groups}, device={self.device!r})"
        )

    @on_own_gpu
    def __getstate__(self) -> tuple[Any, ...]:
        """Return the constructor's arguments as they now are, in NumPy. No tree is stored."""
        place, snapshot = self.home.place, self._snapshot
        snapshot.wait_on(place)
        meshes, instances = snapshot.meshes.on_host(), snapshot.instances
        poses = place.to_numpy(instances.poses).copy()
        return (*self.home.pickled(), meshes, instances.mesh, instances.group, poses)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        kind, gpu, moves, meshes, mesh, group, poses = state
        self.home = Home.unpickled(kind, gpu, moves)
        with self.home.place.selected():
            self._build(meshes, mesh, poses, group)


def _mesh_number(mesh: int | None, count: int) -> int:
    number = 0 if mesh is None and count == 1 else mesh
    if number is None or not 0 <= operator.index(number) < count:
        raise ValueError(
            f"mesh must say which of the {count} meshes the vertices belong to, got {mesh}"
        )
    return operator.index(number)


def _integers(name: str, value: Any, count: int | None, allowed: range) -> Array:
    """Return one integer for each instance, in main memory."""
    place, array = locate(name, value)
    array = place.to_numpy(array)
    if array.ndim != 1 or count not in (None, len(array)):
        raise ValueError(
            f"{name} must have shape ({'N' if count is None else count},), got {array.shape}"
        )
    if len(array) and not is_integer(array.dtype):
        raise TypeError(f"{name} must hold integers, got {array.dtype}")
    outside = array[(array < allowed.start) | (array >= allowed.stop)]
    if len(outside):
        raise ValueError(
            f"{name} must lie from {allowed.start} to {allowed.stop - 1}, got {outside[0]}"
        )
    return array.astype(np.int64)
