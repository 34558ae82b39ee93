"""The box functions as PyTorch operators. Importing this module registers them."""

from typing import Any, cast

import torch
from torch import Tensor

from ..runtime.arrays import Place, locate_both, precision_of, records_operators
from ..runtime.torch_library import (
    define_gradient,
    define_operator,
    unknown_count,
    without_autograd,
)
from . import containment, fitting, pair_launches, pair_search, suppression
from .kinds import QuaternionOrder
from .pair_launches import Options, Plan, checked_pairing, plan_for
from .shapes.common import GIOU, IOU

_OPTIONS = "SymInt quantity, bool aligned, str? quaternion, bool degrees"
"""The fields of `Options`, as an operator's schema spells them."""


def _result_type(*arrays: Tensor) -> torch.dtype:
    return cast(torch.dtype, getattr(torch, max(precision_of("boxes", x.dtype) for x in arrays)))


def _tensors(a: Any, b: Any) -> tuple[Tensor, Tensor]:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return a, b
    return locate_both(("a", "b"), a, b)[1:]


def compare(a: Any, b: Any, options: Options) -> Tensor:
    """Report a quantity for pairs of boxes, with gradients."""
    a, b = _tensors(a, b)
    if records_operators(a, b):
        return cast(Tensor, compare_operator(a, b, *options)[0])
    return cast(Tensor, _EagerCompare.apply(a, b, options))


def _forward(a: Tensor, b: Tensor, *fields: Any) -> tuple[Tensor, Tensor]:
    """Return the result and, for GIoU and DIoU, the IoU that their gradients need."""
    place, a, b = locate_both(("a", "b"), a, b)
    plan = plan_for(a.shape, b.shape, a.dtype, b.dtype, place.target, Options(*fields))
    result, iou = pair_launches.forward(plan, place, a, b)
    result = place.export(result)
    return result, place.export(iou) if plan.quantity >= GIOU else result.new_empty(0)


def _fake_forward(a: Tensor, b: Tensor, *fields: Any) -> tuple[Tensor, Tensor]:
    options = Options(*fields)
    result = a.new_empty(checked_pairing(a.shape, b.shape, options).shape, dtype=_result_type(a, b))
    return result, result.new_empty(result.shape if options.quantity >= GIOU else 0)


def _backward(
    side: int, a: Tensor, b: Tensor, upstream: Tensor, result: Tensor, iou: Tensor, *fields: Any
) -> Tensor:
    place, a, b = locate_both(("a", "b"), a, b)
    plan = plan_for(a.shape, b.shape, a.dtype, b.dtype, place.target, Options(*fields))
    return _gradient(plan, place, side, a, b, upstream, result, iou)


def _gradient(
    plan: Plan,
    place: Place,
    side: int,
    a: Tensor,
    b: Tensor,
    upstream: Tensor,
    result: Tensor,
    iou: Tensor,
) -> Tensor:
    own, iou = (a, b)[side], iou if plan.quantity >= GIOU else result
    if not plan.passes:
        return own.new_zeros(own.shape)
    found: Tensor = place.export(
        pair_launches.backward(plan, place, side, a, b, upstream, result, iou)
    )
    found = found if found.shape == own.shape else found.sum_to_size(own.shape)
    return found if found.dtype is own.dtype else found.to(own.dtype)


compare_operator = define_operator(
    f"compare(Tensor a, Tensor b, {_OPTIONS}) -> (Tensor, Tensor)", _forward, _fake_forward
)
gradient_operator = define_operator(
    "compare_backward(SymInt side, Tensor a, Tensor b, Tensor upstream, Tensor result, "
    f"Tensor iou, {_OPTIONS}) -> Tensor",
    _backward,
    lambda side, a, b, *rest: a.new_empty(a.shape) if side == 0 else b.new_empty(b.shape),
)


def _gradients(ctx: Any, upstream: Tensor) -> list[Tensor | None]:
    a, b, result, iou = ctx.saved_tensors
    return [
        gradient_operator(side, a, b, upstream, result, iou, *ctx.options) if needed else None
        for side, needed in enumerate(ctx.needs_input_grad[:2])
    ]


