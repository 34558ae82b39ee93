"""ROS images and CameraInfo as arrays and ideal cameras."""

from typing import Any

import numpy as np

from ...geometry.camera import Camera
from .model import Image

DEPTH_TYPES = {"16uc1": "u2", "mono16": "u2", "32fc1": "f4"}
COLOR_CHANNELS = {
    "rgb8": [0, 1, 2],
    "bgr8": [2, 1, 0],
    "rgba8": [0, 1, 2, 3],
    "bgra8": [2, 1, 0, 3],
}


def pixels_of(message: Any) -> Image:
    """Return an image's rows without their padding, and colours as RGB."""
    encoding = message.encoding.lower()
    if encoding not in DEPTH_TYPES | COLOR_CHANNELS:
        raise ValueError(f"its encoding is {encoding!r}")
    rows: Image = np.asarray(message.data, np.uint8).reshape(message.height, message.step)
    if order := COLOR_CHANNELS.get(encoding):
        return rows[:, : message.width * len(order)].reshape(message.height, message.width, -1)[
            ..., order[:3]
        ]
    kind = np.dtype("<>"[bool(message.is_bigendian)] + DEPTH_TYPES[encoding])
    return rows[:, : message.width * kind.itemsize].copy().view(kind)


class Lens:
    """An ideal `camera`, and how to resample a topic's images to it.

    A topic with `rect` in its name is already ideal, and has the camera of the projection matrix.
    """

    def __init__(self, topic: str, info: Any, image: Any) -> None:
        def field(name: str) -> Image:
            return np.asarray(getattr(info, name if hasattr(info, name) else name.upper()), float)

        if (
            (info.width, info.height) != (image.width, image.height)
            or info.roi.x_offset
            or info.roi.y_offset
        ):
            raise ValueError(
                f"{topic} is {image.width} x {image.height}, binned or cropped from the "
                f"{info.width} x {info.height} of its CameraInfo; "
                "pass --intrinsics for ideal images"
            )
        projection, bends = field("p").reshape(3, 4)[:, :3], field("d")
        is_ideal = "rect" in topic.rpartition("/")[2] and projection.any()
        matrix = projection if is_ideal else field("k").reshape(3, 3)
        self.camera = Camera.from_matrix(matrix, image.width, image.height)
        self._sources: Image | None = None
        model = info.distortion_model
        if not is_ideal and (bends.any() or model == "equidistant"):
            if model not in ("plumb_bob", "rational_polynomial") or bends[8:].any():
                raise ValueError(
                    f"{topic} has lens distortion of the model {model!r}, "
                    "which cannot be corrected; rectify it first"
                )
            self._sources = _bent_pixels(self.camera, np.r_[bends, np.zeros(8)][:8])

    def straighten(self, image: Image) -> Image:
        """Give each ideal pixel its nearest real one, or 0. Depths are never blended."""
        if self._sources is None or image.shape[:2] != self._sources.shape:
            return image
        flat = image.reshape(-1, *image.shape[2:])
        straight: Image = np.concatenate([flat, np.zeros_like(flat[:1])])[self._sources]
        return straight


def _bent_pixels(camera: Camera, bends: Image) -> Image:
    k1, k2, p1, p2, k3, k4, k5, k6 = bends
    x, y = np.meshgrid(
        (np.arange(camera.width) - camera.cx) / camera.fx,
        (np.arange(camera.height) - camera.cy) / camera.fy,
    )
    r = x * x + y * y
    radial = np.polyval([k3, k2, k1, 1], r) / np.polyval([k6, k5, k4, 1], r)
    u = np.rint(camera.fx * (x * radial + 2 * p1 * x * y + p2 * (r + 2 * x * x)) + camera.cx)
    v = np.rint(camera.fy * (y * radial + 2 * p2 * x * y + p1 * (r + 2 * y * y)) + camera.cy)
    inside = (u >= 0) & (u < camera.width) & (v >= 0) & (v < camera.height)
    return np.where(inside, v * camera.width + u, -1).astype(np.int64)
