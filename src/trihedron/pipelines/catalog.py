"""Every kernel of the package, and which of them each domain and each command launches."""

import importlib
import pkgutil
import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from ..boxes import box_tree, containment, loss_kernels, pair_kernels, pair_search
from ..boxes import suppression_kernels as suppression
from ..boxes.shapes.cuboids import CUBOIDS
from ..boxes.shapes.quadrilaterals import QUADRILATERALS
from ..boxes.shapes.rectangles import RECTANGLES, UPRIGHTS
from ..clouds.icp import surfaces
from ..rays.trace import kernels as tracing
from ..runtime.kernel import Kernel
from ..runtime.lang import Precision, Target
from ..spatial.point_tree import knn, spacing, top_k

_FAMILIES = [(family,) for family in (RECTANGLES, UPRIGHTS, QUADRILATERALS, CUBOIDS)]
_SEARCHES = [*((family, False) for (family,) in _FAMILIES), (CUBOIDS, True)]
_CAPACITIES = [(size,) for size in top_k.CAPACITIES]
FACTORIES: dict[Any, list[Any]] = {
    pair_kernels.pairwise_kernel: _FAMILIES,
    pair_kernels.aligned_kernel: _FAMILIES,
    loss_kernels.gradient_kernel: _FAMILIES[2:],
    box_tree.leaf_kernel: _FAMILIES,
    suppression.suppression_kernel: _SEARCHES,
    suppression.short_list_kernel: _SEARCHES,
    pair_search.pair_search_kernel: _SEARCHES,
    containment.point_search_kernel: _SEARCHES,
    surfaces.patch_kernel: _CAPACITIES,
    knn.nearest_kernel: _CAPACITIES,
    spacing.spacing_kernel: _CAPACITIES,
}
"""The functions that make kernels, and all the arguments that each is given."""

# The patterns below are searched for in names such as "fusion.tsdf.depth.clean_depth".
_ONLY_ON: dict[Target, str] = {
    "cpu": r"^runtime|^io|hashed_means|drop_in_order|accept_offers|bound_child",
    "cuda": r"trace_incoherent|write_curve_voxel|finish_both",
}
_ONLY_IN: dict[Precision, str] = {
    "float32": r"^fusion\.(tracking|esdf\.(?!sampling))|voxel_hash"
    r"|^fusion\.tsdf\.(?!editing|.*(sample_point|write_vertices))"
    r"|\.bvh\.|^rays\.build\.(?!.*copy_vertex)|thread_pool|odometry",
    "float64": r"take_step|tsdf\.editing|write_cone|measure_face|add_rows",
}
_ALWAYS = r"^runtime|^io|geometry\.points"
_ON_POINTS = r"spatial\.(hilbert|morton|point_tree|exhaustive|labelling|voxel_hash)"
DOMAINS = {
    "boxes": r"^boxes|spatial\.(box_tree|morton)",
    "rays": r"^rays|spatial\.(bvh|morton|labelling)",
    "fusion": r"^fusion|voxel_hash",
    "clouds": rf"^clouds|surface_sampling|{_ON_POINTS}",
    "meshes": rf"^meshes|surface_sampling|{_ON_POINTS}",
}

