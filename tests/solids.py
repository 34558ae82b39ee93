"""Meshes for tests, and brute-force answers in float64."""

import numpy as np

from trihedron import Mesh

QUADS = np.array(
    [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]]
)
CORNERS = np.array([[x, y, z] for x in (0, 1) for y in (0, 1) for z in (0, 1)])


def split(quads):
    return np.asarray(quads)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)


def voxels(cells, dtype="float32"):
    """Return the closed surface of a set of unit cubes, each face with its own corners."""
    cells = {tuple(cell) for cell in cells}
    steps = [(-1, 0, 0), (1, 0, 0), (0, -1, 0), (0, 1, 0), (0, 0, -1), (0, 0, 1)]
    faces = [
        CORNERS[quad] + cell
        for cell in sorted(cells)
        for quad, step in zip(QUADS, steps, strict=True)
        if tuple(np.add(cell, step)) not in cells
    ]
    return Mesh(
        np.concatenate(faces).astype(dtype), split(np.arange(4 * len(faces)).reshape(-1, 4))
    )


def knot(around=60, across=12, dtype="float32"):
    """Return a closed, bumpy ring whose tube follows the unit circle."""
    u, v = np.meshgrid(np.arange(around) / around, np.arange(across) / across, indexing="ij")
    u, v = 2 * np.pi * u, 2 * np.pi * v
    tube = 0.3 + 0.08 * np.sin(5 * u) * np.cos(3 * v)
    ring = 1 + tube * np.cos(v)
    vertices = np.stack([ring * np.cos(u), ring * np.sin(u), tube * np.sin(v)], -1).reshape(-1, 3)
    i = np.arange(around * across).reshape(around, across)
    quads = np.stack([i, np.roll(i, -1, 0), np.roll(i, (-1, -1), (0, 1)), np.roll(i, -1, 1)], -1)
    return Mesh(vertices.astype(dtype), split(quads.reshape(-1, 4)))


def soup(count, seed=0):
    """Return loose triangles of very different sizes."""
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-1, 1, (count, 1, 3)) + rng.normal(
        size=(count, 3, 3)
    ) * 10 ** rng.uniform(-2, -0.3, (count, 1, 1))
    return Mesh(corners.reshape(-1, 3).astype("float32"), np.arange(3 * count).reshape(-1, 3))


def corners_of(mesh, pose=None):
    vertices = mesh.vertices.astype(float)
    return (vertices if pose is None else vertices @ pose[:3, :3].T + pose[:3, 3])[mesh.triangles]


def crossings(corners, origins, directions):
    """Return each ray's t at each triangle, inf for a miss, and how near it comes to an edge."""
    o, d = np.broadcast_arrays(np.asarray(origins, float), np.asarray(directions, float))
    a, e1, e2 = corners[:, 0], corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]
    s, p = o[:, None] - a, np.cross(d[:, None], e2)
    q = np.cross(s, e1)
    with np.errstate(all="ignore"):
        u, v, t = np.array([(s * p).sum(2), (d[:, None] * q).sum(2), (e2 * q).sum(2)]) / (
            e1 * p
        ).sum(2)
        inside = np.minimum(np.minimum(u, v), 1 - u - v)
        return np.where((inside >= 0) & (t >= 0), t, np.inf), np.fmin.reduce(np.abs(inside), axis=1)


def distances(corners, points):
    """Return each point's distance from each triangle."""
    c = corners - np.asarray(points, float)[:, None, None]
    edges = np.roll(c, -1, 2) - c
    with np.errstate(all="ignore"):
        along = np.nan_to_num(np.clip(-(c * edges).sum(3) / (edges**2).sum(3), 0, 1))
        normal = np.cross(edges[:, :, 0], edges[:, :, 1])
        above = ((np.cross(c, edges) * normal[:, :, None]).sum(3) > 0).all(2)
        plane = np.abs((normal * c[:, :, 0]).sum(2)) / np.linalg.norm(normal, axis=2)
    return np.where(above, plane, np.linalg.norm(c + along[..., None] * edges, axis=3).min(2))


def winding(corners, points):
    """Return the winding number, as the sum of the triangles' solid angles."""
    a, b, c = np.moveaxis(corners - np.asarray(points, float)[:, None, None], 2, 0)
    la, lb, lc = (np.linalg.norm(x, axis=2) for x in (a, b, c))
    below = la * lb * lc + (a * b).sum(2) * lc + (b * c).sum(2) * la + (c * a).sum(2) * lb
    return np.arctan2((a * np.cross(b, c)).sum(2), below).sum(1) / (2 * np.pi)
