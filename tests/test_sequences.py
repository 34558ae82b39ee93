"""Reading recordings, and `trihedron fuse`."""

import signal

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from trihedron import fusion, io, pose
from trihedron.cli import app
from trihedron.io.sequences.timeline import Timeline

import recordings
from recordings import DEPTHS, POSES
from rooms import CAMERA

LAYOUTS = {
    "TUM": ("a", recordings.tum),
    "3DMatch": ("a", recordings.three_d_match),
    "Redwood": ("a", recordings.redwood),
    "plain": ("a", recordings.plain),
    "ROS 1": ("a.bag", recordings.bag),
    "ROS 2": ("a", lambda path: recordings.bag(path, "32FC1")),
}


def fuse(*arguments):
    return CliRunner().invoke(app, ["fuse", *map(str, arguments)], catch_exceptions=False).output


def distance_to_corner(points):
    balls = [
        np.linalg.norm(points - c, axis=1) - r
        for c, r in (([0.5, 0.2, 0.2], 0.2), ([0.2, 0.6, 0.4], 0.12))
    ]
    return abs(np.c_[points, *balls]).min(1)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_frames(tmp_path, layout):
    name, write = LAYOUTS[layout]
    sequence = io.read_sequence(tmp_path / name, **write(tmp_path / name))
    frames = list(sequence)
    assert (sequence.layout, sequence.camera, len(sequence)) == (layout, CAMERA, len(POSES))
    np.testing.assert_allclose([frame.depth for frame in frames], DEPTHS, atol=0.00051)
    assert sequence.has_poses == (layout != "plain")
    if layout != "plain":
        np.testing.assert_allclose([frame.world_from_camera for frame in frames], POSES, atol=1e-5)
        np.testing.assert_array_equal(frames[0].color, recordings.COLOR)
    if "ROS" in layout:
        np.testing.assert_allclose(
            sequence.color_from_depth, recordings.COLOR_FROM_DEPTH, atol=1e-9
        )


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: "Recorded indoors\n" + text.replace(" ", ","),
        lambda text: text.replace(" ", ";").replace("/", "\\"),
    ],
)
def test_index_files_as_people_save_them(tmp_path, saved):
    options = recordings.tum(tmp_path)
    for path in tmp_path.glob("*.txt"):
        path.write_bytes(saved(path.read_text()).encode())
    frames = list(io.read_sequence(tmp_path, **options))
    assert not any(frame.problem for frame in frames)
    np.testing.assert_allclose([frame.world_from_camera for frame in frames], POSES, atol=1e-5)


def test_poses_are_interpolated_but_never_across_a_gap():
    half = np.sqrt(0.5)
    timeline = Timeline(
        np.array(
            [[0.4, 4, 0, 0, 0, 0, -half, -half], [0, 0, 0, 0, 0, 0, 0, 1], [9, 0, 0, 0, 0, 0, 0, 1]]
        )
    )
    turn = np.pi / 16
    np.testing.assert_allclose(
        timeline.at(0.1), pose([1, 0, 0], xyzw=[0, 0, np.sin(turn), np.cos(turn)]), atol=1e-12
    )
    assert [timeline.at(time) for time in (-1, 5, 10)] == [None] * 3


def test_a_bag_s_frames_and_topics(tmp_path):
    recordings.bag(path := tmp_path / "a")
    first = next(iter(io.read_sequence(path, frame="odom", topic="cam/depth/image_raw")))
    np.testing.assert_allclose(first.world_from_camera, pose([-5, 0, 0]) @ POSES[0], atol=1e-6)
    for options, message in [
        ({"frame": "moon"}, "does not join 'moon'"),
        ({"topic": "x"}, "/cam/depth/image_raw"),
    ]:
        with pytest.raises(ValueError, match=message):
            io.read_sequence(path, **options)
    recordings.bag(tmp_path / "b", moving=False)
    assert not io.read_sequence(tmp_path / "b").has_poses


def test_lens_distortion_is_corrected_or_refused(tmp_path):
    k1, p1, p2 = 0.3, 0.02, -0.01
    v, u = np.indices(DEPTHS[0].shape)
    bent_x, bent_y = (u - CAMERA.cx) / CAMERA.fx, (v - CAMERA.cy) / CAMERA.fy
    x, y = bent_x, bent_y
    for _ in range(30):
        r = x * x + y * y
        x = (bent_x - 2 * p1 * x * y - p2 * (r + 2 * x * x)) / (1 + k1 * r)
        y = (bent_y - 2 * p2 * x * y - p1 * (r + 2 * y * y)) / (1 + k1 * r)
    recordings.bag(tmp_path / "a", "32FC1", [2 + x + y], bends=[k1, 0, p1, p2, 0])
    (frame,) = io.read_sequence(tmp_path / "a")
    assert (frame.depth > 0).mean() > 0.8
    assert abs(frame.depth - (2 + bent_x + bent_y))[frame.depth > 0].max() < 1 / CAMERA.fx
    recordings.bag(tmp_path / "b", model="equidistant", bends=[0] * 4)
    with pytest.raises(ValueError, match="equidistant"):
        io.read_sequence(tmp_path / "b")


