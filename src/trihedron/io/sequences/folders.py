"""Sequences that are folders of images."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image

from ...geometry.camera import Camera
from ...geometry.poses import rigid
from ..tables import read_table
from .model import Image, Options, Pending, Sequence, in_metres
from .timeline import Timeline

_DEPTH_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".npy")
_COLOR_SUFFIXES = (".png", ".jpg", ".jpeg")
_FREIBURG = {
    "1": (517.3, 516.5, 318.6, 255.3),
    "2": (520.9, 521.0, 325.1, 249.7),
    "3": (535.4, 539.2, 320.1, 247.6),
}
_SEVEN_SCENES, _PRIMESENSE = (585.0, 585.0, 320.0, 240.0), (525.0, 525.0, 319.5, 239.5)
_COLOR_DELAY = 0.02
"""The most seconds between a depth image and its colour image."""


class _Entry(NamedTuple):
    time: float
    depth: Path
    color: Path | None
    pose: Image | None


class _Found(NamedTuple):
    """What a folder says of itself. The intrinsics are for images of `size`, if that is known."""

    layout: str
    entries: list[_Entry]
    intrinsics: tuple[float, ...] | None = None
    size: tuple[int, int] | None = None
    units_per_metre: float | None = None


def read_folder(folder: Path, options: Options) -> Sequence:
    found = _tum(folder) or _numbered_frames(folder) or _depth_folder(folder)
    units = found.units_per_metre if options.units_per_metre is None else options.units_per_metre
    if units is not None and not 0 < units < np.inf:
        raise ValueError(f"units_per_metre must be positive and finite, got {units}")
    height, width = _first_shape(folder, (entry.depth for entry in found.entries))
    intrinsics = options.intrinsics
    if intrinsics is None:
        if found.intrinsics is None or found.size not in (None, (width, height)):
            raise ValueError(
                f"{folder}: nothing gives the camera of its {width} x {height} images; "
                "pass --intrinsics FX,FY,CX,CY"
            )
        intrinsics = found.intrinsics
    camera = Camera(width, height, *intrinsics)

    def pending() -> Iterator[Pending]:
        for time, depth, color, pose in found.entries:
            picture = None if color is None else partial(_read_color, color)
            yield Pending(depth.name, time, partial(_read_depth, depth, units), picture, pose)

    has_poses = any(entry.pose is not None for entry in found.entries)
    return Sequence(found.layout, camera, has_poses, None, None, len(found.entries), pending)


def _read_depth(path: Path, units_per_metre: float | None) -> Image:
    try:
        if path.suffix.lower() == ".npy":
            return in_metres(np.load(path), units_per_metre)
        with PIL.Image.open(path) as image:
            return in_metres(np.asarray(image), units_per_metre)
    except (EOFError, PIL.Image.DecompressionBombError) as error:
        raise ValueError(str(error)) from None


def _read_color(path: Path) -> Image:
    with PIL.Image.open(path) as image:
        return np.asarray(image.convert("RGB"))


def _first_shape(folder: Path, paths: Iterable[Path]) -> tuple[int, ...]:
    cause = f"it is not a known layout, and holds no {', '.join(_DEPTH_SUFFIXES)} files"
    for path in paths:
        try:
            return _read_depth(path, None).shape
        except (OSError, ValueError, SyntaxError) as error:
            cause = f"no depth image can be read; {path.name}: {error}"
    raise ValueError(f"{folder}: {cause}")


def _files(folder: Path | None, suffixes: tuple[str, ...]) -> list[Path]:
    """Return a folder's files in the order of their numbers, so that 10 follows 9."""

    def order(path: Path) -> list[float | str]:
        parts = re.split(r"(\d+(?:\.\d+)?)", path.stem.lower())
        return [float(part) if k % 2 else part for k, part in enumerate(parts)]

    paths = folder.iterdir() if folder else []
    return sorted(
        (p for p in paths if p.suffix.lower() in suffixes and p.name[0] != "."), key=order
    )


def _child(folder: Path, *names: str) -> Path | None:
    """Return the first of some names that a folder holds, in any letter case."""
    held = {path.name.lower(): path for path in folder.iterdir()}
    return next((held[name] for name in names if name in held), None)


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path}: not UTF-8 text; save the file as UTF-8") from None


def _numbers(path: Path, columns: int) -> Image:
    table = read_table(path)
    filled = [number for number, cells in enumerate(table.columns) if any(cells)]
    if len(filled) not in (0, columns):
        raise table.error(0, f"{len(filled)} values, where there should be {columns}")
    return table.numbers(filled) if filled else np.empty((0, columns))


def _pose_or_none(matrix: Image) -> Image | None:
    """Return None for a pose that a dataset marks as lost, with infinities or zeros."""
    try:
        return np.asarray(rigid("pose", matrix))
    except ValueError:
        return None


def _tum_index(path: Path | None) -> list[tuple[float, Path]]:
    rows: list[tuple[float, Path]] = []
    for number, line in enumerate(_text(path).splitlines() if path else [], 1):
        if path and (
            row := re.fullmatch(
                r'[\s"]*(\d+(?:\.\d*)?)"?(?:\s*[;\t]|,(?!\d+\s)|\s)[\s"]*(.*?\.\w+)[\s",;]*', line
            )
        ):
            rows.append((float(row[1]), path.parent / row[2].replace("\\", "/")))
        elif re.match(r'[\s"]*\d', line) or (rows and re.match(r"[\s,;]*[^#\s,;]", line)):
            raise ValueError(
                f"{path}, line {number}: expected a time and a file name, got {line!r}"
            )
    return sorted(rows)


