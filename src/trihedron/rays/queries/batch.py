"""One query's arguments, broadcast together and brought to the scene's device."""

import math
import sys
from functools import cache, cached_property
from typing import Any

import numpy as np

from ...geometry.cloud import Cloud
from ...geometry.points import locate_points
from ...runtime.arrays import (
    HOST,
    NUMPY,
    Array,
    Place,
    is_integer,
    locate,
    moved,
    namespace,
    precision_of,
)
from ...runtime.devices import Home
from ...runtime.lang import LANES, UNUSED, Precision, value_on
from ...runtime.launcher import reused
from ...runtime.places import Element
from ...spatial.morton import morton_order
from ..build.layout import EVERY_GROUP
from ..build.snapshot import Snapshot
from .columns import Labels, Lengths, Limits, Points, Sights, Vectors

_VECTORS = ("origins", "directions", "points")
_TAILS = dict.fromkeys(_VECTORS, (3,)) | {"world_from_camera": (4, 4), "world_from_sensor": (4, 4)}
"""The dimensions of one item of an argument, for those whose items are not numbers."""
_LEAST_SORTED = 2**17
"""For fewer points, sorting them along a Morton curve takes longer than it saves."""
_LABELS = {"group": EVERY_GROUP, "ignore": -1}
_FLOAT32_INFINITE = 3e38
"""A limit beyond this counts as infinite, since a launch cannot pack it as a float32."""
_UNLIMITED = reused(Limits(Lengths(UNUSED, False, 0.0), Lengths(UNUSED, False, math.inf)))
_ALL_SEEN = reused(Sights(Labels(UNUSED, False, EVERY_GROUP), Labels(UNUSED, False, -1)))
_precision_of = cache(precision_of)  # NumPy takes as long to name a type as a small launch takes


class Batch:
    """`place` is where results are made: the arguments' library, if they are on the scene's device.

    The launch's precision is that of the first argument, which holds the positions.
    """

    def __init__(self, home: Home, **arguments: Any) -> None:
        self._arrays: dict[str, tuple[Place, Array]] = {}
        self._constants: dict[str, Any] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._has_labels = self.requires_grad = False
        for name, value in arguments.items():
            if name in _LABELS and value is None:
                continue
            self._has_labels |= name in _LABELS
            if name not in _TAILS and isinstance(value, int if name in _LABELS else (int, float)):
                self._constants[name] = value
            else:
                self._add(name, value)
        self.place = self._choose_place(home, arguments)
        shapes = set(self._shapes.values())
        try:
            self.shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        except ValueError:
            found = ", ".join(f"{name} {shape}" for name, shape in self._shapes.items())
            raise ValueError(f"the leading shapes must broadcast, got {found}") from None
        self.count = math.prod(self.shape)
        name, (_, first) = next(iter(self._arrays.items()))
        self.precision: Precision = _precision_of(name, first.dtype)

    def _add(self, name: str, value: Any) -> None:
        place, array = locate(name, value)
        _precision_of(name, array.dtype)
        if name in _VECTORS and array.shape[-1:] != (3,):
            place, array = locate_points(name, array, "(..., 3)")  # an empty list, or an error
        shape, tail = tuple(array.shape), _TAILS.get(name, ())
        if tail == (4, 4) and shape[-2:] != tail:
            raise ValueError(f"{name} must have shape (..., 4, 4), got {shape}")
        if name in _LABELS and not is_integer(array.dtype):
            raise TypeError(f"{name} must hold integers, got {array.dtype}")
        if tail and place is not NUMPY and getattr(array, "requires_grad", False):
            self.requires_grad = True
        self._arrays[name], self._shapes[name] = (place, array), shape[: len(shape) - len(tail)]

    def _choose_place(self, home: Home, arguments: dict[str, Any]) -> Place:
        chosen = None
        for name, (place, array) in self._arrays.items():
            # Poses, lists and single values may stay on the host.
            is_bulk = (
                name in _VECTORS
                and self._shapes[name]
                and (hasattr(arguments[name], "dtype") or isinstance(arguments[name], Cloud))
            )
            if place.gpu == home.place.gpu:
                if place is not NUMPY and chosen in (None, NUMPY):
                    chosen = place
                elif is_bulk:
                    chosen = chosen or place
            elif is_bulk or place.gpu != HOST:
                home.serving(name, place, array, "a Scene")  # raises, unless the scene moves it
        return chosen or home.place

    def needs_gradients(self, snapshot: Snapshot) -> bool:
        """Return whether the results are tensors, and PyTorch wants their gradients."""
        if not (self.requires_grad or snapshot.tracked) or self.place.library != "PyTorch":
            return False
        return bool(sys.modules["torch"].is_grad_enabled())

    def given(self, name: str) -> Array:
        """Return an argument in its caller's library."""
        return self._arrays[name][1]

    def tail(self, name: str) -> tuple[int, ...]:
        """Return the dimensions of one of an argument's items."""
        return _TAILS.get(name, ())

    def full(self, name: str, element: Element) -> Array:
        """Return an argument with one item of a given type for each query."""
        source, array = self._arrays[name]
        is_full = math.prod(self._shapes[name]) == self.count
        if source is not self.place or not is_full:
            array = moved(array, source, self.place)
        if not is_full:
            array = namespace(array).broadcast_to(array, (*self.shape, *_TAILS.get(name, ())))
        return self.place.contiguous(array, element)

    def array(self, name: str) -> Array:
        """Return an argument with one item for each query."""
        return self.full(name, self.precision)

    @cached_property
    def points(self) -> Points:
        """Return the argument `points`, with a coherent order if they are many."""
        points = self.array("points")
        if self.count < _LEAST_SORTED:
            return Points(points, UNUSED, False)
        order = morton_order(self.place, self.precision, points, self.count, 3, 3, None)
        return Points(points, order, True)

    def vectors(self, name: str) -> Vectors:
        """Return the origins or the directions. A single one is not repeated."""
        if math.prod(self._shapes[name]) != 1:
            return Vectors(self.array(name), True)
        source, array = self._arrays[name]
        array = moved(array, source, self.place)
        return Vectors(self.place.contiguous(array, self.precision), False)

    def limits(self) -> Limits:
        if self._constants.get("t_min") == 0 and self._constants.get("t_max") == math.inf:
            return _UNLIMITED
        return Limits(self._lengths("t_min"), self._lengths("t_max"))

    def sights(self) -> Sights:
        if not self._has_labels:
            return _ALL_SEEN
        return Sights(self._labels("group"), self._labels("ignore"))

    def _lengths(self, name: str) -> Lengths:
        if name in self._arrays:
            return Lengths(self.array(name), True, 0.0)
        constant = self._constants[name]
        if self.precision == "float32" and abs(constant) > _FLOAT32_INFINITE:
            constant = math.copysign(math.inf, constant)
        return Lengths(UNUSED, False, constant)

    def _labels(self, name: str) -> Labels:
        if name in self._arrays:
            return Labels(self.full(name, "int64"), True, 0)
        return Labels(UNUSED, False, self._constants.get(name, _LABELS[name]))

    def teams(self, count: int | None = None) -> int:
        """Return how many teams it takes to give each query, or each of `count` things, a lane."""
        return -(-(self.count if count is None else count) // value_on(self.place.target, LANES))

    def result(self, element: Element, *tail: int) -> Array:
        """Return an array with one item for each query."""
        return self.place.empty((*self.shape, *tail), element)


class Queried:
    """What each family of `Scene`'s queries needs of it. A query reads `_snapshot` only once."""

    home: Home
    _snapshot: Snapshot
