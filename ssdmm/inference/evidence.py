"""The marginal likelihood of a fitted mixture, by bridge sampling."""

import math

import numpy as np
from arviz_stats.base import array_stats
from scipy import optimize, special

from ssdmm.inference.fit import Fit
from ssdmm.inference.laplace import evaluate
from ssdmm.inference.modes import refit
from ssdmm.inference.settings import Settings
from ssdmm.models.target import Target

_PROPOSALS = 3000


def log_evidence(
    target: Target, fit: Fit, settings: Settings, rng: np.random.Generator
) -> tuple[float, float]:
    """The log marginal likelihood of the target's values, and its Monte Carlo error.

    The labelling rule splits the parameter space into ``K!`` regions of equal mass, and the draws
    lie in one. So the bridge integrates that region alone, whether or not labels switched.
    """
    assert fit.atlas is not None
    assert fit.labeller is not None
    # Half of each chain shapes the proposal, and the other half enters the estimate.
    half = fit.positions.shape[1] // 2
    held = fit.positions[:, half:]
    proposal = fit.atlas
    if settings.method != "laplace" or fit.diagnostics.converged:
        proposal = refit(proposal, fit.positions[:, :half].reshape(-1, target.size))
    proposed = proposal.normal_draws(_PROPOSALS, rng)

    def log_ratios(positions: np.ndarray) -> np.ndarray:
        heights = evaluate(target, positions, settings)[0]
        return heights - np.logaddexp.reduce(proposal.normal_terms(positions))

    inside = (fit.labeller.orders(proposed) == np.arange(target.components)).all(1)
    away = np.where(inside, log_ratios(proposed), -np.inf)
    if settings.method == "laplace":
        # Resampled draws are no Markov chain, so this is plain importance sampling.
        weights = np.exp(away - away.max())
        estimate = away.max() + math.log(weights.mean())
        error = weights.std() / weights.mean() / math.sqrt(len(weights))
    else:
        estimate, error = _bridge(log_ratios(held.reshape(-1, target.size)), away, len(held))
    labelings = math.lgamma(target.components + 1) if target.exchangeable else 0.0
    return estimate + labelings + target.log_constant, error


def _bridge(home: np.ndarray, away: np.ndarray, chains: int) -> tuple[float, float]:
    """Meng and Wong's optimal bridge, from log ratios at posterior and at proposed draws."""

    def effective(series: np.ndarray) -> float:
        ess = array_stats.ess(series.reshape(chains, -1), method="mean")
        return float(np.clip(np.nan_to_num(ess, nan=1.0), 1, series.size))

    odds = math.log(effective(home) / len(away))

    def terms(estimate: float) -> tuple[np.ndarray, np.ndarray]:
        return special.expit(estimate - home - odds), special.expit(away + odds - estimate)

    def imbalance(estimate: float) -> float:
        from_home, from_away = terms(estimate)
        return math.exp(odds) * from_home.mean() - from_away.mean()

    finite = np.concatenate([home, away[np.isfinite(away)]])
    estimate = optimize.brentq(imbalance, finite.min() - 50, finite.max() + 50, maxiter=500)
    from_home, from_away = terms(estimate)
    with np.errstate(all="ignore"):
        variance = from_home.var() / from_home.mean() ** 2 / effective(from_home)
        variance += from_away.var() / from_away.mean() ** 2 / len(away)
    return estimate, math.sqrt(np.nan_to_num(variance, nan=np.inf))
