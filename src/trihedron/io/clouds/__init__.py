"""Cloud files, told apart by their suffix."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ...geometry.cloud import Cloud
from ...runtime.arrays import Array, locate
from ...runtime.atomic import replacing
from ..saving import host_colors, host_reals
from . import plain
from .pcd import read_pcd, write_pcd
from .ply_clouds import read_ply, write_ply


def _read_las(path: Path) -> Cloud:
    from .las import read_las

    return read_las(path)


def _write_las(file: BinaryIO, cloud: Cloud) -> None:
    from .las import write_las

    write_las(file, cloud)


CLOUD_FORMATS: dict[str, tuple[Callable[[Path], Cloud], Callable[[BinaryIO, Cloud], None]]] = {
    ".ply": (lambda path: read_ply(path.read_bytes()), write_ply),
    ".pcd": (lambda path: read_pcd(path.read_bytes()), write_pcd),
    ".las": (_read_las, _write_las),
    ".laz": (_read_las, _write_las),
    ".xyz": (plain.read_text, plain.write_xyz),
    ".txt": (plain.read_text, plain.write_xyz),
    ".csv": (plain.read_text, plain.write_csv),
    ".npy": (plain.read_npy, plain.write_npy),
    ".bin": (plain.read_bin, plain.write_bin),
}


def read_cloud(path: str | os.PathLike[str]) -> Cloud:
    """Read a PLY, PCD, LAS, LAZ, text, .npy or KITTI .bin file as a cloud of NumPy arrays.

    Points keep their order and precision, NaN ones too. A damaged file raises `ValueError`.
    """
    path = Path(path)
    read = CLOUD_FORMATS[_suffix(path)][0]
    try:
        with np.errstate(all="ignore"):
            return read(path)
    except ValueError as error:
        cause = str(error)
        raise ValueError(cause if cause.startswith(str(path)) else f"{path}: {cause}") from None


def write_cloud(path: str | os.PathLike[str], cloud: Cloud | Array) -> None:
    """Write a cloud or `(N, 3)` points, so that the file is either whole or as it was."""
    path = Path(path)
    write = CLOUD_FORMATS[_suffix(path)][1]
    cloud = cloud if isinstance(cloud, Cloud) else Cloud(cloud)
    cloud = replace(
        cloud,
        points=host_reals(cloud.points),
        normals=host_reals(cloud.normals),
        colors=host_colors(cloud.colors),
        attributes={name: locate(name, x)[0].to_numpy(x) for name, x in cloud.attributes.items()},
    )
    try:
        with replacing(path) as file, np.errstate(invalid="ignore"):
            write(file, cloud)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _suffix(path: Path) -> str:
    if path.suffix.lower() not in CLOUD_FORMATS:
        raise ValueError(f"{path}: a cloud file must end in {', '.join(CLOUD_FORMATS)}")
    return path.suffix.lower()
