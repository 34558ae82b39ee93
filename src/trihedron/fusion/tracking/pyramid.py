"""Pyramids of depth and of brightness: an image, and the same at a half, a quarter and so on."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from ...geometry.pinhole import Pinhole
from ...runtime.arrays import Place
from ...runtime.kernel import kernel
from ...runtime.lang import (
    LANES,
    THREAD_LANES,
    Floats32,
    broadcast,
    lane,
    own_slot,
    real,
    reciprocal,
    select,
    thread_reals,
    value_on,
)
from ...runtime.launcher import reused
from ..tsdf.integrate import Picture

_BORDER = 32
"""The zeros that follow each row of a level, so that a team can read past its ends."""
_FEWEST_PIXELS, _MOST_LEVELS = 600, 4
_SAME_SURFACE = 0.02
"""Depths that differ by less than this share, besides a slope's, lie on one surface."""
_STEEPEST = 6.0
"""The steepest slope that counts as a surface: about 80 degrees from face on."""


class Image(NamedTuple):
    """Rows of floats that are `pitch` apart, from offset `first`."""

    values: Floats32
    first: int
    pitch: int
    camera: Pinhole


class Pyramid(NamedTuple):
    """Images one after another, from the finest, whose camera this is. A row of 0 parts them."""

    values: Floats32
    camera: Pinhole
    levels: int


def pixels(camera: Pinhole) -> int:
    return camera.width * camera.height


def halved(camera: Pinhole) -> Pinhole:
    """Return the camera whose pixels each cover four of another's."""
    width, height, fx, fy, cx, cy = camera
    return Pinhole(
        width + 1 >> 1, height + 1 >> 1, fx * 0.5, fy * 0.5, cx * 0.5 - 0.25, cy * 0.5 - 0.25
    )


def at_most(camera: Pinhole, most_pixels: int) -> Pinhole:
    """Halve a camera until it has few enough pixels."""
    while pixels(camera) > most_pixels:
        camera = halved(camera)
    return camera


def _pitch(camera: Pinhole) -> int:
    return (camera.width + 2 * _BORDER - 1) & -_BORDER


def level_of(pyramid: Pyramid, level: int) -> Image:
    """Return one of a pyramid's images, in a kernel or outside one."""
    camera, start = pyramid.camera, 0
    for _ in range(level):
        camera, start = halved(camera), start + (camera.height + 2) * _pitch(camera)
    return Image(pyramid.values, start + _pitch(camera), _pitch(camera), camera)


def new_pyramid(place: Place, camera: Pinhole, most_levels: int = _MOST_LEVELS) -> Pyramid:
    levels, size, coarsest = 1, (camera.height + 2) * _pitch(camera), camera
    while levels < most_levels and pixels(coarsest := halved(coarsest)) >= _FEWEST_PIXELS:
        levels, size = levels + 1, size + (coarsest.height + 2) * _pitch(coarsest)
    return Pyramid(place.zeros((size,), "float32"), camera, levels)


def images_of(pyramid: Pyramid) -> list[Image]:
    return [reused(level_of(pyramid, level)) for level in range(pyramid.levels)]


