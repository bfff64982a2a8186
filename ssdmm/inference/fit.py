"""One fit with a fixed number of components, by any method."""

import math
from dataclasses import dataclass, field

import numpy as np

from ssdmm.errors import InputError
from ssdmm.inference import diagnostics as checks
from ssdmm.inference import laplace
from ssdmm.inference.atlas import Atlas, claims
from ssdmm.inference.modes import FEW_ROWS, align, chart, origins, refit
from ssdmm.inference.optimise import Peak, climb
from ssdmm.inference.relabel import Labeller
from ssdmm.inference.runs import Effort
from ssdmm.inference.search import Findings, add_peak, search
from ssdmm.inference.settings import Settings
from ssdmm.models.families.base import Conjugate
from ssdmm.models.priors import WEIGHTS
from ssdmm.models.target import Target

# The most parameters whose full Hessian is measured; beyond, NUTS adapts a diagonal metric.
MOST_DENSE = 2500
# Optimisers' penalties: the weight of the prior, and the variance floor (see Target.penalised).
FOR_MODES, _FOR_LIKELIHOOD = (1.0, 1e-2), (1e-6, 1e-6)
_MOST_RUNS = 5


@dataclass
class Fit:
    """Positions by chain and draw, with aligned labels, and what is known about them."""

    target: Target
    positions: np.ndarray
    diagnostics: checks.Diagnostics
    stats: dict[str, np.ndarray] = field(default_factory=dict)
    modes: dict[str, list] = field(default_factory=dict)
    atlas: Atlas | None = None
    labeller: Labeller | None = None


def fit(target: Target, settings: Settings, rng: np.random.Generator) -> Fit:
    """Search for the modes, then infer as ``settings.method`` says."""
    if settings.method == "ml":
        return _maximum_likelihood(target, settings, rng)
    if settings.method == "laplace" and target.size > MOST_DENSE:
        raise InputError(
            f"This model has {target.size} parameters, and method='laplace' takes at most "
            f"{MOST_DENSE}. Use fewer columns or components, or method='gibbs'."
        )
    steadied = target.penalised(*FOR_MODES)
    found = search(steadied, settings.restarts, True, rng)
    if settings.method == "mode":
        return _point(align(target, found.peaks[0], None), found, target)
    exact_gibbs = settings.method == "gibbs" and isinstance(target.family, Conjugate)
    dense = target.size <= (400 if exact_gibbs else MOST_DENSE)
    atlas, peaks = chart(steadied, found.peaks, dense, settings.cores if _is_big(target) else 1)
    if settings.method == "laplace":
        result = _importance(target, atlas, peaks, settings, rng)
    else:
        result, peaks = _chains(target, atlas, peaks, found, settings, rng)
    result.stats["lp"] = result.stats["lp"] + target.log_constant
    result.modes = _mode_table(target, found, peaks, result)
    return result


def peak_likelihood(target: Target, position: np.ndarray) -> float:
    """The log likelihood at the maximum nearest to a position."""
    peak = climb(target.penalised(*_FOR_LIKELIHOOD), position, rounds=4)
    return log_likelihood(target, peak.position)


def log_likelihood(target: Target, position: np.ndarray) -> float:
    """The log likelihood of the target's values."""
    return target.penalised(0.0, 0.0)(position)[0] + target.family.log_measure(target.values).sum()


def is_degenerate(target: Target, shares: np.ndarray) -> bool:
    """Whether a component's rows hold fewer than two numbers for each of its parameters."""
    return shares.sum(1).min() * target.family.columns < 2 * target.prior_centre.shape[1]


def _is_big(target: Target) -> bool:
    return target.values.size * target.components > 300_000


def _point(peak: Peak, found: Findings, target: Target) -> Fit:
    verdict = checks.judge_optimum(peak.converged, is_degenerate(target, peak.shares))
    result = Fit(target, peak.position[None, None], verdict)
    result.modes = _mode_table(target, found, [peak], result)
    return result


def _maximum_likelihood(target: Target, settings: Settings, rng: np.random.Generator) -> Fit:
    family = target.family
    if isinstance(family, Conjugate):
        log_weights, linked, converged = family.maximum_likelihood(
            target.values, target.components, settings.restarts, int(rng.integers(2**31))
        )
        position = target.join(log_weights, family.pack(linked))
        best = Peak(position, 0.0, 0.0, target.memberships(position), [], converged)
        found = Findings([best], settings.restarts)
    else:
        free = target.penalised(*_FOR_LIKELIHOOD)
        found = search(free, settings.restarts, False, rng)
        # A component on very few rows has any likelihood that the floor allows: not an answer.
        proper = [peak for peak in found.peaks if not is_degenerate(target, peak.shares)]
        rough = (proper or found.peaks)[0]
        best = climb(free, rough.position, 12, 1e-5, rough.roots)
        best.converged |= rough.converged
    return _point(align(target, best, None), found, target)


def _importance(
    target: Target, atlas: Atlas, peaks: list[Peak], settings: Settings, rng: np.random.Generator
) -> Fit:
    positions, heights, pareto_k, ess = laplace.sample(target, atlas, settings, rng)
    labeller = Labeller(target, peaks[0].shares)
    verdict = checks.judge_weights(pareto_k, ess)
    return Fit(
        target, labeller(positions)[None], verdict, {"lp": heights[None]}, {}, atlas, labeller
    )


