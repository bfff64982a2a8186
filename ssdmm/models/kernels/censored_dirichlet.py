"""The shifted-scaled Dirichlet kernel, for rows with parts below a detection limit.

Let ``x = (y / lam) ** (1 / a)``, and ``R`` and ``A`` be the sums of ``x`` and of ``alpha`` over the
measured parts. Their density is multiplied by the mean, over ``S ~ Gamma(A)``, of the chance that
each censored part's Gamma variable is below ``S * x / R``, with ``x`` taken at its limit. The
integrand is smooth and log-concave in ``log S``, where the trapezoid rule converges geometrically
(Trefethen and Weideman, "The exponentially convergent trapezoidal rule").
"""

import math

import numpy as np

from ssdmm.models.kernels import dirichlet as exact
from ssdmm.models.kernels import interface as kernel
from ssdmm.models.kernels.compiled import digamma, exp_negative, inner
from ssdmm.models.kernels.interface import Spec, wrapped
from ssdmm.models.kernels.rows import BELOW, Rows, hide_limits
from ssdmm.models.kernels.tails import POINTS, gamma_below, gamma_ceiling

# The step, in the integrand's least possible SDs, leaves an error of about 1e-6. It is never less
# than the second share of the SD of ``log S``, which bounds the work on a very sharp limit.
_STEP, _FINEST = 1.15, 0.02
# Points are added on each side until the integrand has fallen by this many nats.
_FALL, _MOST_BATCHES = 13.0, 64

# The chance adds only to the sums that the exact kernel keeps.
unfold, pull, beyond_laws = exact.unfold, exact.pull, exact.beyond_laws
prepare, gradient = exact.prepare, exact.gradient


def sizes(spec: Spec, rows: Rows) -> tuple[int, int, int]:
    """The exact kernel's scratch; the measured values; slopes by limits, by alpha and by ``A``."""
    height, width, scratch = kernel.sizes(wrapped(spec), rows)
    return height, width, scratch + 3 * len(spec.floor) + 1


@inner
def _peak(total: float, count: int, cells: np.ndarray) -> float:
    """About where the integrand is highest: a part pulls by what its limit lacks of its shape."""
    peak = total
    for _ in range(count):
        shapes, rate = total, 1.0
        for j in range(count):
            ratio = math.exp(cells[j, 3])
            if ratio * peak < cells[j, 0]:
                shapes, rate = shapes + cells[j, 0], rate + ratio
        if shapes / rate <= peak:
            break
        peak = shapes / rate
    return peak


@inner
def _integrate(
    total: float, count: int, cells: np.ndarray, work: np.ndarray, points: np.ndarray
) -> tuple[float, float]:
    """The log chance, and its slope by ``A``.

    A row of ``cells`` holds a part's shape, two constants for ``gamma_below``, and ``log(x / R)``.
    Its last two entries take the slopes by that and by the shape.
    """
    sharpness = total + 4.0  # A small shape's law is skewed, and needs finer steps than its SD.
    for j in range(count):
        sharpness += cells[j, 0]
        cells[j, 4] = cells[j, 5] = 0.0
    peak = _peak(total, count, cells)
    step, centre = (
        max(_STEP / math.sqrt(sharpness), _FINEST / math.sqrt(peak + 4.0)),
        math.log(peak),
    )
    offset, logs, heights = points[0], points[1], points[2]
    top, mass, mean, low, high, left, right, batch = -np.inf, 0.0, 0.0, 0, 0, 0.0, 0.0, 0
    for _ in range(_MOST_BATCHES):
        for i in range(POINTS):
            offset[i] = step * (batch * POINTS + i - 0.5 * POINTS)
        last = peak * math.exp(offset[POINTS - 1])
        for i in range(POINTS):
            heights[i] = total * offset[i] - last * exp_negative(step * (i + 1 - POINTS))
        for j in range(count):
            for i in range(POINTS):
                logs[i] = centre + offset[i] + cells[j, 3]
            gamma_below(cells[j, 0], cells[j, 1], cells[j, 2], logs, work[j])
            for i in range(POINTS):
                heights[i] += work[j, 0, i]
        left = heights[0] if batch == low else left
        right = heights[POINTS - 1] if batch == high else right
        before = top
        for i in range(POINTS):
            top = max(top, heights[i])
        kept = exp_negative(before - top)
        mass, mean = kept * mass, kept * mean
        for i in range(POINTS):
            heights[i] = exp_negative(heights[i] - top)
        for i in range(POINTS):
            mass += heights[i]
            mean += heights[i] * offset[i]
        for j in range(count):
            by_limit, by_shape = kept * cells[j, 4], kept * cells[j, 5]
            for i in range(POINTS):
                by_limit += heights[i] * work[j, 1, i]
                by_shape += heights[i] * work[j, 2, i]
            cells[j, 4], cells[j, 5] = by_limit, by_shape
        if left > top - _FALL:
            batch = low = low - 1
        elif right > top - _FALL:
            batch = high = high + 1
        else:
            break
    for j in range(count):
        cells[j, 4], cells[j, 5] = cells[j, 4] / mass, cells[j, 5] / mass
    return total * centre + top + math.log(step * mass), centre + mean / mass


