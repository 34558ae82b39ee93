"""Decoding depth and colour images."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from ...geometry.camera import Camera

Image = NDArray[Any]
Matrix = NDArray[np.float64]

DEPTH_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".npy")
COLOR_SUFFIXES = (".png", ".jpg", ".jpeg")
_PNG, _CHUNK_FRAME = b"\x89PNG\r\n\x1a\n", 12
"""A PNG file's signature, and the bytes of a chunk's length, type and checksum."""
_SATURATED = 65535
"""What 16-bit cameras store where they have no reading, if not 0."""


@contextmanager
def library_errors() -> Iterator[None]:
    """Turn whatever a library raises for damaged bytes into a `ValueError`."""
    try:
        yield
    except PIL.UnidentifiedImageError:
        raise ValueError("it is not an image, or is damaged") from None
    except (OSError, ValueError):
        raise
    except Exception as error:
        raise ValueError(str(error) or f"it is damaged ({type(error).__name__})") from None


def read_stored(source: Path | BinaryIO) -> Image:
    """Return the numbers that an image holds, as they are stored."""
    with library_errors():
        if isinstance(source, Path) and source.suffix.lower() == ".npy":
            # Mapping checks the header's shape against the file before any memory is taken.
            stored = np.array(np.load(source, mmap_mode="r"))
            return stored[..., 0] if stored.shape[2:] == (1,) else stored
        with _opened(source) as image:
            is_swapped = _is_swapped_twice(image)
            stored = np.asarray(image)
            if image.format == "PPM" and image.mode == "I" and isinstance(source, Path):
                return _unstretched(stored, source)
            return _swapped(stored, image) if is_swapped else stored


def _opened(source: Path | BinaryIO) -> PIL.Image.Image:
    """Return an image that will be decoded from memory, in one call.

    A thread gives up Python's lock for each read and each piece that it decodes. On many cores,
    waiting to get it back would take longer than the decoding.
    """
    data = source.read_bytes() if isinstance(source, Path) else source.read()
    image: Any = PIL.Image.open(BytesIO(_with_one_chunk(data) if data.startswith(_PNG) else data))
    image.decodermaxblock = len(data)
    return image  # type: ignore[no-any-return]


def _with_one_chunk(png: bytes) -> bytes:
    """Return a PNG file with its run of IDAT chunks joined, or as it is if it has no whole one."""
    first, end, pieces = len(_PNG), len(_PNG), []
    while end + _CHUNK_FRAME <= len(png):
        size, kind = struct.unpack_from(">I4s", png, end)
        if kind == b"IDAT" and end + size + _CHUNK_FRAME <= len(png):
            pieces.append(png[end + 8 : end + 8 + size])
        elif pieces:
            break
        end += size + _CHUNK_FRAME
        first = first if pieces else end
    if len(pieces) < 2:
        return png
    head = struct.pack(">I4s", sum(map(len, pieces)), b"IDAT")
    # Pillow does not read this chunk's checksum. The compressed stream has one of its own.
    return b"".join([png[:first], head, *pieces, bytes(4), png[end:]])


def _is_swapped_twice(image: Any) -> bool:
    """Return whether libtiff puts the bytes in this machine's order, and Pillow swaps them back."""
    if not image.tile or image.tile[0][0] != "libtiff":
        return False
    return image.tile[0][3][0] in ("F;32BF", "I;32BS", "I;16BS")


def _swapped(stored: Image, image: Any) -> Image:
    bits_per_sample = 258  # the TIFF tag
    return (stored.astype("i2") if 16 in image.tag_v2[bits_per_sample] else stored).byteswap()


def _unstretched(stored: Image, path: Path) -> Image:
    """Undo Pillow's stretching of a PGM file's values, from its stated maximum to 65535."""
    with path.open("rb") as file:
        maximum = int(re.sub(rb"#[^\r\n]*", b"", file.read(4096)).split()[3])
    unstretched: Image = np.rint(stored * (maximum / _SATURATED)).astype(np.uint16)
    return unstretched


def read_color(source: Path | BinaryIO) -> Image:
    """Return an image as uint8 RGB."""
    with library_errors(), _opened(source) as image:
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def check_depth(stored: Image) -> Image:
    if stored.ndim != 2 or stored.dtype.kind not in "uif" or stored.itemsize == 1:
        raise ValueError(
            f"it must be one channel of 16 bits or more, got {stored.dtype} of shape {stored.shape}"
        )
    return stored


def check_size(image: Image, camera: Camera) -> Image:
    if image.shape[:2] != (camera.height, camera.width):
        raise ValueError(
            f"it is {image.shape[1]} x {image.shape[0]}, "
            f"and its camera {camera.width} x {camera.height}"
        )
    return image


def default_units(stored: Image) -> float:
    """Return the units per metre where nothing states them: integers are millimetres."""
    return 1.0 if stored.dtype.kind == "f" else 1000.0


def in_metres(stored: Image, units_per_metre: float | None) -> Image:
    """Return stored depth as a `Frame` holds it."""
    with np.errstate(over="ignore", invalid="ignore"):
        metres = check_depth(stored).astype(np.float32)
    if stored.dtype.kind != "u" or stored.max(initial=0) >= _SATURATED:
        metres[~((metres > 0) & (metres < np.inf)) | (metres == _SATURATED)] = 0
    metres /= units_per_metre or default_units(stored)
    return metres


def depth_unit(first: Image, *stated: tuple[float | None, str]) -> tuple[float | None, str]:
    """Return the first of some units per metre that is stated, if any is, and a note of it."""
    for units, source in stated:
        if units is not None:
            if not 0 < units < np.inf:
                raise ValueError(
                    f"units_per_metre must be positive and finite, got {units} {source}"
                )
            return float(units), f"depth: {units:g} units per metre, {source}"
    guess = "floats are metres" if first.dtype.kind == "f" else "integers are millimetres"
    return None, f"depth: {default_units(first):g} units per metre, assumed because {guess}"
