"""The warped log density as C functions, which nutpie's threads call without Python.

Through Python each gradient would cost some 12 microseconds more, and hold the GIL for them: on
a small table that is most of the work, and a second core would be of no use. nutpie takes such
functions in the class that it keeps for compiled PyMC models, hence the bound on its version.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from nutpie.compile_pymc import CompiledPyMCModel

from ssdmm.inference.atlas import Atlas, warped
from ssdmm.models.compiled import c_function, inner, instruction
from ssdmm.models.rows import Rows
from ssdmm.models.target import Target

_NUMBERS = numba.types.CPointer(numba.float64)
_DENSITY = numba.int64(numba.uint64, _NUMBERS, _NUMBERS, _NUMBERS, numba.types.voidptr)
_RECORD = numba.int64(numba.uint64, numba.uint64, _NUMBERS, _NUMBERS, numba.types.voidptr)
# The directory has a row for each array, with its address and shape, then a count of draws.
_DIRECTORY = (14, 4)
_NOT_FINITE = 4  # nutpie's code for a point to back away from.


def native_model(
    target: Target, atlas: Atlas, start: Callable[[int], np.ndarray]
) -> tuple[CompiledPyMCModel, Callable[[], int]]:
    """A model for ``nutpie.sample`` with one variable, ``z``, and a count of its draws so far."""
    arrays = [*target.spec, *target.rows, target.concentration, *atlas]
    arrays = [np.ascontiguousarray(array) for array in arrays]
    spec_type: Any = type(target.spec)
    directory = np.zeros(_DIRECTORY, np.int64)
    for entry, array in zip(directory, arrays, strict=False):
        entry[: 1 + array.ndim] = array.ctypes.data, *array.shape
    model = CompiledPyMCModel(
        dims={},
        compiled_logp_func=_density_for(spec_type),
        compiled_expand_func=_record(),
        initial_point_func=start,
        shared_data={str(at): array for at, array in enumerate(arrays)},  # Keeps them alive.
        shared_var_keys={},
        user_data=directory,
        n_expanded=target.size,
        shape_info=(["z"], [slice(0, target.size)], [(target.size,)]),
        logp_func=None,
        expand_func=None,
        _n_dim=target.size,
        _shapes={"z": (target.size,)},
        _coords={},
    )
    return model, lambda: int(directory[-1, 0])


@instruction
def _pointer(_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(numba.types.voidptr))

    return numba.types.voidptr(address), generate


@inner
def _vector(entry: np.ndarray, kind: Any) -> np.ndarray:
    return numba.carray(_pointer(entry[0]), (entry[1],), kind)


@inner
def _matrix(entry: np.ndarray, kind: Any) -> np.ndarray:
    return numba.carray(_pointer(entry[0]), (entry[1], entry[2]), kind)


@inner
def _stack(entry: np.ndarray) -> np.ndarray:
    return numba.carray(_pointer(entry[0]), (entry[1], entry[2], entry[3]), np.float64)


@cache
def _density_for(spec_type: type) -> Any:
    def density(size: int, position: Any, gradient: Any, value: Any, address: Any) -> int:
        at, real = numba.carray(address, _DIRECTORY, np.int64), np.float64
        spec = spec_type(_stack(at[0]), _vector(at[1], real), _vector(at[2], np.int64))
        rows = Rows(
            _stack(at[3]), _matrix(at[4], real), _matrix(at[5], np.uint32), _matrix(at[6], np.int8)
        )
        atlas = Atlas(
            _matrix(at[8], real),
            _stack(at[9]),
            _stack(at[10]),
            _vector(at[11], real),
            _vector(at[12], real),
        )
        z = numba.carray(position, (size,))
        value[0], slopes, _, _ = warped(spec, rows, _vector(at[7], real), atlas, z)
        total = value[0]
        for j in range(len(slopes)):
            gradient[j] = slopes[j]
            total += slopes[j]
        return 0 if np.isfinite(total) else _NOT_FINITE

    return c_function(_DENSITY, density)


@cache
def _record() -> Any:
    def record(size: int, _: int, position: Any, out: Any, address: Any) -> int:
        for j in range(size):
            out[j] = position[j]
        numba.carray(address, _DIRECTORY, np.int64)[-1, 0] += 1  # Only a progress bar reads it.
        return 0

    return c_function(_RECORD, record)
