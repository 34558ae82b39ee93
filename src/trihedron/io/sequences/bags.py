"""Sequences that are ROS 1 or ROS 2 bags."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ...geometry.camera import Camera
from ...runtime.install import missing_extra
from .model import Image, Options, Pending, Sequence, in_metres
from .ros_frames import FrameTree, frame_name, seconds
from .ros_images import COLOR_CHANNELS, DEPTH_TYPES, Lens, pixels_of

try:
    from rosbags.highlevel import AnyReader, AnyReaderError
    from rosbags.rosbag1 import ReaderError as Ros1Error
    from rosbags.rosbag2 import ReaderError as Ros2Error
    from rosbags.typesys import Stores, get_typestore
except ImportError as error:
    raise missing_extra("reading a ROS bag", "ros") from error

_BAG_ERRORS = (AnyReaderError, Ros1Error, Ros2Error)
_COLOR_DELAY, _HELD = 0.02, 8
"""The most seconds between a depth image and its colour image, and the most messages."""


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with AnyReader([path], default_typestore=get_typestore(Stores.LATEST)) as bag:
            yield bag
    except (*_BAG_ERRORS, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None


def _messages(bag: Any, topics: list[str]) -> Iterator[tuple[str, Any]]:
    """Yield topics' messages as they were recorded, with None for one that cannot be read."""
    if connections := [connection for connection in bag.connections if connection.topic in topics]:
        for connection, _, data in bag.messages(connections):
            try:
                yield connection.topic, bag.deserialize(data, connection.msgtype)
            except AnyReaderError:
                yield connection.topic, None


def _first_messages(bag: Any, kind: str) -> dict[str, Any]:
    topics = [
        topic for topic, about in bag.topics.items() if about.msgtype == f"sensor_msgs/msg/{kind}"
    ]
    firsts = {topic: next((m for _, m in _messages(bag, [topic]) if m), None) for topic in topics}
    return {topic: message for topic, message in firsts.items() if message}


def _info_for(topic: str, infos: dict[str, Any]) -> Any:
    """Return the CameraInfo that is beside a topic, or the only one."""
    beside = infos.get(f"{topic.rpartition('/')[0]}/camera_info".lstrip("/" * (topic[0] != "/")))
    return beside or (next(iter(infos.values())) if len(infos) == 1 else None)


def _depth_topic(images: dict[str, Any], wanted: str | None) -> str:
    topics = [topic for topic, image in images.items() if image.encoding.lower() in DEPTH_TYPES]
    if wanted:
        chosen = [topic for topic in topics if topic.lstrip("/") == wanted.lstrip("/")]
    else:  # infrared images have the same encodings
        chosen = [topic for topic in topics if "depth" in topic.lower()] or topics
    if len(chosen) != 1:
        raise ValueError(
            f"choose its depth topic with --topic; those of 16UC1 or 32FC1 images are {topics}"
        )
    return chosen[0]


def read_bag(path: Path, options: Options) -> Sequence:
    with _opened(path) as bag:
        images, infos = _first_messages(bag, "Image"), _first_messages(bag, "CameraInfo")
        topic = _depth_topic(images, options.topic)
        first, length, lenses = images[topic], bag.topics[topic].msgcount, {}
        if options.intrinsics is not None:
            camera = Camera(first.width, first.height, *options.intrinsics)
        elif info := _info_for(topic, infos):
            lenses[topic] = Lens(topic, info, first)
            camera = lenses[topic].camera
        else:
            raise ValueError(f"{topic} has no CameraInfo beside it; pass --intrinsics FX,FY,CX,CY")

        tf_topics = [
            name
            for name, about in bag.topics.items()
            if (about.msgtype or "").lower().endswith("tfmessage")
        ]
        tree = FrameTree(
            (link, name.endswith("static"))
            for name, message in _messages(bag, tf_topics)
            if message
            for link in message.transforms
        )
        own = frame_name(first.header.frame_id)
        world = frame_name(options.frame) if options.frame else tree.ancestry(own)[-1]
        if not tree.joins(world, own):
            raise ValueError(
                f"TF does not join {world!r} to the depth images' frame, "
                f"which has {tree.ancestry(own)}"
            )
        # Links that never move say how the camera is mounted, and not where it is.
        has_poses = bool(options.frame) or not tree.is_fixed(world, own)

        colors = [
            name
            for name, image in images.items()
            if image.encoding.lower() in COLOR_CHANNELS
            and _info_for(name, infos)
            and tree.is_fixed(frame_name(image.header.frame_id), own)
        ]
        color = max(
            colors, key=lambda name: len({*name.split("/")} & {*topic.split("/")}), default=None
        )
        color_camera, color_from_depth = None, None
        if color:
            lenses[color] = Lens(color, _info_for(color, infos), images[color])
            color_camera = lenses[color].camera
            color_from_depth = tree.pose(frame_name(images[color].header.frame_id), own, 0.0)

    def decode(name: str, message: Any) -> Image:
        if message is None:
            raise ValueError("the message is damaged")
        image = (
            lenses[name].straighten(pixels_of(message)) if name in lenses else pixels_of(message)
        )
        return in_metres(image, options.units_per_metre) if name == topic else image

    def pending() -> Iterator[Pending]:
        with _opened(path) as bag:
            for number, (depth, picture) in enumerate(_paired(bag, topic, color)):
                time = seconds(depth.header) if depth else float("nan")
                pose = (
                    tree.pose(world, frame_name(depth.header.frame_id), time)
                    if depth and has_poses
                    else None
                )
                paint = partial(decode, color, picture) if color and picture else None
                yield Pending(
                    f"{topic} #{number}", time, partial(decode, topic, depth), paint, pose
                )

    return Sequence(
        "ROS 2" if bag.is2 else "ROS 1",
        camera,
        has_poses,
        color_camera,
        color_from_depth,
        length,
        pending,
    )


def _paired(bag: Any, topic: str, color: str | None) -> Iterator[tuple[Any, Any]]:
    """Yield each depth message with the colour message of its time, which may come later."""
    depths: deque[Any] = deque()
    pictures: deque[Any] = deque(maxlen=2 * _HELD)

    def oldest() -> tuple[Any, Any]:
        depth = depths.popleft()
        delays = [
            (abs(seconds(p.header) - seconds(depth.header)), k)
            for k, p in enumerate(pictures)
            if depth
        ]
        delay, nearest = min(delays, default=(1.0, 0))
        return depth, pictures[nearest] if delay <= _COLOR_DELAY else None

    for name, message in _messages(bag, [topic, color or topic]):
        if name == topic:
            depths.append(message)
        elif message:
            pictures.append(message)
        if len(depths) > _HELD:
            yield oldest()
    while depths:
        yield oldest()
