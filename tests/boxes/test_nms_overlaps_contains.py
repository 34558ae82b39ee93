"""`nms`, `overlaps` and `contains` against brute force, and `fit`."""

import tracemalloc

import numpy as np
import pytest

from trihedron import boxes
from trihedron.boxes.box_tree import build_tree
from trihedron.boxes.kinds import RECTANGLE
from trihedron.boxes.pairing import RECTANGLES
from trihedron.boxes.suppression import follow_chains
from trihedron.runtime.arrays import locate

import oracle
import workloads
from families import KINDS, exact_corners, is_flat, pairs, scattered


def nms(device, b, scores, threshold, groups=None, **options):
    groups = None if groups is None else device.put(groups)
    return device.call(
        boxes.nms, b, scores, threshold=threshold, groups=groups, quaternion="wxyz", **options
    ).tolist()


def greedy(device, b, scores, threshold, groups=None):
    iou = device.call(boxes.iou, b, b, quaternion="wxyz")
    alive, kept = ~np.isnan(iou.diagonal()) & (scores == scores), []
    for i in sorted(np.flatnonzero(alive), key=lambda i: (-scores[i].item(), i)):
        if alive[i]:
            kept.append(i)
            alive &= ~((iou[i] > threshold) & (groups is None or groups == groups[i]))
    return kept


def spoil(b):
    """Add what real predictions hold: repeats, padding, NaN, a stray and a giant."""
    b[10:20], b[20:25], b[25, 0] = b[0], 0, np.nan
    b[26, ..., 0] += 1e20
    b[27] *= 40 if b.ndim == 3 else np.where(np.arange(b.shape[1]) < 4, 40, 1)
    return b


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("count", "spread"), [(1, 0), (33, 0), (700, 5), (3500, 60)])
def test_nms_is_greedy_over_iou(device, kind, count, spread):
    rng = np.random.default_rng(count)
    b, scores = scattered(kind, count, spread), rng.integers(-50, 50, count).astype("float32")
    if count > 30:
        b, scores[28:33] = spoil(b), [np.nan, -np.nan, np.inf, -0.0, 0.0]
    groups = rng.choice([-(2**62), 0, 7, 2**40 + 7], count)
    for threshold, labels in ((0.0, None), (0.1, None), (0.2, groups), (1.0, None)):
        assert nms(device, b, scores, threshold, labels) == greedy(
            device, b, scores, threshold, labels
        )


def test_nms_at_thresholds_that_are_exact_values_of_the_iou(device, dtype):
    b, scores = workloads.detections(400, 0)
    b = b.astype(dtype)
    values = device.call(boxes.iou, b, b)[scores.argmax()]
    for threshold in values[values > 0][:8]:
        for limit in (threshold, np.nextafter(threshold, -np.ones_like(threshold))):
            assert nms(device, b, scores, float(limit)) == greedy(device, b, scores, limit)


@pytest.mark.parametrize("kind", ["float16", "float64", "int64", "uint8"])
def test_scores_of_any_type_keep_their_order(device, kind):
    scores = np.array([1, 3, 0, 3, 2], kind) + np.array(
        {"int64": 2**60, "float64": 2**50}.get(kind, 0), kind
    )
    b = np.float32([[9 * k, 0, 1, 1, 0] for k in range(5)])
    assert nms(device, b, scores, 0.5) == [1, 3, 4, 0, 2]
    assert nms(device, b, scores, 0.5, max_keep=2) == [1, 3]


def test_nms_looks_at_height(device):
    stacked, scores = np.float32([[0, 0, z, 4, 2, 1, 0] for z in (0, 3)]), np.float32([2, 1])
    assert nms(device, stacked, scores, 0.5) == [0, 1]
    assert nms(device, boxes.footprint(stacked), scores, 0.5) == [0]


@pytest.mark.parametrize(("shift", "period"), [(0, 100_000), (1, 2), (0.5, 3), (1 / 32, 43)])
def test_copies_and_chains(device, shift, period):
    b = np.tile(np.float64([0, 0, 4, 4, 0]), (100_000, 1))
    b[:, 0] = shift * np.arange(100_000)
    assert nms(device, b, -np.arange(100_000), 0.5) == list(range(0, 100_000, period))


@pytest.mark.parametrize("count", [2, 16, 17, 31, 32, 255, 256, 257, 1025, 3072, 3073])
def test_short_lists_of_every_size_follow_each_other(device, count):
    for seed in range(2):  # the second call finds the first's memory
        b, scores = (array[:count] for array in workloads.detections(max(count, 40), seed))
        assert nms(device, b, scores, 0.3) == greedy(device, b, scores, 0.3)


