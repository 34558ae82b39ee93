"""The primitives of `lang` as CUDA instructions. Each thread holds one lane."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from numba_cuda_mlir import extending, types
from numba_cuda_mlir._mlir import ir
from numba_cuda_mlir._mlir.dialects import arith, func, llvm, nvvm, scf
from numba_cuda_mlir.lowering_utilities import convert, get_or_insert_function
from numba_cuda_mlir.numba_cuda import types as numba_types
from numba_cuda_mlir.numba_cuda.typing.templates import AbstractTemplate

from ..lang import primitive

PRIMITIVES: dict[str, Callable[..., None]] = {}
_ANY_OPERANDS = numba_types.VarArg(numba_types.Any)
_DYNAMIC_INDEX = -(2**31)
_SHARED_MEMORY = 3
_shared_blocks = itertools.count()


@primitive
def block_index() -> int:
    """Return this block's number in the grid."""


@cache
def register_record(record: type) -> type:
    """Let kernels build a named tuple, which the compiler can otherwise only read."""

    def build(builder: Any, target: Any, fields: Sequence[Any], keywords: Any) -> None:
        builder.store_var(target, tuple(builder.load_var(field) for field in fields))

    extending.lower_builtin(record, _ANY_OPERANDS)(build)
    extending.refresh_registries()
    return record


class _Call:
    """One use of a primitive: where to emit it, and its operands."""

    def __init__(self, builder: Any, target: Any, operands: Sequence[Any]) -> None:
        self.builder = builder
        self.values = [builder.load_var(operand) for operand in operands]
        self.kinds = [builder.get_numba_type(operand.name) for operand in operands]
        self.result = builder.get_numba_type(target.name)
        self.is_float = isinstance(self.result, types.Float)

    def cast(self, value: Any, kind: Any, goal: Any) -> Any:
        return convert(value, self.builder.get_mlir_type(goal), signed=kind != types.boolean)

    def operand(self, position: int, goal: Any = None) -> Any:
        """Return an operand as `goal`, by default the result's type."""
        return self.cast(self.values[position], self.kinds[position], goal or self.result)

    def operands(self) -> list[Any]:
        return [self.operand(position) for position in range(len(self.values))]

    def constant(self, number: float) -> Any:
        return arith.constant(self.builder.get_mlir_type(self.result), number)

    def libdevice(self, for_float32: str, for_float64: str, *values: Any) -> Any:
        name = "__nv_" + (for_float32 if self.result == types.float32 else for_float64)
        result = self.builder.get_mlir_type(self.result)
        signature = ir.FunctionType.get([value.type for value in values], [result])
        get_or_insert_function(name, signature, self.builder.mlir_gpu_module)
        return func.call([result], name, values)

    def address(self, position: int, offset: Any) -> Any:
        element = self.builder.get_mlir_type(self.kinds[position].dtype)
        pointer = self.values[position]
        return llvm.getelementptr(pointer.type, pointer, [offset], [_DYNAMIC_INDEX], element, None)


Emit = Callable[[_Call], Any]


def _implement(
    name: str, result: Callable[..., Any], literal: bool = False
) -> Callable[[Emit], Emit]:
    """Register a primitive. `result` maps its operands' types to the result's."""

    def register(emit: Emit) -> Emit:
        def handle(*operands: object) -> None:
            raise NotImplementedError

        class Template(AbstractTemplate):
            key, prefer_literal = handle, literal

            def generic(self, kinds: Sequence[Any], keywords: Any) -> Any:
                return result(*kinds)(*kinds)

        def lower(builder: Any, target: Any, operands: Sequence[Any], keywords: Any) -> None:
            call = _Call(builder, target, operands)
            value = emit(call)
            builder.store_var(target, None if call.result == types.none else value)

        handle.__name__ = handle.__qualname__ = name
        extending.typing_registry.register_global(handle, types.Function(Template))
        extending.lower_builtin(handle, _ANY_OPERANDS)(lower)
        PRIMITIVES[name] = handle
        return emit

    return register


def _promoted(*kinds: Any) -> Any:
    """Return the type that operands are brought to. An integer never widens a float."""
    if isinstance(kinds[0], types.BaseTuple):
        fields = [_promoted(*parts) for parts in zip(*kinds, strict=True)]
        return types.BaseTuple.from_types(fields, getattr(kinds[0], "instance_class", None))
    if all(isinstance(kind, types.Boolean) for kind in kinds):
        return types.boolean
    return max((kind for kind in kinds if isinstance(kind, types.Float)), default=types.int64)


