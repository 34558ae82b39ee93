"""Ray-generation programs: users' plain functions, run once for each index on any device."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..geometry.vectors import Vec3
from ..runtime.lang import real
from ..runtime.programs import run_program
from ..runtime.translation import Intrinsic
from .layout import EVERY_GROUP, position_of, rounded
from .scene import Scene, SceneArgument
from .tracing import NEAREST, Sight, normal_of, trace_ray


class Hit(NamedTuple):
    """What `trace` returns. A miss has `t` inf, indices -1 and a zero normal."""

    t: float
    triangle: int
    instance: int
    uv: tuple[float, float]
    normal: tuple[float, float, float]


def launch(program: Callable[..., None], shape: int | Sequence[int], *args: Any) -> None:
    """Call `program(*index, *args)` once for each index of `shape`, in no set order.

    The program is compiled for the device of its arguments, which are numbers, tuples, arrays and
    scenes. It writes its results into arrays. `shape` has one to three dimensions and at most 2^48
    indices. The call waits for the device, and raises `IndexError` if an index was out of range.
    """
    run_program(program, shape, args)


def trace(
    scene: Scene,
    origin: Sequence[float],
    direction: Sequence[float],
    t_min: float = 0.0,
    t_max: float = math.inf,
    group: int = EVERY_GROUP,
    ignore: int = -1,
) -> Hit:
    """Inside a program, return a ray's nearest hit, as `Scene.cast` and `Scene.normals` would."""
    raise RuntimeError(
        "rays.trace works only inside a program that rays.launch runs; use Scene.cast"
    )


def random(seed: int, index: int) -> float:
    """Return a number in [0, 1) that depends only on two integers, on any device and in Python."""
    return _mixed(int(seed), int(index)) * 2.0**-53


def _mixed(seed: int, index: int) -> int:
    """Return 53 well-mixed bits, by the finaliser of SplitMix64. The masks are for plain Python."""
    return (
        _scrambled(_scrambled(seed * -7046029254386353131 + 1) + index * -7046029254386353131) >> 11
        & (1 << 53) - 1
    )


def _scrambled(x: int) -> int:
    x = (x ^ x >> 30 & (1 << 34) - 1) * -4658895280553007687
    x = (x ^ x >> 27 & (1 << 37) - 1) * -7723592293110705685
    return x ^ x >> 31 & (1 << 33) - 1


def _random(seed: int, index: int) -> float:
    return real(_mixed(int(seed), int(index))) * 2.0**-53


def _trace(
    scene: SceneArgument,
    origin: Any,
    direction: Any,
    t_min: float,
    t_max: float,
    group: int,
    ignore: int,
) -> Hit:
    start = position_of(Vec3(real(origin[0]), real(origin[1]), real(origin[2])))
    along = rounded(Vec3(real(direction[0]), real(direction[1]), real(direction[2])))
    found = trace_ray(
        scene.data, start, along, real(t_min), real(t_max), Sight(int(group), int(ignore)), NEAREST
    )
    normal = rounded(Vec3(0.0, 0.0, 0.0))
    if found.instance >= 0:
        normal = normal_of(scene.data, scene.surface, found.instance, found.triangle)
    return Hit(
        real(found.t),
        found.triangle,
        found.instance,
        (real(found.u), real(found.v)),
        (real(normal.x), real(normal.y), real(normal.z)),
    )


trace.__dict__["intrinsic"] = Intrinsic(_trace, ("origin", "direction"))
random.__dict__["intrinsic"] = Intrinsic(_random)
