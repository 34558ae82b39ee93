"""Every kernel that runs on CUDA, by name."""

import importlib
import pkgutil
import re

import trihedron
from trihedron.boxes import (
    box_tree,
    containment,
    loss_kernels,
    pair_kernels,
    pair_search,
    suppression_kernels,
)
from trihedron.boxes.pairing import CUBOIDS, QUADRILATERALS, RECTANGLES, UPRIGHTS
from trihedron.clouds.icp import surfaces
from trihedron.rays.trace import kernels
from trihedron.runtime.kernel import Kernel
from trihedron.spatial.point_tree import knn, spacing, top_k

FAMILIES = [(family,) for family in (RECTANGLES, UPRIGHTS, QUADRILATERALS, CUBOIDS)]
SEARCHES = [(family, False) for (family,) in FAMILIES] + [(CUBOIDS, True)]
FACTORIES = {
    pair_kernels.pairwise_kernel: FAMILIES,
    pair_kernels.aligned_kernel: FAMILIES,
    loss_kernels.gradient_kernel: FAMILIES[2:],
    box_tree.leaf_kernel: FAMILIES,
    suppression_kernels.suppression_kernel: SEARCHES,
    suppression_kernels.short_list_kernel: SEARCHES,
    pair_search.pair_search_kernel: SEARCHES,
    containment.point_search_kernel: SEARCHES,
}
LIST_FACTORIES = [surfaces.patch_kernel, knn.nearest_kernel, spacing.spacing_kernel]


def module_contents():
    for module in pkgutil.walk_packages(trihedron.__path__, "trihedron."):
        if not re.search(r"__main__|\.runtime|\.io\.|\.cli|\.live|hashed_means|torch", module.name):
            yield from vars(importlib.import_module(module.name)).values()


KERNELS = {item.name: item for item in module_contents() if isinstance(item, Kernel)} | {
    f"{factory.__name__}-{'hulls' if any(hulls) else family.name}": factory(family, *hulls)
    for factory, uses in FACTORIES.items()
    for family, *hulls in uses
}
KERNELS |= {
    f"{make.__name__}-{size}": make(size) for make in LIST_FACTORIES for size in top_k.CAPACITIES
}
KERNELS |= {f"{item.name}-{mode}": item for mode, pair in kernels.KERNELS.items() for item in pair}
