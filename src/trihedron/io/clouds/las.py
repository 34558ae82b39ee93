"""LAS and LAZ files, through laspy."""

import math
import struct
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from ...geometry.cloud import Cloud
from ...runtime.install import missing_extra
from .columns import COLORS, POINTS, as_word, cloud_of, columns_of, flattened

try:
    import laspy
except ImportError as error:
    raise missing_extra("a LAS or LAZ file", "las") from error

_WITH_COLORS = {0: 2, 1: 3, 4: 5, 6: 7, 9: 10}
_OWN_RECORDS = {("LASF_Spec", 4), ("laszip encoded", 22204), ("copc", 1), ("copc", 1000)}
"""These describe how the points are stored, and are written anew."""
_WKT = ("LASF_Projection", 2112)
_EXACT = "_exact"
"""Ends the name of a column whose values do not fit the standard field of its name."""
_KEPT = ("file_source_id", "system_identifier", "uuid", "creation_date")
_POINTS_AT_ONCE = 2**20


def _is_compressed(name: str) -> bool:
    if (is_laz := name.lower().endswith(".laz")) and not laspy.LazBackend.detect_available():
        raise missing_extra("a LAZ file", "las")
    return is_laz


def read_las(path: Path) -> Cloud:
    _is_compressed(path.name)
    try:
        with laspy.open(path) as reader:
            header = reader.header
            # In pieces, so that a wrong count in the header cannot claim all memory.
            pieces = [piece.array for piece in reader.chunk_iterator(_POINTS_AT_ONCE)]
    except (laspy.LaspyException, RuntimeError, ValueError, struct.error, OverflowError) as error:
        raise ValueError(f"it is cut off, or not a LAS file: {error}") from None
    rows = np.concatenate([np.empty(0, header.point_format.dtype()), *pieces])
    if len(rows) != header.point_count:
        raise ValueError(
            f"it is cut off: it holds {len(rows):,} of its {header.point_count:,} points"
        )
    points = laspy.ScaleAwarePointRecord(rows, header.point_format, header.scales, header.offsets)
    names = [*POINTS, *list(header.point_format.dimension_names)[3:]]
    columns = {unquote(name): np.asarray(points[name]) for name in names}
    for name in header.point_format.standard_dimension_names:
        if name + _EXACT in columns:
            columns[name] = columns.pop(name + _EXACT)
    # The standard asks for 16-bit colours, and many programs store 8.
    channels = [name for name in COLORS if name in columns]
    has_bytes = "red" in columns and max(columns[name].max(initial=0) for name in channels) < 256
    if has_bytes or all((columns[name] % 257 == 0).all() for name in channels):
        columns |= {name: columns[name].astype(np.uint8) for name in channels if "red" in columns}
    records = [
        [
            (r.user_id, r.record_id, r.description, r.record_data_bytes())
            for r in group or []
            if (r.user_id, r.record_id) not in _OWN_RECORDS
        ]
        for group in (header.vlrs, header.evlrs)
    ]
    own = {name: getattr(header, name) for name in _KEPT} | {
        "version": str(header.version),
        "point_format": header.point_format.id,
        "global_encoding": header.global_encoding.value,
        "byte_colors": bool(has_bytes),
        "vlrs": records[0],
        "evlrs": records[1],
    }
    metadata = {
        "scale": tuple(header.scales.tolist()),
        "offset": tuple(header.offsets.tolist()),
        "las": own,
    }
    if (crs := _crs_in(own)) is not None:
        metadata["crs"] = crs
    return cloud_of(columns, metadata)


def _crs_in(own: dict[str, Any]) -> str | None:
    records = (*own.get("vlrs", []), *own.get("evlrs", []))
    texts = (
        record[3].rstrip(b"\0").decode(errors="replace") for record in records if record[:2] == _WKT
    )
    return next(texts, None)


