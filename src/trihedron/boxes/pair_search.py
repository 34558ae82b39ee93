"""The overlapping pairs of two large sets of boxes."""

from functools import cache, partial
from typing import Any, NamedTuple

from ..geometry.bounds import INFINITY
from ..runtime.arrays import Array, Place, locate_both, needs_operator, precision_of
from ..runtime.devices import on_own_gpu
from ..runtime.kernel import Kernel, kernel
from ..runtime.lang import (
    LANES,
    Ints,
    Precision,
    Reals,
    Target,
    ballot,
    broadcast,
    claim,
    count_bits,
    lane,
    store_if,
    team_ints32,
)
from ..runtime.records import columns
from ..runtime.resources import SAMPLED_ROWS, check_memory, check_sampled_rows, memory_limit
from ..spatial.box_tree import STACK, Extent, item_extent, next_leaf, start_search
from . import kinds
from .arguments import fraction, labels, list_kind
from .box_tree import BoxTree, build_tree, leaf_iou_function, partner_tags, size_ratio
from .kinds import Kind, QuaternionOrder
from .pairing import family_of, pair_up
from .shapes.common import Family

_UNSORTED: dict[Target, int] = {"cpu": 64, "cuda": 512}
"""Up to this many boxes, sorting them for the tree costs more than it saves."""
_BYTES_PER_PAIR = 48
"""The most memory that a pair takes while the list is sorted."""


@on_own_gpu
def overlaps(
    a: Array,
    b: Array,
    *,
    min_iou: float = 0.0,
    groups_a: Array | None = None,
    groups_b: Array | None = None,
    quaternion: QuaternionOrder = None,
) -> tuple[Array, Array, Array]:
    """Return the pairs of boxes that overlap, without making an N x M array.

    Invalid boxes are in no pair. The call waits for the device.

    Parameters
    ----------
    a, b : (N, *box) and (M, *box) arrays
        Plain lists of boxes, both 2D or both 3D.
    min_iou : float, default 0
        Pairs need an IoU above 0, and at least this.
    groups_a, groups_b : (N,) and (M,) arrays of integers or names, optional
        Only boxes of one group, such as an image or a class, pair up. Give both or neither.
    quaternion : {"wxyz", "xyzw"}, optional
        The order of the last four columns of free cuboids, which need it.

    Returns
    -------
    i, j : (K,) int64 arrays
        Each pair's box in `a` and in `b`, sorted by `i` and then `j`.
    iou : (K,) array
        The values that `iou` gives.

    Raises
    ------
    ValueError
        If a shape is wrong, `min_iou` is not in [0, 1], or the devices differ.
    TypeError
        If groups are neither integers nor names.
    MemoryError
        If the pairs would not fit in memory.

    Examples
    --------
    >>> from trihedron import boxes
    >>> i, j, iou = boxes.overlaps([[0, 0, 4, 2, 0]], [[9, 0, 4, 2, 0], [1, 0, 4, 2, 0]])
    >>> i.tolist(), j.tolist(), iou.round(3).tolist()
    ([0], [1], [0.6])
    """
    min_iou = fraction("min_iou", min_iou)
    if (groups_a is None) != (groups_b is None):
        raise ValueError("groups_a and groups_b must be given together")
    if needs_operator(a, b):
        from . import _torch

        return _torch.overlaps(a, b, min_iou, groups_a, groups_b, quaternion)
    return find_pairs(a, b, min_iou, groups_a, groups_b, quaternion)


