"""Exact depth images of simple shapes, in NumPy."""

import numpy as np

from trihedron import Camera

CAMERA = Camera(161, 119, 150, 152, 80.3, 58.6)


def looking(eye, target=(0, 0, 0)):
    forward = np.subtract(target, eye) / np.linalg.norm(np.subtract(target, eye))
    right = np.cross(forward, [0.01, 0.02, 1])
    right /= np.linalg.norm(right)
    pose = np.eye(4)
    pose[:3] = np.column_stack([right, np.cross(forward, right), forward, eye])
    return pose


def directions(pose, camera=CAMERA):
    y, x = np.indices((camera.height, camera.width))
    return (
        np.dstack([(x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy, x * 0 + 1])
        @ pose[:3, :3].T
    )


def plane(pose, normal, offset, camera=CAMERA):
    """Return the depth of the plane `normal . p = offset`, or infinity."""
    depth = (offset - pose[:3, 3] @ normal) / (directions(pose, camera) @ normal)
    return np.where(depth > 0, depth, np.inf)


def sphere(pose, centre, radius, camera=CAMERA):
    rays, eye = directions(pose, camera), pose[:3, 3] - centre
    a, b = (rays * rays).sum(-1), rays @ eye
    square = b * b - a * (eye @ eye - radius**2)
    return np.where((square > 0) & (b < 0), (-b - np.sqrt(abs(square))) / a, np.inf)


def corner(pose, camera=CAMERA):
    """Return the depth of a floor, two walls and two balls, all by the origin."""
    walls = [plane(pose, normal, 0, camera) for normal in np.eye(3)]
    balls = [
        sphere(pose, [0.5, 0.2, 0.2], 0.2, camera),
        sphere(pose, [0.2, 0.6, 0.4], 0.12, camera),
    ]
    return np.min(walls + balls, axis=0)


def tour(count):
    """Return poses that drift past the corner, a few centimetres at a time."""
    return [
        looking([1.2 + 0.02 * k, 1.1 - 0.015 * k, 0.9 + 0.01 * k], [0.2, 0.2 + 0.02 * k, 0.2])
        for k in range(count)
    ]


def edge_uses(triangles):
    """Return the most uses of a directed edge, and the number that lack their reverse."""
    edges = np.stack([triangles, np.roll(triangles, 1, axis=1)], -1).reshape(-1, 2).astype(np.int64)
    keys = edges @ [2**32, 1]
    return np.unique(keys, return_counts=True)[1].max(), np.isin(
        edges @ [1, 2**32], keys, invert=True
    ).sum()
