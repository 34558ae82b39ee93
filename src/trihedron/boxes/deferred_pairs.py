"""Kernels that finish the pairs of eight corners which are not exactly cuboids.

The main kernel leaves a negative marker in the result for each. Near-cuboids are finished first,
and the few whose result is in doubt join the irregular shapes for the hull kernel.
"""

from ..runtime.kernel import kernel
from ..runtime.lang import (
    LANES,
    THREADS,
    Ints32,
    Reals,
    append_if,
    count_lanes,
    lane,
    store_if,
    sync_team,
    team_ints32,
    thread,
)
from .pair_kernels import Pairs
from .shapes.common import DEFERRED, NEAR_CUBOIDS
from .shapes.hulls import measure_hulls
from .shapes.near_cuboids import measure_near_cuboids

MAX_SPAN = 1024
"""The most results that one team searches for deferred pairs."""


@kernel(team=True)
def finish_near_cuboids(team: int, a: Reals, b: Reals, out: Reals, pairs: Pairs, span: int) -> None:
    """Replace each `NEAR_CUBOIDS` in a span of the results, one pair to a lane."""
    queue, numbers = team_ints32(MAX_SPAN + LANES), team_ints32(2 * LANES)
    first = team * span
    waiting = _queue_marked(out, first, span, pairs, NEAR_CUBOIDS, queue)
    first_i, first_j = _boxes_of(first, pairs)
    for start in range(0, waiting, LANES):
        # Lanes cannot divide. Counted from the span's first pair, the boxes' numbers fit 32 bits.
        for k in range(thread(), LANES, THREADS):
            i, j = _boxes_of(first + queue[min(start + k, waiting - 1)], pairs)
            numbers[k], numbers[LANES + k] = i - first_i, j - first_j
        rows, columns = first_i + numbers[lane()], first_j + numbers[LANES + lane()]
        result = measure_near_cuboids(
            a, rows, pairs.layout_a, b, columns, pairs.layout_b, pairs.quantity
        )
        store_if(start + lane() < waiting, out, first + queue[start + lane()], result)
    sync_team()


@kernel(team=True)
def finish_hulls(team: int, a: Reals, b: Reals, out: Reals, pairs: Pairs, span: int) -> None:
    """Replace each `DEFERRED` in a span of the results, one pair to a thread."""
    queue, first = team_ints32(MAX_SPAN + LANES), team * span
    waiting = _queue_marked(out, first, span, pairs, DEFERRED, queue)
    for position in range(thread(), waiting, THREADS):
        pair = first + queue[position]
        i, j = _boxes_of(pair, pairs)
        out[pair] = measure_hulls(a, i, pairs.layout_a, b, j, pairs.layout_b, pairs.quantity)
    sync_team()


_near_cuboids, _hulls = finish_near_cuboids.body, finish_hulls.body


@kernel(team=True)
def finish_both(team: int, a: Reals, b: Reals, out: Reals, pairs: Pairs, span: int) -> None:
    """Do both of the above, which saves a launch where there are too few pairs to fill a GPU."""
    _near_cuboids(team, a, b, out, pairs, span)
    _hulls(team, a, b, out, pairs, span)


def _queue_marked(
    out: Reals, first: int, span: int, pairs: Pairs, marker: float, queue: Ints32
) -> int:
    """List the offsets in a span at which the result is `marker`, and return their number."""
    width, waiting = min(span, pairs.total - first), 0
    for start in range(0, width, LANES):
        offset = start + lane()
        is_marked = (offset < width) & (out[min(first + offset, pairs.total - 1)] == marker)
        append_if(is_marked, queue, waiting, offset)
        waiting += count_lanes(is_marked)
    sync_team()
    return waiting


def _boxes_of(pair: int, pairs: Pairs) -> tuple[int, int]:
    """Return the numbers of the two boxes that a result compares."""
    if pairs.m == 0:
        return pair, pair
    i = pair // pairs.m
    return i, i // pairs.n * pairs.m + (pair - i * pairs.m)
