"""Launch the kernels that compare two arrays of boxes, and those of their gradients."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np

from ..runtime.arrays import Array, Place, namespace, precision_of
from ..runtime.lang import LANES, Precision, Reals, Strided, Target, value_on
from . import kinds
from .deferred_pairs import MAX_SPAN, finish_both, finish_hulls, finish_near_cuboids
from .kinds import QuaternionOrder
from .loss_kernels import Forward, Sweep, gradient_kernel, penalise
from .pair_kernels import (
    TILE_ROWS,
    PairKernel,
    Pairs,
    aligned_kernel,
    pairwise_kernel,
    tile_columns,
)
from .pairing import Pairing, Shape, family_of, pair_up
from .shapes.common import DEFERRED, GIOU, IOU, NEAR_CUBOIDS
from .shapes.cuboids import CUBOIDS
from .shapes.quadrilaterals import QUADRILATERALS

_TEAMS: dict[Target, int] = {"cpu": 16, "cuda": 8192}
"""Work is cut finer until there are this many pieces, to keep the whole device busy."""
_FEW_PAIRS = 2**16
_READING_NS, _NEAR_CUBOID_NS, _HULL_NS, _PENALTY_NS = 10.0, 100.0, 500.0, 160.0
"""Times on one core, which decide how many threads are woken."""


class Options(NamedTuple):
    """What to report, and how to read the boxes."""

    quantity: int
    aligned: bool = False
    quaternion: QuaternionOrder = None
    degrees: bool = False


class _Pass(NamedTuple):
    """A launch over all the pairs. On the CPU it is skipped unless a result is at most `marker`."""

    kernel: PairKernel
    grid: Shape
    share: int
    cost_ns: float
    marker: float | None = None


class Plan(NamedTuple):
    """All that follows from the arguments' shapes and types, worked out once."""

    pairing: Pairing
    quantity: int
    precision: Precision
    shape: Shape
    repeats: bool
    pairs: Pairs
    passes: tuple[_Pass, ...]
    launches: dict[object, Callable[..., None]]
    """The passes that have been made ready, by place and kernel."""


def checked_pairing(a: Shape, b: Shape, options: Options) -> Pairing:
    """Pair two shapes up, and check that the quantity is defined for their kinds."""
    pairing = pair_up(a, b, options.aligned, options.quaternion, options.degrees)
    for name, kind in (("a", pairing.a), ("b", pairing.b)):
        if options.quantity >= GIOU and len(kind.tail) == 2:
            raise ValueError(
                f"giou and diou need boxes with a size and a rotation, but {name} holds corners"
            )
    return pairing


@lru_cache(maxsize=4096)
def plan_for(
    a: Shape, b: Shape, type_a: object, type_b: object, target: Target, options: Options
) -> Plan:
    """Check the arguments' shapes and types, and choose the kernels and their grids."""
    precision = max(precision_of("a", type_a), precision_of("b", type_b))
    pairing = checked_pairing(a, b, options)
    repeats = [math.prod(full) for full in pairing.full_shapes] != [math.prod(a), math.prod(b)]
    count, n, m = map(math.prod, (pairing.shape, pairing.rows, pairing.columns))
    first_quantity = IOU if options.quantity >= GIOU else options.quantity
    m = 0 if n == m == 1 else m
    pairs = Pairs(count, n, m, pairing.a.layout, pairing.b.layout, first_quantity)
    passes = _passes(pairing, pairs, target) if count else ()
    return Plan(pairing, options.quantity, precision, pairing.shape, repeats, pairs, passes, {})


