"""All that a scene is at one time.

A snapshot never changes. A query takes one and holds it until it has launched its kernels, and an
update makes a new one, so neither threads nor an interrupt can show a query half of an update.
"""

from ...runtime.arrays import Array, Place
from ...runtime.cuda.streams import SharedArrays
from ...runtime.launcher import reused
from ..inside.cavities import mark_cavities
from ..inside.parts import find_parts
from ..inside.sheets import drop_sheets
from ..inside.topology import find_faces
from ..inside.winding import Interior
from .instances import Instances
from .layout import SceneData
from .meshes import Meshes

POSES = -1
"""The key of the instances' poses in `Snapshot.tracked`."""


def _find_interior(meshes: Meshes, scene: SceneData) -> tuple[Interior, SharedArrays]:
    """Return what `contains` needs to know of the meshes, and its guard for other CUDA streams."""
    faces = find_faces(meshes)
    parts = find_parts(meshes, faces)
    interior = Interior(parts.weights, *drop_sheets(meshes, scene, faces, parts.weights))
    mark_cavities(meshes, scene, interior, parts.label)
    return interior, SharedArrays(meshes.place, interior)


class Snapshot:
    """Meshes and their instances, which follow on from an `earlier` snapshot if there is one.

    `given` has the caller's arrays that are new in it: vertices by their mesh's number, and
    `POSES`. Those that want gradients are kept, as `tracked`.
    """

    def __init__(
        self,
        meshes: Meshes,
        instances: Instances,
        given: dict[int, Array],
        earlier: "Snapshot | None" = None,
    ) -> None:
        self.meshes, self.instances = meshes, instances
        latest = (earlier.tracked if earlier else {}) | given
        self.tracked: dict[int, Array] = {
            key: array for key, array in latest.items() if getattr(array, "requires_grad", False)
        }
        data = SceneData(
            nodes=meshes.bvh.nodes,
            node_links=meshes.bvh.node_links,
            corners=meshes.corners,
            triangles=meshes.bvh.items,
            leaf_bounds=meshes.leaf_bounds,
            top_nodes=instances.bvh.nodes,
            top_node_links=instances.bvh.node_links,
            top_items=instances.items,
            top_roots=instances.roots,
            groups=instances.groups,
            placements=instances.placements,
            instances=instances.table,
        )
        self._data = reused(data)
        # Made on first use, and kept while only the poses change.
        self._interiors: list[tuple[Interior, SharedArrays]] = (
            earlier._interiors if earlier and earlier.meshes is meshes else []
        )
        self._shared: SharedArrays = SharedArrays(
            meshes.place, (meshes, instances), earlier._shared if earlier else None
        )

    def wait_on(self, place: Place) -> None:
        """Make a place's current stream wait until the snapshot has been written."""
        self._shared.read_on(place)

    def data(self, place: Place) -> SceneData:
        """Return the scene for kernels that run on a place's current stream."""
        self.wait_on(place)
        return self._data

    def interior(self, place: Place) -> Interior:
        """Return what `contains` needs, likewise. The first call waits for the device."""
        if not self._interiors:
            # Threads that come at once each make one, and all use the first.
            self._interiors.append(_find_interior(self.meshes, self.data(self.meshes.place)))
            del self._interiors[1:]
        interior, shared = self._interiors[0]
        shared.read_on(place)
        return interior