def _tum(folder: Path) -> _Found | None:
    if not (index := _child(folder, "depth.txt")):
        return None
    truth, colors = _child(folder, "groundtruth.txt"), _tum_index(_child(folder, "rgb.txt"))
    timeline, color_times = (
        Timeline(_numbers(truth, 8) if truth else np.empty((0, 8))),
        np.array([t for t, _ in colors]),
    )
    entries = []
    for time, depth in _tum_index(index):
        after = int(np.searchsorted(color_times, time))
        delay, color = min(
            ((abs(t - time), p) for t, p in colors[max(after - 1, 0) : after + 1]),
            default=(np.inf, None),
        )
        entries.append(
            _Entry(time, depth, color if delay <= _COLOR_DELAY else None, timeline.at(time))
        )
    if not entries:
        raise ValueError(f"{index}: it lists no images")
    labels = " ".join(
        [*(_text(path)[:300] for path in (index, truth) if path), folder.resolve().name]
    )
    sensor = re.search(r"(?:freiburg|(?<![a-z])fr)([123])", labels, re.I)
    return _Found("TUM", entries, _FREIBURG[sensor[1]] if sensor else None, (640, 480), 5000.0)


def _numbered_frames(folder: Path) -> _Found | None:
    """Read 7-Scenes' and 3DMatch's layout, from a scene's folder or from one of its runs."""
    runs = [
        folder,
        *sorted(p for p in folder.iterdir() if p.is_dir() and p.name.lower().startswith("seq")),
    ]
    entries: list[_Entry] = []
    for run in runs:
        held = {path.name.lower(): path for path in _files(run, (*_COLOR_SUFFIXES, ".txt"))}
        for stem in (
            name.removesuffix(".depth.png") for name in held if name.endswith(".depth.png")
        ):
            color, pose = (
                held.get(f"{stem}.color.png") or held.get(f"{stem}.color.jpg"),
                held.get(f"{stem}.pose.txt"),
            )
            entries.append(_Entry(len(entries), held[f"{stem}.depth.png"], color, _pose_in(pose)))
    if not entries:
        return None
    for place in (folder, folder.resolve().parent):
        if path := _child(place, "camera-intrinsics.txt"):
            return _Found("3DMatch", entries, _intrinsics_of(path, _numbers(path, 3)))
        if _child(place, "trainsplit.txt"):
            return _Found("7-Scenes", entries, _SEVEN_SCENES, (640, 480))
    return _Found("7-Scenes", entries)


def _pose_in(path: Path | None) -> Image | None:
    try:
        return _pose_or_none(_numbers(path, 4)) if path else None
    except (OSError, ValueError):
        return None


def _intrinsics_of(path: Path, matrix: Image) -> tuple[float, ...]:
    try:
        camera = Camera.from_matrix(matrix, 1, 1)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return camera.fx, camera.fy, camera.cx, camera.cy


def _depth_folder(folder: Path) -> _Found:
    """Read Redwood's layout, or a plain folder of depth images."""
    inner = _child(folder, "depth")
    depths = _files(inner or folder, _DEPTH_SUFFIXES)
    colors = _files(_child(folder, "color", "image", "rgb") if inner else None, _COLOR_SUFFIXES)
    by_name = {path.stem: path for path in colors}
    if len(colors) == len(depths) and by_name.keys().isdisjoint(path.stem for path in depths):
        by_name = {depth.stem: color for depth, color in zip(depths, colors, strict=True)}
    logs = [path] if (path := _child(folder, "trajectory.log")) else _files(folder, (".log",))
    if len(logs) > 1:
        raise ValueError(
            f"{folder}: it has several .log files; name the one with the poses trajectory.log"
        )
    poses = _log_poses(logs[0]) if logs else {}
    entries = [
        _Entry(k, path, by_name.get(path.stem), poses.get(k)) for k, path in enumerate(depths)
    ]
    found = (
        _Found("Redwood", entries, _PRIMESENSE, (640, 480)) if logs else _Found("plain", entries)
    )
    for path in _files(folder, (".json",)):
        if "intrinsic_matrix" in (text := _text(path)):
            try:
                lens = json.loads(text)
                matrix, size = (
                    np.reshape(lens["intrinsic_matrix"], (3, 3)).T,
                    (lens["width"], lens["height"]),
                )
            except (KeyError, TypeError, ValueError) as error:
                raise ValueError(f"{path}: it is not a camera's JSON file ({error})") from None
            units = lens.get("depth_scale", None)
            return found._replace(
                intrinsics=_intrinsics_of(path, matrix), size=size, units_per_metre=units
            )
    return found


def _log_poses(path: Path) -> dict[int, Image | None]:
    """Read records of three integers, the first a frame's number, and then a 4 x 4 matrix."""
    lines = [
        (k, words)
        for k, line in enumerate(_text(path).splitlines(), 1)
        if (words := line.replace(",", " ").replace(";", " ").split()) and words[0][0] != "#"
    ]
    poses = {}
    for first in range(0, len(lines), 5):
        (number, head), *rows = lines[first : first + 5]
        try:
            matrix = np.array([row for _, row in rows], np.float64).reshape(4, 4)
            frame, _, _ = map(int, head)
        except ValueError:
            raise ValueError(
                f"{path}, line {number}: expected three integers, and then a 4 x 4 pose"
            ) from None
        poses[frame] = _pose_or_none(matrix)
    return poses
