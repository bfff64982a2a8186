"""The posterior over the number of components, beside other criteria."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from ssdmm.inference.comparison import evidence
from ssdmm.inference.fit import Fit, find, fit, is_degenerate, peak_likelihood
from ssdmm.inference.modes.search import Findings, searched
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
# The winner's search runs again in full; this is enough to rank.
_SEARCH_SECONDS = 0.3
_COLUMNS = ("log_evidence", "mc_error", "elpd_loo", "elpd_loo_se", "high_pareto_k", "bic", "mml")


def select(
    target_for: Callable[[int], Target],
    most: int,
    hints: dict[int, list[np.ndarray]],
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[Fit, dict[str, list]]:
    """Fit 1 to ``most`` components; return the most probable fit and the table's columns.

    Maximum likelihood has no marginal likelihood, so there BIC stands in for it.
    """
    brief = replace(settings, patience=0.0, progress=False)
    brief = replace(brief, search_seconds=min(settings.search_seconds, _SEARCH_SECONDS))
    if settings.method in _CHAINS:
        # Fits with spare components are slow, and ranking needs fewer draws than reporting does.
        brief = replace(brief, draws=max(settings.draws // 4, _FEWEST_DRAWS), depth=6)
    rows: list[Row] = []
    for components in progress_bar(range(1, most + 1), "Components", show=settings.progress):
        target = target_for(components)
        found = find(target, brief, rng, hints.get(components, ()))
        if settings.method == "ml":
            row = _by_likelihood(fit(target, found, brief, rng))
        else:
            row = _by_evidence(target, found, rows, brief, rng)
        if all(row["score"] > other["score"] for other in rows):
            best, labels = target, found.peaks[0].shares.argmax(0)[searched(len(target.sample))]
        rows.append(row)
    table = {"probability": special.softmax([row["score"] for row in rows]).tolist()}
    for name in (name for name in _COLUMNS if any(name in row for row in rows)):
        table[name] = [float(row.get(name, np.nan)) for row in rows]
    return fit(best, find(best, settings, rng, [labels]), settings, rng), table


def _criteria(target: Target, position: np.ndarray, likelihood: float) -> Row:
    """BIC, Laplace's evidence, and Wallace and Freeman's message length, which follows from it."""
    rough = evidence.at_mode(target, position)
    return {
        "bic": target.size * math.log(target.rows) - 2 * likelihood,
        "mml": target.size / 2 * (1 + math.log(2 * math.pi / 12)) - rough,
        "at_mode": rough,
    }


def _by_likelihood(result: Fit) -> Row:
    target, position = result.target, result.positions[0, 0]
    row = _criteria(target, position, target.log_likelihood(position))
    unsound = target.components > 1 and is_degenerate(target, target.memberships(position))
    return row | {"score": -np.inf if unsound else -row["bic"] / 2}


def _by_evidence(
    target: Target, found: Findings, before: list[Row], settings: Settings, rng: np.random.Generator
) -> Row:
    scores, position = [row["score"] for row in before], found.peaks[0].position
    row = _criteria(target, position, peak_likelihood(target, position))
    if len(scores) > 1 and scores[-1] < scores[-2]:
        # Past the peak the evidence falls about evenly, unless the mode shows that it rises again.
        floor = evidence.lower_bound(target, scores[-1]) if evidence.nests(target) else -np.inf
        rough = max(row["at_mode"], floor, 2 * scores[-1] - scores[-2])
        if rough < max(scores) - _BEATEN:
            return row | {"score": rough, "log_evidence": rough}
    result = fit(target, found, settings, rng)
    fewer = (scores[-1], before[-1].get("mc_error", np.nan)) if before else None
    row["log_evidence"], row["mc_error"] = evidence.estimate(result, fewer, settings, rng)
    return row | {"score": row["log_evidence"]} | _left_out(result, settings)


def _left_out(result: Fit, settings: Settings) -> Row:
    from ssdmm.inference.comparison.loo import FEWEST_DRAWS, loo

    target, rows, draws = result.target, len(result.target.sample), result.positions[..., 0].size
    if rows > _MOST_LOO_ROWS or draws < FEWEST_DRAWS:
        return {}
    # Two thousand draws are enough to rank the fits.
    posterior = Posterior.at(target.model, result.positions[:, :: 1 + draws // 2001], target.rows)
    found = loo(posterior, target.sample, np.zeros(rows), np.arange(rows), settings.cores)
    high = int((found.pareto_k > found.good_k).sum())
    return {"elpd_loo": found.elpd, "elpd_loo_se": found.se, "high_pareto_k": high}
