"""Depth frames fused into a volume, and a camera tracked against it."""

from .results import Status, Step, View
from .tracker import Tracker
from .volume import Volume

__all__ = ["Status", "Step", "Tracker", "View", "Volume"]
