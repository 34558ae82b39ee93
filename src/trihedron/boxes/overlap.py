"""Intersection and IoU of two sets of boxes."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..runtime.arrays import Array, Place, locate_both, namespace, precision_of
from ..runtime.kernel import Kernel
from ..runtime.lang import LANES, Precision, Target, value_on
from . import kinds
from .kinds import Kind, QuaternionOrder, kind_of
from .pair_kernels import (
    HULL_SPAN,
    TILE_ROWS,
    aligned_kernel,
    finish_hulls,
    pairwise_kernel,
    tile_columns,
)
from .shapes.common import INTERSECTION, IOU, RECTANGLE_DEGREES, Family
from .shapes.cuboids import CUBOIDS
from .shapes.quadrilaterals import QUADRILATERALS
from .shapes.rectangles import RECTANGLES, UPRIGHTS

_TEAMS: dict[Target, int] = {"cpu": 16, "cuda": 8192}
"""Tiles shrink until there are this many, to keep the whole device busy."""
_HULL_NS = 500.0


def iou(a: Array, b: Array, *, aligned: bool = False, quaternion: QuaternionOrder = None) -> Array:
    """Return the intersection over union of each box in `a` with each box in `b`.

    `a` holds `(..., N)` boxes and `b` `(..., M)`, both 2D or both 3D, and the result has shape
    `(..., N, M)`. With `aligned`, box k of `a` meets only box k of `b`, and the result has shape
    `(..., N)`. Leading dimensions broadcast. Ten-column boxes need the `quaternion` order.

    Results lie in [0, 1]. Separated boxes, and boxes of zero size, give exactly 0. A box with a
    NaN, an infinity or a negative size gives NaN for its own pairs.
    """
    return compare(a, b, IOU, aligned, quaternion)


def intersection(
    a: Array, b: Array, *, aligned: bool = False, quaternion: QuaternionOrder = None
) -> Array:
    """Return the area or volume that boxes share. Arguments and special cases are as for `iou`."""
    return compare(a, b, INTERSECTION, aligned, quaternion)


def compare(
    a: Array,
    b: Array,
    quantity: int,
    aligned: bool = False,
    quaternion: QuaternionOrder = None,
    degrees: bool = False,
) -> Array:
    """Report a quantity for pairs of boxes. With `degrees`, rectangles turn +x towards -y."""
    place, a, b = locate_both(("a", "b"), a, b)
    plan = _plan(a.shape, b.shape, a.dtype, b.dtype, place.target, aligned, quaternion, degrees)
    return place.give(_run(plan, place, a, b, quantity))


class _Launch(NamedTuple):
    kernel: Kernel
    shape: tuple[int, ...]
    arguments: tuple[int, ...]
    cost_ns: float


class _Plan(NamedTuple):
    """All that follows from the arguments' shapes and types, worked out once."""

    precision: Precision
    shape: tuple[int, ...]
    broadcast: tuple[tuple[int, ...], tuple[int, ...]] | None
    main: _Launch | None
    hulls: _Launch | None


def _run(plan: _Plan, place: Place, a: Array, b: Array, quantity: int) -> Array:
    precision, shape, broadcast, main, hulls = plan
    out = place.empty(shape, precision)
    if main is None:
        return out
    if broadcast:
        a, b = (
            namespace(x).broadcast_to(x, full) for x, full in zip((a, b), broadcast, strict=True)
        )
    a, b = place.take(a, precision), place.take(b, precision)
    main.kernel.launch(
        place, precision, main.shape, a, b, out, *main.arguments, quantity, cost_ns=main.cost_ns
    )
    # In main memory a look at the result is cheap, and often saves compiling the hull kernel.
    if hulls and (place.target == "cuda" or np.fmin.reduce(place.to_numpy(out), None) < 0):
        hulls.kernel.launch(
            place,
            precision,
            hulls.shape,
            a,
            b,
            out,
            *hulls.arguments,
            quantity,
            cost_ns=hulls.cost_ns,
        )
    return out


