"""The probability of counts whose shares are scaled Dirichlet, in PyTensor: its definition."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.ops import wrap_py
from pytensor.gradient import disconnected_grad
from scipy import special

# Nodes reach this many nats below the integrand's peak; so many give about eight digits.
_DROP, _NODES = 25.0, 64
_HALVINGS, _FARTHEST = 40, 1e5


def log_probability(counts: Any, alpha: Any, log_lam: Any) -> Any:
    """By row and component, given each row's total; a part not counted has zeros in both.

    Independent negative binomials with the odds ``t * lam`` give these counts with a chance whose
    integral over ``log t``, times the total, is the multinomial's mean over the shares.
    """
    counts, alpha, log_lam = pt.broadcast_arrays(counts, alpha, log_lam)
    depths, log_widths = _place(*map(disconnected_grad, (counts, alpha, log_lam)))
    log_odds, safe = depths[..., None] + log_lam, pt.where(alpha > 0, alpha, 1.0)
    integrand = -(counts * pt.softplus(-log_odds) + alpha * pt.softplus(log_odds)).sum(-1)
    ways = pt.gammaln(safe + counts) - pt.gammaln(safe) - pt.gammaln(counts + 1)
    return pt.log(counts.sum(-1)) + ways.sum(-1) + pt.logsumexp(integrand + log_widths, axis=0)


@wrap_py([pt.dtensor3] * 3, [pt.dtensor3] * 2)
def _place(counts: np.ndarray, alpha: np.ndarray, log_lam: np.ndarray) -> tuple[np.ndarray, ...]:
    """The trapezoidal rule under a sinh map about the peak: nodes and log widths, nodes first."""

    def value(s: np.ndarray) -> np.ndarray:
        x = s[..., None] + log_lam
        return (counts * special.log_expit(x) + alpha * special.log_expit(-x)).sum(-1)

    def slope(s: np.ndarray) -> np.ndarray:
        x = s[..., None] + log_lam
        return (counts * special.expit(-x) - alpha * special.expit(x)).sum(-1)

    def root(falling: Any) -> np.ndarray:
        at, step = np.zeros(counts.shape[:-1]), np.arcsinh(_FARTHEST)
        for halving in range(1, _HALVINGS):
            at += np.sign(falling(np.sinh(at))) * step / 2**halving
        return np.sinh(at)

    peak = root(slope)
    floor = value(peak) - _DROP
    left, right = (
        root(lambda x, side=side: np.where(x > 0, value(peak + side * x) - floor, 1.0))
        for side in (-1, 1)
    )
    scale = np.minimum(np.minimum(left, right), 3.0)
    z, step = np.linspace(
        -np.arcsinh(left / scale), np.arcsinh(right / scale), _NODES, retstep=True
    )
    return peak + scale * np.sinh(z), np.log(scale * step * np.cosh(z))
