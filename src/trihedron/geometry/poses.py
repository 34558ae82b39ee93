"""4 x 4 poses."""

import math
from itertools import chain

import numpy as np

from ..runtime.arrays import Array, as_reals, locate_both, on_host, quietly
from ..runtime.devices import on_own_gpu

_AFFINE_SLACK, _LAST_ROW_SLACK, _ROTATION_SLACK = 1e-4, 1e-3, 0.01
"""What poses that were rounded to a few decimals, or inverted in float32, may be off by."""
_FLOAT64_NOISE = 1e-14


@on_own_gpu
@quietly
def pose(
    translation: Array = (0.0, 0.0, 0.0), *, xyzw: Array | None = None, wxyz: Array | None = None
) -> Array:
    """Return the poses that rotate by a quaternion and then move by a translation.

    Parameters
    ----------
    translation : (..., 3) array, default (0, 0, 0)
        Leading dimensions broadcast with the quaternion's.
    xyzw, wxyz : (..., 4) array, optional
        The quaternion, under the keyword that names its order. Its length does not matter, and a
        zero gives NaN. Without one there is no rotation.

    Returns
    -------
    (..., 4, 4) array
        On the arguments' device. PyTorch can differentiate it.

    Raises
    ------
    TypeError
        If both quaternions are given.
    ValueError
        If a shape is wrong.

    Examples
    --------
    >>> from trihedron import pose
    >>> (pose([1, 2, 3], xyzw=[0, 0, 1, 1]) @ [1, 0, 0, 1]).tolist()
    [1.0, 3.0, 3.0, 1.0]
    """
    if xyzw is not None and wxyz is not None:
        raise TypeError("pass the quaternion as xyzw or as wxyz, not both")
    name, quaternion = ("xyzw", xyzw) if xyzw is not None else ("wxyz", wxyz)
    if quaternion is None:
        xp, t = as_reals("translation", translation)
        q = xp.concat([xp.ones_like(t[..., :1]), xp.zeros_like(t)], axis=-1)
    else:
        _, t, q = locate_both(("translation", name), translation, quaternion, move_host=True)
        (xp, t), q = as_reals("translation", t), as_reals(name, q)[1]
    if tuple(t.shape[-1:]) != (3,) or tuple(q.shape[-1:]) != (4,):
        raise ValueError(
            f"translation and {name} must have shapes (..., 3) and (..., 4), "
            f"got {tuple(t.shape)} and {tuple(q.shape)}"
        )
    axes = rotation_columns(xp, q, name)
    zero = xp.zeros_like(t[..., 0] + q[..., 0])
    rows = [[zero + axes[k][row] for k in range(3)] + [zero + t[..., row]] for row in range(3)]
    rows.append([zero, zero, zero, zero + 1])
    return xp.stack([xp.stack(row, axis=-1) for row in rows], axis=-2)


def rotation_columns(xp: Array, q: Array, order: str) -> list[list[Array]]:
    """Return the components of the turned x, y and z axes, as differentiable arrays."""
    q = q / xp.max(xp.abs(q), axis=-1, keepdims=True)
    w, x, y, z = (q[..., order.index(k)] for k in "wxyz")
    t = 2 / xp.sum(q * q, axis=-1)
    return [
        [1 - t * (y * y + z * z), t * (x * y + w * z), t * (x * z - w * y)],
        [t * (x * y - w * z), 1 - t * (x * x + z * z), t * (y * z + w * x)],
        [t * (x * z + w * y), t * (y * z - w * x), 1 - t * (x * x + y * y)],
    ]


def check_last_rows(name: str, poses: Array) -> Array:
    """Return poses as `(N, 4, 4)` on the host, or raise for one that is not affine."""
    poses = on_host(name, poses)
    if poses.shape[-2:] != (4, 4):
        raise ValueError(f"{name} must have shape (..., 4, 4), got {poses.shape}")
    flat = poses.reshape(-1, 4, 4)
    sound = ~(np.abs(flat[:, 3] - [0, 0, 0, 1]) > _AFFINE_SLACK).any(1)
    _require(name, flat, sound, "end in the row 0, 0, 0, 1 (is it transposed?)")
    return flat


