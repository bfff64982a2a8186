"""All that ssdmm needs of nutpie's internals: handing it C functions in place of a PyMC model.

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

from ssdmm.inference.modes.atlas import Atlas, Warped, warped
from ssdmm.models.kernels.compiled import c_function
from ssdmm.models.kernels.memory import NUMBERS, view

# Their last argument is the address of ``user_data``.
_DENSITY = numba.int64(numba.uint64, NUMBERS, NUMBERS, NUMBERS, numba.int64)
_RECORD = numba.int64(numba.uint64, numba.uint64, NUMBERS, NUMBERS, numba.int64)
_NOT_FINITE = 4  # nutpie's code for a point to back away from.


def native_model(atlas: Atlas, start: Callable[[int], np.ndarray]) -> CompiledPyMCModel:
    """A model for ``nutpie.sample`` with one variable, ``z``. The atlas must outlive the run."""
    size, (density, record) = atlas.target.size, _functions()
    return CompiledPyMCModel(
        dims={},
        compiled_logp_func=density,
        compiled_expand_func=record,
        initial_point_func=start,
        shared_data={},
        shared_var_keys={},
        user_data=atlas.handle.table,
        n_expanded=size,
        shape_info=(["z"], [slice(0, size)], [(size,)]),
        logp_func=None,
        expand_func=None,
        _n_dim=size,
        _shapes={"z": (size,)},
        _coords={},
    )


@cache
def _functions() -> tuple[Any, Any]:
    def density(size: int, position: Any, gradient: Any, value: Any, address: int) -> int:
        atlas, slopes = view(address, Warped), numba.carray(gradient, size)
        work = np.empty((2, len(atlas.centre)))
        total = value[0] = warped(atlas, numba.carray(position, size), slopes, work[0], work[1])
        for slope in slopes:
            total += slope
        return 0 if np.isfinite(total) else _NOT_FINITE

    def record(size: int, _: int, position: Any, out: Any, address: int) -> int:
        for j in range(size):
            out[j] = position[j]
        view(address, Warped).recorded[0] += 1
        return 0

    return c_function(_DENSITY, density), c_function(_RECORD, record)
