"""Time every public function on small, large and ten-times-large inputs, in each precision.

    python benchmarks/sweep.py [--device cuda] [--libraries numpy torch] [SUITE ...]

The inputs are a street and a rough terrain, which are not those that the kernels were tuned on.
"""

import argparse
import re
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np

from trihedron import Camera, Cloud, Mesh, boxes, clouds, fusion, io, pose, rays

from run import array_tools, median_ms

SIZES = (1_000, 300_000, 3_000_000)


@cache
def street(count, seed=0):
    """Return upright boxes of many sizes along a road, and scores."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(0, [2 * count, 30, 1], (count, 3))
    sizes = rng.lognormal([1, 0.3, 0.4], 0.5, (count, 3))
    return np.column_stack([centres, sizes, rng.uniform(-3, 3, count)]), rng.random(count)


def height(x, y):
    return np.sin(x) * np.cos(0.7 * y) + 0.2 * np.sin(5 * x + 3 * y)


@cache
def terrain(count):
    """Return a mesh of about `count` triangles."""
    side = int((count / 2) ** 0.5) + 1
    x, y = np.meshgrid(*2 * [np.linspace(-10, 10, side)])
    k = np.arange(side * side).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    triangles = (k + np.array([0, 1, side + 1, 0, side + 1, side])).reshape(-1, 3)
    return np.dstack([x, y, height(x, y)]).reshape(-1, 3), triangles


@cache
def scan(count, seed=0):
    """Return points on the terrain that thin out with distance, as a LiDAR's do."""
    rng = np.random.default_rng(seed)
    reach, turn = rng.uniform(0.3, 10, count), rng.uniform(0, 2 * np.pi, count)
    x, y = reach * np.cos(turn), reach * np.sin(turn)
    return np.column_stack([x, y, height(x, y) + rng.normal(0, 0.002, count)])


