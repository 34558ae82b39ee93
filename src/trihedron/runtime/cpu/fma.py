"""A fused multiply-add from plain arithmetic, for processors that have no such instruction.

LLVM would call the maths library once for each lane, which is over a hundred times slower. Here
the product is still exact, as the kernels need, but the sum may be rounded twice.
"""

from typing import Any

from llvmlite import ir

from .target import processor

_TRIPLE, _, _FEATURES = processor()
HAS_FMA = not _TRIPLE.startswith("x86") or bool({"+fma", "+fma4"} & set(_FEATURES.split(",")))

_LOW_BITS = 27
"""Without these bits a float64 has 26, so that the product of two is exact."""


def emulate_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Emit `a * b + c`, for floats or vectors of them."""
    if getattr(a.type, "element", a.type) == ir.FloatType():
        wide = _like(a.type, ir.DoubleType())
        exact = builder.fmul(builder.fpext(a, wide), builder.fpext(b, wide))
        return builder.fptrunc(builder.fadd(exact, builder.fpext(c, wide)), a.type)
    # Dekker's exact product: "A floating-point technique for extending the available precision",
    # Numerische Mathematik 18, 1971. The halves come from rounding bits, which cannot overflow.
    product = builder.fmul(a, b)
    (a_high, a_low), (b_high, b_low) = _split(builder, a), _split(builder, b)
    lost = builder.fsub(builder.fmul(a_high, b_high), product)
    for x, y in ((a_high, b_low), (a_low, b_high), (a_low, b_low)):
        lost = builder.fadd(lost, builder.fmul(x, y))
    # Where the sum cancels it is exact, and elsewhere what the product lost is tiny beside it.
    rough = builder.fadd(product, c)
    is_finite = builder.fcmp_ordered("==", builder.fsub(lost, lost), ir.Constant(a.type, None))
    return builder.select(is_finite, builder.fadd(rough, lost), rough)


def _split(builder: Any, x: Any) -> tuple[Any, Any]:
    """Return the float64 with 26 bits that is nearest to `x`, and the rest."""
    word = _like(x.type, ir.IntType(64))
    rounded = builder.add(builder.bitcast(x, word), _constant(word, 1 << _LOW_BITS - 1))
    high = builder.bitcast(builder.and_(rounded, _constant(word, -1 << _LOW_BITS)), x.type)
    return high, builder.fsub(x, high)


def _like(kind: Any, element: Any) -> Any:
    return ir.VectorType(element, kind.count) if isinstance(kind, ir.VectorType) else element


def _constant(kind: Any, number: int) -> Any:
    return ir.Constant(kind, [number] * kind.count if isinstance(kind, ir.VectorType) else number)
