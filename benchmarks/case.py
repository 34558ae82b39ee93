"""One row of a benchmark."""

from collections.abc import Callable
from typing import NamedTuple


class Case(NamedTuple):
    """`ours` and each peer take the inputs, and return the call to time.

    Where calls differ, as a sequence's frames do, every side makes the same number of `calls`.
    """

    name: str
    inputs: Callable
    ours: Callable
    peers: dict
    needs_torch: bool = False
    calls: int = 0
