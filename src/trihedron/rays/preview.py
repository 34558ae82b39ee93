"""A picture of a mesh, from a camera that frames it."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..geometry.camera import Camera
from ..geometry.mesh import Mesh
from ..runtime.arrays import locate
from .scene import Scene

_HALF_VIEW = math.radians(20)
_BACKGROUND, _CLAY = 1.0, (0.78, 0.76, 0.72)


def framing(
    mesh: Mesh, width: int, height: int, up: int, azimuth: float, elevation: float
) -> tuple[Camera, NDArray[np.float64]]:
    """Return a camera and a pose that see all of a NumPy mesh. Angles are about axis `up`."""
    points = mesh.vertices[mesh.triangles]
    points = points[np.isfinite(points).all((1, 2))].reshape(-1, 3).astype(np.float64)
    if not len(points) or not np.ptp(points, axis=0).any():
        raise ValueError("the mesh has no triangles to draw")
    c, s = math.cos(azimuth), math.sin(azimuth)
    forward = -np.roll([math.sin(elevation), c * math.cos(elevation), s * math.cos(elevation)], up)
    right = np.roll([0, -s, c], up)
    axes = np.stack([right, np.cross(forward, right), forward], 1)
    seen = (points - points[0]) @ axes
    middle = (seen.min(0) + seen.max(0)) / 2
    seen -= middle
    focal = min(width, height) / 2 / math.tan(_HALF_VIEW)
    distance = (
        (np.abs(seen[:, :2]) * focal / (0.47 * np.array([width, height]))).max(1)
        - 1.05 * seen[:, 2]
    ).max()
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = axes, points[0] + axes @ (middle - [0, 0, distance])
    return Camera(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2), pose


def shaded(
    mesh: Mesh, scene: Scene, camera: Camera, pose: NDArray[np.float64]
) -> NDArray[np.uint8]:
    """Return an RGB image of one NumPy mesh's scene, in its colours, lit from the upper left."""
    x, y = np.meshgrid(
        (np.arange(camera.width) - camera.cx) / camera.fx,
        (np.arange(camera.height) - camera.cy) / camera.fy,
    )
    directions = np.stack([x, y, np.ones_like(x)], -1) @ pose[:3, :3].T
    hits = scene.cast(pose[:3, 3], directions)
    triangle, uv, normals = (
        _on_host(array) for array in (hits.triangle, hits.uv, scene.normals(hits))
    )
    facing = normals * -np.sign((normals * directions).sum(-1, keepdims=True)) @ pose[:3, :3]
    light = (
        0.2
        + 0.3 * np.maximum(-facing[..., 2:], 0)
        + 0.55 * np.maximum(facing @ [[-0.45], [-0.6], [-0.66]], 0)
    )
    paint: Any = _CLAY
    if mesh.colors is not None:
        weights = np.concatenate([1 - uv.sum(-1, keepdims=True), uv], -1)[..., None]
        paint = (mesh.colors[mesh.triangles[triangle], :3] * weights).sum(-2) / (
            255 if mesh.colors.dtype == np.uint8 else 1
        )
    image: NDArray[np.float64] = np.where(triangle[..., None] >= 0, light * paint, _BACKGROUND)
    return np.rint(255 * np.clip(image, 0, 1)).astype(np.uint8)


def _on_host(array: Any) -> Any:
    return locate("result", array)[0].to_numpy(array)
