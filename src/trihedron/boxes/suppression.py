"""Greedy non-maximum suppression, in memory that grows with the number of boxes."""

import math
import operator

import numpy as np

from ..runtime.arrays import (
    NUMPY,
    Array,
    Place,
    locate,
    needs_operator,
    precision_of,
    quietly,
    type_name,
)
from ..runtime.devices import on_own_gpu
from ..runtime.lang import (
    Precision,
    Target,
    or_unused,
    value_on,
)
from ..runtime.launcher import reused
from . import kinds
from .arguments import companion, fraction, labels, list_kind
from .box_tree import BoxTree, build_tree, empty_tree, size_ratio
from .kinds import Kind, QuaternionOrder
from .pair_search import search_pairs
from .pairing import family_of
from .suppression_kernels import (
    FLAGS,
    RANKS_PER_TEAM,
    STALLED,
    TOTAL,
    Detections,
    Room,
    Work,
    drop_in_order,
    short_list_kernel,
    suppression_kernel,
)

_GPU_TEAMS = 4096
_FEW: dict[Target, int] = {"cpu": 256, "cuda": 3072}
"""Up to this many boxes, sorting them costs more than it saves, and one launch does it all."""
_PATIENCE, _NO_LIMIT = 512, -1
"""The polls, about a third of a millisecond, after which a wait points to a long chain of boxes."""
_PAIRS_PER_BOX = 32
"""With more overlaps than this, a chain has few enough links for a GPU to follow it."""
_spare_rooms: dict[tuple[Place, Precision, Kind], tuple[Room, Array]] = {}
"""The last short list's memory, under 2 MB. Allocating it would be a fifth of the next's time."""


@on_own_gpu
def nms(
    b: Array,
    scores: Array,
    threshold: float,
    *,
    groups: Array | None = None,
    max_keep: int | None = None,
    quaternion: QuaternionOrder = None,
) -> Array:
    """Return the boxes that greedy non-maximum suppression keeps.

    Invalid boxes are dropped. Memory grows with N, and the call waits for the device.

    Parameters
    ----------
    b : (N, *box) array
        A plain list of boxes.
    scores : (N,) array
        Higher is better. Of equal scores the lower index goes first, and a NaN drops its box.
    threshold : float
        A box is dropped when its `iou` with a better, kept box exceeds this.
    groups : (N,) array of integers or names, optional
        Boxes of different groups, such as classes or images, never suppress each other.
    max_keep : int, optional
        Return at most this many.
    quaternion : {"wxyz", "xyzw"}, optional
        The order of the last four columns of free cuboids, which need it.

    Returns
    -------
    (K,) int64 array
        The indices of the kept boxes, best first.

    Raises
    ------
    ValueError
        If a shape is wrong, `threshold` is not in [0, 1], or the devices differ.
    TypeError
        If `groups` are neither integers nor names.

    Examples
    --------
    >>> from trihedron import boxes
    >>> b = [[0, 0, 4, 2, 0], [1, 0, 4, 2, 0]]
    >>> boxes.nms(b, [0.2, 0.9], 0.5).tolist()
    [1]
    >>> boxes.nms(b, [0.2, 0.9], 0.5, groups=["car", "van"]).tolist()
    [1, 0]
    """
    threshold = fraction("threshold", threshold)
    if max_keep is not None and operator.index(max_keep) < 0:
        raise ValueError(f"max_keep must not be negative, got {max_keep}")
    if needs_operator(b, scores, gradients=False):
        from . import _torch

        return _torch.nms(b, scores, threshold, groups, quaternion)[:max_keep]
    return suppress(b, scores, threshold, groups, quaternion)[:max_keep]


@quietly
def suppress(
    b: Array, scores: Array, threshold: float, groups: Array | None, quaternion: QuaternionOrder
) -> Array:
    """Check the arrays, and return all the kept indices."""
    place, b = locate("b", b)
    precision, kind = precision_of("b", b.dtype), list_kind("b", b.shape, quaternion)
    scores = companion("scores", scores, place, count := b.shape[0])
    groups = labels("groups", groups, place, count)
    if not count:
        return place.export(place.empty((0,), "int64"))
    # Scores of another type could tie once they were converted.
    is_short = count <= _FEW[place.target] and type_name(scores.dtype) in ("float32", precision)
    choose = _suppress_few if is_short else _suppress_many
    return place.export(
        choose(place, precision, kind, place.contiguous(b, precision), scores, threshold, groups)
    )


