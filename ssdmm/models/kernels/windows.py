"""Sixteen neighbouring numbers as one value, which stays in the processor's vector registers.

LLVM vectorises loops over memory, but will not keep a short sum in registers across an outer loop.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import models, register_model

from ssdmm.models.kernels.compiled import instruction

WINDOW = 16
_VECTOR = ir.VectorType(ir.DoubleType(), WINDOW)


class _Window(numba.types.Type):
    pass


@register_model(_Window)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_WINDOW = _Window("window")


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _VECTOR.as_pointer())


@instruction
def load(_context: Any, array: Any, at: Any) -> Any:
    """The window that begins at this place in a contiguous array of any shape."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return _WINDOW(array, numba.int64), generate


@instruction
def store(_context: Any, array: Any, at: Any, window: Any) -> Any:
    """The reverse of ``load``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)

    return numba.void(array, numba.int64, _WINDOW), generate


@instruction
def add_scaled(_context: Any, total: Any, scale: Any, window: Any) -> Any:
    """``total + scale * window``."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[1], ir.IntType(32)(0))
        every = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WINDOW)(None))
        product = builder.fmul(every, arguments[2], flags=["contract"])
        return builder.fadd(arguments[0], product, flags=["contract"])

    return _WINDOW(_WINDOW, numba.float64, _WINDOW), generate


@instruction
def dot(_context: Any, one: Any, other: Any) -> Any:
    """The inner product."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        number, flags = ir.DoubleType(), ["contract", "reassoc", "nsz"]
        shape, name = ir.FunctionType(number, [number, _VECTOR]), "llvm.vector.reduce.fadd.v16f64"
        reduce = cgutils.get_or_insert_function(builder.module, shape, name)
        products = builder.fmul(*arguments, flags=flags)
        return builder.call(reduce, [number(0.0), products], fastmath=flags)

    return numba.float64(_WINDOW, _WINDOW), generate
