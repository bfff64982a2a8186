"""Functions that are compiled apart, when first needed, and called by their addresses.

Numba copies a callee into each caller and optimises it there again. Calling by address compiles
the mixture's loops once for all families, and a part only when some model has it.
"""

import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any, get_type_hints

import numba
import numpy as np
from llvmlite import ir

from ssdmm.models.kernels.compiled import c_function, instruction
from ssdmm.models.kernels.memory import numba_type


class Interface:
    """A list of functions. The first argument of each is a tuple that holds their ``routines``."""

    def __init__(self) -> None:
        self._declared: list[tuple[Callable, Any]] = []
        self._compiled: dict[ModuleType | None, list] = {}
        self._lock = threading.Lock()  # A second copy would free the code of the first.

    def __len__(self) -> int:
        return len(self._declared)

    def declare(self, function: Callable) -> Any:
        """Add a function, typed by its annotations; compiled code calls what this returns."""
        hints = get_type_hints(function, include_extras=True)
        returned = numba_type(hints.pop("return"))
        signature, slot = returned(*map(numba_type, hints.values())), len(self._declared)
        self._declared.append((function, signature))
        holder = signature.args[0]

        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            values = [builder.extract_value(arguments[0], i) for i in range(len(signature.args))]
            at = holder.fields.index("routines")
            routines = context.make_array(holder[at])(
                context, builder, builder.extract_value(values[0], at)
            )
            address = builder.load(builder.gep(routines.data, [ir.IntType(64)(slot)]))
            shape = ir.FunctionType(
                context.get_value_type(returned), [value.type for value in values]
            )
            return builder.call(builder.inttoptr(address, shape.as_pointer()), values)

        @instruction
        def call(_context: Any, *arguments: Any) -> Any:
            if tuple(map(numba.types.unliteral, arguments)) != signature.args:
                raise TypeError(f"{function.__name__} takes {signature.args}, not {arguments}")
            return returned(numba.types.StarArgTuple(signature.args)), generate

        return call

    def routines(self, module: ModuleType | None = None) -> np.ndarray:
        """The addresses of the declared functions, or of a module's that have their names."""
        with self._lock:
            if module not in self._compiled:
                self._compiled[module] = [
                    c_function(signature, getattr(module, own.__name__) if module else own)
                    for own, signature in self._declared
                ]
        return np.array([function.address for function in self._compiled[module]])