def camera_of(pixels):
    width = int((pixels * 4 / 3) ** 0.5)
    return Camera(width, width * 3 // 4, width, width, width / 2, width * 3 / 8)


def box_calls(n, put):
    (a, scores), side = map(put, street(n)), int((10 * n) ** 0.5)
    near = put(street(n)[0] + 0.2)
    few, points = put(street(side)[0]), put(street(n, 1)[0][:, :3])
    for function in (boxes.iou, boxes.intersection, boxes.giou, boxes.diou):
        yield f"boxes.{function.__name__}, 10 n pairs", partial(function, few, few)
        yield f"boxes.{function.__name__}, aligned", partial(function, a, near, aligned=True)
    yield "boxes.overlaps", partial(boxes.overlaps, a, near)
    yield "boxes.nms", partial(boxes.nms, a, scores, 0.1)
    yield "boxes.contains", partial(boxes.contains, a, points)
    for function in (boxes.corners, boxes.footprint, boxes.measure):
        yield f"boxes.{function.__name__}", partial(function, a)
    yield "boxes.convert", partial(boxes.convert, a, source="kitti")
    yield "boxes.fit", partial(boxes.fit, put(scan(n)))


def altitude(k, scene, points, out):
    out[k] = rays.trace(scene, (points[k, 0], points[k, 1], 9.0), (0.0, 0.0, -1.0)).t


def ray_calls(n, put):
    mesh, points = Mesh(*map(put, terrain(n))), put(scan(n) + np.array([0, 0, 0.3]))
    scene, heading = rays.Scene(mesh), put(np.random.default_rng(0).normal(size=(n, 3)))
    above = pose([0, 0, 9], wxyz=[0, 1, 0, 0])
    yield "rays.Scene", partial(rays.Scene, mesh)
    for method in (scene.cast, scene.occluded, scene.count):
        yield f"Scene.{method.__name__}", partial(method, points, heading)
    yield "Scene.normals", partial(scene.normals, scene.cast(points, heading))
    for method in (scene.closest, scene.contains, scene.signed_distance):
        yield f"Scene.{method.__name__}", partial(method, points)
    yield "Scene.depth", partial(scene.depth, camera_of(n), above)
    beams = put(rays.spinning(np.linspace(-0.5, 0.1, 20), n // 20))
    yield "Scene.lidar", partial(scene.lidar, beams, pose([0, 0, 2]))
    yield "Scene.update", partial(scene.update, vertices=mesh.vertices)
    yield "rays.launch", partial(rays.launch, altitude, n, scene, points, put(np.zeros(n)))
    yield "Mesh.transformed", partial(mesh.transformed, above)


def fusion_calls(n, put):
    camera, above, voxel = camera_of(n), pose([0, 0, 5], wxyz=[0, 1, 0, 0]), 12 / n**0.5
    depth = put(rays.Scene(Mesh(*terrain(20_000))).depth(camera, above).astype(np.float64))
    volume, other = (fusion.Volume(voxel, max_depth=9) for _ in range(2))
    other.integrate(depth, camera, above)
    tracker = fusion.Tracker(volume, camera)
    tracker.step(depth, hint=above)
    yield "Volume.integrate", partial(volume.integrate, depth, camera, above)
    yield "Tracker.step", partial(tracker.step, depth)
    yield "Volume.mesh", volume.mesh
    yield "Volume.render", partial(volume.render, camera, above)
    yield "Volume.distance", partial(volume.distance, put(scan(n)))
    yield "Volume.merge", partial(volume.merge, other)
    yield "clouds.from_depth", partial(clouds.from_depth, depth, camera)
    yield "clouds.from_depth, with a pose", partial(clouds.from_depth, depth, camera, above)


def cloud_calls(n, put):
    a, b, spacing = put(scan(n)), put(scan(n, 1) + 0.02), 18 / n**0.5
    index, labels = clouds.Index(a), put(np.arange(n) % 7)
    yield "clouds.Index", partial(clouds.Index, a)
    yield "Index.nearest, k = 8", partial(index.nearest, b, 8)
    yield "Index.within", partial(index.within, a, spacing)
    yield "clouds.downsample", partial(clouds.downsample, a, 3 * spacing)
    rich = Cloud(a, b, attributes={"label": labels})
    yield "clouds.downsample, normals and labels", partial(clouds.downsample, rich, 3 * spacing)
    yield "clouds.farthest, 512", partial(clouds.farthest, a, 512)
    for function in (clouds.normals, clouds.inliers, clouds.fit_plane):
        yield f"clouds.{function.__name__}", partial(function, a)
    yield "clouds.cluster", partial(clouds.cluster, a, spacing)
    yield "clouds.chamfer", partial(clouds.chamfer, a, b)
    yield "clouds.register", partial(clouds.register, a, b, 1.0, voxel=0.1)
    yield "Cloud.transformed", partial(rich.transformed, pose([1, 2, 3], wxyz=[1, 2, 3, 4]))


def file_calls(n, put):
    kinds = {
        "mesh": (Mesh(*map(put, terrain(n))), "ply obj stl off glb"),
        "cloud": (Cloud(put(scan(n))), "ply pcd las laz xyz npy bin"),
    }
    with tempfile.TemporaryDirectory() as folder:
        for kind, (value, suffixes) in kinds.items():
            for suffix in suffixes.split():
                path = Path(folder, f"{kind}.{suffix}")
                write = partial(getattr(io, f"write_{kind}"), path, value)
                write()
                yield f"io.write_{kind}, {suffix}", write
                read = getattr(io, f"read_{kind}")
                yield f"io.read_{kind}, {suffix}", partial(read, path)


SUITES = {
    "boxes": box_calls,
    "rays": ray_calls,
    "fusion": fusion_calls,
    "clouds": cloud_calls,
    "io": file_calls,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", nargs="*", default=list(SUITES), help=", ".join(SUITES))
    parser.add_argument("--only", default="", help="time the calls that match")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--libraries", nargs="+", default=["torch"])
    parser.add_argument("--dtypes", nargs="+", default=["float32", "float64"])
    parser.add_argument("--seconds", type=float, default=0.05)
    options = parser.parse_args()
    columns = [(library, dtype) for library in options.libraries for dtype in options.dtypes]
    sizes = " / ".join(f"{n:,}" for n in SIZES)
    print(f"| ms for n = {sizes} | {' | '.join(map(', '.join, columns))} |")
    print("|---" * (len(columns) + 1) + "|")
    for suite in options.suites:
        rows = {}
        for column in columns:
            tools = array_tools(column[0], options.device, column[1])
            for n in SIZES:
                for name, call in SUITES[suite](n, tools.put):
                    if re.search(options.only, name):
                        ms = float(f"{median_ms(call, tools.wait, options.seconds):.2g}")
                        rows.setdefault(name, {}).setdefault(column, []).append(f"{ms:g}")
        for name, cells in rows.items():
            print(f"| {name} | {' | '.join(map(' / '.join, cells.values()))} |", flush=True)


if __name__ == "__main__":
    main()
