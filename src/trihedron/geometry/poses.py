"""4 x 4 poses."""

import numpy as np

from ..runtime.arrays import Array, as_reals, locate_both, on_host, quietly


@quietly
def pose(
    translation: Array = (0.0, 0.0, 0.0), *, xyzw: Array | None = None, wxyz: Array | None = None
) -> Array:
    """Return the `(..., 4, 4)` poses that turn by a quaternion and then move by a translation.

    The keyword names the quaternion's order, and its length does not matter. A zero gives NaN.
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
    return xp.stack(
        [xp.stack(row, axis=-1) for row in (*rows, [zero, zero, zero, zero + 1])], axis=-2
    )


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
    sound = ~(np.abs(flat[:, 3] - [0, 0, 0, 1]) > 1e-4).any(1)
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
