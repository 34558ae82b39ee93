"""A sequence and its frames, whatever they were recorded in."""

from collections import deque
from collections.abc import Callable, Iterator
from collections.abc import Sequence as Numbers
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ...geometry.camera import Camera

Image = NDArray[Any]
_DECODERS, _AHEAD = 4, 8


class Options(NamedTuple):
    intrinsics: Numbers[float] | None
    units_per_metre: float | None
    topic: str | None
    frame: str | None


@dataclass(frozen=True, eq=False)
class Frame:
    """Float32 depth in metres with 0 for no reading, and uint8 RGB. A missing one is None.

    `problem` says what could not be read. `time` is in seconds, or else the frame's number.
    """

    name: str
    time: float
    depth: Image | None
    color: Image | None
    world_from_camera: Image | None
    problem: str | None = None


class Pending(NamedTuple):
    """A frame whose images are still to be decoded."""

    name: str
    time: float
    depth: Callable[[], Image]
    color: Callable[[], Image] | None
    world_from_camera: Image | None


@dataclass(frozen=True, eq=False)
class Sequence:
    """Iterate over it for `Frame`s, which are streamed and decoded ahead."""

    layout: str
    camera: Camera
    has_poses: bool
    color_camera: Camera | None
    color_from_depth: Image | None
    _length: int = field(repr=False)
    _pending: Callable[[], Iterator[Pending]] = field(repr=False)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, span: slice) -> "Sequence":
        """Return a slice of the frames, in their order. The others are not decoded."""
        if not isinstance(span, slice) or (span.step or 1) < 0:
            raise TypeError(f"a sequence takes a forward slice, got {span!r}")
        ends = span.indices(self._length)
        return replace(
            self, _length=len(range(*ends)), _pending=lambda: islice(self._pending(), *ends)
        )

    def __iter__(self) -> Iterator[Frame]:
        waiting: deque[Future[Frame]] = deque()
        with ThreadPoolExecutor(_DECODERS) as pool:
            for pending in self._pending():
                waiting.append(pool.submit(self._decode, pending))
                if len(waiting) > _AHEAD:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()

    def _decode(self, pending: Pending) -> Frame:
        depth, color, problem = None, None, None
        try:
            depth = _sized(pending.depth(), self.camera)
            if pending.color:
                color = _sized(pending.color(), self.color_camera or self.camera)
        except (OSError, ValueError, SyntaxError) as error:
            problem = f"{'depth' if depth is None else 'colour'}: {error}"
        return Frame(pending.name, pending.time, depth, color, pending.world_from_camera, problem)


def _sized(image: Image, camera: Camera) -> Image:
    if image.shape[:2] != (camera.height, camera.width):
        raise ValueError(
            f"it is {image.shape[1]} x {image.shape[0]}, "
            f"and its camera {camera.width} x {camera.height}"
        )
    return image


def in_metres(stored: Image, units_per_metre: float | None) -> Image:
    """Return stored depth as a `Frame` holds it. By default integers are millimetres."""
    if stored.ndim != 2 or stored.dtype.kind not in "uif" or stored.itemsize == 1:
        raise ValueError(
            f"it must be one channel of 16 bits or more, got {stored.dtype} of shape {stored.shape}"
        )
    if units_per_metre is None:
        units_per_metre = 1.0 if stored.dtype.kind == "f" else 1000.0
    metres = stored.astype("float32")
    metres[~((metres > 0) & (metres < float("inf"))) | (metres == 65535)] = 0
    metres /= units_per_metre
    return metres
