"""One short tour, written in each layout."""

import json

import numpy as np
import pytest
from PIL import Image

from trihedron import pose
from trihedron.geometry.poses import quaternion_of

import rooms
from rooms import CAMERA

POSES = np.array(rooms.tour(12))
DEPTHS = np.array([rooms.corner(at) for at in POSES])
TIMES = 1.7e9 + np.arange(len(POSES)) / 30
COLOR = np.broadcast_to(np.uint8([200, 100, 0]), (CAMERA.height, CAMERA.width, 3))
INTRINSICS = [CAMERA.fx, CAMERA.fy, CAMERA.cx, CAMERA.cy]
K = np.array([[CAMERA.fx, 0, CAMERA.cx], [0, CAMERA.fy, CAMERA.cy], [0, 0, 1]])
BASE_FROM_CAMERA = pose([0.1, 0, 0.3], xyzw=[-0.5, 0.5, -0.5, 0.5])
COLOR_FROM_DEPTH = pose([0.02, 0, 0])


def _save(path, image, units=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.rint(image * units).astype(np.uint16) if units else image).save(path)


def tum(folder):
    for k, depth in enumerate(DEPTHS):
        _save(folder / f"depth/{k}.png", depth, 5000)
    _save(folder / "rgb/0.png", COLOR)
    (folder / "depth.txt").write_text(
        "# depth\n" + "".join(f"{t:.6f} depth/{k}.png\n" for k, t in enumerate(TIMES))
    )
    (folder / "rgb.txt").write_text(f"{TIMES[0] + 0.004:.6f} rgb/0.png\n")
    np.savetxt(
        folder / "groundtruth.txt", np.c_[TIMES, POSES[:, :3, 3], quaternion_of(POSES)], "%.7f"
    )
    return {"intrinsics": INTRINSICS}


def three_d_match(folder):
    for k, depth in enumerate(DEPTHS):
        _save(folder / f"seq-01/frame-{k:06}.depth.png", depth, 1000)
        _save(folder / f"seq-01/frame-{k:06}.color.PNG", COLOR)
        np.savetxt(
            folder / f"seq-01/frame-{k:06}.pose.txt", POSES[k], delimiter="\t ", newline="\t\r\n"
        )
    np.savetxt(folder / "camera-intrinsics.txt", K)
    return {}


def redwood(folder):
    lines = []
    for k, depth in enumerate(DEPTHS):
        _save(folder / f"Depth/{k}.png", depth, 1000)
        _save(folder / f"color/{k}.png", COLOR)
        lines += [f"{k} {k} {k + 1}", *(" ".join(map(str, row)) for row in POSES[k]), ""]
    (folder / "trajectory.log").write_text("\n".join(lines))
    lens = {
        "width": CAMERA.width,
        "height": CAMERA.height,
        "intrinsic_matrix": K.T.ravel().tolist(),
    }
    (folder / "camera.json").write_text(json.dumps(lens))
    return {}


def plain(folder):
    for k, depth in enumerate(DEPTHS):
        _save(folder / f"shot_{k}.png", depth, 1000)
    return {"intrinsics": INTRINSICS}


def bag(path, encoding="16UC1", depths=DEPTHS, model="plumb_bob", bends=(0,) * 5, moving=True):
    """Write map -> odom -> base -> depth -> color, as ROS 1 if the path ends in .bag."""
    pytest.importorskip("rosbags")
    from rosbags import rosbag1, rosbag2, typesys

    is_old = path.suffix == ".bag"
    store = typesys.get_typestore(typesys.Stores.ROS1_NOETIC if is_old else typesys.Stores.LATEST)
    if is_old:
        store.register(
            typesys.get_types_from_msg(
                "geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage"
            )
        )

    def new(name, *fields):
        return store.types[name.replace("/", "/msg/")](*fields)

    def header(time, frame):
        stamp = new("builtin_interfaces/Time", int(time), round(time % 1 * 1e9))
        return new("std_msgs/Header", *[0] * is_old, stamp, "/" * is_old + frame)

    def link(time, parent, child, at):
        parts = (
            new("geometry_msgs/Vector3", *at[:3, 3]),
            new("geometry_msgs/Quaternion", *quaternion_of(at)),
        )
        stamped = new(
            "geometry_msgs/TransformStamped",
            header(time, parent),
            child,
            new("geometry_msgs/Transform", *parts),
        )
        return new("tf2_msgs/TFMessage", [stamped])

    def image(time, frame, kind, pixels):
        rows = np.pad(
            np.ascontiguousarray(pixels).view("u1").reshape(CAMERA.height, -1), ((0, 0), (0, 3))
        )
        sizes = CAMERA.height, CAMERA.width, kind, int(pixels.dtype.byteorder == ">"), rows.shape[1]
        return new("sensor_msgs/Image", header(time, frame), *sizes, rows.ravel())

    def info(frame, model, bends):
        lens = (
            model,
            np.array(bends, float),
            K.ravel(),
            np.eye(3).ravel(),
            np.c_[K, [0, 0, 0]].ravel(),
        )
        region = new("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        return new(
            "sensor_msgs/CameraInfo",
            header(TIMES[0], frame),
            CAMERA.height,
            CAMERA.width,
            *lens,
            0,
            0,
            region,
        )

    map_from_odom = pose([5, 0, 0])
    messages = [
        ("/tf_static", link(0, "map", "odom", map_from_odom)),
        ("/tf_static", link(0, "base", "depth", BASE_FROM_CAMERA)),
        ("/tf_static", link(0, "depth", "color", np.linalg.inv(COLOR_FROM_DEPTH))),
        ("/cam/depth/camera_info", info("depth", model, bends)),
        ("/cam/color/camera_info", info("color", "plumb_bob", [0] * 5)),
    ]
    for time, depth, at in zip(TIMES, depths, POSES, strict=False):
        pixels = np.rint(depth * 1000).astype(">u2") if encoding == "16UC1" else depth.astype("f4")
        messages.append(("/cam/depth/image_raw", image(time, "depth", encoding, pixels)))
        messages.append(
            ("/cam/color/image_raw", image(time + 0.005, "color", "bgr8", COLOR[..., ::-1]))
        )
        if moving:
            messages.append(
                (
                    "/tf",
                    link(
                        time,
                        "odom",
                        "base",
                        np.linalg.inv(map_from_odom) @ at @ np.linalg.inv(BASE_FROM_CAMERA),
                    ),
                )
            )
    serialize, connections = store.serialize_ros1 if is_old else store.serialize_cdr, {}
    with rosbag1.Writer(path) if is_old else rosbag2.Writer(path, version=9) as writer:
        for number, (topic, message) in enumerate(messages):
            if topic not in connections:
                connections[topic] = writer.add_connection(
                    topic, message.__msgtype__, typestore=store
                )
            writer.write(connections[topic], number + 1, serialize(message, message.__msgtype__))
    return {}
