"""Voxel means on the CPU in one pass, where voxels are far fewer than points.

Sorting gathers every point from memory again. A GPU does that quickly, and a CPU does not.
"""

import numpy as np

from ..runtime.arrays import NUMPY, Array
from ..runtime.crew import thread_count
from ..runtime.kernel import kernel
from ..runtime.lang import Floats64, Ints, Ints32, Reals, prefetch
from ..spatial.hashing import GOLDEN
from .arguments import Points
from .voxels import Keys

_LEAST_POINTS, _MOST_PROBES, _AHEAD = 10_000, 64, 12


def tallied_means(points: Points, keys: Keys) -> Array | None:
    """Return the means in the order of the keys, or None if sorting suits the points better."""
    count, parts = len(points.array), min(thread_count(), 4)
    if points.place.target != "cpu" or count < _LEAST_POINTS:
        return None
    bits = count.bit_length() - 3
    table, used = np.zeros((parts, 1 << bits), np.int32), np.zeros(parts, np.int64)
    found, sums = np.empty((parts, 1 << bits - 1), np.int64), np.empty((parts, 1 << bits - 1, 4))
    arguments = (points.array, count, -(-count // parts), *keys, bits, table, found, sums, used)
    tally_part.launch(NUMPY, points.precision, (parts,), *arguments, cost_ns=4.0 * count)
    if used.min() < 0:
        return None
    rows = np.concatenate([np.arange(n) + (part << bits - 1) for part, n in enumerate(used)])
    rows, out = rows[NUMPY.argsort(found.take(rows))], np.empty((len(rows), 3), points.precision)
    join_parts.launch(NUMPY, points.precision, (1,), rows, len(rows), found, sums, out, used)
    return out[: used[0]]


def _slot(key: int, bits: int) -> int:
    return key * GOLDEN >> 64 - bits & (1 << bits) - 1


@kernel()
def tally_part(
    part: int,
    points: Reals,
    count: int,
    share: int,
    keys: Ints,
    shift: int,
    beyond: int,
    bits: int,
    table: Ints32,
    found: Ints,
    sums: Floats64,
    used: Ints,
) -> None:
    """Give each key a row of sums and a count. A slot holds its row plus 1. Too many give -1."""
    first, rows = part << bits - 1, 0
    for k in range(part * share, min((part + 1) * share, count)):
        key, probes = keys[k] >> shift, 0
        if key == beyond:
            continue
        if rows > 2**15 and k + 2 * _AHEAD < count:  # the table has outgrown a core's own cache
            prefetch(table, (part << bits) + _slot(keys[k + 2 * _AHEAD] >> shift, bits))
            later = first + table[(part << bits) + _slot(keys[k + _AHEAD] >> shift, bits)] - 1
            prefetch(found, later)
            prefetch(sums, 4 * later)
        slot = _slot(key, bits)
        row = int(table[(part << bits) + slot])
        while row != 0 and found[first + row - 1] != key:
            slot, probes = slot + 1 & (1 << bits) - 1, probes + 1
            row = int(table[(part << bits) + slot])
        # If an eighth of the rows fill with hardly a repeat, the rest will not suffice.
        is_sparse = rows == 1 << bits - 4 and 20 * (k - part * share) < 21 * rows
        if is_sparse or probes > _MOST_PROBES or (row == 0 and rows == 1 << bits - 1):
            used[part] = -1
            return
        if row == 0:
            found[first + rows], rows = key, rows + 1
            table[(part << bits) + slot] = row = rows
            for column in range(4):
                sums[4 * (first + row - 1) + column] = 0.0
        for column in range(3):
            sums[4 * (first + row - 1) + column] += points[3 * k + column]
        sums[4 * (first + row) - 1] += 1.0
    used[part] = rows


@kernel()
def join_parts(
    index: int, rows: Ints, count: int, found: Ints, sums: Floats64, out: Reals, used: Ints
) -> None:
    used[0] = 0
    for k in range(count):
        row = rows[k]
        if k + 1 < count and found[rows[k + 1]] == found[row]:
            for column in range(4):
                sums[4 * rows[k + 1] + column] += sums[4 * row + column]
        else:
            for column in range(3):
                out[3 * used[0] + column] = sums[4 * row + column] / sums[4 * row + 3]
            used[0] += 1