def teams_over(place: Place, camera: Pinhole) -> tuple[int, int]:
    return camera.height, -(-camera.width // value_on(place.target, LANES))


def depth_filters(place: Place, given: Image, images: list[Image]) -> list[Callable[[], None]]:
    """Return the launches that fill each image from the one before, which is 1 or 2 times finer."""
    launches: list[Callable[[], None]] = []
    for fine, out in pairwise([given, *images]):
        launch = filter_depth.on(place, "float32", teams_over(place, out.camera), cost_ns=300.0)
        launches.append(partial(launch, fine, 1 if out.camera == fine.camera else 2, out))
    return launches


def fill_brightness(place: Place, picture: Picture, images: list[Image]) -> None:
    """Fill the levels of a pyramid from a colour image."""
    camera, side = images[0].camera, round(picture.camera.fx / images[0].camera.fx)
    shape, cost = (camera.height, camera.width), 2.0 + min(side, 8) ** 2
    average_color.on(place, "float32", shape, cost_ns=cost)(picture, side, images[0])
    for fine, out in pairwise(images):
        halve_brightness.on(place, "float32", teams_over(place, out.camera), cost_ns=200.0)(
            fine, out
        )


def _nearest(image: Image, x: int, y: int) -> float:
    """Return a pixel or, beyond the image, the nearest that there is."""
    camera = image.camera
    row = image.first + min(max(y, 0), camera.height - 1) * image.pitch
    return image.values[row + min(max(x, 0), camera.width - 1)]


def _depth_at(image: Image, x: int, y: int) -> float:
    inside = (x >= 0) & (x < image.camera.width) & (0 <= y < image.camera.height)
    return select(inside, _nearest(image, x, y), 0.0)


@kernel(rank=2, team=True)
def filter_depth(y: int, team: int, fine: Image, stride: int, out: Image) -> None:
    """Write depths that are 1 or 2 times coarser, through a bilateral filter.

    Pixels count in pairs that are opposite about the centre. So a slope stays where it is even
    beside a hole, and a crack one pixel wide is closed.
    """
    x, side = team * LANES + lane(), stride + 2
    left, top, pairs = x * stride - 1, y * stride - 1, (side * side + 1) >> 1
    means, centre, best = thread_reals(8 * THREAD_LANES), broadcast(0.0), broadcast(0.0)
    steep = _SAME_SURFACE + _STEEPEST / fine.camera.fx
    for k in range(pairs):
        dx, dy = k % side, k // side
        p = _depth_at(fine, left + dx, top + dy)
        q = _depth_at(fine, left + side - 1 - dx, top + side - 1 - dy)
        apart = max(abs(2 * dx - side + 1), abs(2 * dy - side + 1))
        is_sound = abs(p - q) < min(p, q) * (steep * real(max(apart, 1)))
        means[own_slot(k)] = select(is_sound, 0.5 * (p + q), 0.0)
        is_best = is_sound & (_nearness(k, side) > best)
        centre, best = select(is_best, (0.5 * (p + q), _nearness(k, side)), (centre, best))
    weighted, weights = broadcast(0.0), broadcast(0.0)
    for k in range(pairs):
        off = (means[own_slot(k)] - centre) * reciprocal(_SAME_SURFACE * centre)
        weight = max(1.0 - off * off, 0.0) * _nearness(k, side)
        weighted, weights = weighted + weight * means[own_slot(k)], weights + weight
    is_kept = (centre > 0.0) & (x < out.camera.width)
    out.values[out.first + y * out.pitch + x] = select(is_kept, weighted / weights, 0.0)


def _nearness(k: int, side: int) -> float:
    """Return the spatial weight of a window's k-th pixel."""
    dx, dy = 2 * (k % side) - side + 1, 2 * (k // side) - side + 1
    return 1.0 / (8.0 + real(dx * dx + dy * dy))


@kernel(rank=2)
def average_color(y: int, x: int, picture: Picture, side: int, out: Image) -> None:
    """Write the mean brightness, from 0 to 255, of a square of pixels: at most 8 x 8 of them."""
    width, height, gap = picture.camera.width, picture.camera.height, max(side >> 3, 1)
    total, values = 0, picture.values
    for dy in range(gap >> 1, side, gap):
        row = min(y * side + dy, height - 1) * width
        for dx in range(gap >> 1, side, gap):
            k = (row + min(x * side + dx, width - 1)) * picture.channels
            total += (
                (int(values[k]) & 255) + 2 * (int(values[k + 1]) & 255) + (int(values[k + 2]) & 255)
            )
    out.values[out.first + y * out.pitch + x] = real(total * gap * gap) / real(4 * side * side)


@kernel(rank=2, team=True)
def halve_brightness(y: int, team: int, fine: Image, out: Image) -> None:
    """Write a level that is half as large, through the binomial filter 1, 3, 3, 1."""
    x, total = team * LANES + lane(), broadcast(0.0)
    for k in range(16):
        dx, dy = k & 3, k >> 2
        weight = real((1 + (dx + 1 & 2)) * (1 + (dy + 1 & 2))) * (1 / 64)
        total += weight * _nearest(fine, 2 * x - 1 + dx, 2 * y - 1 + dy)
    out.values[out.first + y * out.pitch + x] = total
