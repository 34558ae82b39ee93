"""Compile a kernel to an object file for a CPU, through Numba."""

from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.errors import TypingError
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic

from .. import lang
from ..binding import bind, define, is_foreign, is_generic, is_record
from ..diagnostics import explained
from ..kernel import Kernel
from ..lang import Variant
from ..programs.checked_arrays import ProgramError
from .addresses import Pointer
from .primitives import PRIMITIVES
from .target import ENTRY, target_machine

_OPTIONS = {
    "nopython": True,
    "forceinline": True,
    "boundscheck": False,
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
}

_LOOP = """
def entry(claimed, turns, {extents}, {arguments}):
    {padding}
    count = n0 * n1 * n2
    for _ in range(turns):
        chunk = claimed[1]
        start = atomic_add(claimed, 0, chunk)
        if start >= count:
            break
        left = min(chunk, count - start)
        i0, i1, first = start // (n1 * n2), start // n2 % n1, start % n2
        while left > 0:
            run = min(left, n2 - first)
            for i2 in range(first, first + run):
                body({index}, {regrouped})
            left, first, i1 = left - run, 0, i1 + 1
            if i1 == n1:
                i0, i1 = i0 + 1, 0
"""


def compile_kernel(kernel: Kernel[...], variant: Variant) -> bytes:
    """Return an object file that defines the kernel's loop as `ENTRY`."""
    axes = range(3 - kernel.rank, 3)
    source = _LOOP.format(
        extents=", ".join(f"n{axis}" for axis in axes),
        padding="; ".join(f"n{axis} = 1" for axis in range(3 - kernel.rank)),
        index=", ".join(f"i{axis}" for axis in axes),
        arguments=kernel.signature.names,
        regrouped=kernel.signature.regrouped,
    )
    scope = {"body": kernel.body, **kernel.signature.records, "atomic_add": lang.atomic_add}
    kinds = [
        Pointer(getattr(types, element)) if is_buffer else getattr(types, element)
        for element, is_buffer in kernel.signature.elements(variant.real)
    ]
    signature = (types.CPointer(types.int64), *[types.int64] * (1 + kernel.rank), *kinds)
    loop = _adopt(define(source, scope), variant)
    with explained(is_foreign(kernel.body)):
        loop.compile(signature)
    compiled = loop.overloads[signature]

    module, machine = _link(compiled.library), target_machine()
    module.link_in(_unpacking(compiled.fndesc.llvm_func_name, signature[2:]))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for function in module.functions:
        if function.name != ENTRY and not function.is_declaration:
            function.linkage = "internal"
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    # Team kernels say what is to be a vector. A loop that they leave scalar is faster that way.
    tuning.loop_vectorization = not kernel.team
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


def _unpacking(loop: str, kinds: Sequence[Any]) -> Any:
    """Return a module whose `ENTRY` takes a job's address and a number of turns.

    A job has 8 bytes for each of the indices claimed, the chunk, the shape and the arguments.
    """
    module, word, pointer = ir.Module(), ir.IntType(64), ir.IntType(64).as_pointer()
    entry = ir.Function(module, ir.FunctionType(ir.IntType(32), [word, word]), ENTRY)
    builder = ir.IRBuilder(entry.append_basic_block())
    job = builder.inttoptr(entry.args[0], pointer)
    # Numba's calling convention starts with places for the result and for an exception.
    values = [builder.alloca(word), builder.alloca(word), job, entry.args[1]]
    for slot, kind in enumerate(kinds, 2):
        value = builder.load(builder.gep(job, [word(slot)]))
        if isinstance(kind, types.CPointer):
            value = builder.inttoptr(value, pointer)
        elif isinstance(kind, types.Float):
            value = builder.bitcast(value, ir.DoubleType())
            value = builder.fptrunc(value, ir.FloatType()) if kind.bitwidth == 32 else value
        values.append(value)
    signature = ir.FunctionType(ir.IntType(32), [value.type for value in values])
    builder.ret(builder.call(ir.Function(module, signature, loop), values))
    return llvm.parse_assembly(str(module))


class _Unlinked(JITCodeLibrary):
    """A function's LLVM IR, kept until the whole kernel is known.

    Numba would optimise and assemble each helper, and again inside each of its callers. Doing so
    once for the kernel halves the time to compile it.
    """

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def add_ir_module(self, module: Any) -> None:
        self._final_module.link_in(llvm.parse_assembly(str(module)))

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _Pipeline(Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _Unlinked(self.state.targetctx.codegen(), "helper")
        return super().define_pipelines()


def _link(library: Any) -> Any:
    """Return one module that holds a function and all that it calls."""
    needed = [library]
    for current in needed:
        needed.extend(set(current._linking_libraries) - set(needed))
    module = library._final_module.clone()
    for other in needed[1:]:
        module.link_in(other._final_module, preserve=True)
    return module


@cache
def _adopt(value: Any, variant: Variant) -> Any:
    """Return Numba's form of a primitive's name, a record class or a helper."""
    if isinstance(value, str):
        # A primitive that this target lacks is in a branch that it never takes.
        return PRIMITIVES.get(value)
    if is_record(value):
        return value
    if is_generic(value):
        return _overloaded(value, variant)
    bound = bind(value, variant, _adopt)
    return CPUDispatcher(bound, targetoptions=_OPTIONS, pipeline_class=_Pipeline)


def _overloaded(choose: Any, variant: Variant) -> Any:
    """Return a function that calls the helper which `choose` picks for its arguments' types."""

    def typed(typing: Any, x: Any, y: Any) -> Any:
        try:
            helper = types.Dispatcher(_adopt(choose(x, y), variant))
        except ProgramError as error:
            raise TypingError(repr(error)) from None
        signature = typing.resolve_function_type(helper, (x, y), {})
        return signature, lambda context, builder, _, values: context.get_function(
            helper, signature
        )(builder, values)

    return intrinsic(prefer_literal=False)(typed)
