"""How far a trajectory is from a reference."""

import numpy as np
from numpy.typing import NDArray

Poses = NDArray[np.float64]


def trajectory_errors(poses: Poses, reference: Poses) -> tuple[float, float]:
    """Return the RMSE of positions after a rigid alignment, and the worst angle, in radians.

    Angles are compared from the first pose, since a short path does not fix the alignment's turn.
    """
    a, b = (own[:, :3, 3] - own[:, :3, 3].mean(0) for own in (poses, reference))
    u, _, v = np.linalg.svd(a.T @ b)
    u[:, 2] *= np.sign(np.linalg.det(u @ v))
    own, theirs = (each[0, :3, :3].T @ each[:, :3, :3] for each in (poses, reference))
    cosine = ((own * theirs).sum((1, 2)).min() - 1) / 2
    return float(np.sqrt(((a @ u @ v - b) ** 2).sum(1).mean())), float(
        np.arccos(np.clip(cosine, -1, 1))
    )
