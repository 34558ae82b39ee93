"""Clouds as plain tables: text, NumPy's files, and KITTI's."""

import re
from functools import partial
from itertools import islice
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ...geometry.cloud import Cloud
from ..saving import check_float32_suffices, records_of
from ..tables import Table, is_number, read_table
from .columns import POINTS, as_word, cloud_of, columns_of, flattened, guessed_names, named

_HEAD_LINES, _ROWS_AT_ONCE = 1000, 2**16


def read_text(path: Path) -> Cloud:
    with path.open("rb") as file:
        is_long = sum(1 for _ in islice(file, _HEAD_LINES + 1)) > _HEAD_LINES
    table = read_table(path, _HEAD_LINES if is_long else None)
    values = _clean_columns(path, table) if is_long else None
    if values is None:
        table = read_table(path) if is_long else table
        values = _columns(table)
    header = _header(table)
    if not table.lines:
        if not header:
            raise ValueError("it has no line with three numbers")
        values = [np.empty(0)] * len(header)
    if len(values) < len(header) <= len(table.columns):  # the last columns are empty
        header = header[: len(values)]
    is_titled = table.separator != " " and len(table.preamble[-1:] and table.preamble[-1]) == len(
        values
    )
    if is_titled and not header and len(values) > 3:
        raise ValueError("its header does not say which columns are x, y and z")
    if header and len(header) != len(values):
        raise ValueError(f"its header names {len(header)} columns, but its rows have {len(values)}")
    if (
        not header
        and len(values) > 3
        and len(values[0]) > 2
        and (np.diff(values[0]) == 1).all()
        and values[0].dtype.kind == "i"
    ):
        raise ValueError(
            "its first column may be x, or the rows' numbers; add a header that names x, y and z"
        )
    return cloud_of(named(header or guessed_names(values), values))


def _width(table: Table) -> int:
    """Return the number of columns, less any empty ones at the end."""
    return max((k + 1 for k, cells in enumerate(table.columns) if any(cells)), default=0)


def _header(table: Table) -> list[str]:
    """Return the names in the last line above the data that has x, y and z."""
    for cells in reversed(table.preamble):
        names = [re.sub(r"^//\s*|\s*[(\[][^\d]*[)\]]$", "", cell) for cell in cells]
        names = names[names[0] == "" and len(names) > _width(table) :]
        if set(POINTS) <= {name.lower() for name in names}:
            while not names[-1]:
                names.pop()
            return [name or f"column_{k + 1}" for k, name in enumerate(names)]
        if len(cells) == len(table.columns) > 3 and {"easting", "northing"} <= {
            name.lower() for name in names
        }:
            aliases = {"easting": "x", "northing": "y", "elevation": "z", "height": "z"}
            return [aliases.get(name.lower(), name) for name in names]
    return []


def _is_whole(cells: Any) -> bool:
    return all(re.fullmatch(r"[-+]?\d{1,19}", cell) and abs(int(cell)) < 2**63 for cell in cells)


def _columns(table: Table) -> list[NDArray[Any]]:
    numeric = [k for k in range(_width(table)) if table.is_numeric(k) or not _header(table)]
    found = dict(zip(numeric, table.numbers(numeric).T, strict=True))
    return [
        np.array(cells, np.int64)
        if _is_whole(cells)
        else found[k]
        if k in found
        else np.array(cells)
        for k, cells in enumerate(table.columns[: _width(table)])
    ]


def _clean_columns(path: Path, head: Table) -> list[NDArray[Any]] | None:
    """Read a long file many times faster, if all that follows its first row is plain numbers."""
    if not head.lines or not all(is_number(cells[0]) for cells in head.columns):
        return None
    fields = [(str(k), "i8" if _is_whole(cells) else "f8") for k, cells in enumerate(head.columns)]
    separator = None if head.separator == " " else head.separator
    try:
        rows = np.loadtxt(
            path, fields, None, separator, skiprows=head.lines[0] - 1, encoding="utf-8-sig"
        )
    except ValueError:
        return None
    return [rows[name] for name, _ in fields]


def _write_text(separator: str, lead: str, file: BinaryIO, cloud: Cloud) -> None:
    columns = flattened(columns_of(cloud))
    if len(columns) > 3 or not lead or not len(cloud):
        file.write(f"{lead}{separator.join(map(as_word, columns))}\n".encode())
    line = (
        separator.join(
            "%.9g" if x.dtype == np.float32 and name in POINTS else "%r"
            for name, x in columns.items()
        )
        + "\n"
    )
    for first in range(0, len(cloud), _ROWS_AT_ONCE):
        rows = zip(
            *(x[first : first + _ROWS_AT_ONCE].tolist() for x in columns.values()), strict=True
        )
        file.write("".join(map(line.__mod__, rows)).encode())


write_xyz, write_csv = partial(_write_text, " ", "# "), partial(_write_text, ",", "")


def read_npy(path: Path) -> Cloud:
    try:  # mapping it checks its size before any memory is taken
        array = np.lib.format.open_memmap(path, "r")
    except (ValueError, SyntaxError, TokenError) as error:
        raise ValueError(f"it is not a whole .npy file of numbers: {error}") from None
    if array.dtype.names and array.ndim == 1:
        return cloud_of({name: np.asarray(array[name]) for name in array.dtype.names})
    if array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind not in "fiu":
        raise ValueError(
            f"it must hold (N, 3) numbers or more columns, got {array.dtype} {array.shape}"
        )
    if array.shape[1] > 64 and len(array) <= 16:
        raise ValueError(
            f"it must hold a row for each point, got shape {array.shape}; is it transposed?"
        )
    values = list(np.asarray(array).T)
    return cloud_of(named(guessed_names(values), values))


def write_npy(file: BinaryIO, cloud: Cloud) -> None:
    columns = columns_of(cloud)
    np.save(file, cloud.points if len(columns) == 3 else records_of(columns), allow_pickle=False)


def _bin_columns(path: Path) -> tuple[str, ...]:
    """Return KITTI's columns or, for a name that ends as nuScenes' do, those."""
    return (*POINTS, "intensity", *["ring"] * path.name.lower().endswith(".pcd.bin"))


def read_bin(path: Path) -> Cloud:
    names, data = _bin_columns(path), path.read_bytes()
    if len(data) % (4 * len(names)):
        raise ValueError(f"its {len(data):,} bytes are not rows of float32 {', '.join(names)}")
    values = np.frombuffer(data, "<f4").reshape(-1, len(names)).T
    return cloud_of(dict(zip(names, values, strict=True)))


def write_bin(file: BinaryIO, cloud: Cloud) -> None:
    check_float32_suffices("a .bin file", cloud.points)
    columns = {
        name.lower().removeprefix("scalar_"): x
        for name, x in columns_of(cloud).items()
        if x.ndim == 1
    }
    values = [columns.get(name, np.zeros(len(cloud))) for name in _bin_columns(Path(file.name))]
    file.write(np.stack(values, 1).astype("<f4").tobytes())
