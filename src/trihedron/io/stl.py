"""STL files. Each triangle has three vertices of its own."""

import re
from typing import Any, BinaryIO

import numpy as np

from ..geometry.mesh import Mesh
from .text_meshes import numbers

_FACET = np.dtype([("normal", "<f4", (3,)), ("corners", "<f4", (3, 3)), ("spare", "<u2")])
_HEADER = 84


def read_stl(data: bytes) -> Mesh:
    count = int.from_bytes(data[_HEADER - 4 : _HEADER], "little")
    # A binary file may start with "solid" too, but text has no zero bytes.
    if re.match(rb"(?:\xef\xbb\xbf)?\s*solid", data, re.I) and b"\0" not in data[:1000]:
        text = data.lower()
        if text.rfind(b"endsolid") < max(text.rfind(b"endfacet"), text.rfind(b"vertex "), 0):
            raise ValueError("it is cut off: it does not end with endsolid")
        rows = re.findall(rb"(?:^|(?<=[\r\n]))[ \t]*vertex\s+(\S+)\s+(\S+)\s+(\S+)", text)
        vertices: Any = numbers([word for row in rows for word in row]).reshape(-1, 3)
        if len(rows) != 3 * text.count(b"endfacet"):
            raise ValueError("a facet does not have three vertices")
    elif len(data) < _HEADER + count * _FACET.itemsize or (count == 0 and len(data) > _HEADER + 2):
        raise ValueError(
            f"it is cut off, or its header is wrong: it does not hold {count:,} triangles"
        )
    else:
        vertices = (
            np.frombuffer(data, _FACET, count, _HEADER)["corners"].astype(np.float32).reshape(-1, 3)
        )
    return Mesh(vertices, np.arange(len(vertices), dtype=np.int32).reshape(-1, 3))


def write_stl(file: BinaryIO, mesh: Mesh) -> None:
    corners, facets = (
        mesh.vertices[mesh.triangles].astype(np.float64),
        np.zeros(len(mesh.triangles), _FACET),
    )
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    lengths = np.linalg.norm(normals, axis=1, keepdims=True)
    facets["corners"], facets["normal"] = corners, normals / np.where(lengths > 0, lengths, np.inf)
    file.write(bytes(_HEADER - 4) + len(facets).to_bytes(4, "little"))
    file.write(facets.tobytes())
