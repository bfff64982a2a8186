"""Whether a fit can be trusted, and what to try where it cannot."""

from dataclasses import dataclass, replace

import numpy as np

# The bounds of Vehtari et al., "Rank-normalization, folding, and localization", and of PSIS.
MOST_RHAT, LEAST_ESS, MOST_PARETO_K = 1.01, 400, 0.7
_MOST_SERIES = 500


@dataclass(frozen=True)
class Diagnostics:
    """The verdict on a fit. A figure that does not apply to its method is NaN.

    Attributes:
        converged: Whether every check passed.
        message: The verdict in words, with what to try after a failure.
        rhat: The largest rank-normalised R-hat, over all parameters and the log posterior.
        ess: The smallest bulk effective sample size; for ``laplace``, that of the weights.
        divergences: Divergent transitions of NUTS after warm-up.
        pareto_k: The tail shape of the importance weights of ``laplace``.
    """

    converged: bool
    message: str
    rhat: float = np.nan
    ess: float = np.nan
    divergences: int = 0
    pareto_k: float = np.nan


def effective_size(series: np.ndarray) -> float:
    """The ESS for the mean of one ``(chain, draw)`` array, from one to its size."""
    from arviz_stats.base import array_stats

    return float(np.clip(np.nan_to_num(array_stats.ess(series, method="mean")), 1, series.size))


def mixing(series: list[np.ndarray]) -> tuple[float, float]:
    """The largest R-hat and the smallest bulk ESS over arrays of ``(chain, draw, ...)``.

    A quantity that never varies, such as the weight of a lone component, counts neither way.
    """
    from arviz_stats.base import array_stats

    table = np.concatenate([array.reshape(*array.shape[:2], -1) for array in series], axis=-1)
    table = table[..., np.ptp(table, axis=(0, 1)) > 0]
    chains, draws, count = table.shape
    if draws < 8 or not count:
        return np.inf, 0.0
    if count > _MOST_SERIES:
        # Ranking is slow, so only the quantities whose batch means vary most are ranked.
        batches = table[:, : draws // 8 * 8].reshape(chains * 8, -1, count).mean(1)
        table = table[..., np.argsort(-batches.var(0) / table.var((0, 1)))[:_MOST_SERIES]]
    table = np.ascontiguousarray(np.moveaxis(table, -1, 0))
    # A lone chain is compared between its halves.
    halves = table if chains > 1 else table[..., : draws // 2 * 2].reshape(len(table), 2, -1)
    with np.errstate(all="ignore"):
        rhat, ess = array_stats.rhat(halves), array_stats.ess(table)
    return float(np.nan_to_num(rhat, nan=np.inf).max()), float(np.nan_to_num(ess).min())


def judge_chains(rhat: float, ess: float, divergences: int, few: float | None) -> Diagnostics:
    """The verdict on a sampler; ``few`` is the size of a component that holds few rows."""
    figures = f"R-hat {rhat:.3f}, smallest bulk ESS {ess:.0f}, {divergences} divergences"
    if rhat <= MOST_RHAT and ess >= LEAST_ESS and not divergences:
        return Diagnostics(True, f"Converged: {figures}.", rhat, ess)
    advice = []
    if few is not None:
        advice.append(f"fewer components, since one holds only about {few:.0f} row(s)")
    if rhat > 1.1 and few is None:
        advice.append("fewer components or a larger n_init, as the chains sit in different modes")
    if rhat > MOST_RHAT or ess < LEAST_ESS:
        advice.append("more draws")
    advice.append("patience=120, which allows longer runs with smaller steps")
    if divergences:
        advice.append("tighter priors")
    message = (
        f"Not converged: {figures} (wanted: at most {MOST_RHAT}, at least {LEAST_ESS}, none). "
        f"Try {'; or '.join(advice)}."
    )
    return Diagnostics(False, message, rhat, ess, divergences)


def judge_weights(pareto_k: float, ess: float) -> Diagnostics:
    """The verdict on importance sampling."""
    figures = f"Pareto k {pareto_k:.2f}, {ess:.0f} effective draws"
    good = bool(pareto_k <= MOST_PARETO_K and ess >= 100)
    message = f"Converged: {figures}."
    if not good:
        message = (
            f"Not converged: {figures} (wanted: at most {MOST_PARETO_K}, at least 100). The "
            "posterior is far from normal; try method='nuts', or more draws if k is low."
        )
    return Diagnostics(good, message, ess=ess, pareto_k=pareto_k)


def judge_optimum(converged: bool, degenerate: bool) -> Diagnostics:
    """The verdict on maximum likelihood."""
    if degenerate:
        return Diagnostics(
            False,
            "Not converged: a component holds too few rows for its likelihood to have a sound "
            "maximum. Try fewer components, or a Bayesian method.",
        )
    if not converged:
        return Diagnostics(
            False,
            "Not converged: the likelihood was still rising when the optimiser stopped. Try "
            "fewer components, a simpler family or a Bayesian method.",
        )
    return Diagnostics(True, "Converged: the likelihood is at a maximum.")


def unconfirmed(verdict: Diagnostics) -> Diagnostics:
    """The verdict on a fit whose best mode was found from one start only."""
    doubt = (
        "the search did not find its best mode again from an independent start, so another seed "
        "may give other clusters. Try fewer components, or patience=120 for a longer search."
    )
    message = f"Not converged: {doubt}" if verdict.converged else f"{verdict.message} Also, {doubt}"
    return replace(verdict, converged=False, message=message)
