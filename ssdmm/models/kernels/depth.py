"""The integral over a row's depth, part by part: right for any row, at a cost of all its parts.

With ``s`` the log depth, ``p = expit(s + log lam)`` and ``q = 1 - p``, it integrates the product
of ``p ** count * q ** alpha`` over ``s``. That is log-concave and analytic near the real line, so
the trapezoidal rule converges geometrically (Trefethen and Weideman, "The exponentially
convergent trapezoidal rule").
"""

import math

import numpy as np

from ssdmm.models.kernels.compiled import exp_negative, inlined, inner

# Rows of the work array. The caller fills the first three; the last two are the slopes.
WORK_ROWS = 9
ALPHA, COUNT, LOG_LAM, _LAM, _INVERSE, _LOG_Q, _PULL, BY_ALPHA, BY_LOG_LAM = range(WORK_ROWS)

# A tail ends this many nats below the peak. With steps of this many SDs, and none wider than
# the last number, the integral is good to about seven digits.
DROP, _STEP, _WIDEST = 15.0, 0.85, 0.4
# Past so many steps a tail is exponential, and what is left of it is a geometric series.
_MOST_STEPS = 250
_ATANH = tuple(2.0 / power for power in range(23, 0, -2))


@inlined
def log_chances(odds: float, inverse: float, log_odds: float) -> tuple[float, float, float]:
    """``log p``, ``log q`` and ``q``, each to twelve digits however small."""
    least = odds if odds < inverse else inverse
    both = 1.0 / ((2.0 + least) * (1.0 + least))
    z, c = least * (1.0 + least) * both, _ATANH
    r = z * z
    high = ((((c[0] * r + c[1]) * r + c[2]) * r + c[3]) * r + c[4]) * r + c[5]
    log = z * ((((((high * r + c[6]) * r + c[7]) * r + c[8]) * r + c[9]) * r + c[10]) * r + c[11])
    log_p = log_odds - log if odds < inverse else -log
    log_q = -log if odds < inverse else -log - log_odds
    return log_p, log_q, (1.0 if odds < inverse else least) * (2.0 + least) * both


@inner
def _peak(work: np.ndarray, s: float) -> tuple[float, float]:
    """The peak and its curvature, by Newton's method on the log ratio of the opposing pulls."""
    longest, last = 4.0, 0.0
    for _ in range(100):
        t, up, down, bend_up, bend_down = math.exp(s), 0.0, 0.0, 0.0, 0.0
        for d in range(work.shape[1]):
            q = 1.0 / (1.0 + t * work[_LAM, d])
            p = t * work[_LAM, d] * q
            up += work[COUNT, d] * q
            down += work[ALPHA, d] * p
            bend_up += work[COUNT, d] * q * p
            bend_down += work[ALPHA, d] * p * q
        step = math.log(up / down) / (bend_up / up + bend_down / down)
        if not (abs(step) > 0.3 or step * step * (bend_up + bend_down) > 0.5):
            return s + step, bend_up + bend_down
        longest *= 0.5 if step * last < 0 else 1.0
        last = max(-longest, min(step, longest))
        s += last
    return s, bend_up + bend_down


@inner
def _node(work: np.ndarray, s: float) -> float:
    """The log integrand; it leaves its slopes in ``work``."""
    t, inverse, value = math.exp(s), math.exp(-s), 0.0
    alpha, count, log_lam = work[ALPHA], work[COUNT], work[LOG_LAM]
    lam, inverses, log_qs, pulls = work[_LAM], work[_INVERSE], work[_LOG_Q], work[_PULL]
    for d in range(len(alpha)):
        odds = t * lam[d]
        log_p, log_q, q = log_chances(odds, inverse * inverses[d], s + log_lam[d])
        value += count[d] * log_p + alpha[d] * log_q
        log_qs[d], pulls[d] = log_q, (count[d] - alpha[d] * odds) * q
    return value


@inner
def integrate(work: np.ndarray, total: float) -> float:
    """The logarithm of the integral; its slopes go to ``BY_ALPHA`` and ``BY_LOG_LAM``."""
    parts, top, mean = work.shape[1], -np.inf, 0.0
    for d in range(parts):
        top = max(top, work[LOG_LAM, d])
    for d in range(parts):
        work[LOG_LAM, d] -= top
        work[_LAM, d] = lam = exp_negative(work[LOG_LAM, d])
        work[_INVERSE, d], work[BY_ALPHA, d], work[BY_LOG_LAM, d] = 1.0 / lam, 0.0, 0.0
        mean += work[ALPHA, d] * lam
    centre, curvature = _peak(work, math.log(total / mean))
    step, height, mass = min(_STEP / math.sqrt(curvature), _WIDEST), 0.0, 0.0
    for side in (1, -1):
        before = 0.0
        for node in range(side < 0, _MOST_STEPS):
            value = _node(work, centre + side * node * step)
            height = value if node == 0 else height
            weight, beyond = math.exp(value - height), 0.0
            if node == _MOST_STEPS - 1:
                rest = -math.expm1(value - before)
                weight, beyond = weight / rest, step * (1.0 - rest) / rest * (side > 0)
            for d in range(parts):
                work[BY_ALPHA, d] += weight * (work[_LOG_Q, d] - beyond)
                work[BY_LOG_LAM, d] += weight * work[_PULL, d]
            mass, before = mass + weight, value
            if not value > height - DROP:
                break
    for d in range(parts):
        work[BY_ALPHA, d] /= mass
        work[BY_LOG_LAM, d] /= mass
    return height + math.log(step * mass)