def family_of(a: Kind, b: Kind) -> Family[Any]:
    """Return the fastest family that can read both kinds."""
    if a.dimension != b.dimension:
        raise ValueError(
            f"a and b must both be 2D or both 3D, got {a.name}s and {b.name}s; "
            "boxes.footprint makes 3D boxes 2D"
        )
    if a.dimension == 2:
        return QUADRILATERALS if kinds.QUADRILATERAL in (a, b) else RECTANGLES
    return UPRIGHTS if a == b == kinds.UPRIGHT else CUBOIDS


@lru_cache(maxsize=4096)
def _plan(
    shape_a: tuple[int, ...],
    shape_b: tuple[int, ...],
    type_a: object,
    type_b: object,
    target: Target,
    aligned: bool,
    quaternion: QuaternionOrder,
    degrees: bool,
) -> _Plan:
    precision = max(precision_of("a", type_a), precision_of("b", type_b))
    # An empty list has no last dimensions to tell its kind.
    if shape_a == (0,):
        shape_a = (
            0,
            *(kinds.RECTANGLE if shape_b == (0,) else kind_of("b", shape_b, quaternion)).tail,
        )
    kind_a = kind_of("a", shape_a, quaternion)
    shape_b = (0, *kind_a.tail) if shape_b == (0,) else shape_b
    kind_b = kind_of("b", shape_b, quaternion)
    family = family_of(kind_a, kind_b)
    layouts = tuple(
        RECTANGLE_DEGREES if degrees and kind == kinds.RECTANGLE else kind.layout
        for kind in (kind_a, kind_b)
    )

    lead_a, lead_b = tuple(shape_a[: -len(kind_a.tail)]), tuple(shape_b[: -len(kind_b.tail)])
    own_a, own_b = ((), ()) if aligned else (lead_a[-1:], lead_b[-1:])
    batch_a, batch_b = lead_a[: len(lead_a) - len(own_a)], lead_b[: len(lead_b) - len(own_b)]
    try:
        batch = np.broadcast_shapes(batch_a, batch_b)
    except ValueError:
        what = "numbers of boxes" if aligned else "batch dimensions"
        raise ValueError(
            f"a and b must have matching {what}, got {batch_a} and {batch_b}"
        ) from None
    shape = (*batch, *own_a, *own_b)
    batches, n, m, count = math.prod(batch), math.prod(own_a), math.prod(own_b), math.prod(shape)
    if not count:
        return _Plan(precision, shape, None, None, None)
    repeats = math.prod(batch_a) != batches or math.prod(batch_b) != batches
    broadcast = (
        ((*batch, *own_a, *kind_a.tail), (*batch, *own_b, *kind_b.tail)) if repeats else None
    )

    lanes = value_on(target, LANES)
    if n == m == 1:
        m = 0
        cost_ns = lanes * (family.cost_ns + 10)
        main = _Launch(aligned_kernel(family), (-(-count // lanes),), (count, *layouts), cost_ns)
    else:
        width = value_on(target, tile_columns(family))
        across = -(-m // width)
        rows = max(1, min(batches * n * across // _TEAMS[target], n, value_on(target, TILE_ROWS)))
        cost_ns = rows * min(m, width) * family.cost_ns
        main = _Launch(
            pairwise_kernel(family),
            (batches, -(-n // rows), across),
            (n, m, rows, *layouts),
            cost_ns,
        )
    hulls = None
    if kinds.CORNERS in (kind_a, kind_b):
        span = min(HULL_SPAN, max(1, count // _TEAMS[target] // lanes) * lanes)
        hulls = _Launch(
            finish_hulls, (-(-count // span),), (count, span, n, m, *layouts), span * _HULL_NS
        )
    return _Plan(precision, shape, broadcast, main, hulls)
