"""The posterior over the number of components, beside other criteria."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from ssdmm.inference import evidence
from ssdmm.inference.fit import Fit, fit, is_degenerate, log_likelihood, peak_likelihood
from ssdmm.inference.posterior import Posterior
from ssdmm.inference.settings import Settings
from ssdmm.models.target import Target
from ssdmm.progress import progress_bar

type Row = dict[str, float]

# LOO costs about a millisecond a row, so past this many rows its column is left empty.
_MOST_LOO_ROWS = 20_000
_CHAINS, _FEWEST_DRAWS = ("nuts", "gibbs"), 250
# This many nats below the best, a number of components has under 1% of its probability.
_BEATEN = 5.0
_COLUMNS = ("log_evidence", "mc_error", "elpd_loo", "elpd_loo_se", "high_pareto_k", "bic", "mml")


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
    brief = replace(settings, patience=0.0, progress=False)
    if settings.method in _CHAINS:
        # Fits with spare components are slow, and ranking needs fewer draws than reporting does.
        brief = replace(brief, draws=max(settings.draws // 4, _FEWEST_DRAWS))
    rows: list[Row] = []
    for components in progress_bar(range(1, most + 1), "Components", show=settings.progress):
        target = target_for(components)
        if settings.method == "ml":
            result = fit(target, brief, rng)
            row = _by_likelihood(result)
        else:
            result, row = _by_evidence(target, rows, brief, rng)
        if all(row["score"] > other["score"] for other in rows):
            best = result
        rows.append(row)
    if settings.method in _CHAINS or (best.atlas is None and settings.method != "ml"):
        best = fit(best.target, settings, rng)

    # So far the figures are for the mapped rows; the Jacobian makes them the user's rows'.
    units = {"log_evidence": 1, "elpd_loo": 1, "bic": -2, "mml": -1}
    table = {"probability": special.softmax([row["score"] for row in rows]).tolist()}
    for name in (name for name in _COLUMNS if any(name in row for row in rows)):
        shift = units.get(name, 0) * jacobian.sum()
        table[name] = [float(row.get(name, np.nan) + shift) for row in rows]
    return best, table


def _criteria(target: Target, position: np.ndarray, likelihood: float) -> Row:
    """BIC, Laplace's evidence, and Wallace and Freeman's message length, which follows from it."""
    rough = evidence.at_mode(target, position)
    return {
        "bic": target.size * math.log(len(target.values)) - 2 * likelihood,
        "mml": target.size / 2 * (1 + math.log(2 * math.pi / 12)) - rough,
        "at_mode": rough,
    }


def _by_likelihood(result: Fit) -> Row:
    target, position = result.target, result.positions[0, 0]
    row = _criteria(target, position, log_likelihood(target, position))
    unsound = target.components > 1 and is_degenerate(target, target.memberships(position))
    return row | {"score": -np.inf if unsound else -row["bic"] / 2}


def _by_evidence(
    target: Target, before: list[Row], settings: Settings, rng: np.random.Generator
) -> tuple[Fit, Row]:
    scores = [row["score"] for row in before]
    if len(scores) > 2 and max(scores[-2:]) < max(scores):
        # Past the peak the mode alone is searched, in case the evidence rises again.
        result = fit(target, replace(settings, method="mode"), rng)
        position = result.positions[0, 0]
        row = _criteria(target, position, peak_likelihood(target, position))
        rough = max(row["at_mode"], evidence.lower_bound(target, scores[-1]))
        if rough < max(scores) - _BEATEN:
            return result, row | {"score": rough, "log_evidence": rough}

    result = fit(target, settings, rng)
    assert result.atlas is not None
    position = result.atlas.centre[0]
    row = _criteria(target, position, peak_likelihood(target, position))
    fewer = (scores[-1], before[-1].get("mc_error", np.nan)) if before else None
    row["log_evidence"], row["mc_error"] = evidence.estimate(result, fewer, settings, rng)
    return result, row | {"score": row["log_evidence"]} | _left_out(result, settings)


def _left_out(result: Fit, settings: Settings) -> Row:
    from ssdmm.inference.loo import FEWEST_DRAWS, loo

    target, rows, draws = result.target, len(result.target.values), result.positions[..., 0].size
    if rows > _MOST_LOO_ROWS or draws < FEWEST_DRAWS:
        return {}
    # Two thousand draws are enough to rank the fits.
    posterior = Posterior(target, target.linked(result.positions[:, :: 1 + draws // 2001]))
    found = loo(posterior, np.zeros(rows), np.arange(rows), settings.cores)
    high = int((found.pareto_k > found.good_k).sum())
    return {"elpd_loo": found.elpd, "elpd_loo_se": found.se, "high_pareto_k": high}
