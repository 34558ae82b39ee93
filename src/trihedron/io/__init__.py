"""Files."""

from .labels import Labels, read_boxes

__all__ = ["Labels", "read_boxes"]
