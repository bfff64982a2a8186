"""Posterior predictive checks: what the fitted model fails to reproduce in its training rows.

See Gelman, Meng and Stern, "Posterior predictive assessment of model fitness via realized
discrepancies".
"""

from dataclasses import dataclass, replace

import numpy as np

from ssdmm.estimators.density import Density
from ssdmm.estimators.imputation import uncensored
from ssdmm.estimators.table import Table
from ssdmm.inference.posterior import log_mean
from ssdmm.inference.samplers.gibbs import categories
from ssdmm.models.counts import observe
from ssdmm.models.sample import Sample

# So many tables are simulated, from so many of the rows, and so many columns are compared.
_REPLICATES, _MOST_ROWS, _MOST_COLUMNS = 50, 500, 30
# A check fails where the data are this many SDs beyond the simulated tables.
_FAILS = 4.0
_FARTHEST = 0.02  # The share of the rows that counts as the tails.


@dataclass(frozen=True)
class Check:
    """One statistic of the training rows, and its mean and SD over tables from the model."""

    observed: float
    expected: float
    sd: float

    @property
    def passed(self) -> bool:
        """Whether the rows are no further above the model's tables than chance allows."""
        return not self.observed > self.expected + _FAILS * self.sd


def check(density: Density, table: Table) -> dict[str, Check]:
    """Check the correlations within components, the tails, and how zeros gather in rows."""
    rng, posterior = np.random.default_rng(0), density.posterior
    sample = density.reading(table[np.sort(rng.permutation(len(table))[:_MOST_ROWS])])[0]
    sample = uncensored(posterior, sample, rng)
    few = posterior.thinned(8)
    copies = replace(sample[np.tile(np.arange(len(sample)), _REPLICATES)], known=None)
    values, labels = posterior.simulate(copies, rng)
    blank = np.isnan(copies.values)
    blank &= (np.isfinite(values) & ~blank).any(1, keepdims=True)  # A row keeps some part.
    copies = observe(copies, np.where(blank, np.nan, values), rng)
    tables = [(sample, categories(few.memberships(sample, 1).T, rng))]
    tables += [(copies[at], labels[at]) for at in np.arange(len(copies)).reshape(_REPLICATES, -1)]
    seen = np.isfinite(sample.values) if sample.counts is None else sample.counts > 0
    columns = np.argsort(-seen.sum(0), kind="stable")[:_MOST_COLUMNS]
    pairs = np.array([_correlations(density, rows, own, columns) for rows, own in tables])
    found = {}
    if pairs.shape[1] > 1:
        found["correlations"] = np.sqrt(((pairs - pairs[1:].mean(0)) ** 2).mean(1))

    def tail(rows: Sample) -> float:
        scores = few.reduce(replace(rows, known=None), lambda densities, _: log_mean(densities), 1)
        scores = np.sort(scores - posterior.model.family.log_measure(rows.values))
        return np.median(scores) - scores[: 1 + int(_FARTHEST * len(scores))].mean()

    found["tails"] = np.array([tail(rows) for rows, _ in tables])
    if len(posterior.model.presence.parts) > 1:
        found["zeros"] = np.array([np.isneginf(rows.values).sum(1).std() for rows, _ in tables])
    if sample.counts is not None:
        zeros = np.array([np.sum(rows.counts == 0, axis=1) for rows, _ in tables])
        found["zeros"] = (zeros - zeros[1:].mean(0)).std(1)  # About what each total should give.
    return {
        n: Check(float(s[0]), float(s[1:].mean()), float(s[1:].std())) for n, s in found.items()
    }


def _correlations(
    density: Density, rows: Sample, labels: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """The correlations between pairs of columns, about the mean of each row's component."""
    family, residual = density.posterior.model.family, np.zeros(rows.values.shape)
    for k in np.unique(labels):
        residual[labels == k] = family.deviations(rows.values[labels == k])[1]
    # Directions alone are compared, so that a few far rows do not decide it.
    own = residual[:, columns] / (np.abs(residual[:, columns]).mean(0) + 1e-300)
    own /= np.linalg.norm(own, axis=1, keepdims=True) + 1e-300
    own /= np.linalg.norm(own, axis=0) + 1e-300
    return (own.T @ own)[np.triu_indices(len(columns), 1)]
