"""The compiled shifted-scaled Dirichlet density, with zeros, missing parts and its gradient.

A component's coordinates are, in order,

    u  = log alpha - 2 log a                       one a part
    mu = log lam + a log(alpha + 1/2), centred     all parts but the last, if lam is free
    log a                                          if a is free
    logit presence                                 one for each part that can be zero

``spec.layout`` holds whether lam is free, whether a is free, then the parts that can be zero.
Each step from PyMC's own coordinates to these is a shear, so they add nothing to its Jacobian.
"""

import math

import numpy as np

from ssdmm.models.compiled import digamma, exp_negative, log_positive, normalise_logs, softplus
from ssdmm.models.kernel import KERNELS, LARGEST_TERM, Kernel, Spec
from ssdmm.models.rows import ABSENT, PRESENT, ZERO, Rows

OFFSET = 0.5

# Rows of the table: by part, then by pattern of present parts, then single numbers.
ALPHA, LOG_ALPHA, LOG_LAM, OWN, LOG_IN, LOG_OUT, CONSTANT, TOTAL, SCALARS = range(9)
SCALE, LOG_SCALE, LOG_NONE = range(3)
# Rows of the sums over rows, each weighted by the row's share in the component.
LOGS, SOFT, SOFT_LOGS, COUNT, NORMS, SEEN, D_ALPHA, D_LAM, ZEROS = range(9)
# Rows of the priors' arguments.
ALPHA_SHAPE, ALPHA_RATE, LAM, A_SHAPE, A_RATE, PRESENCE_IN, PRESENCE_OUT = range(7)


class DirichletSpec(Spec):
    """Selects this kernel."""


def prepare(spec: Spec, states: np.ndarray, theta: np.ndarray) -> np.ndarray:
    patterns, parts = states.shape
    zeros = len(spec.layout) - 2
    table = np.zeros((9, max(parts, patterns, 3)))
    log_a = theta[2 * parts - 1] if spec.layout[1] else 0.0
    a = math.exp(log_a)
    table[SCALARS, SCALE], table[SCALARS, LOG_SCALE] = a, log_a
    last = 0.0
    for d in range(parts):
        table[LOG_ALPHA, d] = theta[d] + 2.0 * log_a
        table[ALPHA, d] = math.exp(table[LOG_ALPHA, d])
        if spec.layout[0]:
            mu = theta[parts + d] if d < parts - 1 else last
            last -= mu
            table[LOG_LAM, d] = mu - a * math.log(table[ALPHA, d] + OFFSET)
    normalise_logs(table[LOG_LAM], parts)
    for d in range(parts):
        table[OWN, d] = -math.lgamma(table[ALPHA, d]) - table[ALPHA, d] * table[LOG_LAM, d] / a
    for j in range(zeros):
        logit, d = theta[len(theta) - zeros + j], spec.layout[2 + j]
        table[LOG_IN, d], table[LOG_OUT, d] = -softplus(-logit), -softplus(logit)
        table[SCALARS, LOG_NONE] += table[LOG_OUT, d]
    # Where every part can be zero, patterns are conditioned on some part being present.
    log_some = math.log(-math.expm1(table[SCALARS, LOG_NONE])) if zeros == parts else 0.0
    for p in range(patterns):
        total, constant = 0.0, log_a - log_some
        for d in range(parts):
            if states[p, d] == PRESENT:
                total += table[ALPHA, d]
                constant += table[OWN, d] + table[LOG_IN, d] - log_a
            elif states[p, d] == ZERO:
                constant += table[LOG_OUT, d]
        table[TOTAL, p], table[CONSTANT, p] = total, constant + math.lgamma(total)
    return table


def log_prior(spec: Spec, k: int, table: np.ndarray, strength: float) -> float:
    hyper, a = spec.hyper[k], table[SCALARS, SCALE]
    value, penalty = 0.0, 0.0
    for d in range(hyper.shape[1]):
        value += hyper[ALPHA_SHAPE, d] * table[LOG_ALPHA, d]
        value -= hyper[ALPHA_RATE, d] * table[ALPHA, d]
        value += hyper[LAM, d] * table[LOG_LAM, d]
        value += hyper[PRESENCE_IN, d] * table[LOG_IN, d]
        value += hyper[PRESENCE_OUT, d] * table[LOG_OUT, d]
        penalty += spec.floor[d] * table[ALPHA, d] / (a * a)
        size = abs(table[LOG_ALPHA, d]) + (1.0 - table[LOG_LAM, d]) / a
        if table[ALPHA, d] * size > LARGEST_TERM:
            return -np.inf
    if spec.layout[0]:
        value += math.log(hyper.shape[1])  # From centring mu.
    value += hyper[A_SHAPE, 0] * table[SCALARS, LOG_SCALE] - hyper[A_RATE, 0] * a
    return strength * value - penalty


