"""Numba settings, and elementary functions that LLVM can turn into vector instructions.

The C library's ``exp`` and ``log`` are opaque calls, which keep a loop scalar.
"""

import hashlib
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

# NaN and infinity keep their meaning: the samplers rely on them to reject a point.
OPTIONS: Any = {
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
    "error_model": "numpy",
}

# Every file whose compiled functions are called from another file.
_CALLED = ("models/kernels/*.py", "inference/modes/atlas.py")
_SOURCES = sorted(path for name in _CALLED for path in Path(__file__).parents[2].glob(name))
_DIGEST = "_" + hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:8]

_LN2 = math.log(2.0)
_EXP_SERIES = tuple(1.0 / math.factorial(power) for power in range(11, -1, -1))
_LOG_SERIES = tuple(2.0 / power for power in range(19, 0, -2))
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


def _cached(compiler: Callable, function: Callable, **options: Any) -> Any:
    # Numba watches only the file that holds the function, not the kernels that it calls. The
    # name picks the cache file, so a digest in it keeps an edited kernel from running stale.
    function.__qualname__ = function.__qualname__.removesuffix(_DIGEST) + _DIGEST
    try:
        return compiler(cache=True, **options, **OPTIONS)(function)
    except RuntimeError as error:
        if "cannot cache" not in str(error):  # Numba's words where no folder is writable.
            raise
        return compiler(**options, **OPTIONS)(function)


def jit(function: Callable) -> Any:
    """Compile a function that Python calls; the result is cached on disk and frees the GIL."""
    return _cached(numba.njit, function, nogil=True, no_cfunc_wrapper=True)


def c_function(signature: Any, function: Callable) -> Any:
    """Compile a function that native code calls; the result is cached on disk."""
    return _cached(partial(numba.cfunc, signature), function)


def inner(function: Callable) -> Any:
    """Compile a function that only other compiled functions call."""
    return numba.njit(function, **OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True})


def inlined(function: Callable) -> Any:
    """The same, copied into its callers, where passing its arguments would cost more than it."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(function, forceinline=True, **OPTIONS | wrappers)


def instruction(function: Callable) -> Any:
    """Define a function for compiled code by the LLVM instructions that it stands for."""
    return intrinsic(function)


@instruction
def _reinterpret(_context: Any, value: Any) -> Any:
    """The bits of a float as an integer, or the reverse."""
    other = numba.int64 if value == numba.float64 else numba.float64

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(other))

    return other(value), generate


@numba.njit(forceinline=True, **OPTIONS)
def exp_negative(x: float) -> float:
    """``exp(x)`` for ``x <= 0``, to 14 digits; it stops at ``exp(-300)`` to avoid subnormals."""
    x = -300.0 if x < -300.0 else x
    power = np.rint(x * (1.0 / _LN2))
    r = x - power * _LN2
    c, square = _EXP_SERIES, r * r  # Estrin's scheme: short chains keep the processor busy.
    high = (c[0] * r + c[1]) * square + (c[2] * r + c[3])
    middle = (c[4] * r + c[5]) * square + (c[6] * r + c[7])
    low = (c[8] * r + c[9]) * square + (c[10] * r + c[11])
    series = (high * (square * square) + middle) * (square * square) + low
    return series * _reinterpret(_reinterpret(power + (2.0**52 + 1023.0)) << 52)


@numba.njit(forceinline=True, **OPTIONS)
def log_positive(x: float) -> float:
    """``log(x)`` for a positive ``x``, to 15 digits; NaN and infinity pass through."""
    bits = _reinterpret(x)
    power = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = _reinterpret(bits - (power << 52))
    s = (mantissa - 1.0) / (mantissa + 1.0)
    r = s * s
    c = _LOG_SERIES
    high = (((c[0] * r + c[1]) * r + c[2]) * r + c[3]) * r + c[4]
    series = ((((high * r + c[5]) * r + c[6]) * r + c[7]) * r + c[8]) * r + c[9]
    return s * series + np.int32(power) * _LN2 if x < np.inf else x


@inner
def digamma(x: float) -> float:
    """The derivative of ``lgamma``: the recurrence up to 10, then the asymptotic series."""
    shift = 0.0
    while 0.0 <= x < 10.0:
        shift += 1.0 / x
        x += 1.0
    r = 1.0 / (x * x)
    tail = 1 / 240 - r * (1 / 132 - r * 691 / 32760)
    return math.log(x) - 0.5 / x - shift - r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * tail)))


@inner
def softplus(x: float) -> float:
    """``log(1 + exp(x))``."""
    return max(x, 0.0) + math.log1p(math.exp(-abs(x)))


@inner
def normalise_logs(x: np.ndarray, size: int) -> None:
    """Shift the first ``size`` entries so that their exponentials sum to one."""
    top = x[0]
    for i in range(size):
        top = max(top, x[i])
    total = 0.0
    for i in range(size):
        total += math.exp(x[i] - top)
    for i in range(size):
        x[i] = (x[i] - top) - math.log(total)


@inner
def log_sum_columns(logs: np.ndarray, total: np.ndarray, work: np.ndarray) -> None:
    """Turn each column of ``logs`` into shares of its sum, whose logarithm goes to ``total``."""
    count, width = logs.shape
    for n in range(width):
        total[n] = -np.inf
        work[n] = 0.0
    for k in range(count):
        for n in range(width):
            value, best = logs[k, n], total[n]
            total[n] = value if value > best else best
    for k in range(count):
        for n in range(width):
            value = exp_negative(logs[k, n] - total[n])
            logs[k, n] = value
            work[n] += value
    for n in range(width):
        total[n] += log_positive(work[n])
        work[n] = 1.0 / work[n]
    for k in range(count):
        for n in range(width):
            logs[k, n] *= work[n]
