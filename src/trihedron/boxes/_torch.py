"""The box functions as PyTorch operators. Importing this module registers them."""

from typing import Any, cast

import torch
from torch import Tensor

from ..runtime.arrays import locate_both, precision_of, records_operators
from . import containment, fitting, pair_launches, pair_search, suppression
from .kinds import QuaternionOrder
from .pair_launches import Options, checked_pairing, plan_for
from .shapes.common import GIOU, IOU


def _order(quaternion: str | None) -> QuaternionOrder:
    return cast(QuaternionOrder, quaternion)


def _result_type(*arrays: Tensor) -> torch.dtype:
    return cast(torch.dtype, getattr(torch, max(precision_of("boxes", x.dtype) for x in arrays)))


def _tensors(names: tuple[str, str], a: Any, b: Any) -> tuple[Tensor, Tensor]:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return a, b
    return locate_both(names, a, b)[1:]


def compare(a: Any, b: Any, options: Options) -> Tensor:
    """Report a quantity for pairs of boxes, with gradients."""
    a, b = _tensors(("a", "b"), a, b)
    if records_operators(a, b):
        return cast(Tensor, compare_operator(a, b, *options)[0])
    return cast(Tensor, _Compare.apply(a, b, options))


def _forward(
    a: Tensor, b: Tensor, quantity: int, aligned: bool, quaternion: str | None, degrees: bool
) -> tuple[Tensor, Tensor]:
    """Return the result and, for GIoU and DIoU, the IoU that their gradients need."""
    place, a, b = locate_both(("a", "b"), a, b)
    options = Options(quantity, aligned, _order(quaternion), degrees)
    result, iou = pair_launches.forward(
        plan_for(a.shape, b.shape, a.dtype, b.dtype, place.target, options), place, a, b
    )
    result = place.give(result)
    return result, place.give(iou) if quantity >= GIOU else result.new_empty(0)


def _backward(
    side: int,
    a: Tensor,
    b: Tensor,
    upstream: Tensor,
    result: Tensor,
    iou: Tensor,
    quantity: int,
    aligned: bool,
    quaternion: str | None,
    degrees: bool,
) -> Tensor:
    place, a, b = locate_both(("a", "b"), a, b)
    options = Options(quantity, aligned, _order(quaternion), degrees)
    plan, own = plan_for(a.shape, b.shape, a.dtype, b.dtype, place.target, options), (a, b)[side]
    if not result.numel():
        return cast(Tensor, own.new_zeros(own.shape))
    gradient = pair_launches.backward(
        plan, place, side, a, b, upstream, result, iou if quantity >= GIOU else result
    )
    return cast(Tensor, place.give(gradient).sum_to_size(own.shape).to(own.dtype))


compare_operator = torch.library.custom_op("trihedron::compare", _forward, mutates_args=())
gradient_operator = torch.library.custom_op(
    "trihedron::compare_backward", _backward, mutates_args=()
)


@compare_operator.register_fake
def _(
    a: Tensor, b: Tensor, quantity: int, aligned: bool, quaternion: str | None, degrees: bool
) -> tuple[Tensor, Tensor]:
    shape = checked_pairing(
        a.shape, b.shape, Options(quantity, aligned, _order(quaternion), degrees)
    ).shape
    result = a.new_empty(shape, dtype=_result_type(a, b))
    return result, result.new_empty(shape if quantity >= GIOU else 0)


@gradient_operator.register_fake
def _(side: int, a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    return a.new_empty(a.shape) if side == 0 else b.new_empty(b.shape)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.options = inputs[2:]
    ctx.save_for_backward(*inputs[:2], *output)
    ctx.mark_non_differentiable(output[1])


def _gradients(ctx: Any, upstream: Tensor, function: Any) -> list[Tensor | None]:
    a, b, result, iou = ctx.saved_tensors
    return [
        function(side, a, b, upstream, result, iou, *ctx.options) if needed else None
        for side, needed in enumerate(ctx.needs_input_grad[:2])
    ]


compare_operator.register_autograd(
    lambda ctx, upstream, _: (
        *_gradients(ctx, upstream, gradient_operator),
        None,
        None,
        None,
        None,
    ),
    setup_context=_remember,
)


class _Compare(torch.autograd.Function):
    """The same as `compare_operator`, without the dispatcher's time, for plain eager calls."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, options: Options) -> Tensor:
        result, iou = _forward(a, b, *options)
        ctx.options = options
        ctx.save_for_backward(a, b, result, iou)
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        # The operator has no gradient of its own, so a second derivative raises and is not 0.
        traced = torch.is_grad_enabled() or records_operators(upstream, upstream)
        return (*_gradients(ctx, upstream, gradient_operator if traced else _backward), None)


@torch.library.custom_op("trihedron::nms", mutates_args=())
def nms(
    b: Tensor, scores: Tensor, threshold: float, groups: Tensor | None, quaternion: str | None
) -> Tensor:
    return cast(Tensor, suppression.suppress(b, scores, threshold, groups, _order(quaternion)))


@nms.register_fake
def _(b: Tensor, *rest: Any) -> Tensor:
    return b.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def overlaps(
    a: Any, b: Any, min_iou: float, groups_a: Any, groups_b: Any, quaternion: QuaternionOrder
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the overlapping pairs, and their IoU with its gradient."""
    a, b = _tensors(("a", "b"), a, b)
    find = overlaps_operator if records_operators(a, b) else pair_search.find_pairs
    i, j, iou = find(a.detach(), b.detach(), min_iou, groups_a, groups_b, quaternion)
    if torch.is_grad_enabled() and (a.requires_grad or b.requires_grad):
        iou = compare(a[i], b[j], Options(IOU, True, quaternion))
    return i, j, iou


@torch.library.custom_op("trihedron::overlaps", mutates_args=())
def overlaps_operator(
    a: Tensor,
    b: Tensor,
    min_iou: float,
    groups_a: Tensor | None,
    groups_b: Tensor | None,
    quaternion: str | None,
) -> tuple[Tensor, Tensor, Tensor]:
    return pair_search.find_pairs(a, b, min_iou, groups_a, groups_b, _order(quaternion))


@overlaps_operator.register_fake
def _(a: Tensor, b: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    count = torch.library.get_ctx().new_dynamic_size()
    i, j = a.new_empty(count, dtype=torch.int64), a.new_empty(count, dtype=torch.int64)
    return i, j, a.new_empty(count, dtype=_result_type(a, b))


@torch.library.custom_op("trihedron::contains", mutates_args=())
def contains(b: Tensor, points: Tensor, quaternion: str | None, every_box: bool) -> Tensor:
    return cast(Tensor, containment.locate_points(b, points, _order(quaternion), every_box))


@contains.register_fake
def _(b: Tensor, points: Tensor, quaternion: str | None, every_box: bool) -> Tensor:
    lookup = containment.lookup_of(b.shape, points.shape, _order(quaternion))
    if every_box:
        return b.new_empty((*lookup.batch, *lookup.points, *lookup.boxes), dtype=torch.int32)
    return b.new_empty((*lookup.batch, *lookup.points), dtype=torch.int64)


@torch.library.custom_op("trihedron::fit", mutates_args=())
def fit(points: Tensor, quaternion: str | None) -> Tensor:
    return cast(Tensor, fitting.fit_boxes(points, _order(quaternion)))


@fit.register_fake
def _(points: Tensor, quaternion: str | None) -> Tensor:
    tail = fitting.fitted_kind(points.shape, _order(quaternion)).tail
    return points.new_empty((*points.shape[:-2], *tail), dtype=_result_type(points))
