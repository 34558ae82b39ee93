"""The ray workloads. They need `meshes/bunny.ply` and `meshes/sponza.ply` in `TRIHEDRON_DATA`."""

import importlib.util
import os
from functools import cache, partial
from pathlib import Path

import numpy as np

import workloads
from case import Case


@cache
def mesh_arrays(name):
    from trihedron import io

    mesh = io.read_mesh(Path(os.environ["TRIHEDRON_DATA"], "meshes", f"{name}.ply"))
    return mesh.vertices, mesh.triangles


def build(vertices, triangles, *options):
    from trihedron import Mesh, rays

    return rays.Scene(Mesh(vertices, triangles), *options)


def query(name):
    return lambda vertices, triangles, *rest: partial(
        getattr(build(vertices, triangles), name), *rest
    )


def open3d_build(vertices, triangles):
    import open3d

    if vertices.is_cuda:
        raise ImportError("Open3D casts rays only on the CPU")
    scene = open3d.t.geometry.RaycastingScene()
    scene.add_triangles(vertices.numpy(), triangles.numpy().astype(np.uint32))
    scene.cast_rays(np.ones((1, 6), np.float32))  # its tree is built on first use
    return scene


def open3d_query(name):
    def prepare(vertices, triangles, *rest):
        import open3d

        scene = open3d_build(vertices, triangles)
        return partial(getattr(scene, name), open3d.core.Tensor(np.hstack(rest)))

    return {"Open3D": prepare}


def robots(sensor):
    """Put 4,096 sensors in one building, each with a small box of its own to ignore."""

    def prepare(vertices, triangles, poses):
        from trihedron import Camera, Mesh, rays

        body = Mesh(vertices[:3] - vertices[:1], triangles[:1] * 0 + triangles[:1].argsort())
        placed = np.concatenate([np.eye(4)[None], poses.tolist()])
        scene = rays.Scene(
            [Mesh(vertices, triangles), body], [0] + [1] * 4096, placed, range(-1, 4096)
        )
        own = triangles[:4096, 0] * 0 + (triangles[:4096, 0] * 0 + 1).cumsum(0)
        if sensor == "update":
            moved = poses[np.r_[0, :4096]]
            return partial(scene.update, world_from_instance=moved)
        pattern = rays.spinning(np.linspace(-0.3, 0.3, 8), 128)
        first = Camera(32, 32, 28, 28, 15.5, 15.5) if sensor == "depth" else pattern
        return partial(getattr(scene, sensor), first, poses, group=own - 1, ignore=own)

    return prepare


def cases(device, seed):
    if not os.environ.get("TRIHEDRON_DATA") or not importlib.util.find_spec("trihedron"):
        return
    side = 2048 if device == "cuda" else 1024

    def camera(name, side):
        return *mesh_arrays(name), *workloads.camera_rays(
            mesh_arrays(name)[0], side, name == "sponza"
        )

    def scattered(name, count, parts=2):
        return *mesh_arrays(name), *workloads.random_rays(mesh_arrays(name)[0], count, seed)[:parts]

    def posed():
        poses = np.tile(np.eye(4, dtype=np.float32), (4096, 1, 1))
        poses[:, :3, 3] = scattered("sponza", 4096)[2] / 2
        return *mesh_arrays("sponza"), poses

    cast = query("cast"), open3d_query("cast_rays")
    for name in ("bunny", "sponza"):
        makers = (
            (lambda *mesh: partial(build, *mesh)),
            {"Open3D": lambda *mesh: partial(open3d_build, *mesh)},
        )
        yield Case(f"Scene, {name}", partial(mesh_arrays, name), *makers)
        yield Case(f"cast, {name}, {side} x {side} camera rays", partial(camera, name, side), *cast)
        yield Case(
            f"cast, {name}, {side**2:,} random rays", partial(scattered, name, side**2), *cast
        )
        points = partial(scattered, name, 2**20, 1)
        yield Case(
            f"closest, {name}, 1,048,576 points",
            points,
            query("closest"),
            open3d_query("compute_closest_points"),
        )
    yield Case("cast, bunny, 1,000 random rays", partial(scattered, "bunny", 1000), *cast)
    yield Case(
        f"occluded, sponza, {side**2:,} random rays",
        partial(scattered, "sponza", side**2),
        query("occluded"),
        open3d_query("test_occlusions"),
    )
    for name, kind in (("spot", "closed"), ("bunny", "with holes")):
        yield Case(
            f"Scene.contains, {name} ({kind}), 1,048,576 points",
            partial(scattered, name, 2**20, 1),
            query("contains"),
            open3d_query("compute_occupancy"),
        )
    for sensor, label in (
        ("depth", "32 x 32 pixels"),
        ("lidar", "8 x 128 beams"),
        ("update", "all poses"),
    ):
        yield Case(f"{sensor}, sponza, 4,096 robots, {label}", posed, robots(sensor), {})