def test_what_cannot_be_read_names_its_cause(tmp_path):
    with pytest.raises(ValueError, match="not a known layout"):
        io.read_sequence(tmp_path)
    Image.new("L", (8, 8)).save(tmp_path / "a.png")
    with pytest.raises(ValueError, match="16 bits"):
        io.read_sequence(tmp_path)
    recordings.plain(tmp_path)
    with pytest.raises(ValueError, match="--intrinsics"):
        io.read_sequence(tmp_path)
    recordings.bag(path := tmp_path / "a.bag")
    path.write_bytes(path.read_bytes()[:100_000])
    with pytest.raises(ValueError, match=r"a\.bag"):
        io.read_sequence(path)


@pytest.mark.parametrize("track", [[], ["--track"]])
def test_fuse_skips_and_counts_bad_frames(device, tmp_path, track):
    recordings.three_d_match(tmp_path)
    (tmp_path / "seq-01/frame-000003.depth.png").write_bytes(b"\x89PNG")
    (tmp_path / "seq-01/frame-000005.pose.txt").write_text("-inf -inf -inf -inf\n" * 4)
    outputs = [
        "-o",
        tmp_path / "m.ply",
        "--trajectory",
        tmp_path / "t.txt",
        "--preview",
        tmp_path / "v.png",
    ]
    report = fuse(tmp_path, *outputs, "--device", device.name, *track)
    assert (
        "11 fused, 0 lost, 1 unreadable;"
        if track
        else "10 fused, 0 lost, 1 unreadable, 1 without a pose"
    ) in report
    assert ("trajectory error: 0." in report) == bool(track)
    mesh, last = io.read_mesh(tmp_path / "m.ply"), np.loadtxt(tmp_path / "t.txt")[-1]
    assert np.percentile(distance_to_corner(mesh.vertices), 98) < 0.004
    assert np.median(mesh.colors, axis=0).tolist() == [200, 100, 0]
    np.testing.assert_allclose(pose(last[1:4], xyzw=last[4:]), POSES[-1], atol=0.004)
    assert (np.asarray(Image.open(tmp_path / "v.png"))[..., 2] == 0).mean() > 0.5


def test_fuse_bounds_saves_and_continues(tmp_path):
    recordings.bag(path := tmp_path / "a.bag")
    mesh, saved = tmp_path / "m.ply", tmp_path / "v.npz"
    fuse(
        path,
        "-o",
        mesh,
        "--frame",
        "odom",
        "--voxel",
        0.02,
        "--dims",
        "21,15,9",
        "--origin",
        "-5.1,0,-0.1",
        "--save",
        saved,
    )
    np.testing.assert_allclose(io.read_mesh(mesh).vertices.max(0), [-4.69, 0.29, 0.07], atol=1e-5)
    fuse(path, "-o", mesh, "--frame", "odom", "--load", saved, "--save", saved, "--min-weight", 13)
    assert np.load(saved)["weights"].max() == 24
    with pytest.raises(ValueError, match="cannot be changed"):
        fuse(path, "-o", mesh, "--load", saved, "--voxel", 0.01)
    with pytest.raises(ValueError, match="wrong unit"):
        fuse(path, "-o", tmp_path / "none.ply", "--units-per-metre", 1)


def test_ctrl_c_writes_what_was_fused(tmp_path, monkeypatch):
    recordings.redwood(tmp_path)
    integrate = fusion.Volume.integrate

    def interrupted(*arguments, **options):
        signal.raise_signal(signal.SIGINT)
        return integrate(*arguments, **options)

    monkeypatch.setattr(fusion.Volume, "integrate", interrupted)
    assert "stopped early\nframes: 1 fused" in fuse(tmp_path, "-o", tmp_path / "m.ply")
    assert len(io.read_mesh(tmp_path / "m.ply").triangles) > 10_000


@pytest.mark.parametrize(
    ("name", "layout", "count", "fx"),
    [
        ("tum_fr1_rpy", "TUM", 150, 517.3),
        ("3dmatch_sun3d_tiny", "3DMatch", 5, 570.342205),
        ("redwood_livingroom_tiny", "Redwood", 5, 525),
    ],
)
def test_real_folders(data, name, layout, count, fx):
    sequence = io.read_sequence(data / "sequences" / name)
    assert (sequence.layout, len(sequence), sequence.camera.fx) == (layout, count, fx)
    assert all(
        0.5 < np.median(f.depth[f.depth > 0]) < 4 and f.world_from_camera is not None
        for f in sequence
    )
