"""The drop-in functions, against the libraries themselves where they are installed."""

import numpy as np
import pytest

from trihedron.dropin import pytorch3d, torchvision

import workloads
from families import exact_iou

torch = pytest.importorskip("torch")


def torchvision_boxes(fmt, seed):
    ops = pytest.importorskip("torchvision.ops")
    b = torch.tensor(workloads.rects(40, 200, seed))
    b[:, 4] *= 180 / np.pi
    if fmt in ("xyxy", "xywh", "cxcywh"):
        return ops.box_convert(b[:, :4], "cxcywh", fmt)
    pytest.importorskip("torchvision", minversion="0.29")
    return ops.box_convert(b, "cxcywhr", fmt)


@pytest.mark.parametrize("fmt", ["xyxy", "xywh", "cxcywh", "cxcywhr", "xywhr", "xyxyxyxy"])
def test_torchvision_formats(device, fmt):
    a, b = torchvision_boxes(fmt, 0), torchvision_boxes(fmt, 1)
    expected = pytest.importorskip("torchvision.ops").box_iou(a, b, fmt)
    a, b = a.to(device.name), b.to(device.name)
    torch.testing.assert_close(torchvision.box_iou(a, b, fmt).cpu(), expected, atol=1e-5, rtol=0)
    assert torchvision.box_iou(a[:0], b, fmt).shape == (0, 40)
    assert torchvision.box_iou(a.view(4, 10, -1), b.view(4, 10, -1), fmt=fmt).shape == (4, 10, 10)
    assert torchvision.box_iou(a.double(), b.double(), fmt).dtype == torch.float64
    assert torchvision.box_iou(a.long(), b.long(), fmt).dtype == torch.float32


def test_torchvision_turns_in_degrees_are_exact(device, dtype):
    turns = [[5, 5, 1, 1000, 30 + 180 * k] for k in (0, 1, -3, 2002)] + [[5, 5, 1000, 1, 120]]
    b = device.tensor(np.array(turns, dtype))
    assert (torchvision.box_iou(b, b, "cxcywhr") > 1 - 1e-6).all()


def test_torchvision_errors_and_inverted_boxes():
    with pytest.raises(ValueError, match=r"boxes2 must have shape \(\.\.\., N, 4\), got \(2, 5\)"):
        torchvision.box_iou(torch.ones(2, 4), torch.ones(2, 5))
    with pytest.raises(ValueError, match="fmt must be one of"):
        torchvision.box_iou(torch.ones(2, 4), torch.ones(2, 4), "yolo")
    inverted = torch.tensor([[2.0, 2, 0, 0]])
    assert torchvision.box_iou(inverted, inverted).isnan()


def test_box3d_overlap(device):
    a, b = workloads.cuboids(3, 1, 0), workloads.cuboids(2, 1, 1)
    volume, iou = map(device.get, pytorch3d.box3d_overlap(device.tensor(a), device.tensor(b)))
    truth = exact_iou(a.repeat(2, 0), np.tile(b, (3, 1, 1))).reshape(3, 2)
    sizes = [abs(np.linalg.det(x[:, [1, 3, 4]] - x[:, :1])) for x in (a, b)]
    np.testing.assert_allclose(iou, truth, atol=1e-5)
    np.testing.assert_allclose(volume / (sizes[0][:, None] + sizes[1] - volume), truth, atol=1e-5)
    assert pytorch3d.box3d_overlap(device.tensor(a[:0]), device.tensor(b))[0].shape == (0, 2)