def _nothing(*kinds: Any) -> Any:
    return types.none


def _integer(bits: int) -> Any:
    return ir.IntegerType.get_signless(bits)


def _ptx(text: str, result: Any, constraints: str, *values: Any) -> Any:
    """Emit one instruction that has no side effects."""
    return llvm.inline_asm(result, values, text, constraints)


def _register_value(name: str) -> Any:
    return arith.extui(_integer(64), _ptx(f"mov.u32 $0, %{name};", _integer(32), "=r"))


def _count_bits(bits: Any) -> Any:
    return arith.extui(_integer(64), _ptx("popc.b32 $0, $1;", _integer(32), "=r,r", bits))


def _ballot(condition: Any) -> Any:
    everyone = arith.constant(_integer(32), -1)
    return nvvm.vote_sync(everyone, condition, nvvm.VoteSyncKind.ballot, results=[_integer(32)])


def _store_when(condition: Any, value: Any, address: Any, volatile: bool = False) -> None:
    with ir.InsertionPoint(scf.IfOp(condition).then_block):
        llvm.store(value, address, volatile_=volatile)
        scf.yield_([])


def _arithmetic(name: str, for_float32: str, for_float64: str, on_integers: Any = None) -> None:
    @_implement(name, _promoted)
    def emit(call: _Call) -> Any:
        if call.is_float:
            return call.libdevice(for_float32, for_float64, *call.operands())
        return on_integers(*call.operands())


def _conversion(name: str, goal: Any) -> None:
    _implement(name, lambda kind: goal)(lambda call: call.operand(0))


def _special_register(name: str, register: str) -> None:
    _implement(name, lambda: types.int64)(lambda call: _register_value(register))


def _scratch(name: str, element: Any, shared: bool) -> None:
    @_implement(name, lambda count: types.CPointer(element), literal=True)
    def allocate(call: _Call) -> Any:
        stored = call.builder.get_mlir_type(element)
        block = ir.Type.parse(f"!llvm.array<{call.kinds[0].literal_value} x {stored}>")
        if not shared:
            return call.builder.alloca(block)
        symbol = f"team_scratch_{next(_shared_blocks)}"
        with ir.InsertionPoint.at_block_begin(call.builder.mlir_gpu_module.bodyRegion.blocks[0]):
            linkage = ir.Attribute.parse("#llvm.linkage<internal>")
            llvm.GlobalOp(block, symbol, linkage, addr_space=_SHARED_MEMORY, alignment=16)
        address = llvm.mlir_addressof(llvm.PointerType.get(_SHARED_MEMORY), symbol)
        return llvm.addrspacecast(llvm.PointerType.get(), address)


_arithmetic("product", "fmul_rn", "dmul_rn", arith.muli)
_arithmetic("fused", "fmaf_rn", "fma_rn", lambda a, b, c: arith.addi(arith.muli(a, b), c))
_arithmetic("min", "fminf", "fmin", arith.minsi)
_arithmetic("max", "fmaxf", "fmax", arith.maxsi)
_arithmetic(
    "abs", "fabsf", "fabs", lambda x: arith.maxsi(x, arith.subi(arith.constant(x.type, 0), x))
)
_arithmetic("sqrt", "fsqrt_rn", "dsqrt_rn")
for _name in ("sin", "cos", "rint", "copysign"):
    _arithmetic(_name, f"{_name}f", _name)
for _real in (types.float32, types.float64):
    _conversion(f"real_{_real}", _real)
    _scratch(f"thread_reals_{_real}", _real, shared=False)
    _scratch(f"team_reals_{_real}", _real, shared=True)
_conversion("int", types.int64)
_conversion("int32", types.int32)
_conversion("any_lane", types.boolean)
_scratch("thread_ints", types.int64, shared=False)
_scratch("thread_ints32", types.int32, shared=False)
_scratch("team_ints32", types.int32, shared=True)
_special_register("lane", "tid.x")
_special_register("thread", "tid.x")
_special_register("block_index", "ctaid.x")


@_implement("count_bits", _promoted)
def _count_word_bits(call: _Call) -> Any:
    return arith.extui(
        _integer(64), _ptx("popc.b64 $0, $1;", _integer(32), "=r,l", call.operand(0))
    )


@_implement("reciprocal", _promoted)
def _reciprocal(call: _Call) -> Any:
    x = call.operand(0)
    if call.result == types.float32:
        return _ptx("rcp.approx.ftz.f32 $0, $1;", x.type, "=f,f", x)
    return _ptx("rcp.rn.f64 $0, $1;", x.type, "=d,d", x)


