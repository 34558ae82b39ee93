"""Compile a kernel to a cubin, through numba-cuda-mlir. No GPU is needed."""

from functools import cache
from typing import Any, NamedTuple
from unittest import mock

from . import compat  # noqa: F401

# isort: split
from numba_cuda_mlir import compiler, cuda, extending, mlir_optimization, tools, types
from numba_cuda_mlir._mlir import ir
from numba_cuda_mlir._mlir.dialects import func
from numba_cuda_mlir.numba_cuda.core.errors import TypingError

from .. import lang
from ..binding import bind, define, is_foreign, is_generic, is_record
from ..diagnostics import explained
from ..kernel import Kernel
from ..lang import Variant
from ..programs.checked_arrays import ProgramError
from .primitives import PRIMITIVES, block_index, register_record
from .target import block_size

_GRID = """
def {name}(skipped, {extents}, {arguments}):
    flat = skipped + {own}
    if flat < {count}:
        body({index}, {regrouped})
"""
_INDEX = {1: "flat", 2: "flat // n1, flat % n1", 3: "flat // n2 // n1, flat // n2 % n1, flat % n2"}


class Compiled(NamedTuple):
    """A kernel's symbol, its machine code, and the assembly that it came from."""

    symbol: str
    cubin: bytes
    ptx: str


def compile_kernel(kernel: Kernel[...], variant: Variant, capability: tuple[int, int]) -> Compiled:
    """Compile a kernel for GPUs of one compute capability."""
    variant = variant._replace(generation=min(capability[0], 8))
    extents, threads = [f"n{axis}" for axis in range(kernel.rank)], block_size(kernel)
    source = _GRID.format(
        name=kernel.name,
        extents=", ".join(extents),
        count=" * ".join(extents),
        own="block_index()" if kernel.team else f"block_index() * {threads} + thread()",
        index=_INDEX[kernel.rank],
        arguments=kernel.signature.names,
        regrouped=kernel.signature.regrouped,
    )
    scope = {"block_index": block_index, "thread": lang.thread}
    entry = bind(
        define(source, {"body": kernel.body, **kernel.signature.records, **scope}), variant, _adopt
    )
    kinds = [
        types.CPointer(getattr(types, element)) if is_buffer else getattr(types, element)
        for element, is_buffer in kernel.signature.elements(variant.real)
    ]
    signature = types.void(*[types.int64] * (1 + kernel.rank), *kinds)
    chip = tools.format_arch(capability)

    def current_gpu(as_type: type = str) -> object:
        return capability if as_type is tuple else chip

    # The compiler asks the driver about the current GPU even when it is given a target.
    pretend = mock.patch.object(tools, "get_gpu_compute_capability", current_gpu)
    with pretend, explained(is_foreign(kernel.body)):
        result = compiler._compile_only(
            cuda.jit(
                chip=chip, launch_bounds=(threads, min(2**16 // (kernel.registers * threads), 32))
            )(entry),
            signature,
        )
        _hide_helpers(result.metadata["mlir_module"])
        mlir_optimization.optimize(result.cres)
    return Compiled(result.func_name, bytes(result.cubin), result.ptx)


def _hide_helpers(module: Any) -> None:
    """Let inlined helpers be dropped. Each would otherwise be exported, and compiled again."""
    (device_code,) = module.body
    for operation in device_code.regions[0].blocks[0]:
        if isinstance(operation, func.FuncOp):
            operation.attributes["sym_visibility"] = ir.StringAttr.get("private", module.context)


@cache
def _adopt(value: Any, variant: Variant) -> Any:
    if isinstance(value, str):
        # A primitive may have a better form from some generation on. One that this target lacks
        # is in a branch that it never takes.
        forms = [f"{value}_from_{major}" for major in range(variant.generation, 0, -1)]
        return next(filter(None, map(PRIMITIVES.get, [*forms, value])), None)
    if is_record(value):
        return register_record(value)
    if is_generic(value):
        return _overloaded(value, variant)
    bound = bind(value, variant, _adopt)
    return cuda.jit(device=True, inline="never")(bound)


def _overloaded(choose: Any, variant: Variant) -> Any:
    """Return a function that calls the helper which `choose` picks for its arguments' types."""

    def handle(*arguments: object) -> None:
        raise NotImplementedError

    def implement(x: Any, y: Any) -> Any:
        try:
            helper = _adopt(choose(x, y), variant)
        except ProgramError as error:
            raise TypingError(repr(error)) from None
        return lambda x, y: helper(x, y)

    implement.__annotations__.clear()  # the compiler compares them with the lambda's
    extending.overload(handle, typing_registry=extending.typing_registry)(implement)
    return handle
