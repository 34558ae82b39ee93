"""One point for each voxel."""

import math
from dataclasses import replace
from typing import Any

from ..geometry.cloud import Cloud
from ..geometry.vectors import Vec3, add
from ..runtime.arrays import Array, Place, namespace, precision_of
from ..runtime.checks import positive
from ..runtime.kernel import kernel
from ..runtime.lang import Floats64, Ints, Reals, real, wide
from ..spatial.hilbert import expect_rows
from .arguments import points_of
from .voxels import HeldGroups, grouped, ranks_of

_RUN = 128
"""Runs of this many points are summed first, so that no thread has a crowded voxel to itself."""


def downsample(points: Any, voxel: float) -> Any:
    """Return the mean of the finite points in each voxel: an array, or a `Cloud` for a `Cloud`.

    A point's voxel is `floor(point / voxel)`. Colours and float attributes are averaged, and so are
    normals, whatever their signs. Other attributes take their commonest value, or the lowest of
    those. This waits for the device.
    """
    given = points_of("points", points)
    place, groups = given.place, grouped(given, positive("voxel", voxel))
    centres = place.give(means(place, groups, given.array))
    if not isinstance(points, Cloud):
        return centres

    def thinned(name: str, rows: Array | None) -> Array | None:
        if rows is None:
            return None
        values = place.view(rows)
        if name == "normals":
            return place.give(_mean_normals(place, groups, values))
        is_float = "float" in str(values.dtype)
        if name != "colors" and not is_float:
            return place.give(_commonest(place, groups, values))
        found = means(place, groups, values)
        found = found if is_float else found.round()
        return place.give(namespace(found).astype(found, values.dtype, copy=False))

    return replace(
        points,
        points=centres,
        normals=thinned("normals", points.normals),
        colors=thinned("colors", points.colors),
        attributes={name: thinned("", rows) for name, rows in points.attributes.items()},
    )


