"""Each of the tracker's rules, on simulated cameras. Every test fails without its rule."""

import pickle

import numpy as np
import pytest

from trihedron import Camera, fusion, pose
from trihedron.fusion.tracking.pyramid import Image, depth_filters, halved, level_of, new_pyramid
from trihedron.geometry.pinhole import Pinhole
from trihedron.runtime.arrays import locate

import rooms
from rooms import CAMERA

WALL = ([0, 0, 1], 1.2)


def turned(yaw=0.0, pitch=0.0, at=(0, 0, 0)):
    return pose(at, wxyz=[1, pitch / 2, yaw / 2, 0])


def scene(at, balls=(), planes=(WALL,), camera=CAMERA):
    shapes = [rooms.plane(at, *plane, camera) for plane in planes]
    return np.min(shapes + [rooms.sphere(at, *ball, camera) for ball in balls], axis=0)


def painted(at, depth, camera=CAMERA, seed=0, gain=1.0):
    """Return the colour of a pattern that is fixed in the world and never repeats."""
    rng, points = (
        np.random.default_rng(seed),
        at[:3, 3] + rooms.directions(at, camera) * depth[..., None],
    )
    waves = rng.normal(size=(3, 24)) * np.geomspace(4, 30, 24)
    shade = 110 + 11 * np.sin(points @ waves + rng.uniform(0, 7, 24)).sum(-1)
    return np.repeat((gain * shade).clip(0, 255)[..., None], 3, -1).astype("uint8")


def cluster(x, seed):
    """Return balls before the wall, about `x`, that fix a pose and look like no others."""
    rng = np.random.default_rng(seed)
    places = rng.normal([[-0.2, -0.18], [0.22, -0.12], [-0.1, 0.2], [0.2, 0.22]], 0.05)
    return [([x + a, b, rng.uniform(1.0, 1.15)], rng.uniform(0.07, 0.13)) for a, b in places]


def run(device, frames, first=None, tracker=None, voxel=0.01, **options):
    tracker = tracker or fusion.Tracker(
        fusion.Volume(voxel), options.pop("camera", CAMERA), **options
    )
    frames = [frame if isinstance(frame, tuple) else (frame,) for frame in frames]
    hints = [first] + [None] * len(frames)
    steps = [tracker.step(*map(device.put, f), hint=h) for f, h in zip(frames, hints, strict=False)]
    return tracker, steps


def errors(steps, poses):
    return np.array(
        [abs(step.world_from_camera - at).max() for step, at in zip(steps, poses, strict=True)]
    )


def statuses(steps):
    return {step.status.value for step in steps}


@pytest.mark.parametrize("gains", [[1] * 12, [1, 1, 0.6, 0.6, 1.3, 0.5, 1, 1.4, 0.7, 1, 1, 0.5]])
def test_a_textured_wall_is_tracked_whatever_the_exposure(device, gains):
    poses = [turned(0.01 * k, at=[0.04 * k, -0.015 * k, 0]) for k in range(12)]
    frames = [
        (scene(at), painted(at, scene(at), gain=g)) for at, g in zip(poses, gains, strict=True)
    ]
    steps = run(device, frames)[1]
    assert statuses(steps) == {"tracked"}
    assert errors(steps, poses).max() < 0.004


@pytest.mark.parametrize("fy", [400, -400])
def test_a_colour_camera_of_its_own(device, fy):
    lens, color_from_depth = (
        Camera(500, 300, 410, fy, 240, 160),
        turned(0.05, 0.02, [0.08, 0, 0.01]),
    )
    poses = [pose([0.03 * k, 0.02 * k, 0.02 * k], wxyz=[1, 0, 0, 0.02 * k]) for k in range(8)]
    seen = [at @ np.linalg.inv(color_from_depth) for at in poses]
    frames = [
        (scene(at), painted(by, scene(by, camera=lens), lens))
        for at, by in zip(poses, seen, strict=True)
    ]
    steps = run(device, frames, color_camera=lens, color_from_depth=color_from_depth)[1]
    assert statuses(steps) == {"tracked"}
    assert errors(steps, poses).max() < 0.003


