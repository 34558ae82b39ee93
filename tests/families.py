"""Seeded pairs of boxes that are hard to compare, in every kind, and their exact IoU."""

import math

import numpy as np

import oracle

KINDS = ("rectangle", "quadrilateral", "upright", "free", "corners")
FAMILIES = (
    "general",
    "identical",
    "quarter turn",
    "half turn",
    "perturbed",
    "sliding",
    "touching",
    "nested",
    "thin",
    "thin touching",
    "tiny",
    "huge",
    "far",
)
SIGNS = np.array([[x, y, z] for z in (-1, 1) for x, y in ((-1, -1), (1, -1), (1, 1), (-1, 1))])


def is_flat(kind):
    return kind in ("rectangle", "quadrilateral")


def multiply(p, q):
    w = p[:, :1] * q[:, :1] - (p[:, 1:] * q[:, 1:]).sum(1, keepdims=True)
    return np.hstack([w, p[:, :1] * q[:, 1:] + q[:, :1] * p[:, 1:] + np.cross(p[:, 1:], q[:, 1:])])


def about_z(angle):
    zero = np.zeros_like(angle)
    return np.stack([np.cos(angle / 2), zero, zero, np.sin(angle / 2)], 1)


def rotate(q, points):
    """Turn (N, K, 3) points by N quaternions."""
    q = (q / np.linalg.norm(q, axis=1, keepdims=True))[:, None]
    once = np.cross(q[..., 1:], points)
    return points + 2 * (q[..., :1] * once + np.cross(q[..., 1:], once))


def as_kind(kind, centre, size, wxyz, dtype):
    """Write cuboids, which for three of the kinds must be turned only about z, as one kind."""
    yaw = 2 * np.arctan2(wxyz[:, 3:], wxyz[:, :1])
    corners = centre[:, None] + rotate(wxyz, SIGNS * size[:, None] / 2)
    return {
        "rectangle": np.hstack([centre[:, :2], size[:, :2], yaw]),
        "quadrilateral": corners[:, :4, :2],
        "upright": np.hstack([centre, size, yaw]),
        "free": np.hstack([centre, size, wxyz]),
        "corners": corners,
    }[kind].astype(dtype)


def pairs(family, kind_a, kind_b, count, dtype, seed=0):
    """Return two arrays of boxes, and each pair's aspect ratio."""
    rng = np.random.default_rng([seed, FAMILIES.index(family)])
    axes = 2 if is_flat(kind_a) else 3
    tilts = {kind_a, kind_b} <= {"free", "corners"}

    def turns(spread):
        q = rng.normal(size=(count, 4)) * spread * [1, tilts, tilts, 1] + [1, 0, 0, 0]
        return q / np.linalg.norm(q, axis=1, keepdims=True)

    centre, size = rng.uniform(-3, 3, (count, 3)), rng.uniform(0.5, 3, (count, 3))
    turn = turns(10.0 * (rng.random((count, 1)) > 0.15))
    axis = np.eye(3)[rng.integers(0, axes, count)]
    if family.startswith("thin"):
        slab = rng.random((count, 1)) < 0.5
        size = np.where(axis == slab, 1e-3, 1.0) * rng.uniform(2, 3, (count, 3))
    noise = 10 ** rng.uniform(-6, -3, (count, 1))
    shift, other_size, relative = np.zeros((count, 3)), size.copy(), turns(0)

    if family in ("general", "tiny", "huge", "far"):
        shift, other_size = rng.uniform(-1, 1, (count, 3)), rng.uniform(0.5, 3, (count, 3))
        relative = turns(10)
        same = rng.random(count) < 0.3
        other_size[same], relative[same], shift[same] = (
            size[same],
            turns(0)[same],
            shift[same] * axis[same],
        )
    elif family == "quarter turn":
        other_size, relative = size[:, [1, 0, 2]], about_z(np.full(count, np.pi / 2))
    elif family == "half turn":
        relative = about_z(np.full(count, np.pi))
    elif family in ("perturbed", "thin"):
        shift = rng.normal(size=(count, 3)) * noise * size * (300 if family == "thin" else 1)
        other_size, relative = size * (1 + noise * rng.normal(size=(count, 3))), turns(noise / 3)
        if family == "thin":
            quarters = rng.integers(0, 4, count)
            relative = multiply(relative, about_z(quarters * np.pi / 2))
            other_size = np.where(quarters[:, None] % 2, other_size[:, [1, 0, 2]], other_size)
    elif family == "sliding":
        shift = axis * size * rng.uniform(-1, 1, (count, 1))
    elif family.endswith("touching"):
        slide = rng.choice([0, 0.3, 1], (count, 3)) * rng.choice([-1, 1], (count, 3))
        shift = size * np.where(axis, rng.choice([-1, 1], (count, 1)), slide)
    elif family == "nested":
        other_size = size * rng.choice([1, 0.5, 0.01], (count, 3))
        shift = (size - other_size) / 2 * rng.choice([-1, 0, 0.4, 1], (count, 3))

    single = np.dtype(dtype) == np.float32
    scale = {"tiny": 1e-25 if single else 1e-200, "huge": 1e25 if single else 1e200}.get(family, 1)
    if family == "far":
        centre += rng.uniform(-1, 1, (count, 3)) * 10 ** rng.uniform(
            2, 5 if single else 9, (count, 1)
        )
    other_centre = centre + rotate(turn, shift[:, None])[:, 0]
    a = as_kind(kind_a, centre * scale, size * scale, turn, dtype)
    b = as_kind(kind_b, other_centre * scale, other_size * scale, multiply(turn, relative), dtype)
    aspects = [s[:, :axes].max(1) / s[:, :axes].min(1) for s in (size, other_size)]
    return a, b, np.maximum(*aspects)


def exact_corners(box):
    """Return the corners of one box of any kind as rationals. Quaternions are wxyz."""
    values = np.asarray(box, np.float64).tolist()
    if box.ndim == 2:
        return values
    if len(values) == 5:
        return oracle.rectangle(*values)
    if len(values) == 7:
        turn = [math.cos(values[6] / 2), 0, 0, math.sin(values[6] / 2)]
        return oracle.cuboid(values[:3], values[3:6], turn)
    return oracle.cuboid(values[:3], values[3:6], values[6:])


def exact_iou(a, b):
    """Return the IoU of matching boxes, rounded once."""
    corners = [(exact_corners(p), exact_corners(q)) for p, q in zip(a, b, strict=True)]
    return np.array(
        [float((oracle.iou2d if len(p) == 4 else oracle.iou3d)(p, q)) for p, q in corners]
    )


def tolerance(dtype, aspect=1.0):
    """Return the documented bound on the error of an IoU."""
    return np.maximum(1e-5, 2e-7 * aspect) if np.dtype(dtype) == np.float32 else 1e-10


def scattered(kind, count, spread, dtype="float32", seed=0):
    """Return boxes about 2 across, over a square of side `spread + 6`."""
    b = pairs("general", kind, kind, count, "float64", seed)[0]
    shift = np.random.default_rng(seed).uniform(0, spread, (count, 2))
    b[..., :2] += shift[:, None] if b.ndim == 3 else shift
    return b.astype(dtype)