def forward(
    spec: Spec,
    table: np.ndarray,
    rows: Rows,
    block: int,
    values: np.ndarray,
    out: np.ndarray,
    scratch: np.ndarray,
) -> None:
    (parts, width), rate = values.shape, table[exact.RATE, 0]
    measured, slopes = scratch[parts + 3 : 2 * parts + 3], scratch[2 * parts + 3 :]
    hide_limits(rows, block, values, measured)
    kernel.forward(wrapped(spec), table, rows, block, measured, out, scratch)
    cells, work, points = np.empty((parts, 6)), np.empty((parts, 5, POINTS)), np.empty((3, POINTS))
    known, which = np.zeros((parts, 3)), np.empty(parts, np.int64)
    slopes[: 2 * parts + 1].fill(0.0)
    for n in range(width):
        pattern, count = rows.pattern[block, n], 0
        total = table[exact.TOTAL, pattern]
        for d in range(parts if rows.weight[block, n] else 0):
            if rows.states[pattern, d] == BELOW:
                shape = table[exact.ALPHA, d]
                if known[d, 2] == 0.0:
                    known[d, 0], known[d, 1] = math.lgamma(shape + 1.0), digamma(shape + 1.0)
                    known[d, 2] = math.log(gamma_ceiling(shape))
                limit = (values[d, n] - table[exact.LOG_LAM, d]) * rate - scratch[parts, n]
                # A limit that is above the part even where S is very low takes nothing away.
                if limit + math.log(total) - 6.0 / math.sqrt(total) - 16.0 / total < known[d, 2]:
                    cells[count, 0], cells[count, 3], which[count] = shape, limit, d
                    cells[count, 1], cells[count, 2] = known[d, 0], known[d, 1]
                    count += 1
        if count:
            value, by_total = _integrate(total, count, cells, work, points)
            out[n] += value - math.lgamma(total)
            slopes[2 * parts, n] = by_total - digamma(total)
            for j in range(count):
                slopes[which[j], n], slopes[parts + which[j], n] = cells[j, 4], cells[j, 5]
                scratch[parts + 2, n] += cells[j, 4]  # Like A, it multiplies -log R.


def backward(
    spec: Spec,
    table: np.ndarray,
    rows: Rows,
    block: int,
    values: np.ndarray,
    share: np.ndarray,
    scratch: np.ndarray,
    sums: np.ndarray,
    by_value: np.ndarray,
) -> None:
    (parts, width), rate = values.shape, table[exact.RATE, 0]
    measured, slopes = scratch[parts + 3 : 2 * parts + 3], scratch[2 * parts + 3 :]
    kernel.backward(wrapped(spec), table, rows, block, measured, share, scratch, sums, by_value)
    for n in range(width):
        sums[exact.NORMS, rows.pattern[block, n]] -= share[n] * slopes[2 * parts, n]
    for d in range(parts):
        by_limit, by_scale, by_shape = 0.0, 0.0, 0.0
        for n in range(width):
            by_limit += share[n] * slopes[d, n]
            by_scale += share[n] * slopes[d, n] * values[d, n]
            by_shape += share[n] * slopes[parts + d, n]
        sums[exact.SOFT, d] -= by_limit
        sums[exact.SOFT_LOGS, d] -= by_scale
        sums[exact.D_ALPHA, d] += by_shape
    for d in range(len(by_value)):
        for n in range(width):
            by_value[d, n] += rate * share[n] * slopes[d, n]
