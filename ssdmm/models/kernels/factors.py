"""The compiled density of log shares that a few factors tie together, with normal or Student tails.

A row is ``centre + loadings @ f + e`` plus any constant, with standard normal ``f`` and independent
``e``. The constant is one more factor, with a flat prior. Woodbury's identity integrates them out
at a cost that is linear in the parts, and a zero or missing part simply drops out.

``phi`` is the centre, the log precisions of ``e``, the loadings that ``spec.constants`` marks as
free, factor by factor, and any log degrees of freedom. The coordinates lack the last of the centre.
"""

import math

import numpy as np

from ssdmm.models.kernels import radial
from ssdmm.models.kernels.compiled import inner
from ssdmm.models.kernels.interface import Spec
from ssdmm.models.kernels.matrices import invert
from ssdmm.models.kernels.rows import ABSENT, PRESENT, Rows

HEAVY = 0  # The entry of ``spec.options``.


@inner
def split(spec: Spec, rows: Rows, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By part: the loadings, ones, the centre and the precisions. Then the entries by pattern.

    Those are ``radial``'s two, and the factors' covariance given a row. Last comes the ``dof``.
    """
    (factors, parts), patterns = spec.constants.shape, len(rows.states)
    end, width = (factors + 3) * parts, 2 + (factors + 1) ** 2
    by_pattern = table[0, end : end + patterns * width].reshape(patterns, width)
    return table[0, :end].reshape(factors + 3, parts), by_pattern


def unfold(spec: Spec, theta: np.ndarray, phi: np.ndarray) -> None:
    last = len(spec.floor) - 1
    phi[last] = 0.0
    for j in range(len(theta)):
        phi[j + (j >= last)] = theta[j]
        phi[last] -= theta[j] if j < last else 0.0


def pull(spec: Spec, phi: np.ndarray, slopes: np.ndarray, out: np.ndarray) -> None:
    last = len(spec.floor) - 1
    for j in range(len(out)):
        out[j] = slopes[j] - slopes[last] if j < last else slopes[j + 1]


def beyond_laws(spec: Spec, phi: np.ndarray, strength: float, slopes: np.ndarray) -> float:
    parts, value = len(spec.floor), 0.0
    for k in range(len(phi)):
        for d in range(parts):
            penalty = 0.5 * spec.floor[d] * math.exp(phi[k, parts + d])
            value -= penalty
            slopes[k, parts + d] -= penalty
    return value


def sizes(spec: Spec, rows: Rows) -> tuple[int, int, int]:
    factors, parts = spec.constants.shape
    size = (factors + 3) * parts + len(rows.states) * (2 + (factors + 1) ** 2) + 1
    return 1, size, parts + 2 * (factors + 1) + 2


def prepare(spec: Spec, rows: Rows, phi: np.ndarray, table: np.ndarray) -> None:
    (factors, parts), (by_part, by_pattern) = spec.constants.shape, split(spec, rows, table)
    table[0, -1] = dof = math.exp(phi[-1]) if spec.options[HEAVY] else 0.0
    at, size = 2 * parts, factors + 1
    for j in range(factors):
        for d in range(parts):
            if spec.constants[j, d] > 0:
                by_part[j, d] = phi[at]
                at += 1
    for d in range(parts):
        by_part[factors, d], by_part[-2, d], by_part[-1, d] = 1.0, phi[d], math.exp(phi[parts + d])
    seen = np.empty(parts)
    for p in range(len(by_pattern)):
        covariance, count, log_det = by_pattern[p, 2:].reshape(size, size), 0, 0.0
        for d in range(parts):
            present = rows.states[p, d] == PRESENT
            seen[d], count, log_det = (
                by_part[-1, d] * present,
                count + present,
                log_det + phi[parts + d] * present,
            )
        for i in range(size):
            for j in range(i + 1):
                total = 1.0 if j == i < factors else 0.0
                for d in range(parts):
                    total += by_part[i, d] * seen[d] * by_part[j, d]
                covariance[i, j] = covariance[j, i] = total
        radial.fill_pattern(by_pattern[p], count - 1, log_det - invert(covariance), dof)


def forward(
    spec: Spec,
    table: np.ndarray,
    rows: Rows,
    block: int,
    values: np.ndarray,
    out: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Leaves each row's ``e``, then its factors, at their conditional means."""
    (factors, parts), (by_part, by_pattern) = spec.constants.shape, split(spec, rows, table)
    width, size, pattern, distance = len(out), factors + 1, rows.pattern[block], scratch[-1]
    scores, pulls = scratch[parts : parts + size], scratch[parts + size : parts + 2 * size]
    scratch[parts:].fill(0.0)
    for d in range(parts):
        centre, own = by_part[-2, d], scratch[d]
        for n in range(width):
            own[n] = values[d, n] - centre if values[d, n] > ABSENT else 0.0
        for j in range(size):
            scale = by_part[j, d] * by_part[-1, d]
            for n in range(width):
                pulls[j, n] += scale * own[n]
    for i in range(size):
        for j in range(size):
            for n in range(width):
                scores[i, n] += by_pattern[pattern[n], 2 + i * size + j] * pulls[j, n]
        for n in range(width if i < factors else 0):
            distance[n] += scores[i, n] * scores[i, n]
    for d in range(parts):
        precision, own = by_part[-1, d], scratch[d]
        for j in range(size):
            loading = by_part[j, d]
            for n in range(width):
                own[n] -= loading * scores[j, n]
        for n in range(width):
            own[n] = own[n] if values[d, n] > ABSENT else 0.0
            distance[n] += precision * own[n] * own[n]
    radial.forward(by_pattern, pattern, table[0, -1], distance, scratch[-2], out)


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
    (factors, parts), (by_part, by_pattern) = spec.constants.shape, split(spec, rows, table)
    totals, counts = split(spec, rows, sums)
    pattern, dof, width = rows.pattern[block], table[0, -1], len(share)
    weight = radial.backward(by_pattern, pattern, dof, scratch[-1], scratch[-2], share, counts)
    for d in range(parts):
        precision, own, first, second = by_part[-1, d], scratch[d], 0.0, 0.0
        for n in range(width):
            pulled = precision * weight[n] * own[n]
            first += pulled
            second += pulled * own[n]
            own[n] = pulled
        totals[-2, d] += first
        totals[-1, d] -= 0.5 * second
        for j in range(factors):
            total = 0.0
            for n in range(width):
                total += own[n] * scratch[parts + j, n]
            totals[j, d] += total
        for n in range(width if len(by_value) else 0):
            by_value[d, n] -= own[n]


def gradient(
    spec: Spec, rows: Rows, table: np.ndarray, sums: np.ndarray, slopes: np.ndarray
) -> None:
    (factors, parts), (by_part, by_pattern) = spec.constants.shape, split(spec, rows, table)
    (totals, counts), size = split(spec, rows, sums), factors + 1
    seen, spread = np.empty(parts), np.empty(parts)
    for p in range(len(counts)):  # The terms of the determinant.
        for d in range(parts):
            count = counts[p, radial.COUNT] * (rows.states[p, d] == PRESENT)
            totals[-1, d] += 0.5 * count
            seen[d] = count * by_part[-1, d]
        for i in range(size):
            spread.fill(0.0)
            for j in range(size):
                entry = by_pattern[p, 2 + i * size + j]
                for d in range(parts):
                    spread[d] += entry * by_part[j, d] * seen[d]
            for d in range(parts):
                totals[i, d] -= spread[d]
                totals[-1, d] -= 0.5 * spread[d] * by_part[i, d]
    at = 2 * parts
    for j in range(factors):
        for d in range(parts):
            if spec.constants[j, d] > 0:
                slopes[at] += totals[j, d]
                at += 1
    for d in range(parts):
        slopes[d] += totals[-2, d]
        slopes[parts + d] += totals[-1, d]
    if spec.options[HEAVY]:
        slopes[-1] += radial.by_log_dof(by_pattern, table[0, -1], counts)