def test_the_host_finishes_what_a_stalled_launch_has_left(device):
    b, scores = workloads.detections(900, 0)
    ranked, groups = b[np.argsort(-scores)], np.arange(900) % 2
    place, given = locate("b", device.put(ranked))
    threshold = float(np.sort(device.call(boxes.iou, ranked[:1], ranked)[0])[-8])
    tree = build_tree(place, "float32", RECTANGLES, RECTANGLE, given, 900, device.put(groups), 0)
    flags = follow_chains(
        place, "float32", RECTANGLE, tree, threshold, place.full((900,), "int32", 1)
    )
    expected = greedy(device, ranked, -np.arange(900), threshold, groups)
    assert np.flatnonzero(device.get(flags)).tolist() == expected


def test_many_detections_give_one_answer_in_little_memory(device):
    b, scores = workloads.detections(300_000, 1)
    tracemalloc.start()
    kept = np.array(nms(device, b, scores, 0.5))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * len(b) + 60e6
    i, j, iou = map(device.get, boxes.overlaps(device.put(b[kept]), device.put(b), min_iou=0.4))
    beaten = j[(iou > 0.5) & (scores[kept[i]] > scores[j])]
    assert np.array_equal(np.setdiff1d(np.arange(len(b)), beaten), np.sort(kept))
    assert nms(device, b, scores, 0.5) == kept.tolist()


def test_nms_errors_and_empty_input(device):
    b, scores = np.ones((3, 5)), np.ones(3)
    assert nms(device, b[:0], scores[:0], 0.5) == []
    for arguments, error, message in [
        ((b, scores[:2], 0.5), ValueError, r"scores must have shape \(3,\)"),
        ((b[None], scores, 0.5), ValueError, r"b must have shape \(N, 5\)"),
        ((b, scores, 50), ValueError, "threshold must lie between 0 and 1, got 50"),
        ((b, scores, np.nan), ValueError, "threshold"),
        ((b, scores, 0.5, scores), TypeError, "groups must hold integers"),
    ]:
        with pytest.raises(error, match=message):
            nms(device, *arguments)


@pytest.mark.parametrize(
    "kinds",
    [(kind, kind) for kind in KINDS] + [("rectangle", "quadrilateral"), ("upright", "corners")],
    ids="-".join,
)
@pytest.mark.parametrize(("n", "m", "spread"), [(0, 40, 0), (40, 31, 0), (900, 1300, 40)])
def test_overlaps_lists_the_matrix(device, kinds, n, m, spread):
    a, b = scattered(kinds[0], n, spread), spoil(scattered(kinds[1], m, spread, seed=1))
    matrix = device.call(boxes.iou, a, b, quaternion="wxyz")
    groups = [np.arange(count) % 3 for count in (n, m)]
    limit = float(np.sort(matrix[matrix > 0])[-9]) if n else 0.5
    for options, wanted in [
        ({}, matrix > 0),
        ({"min_iou": limit}, matrix >= limit),
        (
            {"groups_a": device.put(groups[0]), "groups_b": device.put(groups[1])},
            (matrix > 0) & (groups[0][:, None] == groups[1]),
        ),
    ]:
        i, j, iou = map(
            device.get, boxes.overlaps(device.put(a), device.put(b), quaternion="wxyz", **options)
        )
        np.testing.assert_array_equal((i, j), np.nonzero(wanted))
        np.testing.assert_array_equal(iou, matrix[wanted])


def test_overlaps_with_far_more_pairs_than_boxes(device):
    a = workloads.rects(600, 16, 0)
    matrix = device.call(boxes.iou, a, a)
    np.testing.assert_array_equal(
        device.get(boxes.overlaps(device.put(a), device.put(a))[2]), matrix[matrix > 0]
    )


def depths(box, points):
    """Return how far inside a box's hull each point is, from the oracle's exact faces."""
    corners = oracle._exact(exact_corners(box))
    if len(corners) == 4:
        edges = oracle._edges(oracle._outline(corners))
        planes = [
            ((q[1] - p[1], p[0] - q[0]), (q[1] - p[1]) * p[0] + (p[0] - q[0]) * p[1])
            for p, q in edges
        ]
    else:
        planes = list(oracle._faces(corners))
    normals, levels = (np.array(part, float) for part in zip(*planes, strict=True))
    return ((levels - points @ normals.T) / np.linalg.norm(normals, axis=1)).min(1)


@pytest.mark.parametrize("kind", [*KINDS, "irregular"])
def test_contains_finds_the_first_box(device, dtype, kind):
    rng = np.random.default_rng(2)
    b = scattered("corners" if kind == "irregular" else kind, 70, 8, dtype)
    b += rng.normal(0, 0.4 * (kind in ("irregular", "quadrilateral")), b.shape)
    points = rng.uniform(-3, [11, 11, 3], (3000, 3))[:, : 2 if is_flat(kind) else 3].astype(dtype)
    depth = np.array([depths(box, points) for box in b])
    clear = (np.abs(depth) > 1e-5).all(0)
    expected = np.where((depth > 0).any(0), (depth > 0).argmax(0), -1)
    assert (expected >= 0).sum() > 100
    np.testing.assert_array_equal(
        device.call(boxes.contains, b, points, quaternion="wxyz")[clear], expected[clear]
    )


