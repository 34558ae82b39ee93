"""Files."""

from .labels import Labels, read_boxes
from .meshes import read_mesh, write_mesh

__all__ = ["Labels", "read_boxes", "read_mesh", "write_mesh"]