def check_poses(name: str, poses: Array) -> None:
    """Raise unless all poses are affine, finite and invertible. This waits for the device."""
    flat = check_last_rows(name, poses)
    _require(name, flat, np.isfinite(flat).all((1, 2)), "be finite")
    volumes = (np.cross(flat[:, 0, :3], flat[:, 1, :3]) * flat[:, 2, :3]).sum(1)
    _require(name, flat, volumes != 0, "be invertible")


def _require(name: str, poses: Array, sound: Array, what: str) -> None:
    if not sound.all():
        number = int(sound.argmin())
        raise ValueError(f"{name} must {what}, but pose {number} is {poses[number].tolist()}")


def rigid(name: str, value: Array) -> Array:
    """Return one pose as a float64 NumPy array with an exact rotation, or raise if it has none."""
    is_plain = type(value) is np.ndarray and value.dtype.char in "fd"
    given = value if is_plain else on_host(name, value)
    if given.shape != (4, 4):
        raise ValueError(f"{name} must have shape (4, 4), got {given.shape}")
    # Plain floats are several times as fast as such small arrays.
    (a, b, c, x), (d, e, f, y), (g, h, i, z), (p, q, r, s) = rows = given.tolist()
    if not all(map(math.isfinite, chain(*rows))):
        raise ValueError(f"{name} must be finite, got {rows}")
    xx, yy, zz = a * a + d * d + g * g - 1, b * b + e * e + h * h - 1, c * c + f * f + i * i - 1
    xy, yz, xz = a * b + d * e + g * h, b * c + e * f + h * i, a * c + d * f + g * i
    worst = max(map(abs, (xx, yy, zz, xy, yz, xz)))
    volume = a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)
    last_row_error = max(map(abs, (p, q, r, s - 1)))
    if not worst <= _ROTATION_SLACK or last_row_error > _LAST_ROW_SLACK or volume < 0:
        raise ValueError(
            f"{name} must be rigid: a rotation and a translation above the row 0, 0, 0, 1, "
            f"got {rows}"
        )
    exact = np.array((a, b, c, x, d, e, f, y, g, h, i, z, 0.0, 0.0, 0.0, 1.0)).reshape(4, 4)
    if worst > _FLOAT64_NOISE:
        # The nearest rotation is `rotation` times the inverse square root of `1 + error`.
        rotation, error = exact[:3, :3], np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])
        rotation -= rotation @ (error / 2 - 3 / 8 * error @ error)
    return exact


def inverse(rigid_pose: Array) -> Array:
    """Return the inverse of one rigid NumPy pose."""
    (a, b, c, x), (d, e, f, y), (g, h, i, z), _ = rigid_pose.tolist()
    u, v, w = -(a * x + d * y + g * z), -(b * x + e * y + h * z), -(c * x + f * y + i * z)
    return np.array((a, d, g, u, b, e, h, v, c, f, i, w, 0.0, 0.0, 0.0, 1.0)).reshape(4, 4)


def quaternion_of(poses: Array) -> Array:
    """Return the xyzw quaternions of `(..., 4, 4)` rigid NumPy poses, with w at least 0."""
    r = poses[..., :3, :3]
    trace, flipped = np.trace(r, axis1=-2, axis2=-1), np.swapaxes(r, -1, -2)
    # This is 4 q q^T, less 1 on its diagonal, and so q is its leading eigenvector (Bar-Itzhack,
    # "New method for extracting the quaternion from a rotation matrix", 2000).
    outer = np.empty(poses.shape)
    outer[..., :3, :3] = r + flipped - trace[..., None, None] * np.eye(3)
    outer[..., 3, :3] = outer[..., :3, 3] = (r - flipped)[..., [2, 0, 1], [1, 2, 0]]
    outer[..., 3, 3] = trace
    q = np.linalg.eigh(outer)[1][..., -1]
    return np.where(q[..., 3:] < 0, -q, q)
