"""Meshes that can be queried with rays and points."""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..geometry.camera import Camera
from ..geometry.mesh import Mesh
from ..geometry.poses import check_last_rows, check_poses
from ..runtime.arrays import (
    HOST,
    NUMPY,
    Array,
    Place,
    locate,
    moved,
    namespace,
    place_on,
    precision_of,
    restore_place,
)
from . import query_kernels as kernels
from .batch import Batch
from .casting import TEAM_NS, trace_all
from .instances import Instances
from .layout import SceneData
from .meshes import Meshes
from .results import Closest, Hits, Scan
from .rims import Rims, find_rims
from .tracing import ANY, COUNT, NEAREST, Surface

MAX_GROUPS = 2**24
_POINT_NS = 400.0


class SceneArgument(NamedTuple):
    """A scene as a ray-generation program holds it."""

    data: SceneData
    surface: Surface


class Scene:
    """One mesh, or posed instances of several.

    `instances` gives each instance's mesh, and by default there is one for each. Instances share
    their mesh's memory. `world_from_instance` holds their poses, which may also scale or mirror.
    `groups` puts each in a group from 0 up, or with -1 in all groups.

    The scene is built where the meshes are, or on `device`, to which it then moves all arguments.

    Every query broadcasts its arguments' leading dimensions. With `group` it sees only that group's
    instances and those of all groups, and otherwise every instance. `ignore` hides one instance.
    """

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
        place = places[0] if device is None else place_on(device, places[0])
        if world_from_instance is not None:
            check_poses("world_from_instance", world_from_instance)
        self._build(place, device is not None, meshes, instances, world_from_instance, groups)

    def _build(
        self,
        place: Place,
        moves: bool,
        meshes: Sequence[Mesh],
        instances: Any,
        poses: Any,
        groups: Any,
    ) -> None:
        self._place, self._moves = place, moves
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
        poses = self._poses(poses, len(mesh))
        self._meshes = Meshes(place, meshes)
        self._instances = Instances(self._meshes, mesh, group, poses)
        self._starts = place.take(place.adopt(np.array(self._meshes.triangle_starts)), "int64")
        self._data = self._instances.scene_data()
        self._rims: Rims | None = None

    def _poses(self, poses: Array, count: int) -> Array:
        """Return the scene's own float64 copy of the instances' poses."""
        source, poses = locate("world_from_instance", poses)
        precision_of("world_from_instance", poses.dtype)
        if tuple(poses.shape) != (count, 4, 4) and (count, tuple(poses.shape)) != (1, (4, 4)):
            raise ValueError(
                f"world_from_instance must have shape ({count}, 4, 4), got {tuple(poses.shape)}"
            )
        own = self._place.empty((count, 4, 4), "float64")
        own[...] = moved(poses, source, self._place)
        return own

    @property
    def device(self) -> str:
        """Return `"cpu"` or `"cuda:N"`."""
        return self._place.device

    def update(
        self,
        *,
        world_from_instance: Array | None = None,
        vertices: Array | None = None,
        mesh: int | None = None,
    ) -> None:
        """Move all instances, or one mesh's vertices, without building the meshes' trees again.

        `mesh` is needed if the scene has several. Poses on a GPU are not checked: one that is not
        finite or not invertible hides its instance.
        """
        poses = self._instances.poses
        if world_from_instance is not None:
            if locate("world_from_instance", world_from_instance)[0].gpu == HOST:
                check_poses("world_from_instance", world_from_instance)
            poses = self._poses(world_from_instance, len(poses))
        if vertices is not None:
            count = len(self._meshes.roots)
            number = 0 if mesh is None and count == 1 else mesh
            if number is None or not 0 <= operator.index(number) < count:
                raise ValueError(
                    f"mesh must say which of the {count} meshes the vertices belong to, got {mesh}"
                )
            self._meshes.set_vertices(number, vertices)
            self._meshes.refit()
            self._rims = None
        self._instances.move(poses)
        self._data = self._instances.scene_data()

    def cast(
        self,
        origins: Array,
        directions: Array,
        *,
        t_min: Array = 0.0,
        t_max: Array = math.inf,
        group: Array | None = None,
        ignore: Array | None = None,
    ) -> Hits:
        """Return each ray's nearest hit with `t_min <= t <= t_max`, on either side of a triangle.

        `t` counts in lengths of the direction, and is never negative.
        A ray that is not finite, or has no direction, misses.
        """
        batch = self._rays(origins, directions, t_min, t_max, group, ignore)
        out = (
            batch.result("float32"),
            batch.result("int32"),
            batch.result("int32"),
            batch.result("float32", 2),
        )
        trace_all(batch, self._data, NEAREST, (*out, 0, 0))
        return Hits(*map(batch.place.give, out))

    def occluded(
        self,
        origins: Array,
        directions: Array,
        *,
        t_min: Array = 0.0,
        t_max: Array = math.inf,
        group: Array | None = None,
        ignore: Array | None = None,
    ) -> Array:
        """Return whether each ray hits anything. This is faster than `cast`."""
        return self._tally(ANY, self._rays(origins, directions, t_min, t_max, group, ignore))

    def count(
        self,
        origins: Array,
        directions: Array,
        *,
        t_min: Array = 0.0,
        t_max: Array = math.inf,
        group: Array | None = None,
        ignore: Array | None = None,
    ) -> Array:
        """Return how many triangles each ray crosses. From inside a closed mesh it is odd."""
        return self._tally(COUNT, self._rays(origins, directions, t_min, t_max, group, ignore))

    def _batch(self, **arguments: Any) -> Batch:
        return Batch(self._place, self._moves, **arguments)

    def _rays(
        self,
        origins: Array,
        directions: Array,
        t_min: Array,
        t_max: Array,
        group: Array,
        ignore: Array,
    ) -> Batch:
        limits = {"t_min": t_min, "t_max": t_max, "group": group, "ignore": ignore}
        return self._batch(origins=origins, directions=directions, **limits)

    def _tally(self, mode: int, batch: Batch) -> Array:
        out = batch.result("bool" if mode == ANY else "int32")
        trace_all(batch, self._data, mode, (0, 0, 0, 0, out, out))
        return batch.place.give(out)

    def normals(self, hits: Hits | Closest) -> Array:
        """Return the unit normal of each triangle that was found, in the world, or 0 for a miss.

        It points to the side from which the triangle is anticlockwise, wherever the ray came from.
        """
        batch = self._batch(instance=hits.instance, triangle=hits.triangle)
        found, out = (
            [batch.full(name, "int32") for name in ("instance", "triangle")],
            batch.result("float32", 3),
        )
        known = (self._instances.count, self._place.address(self._starts))
        kernels.write_normal.launch(
            batch.place,
            "float32",
            (batch.count,),
            *self._data,
            *self._surface(),
            *found,
            *known,
            out,
            cost_ns=10.0,
        )
        return batch.place.give(out)

    def _surface(self) -> Surface:
        return Surface._make(map(self._place.address, self._meshes.surface))

    def closest(
        self, points: Array, *, group: Array | None = None, ignore: Array | None = None
    ) -> Closest:
        """Return the nearest point of any triangle. It is float64 if the points or a mesh are."""
        batch = self._batch(points=points, group=group, ignore=ignore)
        if any(self._meshes.is_wide):
            batch.precision = "float64"
        return Closest(*map(batch.place.give, self._closest(batch)))

    def _closest(self, batch: Batch) -> tuple[Array, ...]:
        out = (
            batch.result(batch.precision, 3),
            batch.result("float32"),
            batch.result("int32"),
            batch.result("int32"),
        )
        arguments = (*self._data, *batch.points, *batch.sights(), *out)
        kernels.write_closest.launch(
            batch.place, batch.precision, (batch.count,), *arguments, cost_ns=_POINT_NS
        )
        return out

    def contains(
        self, points: Array, *, group: Array | None = None, ignore: Array | None = None
    ) -> Array:
        """Return whether each point is inside any instance.

        This is exact for closed meshes. For one with holes, inside is where its winding number is
        above 0.5 in size. The first call finds the holes, and waits for the device.
        """
        batch = self._batch(points=points, group=group, ignore=ignore)
        return batch.place.give(self._contains(batch))

    def _contains(self, batch: Batch) -> Array:
        rims = self._rims = self._rims or find_rims(self._meshes)
        fields = [field if isinstance(field, int) else self._place.address(field) for field in rims]
        out = batch.result("bool")
        arguments = (*self._data, *fields, *batch.points, *batch.sights(), out)
        kernels.write_inside.launch(
            batch.place, batch.precision, (batch.count,), *arguments, cost_ns=_POINT_NS
        )
        return out

    def signed_distance(
        self, points: Array, *, group: Array | None = None, ignore: Array | None = None
    ) -> Array:
        """Return the distance to the nearest triangle, negative where `contains` is true."""
        batch = self._batch(points=points, group=group, ignore=ignore)
        distance = self._closest(batch)[1]
        return batch.place.give(
            namespace(distance).where(self._contains(batch), -distance, distance)
        )

    def depth(
        self,
        camera: Camera,
        world_from_camera: Array,
        *,
        t_min: Array = 0.0,
        t_max: Array = math.inf,
        group: Array | None = None,
        ignore: Array | None = None,
    ) -> Array:
        """Return a `(..., height, width)` image of z-depth for each pose, with 0 for a miss.

        `t_min` and `t_max` limit the depth. They, `group` and `ignore` may differ for each pose.
        """
        if not isinstance(camera, Camera):
            raise TypeError(f"camera must be a Camera, got {type(camera).__name__}")
        batch, sensors = self._sensors(
            "world_from_camera", world_from_camera, t_min, t_max, group, ignore
        )
        out, tile = batch.result("float32", camera.height, camera.width), kernels.TILE_HEIGHT
        grid = (batch.count, -(-camera.height // tile), batch.teams(camera.width * tile))
        kernels.render_depth.launch(
            batch.place,
            batch.precision,
            grid,
            *sensors,
            *vars(camera).values(),
            out,
            cost_ns=TEAM_NS,
        )
        return batch.place.give(out)

    def lidar(
        self,
        directions: Array,
        world_from_sensor: Array,
        *,
        t_min: Array = 0.0,
        t_max: Array = math.inf,
        group: Array | None = None,
        ignore: Array | None = None,
    ) -> Scan:
        """Return a scan for each pose, along directions of any length in the sensor's frame.

        The results' shape is the poses' leading shape and then the directions'; `spinning` gives a
        usual pattern. `t_min` and `t_max` limit the range. They, `group` and `ignore` may differ
        for each pose.
        """
        batch, sensors = self._sensors(
            "world_from_sensor", world_from_sensor, t_min, t_max, group, ignore
        )
        beams = Batch(batch.place, True, directions=directions)
        beams.place, beams.precision = batch.place, batch.precision
        out = (
            batch.result("float32", *beams.shape),
            batch.result("float32", *beams.shape, 3),
            batch.result("int32", *beams.shape),
        )
        arguments = (*sensors, beams.array("directions"), beams.count, *out)
        kernels.scan_beams.launch(
            batch.place, batch.precision, (batch.count, beams.teams()), *arguments, cost_ns=TEAM_NS
        )
        return Scan(*map(batch.place.give, out))

    def _sensors(
        self, name: str, poses: Array, t_min: Array, t_max: Array, group: Array, ignore: Array
    ) -> tuple[Batch, list[Any]]:
        batch = self._batch(**{name: poses}, t_min=t_min, t_max=t_max, group=group, ignore=ignore)
        if locate(name, poses)[0].gpu == HOST:
            check_last_rows(name, poses)
        return batch, [*self._data, batch.array(name), *batch.limits(), *batch.sights()]

    def as_kernel_argument(self) -> tuple[Place, SceneArgument]:
        """Return where the scene is, and the form in which `launch` hands it to a program."""
        return self._place, SceneArgument(self._data, self._surface())

    def __getstate__(self) -> tuple[Any, ...]:
        place, instances = self._place, self._instances
        poses = place.to_numpy(instances.poses).copy()
        return (
            type(place),
            place.gpu,
            self._moves,
            self._meshes.on_host(),
            instances.mesh,
            instances.group,
            poses,
        )

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        kind, gpu, moves, meshes, mesh, group, poses = state
        self._build(restore_place(kind, gpu), moves, meshes, mesh, poses, group)


def _integers(name: str, value: Any, count: int | None, allowed: range) -> Array:
    """Return one integer for each instance, in main memory."""
    place, array = locate(name, value)
    array = place.to_numpy(array)
    if array.ndim != 1 or count not in (None, len(array)):
        raise ValueError(
            f"{name} must have shape ({'N' if count is None else count},), got {array.shape}"
        )
    if len(array) and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, got {array.dtype}")
    outside = array[(array < allowed.start) | (array >= allowed.stop)]
    if len(outside):
        raise ValueError(
            f"{name} must lie from {allowed.start} to {allowed.stop - 1}, got {outside[0]}"
        )
    return array.astype(np.int64)
