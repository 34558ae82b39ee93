"""The memory and the launches that prepare one camera's frames for fusing."""

from ...geometry.pinhole import Pinhole
from ...runtime.arrays import Place
from ...runtime.lang import value_on
from .allocate import PATCH, ROLES, STRIP, add_blocks
from .counters import COUNTERS
from .depth import CLEANED_ROWS, TILE, clean_depth, first_pixel
from .field import TsdfParams, Viewpoint
from .noise import SAMPLE_COLUMNS, SAMPLE_ROWS, Depths, measure_noise


class Workspace:
    """Each frame overwrites the last one's.

    `depth` has the usable depths in voxels from offset `first_pixel` on, those that are too deep or
    too noisy negated, and 0 for the rest. `readings` is the memory of `Readings`.
    """

    def __init__(self, place: Place, camera: Pinhole) -> None:
        self.place, self.pinhole = place, camera
        width, height = camera.width, camera.height
        self.depth = place.zeros((height * width + 2 * first_pixel(camera),), "float32")
        self.readings = place.zeros((height + 2, width + 2), "int32")
        self.counters = place.empty((COUNTERS + -(-height // PATCH) * -(-width // PATCH),), "int64")
        rows, strip = value_on(place.target, CLEANED_ROWS), value_on(place.target, STRIP)
        self._measure = measure_noise.on(
            place, "float32", (SAMPLE_ROWS, SAMPLE_COLUMNS), cost_ns=15.0
        )
        self._clean = clean_depth.on(
            place, "float32", (-(-height // rows),), cost_ns=0.4 * rows * width
        )
        strips = value_on(place.target, ROLES), -(-height // TILE), -(-width // strip)
        self.add_blocks = add_blocks.on(place, "float32", strips, cost_ns=1200.0)

    def clean(self, depths: Depths, view: Viewpoint, params: TsdfParams) -> None:
        """Start a frame's `counters`, and fill `depth`."""
        self._measure(depths, self.pinhole, params.truncation, self.place.clear(self.counters))
        self._clean(depths, view, params, self.counters, self.depth)