def _suppress_few(
    place: Place,
    precision: Precision,
    kind: Kind,
    b: Array,
    scores: Array,
    threshold: float,
    groups: Array | None,
) -> Array:
    family, count, numbers, key = (
        family_of(kind, kind),
        b.shape[0],
        math.prod(kind.tail),
        (place, precision, kind),
    )
    if not (memory := _spare_rooms.pop(key, None)):
        most = _FEW[place.target]
        ranked, own_groups = (
            place.empty((most * numbers,), precision),
            place.empty((most,), "int64"),
        )
        tree = empty_tree(place, precision, family, kind, ranked, most, own_groups)
        memory = (
            reused(Room(tree, place.empty((most,), "int64"))),
            place.empty((FLAGS + 2 * most,), "int32"),
        )
    (room, cells), out = memory, place.empty((count,), "int64")
    given = Detections(
        b, numbers, place.contiguous(scores, precision), or_unused(groups), groups is not None
    )
    work = Work(place.clear(cells), count, threshold, size_ratio(kind, kind, threshold), _NO_LIMIT)
    teams = 1 if place.target == "cpu" else count
    short_list_kernel(family, kind == kinds.CORNERS).on(place, precision, (teams,))(
        given, room, work, out
    )
    total = place.first(cells, TOTAL + 1)[TOTAL]
    _spare_rooms[key] = memory
    return out[:total]


def _suppress_many(
    place: Place,
    precision: Precision,
    kind: Kind,
    b: Array,
    scores: Array,
    threshold: float,
    groups: Array | None,
) -> Array:
    ranking, count, family = place.ranking(scores), b.shape[0], family_of(kind, kind)
    groups = None if groups is None else place.gather(groups, ranking)
    tree = build_tree(
        place, precision, family, kind, place.gather(b, ranking), count, groups, _FEW[place.target]
    )
    teams = min(count, _GPU_TEAMS)
    if place.target == "cpu":
        teams = -(-count // value_on("cpu", RANKS_PER_TEAM))
    decide = suppression_kernel(family, kind == kinds.CORNERS).on(
        place, precision, (teams,), cost_ns=1000.0
    )
    scores, ratio = place.contiguous(scores, precision), size_ratio(kind, kind, threshold)
    for patience in (_PATIENCE, _NO_LIMIT):
        cells = place.zeros((FLAGS + count + len(tree.items),), "int32")
        decide(tree, Work(cells, count, threshold, ratio, patience), scores, ranking)
        kept = place.compact(ranking, flags := cells[FLAGS : FLAGS + count])
        if not place.first(cells, STALLED + 1)[STALLED]:
            break
        if (flags := follow_chains(place, precision, kind, tree, threshold, flags)) is not None:
            return place.compact(ranking, flags)
    return kept


def follow_chains(
    place: Place, precision: Precision, kind: Kind, tree: BoxTree, threshold: float, flags: Array
) -> Array | None:
    """Decide the flagged boxes on the host, or return None if they overlap in too many pairs.

    Where each box waits for the one before, a GPU takes a microsecond for what a CPU does in a few
    nanoseconds. So the GPU only lists the pairs.
    """
    count, limit = len(flags), np.array(threshold, precision)
    above, room = float(np.nextafter(limit, limit + 1)), _PAIRS_PER_BOX * count
    keys, _, found = search_pairs(
        place, precision, (kind, kind), (tree, tree), above, range(count), room
    )
    if found > room:
        return None
    pairs, flags = place.to_numpy(place.sort(keys[:found], 0)), place.to_numpy(flags)
    drop_in_order.on(NUMPY, "float32", (1,))(pairs, found, count, flags)
    return place.upload(flags)
