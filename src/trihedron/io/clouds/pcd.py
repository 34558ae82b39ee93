"""The Point Cloud Library's files: ASCII, binary or compressed, of any version."""

import re
import struct
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ...geometry.cloud import Cloud
from ...runtime.arrays import NUMPY
from ...runtime.kernel import kernel
from ...runtime.lang import Bytes, Ints
from ..saving import records_of
from ..text_meshes import numbers
from .columns import COLORS, as_word, bytes_of, cloud_of, columns_of, named

_KINDS = {"F4", "F8", *(f"{sign}{size}" for sign in "IU" for size in (1, 2, 4, 8))}
_NO_VIEWPOINT = (0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0)
_MOST_EXPANSION = 88
"""Three bytes of LZF stand for at most 264."""


def read_pcd(data: bytes) -> Cloud:
    end = re.search(rb"^[ \t]*DATA[ \t]+(\w+)[ \t]*(?:\r?\n|\Z)", data, re.I | re.M)
    if not end:
        raise ValueError("it is cut off, or not a PCD file: the header has no DATA line")
    lines = map(str.split, data[: end.start()].decode("utf-8-sig", "replace").splitlines())
    header = {words[0].upper(): words[1:] for words in lines if words}
    names = header.get("FIELDS") or header.get("COLUMNS", [])
    kinds, sizes, counts = (
        header.get(key, [usual] * len(names))
        for key, usual in (("TYPE", "F"), ("SIZE", "4"), ("COUNT", "1"))
    )
    if not names or {len(kinds), len(sizes), len(counts)} != {len(names)}:
        raise ValueError("its FIELDS, SIZE, TYPE and COUNT lines differ in length")
    kinds = [kind.upper() + size for kind, size in zip(kinds, sizes, strict=True)]
    if not set(kinds) <= _KINDS:
        raise ValueError(f"it has a field of the unknown type {min(set(kinds) - _KINDS)[:10]!r}")
    width, height = _whole(header.get("WIDTH", ["0"])), _whole(header.get("HEIGHT", ["1"]))
    count = _whole(header.get("POINTS", [str(width * height)]))
    fields = [
        (np.dtype(f"<{kind.lower()}"), _whole([n])) for kind, n in zip(kinds, counts, strict=True)
    ]
    encoding = end[1].decode().lower()
    if encoding not in _READERS:
        raise ValueError(f"its data is {encoding[:40]!r}, not ascii, binary or binary_compressed")
    if (
        encoding == "ascii"
    ):  # a packed colour is written as an integer or as a float, whatever its type
        fields = [
            (np.dtype("f8") if _is_packed(name) else kind, n)
            for name, (kind, n) in zip(names, fields, strict=True)
        ]
    values = _READERS[encoding](data[end.end() :], count, fields)
    kept = [
        (name, x[:, 0] if x.shape[1] == 1 else x)
        for name, x in zip(names, values, strict=True)
        if name != "_"
    ]
    columns = named([name for name, _ in kept], [x for _, x in kept])
    if packed := next(
        (name for name in columns if _is_packed(name) and columns[name].ndim == 1), None
    ):
        channels = _unpacked(columns.pop(packed))
        columns |= dict(zip(COLORS[: len(packed)], channels, strict=False))
    metadata: dict[str, Any] = {"width": width, "height": height} if height > 1 else {}
    viewpoint = tuple(numbers([word.encode() for word in header.get("VIEWPOINT", [])]).tolist())
    if len(viewpoint) == 7 and viewpoint != _NO_VIEWPOINT:
        metadata["viewpoint"] = viewpoint
    return cloud_of(columns, metadata)


def _whole(words: list[str]) -> int:
    if len(words) != 1 or not words[0].isdecimal():
        raise ValueError(f"its header has {' '.join(words)[:40]!r} where a count belongs")
    return int(words[0])


def _is_packed(name: str) -> bool:
    return name.lower() in ("rgb", "rgba")


def _unpacked(colors: NDArray[Any]) -> list[NDArray[np.uint8]]:
    if colors.itemsize == 8:
        is_whole = (colors == colors.round()) & (abs(colors) < 2**32)
        bits = np.where(is_whole, colors, colors.astype(np.float32).view(np.uint32))
        colors = bits.astype(np.int64).astype(np.uint32)
    words = colors.astype(colors.dtype.kind + "4").view(np.uint32)
    return [(words >> shift).astype(np.uint8) for shift in (16, 8, 0, 24)]


Fields = list[tuple[np.dtype[Any], int]]


def _cut_off(count: int) -> ValueError:
    return ValueError(f"it is cut off, or its header is wrong: it does not hold {count:,} points")