class _Compare(torch.autograd.Function):
    """The gradient of `compare_operator`."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, *fields: Any) -> tuple[Tensor, Tensor]:
        result, iou = without_autograd(compare_operator, a, b, *fields)
        ctx.options = fields
        ctx.save_for_backward(a, b, result, iou)
        ctx.mark_non_differentiable(iou)
        return result, iou

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return (*_gradients(ctx, upstream), *[None] * len(ctx.options))


class _EagerCompare(torch.autograd.Function):
    """The same as `compare_operator`, without the dispatcher's time, for plain eager calls."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, options: Options) -> Tensor:
        place, a, b = locate_both(("a", "b"), a, b)
        plan = plan_for(a.shape, b.shape, a.dtype, b.dtype, place.target, options)
        result, iou = map(place.export, pair_launches.forward(plan, place, a, b))
        ctx.options, ctx.plan, ctx.place = options, plan, place
        ctx.save_for_backward(a, b, result, iou)
        return cast(Tensor, result)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled() or records_operators(upstream, upstream):
            return (*_gradients(ctx, upstream), None)
        (a, b, result, iou), (by_a, by_b, _) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _gradient(ctx.plan, ctx.place, 0, a, b, upstream, result, iou) if by_a else None,
            _gradient(ctx.plan, ctx.place, 1, a, b, upstream, result, iou) if by_b else None,
            None,
        )


class _Gradient(torch.autograd.Function):
    """Makes a second derivative raise, where PyTorch would otherwise take it to be 0."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        return cast(Tensor, without_autograd(gradient_operator, *arguments))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> None:
        raise RuntimeError("cannot differentiate twice through the overlap of boxes")


define_gradient(compare_operator, _Compare)
define_gradient(gradient_operator, _Gradient)

nms = define_operator(
    "nms(Tensor b, Tensor scores, float threshold, Tensor? groups, str? quaternion) -> Tensor",
    suppression.suppress,
    lambda b, *rest: b.new_empty(unknown_count(), dtype=torch.int64),
)


def overlaps(
    a: Any, b: Any, min_iou: float, groups_a: Any, groups_b: Any, quaternion: QuaternionOrder
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the overlapping pairs, and their IoU with its gradient."""
    a, b = _tensors(a, b)
    find = overlaps_operator if records_operators(a, b) else pair_search.find_pairs
    i, j, iou = find(a.detach(), b.detach(), min_iou, groups_a, groups_b, quaternion)
    if torch.is_grad_enabled() and (a.requires_grad or b.requires_grad):
        iou = compare(a[i], b[j], Options(IOU, True, quaternion))
    return i, j, iou


def _fake_overlaps(a: Tensor, b: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    count = unknown_count()
    i, j = a.new_empty(count, dtype=torch.int64), a.new_empty(count, dtype=torch.int64)
    return i, j, a.new_empty(count, dtype=_result_type(a, b))


overlaps_operator = define_operator(
    "overlaps(Tensor a, Tensor b, float min_iou, Tensor? groups_a, Tensor? groups_b, "
    "str? quaternion) -> (Tensor, Tensor, Tensor)",
    pair_search.find_pairs,
    _fake_overlaps,
)


def _fake_contains(b: Tensor, points: Tensor, order: QuaternionOrder, every_box: bool) -> Tensor:
    lookup = containment.lookup_of(b.shape, points.shape, order)
    if every_box:
        return b.new_empty((*lookup.batch, *lookup.points, *lookup.boxes), dtype=torch.int32)
    return b.new_empty((*lookup.batch, *lookup.points), dtype=torch.int64)


contains = define_operator(
    "contains(Tensor b, Tensor points, str? quaternion, bool every_box) -> Tensor",
    containment.find_containing,
    _fake_contains,
)


def _fake_fit(points: Tensor, order: QuaternionOrder) -> Tensor:
    tail = fitting.fitted_kind(points.shape, order).tail
    return points.new_empty((*points.shape[:-2], *tail), dtype=_result_type(points))


fit = define_operator("fit(Tensor points, str? quaternion) -> Tensor", fitting.fit_boxes, _fake_fit)