def forward(
    spec: Spec, table: np.ndarray, rows: Rows, block: int, out: np.ndarray, scratch: np.ndarray
) -> None:
    values, pattern = rows.values[block], rows.pattern[block]
    parts, width = values.shape
    top, norm, total = scratch[parts], scratch[parts + 1], scratch[parts + 2]
    rate = 1.0 / table[SCALARS, SCALE]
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
    share: np.ndarray,
    scratch: np.ndarray,
    sums: np.ndarray,
) -> None:
    values, pattern = rows.values[block], rows.pattern[block]
    parts, width = values.shape
    log_norm, norm, pull = scratch[parts], scratch[parts + 1], scratch[parts + 2]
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
        pull[n] *= share[n] / norm[n]
    for d in range(parts):
        logs, soft, soft_logs = 0.0, 0.0, 0.0
        for n in range(width):
            value = values[d, n] if values[d, n] > ABSENT else 0.0
            term = pull[n] * scratch[d, n]
            logs += share[n] * value
            soft += term
            soft_logs += term * value
        sums[LOGS, d] += logs
        sums[SOFT, d] += soft
        sums[SOFT_LOGS, d] += soft_logs


def gradient(
    spec: Spec,
    k: int,
    states: np.ndarray,
    table: np.ndarray,
    sums: np.ndarray,
    strength: float,
    out: np.ndarray,
) -> None:
    patterns, parts = states.shape
    hyper, a = spec.hyper[k], table[SCALARS, SCALE]
    count, concentration = 0.0, 0.0
    for p in range(patterns):
        count += sums[COUNT, p]
        common = sums[COUNT, p] * digamma(table[TOTAL, p]) - sums[NORMS, p]
        for d in range(parts):
            if states[p, d] == PRESENT:
                sums[SEEN, d] += sums[COUNT, p]
                sums[D_ALPHA, d] += common
            elif states[p, d] == ZERO:
                sums[ZEROS, d] += sums[COUNT, p]
    for d in range(parts):
        concentration += hyper[LAM, d]

    d_log_a = count + strength * (hyper[A_SHAPE, 0] - hyper[A_RATE, 0] * a)
    for d in range(parts):
        alpha, log_lam, seen = table[ALPHA, d], table[LOG_LAM, d], sums[SEEN, d]
        mean_t = (sums[LOGS, d] - seen * log_lam) / a
        d_lam = (sums[SOFT, d] - seen * alpha) / a
        d_lam += strength * (hyper[LAM, d] - concentration * math.exp(log_lam))
        d_lam = d_lam if spec.layout[0] else 0.0
        d_alpha = sums[D_ALPHA, d] + mean_t - seen * digamma(alpha) - d_lam * a / (alpha + OFFSET)
        d_u = alpha * d_alpha + strength * (hyper[ALPHA_SHAPE, d] - hyper[ALPHA_RATE, d] * alpha)
        d_log_a += (sums[SOFT_LOGS, d] - sums[SOFT, d] * log_lam) / a - alpha * mean_t - seen
        d_log_a += 2.0 * d_u - d_lam * a * math.log(alpha + OFFSET)
        out[d] = d_u - spec.floor[d] * alpha / (a * a)
        sums[D_LAM, d] = d_lam
    if spec.layout[0]:
        for d in range(parts - 1):
            out[parts + d] = sums[D_LAM, d] - sums[D_LAM, parts - 1]
    if spec.layout[1]:
        out[2 * parts - 1] = d_log_a

    zeros = len(spec.layout) - 2
    unseen = count / math.expm1(-table[SCALARS, LOG_NONE]) if zeros == parts else 0.0
    for j in range(zeros):
        d = spec.layout[2 + j]
        ins = sums[SEEN, d] + strength * hyper[PRESENCE_IN, d]
        outs = sums[ZEROS, d] + strength * hyper[PRESENCE_OUT, d] + unseen
        out[len(out) - zeros + j] = ins - (ins + outs) * math.exp(table[LOG_IN, d])


KERNELS[DirichletSpec] = Kernel(prepare, log_prior, forward, backward, gradient)
