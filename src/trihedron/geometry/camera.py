"""Pinhole cameras."""

import math
import operator
from dataclasses import dataclass
from typing import Self

from ..runtime.arrays import Array, on_host


@dataclass(frozen=True)
class Camera:
    """A pinhole that looks along +z, with x right and y down. Pixel centres are at integers."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float

    def __post_init__(self) -> None:
        for name in ("width", "height"):
            value = getattr(self, name)
            if not hasattr(value, "__index__") or value < 1:
                raise ValueError(f"{name} must be a positive integer, got {value!r}")
            object.__setattr__(self, name, operator.index(value))
        for name in ("fx", "fy", "cx", "cy"):
            value = float(getattr(self, name))
            if not math.isfinite(value) or (name[0] == "f" and value <= 0):
                raise ValueError(
                    f"{name} must be {'positive and ' * (name[0] == 'f')}finite, got {value}"
                )
            object.__setattr__(self, name, value)

    @classmethod
    def from_matrix(cls, K: Array, width: int, height: int) -> Self:
        """Return the camera of a 3 x 3 intrinsic matrix without skew."""
        K = on_host("K", K)
        if K.shape != (3, 3) or K[[0, 1, 2, 2, 2], [1, 0, 0, 1, 2]].tolist() != [0, 0, 0, 0, 1]:
            raise ValueError(f"K must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], got {K.tolist()}")
        return cls(width, height, K[0, 0], K[1, 1], K[0, 2], K[1, 2])


def checked_camera(name: str, camera: Camera) -> Camera:
    if not isinstance(camera, Camera):
        raise TypeError(f"{name} must be a Camera, got {type(camera).__name__}")
    return camera
