"""What a scene's queries return. Lengths are float32 and indices int32."""

from dataclasses import dataclass

from ..runtime.arrays import Array


@dataclass(frozen=True, eq=False)
class Hits:
    """Each ray's nearest hit, at `origin + t * direction`. A miss has `t` inf and indices -1.

    `triangle` counts within its mesh. With its vertices a, b and c, and `uv` of shape `(..., 2)`,
    the hit is at `(1 - u - v) a + u b + v c`.
    """

    t: Array
    triangle: Array
    instance: Array
    uv: Array


@dataclass(frozen=True, eq=False)
class Closest:
    """Each point's nearest surface point. With none, `point` is NaN and the indices are -1.

    `distance` is then inf, or NaN if the query point was not finite.
    """

    point: Array
    distance: Array
    triangle: Array
    instance: Array


@dataclass(frozen=True, eq=False)
class Scan:
    """Each beam's return, with `points` in the sensor's frame. A miss is inf, NaN and -1."""

    range: Array
    points: Array
    instance: Array