def test_contains_on_boundaries_and_with_bad_values(device):
    b = np.float32([[0, 0, 0, 0, 0, 0, 0], [np.nan, 0, 0, 9, 9, 9, 0], [0, 0, 0, 2, 4, 6, 0]])
    points = np.float32([[0, 0, 0], [1, -2, 3], [1.0000001, 0, 0], [np.nan, 0, 0], [0, np.inf, 0]])
    assert device.call(boxes.contains, b, points).tolist() == [2, 2, -1, -1, -1]
    assert device.call(boxes.contains, b[:0], points).tolist() == [-1] * 5
    assert device.call(boxes.contains, b, points[:0]).shape == (0,)
    for kind in ("corners", "quadrilateral"):
        corners = scattered(kind, 50, 0)
        assert not device.call(boxes.contains, corners[:, None], corners).any()
    with pytest.raises(ValueError, match=r"points must have shape \(\.\.\., N, 3\) for upright"):
        boxes.contains(b, points[:, :2])


def test_contains_with_batches(device):
    b = scattered("rectangle", 300, 9).reshape(3, 100, 5)
    points = np.random.default_rng(0).uniform(0, 9, (2, 3, 50, 2)).astype("float32")
    expected = np.array([[boxes.contains(b[j], points[i, j]) for j in range(3)] for i in range(2)])
    np.testing.assert_array_equal(device.call(boxes.contains, b, points), expected)
    np.testing.assert_array_equal(device.call(boxes.contains, b, points[0, 0])[0], expected[0, 0])
    np.testing.assert_array_equal(device.call(boxes.contains, b[0], points)[:, 0], expected[:, 0])


@pytest.mark.parametrize("kind", ["rectangle", "upright", "free"])
@pytest.mark.parametrize("inner", [0, 3000])
@pytest.mark.parametrize("family", ["general", "thin"])
def test_fit_finds_the_box_that_points_came_from(device, dtype, kind, inner, family):
    rng, order = np.random.default_rng(3), "wxyz" if kind == "free" else None
    truth, _, aspect = pairs(family, kind, kind, 20, "float64")
    corners = boxes.corners(truth, quaternion=order)
    inside = rng.dirichlet(np.full(corners.shape[1], 0.3), (20, inner)) @ corners
    points = rng.permutation(np.concatenate([corners, inside], 1), axis=1).astype(dtype)
    found = device.call(boxes.fit, points, quaternion=order)
    assert (boxes.iou(found, truth, aligned=True, quaternion=order) > 0.999 - 1e-5 * aspect).all()
    assert not device.call(boxes.contains, found[:, None], points, quaternion=order).any()


@pytest.mark.parametrize("count", [3, 12, 150, 1500])
def test_a_fitted_rectangle_is_the_smallest(device, count):
    points = np.random.default_rng(count).normal(size=(12, count, 2)) * [3, 1] + 1e6
    for found, group in zip(device.call(boxes.fit, points), points, strict=True):
        hull = np.array(oracle._outline(oracle._exact(group.tolist())), float) @ [1, 1j]
        turned = (hull - hull[0])[:, None] * np.exp(-1j * np.angle(np.roll(hull, 1) - hull))
        least = (np.ptp(turned.real, axis=0) * np.ptp(turned.imag, axis=0)).min()
        assert least <= found[2] * found[3] <= least * 1.002
        assert found[2] >= found[3]


@pytest.mark.parametrize("order", [None, "xyzw"])
@pytest.mark.parametrize("padding", [2, 2000])
def test_fit_with_degenerate_and_missing_points(device, order, padding):
    sets = np.full((3, 4 + padding, 3), np.nan, "float32")
    sets[0, -1], sets[1, -4:] = [5, 6, 7], [[0, 0, 1], [3, 4, 1], [-1, 7, 1], [-4, 3, 1]]
    sets[1, 0] = [np.inf, 0, 0]
    found = device.call(boxes.fit, sets, quaternion=order)
    np.testing.assert_allclose(np.sort(found[:2, 3:6]), [[0, 0, 0], [0, 5, 5]], atol=1e-3)
    assert boxes.contains(found[:, None], sets[:, -1:], quaternion=order).tolist() == [
        [0],
        [0],
        [-1],
    ]
    assert np.isnan(found[2]).all()
    assert np.isnan(device.call(boxes.fit, sets[0, :0], quaternion=order)).all()
