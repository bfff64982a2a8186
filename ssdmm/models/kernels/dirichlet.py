"""The compiled shifted-scaled Dirichlet density of a row's present parts, and its gradient.

``phi`` is log alpha, log lam and log a. A component's coordinates are, in order,

    u  = log alpha - 2 log a                       one a part
    mu = log lam + a log(alpha + 1/2), centred     all parts but the last, if lam is free
    log a                                          if a is free

``spec.options`` holds whether lam is free, and whether a is. Each step from PyMC's own
coordinates to these is a shear, so they add nothing to its Jacobian.
"""

import math

import numpy as np

from ssdmm.models.kernels.compiled import digamma, exp_negative, log_positive, normalise_logs
from ssdmm.models.kernels.interface import LARGEST_TERM, Spec
from ssdmm.models.kernels.laws import pull_through_closure
from ssdmm.models.kernels.rows import ABSENT, PRESENT, Rows

OFFSET = 0.5

# Rows of the table: by part, then by pattern of present parts, then 1 / a.
TABLE_ROWS = 7
ALPHA, LOG_LAM, OWN, CONSTANT, TOTAL, RATE = range(6)
# Rows of the sums over rows, each weighted by the row's share in the component.
LOGS, SOFT, SOFT_LOGS, COUNT, NORMS, SEEN, D_ALPHA = range(TABLE_ROWS)


def unfold(spec: Spec, theta: np.ndarray, phi: np.ndarray) -> None:
    parts = len(spec.floor)
    log_a = theta[2 * parts - 1] if spec.options[1] else 0.0
    a, last = math.exp(log_a), 0.0
    phi[2 * parts] = log_a
    for d in range(parts):
        phi[d], phi[parts + d] = theta[d] + 2.0 * log_a, 0.0
        if spec.options[0]:
            mu = theta[parts + d] if d < parts - 1 else last
            last -= mu
            phi[parts + d] = mu - a * math.log(math.exp(phi[d]) + OFFSET)
    normalise_logs(phi[parts:], parts)


def pull(spec: Spec, phi: np.ndarray, slopes: np.ndarray, out: np.ndarray) -> None:
    parts = len(spec.floor)
    a, by_log_a = math.exp(phi[2 * parts]), slopes[2 * parts]
    pull_through_closure(phi[parts : 2 * parts], slopes[parts : 2 * parts])
    for d in range(parts):
        alpha, by_mu = math.exp(phi[d]), slopes[parts + d] if spec.options[0] else 0.0
        out[d] = slopes[d] - by_mu * a * alpha / (alpha + OFFSET)
        by_log_a += 2.0 * out[d] - by_mu * a * math.log(alpha + OFFSET)
        if spec.options[0] and d < parts - 1:
            out[parts + d] = by_mu - slopes[2 * parts - 1]
    if spec.options[1]:
        out[2 * parts - 1] = by_log_a


def beyond_laws(spec: Spec, phi: np.ndarray, strength: float, slopes: np.ndarray) -> float:
    parts, value = len(spec.floor), 0.0
    for k in range(len(phi)):
        rate = math.exp(-phi[k, 2 * parts])
        for d in range(parts):
            alpha = math.exp(phi[k, d])
            penalty = spec.floor[d] * alpha * rate * rate
            value -= penalty
            slopes[k, d] -= penalty
            slopes[k, 2 * parts] += 2.0 * penalty
            if alpha * (abs(phi[k, d]) + (1.0 - phi[k, parts + d]) * rate) > LARGEST_TERM:
                return -np.inf
    return value


def prepare(spec: Spec, rows: Rows, phi: np.ndarray, table: np.ndarray) -> None:
    patterns, parts = rows.states.shape
    log_a = phi[2 * parts]
    table[RATE, 0] = rate = math.exp(-log_a)
    for d in range(parts):
        table[ALPHA, d] = alpha = math.exp(phi[d])
        table[LOG_LAM, d] = phi[parts + d]
        table[OWN, d] = -math.lgamma(alpha) - alpha * phi[parts + d] * rate - log_a
    for p in range(patterns):
        total, constant = 0.0, log_a
        for d in range(parts):
            if rows.states[p, d] == PRESENT:
                total += table[ALPHA, d]
                constant += table[OWN, d]
        table[TOTAL, p], table[CONSTANT, p] = total, constant + math.lgamma(total)