@_implement("binade", _promoted)
def _binade(call: _Call) -> Any:
    x, exponent, bits = call.operand(0), call.constant(math.inf), _integer(call.result.bitwidth)
    return arith.bitcast(x.type, arith.andi(arith.bitcast(bits, x), arith.bitcast(bits, exponent)))


@_implement("bits_of", lambda x: types.int64)
def _bits_of(call: _Call) -> Any:
    bits = arith.bitcast(_integer(call.kinds[0].bitwidth), call.values[0])
    return convert(bits, _integer(64), signed=True)


def _on_bits(name: str, operation: Any) -> None:
    @_implement(name, _promoted)
    def emit(call: _Call) -> Any:
        a, b = (arith.bitcast(_integer(call.result.bitwidth), x) for x in call.operands())
        return arith.bitcast(call.builder.get_mlir_type(call.result), operation(a, b))


_on_bits("max_positive", arith.maxsi)
_on_bits("min_positive", arith.minsi)


@_implement("tagged", lambda x, tag: x)
def _tagged(call: _Call) -> Any:
    word, x = _integer(32), call.operand(0)
    cleared = arith.andi(arith.bitcast(word, x), arith.constant(word, ~3))
    return arith.bitcast(x.type, arith.ori(cleared, call.operand(1, types.int32)))


@_implement("saturate", _promoted)
def _saturate(call: _Call) -> Any:
    if call.result == types.float32:
        return call.libdevice("saturatef", "", call.operand(0))
    positive = call.libdevice("", "fmax", call.operand(0), call.constant(0.0))
    return call.libdevice("", "fmin", positive, call.constant(1.0))


def _fieldwise(call: _Call, leaf: Callable[..., Any], goal: Any, *operands: Any) -> Any:
    """Apply `leaf` to matching numbers of records, each given as a value and its type."""
    if not isinstance(goal, types.BaseTuple):
        return leaf(*(call.cast(value, kind, goal) for value, kind in operands))
    return tuple(
        _fieldwise(
            call, leaf, field, *((value[position], kind[position]) for value, kind in operands)
        )
        for position, field in enumerate(goal)
    )


@_implement("select", lambda condition, a, b: _promoted(a, b))
def _select(call: _Call) -> Any:
    def choose(a: Any, b: Any) -> Any:
        return arith.select(call.operand(0, types.boolean), a, b)

    return _fieldwise(call, choose, call.result, *zip(call.values[1:], call.kinds[1:], strict=True))


@_implement("broadcast", _promoted)
def _spread(call: _Call) -> Any:
    return _fieldwise(call, lambda x: x, call.result, (call.values[0], call.kinds[0]))


def _store_if(call: _Call, volatile: bool) -> None:
    address = call.address(1, call.operand(2, types.int64))
    _store_when(
        call.operand(0, types.boolean), call.operand(3, call.kinds[1].dtype), address, volatile
    )


@_implement("load4", lambda buffer, offset, row: types.UniTuple(buffer.dtype, 4), literal=True)
def _load4(call: _Call) -> Any:
    # The address is made here, from 32 bits: the compiler would do all its steps in 64.
    load = f"ld.global.nc.v4.b32 {{$0, $1, $2, $3}}, [a+{16 * call.kinds[2].literal_value}];"
    start, word = llvm.ptrtoint(_integer(64), call.values[0]), _integer(32)
    words = llvm.StructType.get_literal([word] * 4)
    text = f"{{ .reg .b64 a; mad.wide.u32 a, $5, 4, $4; {load} }}"
    four = _ptx(text, words, "=r,=r,=r,=r,l,r", start, call.operand(1, types.int32))
    element = call.builder.get_mlir_type(call.result.dtype)
    return tuple(arith.bitcast(element, llvm.extractvalue(word, four, [k])) for k in range(4))


@_implement("load_triples", lambda buffer, offset: types.UniTuple(buffer.dtype, 3))
def _load_triples(call: _Call) -> Any:
    element, numbers = call.builder.get_mlir_type(call.result.dtype), _integer(64)
    own = arith.muli(_register_value("tid.x"), arith.constant(numbers, 3))
    first = arith.addi(call.operand(1, types.int64), own)
    offsets = (arith.addi(first, arith.constant(numbers, k)) for k in range(3))
    return tuple(llvm.load(element, call.address(0, offset)) for offset in offsets)


