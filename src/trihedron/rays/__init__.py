"""Watertight ray casting, distance queries and simulated sensors on triangle meshes."""

from .patterns import spinning
from .programs import Hit, launch, random, trace
from .results import Closest, Hits, Scan
from .scene import Scene

__all__ = ["Closest", "Hit", "Hits", "Scan", "Scene", "launch", "random", "spinning", "trace"]
