"""`register` says converged at right poses, and only there."""

from functools import partial

import numpy as np
import pytest
import sweeps
import trimesh

from trihedron import clouds, pose, rays

import scans
import views
from views import error_of, moved

NUDGE = pose([0.05, 0.02, -0.03], wxyz=[1, 0.005, 0.01, 0.015])
PAIRS = {
    "room": lambda: views.room_views(1),
    "noisy room": lambda: views.room_views(2, noise=0.025),
    "sparse on dense": lambda: views.room_views(3, widths=(44, 200)),
    "dense on sparse": lambda: views.room_views(4, widths=(200, 48)),
    "small part": lambda: views.part_views(views.bracket(0.05), 0.05),
}


def verdicts(device, source, target, truth, starts, wrong_beyond):
    """Return, from starts that are far off but for the first, if each is right and converged."""
    right, found = moved(source, truth), []
    centre, size = right.mean(0), np.linalg.norm(right - right.mean(0), axis=1).mean()
    for seed in range(starts):
        rng = np.random.default_rng(seed)
        turn = pose(rng.normal(0, 0.3 * size, 3), wxyz=[1, *rng.normal(0, 0.5, 3)])
        start = pose(centre) @ turn @ pose(-centre) @ truth if seed else truth
        distances = size * np.array([0.4, 0.15] if seed else [0.1, 0.05])
        pair = device.put(source), device.put(target)
        result = clouds.register(*pair, distances, voxel=[0.1 * size, None], start=start)
        is_right = error_of(result, source, right) < (wrong_beyond or 0.1 * size)
        found.append((bool(is_right), result.status == "converged"))
    return found


@pytest.mark.parametrize("name", PAIRS)
def test_only_right_poses_converge(device, name):
    found = verdicts(device, *PAIRS[name](), np.eye(4), 6, None)
    assert set(found) == {(True, True), (False, False)}


@pytest.mark.parametrize(("name", "limit"), [("kitchen", 0.5), ("bunny", 0.01), ("lidar", 1.0)])
def test_only_right_poses_of_real_scans_converge(device, data, name, limit):
    pair = [np.load(data / f"pairs/{name}_{side}.npy") for side in ("source", "target")]
    truth = np.loadtxt(data / f"pairs/{name}_target_from_source.txt")
    assert set(verdicts(device, *pair, truth, 8, limit)) == {(True, True), (False, False)}


def test_a_cluttered_real_scene_with_much_noise(device, data):
    rng, pair = np.random.default_rng(0), []
    for side in ("source", "target"):
        points = np.load(data / f"pairs/kitchen_{side}.npy")
        pair.append(points + rng.normal(0, 0.02, points.shape).astype("f4"))
    truth = np.loadtxt(data / "pairs/kitchen_target_from_source.txt")
    assert set(verdicts(device, *pair, truth, 6, 0.5)) == {(True, True), (False, False)}


@pytest.mark.parametrize("noise", [0.01, 0.05])
def test_noise_does_not_fix_a_corridor(device, noise):
    rng = np.random.default_rng(0)

    def scan():
        along, across, side = (
            rng.uniform(-3, 3, 30_000),
            rng.random(30_000),
            rng.random(30_000) < 0.5,
        )
        points = np.stack([along, 2 * across * side, 2 * across * ~side], 1)
        return device.put(points + rng.normal(0, noise, points.shape))

    assert clouds.register(scan(), scan(), 0.3).status == "underconstrained"


def test_a_large_floor_does_not_excuse_the_things_on_it(device):
    rng = np.random.default_rng(0)

    crate, ball = views.box([0, 0, 0.5], [1.4, 1.4, 1]), trimesh.creation.icosphere(radius=1.1)

    def scan(thing):
        things = [views.box([0, 0, -0.5], [9, 9, 1]), thing]
        eyes = [[3, 3, 5], [-3, -3, 5], [3, -3, 5]]
        shape = views.joined(things)
        return device.put(
            np.vstack([views.view(shape, x, [0, 0, 0], 90, 0.002, rng) for x in eyes])
        )

    found = clouds.register(scan(crate), scan(ball), 0.5)
    assert (found.status, found.fitness > 0.95) == ("mismatched", True)
    assert clouds.register(scan(crate), scan(crate), 0.5).status == "converged"


@pytest.mark.parametrize("method", ["point", "plane", "gicp"])
@pytest.mark.parametrize("tilt", [0, 0.4])
def test_2d_laser_scans(device, method, tilt):
    rng, frame = np.random.default_rng(0), pose(wxyz=[1, tilt, 0, 0])
    corners = np.array([[0, 0], [6, 0], [6, 2], [4, 2], [4, 5], [0, 5], [0, 0]])

    def scan():
        along = rng.uniform(0, 6, 900)
        x, y = (np.interp(along, range(7), axis) for axis in corners.T)
        return moved(
            np.stack([x, y, 0 * x], 1) + rng.normal(0, 0.004, (900, 3)) * [1, 1, tilt], frame
        )

    placed = scan()
    source = moved(placed, NUDGE)
    found = clouds.register(device.put(source), device.put(scan()), 0.5, method)
    assert found.status == "converged"
    assert error_of(found, source, placed) < 0.006


