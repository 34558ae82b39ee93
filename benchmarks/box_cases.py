"""The box workloads."""

import math
from functools import partial

import numpy as np

import workloads
from case import Case


def ours(name, **options):
    def prepare(*arrays):
        from trihedron import boxes

        return partial(getattr(boxes, name), *arrays, **options)

    return prepare


def in_degrees(rectangles):
    turned = rectangles.clone()
    turned[:, 4] *= -180 / math.pi
    return turned


def torchvision_iou(a, b):
    from torchvision.ops import box_iou

    return partial(box_iou, in_degrees(a), in_degrees(b), fmt="cxcywhr")


def detectron2_iou(a, b):
    from detectron2.layers.rotated_boxes import pairwise_iou_rotated

    return partial(pairwise_iou_rotated, in_degrees(a), in_degrees(b))


def mmcv_iou(a, b, aligned=False):
    from mmcv.ops import box_iou_quadri, box_iou_rotated

    if a.ndim == 3:
        return partial(box_iou_quadri, a.flatten(1), b.flatten(1), aligned=aligned)
    return partial(box_iou_rotated, a, b, aligned=aligned)


def pytorch3d_iou(a, b):
    from pytorch3d.ops import box3d_overlap

    return partial(box3d_overlap, a, b, eps=1e-3)


def quadrilaterals(n, spread, seed):
    x, y, w, h, angle = workloads.rects(n, spread, seed).T[:, :, None]
    u, v = w * [-0.5, 0.5, 0.5, -0.5], h * [-0.5, -0.5, 0.5, 0.5]
    corners = [x + u * np.cos(angle) - v * np.sin(angle), y + u * np.sin(angle) + v * np.cos(angle)]
    return np.stack(corners, -1).round().astype(np.float32)


def uprights(n, spread, seed):
    rng = np.random.default_rng(seed)
    x, y, w, h, angle = workloads.rects(n, spread, seed).T
    z, height = rng.uniform(0, 16, n), rng.uniform(16, 64, n)
    return np.stack([x, y, z, w, h, height, angle], 1).astype(np.float32)


def rounded_cuboids(n, spread, seed):
    return workloads.cuboids(n, spread, seed).round(4)


def overlap_cases(device, seed):
    def pairwise(label, make, n, m, spread, peers):
        def inputs():
            return make(n, spread, seed), make(m, spread, seed + 1)

        return Case(f"iou, {n:,} x {m:,} {label}, spread {spread}", inputs, ours("iou"), peers)

    def aligned(label, make, n, spread, peers):
        def inputs():
            return make(n, spread, seed), make(n, spread, seed + 1)

        return Case(f"iou, {n:,} aligned {label}", inputs, ours("iou", aligned=True), peers)

    flat = {"torchvision": torchvision_iou, "Detectron2": detectron2_iou, "mmcv": mmcv_iou}
    solid = {"PyTorch3D": pytorch3d_iou}
    side, solid_side, sparse_side = (8192, 1024, 2048) if device == "cuda" else (1024, 256, 1024)
    for spread in (16, 1024):
        yield pairwise("rectangles", workloads.rects, side, side, spread, flat)
    yield pairwise("rectangles", workloads.rects, 200_000, 100, 1024, flat)
    yield pairwise("rectangles", workloads.rects, 100, 100, 1024, flat)
    for spread in (16, 1024):
        yield pairwise("quadrilaterals", quadrilaterals, side, side, spread, {"mmcv": mmcv_iou})
        yield pairwise("upright cuboids", uprights, side, side, spread, {})
    for label, make in (("cuboids", workloads.cuboids), ("rounded cuboids", rounded_cuboids)):
        yield pairwise(label, make, solid_side, solid_side, 1, solid)
        yield pairwise(label, make, sparse_side, sparse_side, 20, solid)
        yield pairwise(label, make, 100, 100, 20, solid)
    for n in (1000, 1_000_000):
        yield aligned(
            "rectangles", workloads.rects, n, 16, {"mmcv": partial(mmcv_iou, aligned=True)}
        )
        yield aligned("cuboids", workloads.cuboids, n, 1, {})


