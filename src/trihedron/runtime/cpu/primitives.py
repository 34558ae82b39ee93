"""The primitives of `lang` as LLVM instructions, for scalars and lanes alike."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from .addresses import Pointer, address, with_length
from .fma import HAS_FMA, emulate_fma
from .lanes import Lanes, Run, chosen, common, element_of, like, load, splat, store
from .masks import I32, I64, WIDTH, any_of, bits_of, call_llvm, picked, store_packed, truths_of
from .target import DEBUG

PRIMITIVES: dict[str, Callable[..., None]] = {}
_CACHE_LINE = 64


class _Call:
    """One use of a primitive: where to emit it, and its operands."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> None:
        self.context, self.builder, self.values = context, builder, values
        self.kinds, self.result = signature.args, signature.return_type
        self.is_float = isinstance(element_of(self.result), types.Float)

    def operand(self, position: int, goal: Any = None) -> Any:
        """Return an operand as `goal`, by default the result's type."""
        value, kind = self.values[position], self.kinds[position]
        return self.context.cast(self.builder, value, kind, goal or self.result)

    def operands(self) -> list[Any]:
        return [self.operand(position) for position in range(len(self.values))]

    def address(self, position: int = 0, count: Any = 1) -> Any:
        """Return where `count` elements start, given by a buffer and the operand after it."""
        kind, buffer = self.kinds[position], self.values[position]
        offset = self.operand(position + 1, types.int64)
        return address(self.context, self.builder, kind, buffer, offset, count)

    def constant(self, number: float) -> Any:
        value = self.context.get_constant(element_of(self.result), number)
        return splat(self.builder, value) if isinstance(self.result, Lanes) else value

    def llvm(self, name: str, *values: Any) -> Any:
        return call_llvm(self.builder, name, values[0].type, [values[0].type], *values)

    def first_if(self, comparison: str, a: Any, b: Any) -> Any:
        compare = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return self.builder.select(compare(comparison, a, b), a, b)

    def mask(self) -> Any:
        return self.operand(0, Lanes(types.boolean))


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

        def lower(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
            value = emit(_Call(context, builder, signature, values))
            return context.get_dummy_value() if signature.return_type == types.none else value

        handle.__name__ = handle.__qualname__ = name
        infer_global(handle, types.Function(Template))
        lower_builtin(handle, types.VarArg(types.Any))(lower)
        PRIMITIVES[name] = handle
        return emit

    return register


def _promoted(*kinds: Any) -> Any:
    return common(kinds)


def _nothing(*kinds: Any) -> Any:
    return types.none


def _wrap_llvm(name: str, intrinsic: str) -> None:
    _implement(name, _promoted)(lambda call: call.llvm(intrinsic, *call.operands()))


def _conversion(name: str, element: Any) -> None:
    _implement(name, lambda kind: like([kind], element))(lambda call: call.operand(0))


def _scratch(name: str, element: Any) -> None:
    @_implement(name, lambda count: Pointer(element), literal=True)
    def allocate(call: _Call) -> Any:
        stored, count = call.context.get_data_type(element), call.kinds[0].literal_value
        block = cgutils.alloca_once(call.builder, stored, size=count)
        block.align = _CACHE_LINE
        return with_length(call.builder, block, count)


for _name in ("sqrt", "sin", "cos", "rint", "copysign"):
    _wrap_llvm(_name, _name)
_wrap_llvm("count_bits", "ctpop")
for _real in (types.float32, types.float64):
    _conversion(f"real_{_real}", _real)
    _scratch(f"thread_reals_{_real}", _real)
    _scratch(f"team_reals_{_real}", _real)
_conversion("int", types.int64)
_conversion("int32", types.int32)
_scratch("thread_ints", types.int64)
_scratch("thread_ints32", types.int32)
_scratch("team_ints32", types.int32)
_implement("min", _promoted)(lambda call: call.first_if("<", *call.operands()))
_implement("max", _promoted)(lambda call: call.first_if(">", *call.operands()))
PRIMITIVES["min_positive"], PRIMITIVES["max_positive"] = PRIMITIVES["min"], PRIMITIVES["max"]
_implement("lane", Run)(lambda call: I64(0))
_implement("thread", lambda: types.int64)(lambda call: I64(0))
_implement("sync_team", _nothing)(lambda call: None)


@_implement("abs", _promoted)
def _abs(call: _Call) -> Any:
    x = call.operand(0)
    return call.llvm("fabs", x) if call.is_float else call.llvm("abs", x, cgutils.false_bit)


@_implement("product", _promoted)
def _product(call: _Call) -> Any:
    return (call.builder.fmul if call.is_float else call.builder.mul)(*call.operands())


def _fused_type(a: Any, b: Any, c: Any) -> Any:
    return c if isinstance(c, Run) and common([a, b]) == types.int64 else common([a, b, c])


@_implement("fused", _fused_type)
def _fused(call: _Call) -> Any:
    if isinstance(call.result, Run):
        a, b, c = call.operand(0, types.int64), call.operand(1, types.int64), call.values[2]
    else:
        a, b, c = call.operands()
    if not call.is_float:
        return call.builder.add(call.builder.mul(a, b), c)
    return call.llvm("fma", a, b, c) if HAS_FMA else emulate_fma(call.builder, a, b, c)


@_implement("reciprocal", _promoted)
def _reciprocal(call: _Call) -> Any:
    return call.builder.fdiv(call.constant(1), call.operand(0))


@_implement("binade", _promoted)
def _binade(call: _Call) -> Any:
    x, exponent = call.operand(0), call.constant(math.inf)
    word = types.Integer.from_bitwidth(element_of(call.result).bitwidth)
    bits = call.context.get_value_type(like(call.kinds, word))
    masked = call.builder.and_(call.builder.bitcast(x, bits), call.builder.bitcast(exponent, bits))
    return call.builder.bitcast(masked, x.type)


@_implement("bits_of", lambda x: types.int64)
def _bits_of(call: _Call) -> Any:
    bits = call.builder.bitcast(call.values[0], ir.IntType(call.kinds[0].bitwidth))
    return call.builder.sext(bits, I64)


@_implement("saturate", _promoted)
def _saturate(call: _Call) -> Any:
    positive = call.first_if(">", call.operand(0), call.constant(0))
    return call.first_if("<", positive, call.constant(1))


def _fieldwise(leaf: Callable[..., Any], *kinds: Any) -> Any:
    """Return the type of a record whose numbers have the types that `leaf` gives."""
    if not isinstance(kinds[0], types.BaseTuple):
        return leaf(*kinds)
    fields = [_fieldwise(leaf, *parts) for parts in zip(*kinds, strict=True)]
    return types.BaseTuple.from_types(fields, getattr(kinds[0], "instance_class", None))


def _emit_fieldwise(call: _Call, leaf: Callable[..., Any], goal: Any, *operands: Any) -> Any:
    """Apply `leaf` to matching numbers of records, each given as a value and its type."""
    if not isinstance(goal, types.BaseTuple):
        return leaf(
            *(call.context.cast(call.builder, value, kind, goal) for value, kind in operands)
        )
    fields = []
    for position, field in enumerate(goal):
        parts = [(call.builder.extract_value(v, position), kind[position]) for v, kind in operands]
        fields.append(_emit_fieldwise(call, leaf, field, *parts))
    return call.context.make_tuple(call.builder, goal, fields)


def _selected_type(condition: Any, a: Any, b: Any) -> Any:
    return _fieldwise(lambda x, y: like([condition, x, y], element_of(chosen([x, y]))), a, b)


@_implement("select", _selected_type)
def _select(call: _Call) -> Any:
    is_lanes = isinstance(call.kinds[0], Lanes)
    condition = truths_of(call.builder, call.values[0]) if is_lanes else call.values[0]

    def choose(a: Any, b: Any) -> Any:
        return call.builder.select(condition, a, b)

    choices = zip(call.values[1:], call.kinds[1:], strict=True)
    return _emit_fieldwise(call, choose, call.result, *choices)


@_implement("broadcast", lambda kind: _fieldwise(lambda x: Lanes(element_of(chosen([x]))), kind))
def _broadcast(call: _Call) -> Any:
    return _emit_fieldwise(call, lambda x: x, call.result, (call.values[0], call.kinds[0]))


@_implement("load_triples", lambda buffer, offset: types.UniTuple(Lanes(buffer.dtype), 3))
def _load_triples(call: _Call) -> Any:
    builder, element = call.builder, call.kinds[0].dtype
    run = ir.VectorType(call.context.get_value_type(element), 3 * WIDTH)
    start = call.address(count=3 * WIDTH)
    values = builder.load(builder.bitcast(start, run.as_pointer()), align=element.bitwidth // 8)
    fields = [picked(builder, values, values, [*range(k, 3 * WIDTH, 3)]) for k in range(3)]
    return call.context.make_tuple(builder, call.result, fields)


@_implement("store_triples", _nothing)
def _store_triples(call: _Call) -> None:
    builder, element = call.builder, call.kinds[0].dtype
    x, y, z = (call.operand(position, Lanes(element)) for position in (2, 3, 4))
    both = [*range(2 * WIDTH)]
    order = [axis * WIDTH + k for k in range(WIDTH) for axis in range(3)]
    values = picked(builder, picked(builder, x, y, both), picked(builder, z, z, both), order)
    start = call.address(count=3 * WIDTH)
    builder.store(values, builder.bitcast(start, values.type.as_pointer()), element.bitwidth // 8)


@_implement("load_fresh", lambda buffer, offset: like([offset], buffer.dtype))
def _load_fresh(call: _Call) -> Any:
    call.builder.fence("acquire")
    if isinstance(call.result, Lanes):
        return load(call.context, call.builder, call.result(*call.kinds), call.values)
    return call.builder.load(call.address())


@_implement("prefetch", _nothing)
def _prefetch(call: _Call) -> None:
    start = call.builder.bitcast(call.address(count=0), cgutils.voidptr_t)
    hints = I32(0), I32(3), I32(1)  # to read, into every level, as data
    call_llvm(call.builder, "prefetch", ir.VoidType(), [start.type], start, *hints)


@_implement("publish_if", _nothing)
@_implement("store_if", _nothing)
def _store_if(call: _Call) -> None:
    store(call.context, call.builder, call.mask(), call.kinds[1:], call.values[1:])


@_implement("atomic_add", lambda buffer, offset, value: buffer.dtype)
def _atomic_add(call: _Call) -> Any:
    operation = "fadd" if call.is_float else "add"
    return call.builder.atomic_rmw(operation, call.address(), call.operand(2), "monotonic")


@_implement("atomic_min", _nothing)
def _atomic_min(call: _Call) -> None:
    call.builder.atomic_rmw(
        "min", call.address(), call.operand(2, call.kinds[0].dtype), "monotonic"
    )


@_implement("atomic_replace", lambda buffer, *rest: buffer.dtype)
def _atomic_replace(call: _Call) -> Any:
    outcome = call.builder.cmpxchg(call.address(), call.operand(2), call.operand(3), "monotonic")
    return call.builder.extract_value(outcome, 0)


@_implement("atomic_try_replace", lambda *kinds: types.boolean)
def _atomic_try_replace(call: _Call) -> Any:
    builder, element = call.builder, call.kinds[0].dtype
    bits = ir.IntType(element.bitwidth)
    old, new = (builder.bitcast(call.operand(position, element), bits) for position in (2, 3))
    word = builder.bitcast(call.address(), bits.as_pointer())
    outcome = builder.cmpxchg(word, old, new, "monotonic")
    return builder.extract_value(outcome, 1)


_implement("has_turn", lambda key: types.boolean)(lambda call: ir.Constant(ir.IntType(1), 1))
_implement("clock", lambda: types.int64)(lambda call: I64(0))
_implement("pause", _nothing)(lambda call: None)
_implement("fence", _nothing)(lambda call: call.builder.fence("seq_cst"))


@_implement("call_native", lambda *kinds: types.int64)
def _call_native(call: _Call) -> Any:
    entry, *arguments = call.operands()
    function = call.builder.inttoptr(entry, ir.FunctionType(I32, [I64, I64]).as_pointer())
    return call.builder.sext(call.builder.call(function, arguments), I64)


@_implement("any_lane", lambda condition: types.boolean)
def _any_lane(call: _Call) -> Any:
    if not isinstance(call.kinds[0], Lanes):
        return call.operand(0)
    return any_of(call.builder, call.mask())


_implement("ballot", lambda condition: types.int64)(lambda call: bits_of(call.builder, call.mask()))


@_implement("shuffle", lambda x, number: _fieldwise(lambda field: element_of(common([field])), x))
def _shuffle(call: _Call) -> Any:
    def pick(value: Any, kind: Any, goal: Any) -> Any:
        if not isinstance(goal, types.BaseTuple):
            lanes = call.context.cast(call.builder, value, kind, Lanes(goal))
            lanes = truths_of(call.builder, lanes) if goal == types.boolean else lanes
            return call.builder.extract_element(lanes, call.operand(1, types.int64))
        fields = [
            pick(call.builder.extract_value(value, k), kind[k], field)
            for k, field in enumerate(goal)
        ]
        return call.context.make_tuple(call.builder, goal, fields)

    return pick(call.values[0], call.kinds[0], call.result)


def _reduce(call: _Call, join: Callable[[Any, Any], Any]) -> Any:
    lanes = call.operand(0, Lanes(call.result))
    while (half := lanes.type.count // 2) > 0:
        lanes = join(*(picked(call.builder, lanes, lanes, range(k, k + half)) for k in (0, half)))
    return call.builder.extract_element(lanes, I32(0))


@_implement("lane_min", lambda x: element_of(common([x])))
def _lane_min(call: _Call) -> Any:
    return _reduce(call, lambda a, b: call.first_if("<", a, b))


_implement("lane_sum", element_of)(lambda call: _reduce(call, call.builder.fadd))


def _pack(call: _Call, is_exact: bool) -> None:
    element = call.kinds[1].dtype
    count = call.builder.ctpop(bits_of(call.builder, call.mask())) if is_exact and DEBUG else WIDTH
    start = call.address(1, count)
    values = call.operand(3, Lanes(element))
    store_packed(call.builder, call.mask(), start, values, element.bitwidth // 8, is_exact)


_implement("append_if", _nothing)(lambda call: _pack(call, is_exact=False))
_implement("pack_if", _nothing)(lambda call: _pack(call, is_exact=True))
