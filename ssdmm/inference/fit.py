"""One fit of one target, by any method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import import_module

import numpy as np

from ssdmm.errors import InputError
from ssdmm.inference import diagnostics as checks
from ssdmm.inference.modes.atlas import Atlas
from ssdmm.inference.modes.charts import FEW_ROWS, LARGE, Charted, align, chart, refit
from ssdmm.inference.modes.optimise import FOR_LIKELIHOOD, FOR_MODES, Peak, climb
from ssdmm.inference.modes.search import Findings, extend, search
from ssdmm.inference.relabel import Labeller
from ssdmm.inference.samplers import laplace
from ssdmm.inference.samplers.runs import Effort
from ssdmm.inference.samplers.strata import sample_apart
from ssdmm.inference.settings import Settings
from ssdmm.models.target import Target

# The most parameters whose whole Hessian is measured. Chains take it only up to the smaller
# number, past which its product costs more than the gradient that it saves, and go by blocks.
MOST_DENSE, _MOST_DENSE_FOR_CHAINS = 2500, 900
_MOST_RUNS = 5
# Gradients that take longer than this many seconds are worth handing to threads.
_SLOW = 3e-4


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


def find(
    target: Target, settings: Settings, rng: np.random.Generator, hints: Sequence[np.ndarray] = ()
) -> Findings:
    """Search for the peaks that ``settings.method`` needs."""
    by_mass = settings.method != "ml"
    steadied = target.penalised(*(FOR_MODES if by_mass else FOR_LIKELIHOOD))
    return search(steadied, settings.restarts, by_mass, settings.search_seconds, rng, hints)


def fit(target: Target, found: Findings, settings: Settings, rng: np.random.Generator) -> Fit:
    """Infer from the peaks that were found, as ``settings.method`` says."""
    if settings.method == "ml":
        result = _maximum_likelihood(target, found)
    else:
        most = MOST_DENSE if settings.method == "laplace" else _MOST_DENSE_FOR_CHAINS
        if settings.method == "laplace" and target.size > most:
            raise InputError(
                f"This model has {target.size} parameters, and method='laplace' takes at most "
                f"{most}. Use fewer columns or components, or method='nuts'."
            )
        cores = settings.cores if target.seconds > _SLOW else 1
        charted = chart(target, found.peaks, target.size <= most, cores)
        if settings.method == "laplace":
            result = _importance(charted, settings, rng)
        else:
            result, charted, found = _chains(charted, found, settings, rng)
        result.stats["lp"] = result.stats["lp"] + target.log_constant
        result.modes = _mode_table(result, found.peaks, charted.peaks, charted.joined)
    if not found.confirmed:
        result.diagnostics = checks.unconfirmed(result.diagnostics)
    return result


def peak_likelihood(target: Target, position: np.ndarray) -> float:
    """The log likelihood at the maximum nearest to a position."""
    return target.log_likelihood(climb(target.penalised(*FOR_LIKELIHOOD), position, 4).position)


def is_degenerate(target: Target, shares: np.ndarray) -> bool:
    """Whether a component's rows hold fewer than two numbers for each of its parameters."""
    family = target.model.family
    numbers = (shares @ target.sample.weights).min() * family.columns
    return numbers < 2 * (family.size + target.model.presence.size) / target.components


def _maximum_likelihood(target: Target, found: Findings) -> Fit:
    # A component on very few rows has any likelihood that the floor allows: not an answer.
    proper = [peak for peak in found.peaks if not is_degenerate(target, peak.shares)]
    rough = (proper or found.peaks)[0]
    best = climb(target.penalised(*FOR_LIKELIHOOD), rough.position, 12, 1e-5, rough.root)
    best, converged = align(target, best, None), best.converged or rough.converged
    verdict = checks.judge_optimum(converged, is_degenerate(target, best.shares))
    result = Fit(target, best.position[None, None], verdict)
    others = [peak for peak in found.peaks if abs(peak.height - best.height) > 0.5]
    result.modes = _mode_table(result, others, [best], [])
    return result


def _importance(charted: Charted, settings: Settings, rng: np.random.Generator) -> Fit:
    atlas = charted.atlas
    positions, heights, pareto_k, ess = laplace.sample(atlas, settings, rng)
    labeller = Labeller(atlas.target, charted.peaks[0].shares)
    verdict = checks.judge_weights(pareto_k, ess)
    stats = {"lp": heights[None]}
    return Fit(atlas.target, labeller(positions)[None], verdict, stats, {}, atlas, labeller)


