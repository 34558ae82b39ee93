"""One row of a benchmark."""

from collections.abc import Callable
from typing import NamedTuple


class Case(NamedTuple):
    """`ours` and each peer take the inputs, and return the call to time."""

    name: str
    inputs: Callable
    ours: Callable
    peers: dict
    needs_torch: bool = False
