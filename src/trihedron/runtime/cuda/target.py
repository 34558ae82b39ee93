"""What a kernel's machine code for a GPU depends on, and where it is kept. No driver is needed."""

from functools import cache

from ..cache import Entry
from ..install import installed, missing_cuda
from ..kernel import Kernel
from ..lang import THREADS, Variant, value_on

Capability = tuple[int, int]

_BLOCK = 128
_TOOLKIT = ("nvidia-nvvm", "nvidia-nvjitlink", "nvidia-cuda-nvcc-cu12", "nvidia-nvjitlink-cu12")


def block_size(kernel: Kernel[...]) -> int:
    """Return the threads in each of a kernel's blocks. A team is a block of one warp."""
    return value_on("cuda", THREADS) if kernel.team else _BLOCK


@cache
def _compiler_versions() -> list[str | None]:
    if not installed("numba-cuda-mlir"):
        raise missing_cuda("numba-cuda-mlir")
    return [installed(package) for package in ("numba-cuda-mlir", *_TOOLKIT)]


def entry_for(kernel: Kernel[...], variant: Variant, chip: Capability) -> Entry:
    """Return the cache's place for a kernel's symbol, a zero byte, and its cubin."""
    return Entry(kernel.name, "cuda", [*kernel.identity(variant), chip, _compiler_versions()])


def build(kernel: Kernel[...], variant: Variant, chip: Capability) -> bytes:
    """Compile a kernel, and keep it in the cache."""
    from .compiler import compile_kernel

    compiled = compile_kernel(kernel, variant, chip)
    return entry_for(kernel, variant, chip).keep(compiled.symbol.encode() + b"\0" + compiled.cubin)