_SORTING = r"play_role|radix_sort"
_SCENE = r"rays\.build\.(?!.*(check_origin|copy_vertex))|\.bvh\.(?!.*bound_child)|write_keys"
_MESHING = r"marching_cubes|enter_cell"
_DEPTH = r"tsdf\.(noise|depth|allocate)|fuse_blocks|paint_blocks"
_TRACKING = r"fusion\.tracking|bound_depths|render_pixel"
_TREE = r"write_curve_keys|count_crowded|fill_leaves|\.bound_level$"
_ICP = (
    rf"{_TREE}|icp\.(kernels|stepping|verdict|voxel_tree)|patch_kernel-16|sampling\.voxels\."
    r"|hashed_means|downsample\.(sum_run|average)"
)
_ALIGNING = rf"{_ICP}|shift_point|fpfh|clouds\.matching"
JOBS = {
    "demo": rf"{_SORTING}|{_SCENE}|{_DEPTH}|{_TRACKING}|{_MESHING}|{_TREE}|clouds\.planes"
    r"|dbscan|fit_kernels|(copy_vertex|trace_(in)?coherent-0|pairwise_kernel-uprights|write_corners):64",
    "fuse depth": rf"{_SORTING}|{_DEPTH}|{_MESHING}",
    "track depth": rf"{_SORTING}|{_DEPTH}|{_TRACKING}|{_MESHING}",
    "fuse scans": rf"{_SORTING}|add_scan_blocks|sum_rays|fuse_sums|{_MESHING}|odometry|{_ICP}",
    "register": rf"{_SORTING}|{_ALIGNING}",
    "compare": rf"{_SORTING}|{_ALIGNING}|{_SCENE}|copy_vertex|surface_sampling|copy_normals",
}
"""What a command will need. Each is in float32 if it can be, unless it is matched with ":64"."""


class Item(NamedTuple):
    """A kernel by its name in `kernels()`, in one precision."""

    name: str
    precision: Precision


def module_contents() -> Iterator[tuple[str, object]]:
    """Yield each module's name within the package, with each thing that the module holds."""
    package = importlib.import_module(__name__.partition(".")[0])
    for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        name = found.name.partition(".")[2]
        if re.match(
            r"(boxes|rays|fusion|clouds|meshes|spatial|geometry)\.(?!_torch)|io.clouds.pcd|runtime.cpu.(radix|thread)",
            name,
        ):
            yield from ((name, item) for item in vars(importlib.import_module(found.name)).values())


def _named(kernel: Kernel[...], own: str) -> str:
    return f"{kernel.body.__module__.partition('.')[2]}.{own}"


@cache
def kernels() -> dict[str, Kernel[...]]:
    """Return every kernel by its module and its name, and what a factory made it for."""
    found = {_named(x, x.name): x for _, x in module_contents() if isinstance(x, Kernel)}
    for factory, uses in FACTORIES.items():
        for first, *hulls in uses:
            kind = "hulls" if any(hulls) else getattr(first, "name", first)
            made = factory(first, *hulls)
            found[_named(made, f"{factory.__name__}-{kind}")] = made
    for mode, pair in tracing.KERNELS.items():
        found |= {_named(made, f"{made.name}-{mode}"): made for made in pair}
    return found


def items_on(target: Target) -> list[Item]:
    """Return each kernel that a target may launch, in each precision that it may be launched in."""
    elsewhere = _ONLY_ON["cuda" if target == "cpu" else "cpu"]
    return [
        Item(name, precision)
        for name in kernels()
        for precision, other in zip(_ONLY_IN, reversed(_ONLY_IN.values()), strict=True)
        if not re.search(f"{elsewhere}|{other}", name)
    ]


def of_domains(domains: list[str], target: Target) -> list[Item]:
    """Return all that some domains may launch."""
    if unknown := set(domains) - set(DOMAINS):
        raise ValueError(f"unknown domain {min(unknown)!r}: choose from {', '.join(DOMAINS)}")
    pattern = "|".join([_ALWAYS, *(DOMAINS[name] for name in domains)])
    return [item for item in items_on(target) if re.search(pattern, item.name)]


def of_job(job: str, target: Target) -> list[Item]:
    """Return what one of the `JOBS` launches on usual input."""
    items, pattern = items_on(target), re.compile(JOBS[job])

    def is_needed(name: str, precision: Precision) -> bool:
        found = pattern.search(f"{name}:64") or pattern.search(name)
        is_double = bool(found and found[0].endswith(":64")) or (name, "float32") not in items
        return bool(found) and is_double == (precision == "float64")

    return [item for item in items if is_needed(*item)]