@_implement("load_fresh", lambda buffer, offset: buffer.dtype)
def _load_fresh(call: _Call) -> Any:
    # The compiler drops `volatile` from its own loads, and would hoist them out of a waiting loop.
    address = llvm.ptrtoint(_integer(64), call.address(0, call.operand(1, types.int64)))
    bits = call.result.bitwidth
    text, constraints = f"ld.volatile.b{bits} $0, [$1];", "=l,l" if bits == 64 else "=r,l"
    register = _integer(max(bits, 32))
    value = llvm.inline_asm(register, [address], text, constraints, has_side_effects=True)
    if bits < 32:
        value = arith.trunci(_integer(bits), value)
    return arith.bitcast(call.builder.get_mlir_type(call.result), value)


_implement("store_if", _nothing)(lambda call: _store_if(call, volatile=False))
_implement("publish_if", _nothing)(lambda call: _store_if(call, volatile=True))


@_implement("atomic_add", lambda buffer, offset, value: buffer.dtype)
def _atomic_add(call: _Call) -> Any:
    operation = llvm.AtomicBinOp.fadd if call.is_float else llvm.AtomicBinOp.add
    address = call.address(0, call.operand(1, types.int64))
    return llvm.atomicrmw(operation, address, call.operand(2), llvm.AtomicOrdering.monotonic)


@_implement("atomic_min", _nothing)
def _atomic_min(call: _Call) -> None:
    address = call.address(0, call.operand(1, types.int64))
    value = call.operand(2, call.kinds[0].dtype)
    llvm.atomicrmw(llvm.AtomicBinOp.min, address, value, llvm.AtomicOrdering.monotonic)


@_implement("atomic_replace", lambda buffer, *rest: buffer.dtype)
def _atomic_replace(call: _Call) -> Any:
    address = llvm.ptrtoint(_integer(64), call.address(0, call.operand(1)))
    operands, text = [address, call.operand(2), call.operand(3)], "atom.cas.b64 $0, [$1], $2, $3;"
    return llvm.inline_asm(_integer(64), operands, text, "=l,l,l,l", has_side_effects=True)


# CUDA cannot swap a single byte, so a narrow element is swapped within its aligned 32-bit word.
# The result is 0 if that word was still as it had been read.
_SWAP_IN_WORD = """{{
.reg .b64 aligned;
.reg .b32 shift, word, before, after;
and.b64 aligned, $1, -4;
cvt.u32.u64 shift, $1;
and.b32 shift, shift, 3;
shl.b32 shift, shift, 3;
ld.volatile.b32 word, [aligned];
bfi.b32 before, $2, word, shift, {bits};
bfi.b32 after, $3, word, shift, {bits};
atom.cas.b32 word, [aligned], before, after;
xor.b32 $0, word, before;
}}"""


@_implement("atomic_try_replace", lambda *kinds: types.boolean)
def _atomic_try_replace(call: _Call) -> Any:
    element = call.kinds[0].dtype
    bits = element.bitwidth
    address = llvm.ptrtoint(_integer(64), call.address(0, call.operand(1, types.int64)))
    old, new = (arith.bitcast(_integer(bits), call.operand(k, element)) for k in (2, 3))
    if bits < 32:
        old, new = arith.extui(_integer(32), old), arith.extui(_integer(32), new)
        text, success = _SWAP_IN_WORD.format(bits=bits), arith.constant(_integer(32), 0)
    else:
        text, success = f"atom.cas.b{bits} $0, [$1], $2, $3;", old
    registers = "=l,l,l,l" if bits == 64 else "=r,l,r,r"
    result = llvm.inline_asm(old.type, [address, old, new], text, registers, has_side_effects=True)
    return arith.cmpi(arith.CmpIPredicate.eq, result, success)


@_implement("ballot", lambda condition: types.int64)
def _ballot_of_team(call: _Call) -> Any:
    return arith.extui(_integer(64), _ballot(call.operand(0, types.boolean)))


def _shuffle(call: _Call, value: Any, lane: Any, kind: Any) -> Any:
    """Return another lane's value, one 32-bit word at a time."""
    word, whole = _integer(32), _integer(call.result.bitwidth)
    everyone, last = arith.constant(word, -1), arith.constant(word, 31)
    bits = arith.bitcast(whole, value)
    if whole == word:
        return arith.bitcast(value.type, nvvm.shfl_sync(everyone, bits, lane, last, kind))
    shift = arith.constant(whole, 32)
    low, high = (
        arith.extui(whole, nvvm.shfl_sync(everyone, arith.trunci(word, half), lane, last, kind))
        for half in (bits, arith.shrui(bits, shift))
    )
    return arith.bitcast(value.type, arith.ori(low, arith.shli(high, shift)))