def _from_text(data: bytes, count: int, fields: Fields) -> list[NDArray[Any]]:
    words, width = data.split(), sum(n for _, n in fields)
    if len(words) != count * width:
        raise _cut_off(count)
    table, ends = numbers(words).reshape(count, width), np.cumsum([n for _, n in fields])
    columns = [
        table[:, end - n : end].astype(kind) for (kind, n), end in zip(fields, ends, strict=True)
    ]
    for column, end in zip(columns, ends, strict=True):
        if (
            column.dtype.kind != "f" and column.itemsize == 8
        ):  # too long for a float, such as a time
            for k in range(1, column.shape[1] + 1):
                column[:, -k] = np.array(words[end - k :: width]).astype(column.dtype)
    return columns


def _from_rows(data: bytes, count: int, fields: Fields) -> list[NDArray[Any]]:
    if len(data) < count * sum(kind.itemsize * n for kind, n in fields):
        raise _cut_off(count)
    table = np.frombuffer(data, [(str(k), kind, (n,)) for k, (kind, n) in enumerate(fields)], count)
    return [table[str(k)] for k in range(len(fields))]


def _from_lzf(data: bytes, count: int, fields: Fields) -> list[NDArray[Any]]:
    """Read fields that follow one another, each for all points."""
    sizes = [count * kind.itemsize * n for kind, n in fields]
    packed, size = struct.unpack_from("<II", data.ljust(8, b"\0"))
    if size != sum(sizes) or size > _MOST_EXPANSION * packed or packed > max(len(data) - 8, 0):
        raise _cut_off(count)
    out, written = np.empty(size, np.uint8), np.zeros(1, np.int64)
    expand_lzf.launch(
        NUMPY,
        "float32",
        (1,),
        np.frombuffer(data[8:] + b"\0\0", np.uint8),
        packed,
        out,
        size,
        written,
    )
    if written[0] != size:
        raise ValueError("its compressed data is damaged")
    parts = np.split(out, np.cumsum(sizes)[:-1])
    return [
        part.view(kind).reshape(count, n) for part, (kind, n) in zip(parts, fields, strict=True)
    ]


@kernel()
def expand_lzf(index: int, data: Bytes, length: int, out: Bytes, size: int, written: Ints) -> None:
    """Count what is written only if all of it is sound. Two more bytes of `data` can be read."""
    k, end = 0, 0
    while k < length:
        code, k = int(data[k]), k + 1
        run, back = code + 1, 0
        if code >= 32:
            run = (code >> 5) + 2
            if run == 9:
                run, k = run + int(data[k]), k + 1
            back, k = ((code & 31) << 8 | int(data[k])) + 1, k + 1
        if end + run > size or back > end or k + (0 if back else run) > length:
            return
        for j in range(run):
            out[end + j] = out[end + j - back] if back else data[k + j]
        k, end = k + (0 if back else run), end + run
    written[0] = end


_READERS = {"ascii": _from_text, "binary": _from_rows, "binary_compressed": _from_lzf}


def write_pcd(file: BinaryIO, cloud: Cloud) -> None:
    columns = columns_of(cloud, ("normal_x", "normal_y", "normal_z"))
    if any(map(_is_packed, columns)):
        raise ValueError("an attribute cannot be stored under the name 'rgb' or 'rgba'")
    if cloud.colors is not None:
        channels = [
            bytes_of(columns.pop(name)).astype(np.uint32)
            for name in COLORS[: cloud.colors.shape[1]]
        ]
        shifts = np.array([16, 8, 0, 24][: len(channels)], np.uint32)
        packed: Any = (np.stack(channels, 1) << shifts).sum(1, np.uint32)
        columns |= {"rgba": packed} if len(channels) == 4 else {"rgb": packed.view(np.float32)}
    width, height = cloud.metadata.get("width", 0), cloud.metadata.get("height", 0)
    width, height = (width, height) if 0 < width * height == len(cloud) else (len(cloud), 1)
    header = {
        "VERSION": ["0.7"],
        "FIELDS": list(map(as_word, columns)),
        "SIZE": [x.itemsize for x in columns.values()],
        "TYPE": [x.dtype.kind.upper() for x in columns.values()],
        "COUNT": [x.shape[1] if x.ndim == 2 else 1 for x in columns.values()],
        "WIDTH": [int(width)],
        "HEIGHT": [int(height)],
        "VIEWPOINT": [float(x) for x in cloud.metadata.get("viewpoint", _NO_VIEWPOINT)],
        "POINTS": [len(cloud)],
        "DATA": ["binary"],
    }
    lines = (f"{key} {' '.join(map(str, values))}\n" for key, values in header.items())  # type: ignore[call-overload]
    file.write("".join(lines).encode())
    file.write(records_of(columns).tobytes())