def _chains(
    target: Target,
    atlas: Atlas,
    peaks: list[Peak],
    found: Findings,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[Fit, list[Peak]]:
    """Sample; while the checks fail and patience lasts, learn from the draws and start afresh."""
    if settings.method == "nuts":
        from ssdmm.inference.nuts import sample
    else:
        from ssdmm.inference.gibbs_chains import sample

    labeller, effort, patience = Labeller(target, peaks[0].shares), Effort(), settings.patience
    laws = {"weights": WEIGHTS, **target.family.variables}
    for runs in range(1, _MOST_RUNS + 1):
        starts = origins(target, atlas, peaks[0], found.peaks)
        run = sample(target, atlas, starts, settings, effort, rng)
        positions = labeller(run.positions)
        series = {name: laws[name].constrain(a) for name, a in target.linked(positions).items()}
        rhat, ess = checks.mixing(list(series.values()))
        smallest = len(target.values) * series["weights"].mean((0, 1)).min()
        verdict = checks.judge_chains(
            max(rhat, checks.mixing([run.stats["lp"]])[0]),
            ess,
            int(np.sum(run.stats.get("diverging", 0))),
            smallest if smallest < FEW_ROWS else None,
        )
        result = Fit(target, positions, verdict, run.stats, {}, atlas, labeller)
        # With few draws the checks fail by chance, and another run would not help.
        hopeful = settings.chains * settings.draws >= 1000
        if verdict.converged or not hopeful or runs == _MOST_RUNS:
            break
        # Time is reckoned from the work done, not the clock, so that a seed fixes the result.
        nanoseconds = target.values.size * target.components + target.size**2 * len(peaks) + 3000
        seconds = run.cost * nanoseconds / 1e9
        patience -= seconds if runs > 1 else 0
        harder = _harder(effort, verdict, settings.method, max(patience, 0) / seconds)
        if harder is None:
            break
        effort, flat = harder, positions.reshape(-1, target.size)
        if atlas.root.shape[1] > 1 and verdict.rhat > checks.MOST_RHAT:
            atlas, peaks = _rechart(target, atlas, peaks, found, flat)
            labeller = Labeller(target, peaks[0].shares)
        atlas = refit(atlas, labeller(flat))
    return result, peaks


def _harder(effort: Effort, verdict: checks.Diagnostics, method: str, room: float) -> Effort | None:
    """The next run's effort, if it costs at most ``room`` times the last one's."""
    accept, slower = effort.accept, 1.0
    if method == "nuts" and verdict.divergences:
        accept, slower = 1 - (1 - accept) / 4, 2.0
    # Aim for twice the ESS that is needed, since R-hat is noisy below that.
    wanted = min(4.0, 2 * checks.LEAST_ESS / max(verdict.ess, 1))
    if verdict.rhat > checks.MOST_RHAT:
        wanted = max(wanted, 2.0)
    thin = min(math.ceil(effort.thin * wanted), int(effort.thin * room / slower))
    # The first rerun also gains from its better charts. Later ones gain only by their length.
    hope = verdict.ess * thin / effort.thin * (1 if effort.warm_up > 1 else 20)
    return Effort(accept, thin, 2) if hope >= checks.LEAST_ESS else None


def _rechart(
    target: Target,
    atlas: Atlas,
    peaks: list[Peak],
    found: Findings,
    flat: np.ndarray,
) -> tuple[Atlas, list[Peak]]:
    """Climb from the chains' draws, which may have wandered into modes that the search missed."""
    steadied = target.penalised(*FOR_MODES)
    starts = flat[np.linspace(0, len(flat) - 1, 16).astype(int)]
    found.climbs += len(starts)
    if not sum(add_peak(found.peaks, climb(steadied, start)) for start in starts):
        return atlas, peaks
    found.peaks.sort(key=lambda peak: -peak.log_mass)
    return chart(steadied, found.peaks, True, 1)


def _mode_table(target: Target, found: Findings, used: list[Peak], result: Fit) -> dict[str, list]:
    """The peaks that the fit used, then the best of the others."""
    others = [peak for peak in found.peaks if all(abs(peak.height - u.height) > 1e-9 for u in used)]
    if result.atlas is None:
        others = [peak for peak in others if abs(peak.height - used[0].height) > 0.5]
    listed, share = [*used, *others[:10]], np.zeros(len(used) + len(others[:10]))
    share[0] = 1.0
    if result.atlas is not None and len(used) > 1:
        draws = result.positions.reshape(-1, target.size)
        share[: len(used)] = np.exp([claims(result.atlas, draw)[0] for draw in draws]).mean(0)
    return {
        "log_likelihood": [log_likelihood(target, peak.position) for peak in listed],
        "share": share.tolist(),
        "status": ["used"] * len(used)
        + ["joined" if peak.joined else "left out" for peak in others[:10]],
        "rows": [tuple(np.rint(peak.shares.sum(1)).astype(int).tolist()) for peak in listed],
    }
