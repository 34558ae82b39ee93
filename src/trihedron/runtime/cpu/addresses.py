"""The addresses of a buffer's elements, which `TRIHEDRON_DEBUG=1` checks against its length.

A buffer is normally a pointer to its data. A `Checked` one points to two words: the data's address
and its length, which is negative where it is not known. An access outside it fills the module's
`FAULT` record and leaves the kernel as an exception would.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model

from .masks import I64, WIDTH
from .target import DEBUG, FAULT


class Checked(types.CPointer):
    """A buffer that knows its length."""

    def __init__(self, element: Any) -> None:
        super().__init__(element)
        self.name = f"checked({element})"


register_model(Checked)(models.PointerModel)
Pointer = Checked if DEBUG else types.CPointer


def with_length(builder: Any, data: Any, length: int) -> Any:
    """Return scratch memory as a `Pointer`."""
    if not DEBUG:
        return data
    pair = cgutils.pack_array(builder, [builder.ptrtoint(data, I64), I64(length)])
    return builder.bitcast(cgutils.alloca_once_value(builder, pair), data.type)


def address(
    context: Any,
    builder: Any,
    kind: Any,
    buffer: Any,
    offset: Any,
    count: Any = 1,
    used: Any = None,
) -> Any:
    """Return where the `count` elements from `offset` on start, or one address for each lane.

    Given `used`, which has a truth value for each lane, only the true lanes must be in bounds.
    """
    is_vector = isinstance(offset.type, ir.VectorType)
    if isinstance(kind, Checked):
        words = builder.bitcast(buffer, I64.as_pointer())
        start, length = (builder.load(builder.gep(words, [I64(k)])) for k in range(2))
        buffer = builder.inttoptr(start, buffer.type)
        if is_vector or used is not None:
            for k in map(I64, range(WIDTH)):
                own = builder.extract_element(offset, k) if is_vector else builder.add(offset, k)
                is_used = cgutils.true_bit if used is None else builder.extract_element(used, k)
                _check(context, builder, own, length, is_used)
        else:
            count = I64(count) if isinstance(count, int) else count
            for end in (offset, builder.add(offset, builder.sub(count, I64(1)))):
                _check(context, builder, end, length, builder.icmp_signed(">", count, I64(0)))
    found = builder.gep(buffer, [offset], source_etype=buffer.type.pointee)
    # llvmlite works out the type only for scalar offsets.
    found.type = ir.VectorType(buffer.type, WIDTH) if is_vector else buffer.type
    return found


def _check(context: Any, builder: Any, offset: Any, length: Any, is_used: Any) -> None:
    is_known = builder.icmp_signed(">=", length, I64(0))
    is_outside = builder.and_(is_known, builder.icmp_unsigned(">=", offset, length))
    with builder.if_then(builder.and_(is_used, is_outside), likely=False):
        name = context.insert_const_string(builder.module, context.fndesc.qualname)
        record = cgutils.pack_array(builder, [builder.ptrtoint(name, I64), offset, length])
        if FAULT not in builder.module.globals:
            fault = ir.GlobalVariable(builder.module, record.type, FAULT)
            fault.linkage, fault.initializer = "weak_odr", record.type(None)
        builder.store(record, builder.module.globals[FAULT])
        context.call_conv.return_exc(builder)


@lower_builtin(operator.getitem, Checked, types.Integer)
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(address(context, builder, signature.args[0], values[0], values[1], 1))


@lower_builtin(operator.setitem, Checked, types.Integer, types.Any)
def _store(context: Any, builder: Any, signature: Any, values: Any) -> None:
    builder.store(values[2], address(context, builder, signature.args[0], values[0], values[1], 1))
