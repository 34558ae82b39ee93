"""Awkward clouds, and their neighbours by brute force."""

import numpy as np


def _lattice(rng, n):
    return rng.integers(0, 9, (n, 3)).astype(float)


def _spoiled(rng, n):
    points = _lattice(rng, n)
    points[rng.random((n, 3)) < 0.1] = rng.choice([np.nan, np.inf, -np.inf])
    return points


FAMILIES = {
    "ball": lambda rng, n: rng.normal(size=(n, 3)),
    "lattice": _lattice,
    "copies": lambda rng, n: np.tile([1.0, 2.0, 3.0], (n, 1)),
    "line": lambda rng, n: rng.integers(0, 500, (n, 1)) * [1.0, 2.0, -1.0],
    "uneven": lambda rng, n: rng.normal(size=(n, 3)) * 10.0 ** rng.uniform(-6, 4, (n, 1)),
    "two sites": lambda rng, n: rng.integers(0, 40, (n, 3)) + 2.0**20 * rng.integers(0, 2, (n, 1)),
    "spoiled": _spoiled,
}
EXACT = ("lattice", "copies", "line", "spoiled")
"""Families whose squared distances are small whole numbers, so that ties are true ties."""


def distances(queries, points):
    """Return all distances in float64, with infinity for a point that is not finite."""
    with np.errstate(invalid="ignore"):
        gaps = queries[:, None].astype(np.float64) - points
        found = np.sqrt((gaps * gaps).sum(-1))
    return np.where(np.isfinite(found), found, np.inf)


def nearest(queries, points, k):
    found = np.pad(distances(queries, points), [(0, 0), (0, k)], constant_values=np.inf)
    index = np.argsort(found, kind="stable")[:, :k]
    distance = np.take_along_axis(found, index, 1)
    return distance, np.where(distance < np.inf, index, -1)


def room(rng, n, noise=0.0):
    """Return points on a floor, two walls and a ball."""
    points = rng.uniform(0, 4, (n, 3))
    kind = rng.integers(0, 4, n)
    points[kind < 3, kind[kind < 3]] = 0
    ball = rng.normal(size=((kind == 3).sum(), 3))
    points[kind == 3] = [2, 1.5, 1] + 0.7 * ball / np.linalg.norm(ball, axis=1, keepdims=True)
    return points + rng.normal(0, noise, (n, 3))
