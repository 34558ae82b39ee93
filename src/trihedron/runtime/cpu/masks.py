"""The lanes' truth values, and packing lanes by them, in the form that suits this processor.

AVX2 has no mask registers. LLVM would squeeze each mask into bytes and widen it again at every use,
and would pack lanes one by one. So there a truth value is a whole word, which LLVM cannot see into.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from ..lang import LANES, value_on
from .target import processor

WIDTH = value_on("cpu", LANES)
I1, I8, I32, I64 = map(ir.IntType, (1, 8, 32, 64))
_FEATURES = processor()[2].split(",")
HAS_WORD_MASKS = "+avx2" in _FEATURES and "+avx512f" not in _FEATURES
MASK = ir.VectorType(I32 if HAS_WORD_MASKS else I1, WIDTH)

_HALF = WIDTH // 2
_WORDS = ir.VectorType(I32, _HALF)


def _mangled(kind: Any) -> str:
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{_mangled(kind.element)}"
    return "p0" if isinstance(kind, ir.PointerType) else str(kind.intrinsic_name)


def call_llvm(builder: Any, name: str, result: Any, overloads: Sequence[Any], *values: Any) -> Any:
    """Call one of LLVM's intrinsics, overloaded on the given types."""
    full = ".".join(["llvm", name, *map(_mangled, overloads)])
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, full), values)


def picked(builder: Any, a: Any, b: Any, numbers: Iterable[int]) -> Any:
    """Return the numbered elements of two vectors that lie end to end."""
    listed = list(numbers)
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(listed)), listed))


def _halves(builder: Any, lanes: Any) -> list[Any]:
    return [picked(builder, lanes, lanes, range(k, k + _HALF)) for k in (0, _HALF)]


def _hidden(builder: Any, value: Any) -> Any:
    """Return a value in a way that LLVM cannot trace, at no cost."""
    register = "=x,0" if isinstance(value.type, ir.VectorType) else "=r,0"
    call = builder.asm(ir.FunctionType(value.type, [value.type]), "", register, [value], False)
    set.update(call.attributes, ("readnone", "nounwind", "willreturn"))  # llvmlite lacks the last
    return call


def mask_of(builder: Any, truths: Any) -> Any:
    """Return the mask for a vector of LLVM's own truth values."""
    if not HAS_WORD_MASKS:
        return truths
    low, high = (_hidden(builder, half) for half in _halves(builder, builder.sext(truths, MASK)))
    return picked(builder, low, high, range(WIDTH))


def truths_of(builder: Any, mask: Any) -> Any:
    """Return a mask, or half of one, as LLVM's own truth values."""
    return builder.icmp_signed("<", mask, ir.Constant(mask.type, None)) if HAS_WORD_MASKS else mask


def _half_bits(builder: Any, half: Any) -> Any:
    return builder.zext(builder.bitcast(truths_of(builder, half), I8), I64)


def bits_of(builder: Any, mask: Any) -> Any:
    """Return a 64-bit integer with a bit for each lane."""
    if not HAS_WORD_MASKS:
        return builder.zext(builder.bitcast(mask, ir.IntType(WIDTH)), I64)
    low, high = (_half_bits(builder, half) for half in _halves(builder, mask))
    return builder.or_(low, builder.shl(_hidden(builder, high), I64(_HALF)))


def any_of(builder: Any, mask: Any) -> Any:
    """Return whether any lane is set."""
    if HAS_WORD_MASKS:
        either = builder.or_(*_halves(builder, mask))
        return builder.icmp_unsigned("!=", _half_bits(builder, either), I64(0))
    return builder.icmp_unsigned("!=", bits_of(builder, mask), I64(0))


def store_run(builder: Any, truths: Any, address: Any, values: Any, align: int) -> None:
    """Write the true lanes to consecutive places."""
    kinds = [values.type, address.type]
    call_llvm(builder, "masked.store", ir.VoidType(), kinds, values, address, I32(align), truths)


def store_all(builder: Any, address: Any, values: Any, align: int) -> None:
    builder.store(values, builder.bitcast(address, values.type.as_pointer()), align)


def store_packed(
    builder: Any, mask: Any, address: Any, values: Any, align: int, is_exact: bool
) -> None:
    """Write the set lanes one after another. Unless `is_exact`, anything may follow them."""
    parts = [(mask, values)]
    if HAS_WORD_MASKS:
        parts = list(zip(_halves(builder, mask), _halves(builder, values), strict=True))
    for own, part in parts:
        bits = _half_bits(builder, own) if HAS_WORD_MASKS else bits_of(builder, own)
        count, packed = builder.ctpop(bits), _packed(builder, own, bits, part, align // 4)
        if is_exact:
            steps = ir.Constant(ir.VectorType(I32, own.type.count), list(range(own.type.count)))
            ends = builder.insert_element(steps, builder.trunc(count, I32), I32(0))
            used = builder.icmp_signed(
                "<", steps, picked(builder, ends, ends, [0] * own.type.count)
            )
            store_run(builder, used, address, packed, align)
        else:
            store_all(builder, address, packed, align)
        address = builder.gep(address, [count])


def _packed(builder: Any, mask: Any, bits: Any, values: Any, words: int) -> Any:
    """Pack 32 bits at a time: for wider lanes LLVM emits a store that faults on AVX-512."""
    count = values.type.count
    whole = builder.bitcast(values, ir.VectorType(I32, words * count))
    parts = [picked(builder, whole, whole, range(k, words * count, words)) for k in range(words)]
    if HAS_WORD_MASKS:
        order = _packing_order(builder, bits)
        parts = [call_llvm(builder, "x86.avx2.permd", _WORDS, [], part, order) for part in parts]
    else:
        kind, name = parts[0].type, "experimental.vector.compress"
        zeros = ir.Constant(kind, None)
        parts = [call_llvm(builder, name, kind, [kind], part, mask, zeros) for part in parts]
    joined = (word * count + k for k in range(count) for word in range(words))
    return builder.bitcast(picked(builder, parts[0], parts[-1], joined), values.type)


def _packing_order(builder: Any, bits: Any) -> Any:
    """Look up the positions of a byte's set bits."""
    rows = (bytes(k for k in range(8) if byte >> k & 1).ljust(8, b"\0") for byte in range(256))
    table = cgutils.global_constant(builder, "packing", cgutils.make_bytearray(b"".join(rows)))
    start = builder.bitcast(table, ir.VectorType(I8, _HALF).as_pointer())
    return builder.zext(builder.load(builder.gep(start, [bits]), align=1), _WORDS)