def test_a_lens_that_darkens_a_blank_wall_does_not_fix_the_pose(device):
    y, x = np.indices((CAMERA.height, CAMERA.width))
    shade = 200 - ((x - 80) ** 2 + (y - 60) ** 2) / 200
    noise = np.random.default_rng(0).normal(0, 1.0, (5, *shade.shape, 3))
    frames = [(scene(np.eye(4)), (shade[..., None] + own).astype("uint8")) for own in noise]
    assert statuses(run(device, frames)[1][1:]) == {"underconstrained"}


def test_the_same_shape_in_other_colours_is_another_place(device):
    depth = rooms.corner(at := rooms.tour(1)[0])
    frames = [(depth, painted(at, depth, seed=seed)) for seed in (0, 0, 1)]
    assert [step.status for step in run(device, frames)[1]] == ["tracked", "tracked", "lost"]


def test_a_noisy_camera_is_followed_and_an_exact_one_is_held_to_more(device):
    rng, poses = np.random.default_rng(0), rooms.tour(12)

    def rippled(at):
        """Patches of pixels share their error, as a stereo camera's do."""
        return (
            rooms.corner(at) + np.kron(rng.normal(0, 0.025, (15, 21)), np.ones((8, 8)))[:119, :161]
        )

    steps = run(device, map(rippled, poses), poses[0], voxel=0.02)[1]
    assert statuses(steps) == {"tracked"}
    assert errors(steps, poses).max() < 0.05
    assert steps[-1].fitness > 0.9
    exact = run(device, [*map(rooms.corner, poses), rippled(poses[-1])], poses[0], voxel=0.02)[1]
    assert exact[-1].fitness < 0.7


@pytest.mark.parametrize("stride", [[0.08, 0, 0], [0, 0.06, -0.06]])
def test_eight_centimetres_and_a_turn_between_frames(device, stride):
    first = rooms.tour(1)[0]
    poses = [
        first @ turned(0.12 * (k % 2), 0.0, np.multiply(stride, k - 2 * (k % 2))) for k in range(5)
    ]
    steps = run(device, map(rooms.corner, poses), first)[1]
    assert statuses(steps) == {"tracked"}
    assert errors(steps, poses).max() < 0.005


def test_a_steady_fast_turn_is_foreseen(device):
    room = [(normal, 1.5) for normal in (*np.eye(3), *-np.eye(3))]
    balls = [
        ([np.sin(a), 0.3 * np.sin(5 * a), np.cos(a)], 0.15 + 0.01 * a) for a in np.arange(0, 6, 0.4)
    ]
    angles = np.cumsum([0, 0.1, 0.25, 0.4, 0.55, 0.6, 0.6])
    poses = [pose(wxyz=[np.cos(a / 2), 0, np.sin(a / 2), 0]) for a in angles]
    wide = Camera(160, 120, 90, 90, 79.5, 59.5)
    steps = run(device, [scene(at, balls, room, wide) for at in poses], camera=wide)[1]
    assert statuses(steps) == {"tracked"}
    assert errors(steps, poses).max() < 0.01


def test_a_wall_that_fits_does_not_vouch_for_what_stands_before_it(device):
    tracker, steps = run(device, [scene(np.eye(4), cluster(0, 0))] * 2)
    small = [(centre, 0.06) for centre in ([-0.45, 0.3, 1.1], [0.45, 0, 1.1], [0, -0.38, 1.1])]
    step = tracker.step(device.put(scene(np.eye(4), small)))
    assert statuses(steps) == {"tracked"}
    assert (step.status, step.fitness > 0.6) == ("lost", True)


@pytest.fixture
def gallery():
    """A wall with something different every half metre, and a walk along it."""
    balls = [ball for k in range(6) for ball in cluster(0.75 * k, k)]
    return balls, [turned(at=[0.06 * k, 0, 0]) for k in range(55)]