def find_pairs(
    a: Array,
    b: Array,
    min_iou: float,
    groups_a: Array | None,
    groups_b: Array | None,
    quaternion: QuaternionOrder,
) -> tuple[Array, Array, Array]:
    """Check the arrays, and return the pairs."""
    place, a, b = locate_both(("a", "b"), a, b)
    precision = max(precision_of("a", a.dtype), precision_of("b", b.dtype))
    kind_a = list_kind("a", a.shape, quaternion, b.shape)
    kind_b = list_kind("b", b.shape, quaternion, a.shape)
    pair_up(a.shape, b.shape, False, quaternion)
    n, m, family = len(a), len(b), family_of(kind_a, kind_b)
    groups_a = labels("groups_a", groups_a, place, n)
    groups_b = labels("groups_b", groups_b, place, m)
    keys, values, found = place.empty((0,), "int64"), place.empty((0,), precision), 0
    if n and m:
        a = place.contiguous(a, precision)
        b = place.contiguous(b, precision)
        few = _UNSORTED[place.target]
        tree_a = build_tree(place, precision, family, kind_a, a, n, groups_a, few)
        tree_b = build_tree(place, precision, family, kind_b, b, m, groups_b, few)
        search = partial(
            search_pairs, place, precision, (kind_a, kind_b), (tree_a, tree_b), min_iou
        )
        if place.target == "cpu" and n * m * _BYTES_PER_PAIR > memory_limit():
            step = -(-n // SAMPLED_ROWS)
            # Counting a sample in eight parts tells whether a few long rows make up its total.
            parts = [range(first * step, n, 8 * step) for first in range(8)]
            lengths = [search(slots, 0)[2] // len(slots) for slots in parts if slots]
            check_sampled_rows("the list of pairs", lengths, n, _BYTES_PER_PAIR)
        # A guess at the number of pairs mostly saves a pass. If it is short, it yields the count.
        keys, values, found = search(range(n), min(n * m, 4 * (n + m) + 2**16))
        if found > len(keys):
            if place.target == "cpu":
                check_memory(f"a list of {found:,} pairs", found * _BYTES_PER_PAIR)
            keys, values, found = search(range(n), found)
    order = place.argsort(keys[:found])
    keys = place.gather(keys, order)
    i = keys // max(m, 1)
    return place.export(i), place.export(keys - i * m), place.export(place.gather(values, order))


def search_pairs(
    place: Place,
    precision: Precision,
    pair: tuple[Kind, Kind],
    trees: tuple[BoxTree, BoxTree],
    min_iou: float,
    slots: range,
    room: int,
) -> tuple[Array, Array, int]:
    """Look up some slots of the first tree. Keep the pairs that there is room for, count all."""
    keys, values = place.empty((room,), "int64"), place.empty((room,), precision)
    out = _Pairs(keys, values, place.zeros((1,), "int64"), room, len(trees[1].slots))
    find = pair_search_kernel(family_of(*pair), kinds.CORNERS in pair)
    launch = find.on(place, precision, (len(slots),), cost_ns=300.0)
    launch(slots.start, slots.step, *trees, min_iou, size_ratio(*pair, min_iou), out)
    return keys, values, place.first(out.counter, 1)[0]


class _Pairs(NamedTuple):
    """Room for pairs, each as the key `i * m + j` and an IoU, and the count of all."""

    keys: Ints
    values: Reals
    counter: Ints
    room: int
    m: int


@cache
def pair_search_kernel(
    family: Family[Any], hulls: bool
) -> Kernel[[int, int, BoxTree, BoxTree, float, float, _Pairs]]:
    """Return the kernel that looks one box of the first tree up in the second, for each team."""
    leaf_iou = leaf_iou_function(family, hulls)
    fields, _, get = columns(family.shape)
    solid = family.solid

    @kernel(team=True)
    def find_partners(
        number: int,
        first_slot: int,
        slot_step: int,
        own: BoxTree,
        tree: BoxTree,
        min_iou: float,
        ratio: float,
        out: _Pairs,
    ) -> None:
        """Append the pairs that one box of `own` forms with the boxes of `tree`."""
        slot = first_slot + number * slot_step
        stack = team_ints32(STACK)
        i = int(own.items[slot])
        extent = item_extent(own.bvh.entries, slot)
        shape = get(own.shapes, LANES, slot // LANES * (fields * LANES) + slot % LANES)
        tags = partner_tags(extent.tags.low.x, shape.size, ratio, 0.0, INFINITY)
        wanted = Extent(extent.space, tags)
        depth = start_search(stack, tree.bvh)
        while True:
            leaf, hit, depth = next_leaf(tree.bvh, stack, depth, wanted, solid)
            if leaf < 0:
                break
            j = tree.items[leaf * LANES + lane()]
            if tree.grouped:
                hit &= tree.groups[j] == own.groups[i]
            iou = leaf_iou(broadcast(shape), leaf, hit, tree, own, i)
            hit &= (iou > 0.0) & (iou >= min_iou)
            chosen = ballot(hit)
            if chosen:
                first = claim(out.counter, 0, count_bits(chosen))
                place = first + count_bits(chosen & (1 << lane()) - 1)
                store_if(hit & (place < out.room), out.keys, place, i * out.m + j)
                store_if(hit & (place < out.room), out.values, place, iou)

    return find_partners