def write_las(file: BinaryIO, cloud: Cloud) -> None:
    if not np.isfinite(cloud.points).all():
        raise ValueError("LAS cannot hold points that are not finite; select the others first")
    own, columns = cloud.metadata.get("las", {}), flattened(columns_of(cloud))
    header = _header(cloud, own)
    if cloud.colors is not None:
        factor = 65535 if cloud.colors.dtype.kind == "f" else 1 if own.get("byte_colors") else 257
        for name in COLORS[: cloud.colors.shape[1]]:
            columns[name] = np.rint(
                np.nan_to_num(columns[name] * float(factor)).clip(0, 65535)
            ).astype(np.uint16)
    standard = {field.name: field for field in header.point_format.standard_dimensions}
    stored = {}
    for name, values in list(columns.items())[3:]:
        word = name if name.isascii() and name.isprintable() and "%" not in name else as_word(name)
        if name not in standard or not _fits(values, standard[name]):
            word += _EXACT * (name in standard)
            if len(word) > 32:
                raise ValueError(
                    f"LAS names have at most 32 letters, and attribute {name!r} has more"
                )
            header.add_extra_dim(laspy.ExtraBytesParams(word, values.dtype))
        stored[word] = (
            values if word not in standard else values.astype(standard[word].dtype or np.uint8)
        )
    data = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(len(cloud), header=header))
    data.X, data.Y, data.Z = (
        np.rint((cloud.points - header.offsets) / header.scales).astype(np.int32).T
    )
    for word, values in stored.items():
        data[word] = values
    data.write(file, do_compress=_is_compressed(file.name))


def _fits(values: NDArray[Any], field: Any) -> bool:
    if field.kind == laspy.DimensionKind.FloatingPoint:
        return values.dtype.kind == "f" or int(abs(values).max(initial=0)) <= 2**53
    return bool(((values >= field.min) & (values <= field.max) & (values % 1 == 0)).all())


def _header(cloud: Cloud, own: dict[str, Any]) -> Any:
    number, version = own.get("point_format", 6), max(own.get("version", "1.4"), "1.2")
    number = number if cloud.colors is None else _WITH_COLORS.get(number, number)
    crs, groups = cloud.metadata.get("crs"), [list(own.get(key, [])) for key in ("vlrs", "evlrs")]
    is_new_crs = crs is not None and crs != _crs_in(own)
    if is_new_crs:
        groups = [[record for record in group if record[0] != _WKT[0]] for group in groups]
        groups[0].append((*_WKT, "", str(crs).encode() + b"\0"))
    header = laspy.LasHeader(version="1.4" if is_new_crs else version, point_format=number)
    header.global_encoding.value = own.get("global_encoding", 0)
    header.global_encoding.wkt = header.global_encoding.wkt or is_new_crs or number >= 6
    for name in own.keys() & _KEPT:
        setattr(header, name, own[name])
    header.vlrs.extend(laspy.VLR(*record) for record in groups[0])
    if groups[1]:
        header.evlrs = laspy.vlrs.vlrlist.VLRList(laspy.VLR(*record) for record in groups[1])
    header.scales, header.offsets = _grid(cloud)
    return header


def _grid(cloud: Cloud) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the cloud's own scale and offset if they can hold it, or else the finest that can."""
    points = cloud.points.astype(np.float64) if len(cloud) else np.zeros((1, 3))
    low, high = points.min(0), points.max(0)
    finest = 10.0 ** math.ceil(
        math.log10(max((high - low).max() / 2**31, abs(points).max() * 1e-15, 1e-12))
    )
    scale = np.broadcast_to(np.asarray(cloud.metadata.get("scale", finest), np.float64), 3)
    offset = np.broadcast_to(np.asarray(cloud.metadata.get("offset", 0), np.float64), 3)
    if not (scale > 0).all() or not np.isfinite([scale, offset]).all():
        raise ValueError(
            f"the scale must be positive and the offset finite, got {scale} and {offset}"
        )

    def holds(origin: NDArray[np.float64]) -> NDArray[np.bool_]:
        return np.asarray(np.maximum(high - origin, origin - low) / scale < 2**31 - 1)

    middle = offset + np.rint(((low + high) / 2 - offset) / scale) * scale
    offset = np.where(holds(offset), offset, middle)
    if not holds(offset).all():
        raise ValueError(
            f"LAS cannot span {(high - low).tolist()} in steps of {scale.tolist()}; "
            "change metadata['scale']"
        )
    return scale.copy(), offset
