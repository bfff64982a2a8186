"""The mass of an unnormalised density, from draws of it and of a proposal.

See Meng and Wong, "Simulating ratios of normalizing constants via a simple identity".
"""

import math

import numpy as np
from scipy import optimize, special

from ssdmm.inference.diagnostics import effective_size

# A bridge with a larger error than this has too little overlap to be believed.
_BROKEN = 0.5


def importance(away: np.ndarray) -> tuple[float, float]:
    """The log mass and its error from the proposed draws alone. When it fails, it errs low."""
    if not np.isfinite(away).any():
        return -np.inf, np.inf
    weights = np.exp(away - away.max())
    return away.max() + math.log(weights.mean()), weights.std() / weights.mean() / len(away) ** 0.5


def bridge(home: np.ndarray, away: np.ndarray, chains: int) -> tuple[float, float]:
    """The log mass and its error, from log ratios at the density's and at proposed draws."""
    if not np.isfinite(away).any():
        return importance(away)
    odds = math.log(effective_size(home.reshape(chains, -1)) / len(away))

    def terms(guess: float) -> tuple[np.ndarray, np.ndarray]:
        return special.expit(guess - home - odds), special.expit(away + odds - guess)

    def imbalance(guess: float) -> float:
        from_home, from_away = terms(guess)
        return math.exp(odds) * from_home.mean() - from_away.mean()

    finite = np.concatenate([home, away[np.isfinite(away)]])
    guess = optimize.brentq(imbalance, finite.min() - 50, finite.max() + 50, maxiter=500)
    from_home, from_away = terms(guess)
    with np.errstate(all="ignore"):
        variance = (
            from_home.var() / from_home.mean() ** 2 / effective_size(from_home.reshape(chains, -1))
        )
        variance += from_away.var() / from_away.mean() ** 2 / len(away)
    error = math.sqrt(np.nan_to_num(variance, nan=np.inf))
    return guess if error < _BROKEN else min(guess, importance(away)[0]), error
