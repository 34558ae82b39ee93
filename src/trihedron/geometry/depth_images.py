"""The rules for depth images, which fusion, clouds and recordings share."""

from typing import Any

import numpy as np

from ..runtime.arrays import Array, Place, is_integer, locate, precision_of
from ..runtime.checks import positive
from .bounds import INFINITY
from .camera import Camera

SINGLE_CHANNEL, COLOR_CHANNELS = ((), (1,)), ((3,), (4,))
"""The dimensions that may follow an image's height and width."""


def depth_units(dtype: Any, units_per_metre: float | None) -> float:
    """Return the units in a metre: by default, integers are millimetres and floats metres."""
    precision_of("depth", dtype)
    if units_per_metre is None:
        return 1000.0 if is_integer(dtype) else 1.0
    return positive("units_per_metre", units_per_metre)


def is_reading(depth: float) -> bool:
    """Return whether a pixel of a depth image, in its own unit, holds a measurement."""
    return (depth > 0.0) & (depth < INFINITY) & (depth != 65535.0)


def locate_image(
    name: str, image: Array, camera: Camera, channels: tuple[tuple[int, ...], ...]
) -> tuple[Place, Array]:
    """Return where a camera's image lives, and the image. Masked pixels become 0."""
    place, array = locate(name, image.filled(0) if isinstance(image, np.ma.MaskedArray) else image)
    if (shape := tuple(array.shape))[:2] != (camera.height, camera.width) or shape[
        2:
    ] not in channels:
        wanted = (camera.height, camera.width, *channels[0])
        raise ValueError(f"{name} must have its camera's shape, {wanted}, got {shape}")
    return place, array