def detectron2_nms(b, scores):
    from detectron2.layers import nms_rotated

    return partial(nms_rotated, in_degrees(b), scores, 0.5)


def hard_detections(name, n, seed):
    b, scores = workloads.detections(n, seed)
    if name == "copies of one box":
        b[:] = b[0]
    elif name.startswith("in a chain"):
        b[:], scores = [0, 0, 4, 4, 0], -np.arange(n, dtype=np.float32)
        b[:, 0] = np.arange(n) * (0.5 if name.endswith("two") else 1)
    else:
        b[scores.argmax(), 2:4] = 3 * b[:, :2].max()
    return b, scores


def search_cases(device, seed):
    nms = ours("nms", threshold=0.5)
    for n in (500, 2000, 20_000, 100_000, 1_000_000):
        peers = {"Detectron2": detectron2_nms} if n <= 20_000 else {}
        yield Case(f"nms, {n:,} detections", partial(workloads.detections, n, seed), nms, peers)
    for name in (
        "copies of one box",
        "in a chain",
        "in a chain that skips two",
        "with one huge box",
    ):
        yield Case(f"nms, 100,000 {name}", partial(hard_detections, name, 100_000, seed), nms, {})

    def scattered(n):
        return [workloads.rects(n, 100 * n**0.5, seed + k) for k in range(2)]

    def scene(n, m):
        extent = np.float32([100 * m**0.5, 100 * m**0.5, 50])
        points = np.random.default_rng(seed).random((n, 3), np.float32) * extent
        return uprights(m, extent[0], seed), points

    def clusters(*shape):
        return [np.random.default_rng(seed).normal(size=shape).astype(np.float32)]

    for n in (1000, 1_000_000):
        yield Case(
            f"overlaps, {n:,} x {n:,} rectangles", partial(scattered, n), ours("overlaps"), {}
        )
    for n, m in ((20_000, 30), (1_000_000, 1000)):
        name = f"contains, {n:,} points in {m:,} boxes"
        yield Case(
            name, partial(scene, n, m), ours("contains"), {"mmcv": mmcv_contains} if m < 99 else {}
        )
    for label, order in (("upright", None), ("free", "wxyz")):
        fit = ours("fit", quaternion=order)
        yield Case(f"fit, {label}, 100 sets of 100 points", partial(clusters, 100, 100, 3), fit, {})
        yield Case(f"fit, {label}, 1,000,000 points", partial(clusters, 1_000_000, 3), fit, {})


def mmcv_contains(b, points):
    from mmcv.ops import points_in_boxes_cpu, points_in_boxes_part

    return partial(
        points_in_boxes_part if b.is_cuda else points_in_boxes_cpu, points[None], b[None]
    )


def training_step(name):
    def prepare(a, b):
        import torch

        forward, ones = ours(name, aligned=True)(a.requires_grad_(), b), a.new_ones(len(a))
        return lambda: torch.autograd.grad(forward(), a, ones)

    return prepare


def plain_step(a, b):
    """Return the least that PyTorch itself spends on a loss and its gradient."""
    import torch

    a.requires_grad_()
    return lambda: torch.autograd.grad((a * b).sum(), a)


def loss_step(a, b):
    import torch

    forward = ours("iou", aligned=True)(a.requires_grad_(), b)
    return lambda: torch.autograd.grad(forward().sum(), a)


def training_cases(device, seed):
    def inputs(make, n):
        return make(n, 16, seed), make(n, 16, seed + 1)

    pairs, peer = partial(inputs, workloads.rects, 200), {"(a * b).sum()": plain_step}
    yield Case("iou loss and its gradient, 200 pairs", pairs, loss_step, peer, needs_torch=True)
    for label, make in (("rectangles", workloads.rects), ("upright cuboids", uprights)):
        for name in ("iou", "giou"):
            for n in (1000, 1_000_000):
                title = f"{name} forward and backward, {n:,} aligned {label}"
                yield Case(
                    title, partial(inputs, make, n), training_step(name), {}, needs_torch=True
                )


def cases(device, seed):
    for group in (overlap_cases, search_cases, training_cases):
        yield from group(device, seed)
