"""The five kinds of box, told apart by their last dimensions."""

from typing import Literal, NamedTuple, TypeAlias

from .shapes import common

QuaternionOrder: TypeAlias = Literal["wxyz", "xyzw"] | None


class Kind(NamedTuple):
    """`tail` is the shape of one box, and `layout` tells kernels how to read it."""

    name: str
    tail: tuple[int, ...]
    dimension: int
    layout: int


RECTANGLE = Kind("rectangle", (5,), 2, common.RECTANGLE)
RECTANGLE_DEGREES = Kind("rectangle", (5,), 2, common.RECTANGLE_DEGREES)
QUADRILATERAL = Kind("quadrilateral", (4, 2), 2, common.QUADRILATERAL)
UPRIGHT = Kind("upright cuboid", (7,), 3, common.UPRIGHT)
FREE_WXYZ = Kind("free cuboid", (10,), 3, common.FREE_WXYZ)
FREE_XYZW = Kind("free cuboid", (10,), 3, common.FREE_XYZW)
CORNERS = Kind("eight-corner box", (8, 3), 3, common.CORNERS)


def kind_of(name: str, shape: tuple[int, ...], quaternion: QuaternionOrder) -> Kind:
    """Return the kind of box that an argument of this shape holds."""
    if quaternion not in (None, "wxyz", "xyzw"):
        raise ValueError(f"quaternion must be 'wxyz' or 'xyzw', got {quaternion!r}")
    shape = tuple(shape)
    for kind in (RECTANGLE, UPRIGHT, QUADRILATERAL, CORNERS):
        if shape[-len(kind.tail) :] == kind.tail:
            return kind
    if shape[-1:] != (10,):
        raise ValueError(
            f"{name} must have shape (..., 5), (..., 4, 2), (..., 7), (..., 10) or (..., 8, 3), "
            f"got {shape}; boxes.convert reads other conventions"
        )
    if quaternion is None:
        raise ValueError(
            f"{name} has ten columns: pass quaternion='wxyz' or 'xyzw' if the last four are a "
            f"quaternion, or {name}[..., :7] if they are a yaw and other values"
        )
    return FREE_WXYZ if quaternion == "wxyz" else FREE_XYZW
