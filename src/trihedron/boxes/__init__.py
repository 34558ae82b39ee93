"""Oriented boxes in 2D and 3D."""

from .overlap import intersection, iou

__all__ = ["intersection", "iou"]
