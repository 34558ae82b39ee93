"""The box workloads. Each contender takes the inputs and returns the call to time."""

import math
from functools import partial
from typing import Callable, NamedTuple  # noqa: UP035

import numpy as np

import workloads


class Case(NamedTuple):
    name: str
    inputs: Callable
    ours: Callable
    peers: dict
    needs_torch: bool = False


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


def cases(device, seed):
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
