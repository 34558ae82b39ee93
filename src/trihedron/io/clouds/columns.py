"""A cloud as the named columns that files hold, and back."""

from typing import Any
from urllib.parse import quote, unquote

import numpy as np
from numpy.typing import NDArray

from ...geometry.cloud import Cloud

Columns = dict[str, NDArray[Any]]
"""Arrays with a value, or a row of values, for each point."""

POINTS, NORMALS, COLORS = ("x", "y", "z"), ("nx", "ny", "nz"), ("red", "green", "blue", "alpha")
_SPELLINGS = {
    "points": (POINTS,),
    "normals": (NORMALS, ("normal_x", "normal_y", "normal_z"), ("normalx", "normaly", "normalz")),
    "colors": (
        COLORS,
        COLORS[:3],
        tuple(f"diffuse_{c}" for c in COLORS[:3]),
        ("r", "g", "b", "a"),
        ("r", "g", "b"),
    ),
}


def cloud_of(columns: Columns, metadata: dict[str, Any] | None = None) -> Cloud:
    """Gather coordinates, normals and colours, in any letter case. The rest are attributes."""
    rest, parts = {name: x.astype(x.dtype.newbyteorder("=")) for name, x in columns.items()}, {}
    names = {name.lower(): name for name in reversed(rest) if rest[name].ndim == 1}
    for part, spellings in _SPELLINGS.items():
        if found := next((group for group in spellings if set(group) <= names.keys()), None):
            parts[part] = np.stack([rest.pop(names[name]) for name in found], 1)
    if "points" not in parts:
        raise ValueError("it has no x, y and z")
    points, colors = parts["points"], parts.get("colors")
    if points.dtype.kind not in "fiu":
        raise ValueError(f"its coordinates are not numbers but {points.dtype}")
    points = points if points.dtype.kind == "f" else points.astype(np.float64)
    colors = None if colors is None else _colors(colors)
    return Cloud(points, parts.get("normals"), colors, _regrouped(rest), metadata or {})


def _colors(stored: NDArray[Any]) -> NDArray[Any]:
    most = np.nanmax(stored, initial=0)
    if stored.dtype == np.uint16 or 255 < most <= 65535:
        return np.asarray(stored / np.float32(65535), np.float32)
    if stored.dtype.kind != "f" or (most > 1 and (stored == stored.round()).all()):
        if most > 255 or stored.min(initial=0) < 0:
            raise ValueError("its colours are not from 0 to 255, nor to 65,535")
        return stored.astype(np.uint8)
    return stored


def columns_of(cloud: Cloud, normals: tuple[str, ...] = NORMALS) -> Columns:
    """Return a NumPy cloud's columns, or raise for an attribute that would not come back."""
    groups = ((POINTS, cloud.points), (normals, cloud.normals), (COLORS, cloud.colors))
    columns = {
        name: column
        for names, array in groups
        if array is not None
        for name, column in zip(names, array.T, strict=False)
    }
    for name, values in cloud.attributes.items():
        if not isinstance(name, str) or not name or name.lower() in columns:
            raise ValueError(f"an attribute cannot be stored under the name {name!r}")
        if values.ndim > 2 or values.dtype.kind not in "biuf" or 0 in values.shape[1:]:
            raise ValueError(
                f"attribute {name!r} must hold a number or a row of them for each point, "
                f"got {values.dtype} of shape {values.shape}"
            )
    stored = {"b1": "u1", "f2": "f4"}
    return {
        name: values.astype(stored.get(values.dtype.str[1:], values.dtype), copy=False)
        for name, values in (columns | dict(cloud.attributes)).items()
    }


def flattened(columns: Columns) -> Columns:
    """Split each row of values into the columns `name[0]`, `name[1]` and so on."""
    flat = {}
    for name, values in columns.items():
        if values.ndim == 1:
            flat[name] = values
        else:
            flat |= {f"{name}[{k}]": column for k, column in enumerate(values.T)}
    return flat


def _regrouped(flat: Columns) -> Columns:
    columns = {}
    while flat:
        name = next(iter(flat))
        stem, parts = name.removesuffix("[0]"), list[NDArray[Any]]()
        while stem != name and f"{stem}[{len(parts)}]" in flat:
            parts.append(flat.pop(f"{stem}[{len(parts)}]"))
        columns[stem] = np.stack(parts, 1) if parts else flat.pop(name)
    return columns


def as_word(name: str) -> str:
    """Escape a name, so that it is one word in a header and no formula in a spreadsheet."""
    word = quote(name, safe="[]")
    is_plain = word[0].isalpha() or word[0] == "%"
    return (
        word
        if is_plain and word.lower() not in ("nan", "inf", "infinity")
        else f"%{ord(word[0]):02X}{word[1:]}"
    )


def named(words: list[str], values: list[NDArray[Any]]) -> Columns:
    """Return columns under their unescaped names, or raise if two have the same."""
    columns = dict(zip(map(unquote, words), values, strict=True))
    if len(columns) < len(words):
        twice = max(words, key=words.count)
        raise ValueError(f"it has two columns named {twice[:40]!r}")
    return columns


def guessed_names(values: list[NDArray[Any]]) -> list[str]:
    """Name columns that have no header by what they hold. One left over is the intensity."""
    names = [*POINTS, *(f"column_{k + 1}" for k in range(3, len(values)))]
    for first in range(len(values) - 3, 2, -1):
        three = np.stack(values[first : first + 3], 1)
        three = three[np.isfinite(three).all(1)].astype(np.float64)
        if not len(three) or not all(
            name.startswith("column") for name in names[first : first + 3]
        ):
            continue
        lengths = np.linalg.norm(three, axis=1)
        is_whole = (three == three.round()).all() and 0 <= three.min() <= three.max() <= 255
        # A constant 255 after three colours is their opacity.
        is_opacity = (
            first > 3
            and is_whole
            and (three[:, 2] == 255).all()
            and values[first - 1].max() <= 255
            and (values[first - 1] % 1 == 0).all()
        )
        if lengths.any() and ((abs(lengths - 1) < 0.01) | (lengths == 0)).all():
            names[first : first + 3] = NORMALS if "nx" not in names else names[first : first + 3]
        elif is_whole and three.max() > 1 and "red" not in names:
            names[first - is_opacity : first + 3] = COLORS[: 3 + is_opacity]
    left = [k for k, name in enumerate(names) if name.startswith("column")]
    if left == [3]:
        names[3] = "intensity"
    return names


def bytes_of(colors: NDArray[Any]) -> NDArray[np.uint8]:
    """Return colours as uint8."""
    if colors.dtype.kind == "f":
        colors = np.rint(255 * np.nan_to_num(colors).clip(0, 1))
    return colors.astype(np.uint8)