def _passes(pairing: Pairing, pairs: Pairs, target: Target) -> tuple[_Pass, ...]:
    family, lanes, teams = family_of(pairing.a, pairing.b), value_on(target, LANES), _TEAMS[target]
    count, n, m = pairs.total, pairs.n, pairs.m
    if m == 0:
        cost_ns = lanes * (family.cost_ns + _READING_NS)
        main = _Pass(aligned_kernel(family), (-(-count // lanes),), lanes, cost_ns)
    else:
        width, batches = value_on(target, tile_columns(family)), count // (n * m)
        across = -(-m // width)
        rows = max(1, min(batches * n * across // teams, n, value_on(target, TILE_ROWS)))
        grid, cost_ns = (batches, -(-n // rows), across), rows * min(m, width) * family.cost_ns
        main = _Pass(pairwise_kernel(family), grid, rows, cost_ns)
    if kinds.CORNERS not in (pairing.a, pairing.b):
        return (main,)
    span = min(MAX_SPAN, max(1, count // teams // lanes) * lanes)
    spans = (-(-count // span),)
    if target == "cuda" and count <= _FEW_PAIRS:
        return main, _Pass(finish_both, spans, span, span * _HULL_NS)
    near = _Pass(finish_near_cuboids, spans, span, span * _NEAR_CUBOID_NS, NEAR_CUBOIDS)
    return main, near, _Pass(finish_hulls, spans, span, span * _HULL_NS, DEFERRED)


@lru_cache(maxsize=4096)
def _sweep(pairing: Pairing, quantity: int, target: Target, side: int) -> tuple[Shape, Sweep]:
    """Lay out a kernel whose lanes take the boxes of `a` (side 0) or of `b` (side 1)."""
    batches, sizes = math.prod(pairing.batch), (math.prod(pairing.rows), math.prod(pairing.columns))
    layouts, strides, other = (pairing.a.layout, pairing.b.layout), (sizes[1], 1), 1 - side
    n, m = sizes[side], sizes[other]
    if n == m == 1:
        batches, n, m = 1, batches, 0
    teams = -(-n // value_on(target, LANES))
    length = max(1, min(m, batches * teams * m // _TEAMS[target]))
    sweep = Sweep(
        n, m, length, strides[side], strides[other], layouts[side], layouts[other], quantity
    )
    return (batches, -(-m // length) or 1, teams), sweep


def _prepared(plan: Plan, place: Place, a: Array, b: Array) -> tuple[Array, Array]:
    if plan.repeats:
        xp, (full_a, full_b) = namespace(a), plan.pairing.full_shapes
        a, b = xp.broadcast_to(a, full_a), xp.broadcast_to(b, full_b)
    return place.contiguous(a, plan.precision), place.contiguous(b, plan.precision)


def forward(plan: Plan, place: Place, a: Array, b: Array) -> tuple[Array, Array]:
    """Return the result, and the IoU that it came from if it is a GIoU or a DIoU."""
    precision, out = plan.precision, place.empty(plan.shape, plan.precision)
    if not plan.passes:
        return out, out
    a, b = _prepared(plan, place, a, b)
    for kernel, grid, share, cost_ns, marker in plan.passes:
        # In main memory a look at the result is cheap, and often saves compiling a kernel.
        if marker is None or place.target == "cuda" or np.fmin.reduce(out, None) <= marker:
            if not (launch := plan.launches.get(key := (place, kernel))):
                launch = plan.launches[key] = kernel.on(place, precision, grid, cost_ns=cost_ns)
            launch(a, b, out, plan.pairs, share)
    if plan.quantity < GIOU:
        return out, out
    result = place.empty(plan.shape, precision)
    grid, sweep = _sweep(plan.pairing, plan.quantity, place.target, 1)
    launch = penalise.on(place, precision, grid, cost_ns=sweep.chunk_length * _PENALTY_NS)
    launch(b, a, out, result, sweep)
    return result, out


def backward(
    plan: Plan,
    place: Place,
    side: int,
    a: Array,
    b: Array,
    upstream: Array,
    result: Array,
    iou: Array,
) -> Array:
    """Return the gradient by `a` (side 0) or `b` (side 1), in its shape after broadcasting."""
    full, kind = plan.pairing.full_shapes[side], (plan.pairing.a, plan.pairing.b)[side]
    family = CUBOIDS if kind.dimension == 3 else QUADRILATERALS
    grid, sweep = _sweep(plan.pairing, plan.quantity, place.target, side)
    chunks, pair, precision = grid[1], _prepared(plan, place, a, b), plan.precision
    out = place.empty((chunks, *full) if chunks > 1 else full, precision)
    result, iou = place.contiguous(result, precision), place.contiguous(iou, precision)
    # The gradient of a sum or a mean is one number, which is repeated without a copy.
    held, strides, _ = place.layout(own := place.view(upstream))
    if held == precision and not any(strides):
        known = Forward(cast(Reals, Strided(own, place.address(own))), 0, result, iou)
    else:
        known = Forward(place.contiguous(upstream, precision), 1, result, iou)
    cost_ns = 64 * family.cost_ns * sweep.chunk_length  # four times the overlap, for 16 lanes
    launch = gradient_kernel(family).on(place, precision, grid, cost_ns=cost_ns)
    launch(pair[side], pair[1 - side], known, out, math.prod(kind.tail), math.prod(full), sweep)
    return out.sum(0) if chunks > 1 else out
