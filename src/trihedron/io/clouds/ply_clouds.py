"""Clouds in PLY files."""

from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ...geometry.cloud import Cloud
from ..ply import Ragged, read_elements, write_vertices
from .columns import as_word, cloud_of, columns_of, named


def read_ply(data: bytes) -> Cloud:
    vertex = read_elements(data, keep_case=True).get("vertex", {})
    columns = [_rows(name, x) if isinstance(x, Ragged) else x for name, x in vertex.items()]
    return cloud_of(named(list(vertex), columns))


def _rows(name: str, ragged: Ragged) -> NDArray[Any]:
    """Return a list property as rows, padded with NaN if their lengths differ."""
    sizes, longest = ragged.sizes, int(ragged.sizes.max(initial=0))
    if (sizes == longest).all():
        return ragged.values.reshape(len(sizes), longest)
    if len(sizes) * longest > 100 * (len(sizes) + len(ragged.values)):
        raise ValueError(f"the lists of its property {name!r} differ too much in length")
    rows = np.full((len(sizes), longest), np.nan)
    rows[np.arange(longest) < sizes[:, None]] = ragged.values
    return rows


def write_ply(file: BinaryIO, cloud: Cloud) -> None:
    write_vertices(file, {as_word(name): _narrowed(x) for name, x in columns_of(cloud).items()})


def _narrowed(values: NDArray[Any]) -> NDArray[Any]:
    """Return 64-bit integers in 32 bits if they fit: few readers know a wider type."""
    if (
        values.dtype.kind in "iu"
        and values.itemsize == 8
        and (values.astype(np.int32) == values).all()
    ):
        return values.astype(np.int32)
    return values
