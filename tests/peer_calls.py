"""Calls whose results in other libraries are recorded in `peer_results.json`.

Run this file with a Python that has one of those libraries to record its results again.
"""

import importlib
import json
import sys
from pathlib import Path

import numpy as np
import torch

RESULTS = Path(__file__).with_name("peer_results.json")
MODULES = {"detectron2": "detectron2.layers", "mmcv": "mmcv.ops", "pytorch3d": "pytorch3d.ops"}


def calls(workloads):
    """Map a label to a library, one of its functions, and the arguments."""
    a, b = workloads.rects(6, 100, 0), workloads.rects(6, 100, 1)
    found, scores = workloads.detections(120, 2)
    degrees, classes = np.float32([1, 1, 1, 1, 180 / np.pi]), np.arange(120) % 3
    x, y, w, h, t = np.stack([a, b]).transpose(2, 0, 1)[..., None]
    u, v = w * [-0.5, 0.5, 0.5, -0.5], h * [-0.5, -0.5, 0.5, 0.5]
    corners = np.stack([x + u * np.cos(t) - v * np.sin(t), y + u * np.sin(t) + v * np.cos(t)], -1)
    quads = corners.reshape(2, 6, 8).astype("float32")
    solids = np.float32([[[1, 2, 0, 4, 2, 2, 0], [2, 2, 1, 3, 3, 1, 0.7]]])
    grid = np.mgrid[-1:4, 0:4, 0:3].reshape(3, -1).T[None].astype("float32")
    cuboids = workloads.cuboids(3, 1, 0), workloads.cuboids(4, 1, 1)
    return {
        "iou": ("detectron2", "pairwise_iou_rotated", a * degrees, b * degrees),
        "nms": ("detectron2", "nms_rotated", found * degrees, scores, 0.6),
        "batched nms": ("detectron2", "batched_nms_rotated", found * degrees, scores, classes, 0.6),
        "rotated": ("mmcv", "box_iou_rotated", a, b),
        "rotated iof": ("mmcv", "box_iou_rotated", a, b, "iof"),
        "rotated anticlockwise": ("mmcv", "box_iou_rotated", a, b, "iou", True, False),
        "quadri": ("mmcv", "box_iou_quadri", *quads),
        "quadri iof": ("mmcv", "box_iou_quadri", *quads, "iof", True),
        "rotated nms": ("mmcv", "nms_rotated", found, scores, 0.5),
        "anticlockwise nms": ("mmcv", "nms_rotated", found, scores, 0.5, None, False),
        "points": ("mmcv", "points_in_boxes_cpu", grid, solids),
        "cuboids": ("pytorch3d", "box3d_overlap", *cuboids),
    }


def run(function, arguments, device="cpu"):
    """Call a function on tensors, and return each result's type and values."""
    result = function(
        *(torch.tensor(x, device=device) if isinstance(x, np.ndarray) else x for x in arguments)
    )
    parts = result if isinstance(result, tuple) else (result,)
    return [[str(part.dtype), part.cpu().numpy().astype(float).round(6).tolist()] for part in parts]


if __name__ == "__main__":
    sys.path.append(str(RESULTS.parent.parent / "benchmarks"))
    recorded = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for label, (library, name, *arguments) in calls(importlib.import_module("workloads")).items():
        if importlib.util.find_spec(library):
            module = "detectron2.layers.rotated_boxes" if label == "iou" else MODULES[library]
            recorded[label] = run(getattr(importlib.import_module(module), name), arguments)
    lines = [
        f"{json.dumps(label)}: {json.dumps(value)}" for label, value in sorted(recorded.items())
    ]
    RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
