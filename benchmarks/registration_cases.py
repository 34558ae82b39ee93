"""Alignment and odometry. `TRIHEDRON_DATA` must hold `clouds/`, `lidar/` and `pairs/`."""

import importlib.util
import os
from functools import partial
from pathlib import Path

import numpy as np

from case import Case
from cloud_cases import host, scans

DRIVE = "lidar/kitti_0005"
VOXELS = {"kitchen": 0.05, "bunny": 0.003, "lidar": 0.3}
"""What the peers must be told for each pair."""


def turned_pair(name, seed):
    folder = Path(os.environ["TRIHEDRON_DATA"], "pairs")
    source, target = (np.load(folder / f"{name}_{side}.npy") for side in ("source", "target"))
    turn = np.linalg.qr(np.random.default_rng(seed).normal(size=(3, 3)))[0]
    return [source @ (turn * np.linalg.det(turn)), target]


def kiss_matcher(voxel, source, target):
    import kiss_matcher

    pair = host(source) / voxel, host(target) / voxel  # it refuses a small voxel
    config = kiss_matcher.KISSMatcherConfig(1.0)
    return lambda: kiss_matcher.KISSMatcher(config).estimate(*pair)


def open3d_features(radius, points):
    import open3d

    rows = open3d.utility.Vector3dVector(host(points).astype(np.float64))
    geometry, compute = open3d.geometry, open3d.pipelines.registration.compute_fpfh_feature

    def call():
        cloud = geometry.PointCloud(rows)
        cloud.estimate_normals(geometry.KDTreeSearchParamKNN(16))
        return compute(cloud, geometry.KDTreeSearchParamRadius(radius))

    return call


def drive():
    from trihedron import io

    return [scan.points for scan in io.read_scans(Path(os.environ["TRIHEDRON_DATA"], DRIVE))]


def street_drive(seed, count=42):
    """Return the sweeps of a 64-beam LiDAR that drives at 8 m/s between houses and parked cars."""
    from trihedron import Mesh, boxes, pose, rays

    rng, along = np.random.default_rng(seed), np.linspace(-60, 100, 64)
    sizes = rng.uniform([3, 4, 4], [6, 9, 12], (64, 3))
    sizes[::4], sizes[1::4] = [4.2, 1.8, 1.5], [0.4, 0.4, 6]
    aside = np.where(np.arange(64) % 4 < 2, 4, rng.uniform(11, 18, 64)) * rng.choice([-1, 1], 64)
    things = np.c_[along, aside, sizes[:, 2] / 2 - 1.7, sizes, rng.normal(0, 0.1, 64)]
    corners = boxes.corners(np.r_[things, [[0, 0, -2.2, 400, 400, 1, 0]]]).reshape(-1, 3)
    faces = np.array(
        [[0, 1, 2, 3], [4, 5, 6, 7], *([k, (k + 1) % 4, (k + 1) % 4 + 4, k + 4] for k in range(4))]
    )
    triangles = faces[:, [[0, 1, 2], [0, 2, 3]]] + 8 * np.arange(65)[:, None, None, None]
    scene = rays.Scene(Mesh(corners, triangles.reshape(-1, 3)))
    beams = rays.spinning(np.radians(np.linspace(-24, 2, 64)), 1875).reshape(-1, 3)
    for step in range(count):
        placed = pose([0.8 * step, np.sin(step / 9), 0], xyzw=[0, 0, 0.07 * np.cos(step / 9), 1])
        ranges = scene.cast(placed[:3, 3], beams @ placed[:3, :3].T, t_max=100).t
        ranges = np.where(np.isfinite(ranges), ranges + rng.normal(0, 0.02, len(ranges)), 0)
        yield beams * ranges[:, None]


def odometry(*clouds_in_order):
    from trihedron import clouds

    follower, remaining = clouds.Odometry(), iter(clouds_in_order)
    return lambda: follower.step(next(remaining))


def kiss_icp(*clouds_in_order):
    from kiss_icp.config import load_config
    from kiss_icp.kiss_icp import KissICP

    config = load_config(None)
    config.data.deskew = False
    remaining = iter([host(points).astype(np.float64) for points in clouds_in_order])
    follower = KissICP(config)
    return lambda: follower.register_frame(next(remaining), np.empty(0))


def cases(device, seed):
    if not os.environ.get("TRIHEDRON_DATA") or not importlib.util.find_spec("trihedron"):
        return
    from trihedron import clouds

    yield Case(
        "register, point to plane, the LiDAR pair at 0.25 m",
        partial(scans, "lidar_source.ply", "lidar_target.ply"),
        lambda a, b: partial(clouds.register, a, b, 1.0, "plane", voxel=0.25),
        {},
    )
    yield Case(
        "features, the LiDAR target at 0.25 m",
        lambda: [clouds.downsample(scans("lidar_target.ply")[0], 0.25)],
        lambda points: partial(clouds.features, points, 1.25),
        {"Open3D": partial(open3d_features, 1.25)},
    )
    yield Case(
        "Odometry.step, a drive of 24,000 points a scan",
        drive,
        odometry,
        {"kiss-icp": kiss_icp},
        calls=140,
    )
    yield Case(
        "Odometry.step, a simulated drive of 120,000 points a scan",
        lambda: list(street_drive(seed)),
        odometry,
        {"kiss-icp": kiss_icp},
        calls=40,
    )
    for name, voxel in VOXELS.items():
        yield Case(
            f"align, the {name} pair",
            partial(turned_pair, name, seed),
            lambda a, b: partial(clouds.align, a, b),
            {"kiss-matcher": partial(kiss_matcher, voxel)},
        )
