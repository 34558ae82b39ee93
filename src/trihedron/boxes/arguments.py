"""Checks on the arguments of the functions that search a list of boxes."""

import hashlib
import re
from functools import lru_cache
from numbers import Integral

import numpy as np

from ..runtime.arrays import HOST, NUMPY, Array, Place, locate, moved, precision_of
from .kinds import Kind, QuaternionOrder, kind_of
from .pairing import Shape, with_kind


def fraction(name: str, value: float) -> float:
    """Return an IoU limit as a float."""
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must lie between 0 and 1, got {value}")
    return float(value)


@lru_cache(maxsize=4096)
def list_kind(name: str, shape: Shape, quaternion: QuaternionOrder, other: Shape = ()) -> Kind:
    """Return the kind of a plain list of boxes, which has no batch dimensions."""
    shape = with_kind(shape, other)
    kind = kind_of(name, shape, quaternion)
    if len(shape) != 1 + len(kind.tail):
        raise ValueError(
            f"{name} must have shape (N, {', '.join(map(str, kind.tail))}), got {shape}; "
            "flatten a batch and tell its items apart with groups"
        )
    return kind


def companion(name: str, value: Array, place: Place, count: int) -> Array:
    """Return an array that holds one number for each box, at the boxes' place."""
    own_place, array = locate(name, value)
    if own_place is not place and not own_place.gpu == place.gpu == HOST:
        raise ValueError(f"{name} must be where the boxes are, in {place}, got {own_place}")
    if tuple(array.shape) != (count,):
        raise ValueError(
            f"{name} must have shape ({count},), one for each box, got {tuple(array.shape)}"
        )
    precision_of(name, array.dtype)
    return own_place.view(array)


def labels(name: str, value: Array | None, place: Place, count: int) -> Array | None:
    """Return each box's group, which is an integer or a name, as an int64."""
    if value is None:
        return None
    own_place, array = locate(name, value)
    if own_place is NUMPY and array.dtype.kind in "OSTU":
        numbers = companion(name, _numbers_of_names(name, array), NUMPY, count)
        return place.contiguous(moved(numbers, NUMPY, place), "int64")
    array = companion(name, value, place, count)
    if count and "int" not in str(array.dtype):
        raise TypeError(f"{name} must hold integers or names, got {array.dtype}")
    return place.contiguous(array, "int64")


def _numbers_of_names(argument: str, names: Array) -> Array:
    """Return an int64 for each name. It depends on the name alone, so two lists agree."""
    listed = names.ravel().tolist()
    numbers = {name: _number_of_name(argument, name) for name in set(listed)}
    found = np.fromiter(map(numbers.__getitem__, listed), np.int64, len(listed))
    return found.reshape(names.shape)


def _number_of_name(argument: str, name: object) -> int:
    """Return the integer that a name spells, so that "3" is class 3, or else a 64-bit hash."""
    if not isinstance(name, str | bytes | Integral):
        raise TypeError(f"{argument} must hold integers or names, got {name!r}")
    text = name if isinstance(name, bytes) else str(name).encode(errors="surrogatepass")
    if re.fullmatch(rb"0|-?[1-9]\d{0,17}", text):
        return int(text)
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little", signed=True)