def means(place: Place, groups: HeldGroups, values: Array) -> Array:
    """Return each group's mean row."""
    precision, tail = precision_of("values", values.dtype), tuple(values.shape[1:])
    count, width, found = len(values), math.prod(tail), len(groups.starts) - 1
    rows = (groups.order, groups.mask, place.take(values, precision), width)
    runs, out = (
        place.empty((count // _RUN, width), "float64"),
        place.empty((found, *tail), precision),
    )
    triples, each = -(-width // 3), 4.0 * count / max(found, 1)
    sum_run.launch(
        place, precision, (len(runs), triples), *rows, groups.starts, found, runs, cost_ns=100.0
    )
    average.launch(
        place,
        precision,
        (found, triples),
        *rows,
        groups.starts,
        runs,
        len(groups.order),
        out,
        cost_ns=each + 5,
    )
    return out


def _group_numbers(place: Place, groups: HeldGroups) -> Array:
    """Return the group at each place in the order, up to the last group's end."""
    is_start = place.zeros((int(groups.starts[-1]) + 1,), "int64")
    is_start[groups.starts[1:]] = 1
    return place.sums(is_start)[:-1]


def _mean_normals(place: Place, groups: HeldGroups, normals: Array) -> Array:
    """Turn each normal to the side of its group's first, and return their unit mean."""
    normals, numbers = (
        place.take(normals, precision_of("normals", normals.dtype)),
        _group_numbers(place, groups),
    )
    xp, own = namespace(normals), place.rows(normals, groups.order[: len(numbers)] & groups.mask)
    own = xp.where(xp.isfinite(own), own, 0.0)
    first = place.rows(place.rows(own, groups.starts[:-1]), numbers)
    own = xp.where((own * first).sum(1)[:, None] < 0, -own, own)
    found = means(place, HeldGroups(place.arange(len(own)), -1, groups.starts), own)
    length = ((found * found).sum(1) ** 0.5)[:, None]
    return found / xp.where(length > 0, length, 1.0)


def _commonest(place: Place, groups: HeldGroups, values: Array) -> Array:
    xp, numbers, found = namespace(values), _group_numbers(place, groups), len(groups.starts) - 1
    index, flat = (
        groups.order[: len(numbers)] & groups.mask,
        values.reshape(len(values), math.prod(values.shape[1:])),
    )
    out = xp.empty_like(flat[:found])
    for column in range(flat.shape[1] if found else 0):
        own = place.rows(flat[:, column], index)
        is_small = ("int" in str(own.dtype) or "bool" in str(own.dtype)) and own.itemsize <= 4
        codes = place.take(own, "int64") if is_small else ranks_of(own)
        codes = codes - codes.min()
        keys = numbers * (int(codes.max()) + 1) + codes
        order, chosen = place.argsort(keys), place.empty((found,), "int64")
        arguments = (place.rows(keys, order), order, groups.starts, chosen)
        pick_commonest.launch(place, "float32", (found,), *arguments, cost_ns=20.0)
        out[:, column] = place.rows(own, chosen)
    return out.reshape(found, *values.shape[1:])


@kernel()
def pick_commonest(group: int, keys: Ints, order: Ints, starts: Ints, chosen: Ints) -> None:
    first, end, longest = starts[group], starts[group + 1], 0
    while end - first > longest:
        length, step = 1, 1
        while step > 0:  # gallop to the end of the run
            if first + length + step <= end and keys[first + length + step - 1] == keys[first]:
                length, step = length + step, 2 * step
            else:
                step >>= 1
        if length > longest:
            longest, chosen[group] = length, order[first]
        first += length


def _columns(values: Reals, offset: int, left: int) -> Vec3:
    """Return the next three of a row's `left` values, or its last again."""
    return Vec3(
        real(values[offset]),
        real(values[offset + min(left, 2) - 1]),
        real(values[offset + min(left, 3) - 1]),
    )


def _put_columns(out: Reals, offset: int, left: int, three: Vec3) -> None:
    out[offset + min(left, 3) - 1] = three.z
    out[offset + min(left, 2) - 1] = three.y
    out[offset] = three.x


@wide
def _sum(
    order: Ints, mask: int, values: Reals, width: int, column: int, first: int, end: int
) -> Vec3:
    total = Vec3(0.0, 0.0, 0.0)
    for k in range(first, end):
        total = add(total, _columns(values, (order[k] & mask) * width + column, width - column))
    return total


@kernel(rank=2)
def sum_run(
    run: int,
    triple: int,
    order: Ints,
    mask: int,
    values: Reals,
    width: int,
    starts: Ints,
    groups: int,
    out: Floats64,
) -> None:
    """Sum a run if it lies within one group."""
    low, high, column = 0, groups, 3 * triple
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if starts[middle] <= run * _RUN else (low, middle)
    if starts[low] >= (run + 1) * _RUN:
        total = _sum(order, mask, values, width, column, run * _RUN, (run + 1) * _RUN)
        _put_columns(out, run * width + column, width - column, total)


@wide
def _mean(
    order: Ints,
    mask: int,
    values: Reals,
    width: int,
    column: int,
    first: int,
    end: int,
    runs: Floats64,
) -> Vec3:
    inner = min((first + _RUN - 1) // _RUN * _RUN, end)
    last = max(end // _RUN * _RUN, inner)
    total = _sum(order, mask, values, width, column, first, end if last == inner else inner)
    if last > inner:
        for run in range(inner // _RUN, last // _RUN):
            total = add(total, _columns(runs, run * width + column, width - column))
        total = add(total, _sum(order, mask, values, width, column, last, end))
    count = real(end - first)
    return Vec3(total.x / count, total.y / count, total.z / count)


@kernel(rank=2)
def average(
    group: int,
    triple: int,
    order: Ints,
    mask: int,
    values: Reals,
    width: int,
    starts: Ints,
    runs: Floats64,
    count: int,
    out: Reals,
) -> None:
    column = 3 * triple
    ahead = min(starts[group + 1], starts[group] + 32) + 32
    expect_rows(values, width, order, mask, starts[group] + 32, min(ahead, count))
    mean = _mean(order, mask, values, width, column, starts[group], starts[group + 1], runs)
    _put_columns(out, group * width + column, width - column, mean)
