"""A frame's images, checked and brought to a volume's device."""

from dataclasses import replace

import numpy as np

from ...geometry.camera import Camera, checked_camera
from ...geometry.depth_images import COLOR_CHANNELS, SINGLE_CHANNEL, depth_units, locate_image
from ...geometry.pinhole import pinhole_from, rigid_from
from ...geometry.poses import rigid
from ...runtime.arrays import HOST, NUMPY, Array, Place, moved, type_name
from ...runtime.devices import Home
from ...runtime.places import Element
from .integrate import Picture

_LONGEST_SIDE = 2**15
"""Keeps a pixel's offset within an int32."""
_BRIGHTEST = 1.5
"""Resampling may take a float colour a little over 1. One above this is on another scale."""


class Frame:
    """`depth` holds float32 values of which `units_per_metre` make a metre."""

    def __init__(
        self,
        home: Home,
        voxel: float,
        depth: Array,
        camera: Camera,
        mask: Array | None,
        units_per_metre: float | None,
    ) -> None:
        self.place, self._home, self._voxel, self._given_camera = home.place, home, voxel, camera
        self.camera = upright(checked_camera("camera", camera))
        if max(camera.width, camera.height) > _LONGEST_SIDE:
            raise ValueError(
                f"depth may be at most {_LONGEST_SIDE:,} pixels on a side, "
                f"got {camera.width} x {camera.height}"
            )
        source, depth = self._image("depth", depth, camera)
        self.units_per_metre = depth_units(depth.dtype, units_per_metre)
        self.depth = turned_over(self.place, self._taken(depth, source, "float32"), camera)
        self.mask: Array = None
        self.picture: Picture | None = None
        self.is_cleaned = False
        """Whether the volume's workspace holds it, ready to be fused at any pose."""
        if mask is not None:
            source, mask = self._image("mask", mask, camera)
            self.mask = turned_over(self.place, self._taken(mask, source, "bool"), camera)

    def add_color(
        self, color: Array | None, camera: Camera | None, color_from_depth: Array | None
    ) -> None:
        """Give the frame a colour image, which by default has the depth image's camera and pose."""
        if color is None:
            return
        lens = self._given_camera if camera is None else checked_camera("color_camera", camera)
        offset = (
            np.eye(4) if color_from_depth is None else rigid("color_from_depth", color_from_depth)
        )
        offset[:3, 3] /= self._voxel
        color = self._bytes(*self._image("color", color, lens))
        self.picture = Picture(color, color.shape[2], pinhole_from(lens), rigid_from(offset))

    def _image(self, name: str, value: Array, camera: Camera) -> tuple[Place, Array]:
        channels = COLOR_CHANNELS if name == "color" else SINGLE_CHANNEL
        try:
            source, array = locate_image(name, value, camera, channels)
        except ValueError as error:
            hint = "; pass color_camera for another size" if name == "color" else ""
            raise ValueError(f"{error}{hint}") from None
        self._home.serving(name, source, array, "a Volume")
        return source, array

    def _taken(self, array: Array, source: Place, element: Element) -> Array:
        if source.gpu == HOST:  # converted first, it is no larger than it must be to upload
            array, source = source.contiguous(array, element), NUMPY
        return self.place.contiguous(
            array if source is self.place else moved(array, source, self.place), element
        )

    def _bytes(self, source: Place, color: Array) -> Array:
        if type_name(color.dtype) != "uint8":
            if "float" not in type_name(color.dtype):
                raise TypeError(f"color must be uint8, or floats from 0 to 1, got {color.dtype}")
            color, source = self._taken(color, source, "float32"), self.place
            if (color > _BRIGHTEST).any():
                raise ValueError("color must be uint8, or floats from 0 to 1, got larger floats")
            color = color.clip(0, 1) * 255 + 0.5
        return self._taken(color, source, "uint8")


def upright(camera: Camera) -> Camera:
    """Return the camera that the kernels take: one with a positive fy, for `turned_over` images."""
    if camera.fy > 0:
        return camera
    return replace(camera, fy=-camera.fy, cy=camera.height - 1 - camera.cy)


def turned_over(place: Place, image: Array, camera: Camera) -> Array:
    """Return an image upside down if its camera has a negative fy, and else as it is."""
    if camera.fy > 0:
        return image
    return place.gather(image, camera.height - 1 - place.arange(camera.height))
