"""Ambient occlusion as a ray-generation program.

python examples/ambient_occlusion.py occlusion.png [cpu|cuda]
"""

import math
import sys

import numpy as np
from PIL import Image

from trihedron import Mesh, pose, rays

SAMPLES = 64


def sphere_direction(seed, index):
    z = 2 * rays.random(seed, 2 * index) - 1
    turn = 2 * math.pi * rays.random(seed, 2 * index + 1)
    radius = math.sqrt(1 - z * z)
    return radius * math.cos(turn), radius * math.sin(turn), z


def occlusion(row, column, scene, image):
    height, width = image.shape
    eye = (0.0, -9.0, 6.0)
    right, down = (column - width / 2) / height, (row - height / 2) / height
    view = (right, 0.83 - 0.55 * down, -0.55 - 0.83 * down)
    hit = rays.trace(scene, eye, view)
    image[row, column] = 1.0
    if hit.triangle >= 0:
        nx, ny, nz = hit.normal
        t = hit.t * 0.9999
        point = (eye[0] + t * view[0], eye[1] + t * view[1], eye[2] + t * view[2])
        free = 0
        for sample in range(SAMPLES):
            x, y, z = sphere_direction(row * width + column, sample)
            if rays.trace(scene, point, (nx + x, ny + y, nz + z), t_max=3.0).triangle < 0:
                free += 1
        image[row, column] = free / SAMPLES


def crates():
    """Return a cube, and the poses of a floor and of crates on it."""
    corners = np.array([[x, y, z] for x in (-0.5, 0.5) for y in (-0.5, 0.5) for z in (0, 1)])
    quads = [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]]
    cube = Mesh(corners, np.array(quads)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3))
    rng = np.random.default_rng(0)
    poses = pose(
        rng.uniform(-4, 4, (30, 3)) * [1, 1, 0], wxyz=rng.normal(size=(30, 4)) * [1, 0, 0, 1]
    )
    poses[:, :3, :3] *= rng.uniform(0.4, 1.8, (30, 1, 3))
    poses[0] = np.diag([14, 14, -1, 1])
    return cube, poses


if __name__ == "__main__":
    device = sys.argv[2] if len(sys.argv) > 2 else "cpu"
    cube, poses = crates()
    scene = rays.Scene(cube, world_from_instance=poses, device=device)
    if device == "cpu":
        xp = np
    else:
        import cupy as xp
    image = xp.zeros((360, 480), "float32")
    rays.launch(occlusion, image.shape, scene, image)
    Image.fromarray(np.uint8(255 * np.array(image.tolist()))).save(sys.argv[1])
