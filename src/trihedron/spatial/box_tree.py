"""An implicit bounding volume hierarchy that a team searches together, one lane to each child.

Items lie in a fixed order, `LANES` to a leaf. Nodes are numbered from the leaves up, and the entry
that bounds node k is the k-th after the leaves' own, so the tree needs no pointers. Besides space,
entries bound three tags, such as a group or a rank, that searches can limit too.
"""

from typing import NamedTuple

from ..geometry.bounds import Bounds, nowhere, team_union, touch
from ..runtime.arrays import Place
from ..runtime.kernel import kernel
from ..runtime.lang import (
    LANES,
    Ints32,
    Precision,
    Reals,
    append_if,
    broadcast,
    count_lanes,
    lane,
    per_target,
    sync_team,
    thread,
    value_on,
)
from ..runtime.records import columns

STACK = per_target(cpu=16 * 9, cuda=32 * 8)
"""Room for a search. Node numbers have 31 bits, which bounds the depth."""
MAX_ITEMS = 2**29


class Extent(NamedTuple):
    """Bounds in space, and bounds on three tags."""

    space: Bounds
    tags: Bounds


_FIELDS, _put, _get = columns(Extent)


class Tree(NamedTuple):
    """The entries of all nodes. The last node is the root."""

    entries: Reals
    leaves: int
    nodes: int


def tree_size(count: int, lanes: int) -> tuple[int, int]:
    """Return the leaves, and all the nodes, of a tree for `count` items."""
    leaves = max(1, (count + lanes - 1) // lanes)
    return leaves, leaves + (leaves + lanes - 3) // (lanes - 1)


def new_tree(place: Place, precision: Precision, count: int) -> Tree:
    """Allocate a tree for `count` items. Fill it with `put_leaf`, then call `finish_tree`."""
    leaves, nodes = tree_size(count, lanes := value_on(place.target, LANES))
    return Tree(place.empty((nodes * lanes * _FIELDS,), precision), leaves, nodes)


def finish_tree(place: Place, precision: Precision, tree: Tree) -> None:
    """Bound the inner nodes, each after all its children."""
    lanes, done = value_on(place.target, LANES), tree.leaves
    while done < tree.nodes - 1:
        ready = min(tree.leaves + done // lanes, tree.nodes - 1)
        bound_nodes.on(place, precision, (ready - done,), cost_ns=60.0)(tree, done)
        done = ready


@kernel(team=True)
def bound_nodes(offset: int, tree: Tree, first: int) -> None:
    """Store the bounds of one inner node's children in its parent."""
    bound_node(tree, first + offset)


def bound_node(tree: Tree, node: int) -> None:
    _bound(tree, node, node_entries(tree.entries, node))


def empty_extent() -> Extent:
    """Return the extent of an item that no search finds."""
    return Extent(nowhere(), nowhere())


def put_leaf(tree: Tree, leaf: int, extent: Extent) -> None:
    """Store each lane's item in a leaf, and their bounds in its parent."""
    _put(tree.entries, LANES, leaf * (_FIELDS * LANES) + lane(), extent)
    if tree.nodes > 1:
        _bound(tree, leaf, extent)


def _bound(tree: Tree, node: int, children: Extent) -> None:
    whole = Extent(team_union(children.space), team_union(children.tags))
    if thread() == 0:
        parent = tree.leaves + node // LANES
        _put(tree.entries, LANES, parent * (_FIELDS * LANES) + node % LANES, whole)


def node_entries(entries: Reals, node: int) -> Extent:
    """Return a node's entries, one to each lane."""
    return _get(entries, LANES, node * (_FIELDS * LANES) + lane())  # type: ignore[no-any-return]


def item_extent(entries: Reals, slot: int) -> Extent:
    """Return the extent of the item at one place in the order."""
    return _get(entries, LANES, slot // LANES * (_FIELDS * LANES) + slot % LANES)  # type: ignore[no-any-return]


def start_search(stack: Ints32, tree: Tree) -> int:
    """Put the root on a team's stack of `STACK` places, and return the stack's depth."""
    sync_team()
    if thread() == 0:
        stack[0] = tree.nodes - 1
    return 1


def next_leaf(
    tree: Tree, stack: Ints32, depth: int, wanted: Extent, solid: bool
) -> tuple[int, bool, int]:
    """Find the next leaf with items that touch `wanted`.

    Return the leaf or -1 at the end, the lanes whose items touch, and the stack's new depth.
    """
    while depth > 0:
        sync_team()
        node = int(stack[depth - 1])
        depth -= 1
        sync_team()
        found = node_entries(tree.entries, node)
        hit = touch(found.space, wanted.space, solid) & touch(found.tags, wanted.tags, True)
        if node >= tree.leaves:
            # The root's last entries bound nothing.
            child = (node - tree.leaves) * LANES + lane()
            hit &= child < tree.nodes - 1
            append_if(hit, stack, depth, child)
            depth += count_lanes(hit)
        elif count_lanes(hit) > 0:
            return node, hit, depth
    return -1, broadcast(False), 0
