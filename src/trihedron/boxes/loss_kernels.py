"""Kernels for training: the GIoU and DIoU penalties, and the gradient of every quantity.

In both, a team's lanes take neighbouring boxes of one set and walk through their partners in the
other. Sums are made in a fixed order, so gradients repeat to the bit.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from ..geometry.bounds import touch
from ..runtime.kernel import Kernel, kernel
from ..runtime.lang import (
    LANES,
    ROUNDING,
    Reals,
    any_lane,
    broadcast,
    lane,
    select,
    store_if,
    team_reals,
)
from .shapes.common import GIOU, INTERSECTION, NAN, Family
from .shapes.enclosure import enclosure_gradient, is_flat, penalised, read_frame
from .shapes.gradients import Source, Weights, area_gradient, volume_gradient

_MOST_NUMBERS = 24
"""The numbers in a box of eight corners."""


class Sweep(NamedTuple):
    """`n` boxes, each with `m` partners in chunks. With `m == 0`, box k has the one partner k.

    The strides lead from one box's or one partner's result to the next one's.
    """

    n: int
    m: int
    chunk_length: int
    own_stride: int
    partner_stride: int
    layout: int
    partner_layout: int
    quantity: int


class Forward(NamedTuple):
    """For each pair: the loss's derivative by its result, that result, and its IoU.

    A `step` of 0 gives all pairs the first derivative.
    """

    upstream: Reals
    step: int
    result: Reals
    iou: Reals


class _Walk(NamedTuple):
    """Each lane's box and first partner, that pair's place in the result, and their number."""

    own: int
    partner: int
    cell: int
    steps: int
    inside: bool


def _walk(batch: int, chunk: int, team: int, sweep: Sweep) -> _Walk:
    n, m, chunk_length = sweep.n, sweep.m, sweep.chunk_length
    place = team * LANES + lane()
    own = min(place, n - 1)
    if m == 0:
        return _Walk(own, own, own, 1, place < n)
    first = chunk * chunk_length
    cell = batch * n * m + (own * sweep.own_stride + first * sweep.partner_stride)
    steps = min(chunk_length, m - first)
    return _Walk(batch * n + own, broadcast(batch * m + first), cell, steps, place < n)


@kernel(rank=3, team=True)
def penalise(
    batch: int,
    chunk: int,
    team: int,
    boxes: Reals,
    partners: Reals,
    iou: Reals,
    out: Reals,
    sweep: Sweep,
) -> None:
    """Write the GIoU or the DIoU that follows from each IoU."""
    walk, flat = _walk(batch, chunk, team, sweep), is_flat(sweep.layout)
    own = read_frame(boxes, walk.own, sweep.layout)
    for k in range(walk.steps):
        cell = walk.cell + k * sweep.partner_stride
        other = read_frame(partners, walk.partner + k, sweep.partner_layout)
        store_if(walk.inside, out, cell, penalised(own, other, iou[cell], flat, sweep.quantity))


@cache
def gradient_kernel(family: Family[Any]) -> Kernel[[Reals, Reals, Forward, Reals, int, int, Sweep]]:
    """Return the kernel that sums one set's gradient over a chunk of its partners.

    `family` is the general one of its dimension: quadrilaterals or cuboids.
    """
    read, solid = family.read, family.solid
    add_gradient: Callable[..., None] = volume_gradient if solid else area_gradient

    @kernel(rank=3, team=True)
    def gradient(
        batch: int,
        chunk: int,
        team: int,
        boxes: Reals,
        partners: Reals,
        forward: Forward,
        out: Reals,
        numbers: int,
        chunk_stride: int,
        sweep: Sweep,
    ) -> None:
        """Write the gradient by each lane's box, summed over one chunk of its partners."""
        walk, quantity = _walk(batch, chunk, team, sweep), sweep.quantity
        layout, partner_layout = sweep.layout, sweep.partner_layout
        sums, source = team_reals(_MOST_NUMBERS * LANES), Source(walk.own, layout)
        for number in range(numbers):
            sums[number * LANES + lane()] = 0.0
        own, bounds = read(boxes, walk.own, layout)
        poison = broadcast(0.0)
        for k in range(walk.steps):
            cell = walk.cell + k * sweep.partner_stride
            weight = forward.upstream[cell * forward.step]
            if not any_lane(weight != 0.0):
                continue
            value, q = forward.result[cell], forward.iou[cell]
            poison = select((weight != 0.0) & (value != value), NAN, poison)
            # Boxes that coincide to within rounding are at a maximum, where the gradient is 0.
            active = (weight != 0.0) & ((q < 1.0 - 32 * ROUNDING) | (quantity == INTERSECTION))
            if quantity >= GIOU:
                frame = read_frame(partners, walk.partner + k, partner_layout)
                per_union = 1.0 / (1.0 + q) if quantity == GIOU else broadcast(1.0)
                enclosure_gradient(boxes, source, frame, weight * per_union, quantity, active, sums)
                if quantity == GIOU:
                    weight *= 1.0 - ((value - q) + 1.0) * per_union
            other, other_bounds = read(partners, walk.partner + k, partner_layout)
            active &= (own.size > 0.0) & (other.size > 0.0) & touch(bounds, other_bounds, solid)
            if any_lane(active):
                weights = _weights(own.size, other.size, solid, weight, q, quantity)
                add_gradient(boxes, source, own, other, weights, active, sums)
        for number in range(numbers):
            cell = chunk * chunk_stride + (walk.own * numbers + number)
            store_if(walk.inside, out, cell, sums[number * LANES + lane()] + poison)

    return gradient


def _measure(size: float, solid: bool) -> float:
    """Return the area or volume for a shape's `size`."""
    square = size * size
    return square * square if solid else square


def _weights(
    size: float, other_size: float, solid: bool, upstream: float, iou: float, quantity: int
) -> Weights:
    if quantity == INTERSECTION:
        return Weights(upstream * _measure(size, solid), broadcast(0.0))
    # IoU = shared / union, and the union is (own + other) / (1 + IoU).
    own_over_union = (1.0 + iou) / (1.0 + _measure(other_size / size, solid))
    return Weights(upstream * own_over_union * (1.0 + iou), -upstream * own_over_union * iou)
