"""Compile every kernel, or those whose names match, for each generation of card.

python tests/cubins.py [PATTERN]
"""

import multiprocessing
import re
import sys

from trihedron.pipelines import catalog
from trihedron.runtime.cuda.compiler import compile_kernel
from trihedron.runtime.lang import Variant

CARDS = ((7, 5), (8, 6), (9, 0), (12, 0))


def build(item):
    kernel, variant = catalog.kernels()[item.name], Variant("cuda", item.precision)
    for major, minor in CARDS:
        made = compile_kernel(kernel, variant, (major, minor))
        assert made.cubin.startswith(b"\x7fELF"), (item, major)
        assert f".target sm_{major}{minor}" in made.ptx, (item, major)
    return re.search(r"release ([\d.]+)", made.ptx)[1]


if __name__ == "__main__":
    items = [x for x in catalog.items_on("cuda") if re.search("".join(sys.argv[1:]), x.name)]
    with multiprocessing.get_context("spawn").Pool() as pool:
        (toolkit,) = set(pool.imap_unordered(build, items))
    cards = ", ".join(f"sm_{major}{minor}" for major, minor in CARDS)
    print(f"CUDA {toolkit} compiled {len(items)} kernels for {cards}")