def _chains(
    charted: Charted, found: Findings, settings: Settings, rng: np.random.Generator
) -> tuple[Fit, Charted, Findings]:
    """Sample; while the checks fail and patience lasts, learn from the draws and start afresh."""
    # nutpie is slow to import, so a sampler loads only when it is used.
    module = {"nuts": "nuts", "gibbs": "gibbs_chains"}[settings.method]
    sample = import_module(f"ssdmm.inference.samplers.{module}").sample
    target, effort, patience = charted.atlas.target, Effort(), settings.patience
    labeller = Labeller(target, charted.peaks[0].shares)
    for runs in range(1, _MOST_RUNS + 1):
        if len(charted.atlas) > 1 and target.size >= LARGE and settings.method == "nuts":
            run = sample_apart(sample, charted.atlas, settings, effort, rng)
        else:
            run = sample(charted.atlas, charted.origins(), settings, effort, rng)
        positions = labeller(run.positions)
        verdict = _judge(target, positions, run.stats)
        result = Fit(target, positions, verdict, run.stats, {}, charted.atlas, labeller)
        # With few draws the checks fail by chance, and another run would not help.
        hopeful = settings.chains * settings.draws >= 1000
        if verdict.converged or not hopeful or runs == _MOST_RUNS:
            break
        patience -= run.seconds if runs > 1 else 0
        harder = _harder(effort, verdict, settings.method, max(patience, 0) / run.seconds)
        if harder is None:
            break
        effort, flat = harder, positions.reshape(-1, target.size)
        if effort.warm_up == 1:
            continue
        if verdict.rhat > checks.MOST_RHAT:
            # The chains may have wandered into modes that the search missed.
            starts, known = flat[np.linspace(0, len(flat) - 1, 16).astype(int)], len(found.peaks)
            found = extend(found, target.penalised(*FOR_MODES), starts)
            if len(found.peaks) > known:
                charted = chart(target, found.peaks, target.size <= _MOST_DENSE_FOR_CHAINS, 1)
                labeller = Labeller(target, charted.peaks[0].shares)
        charted = Charted(refit(charted.atlas, labeller(flat)), charted.peaks, charted.joined)
    return result, charted, found


def _judge(
    target: Target, positions: np.ndarray, stats: dict[str, np.ndarray]
) -> checks.Diagnostics:
    linked = target.model.unpack(positions)
    rhat, ess = checks.mixing([a for part in target.model.used for a in part.identified(linked)])
    smallest = target.rows * np.exp(linked["weights"]).mean((0, 1)).min()
    return checks.judge_chains(
        max(rhat, checks.mixing([stats["lp"]])[0]),
        ess,
        int(np.sum(stats.get("diverging", 0))),
        smallest if smallest < FEW_ROWS else None,
    )


def _harder(effort: Effort, verdict: checks.Diagnostics, method: str, room: float) -> Effort | None:
    """The next run's effort, if it costs at most ``room`` times the last one's."""
    accept, slower = effort.accept, 1.0
    if effort == Effort() and verdict.ess > 4 * checks.LEAST_ESS and not verdict.divergences:
        # Draws that swing from side to side tell the means well and the spreads poorly, which is
        # what R-hat then sees. Slightly shorter steps mend that.
        if method == "nuts" and room >= 1:
            return Effort(0.87)
        return Effort(thin=2) if room >= 2 else None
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


def _mode_table(
    result: Fit, peaks: list[Peak], used: list[Peak], joined: list[Peak]
) -> dict[str, list]:
    """The peaks that the fit used, then the best of the others."""
    target, taken, near = result.target, {p.height for p in used}, {p.height for p in joined}
    others = [peak for peak in peaks if peak.height not in taken][:10]
    share = np.ones(1)
    if result.atlas is not None:
        share = np.exp(result.atlas.log_shares(result.positions.reshape(-1, target.size))).mean(0)
    rows = (np.rint(peak.shares @ target.sample.weights).astype(int) for peak in used + others)
    return {
        "log_likelihood": [target.log_likelihood(peak.position) for peak in used + others],
        "share": share.tolist() + [0.0] * len(others),
        "status": ["used"] * len(used)
        + ["joined" if p.height in near else "left out" for p in others],
        "rows": [tuple(counts.tolist()) for counts in rows],
    }
