"""Named tuples of arrays, handed to compiled code as one address.

A tuple's annotations are the only description of its layout: ``Handle`` writes the fields in
their order and ``view`` reads them in the same order, so the two cannot disagree. Passing one
integer also spares Numba from typing and counting references to every array on every call.
"""

from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any, NoReturn, get_args, get_origin, get_type_hints

import numba
import numpy as np
from llvmlite import ir

from ssdmm.models.kernels.compiled import inner, instruction

Vector = Annotated[np.ndarray, np.float64, 1]
Matrix = Annotated[np.ndarray, np.float64, 2]
Cube = Annotated[np.ndarray, np.float64, 3]
SingleMatrix = Annotated[np.ndarray, np.float32, 2]
Integers = Annotated[np.ndarray, np.int64, 1]
IntegerMatrix = Annotated[np.ndarray, np.int64, 2]
IndexMatrix = Annotated[np.ndarray, np.uint32, 2]  # Unsigned indices need no test for negatives.
IndexCube = Annotated[np.ndarray, np.uint32, 3]
ByteMatrix = Annotated[np.ndarray, np.int8, 2]

_PLAIN = {int: numba.int64, float: numba.float64, type(None): numba.void}

NUMBERS = numba.types.CPointer(numba.float64)
# What every sampler and optimiser calls: (data, size, position, gradient) -> log density.
DENSITY = numba.float64(numba.int64, numba.int64, NUMBERS, NUMBERS)


@cache
def _fields(kind: type) -> list[tuple[str, Any]]:
    return list(get_type_hints(kind, include_extras=True).items())


class Handle:
    """Keeps a tuple's arrays alive, and the table of addresses and shapes that ``view`` reads."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._arrays: list[np.ndarray] = []
        self.table = np.array(list(self._words(value)), np.int64)
        self.address = self.table.ctypes.data

    def _words(self, value: Any) -> Iterator[int]:
        for name, hint in _fields(value.__class__):
            item = getattr(value, name)
            if hint is int:
                yield item
            elif hint is float:
                yield int(np.float64(item).view(np.int64))
            elif hasattr(hint, "__metadata__"):
                dtype, axes = hint.__metadata__
                array = np.ascontiguousarray(item, dtype)
                if array.ndim != axes:
                    raise TypeError(f"{name} must have {axes} axes, not {array.ndim}")
                self._arrays.append(array)
                yield from (array.ctypes.data, *array.shape)
            else:
                yield from self._words(item)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A handle holds addresses of this process, so it cannot be copied.")


def numba_type(hint: Any) -> Any:
    """Numba's type for an annotation."""
    if hint in _PLAIN:
        return _PLAIN[hint]
    if hasattr(hint, "__metadata__"):
        dtype, axes = hint.__metadata__
        return numba.types.Array(numba.from_dtype(dtype), axes, "C")
    if get_origin(hint) is tuple:
        return numba.types.Tuple(list(map(numba_type, get_args(hint))))
    return numba.types.BaseTuple.from_types([numba_type(own) for _, own in _fields(hint)], hint)


@instruction
def view(_context: Any, address: Any, kind: Any) -> Any:
    """The tuple of class ``kind`` at a handle's address."""
    result = numba_type(kind.instance_class)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        word, places = ir.IntType(64), iter(range(10_000))
        table = builder.inttoptr(arguments[0], word.as_pointer())

        def read() -> Any:
            return builder.load(builder.gep(table, [word(next(places))]))

        def build(member: Any) -> Any:
            if hasattr(member, "types"):  # A tuple.
                return context.make_tuple(builder, member, [build(each) for each in member.types])
            if not isinstance(member, numba.types.Array):
                return builder.bitcast(read(), context.get_value_type(member))
            array = context.make_array(member)(context, builder)
            data = builder.inttoptr(read(), array.data.type)
            shape = [read() for _ in range(member.ndim)]
            strides = [word(member.dtype.bitwidth // 8)]
            for size in shape[:0:-1]:
                strides.insert(0, builder.mul(strides[0], size))
            context.populate_array(
                array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
            )
            return array._getvalue()

        return build(result)

    return result(numba.int64, kind), generate


@instruction
def borrowed(_context: Any, array: Any) -> Any:
    """An array that outlives its use, without the atomic count of references in every slice."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        own = context.make_array(array)(context, builder, arguments[0])
        own.meminfo = own.meminfo.type(None)
        return own._getvalue()

    return array(array), generate


@instruction
def _call(_context: Any, function: Any, data: Any, size: Any, x: Any, gradient: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        word, numbers = ir.IntType(64), ir.DoubleType().as_pointer()
        shape = ir.FunctionType(ir.DoubleType(), [word, word, numbers, numbers])
        pointers = [builder.inttoptr(address, numbers) for address in arguments[3:]]
        callee = builder.inttoptr(arguments[0], shape.as_pointer())
        return builder.call(callee, [*arguments[1:3], *pointers])

    return numba.float64(*[numba.int64] * 5), generate


@inner
def call(function: int, data: int, x: np.ndarray, gradient: np.ndarray) -> float:
    """A log density of the form ``DENSITY``, by its address, which compiles nothing anew."""
    return _call(function, data, len(x), x.ctypes.data, gradient.ctypes.data)
