"""Checks on the arguments of the functions that search a list of boxes."""

from ..runtime.arrays import HOST, Array, Place, locate, precision_of
from .kinds import Kind, QuaternionOrder, kind_of
from .pairing import Shape, with_kind


def fraction(name: str, value: float) -> float:
    """Return an IoU limit as a float."""
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must lie between 0 and 1, got {value}")
    return float(value)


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
    """Return each box's group as an int64."""
    if value is None:
        return None
    array = companion(name, value, place, count)
    if count and "int" not in str(array.dtype):
        raise TypeError(f"{name} must hold integers, got {array.dtype}")
    return place.take(array, "int64")
