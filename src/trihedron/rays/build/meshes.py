"""All of a scene's meshes in one set of buffers, with a tree for each."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from ...geometry.bounds import Bounds, nowhere, write_bounds
from ...geometry.mesh import Mesh
from ...geometry.vectors import Mat3, Vec3, highest, lowest, read, sub, write
from ...runtime.arrays import Array, Place, locate, moved, precision_of
from ...runtime.kernel import kernel
from ...runtime.lang import Floats32, Ints, Ints32, Reals, select, value_on
from ...spatial.bvh.build import NOTHING, build_bvh, refit, slot_bounds, write_box
from ..trace.single import Surface, read_triangle
from .layout import FARTHEST, LEAF_SIZE, PACK, PACK_FIELDS, is_within_reach, rounded

_SAMPLE = 64
"""About how many of a mesh's vertices choose its origin."""
_FAR_SPREADS = 4
"""A mesh that is within this many of its own spreads of 0 gains nothing from another origin."""
_NEAR_ZERO = 0.25
"""A triangle within this share of an origin's distance from 0 would lose bits if moved to it."""
_NAN = float("nan")


class Meshes:
    """Meshes that never change once they are made.

    `vertex_starts` and `triangle_starts` say where each mesh begins, and end with the totals.
    """

    def __init__(self, place: Place, meshes: Sequence[Mesh]) -> None:
        self.place = place
        self.vertex_starts = [0, *accumulate(len(mesh.vertices) for mesh in meshes)]
        self.triangle_starts = [0, *accumulate(len(mesh.triangles) for mesh in meshes)]
        self.count = self.triangle_starts[-1]
        if self.vertex_starts[-1] >= 2**31:
            raise ValueError(
                f"a scene holds fewer than 2^31 vertices, got {self.vertex_starts[-1]:,}"
            )
        self.vertices = place.empty((self.vertex_starts[-1], 3), "float32")
        self.triangles = place.empty((self.count, 3), "int32")
        self.mesh_of_triangle = place.empty((self.count,), "int64")
        self.origins, self.is_float64 = np.zeros((len(meshes), 3)), [False] * len(meshes)
        for number, mesh in enumerate(meshes):
            source = locate("triangles", mesh.triangles)[0]
            triangles = place.contiguous(moved(mesh.triangles, source, place), "int64")
            start, first_vertex = self.triangle_starts[number], self.vertex_starts[number]
            launch = copy_triangle.on(place, "float32", (len(triangles),), cost_ns=2.0)
            launch(triangles, self.triangles, self.mesh_of_triangle, number, start, first_vertex)
            self._set_vertices(number, mesh.vertices)

        filled = np.flatnonzero(np.diff(self.triangle_starts))
        segments = self.mesh_of_triangle if len(filled) > 1 else None
        sizes = (value_on(place.target, LEAF_SIZE), value_on(place.target, PACK))
        self.bvh = build_bvh(
            place, self._bounds(2 * self.count), self.count, segments, len(filled), *sizes
        )
        self.roots = np.full(len(meshes), NOTHING, np.int32)
        self.roots[filled] = self.bvh.roots
        self.starts = place.upload(np.array(self.triangle_starts, np.int64))
        self._refit()

    def with_vertices(self, number: int, vertices: Array) -> "Meshes":
        """Return these meshes with new vertices for one of them. The trees keep their links."""
        new, place = copy.copy(self), self.place
        new.origins, new.is_float64 = self.origins.copy(), self.is_float64.copy()
        new.vertices = place.empty(tuple(self.vertices.shape), "float32")
        if len(self.roots) > 1:
            new.vertices[...] = self.vertices
        new._set_vertices(number, vertices)
        new.bvh = replace(self.bvh, nodes=place.lined_up(len(self.bvh.nodes)))
        new._refit()
        return new

    @property
    def surface(self) -> Surface:
        return Surface(self.vertices, self.triangles)

    def _set_vertices(self, number: int, vertices: Array) -> None:
        """Store one mesh's vertices. `_refit` must follow."""
        place = self.place
        source, vertices = locate("vertices", vertices)
        precision = precision_of("vertices", vertices.dtype)
        (start, stop) = self.vertex_starts[number : number + 2]
        if tuple(vertices.shape) != (stop - start, 3):
            raise ValueError(
                f"vertices must have shape ({stop - start}, 3), got {tuple(vertices.shape)}"
            )
        vertices = place.contiguous(moved(vertices, source, place), precision)
        origin = _origin(place.to_numpy(vertices[:: len(vertices) // _SAMPLE + 1]))
        if precision == "float32" and origin.any():
            origin = self._lossless_origin(number, vertices, origin)
        self.origins[number], self.is_float64[number] = origin, precision == "float64"
        launch = copy_vertex.on(place, precision, (len(vertices),), cost_ns=1.0)
        launch(vertices, Vec3(*origin.tolist()), self.vertices, start)

    def _lossless_origin(self, number: int, vertices: Array, origin: Array) -> Array:
        """Return an origin with 0 on each axis where it would cost a float32 mesh any precision."""
        place, (start, stop) = self.place, self.triangle_starts[number : number + 2]
        is_lossy = place.zeros((3,), "int32")
        launch, point = check_origin.on(place, "float32", (stop - start,)), Vec3(*origin.tolist())
        launch(vertices, self.triangles, start, self.vertex_starts[number], point, is_lossy)
        return np.where(place.to_numpy(is_lossy), 0.0, origin)

    def _refit(self) -> None:
        """Fill in the trees' nodes, and make their copies of the triangles."""
        place, slots, pack = self.place, len(self.bvh.items), self.bvh.pack
        self.origins_on_device = place.upload(self.origins)
        self.corners = place.lined_up(slots * value_on(place.target, PACK_FIELDS))
        self.leaf_bounds = place.empty((slots // pack * (pack > 1), 6), "float32")
        bounds = self._bounds(self.count)
        refit(self.place, self.bvh, bounds)
        launch = bound_pack.on(place, "float32", (len(self.leaf_bounds),), cost_ns=30.0)
        launch(self.bvh.items, bounds, self.leaf_bounds)
        fill_slot.on(place, "float32", (slots,))(self.surface, self.bvh.items, self.corners)

    def on_host(self) -> list[Mesh]:
        """Return the meshes as they now are."""
        vertices = self.place.to_numpy(self.vertices)
        triangles = self.place.to_numpy(self.triangles)
        meshes = []
        for k, origin in enumerate(self.origins):
            (v0, v1), (t0, t1) = self.vertex_starts[k : k + 2], self.triangle_starts[k : k + 2]
            own = (vertices[v0:v1] + origin).astype(
                np.float64 if self.is_float64[k] else np.float32
            )
            meshes.append(Mesh(own, triangles[t0:t1] - v0))
        return meshes

    def _bounds(self, room: int) -> Array:
        bounds = self.place.empty((room, 6), "float32")
        bound_triangle.on(self.place, "float32", (self.count,))(self.surface, bounds)
        return bounds


def _origin(sample: Array) -> Array:
    """Return a point to measure a mesh from: near its median vertex, or 0 if that is near 0."""
    sample = sample[np.isfinite(sample).all(1)]
    if not len(sample):
        return np.zeros(3)
    middle = np.sort(sample, axis=0)[len(sample) // 2].astype(np.float64)
    spread = np.median(np.abs(sample - middle).max(1))
    if spread > 0:
        # A round number can be taken from far more coordinates without rounding them.
        unit = 2.0 ** np.floor(np.log2(spread))
        middle = np.rint(middle / unit) * unit
    return np.where(np.abs(middle) > _FAR_SPREADS * spread, middle, 0.0)


def _rounds(x: float, origin: float) -> bool:
    """Return whether `x - origin` is rounded. An exact difference gives both its terms back."""
    local = x - origin
    return (abs(x) <= FARTHEST) & ((local + origin != x) | (x - local != origin))


def _loses_precision(a: float, b: float, c: float, origin: float) -> bool:
    """Return whether an origin moves a triangle's coordinates, or coarsens the rays near it."""
    is_near_zero = max(max(abs(a), abs(b)), abs(c)) < _NEAR_ZERO * abs(origin)
    return is_near_zero | _rounds(a, origin) | _rounds(b, origin) | _rounds(c, origin)


@kernel()
def check_origin(
    number: int,
    vertices: Floats32,
    triangles: Ints32,
    start: int,
    first_vertex: int,
    origin: Vec3,
    is_lossy: Ints32,
) -> None:
    """Flag the axes on which an origin would cost one triangle of a mesh any precision."""
    k = 3 * (start + number)
    a = read(vertices, 3 * (triangles[k] - first_vertex))
    b = read(vertices, 3 * (triangles[k + 1] - first_vertex))
    c = read(vertices, 3 * (triangles[k + 2] - first_vertex))
    if _loses_precision(a.x, b.x, c.x, origin.x):
        is_lossy[0] = 1
    if _loses_precision(a.y, b.y, c.y, origin.y):
        is_lossy[1] = 1
    if _loses_precision(a.z, b.z, c.z, origin.z):
        is_lossy[2] = 1


@kernel()
def copy_vertex(number: int, vertices: Reals, origin: Vec3, out: Floats32, start: int) -> None:
    """Store one vertex in float32 about its mesh's origin, or as NaN if it is out of reach."""
    local = rounded(sub(read(vertices, 3 * number), origin))
    write(out, 3 * (start + number), select(is_within_reach(local), local, Vec3(_NAN, _NAN, _NAN)))


@kernel()
def copy_triangle(
    number: int,
    triangles: Ints,
    out: Ints32,
    meshes: Ints,
    mesh: int,
    start: int,
    first_vertex: int,
) -> None:
    """Store one triangle, with its vertices numbered through all meshes, and note its mesh."""
    meshes[start + number] = mesh
    for k in range(3):
        out[3 * (start + number) + k] = first_vertex + triangles[3 * number + k]


def is_valid(triangle: Mat3) -> bool:
    """Return whether no vertex is NaN."""
    total = triangle.u.x + triangle.v.x + triangle.w.x
    return total == total


def triangle_bounds(surface: Surface, number: int) -> Bounds:
    t = read_triangle(surface, number)
    own = Bounds(lowest(lowest(t.u, t.v), t.w), highest(highest(t.u, t.v), t.w))
    return select(is_valid(t), own, nowhere())


@kernel()
def bound_triangle(number: int, surface: Surface, bounds: Floats32) -> None:
    """Write one triangle's bounds, which are empty if a vertex is NaN."""
    write_bounds(bounds, number, triangle_bounds(surface, number))


@kernel()
def bound_pack(pack: int, items: Ints32, bounds: Floats32, out: Floats32) -> None:
    """Bound a pack as its parent does, for packets, which reach a leaf by its link alone."""
    write_box(out, 6 * pack, 1, slot_bounds(items, bounds, pack * PACK, (pack + 1) * PACK))


@kernel()
def fill_slot(slot: int, surface: Surface, items: Ints32, corners: Floats32) -> None:
    """Copy one triangle's corners to its slot of a leaf's pack, or NaN to a spare slot."""
    t, spare = read_triangle(surface, max(items[slot], 0)), Vec3(_NAN, _NAN, _NAN)
    t = select((items[slot] >= 0) & is_valid(t), t, Mat3(spare, spare, spare))
    k = slot // PACK * (PACK * PACK_FIELDS) + slot % PACK
    corners[k], corners[k + PACK], corners[k + 2 * PACK] = t.u.x, t.u.y, t.u.z
    corners[k + 3 * PACK], corners[k + 4 * PACK], corners[k + 5 * PACK] = t.v.x, t.v.y, t.v.z
    corners[k + 6 * PACK], corners[k + 7 * PACK], corners[k + 8 * PACK] = t.w.x, t.w.y, t.w.z
    for field in range(9, PACK_FIELDS):
        corners[k + field * PACK] = 0.0