def test_a_2d_scan_of_a_corridor_can_slide(device):
    rng = np.random.default_rng(1)

    def scan():
        side = rng.choice([-1, 1], 900) + rng.normal(0, 0.004, 900)
        return device.put(np.stack([rng.uniform(-9, 9, 900), side, 0 * side], 1))

    found = clouds.register(scan(), scan(), 0.5, start=pose([0, 0.1, 0]))
    assert found.status == "underconstrained"
    np.testing.assert_allclose(found.target_from_source, np.eye(4), atol=0.002)


@pytest.mark.parametrize(("noise", "error"), [(0, 0.02), (0.02, 0.1)])
def test_gentle_slopes_fix_the_pose_and_noise_does_not(device, noise, error):
    rng, shift = np.random.default_rng(2), np.array([0.5, 0.4, 0.1])

    def field(relief):
        x, y = rng.uniform(0, 100, (2, 20_000))
        height = relief * (np.sin(x / 7) + np.cos(y / 5)) + rng.normal(0, noise, 20_000)
        return np.stack([x, y, height], 1)

    placed = field(0.2)
    found = clouds.register(device.put(placed - shift), device.put(field(0.2)), 2.0)
    assert found.status == "converged"
    assert error_of(found, placed - shift, placed) < error
    flat = device.put(field(0))
    assert clouds.register(flat, flat, 2.0).status == "underconstrained"


@pytest.mark.parametrize("jitter", [0, 1e-5])
@pytest.mark.parametrize("copies", [3, 8, 40])
def test_repeated_points(device, copies, jitter):
    rng = np.random.default_rng(3)
    placed, target = (np.repeat(scans.room(rng, 2000), copies, 0) for _ in range(2))
    source = moved(placed + rng.normal(0, jitter, placed.shape), NUDGE)
    found = clouds.register(device.put(source), device.put(target), 0.4)
    assert found.status == "converged"
    assert error_of(found, source, placed) < 0.01


def test_a_point_at_the_origin_of_a_map(device):
    points, away = scans.room(np.random.default_rng(4), 3000), np.array([5e5, 5e6, 0])
    source, target = (np.vstack([x + away, [0, 0, 0]]) for x in (points, moved(points, NUDGE)))
    found = clouds.register(device.put(source), device.put(target), 0.3)
    assert found.status == "converged"
    assert error_of(found, source[:-1], target[:-1]) < 1e-6


@pytest.mark.parametrize("method", ["point", "plane", "gicp"])
@pytest.mark.parametrize("count", [60, 200])
def test_a_few_landmarks_fix_the_pose(device, method, count):
    rng = np.random.default_rng(0)
    source = rng.normal(size=(count, 3))
    target = moved(source + rng.normal(0, 0.01, source.shape), NUDGE)
    found = clouds.register(device.put(source), device.put(target), 0.6, method)
    assert found.status == "converged"
    assert error_of(found, source, moved(source, NUDGE)) < 0.02


def test_a_cloud_with_no_surface_fits_only_its_copy(device):
    a, b = np.random.default_rng(5).random((2, 2000, 3))
    shift = np.array([0.01, 0, 0])
    assert clouds.register(device.put(a), device.put(a + shift), 0.1, "point").status == "converged"
    assert clouds.register(device.put(a), device.put(b), 0.1, "point").status != "converged"


@pytest.mark.parametrize("voxel", [None, 0.1, 0.25])
@pytest.mark.parametrize("end", [5, 500])
def test_a_lidars_lines_do_not_fix_a_corridor_but_its_end_does(device, voxel, end):
    scene = sweeps.scene_of(([-500, -1.5, -1], [500 + end, 3.5, 3]))
    source, target = (device.put(sweeps.sweep(scene, sweeps.at, x, 0)[0]) for x in (0.3, 0))
    found = clouds.register(source, target, 1.0, voxel=voxel, start=sweeps.at(0.2, 0.05))
    status, x = ("converged", 0.3) if end == 5 else ("underconstrained", 0.2)
    assert found.status == status
    np.testing.assert_allclose(found.target_from_source[:3, 3], [x, 0, 0], atol=0.03)


@pytest.mark.parametrize("seed", range(6))
def test_no_corridor_passes_at_a_wrong_pose_whatever_the_lidar(device, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    beams, field = [(16, 15), (64, 12), (128, 45)][seed % 3]
    pattern = rays.spinning(np.radians(np.linspace(-field, field, beams)), 500)
    monkeypatch.setattr(sweeps, "BEAMS", pattern.astype(float))
    width, height = rng.uniform([2, 2.4], [10, 6])
    low = [-500, -rng.uniform(0.25, 0.75) * width, -rng.uniform(0.2, 0.5) * height]
    walls, crate = (low, [1000, width, height]), ([width, *low[1:]], [1, 0.3 * width, height / 2])
    path, noise = partial(sweeps.at, yaw=rng.uniform(0, 360)), rng.choice([0.003, 0.01, 0.03])
    truth = np.linalg.inv(path(0)) @ path(0.4)
    for things in ([walls], [walls, crate]):
        scene = sweeps.scene_of(*things)
        source, target = (device.put(sweeps.sweep(scene, path, x, 0, noise)[0]) for x in (0.4, 0))
        for voxel in (None, 0.25):
            found = clouds.register(source, target, 1.0, voxel=voxel)
            if len(things) == 1:
                assert found.status == "underconstrained"
            elif found.status == "converged":  # the lines alone would leave it 0.4 m off
                np.testing.assert_allclose(found.target_from_source, truth, atol=0.1)
