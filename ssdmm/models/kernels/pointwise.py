"""The mixture of shifted-scaled Dirichlets by row, with its slopes, for users' own models.

The arithmetic is that of ``dirichlet``. PyTensor calls it by a symbol, so that the models that
it compiles and caches neither hold a copy of this code nor an address of one process.
"""

from functools import cache
from typing import Any, NamedTuple, get_type_hints

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils

from ssdmm.models.kernels import dirichlet
from ssdmm.models.kernels.compiled import c_function, inner, instruction, jit, log_sum_columns
from ssdmm.models.kernels.memory import ByteMatrix, Cube, IndexMatrix, Matrix, Vector, numba_type
from ssdmm.models.kernels.rows import ABSENT, LANES, PRESENT, WIDEST_BLOCK

_SYMBOL = "ssdmm_mixture_by_row"
_sizes, _prepare, _forward, _backward, _gradient = (
    inner(getattr(dirichlet, name))
    for name in ("sizes", "prepare", "forward", "backward", "gradient")
)


class _Whole(NamedTuple):
    """As much of ``Rows`` as the kernel reads, for one block without zeros or blanks."""

    pattern: IndexMatrix
    states: ByteMatrix


def _mixture(
    values: Cube,
    log_weights: Matrix,
    phi: Matrix,
    upstream: Vector,
    density: Vector,
    by_value: Cube,
    by_weight: Matrix,
    by_phi: Matrix,
) -> None:
    (count, copies, parts), components = values.shape, len(phi)
    blocks = max(1, -(-count // WIDEST_BLOCK))
    width = LANES * max(1, -(-count // (LANES * blocks)))
    rows = _Whole(np.zeros((1, width), np.uint32), np.full((1, parts), PRESENT, np.int8))
    height, length, room = _sizes(None, rows)
    tables, sums = np.zeros((components, height, length)), np.zeros((components, height, length))
    block, scratch = np.zeros((copies, parts, width)), np.empty((components, room, width))
    slopes = np.zeros((copies, parts if len(by_value) else 0, width))
    share, work, own = np.empty((components, width)), np.empty((2, width)), np.int64(0)
    for k in range(components):
        _prepare(None, rows, phi[k], tables[k])
    for first in range(0, count, width):
        size = min(width, count - first)
        for c in range(copies):
            for d in range(parts):
                source, target = values[first:, c, d], block[c, d]
                for n in range(size):
                    target[n] = source[n]
        for k in range(components):
            _forward(None, tables[k], rows, own, block[k % copies], share[k], scratch[k])
            if len(log_weights) == 1:
                log_weight = max(log_weights[0, k], ABSENT)
                for n in range(width):
                    share[k, n] += log_weight
            else:
                for n in range(size):
                    share[k, n] += max(log_weights[first + n, k], ABSENT)
        log_sum_columns(share, work[1], work[0])
        for n in range(size):
            density[first + n] = work[1, n]
        if not len(upstream):
            continue
        for n in range(width):
            work[0, n] = upstream[first + n] if n < size else 0.0
        slopes.fill(0.0)
        for k in range(components):
            c, total = k % copies, 0.0
            for n in range(width):
                share[k, n] *= work[0, n]
                total += share[k, n]
            if len(log_weights) == 1:
                by_weight[0, k] += total
            else:
                for n in range(size):
                    by_weight[first + n, k] = share[k, n]
            _backward(
                None, tables[k], rows, own, block[c], share[k], scratch[k], sums[k], slopes[c]
            )
        for c in range(copies):
            for d in range(slopes.shape[1]):
                target = by_value[first:, c, d]
                for n in range(size):
                    target[n] = slopes[c, d, n]
    for k in range(components if len(upstream) else 0):
        _gradient(None, rows, tables[k], sums[k], by_phi[k])


@cache
def link() -> Any:
    """Compile the kernel and give it its symbol. This must come before any use of ``by_row``."""
    *arguments, _ = get_type_hints(_mixture, include_extras=True).values()
    function = c_function(numba.void(*map(numba_type, arguments)), _mixture)
    binding.add_symbol(_SYMBOL, function.address)
    return function


@instruction
def _call(_context: Any, arrays: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        values = cgutils.unpack_tuple(builder, arguments[0])
        shape = ir.FunctionType(context.get_value_type(numba.void), [v.type for v in values])
        return builder.call(cgutils.get_or_insert_function(builder.module, shape, _SYMBOL), values)

    return numba.void(arrays), generate


@jit
def by_row(
    values: Cube, log_weights: Matrix, phi: Matrix, upstream: Vector, moving: bool
) -> tuple[Vector, Cube, Matrix, Matrix]:
    """Each row's log density, less its ``log_measure``, and the slopes by the three arguments.

    ``values`` are ``(row, component or 1, part)``, ``log_weights`` ``(row or 1, component)`` and
    ``phi`` as in ``dirichlet``. The slopes are those of ``upstream @ densities``; an empty
    ``upstream`` asks for none, and those by the values are left out unless they are ``moving``.
    """
    (count, copies, parts), components = values.shape, len(phi)
    if (
        copies not in (1, components)
        or len(log_weights) not in (1, count)
        or len(upstream) not in (0, count)
        or log_weights.shape[1] != components
        or phi.shape[1] != 2 * parts + 1
    ):
        raise ValueError("The rows, weights and parameters of an SSDMixture differ in shape.")
    given = (
        np.ascontiguousarray(values),
        np.ascontiguousarray(log_weights),
        np.ascontiguousarray(phi),
        np.ascontiguousarray(upstream),
    )
    found = (
        np.empty(count),
        np.empty((count if moving else 0, copies, parts)),
        np.zeros(log_weights.shape),
        np.zeros(phi.shape),
    )
    _call(given + found)
    return found
