"""The tree of a cloud's voxel means, with one sort where `downsample` and `build` take two.

Voxels are numbered along the Hilbert curve, so their means come out in the tree's order. On a GPU
a small cloud's time is mostly launches and waits, and this halves them.
"""

from ...geometry.vectors import Vec3, absolute, is_finite, largest, read, scale
from ...runtime.arrays import Array
from ...runtime.kernel import kernel
from ...runtime.lang import Bytes, Reals, int32, real, rint, select
from ...spatial.hilbert import curve_position, index_mask
from ...spatial.point_tree.tree import Tree, build
from ..arguments import Points
from ..sampling.downsample import means
from ..sampling.voxels import Keys, grouped

_MOST_BITS = 16
"""Of each coordinate. Within so few voxels of the origin, float32 finds a point's voxel well."""


def voxel_tree(points: Points, voxel: float) -> tuple[Tree, int] | None:
    """Return the tree and its number of points, or None if a point is too far from the origin."""
    (place, precision, array), count = points, len(points.array)
    shift = index_mask(count).bit_length()
    bits = min((62 - shift) // 3, _MOST_BITS)
    keys = Keys(place.empty((count,), "int64"), shift, 1 << 3 * bits)
    is_outside = place.zeros((1,), "bool")
    launch = write_curve_voxel.on(place, precision, (count,), cost_ns=60.0)
    launch(array, 1 / voxel, bits, keys, is_outside)
    groups = grouped(points, keys)[0]
    if place.first(is_outside, 1)[0]:
        return None
    centroids: Array = means(place, groups, array)
    return build(place, precision, centroids[None], are_in_order=True), len(centroids)


@kernel()
def write_curve_voxel(
    k: int, points: Reals, per_voxel: float, bits: int, keys: Keys, is_outside: Bytes
) -> None:
    """Write a point's key: where its voxel is on a curve round the origin, above its index."""
    given, half = read(points, 3 * k), 1 << bits - 1
    inside = scale(given, per_voxel)
    cell = Vec3(_floor(inside.x), _floor(inside.y), _floor(inside.z))
    position = keys.beyond
    if is_finite(given) and largest(absolute(cell)) < real(half):
        x, y, z = int32(cell.x + real(half)), int32(cell.y + real(half)), int32(cell.z + real(half))
        position = curve_position(x, y, z, bits)
    elif is_finite(given):
        is_outside[0] = 1
    keys.values[k] = position << keys.shift | k


def _floor(x: float) -> float:
    return rint(x) - select(rint(x) > x, 1.0, 0.0)