@pytest.mark.parametrize("x", [0.1, 1.37, 2.2])
def test_a_lost_camera_is_found_wherever_it_has_been(device, gallery, x):
    balls, poses = gallery
    tracker, steps = run(device, [scene(at, balls) for at in poses])
    assert statuses(steps) == {"tracked"}
    tracker, back = pickle.loads(pickle.dumps(tracker)), turned(0.1, -0.05, [x, 0.04, -0.08])
    steps = run(device, [np.zeros((119, 161)), scene(back, balls)], tracker=tracker)[1]
    assert [step.status for step in steps] == ["lost", "tracked"]
    assert errors(steps[1:], [back]) < 0.01


def test_a_lost_camera_takes_neither_a_bare_wall_nor_a_new_place_for_its_own(device):
    tracker = run(device, [scene(np.eye(4), cluster(0, 0)[:3])] * 2)[0]
    frames = [np.zeros((119, 161)), scene(turned(at=[3, 0, 0])), scene(np.eye(4), cluster(0, 5))]
    assert statuses(run(device, frames, tracker=tracker)[1]) == {"lost"}


def test_a_bare_wall_is_found_again_if_it_was_all_there_was(device):
    frames = [scene(np.eye(4))] * 2 + [np.zeros((119, 161)), scene(np.eye(4))]
    assert run(device, frames)[1][-1].status == "underconstrained"


def test_a_slide_is_not_called_tracked_until_the_older_map_agrees(device):
    balls = cluster(0, 0) + cluster(2.6, 1)
    poses = [
        turned(at=[x, 0, 0]) for x in (*np.arange(0, 2.6, 0.05), *np.arange(2.6, -0.01, -0.07))
    ]
    steps = run(device, [scene(at, balls) for at in poses])[1]
    off, is_tracked = errors(steps, poses), np.array([step.status == "tracked" for step in steps])
    assert steps[52].status == "underconstrained"
    assert off[52] > 0.5
    assert off[is_tracked].max() < 0.05
    assert is_tracked[-3:].all()


def test_a_hint_vouches_for_a_slide(device):
    balls, tracker = cluster(0, 0) + cluster(2.6, 1), fusion.Tracker(fusion.Volume(), CAMERA)
    for at in (turned(at=[x, 0, 0]) for x in np.arange(0, 2.6, 0.1)):
        tracker.step(device.put(scene(at, balls)), hint=at)
    assert tracker.step(device.put(scene(at, balls))).status == "tracked"


def test_a_wrong_hint_gives_way_to_the_last_pose(device):
    first, second = rooms.tour(2)
    tracker = run(device, [rooms.corner(first)], first)[0]
    step = tracker.step(device.put(rooms.corner(second)), hint=pose([5, 0, 0]) @ second)
    assert (step.status, errors([step], [second]) < 0.003) == ("tracked", True)


@pytest.mark.parametrize("stride", [1, 2])
def test_the_filter_closes_cracks_and_keeps_a_slope(device, stride):
    y, x = np.indices((60, 80))
    slope, camera = (100 + 0.5 * x + 0.2 * y).astype("float32"), Pinhole(80, 60, 80, 80, 39.5, 29.5)
    place, cracked = locate("depth", device.put(slope * (x % 7 > 0) * (y % 9 > 0)))
    out = level_of(new_pyramid(place, camera if stride == 1 else halved(camera)), 0)
    depth_filters(place, Image(cracked, 0, 80, camera), [out])[0]()
    found = device.get(out.values)[out.first :][: out.camera.height * out.pitch].reshape(
        -1, out.pitch
    )
    expected = slope.reshape(60 // stride, stride, -1, stride).mean((1, 3))
    np.testing.assert_allclose(found[1:-1, 1 : 80 // stride - 1], expected[1:-1, 1:-1], rtol=1e-5)