@_implement("shuffle", lambda x, number: _promoted(x))
def _from_lane(call: _Call) -> Any:
    return _shuffle(call, call.operand(0), call.operand(1, types.int32), nvvm.ShflKind.idx)


def _reduce(call: _Call, join: Callable[[Any, Any], Any]) -> Any:
    x = call.operand(0)
    for step in (16, 8, 4, 2, 1):
        x = join(x, _shuffle(call, x, arith.constant(_integer(32), step), nvvm.ShflKind.bfly))
    return x


@_implement("lane_min", _promoted)
def _least(call: _Call) -> Any:
    if call.is_float:
        return _reduce(call, lambda a, b: call.libdevice("fminf", "fmin", a, b))
    return _reduce(call, arith.minsi)


@_implement("lane_min_from_8", _promoted)
def _least_at_once(call: _Call) -> Any:
    """From compute capability 8, one instruction finds the least of 32-bit integers."""
    word, whole = _integer(32), _integer(call.result.bitwidth)

    def number(value: int, kind: Any = whole) -> Any:
        return arith.constant(kind, value)

    def lowest(x: Any) -> Any:
        text = "redux.sync.min.s32 $0, $1, 0xffffffff;"
        return llvm.inline_asm(word, [x], text, "=r,r", has_side_effects=True)

    def ordered(bits: Any) -> Any:  # a negative float's other bits fall as it rises
        if not call.is_float:
            return bits
        return arith.xori(bits, arith.shrui(arith.shrsi(bits, number(whole.width - 1)), number(1)))

    x = call.operand(0)
    bits = ordered(arith.bitcast(whole, x))
    if whole == word:
        return arith.bitcast(x.type, ordered(lowest(bits)))
    high, sign = arith.trunci(word, arith.shrsi(bits, number(32))), number(-(2**31), word)
    top, low = lowest(high), arith.xori(arith.trunci(word, bits), sign)
    is_top = arith.cmpi(arith.CmpIPredicate.eq, high, top)
    bottom = arith.xori(lowest(arith.select(is_top, low, number(2**31 - 1, word))), sign)
    joined = arith.ori(arith.shli(arith.extui(whole, top), number(32)), arith.extui(whole, bottom))
    return arith.bitcast(x.type, ordered(joined))


_implement("lane_sum", _promoted)(lambda call: _reduce(call, arith.addf))


@_implement("pack_if", _nothing)
@_implement("append_if", _nothing)
def _append_if(call: _Call) -> None:
    condition = call.operand(0, types.boolean)
    earlier = _ptx("mov.u32 $0, %lanemask_lt;", _integer(32), "=r")
    rank = _count_bits(arith.andi(_ballot(condition), earlier))
    address = call.address(1, arith.addi(call.operand(2, types.int64), rank))
    _store_when(condition, call.operand(3, call.kinds[1].dtype), address)


@_implement("clock", lambda: types.int64)
def _clock(call: _Call) -> Any:
    return llvm.inline_asm(_integer(64), [], "mov.u64 $0, %clock64;", "=l", has_side_effects=True)


# Before compute capability 7, threads can neither compare their keys nor sleep.
_implement("has_turn", lambda key: types.boolean)(lambda call: call.constant(1))
_implement("pause", _nothing)(lambda call: None)


@_implement("has_turn_from_7", lambda key: types.boolean)
def _has_turn(call: _Call) -> Any:
    word, key = _integer(32), call.operand(0, types.int32)
    text = "{ .reg .b32 here; activemask.b32 here; match.any.sync.b32 $0, $1, here; }"
    rivals = llvm.inline_asm(word, [key], text, "=r,r", has_side_effects=True)
    earlier = arith.andi(rivals, _ptx("mov.u32 $0, %lanemask_lt;", word, "=r"))
    return arith.cmpi(arith.CmpIPredicate.eq, earlier, arith.constant(word, 0))


@_implement("pause_from_7", _nothing)
def _pause(call: _Call) -> None:
    time = call.operand(0, types.int32)
    llvm.inline_asm(None, [time], "nanosleep.u32 $0;", "r", has_side_effects=True)


@_implement("fence", _nothing)
def _fence(call: _Call) -> None:
    llvm.inline_asm(None, [], "membar.gl;", "~{memory}", has_side_effects=True)


@_implement("sync_team", _nothing)
def _sync_team(call: _Call) -> None:
    nvvm.bar_warp_sync(arith.constant(_integer(32), -1))


extending.refresh_registries()
