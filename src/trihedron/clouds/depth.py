"""Depth images as clouds."""

import math

from ..geometry.bounds import NAN
from ..geometry.camera import Camera, checked_camera
from ..geometry.cloud import Cloud
from ..geometry.pinhole import Pinhole, is_reading, ray_at
from ..geometry.vectors import scale, write
from ..runtime.arrays import Array, locate, locate_both, precision_of
from ..runtime.checks import positive
from ..runtime.kernel import kernel
from ..runtime.lang import Bytes, Ints, Reals, real


def from_depth(
    depth: Array,
    camera: Camera,
    world_from_camera: Array | None = None,
    color: Array | None = None,
    *,
    units_per_metre: float | None = None,
    keep_missing: bool = False,
) -> Cloud:
    """Return a point for each pixel that has a reading, row by row. This waits for the device.

    Float depth is in metres and integer depth in millimetres, unless `units_per_metre` says
    otherwise. 0, NaN, infinity and 65535 mean no reading. With `keep_missing`, those pixels give
    NaN points, and nothing waits. Points are float32 unless the depth is float64.
    """
    place, depth = locate("depth", depth)
    if color is not None:
        place, depth, color = locate_both(("depth", "color"), depth, color)
    size, is_whole = (
        (checked_camera("camera", camera).height, camera.width),
        "int" in str(depth.dtype),
    )
    for name, image, tails in (("depth", depth, [(), (1,)]), ("color", color, [(3,), (4,)])):
        if image is not None and tuple(image.shape) not in [(*size, *tail) for tail in tails]:
            raise ValueError(
                f"{name} must have its camera's shape, {(*size, *tails[0])}, "
                f"got {tuple(image.shape)}"
            )
    units = (1000.0 if is_whole else 1.0) if units_per_metre is None else units_per_metre
    precision, count = (
        "float32" if is_whole else precision_of("depth", depth.dtype),
        math.prod(size),
    )
    values, kept = place.take(place.view(depth), precision), None
    if not keep_missing:
        flags = place.empty((count,), "bool")
        mark_readings.launch(place, precision, (count,), values, flags, cost_ns=0.3)
        kept = place.nonzero(flags)
    points = place.empty((count if kept is None else len(kept), 3), precision)
    pixels = (0, 0) if kept is None else (1, kept)
    arguments = (
        values,
        positive("units_per_metre", units),
        *vars(camera).values(),
        *pixels,
        points,
    )
    lift_pixel.launch(place, precision, (len(points),), *arguments, cost_ns=3.0)
    if color is not None:
        color = place.view(color).reshape(count, color.shape[2])
        color = place.give(place.rows(color, place.arange(count) if kept is None else kept))
    cloud = Cloud(place.give(points), colors=color)
    return cloud if world_from_camera is None else cloud.transformed(world_from_camera)


@kernel()
def mark_readings(pixel: int, depth: Reals, flags: Bytes) -> None:
    flags[pixel] = int(is_reading(depth[pixel]))


@kernel()
def lift_pixel(
    k: int, depth: Reals, units: float, camera: Pinhole, is_listed: int, pixels: Ints, out: Reals
) -> None:
    pixel = pixels[k] if is_listed else k
    y = pixel // camera.width
    z = depth[pixel] / units if is_reading(depth[pixel]) else NAN
    write(out, 3 * k, scale(ray_at(camera, real(pixel - y * camera.width), real(y)), z))
