"""The processor that kernels are compiled for, and where their machine code is kept."""

import os
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from ..cache import Entry
from ..install import installed
from ..kernel import Kernel
from ..lang import Variant

DEBUG = os.environ.get("TRIHEDRON_DEBUG", "0") not in ("", "0")
"""Whether kernels check every offset, and run on one thread. See `addresses.py`."""
ENTRY, FAULT = "trihedron_entry", "trihedron_fault"


class Processor(NamedTuple):
    """LLVM's target triple, processor name and features."""

    triple: str
    name: str
    features: str


_chosen: list[Processor] = []


def processor() -> Processor:
    """Return the processor that this process compiles for: by default, its own."""
    return _chosen[0] if _chosen else own_processor()


def compile_for(other: Processor) -> None:
    """Make this process compile for another processor. Call it before anything is compiled."""
    _chosen[:] = [other]


@cache
def own_processor() -> Processor:
    features = llvm.get_host_cpu_features().flatten()
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def target_machine() -> Any:
    """Return a new LLVM description of the processor."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    triple, name, features = processor()
    return llvm.Target.from_triple(triple).create_target_machine(name, features, opt=3, jit=True)


@cache
def _compiler_versions() -> list[str | None]:
    return [installed("numba"), installed("llvmlite")]


def entry_for(kernel: Kernel[...], variant: Variant, chip: Processor) -> Entry:
    """Return the cache's place for a kernel's object file."""
    return Entry(kernel.name, "cpu", [*kernel.identity(variant), chip, DEBUG, _compiler_versions()])


def build(kernel: Kernel[...], variant: Variant, chip: Processor) -> bytes:
    """Compile a kernel, and keep it in the cache. A process compiles for only one processor."""
    compile_for(chip)
    from .compiler import compile_kernel

    return entry_for(kernel, variant, chip).keep(compile_kernel(kernel, variant))
