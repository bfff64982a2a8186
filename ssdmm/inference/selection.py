"""The posterior over the number of components, beside other criteria."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from ssdmm.inference.fit import Fit, fit, is_degenerate, log_likelihood, peak_likelihood
from ssdmm.inference.posterior import Posterior
from ssdmm.inference.settings import Settings
from ssdmm.models.target import Target
from ssdmm.progress import progress_bar

# LOO costs about a millisecond a row, so past this many rows its column is left empty.
_MOST_LOO_ROWS = 20_000
_CHAINS, _FEWEST_DRAWS = ("nuts", "gibbs"), 250


def select(
    target_for: Callable[[int], Target],
    most: int,
    jacobian: np.ndarray,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[Fit, dict[str, list]]:
    """Fit 1 to ``most`` components; return the most probable fit and the table's columns.

    Maximum likelihood has no marginal likelihood, so there BIC stands in for it.
    """
    rows, best = [], None
    quiet, chains = replace(settings, persist=False, progress=False), settings.method in _CHAINS
    if chains:
        # Fits with spare components are slow, and ranking needs fewer draws than reporting does.
        quiet = replace(quiet, draws=max(settings.draws // 4, _FEWEST_DRAWS))
    for components in progress_bar(range(1, most + 1), "Components", show=settings.progress):
        target = target_for(components)
        result = fit(target, quiet, rng)
        row = _criteria(target, result, jacobian, quiet, rng)
        row["score"] = row.get("log_evidence", -row["bic"] / 2)
        shares = target.memberships(result.positions[0, 0])
        if settings.method == "ml" and components > 1 and is_degenerate(target, shares):
            row["score"] = -np.inf
        if best is None or row["score"] > max(other["score"] for other in rows):
            best = target, result
        rows.append(row)
    assert best is not None
    target, result = best
    if chains:
        result = fit(target, settings, rng)
    table = {name: [row[name] for row in rows] for name in rows[0]}
    return result, {"probability": special.softmax(table.pop("score")).tolist()} | table


def _criteria(
    target: Target, result: Fit, jacobian: np.ndarray, settings: Settings, rng: np.random.Generator
) -> dict[str, float]:
    rows, row = len(target.values), {}
    if result.atlas is None:
        position = result.positions[0, 0]
        likelihood = log_likelihood(target, position)
    else:
        from ssdmm.inference.evidence import log_evidence
        from ssdmm.inference.loo import loo

        evidence, row["mc_error"] = log_evidence(target, result, settings, rng)
        row = {"log_evidence": evidence + jacobian.sum()} | row
        row |= dict.fromkeys(("elpd_loo", "elpd_loo_se", "high_pareto_k"), np.nan)
        if rows <= _MOST_LOO_ROWS and result.positions[..., 0].size >= 50:
            # Two thousand draws are enough to rank the fits.
            thinned = result.positions[:, :: 1 + result.positions[..., 0].size // 2001]
            posterior = Posterior(target, target.linked(thinned))
            left_out = loo(posterior, jacobian, np.arange(rows), settings.cores)
            row["elpd_loo"], row["elpd_loo_se"] = left_out.elpd, left_out.se
            row["high_pareto_k"] = int((left_out.pareto_k > left_out.good_k).sum())
        position = result.atlas.centre[0]
        likelihood = peak_likelihood(target, position)
    likelihood += jacobian.sum()
    row["bic"] = target.size * np.log(rows) - 2 * likelihood
    row["mml"] = _message_length(target, position, likelihood)
    if settings.method in _CHAINS:
        return row | {"rhat": result.diagnostics.rhat}
    return row | {"converged": result.diagnostics.converged}


def _message_length(target: Target, position: np.ndarray, likelihood: float) -> float:
    """Figueiredo and Jain's minimum message length, in nats."""
    rows, each = len(target.values), target.prior_centre.shape[1]
    # Their formula rewards a component of under 12 rows; here it costs as much as one of 12.
    counts = np.maximum(rows * np.exp(target.split(position)[0]), 12)
    stating = each * np.log(counts / 12).sum() + target.components * (np.log(rows / 12) + each + 1)
    return float(stating / 2 - likelihood)