def sizes(spec: Spec, rows: Rows) -> tuple[int, int, int]:
    patterns, parts = rows.states.shape
    return TABLE_ROWS, max(parts, patterns), parts + 3


def forward(
    spec: Spec,
    table: np.ndarray,
    rows: Rows,
    block: int,
    values: np.ndarray,
    out: np.ndarray,
    scratch: np.ndarray,
) -> None:
    pattern, rate = rows.pattern[block], table[RATE, 0]
    parts, width = values.shape
    top, norm, total = scratch[parts], scratch[parts + 1], scratch[parts + 2]
    if len(rows.states) == 1:
        for n in range(width):
            out[n], total[n] = table[CONSTANT, 0], table[TOTAL, 0]
    else:
        for n in range(width):
            out[n], total[n] = table[CONSTANT, pattern[n]], table[TOTAL, pattern[n]]
    for n in range(width):
        top[n], norm[n] = ABSENT, 0.0
    for d in range(parts):
        shift, slope = table[LOG_LAM, d], table[ALPHA, d] * rate
        for n in range(width):
            value, best = values[d, n], top[n]
            top[n] = value - shift if value - shift > best else best
            out[n] += slope * (value if value > ABSENT else 0.0)
    for d in range(parts):
        shift = table[LOG_LAM, d]
        for n in range(width):
            term = exp_negative((values[d, n] - shift - top[n]) * rate)
            scratch[d, n] = term
            norm[n] += term
    for n in range(width):
        top[n] = top[n] * rate + log_positive(norm[n])
    for n in range(width):
        out[n] -= total[n] * top[n]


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
    pattern, rate = rows.pattern[block], table[RATE, 0]
    parts, width = values.shape
    log_norm, norm, scaled = scratch[parts], scratch[parts + 1], scratch[parts + 2]
    if len(rows.states) == 1:
        count, norms = 0.0, 0.0
        for n in range(width):
            count += share[n]
            norms += share[n] * log_norm[n]
        sums[COUNT, 0] += count
        sums[NORMS, 0] += norms
    else:
        for n in range(width):
            sums[COUNT, pattern[n]] += share[n]
            sums[NORMS, pattern[n]] += share[n] * log_norm[n]
    for n in range(width):
        scaled[n] *= share[n] / norm[n]
    for d in range(parts):
        logs, soft, soft_logs = 0.0, 0.0, 0.0
        for n in range(width):
            value = values[d, n] if values[d, n] > ABSENT else 0.0
            term = scaled[n] * scratch[d, n]
            logs += share[n] * value
            soft += term
            soft_logs += term * value
        sums[LOGS, d] += logs
        sums[SOFT, d] += soft
        sums[SOFT_LOGS, d] += soft_logs
    for d in range(len(by_value)):
        alpha = table[ALPHA, d]
        for n in range(width):
            slope = rate * (share[n] * alpha - scaled[n] * scratch[d, n])
            by_value[d, n] += slope if values[d, n] > ABSENT else 0.0


def gradient(
    spec: Spec, rows: Rows, table: np.ndarray, sums: np.ndarray, slopes: np.ndarray
) -> None:
    patterns, parts = rows.states.shape
    rate, by_log_a = table[RATE, 0], 0.0
    for p in range(patterns):
        by_log_a += sums[COUNT, p]
        common = sums[COUNT, p] * digamma(table[TOTAL, p]) - sums[NORMS, p]
        for d in range(parts):
            if rows.states[p, d] == PRESENT:
                sums[SEEN, d] += sums[COUNT, p]
                sums[D_ALPHA, d] += common
    for d in range(parts):
        alpha, log_lam, seen = table[ALPHA, d], table[LOG_LAM, d], sums[SEEN, d]
        total_t = (sums[LOGS, d] - seen * log_lam) * rate
        slopes[d] += alpha * (sums[D_ALPHA, d] + total_t - seen * digamma(alpha))
        slopes[parts + d] += (sums[SOFT, d] - seen * alpha) * rate
        by_log_a += (sums[SOFT_LOGS, d] - sums[SOFT, d] * log_lam) * rate - alpha * total_t - seen
    slopes[2 * parts] += by_log_a
