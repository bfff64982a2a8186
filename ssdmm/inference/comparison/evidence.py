"""The marginal likelihood of a target's values, with its Monte Carlo error."""

import math

import numpy as np
from scipy import special

from ssdmm.inference.diagnostics import effective_size
from ssdmm.inference.fit import Fit
from ssdmm.inference.modes.charts import refit
from ssdmm.inference.modes.optimise import FOR_MODES, Peak, climb
from ssdmm.inference.posterior import Posterior
from ssdmm.inference.samplers.bridge import bridge, importance
from ssdmm.inference.samplers.laplace import evaluate
from ssdmm.inference.settings import Settings
from ssdmm.models.target import Target

type Estimate = tuple[float, float]

_PROPOSALS = 3000


def at_peak(target: Target, peak: Peak) -> float:
    """Laplace's approximation to the log evidence."""
    empty = int((peak.shares.sum(1) < 0.5).sum())  # Swapping these gives no new mode.
    volume = target.size / 2 * math.log(2 * math.pi)
    labellings = _log_labellings(target) - math.lgamma(empty + 1) * target.model.alike.all()
    return peak.log_mass + volume + labellings + target.log_constant


def at_mode(target: Target, position: np.ndarray) -> float:
    """The same, at the mode nearest to a position."""
    return at_peak(target, climb(target.penalised(*FOR_MODES), position))


def nests(target: Target) -> bool:
    """Whether an empty component leaves exactly the model with one component fewer."""
    return bool(target.model.alike.all()) and "membership" not in target.sample.terms


def lower_bound(target: Target, fewer: float) -> float:
    """The log evidence for one given component being empty, from that of one component fewer."""
    concentration = target.model.priors["weights"][0]
    each, others = concentration[0], concentration[1:].sum()
    return fewer + special.betaln(each, others + target.rows) - special.betaln(each, others)


def estimate(
    fit: Fit, fewer: Estimate | None, settings: Settings, rng: np.random.Generator
) -> Estimate:
    """The log evidence and its error, given those of the mixture with one component ``fewer``.

    Spare components make the posterior too irregular for a bridge, but are then often empty,
    which is when the identity of Nobile, "On the posterior distribution of the number of
    components in a finite mixture", is precise.
    """
    target = fit.target
    if fewer is None or not nests(target):
        return _by_bridge(fit, settings, rng)
    floor = lower_bound(target, fewer[0])
    chance, error = _chance_of_empty(fit, settings)
    by_empties = floor - math.log(max(chance, 1e-300)), math.hypot(error, fewer[1])
    if error < 0.2 and settings.method != "laplace":
        return by_empties
    value, bridge_error = _by_bridge(fit, settings, rng)
    # Importance weights that failed their check misjudge their own error.
    trusted = settings.method != "laplace" or fit.diagnostics.converged
    if trusted and chance * target.components > 0.02 and error < bridge_error:
        return by_empties
    return max(value, floor), bridge_error


def _chance_of_empty(fit: Fit, settings: Settings) -> Estimate:
    """The posterior chance that a given component holds no row, and its relative error."""
    posterior, sample = Posterior.at(fit.target.model, fit.positions, 1), fit.target.sample
    logs = np.zeros(posterior.flat["weights"].shape)
    for first in range(0, len(sample), posterior.block):
        rows = sample[first : first + posterior.block]
        shares = posterior.evaluate(rows)[1]
        logs += np.log1p(-np.minimum(shares, 1 - 1e-16)) @ rows.weights
        if logs.max() < -30:
            return 0.0, np.inf
    chances = np.exp(logs).mean(1).reshape(len(fit.positions), -1)
    count = fit.diagnostics.ess if settings.method == "laplace" else effective_size(chances)
    return chances.mean(), chances.std() / chances.mean() / math.sqrt(count)


def _log_labellings(target: Target) -> float:
    kinds = target.model.alike.sum(1)  # Each component of a set of n bears an nth of log(n!).
    return float((special.gammaln(kinds + 1) / kinds).sum())


def _by_bridge(fit: Fit, settings: Settings, rng: np.random.Generator) -> Estimate:
    """Bridge sampling between the draws and a Gaussian for each mode.

    The labelling rule splits the parameter space into ``K!`` regions of equal mass, and the draws
    lie in one. So the bridge integrates that region alone, whether or not labels switched.
    """
    assert fit.atlas is not None
    assert fit.labeller is not None
    # Half of each chain shapes the proposal, and the other half enters the estimate.
    target, proposal, half = fit.target, fit.atlas, fit.positions.shape[1] // 2
    if settings.method != "laplace" or fit.diagnostics.converged:
        proposal = refit(proposal, fit.positions[:, :half].reshape(-1, target.size))
    if settings.method == "laplace":  # Plain importance sampling needs tails to spare.
        proposal = proposal.widened(1 + 2 / math.sqrt(target.size))
    proposed = proposal.normal_draws(_PROPOSALS, rng)

    def log_ratios(positions: np.ndarray) -> np.ndarray:
        heights = evaluate(target, positions, settings)[0]
        return heights - np.logaddexp.reduce(proposal.normal_terms(positions))

    inside = (fit.labeller.orders(proposed) == np.arange(target.components)).all(1)
    away = np.where(inside, log_ratios(proposed), -np.inf)
    if settings.method == "laplace":  # There is no Markov chain to bridge from.
        value, error = importance(away)
    else:
        held = fit.positions[:, half:].reshape(-1, target.size)
        value, error = bridge(log_ratios(held), away, len(fit.positions))
    return value + _log_labellings(target) + target.log_constant, error
