"""What only held-out rows can tell about a fit: how strange new rows are, and a map's optimism."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from ssdmm.estimators.density import Density, Recipe
from ssdmm.estimators.table import Table
from ssdmm.inference.modes.optimise import FOR_MODES
from ssdmm.inference.posterior import log_mean
from ssdmm.inference.settings import computing
from ssdmm.models.counts import read_to
from ssdmm.models.sample import Sample, Terms

# The 99th percentile of this many rows is known to a tenth of its tail; more add only time.
_MOST_ROWS = 10_000
# Simulated rows that set the scale of a pattern of blanks, and the quantiles that they match.
_SIMULATED, _QUANTILES = 256, (0.03, 0.5)
_CELLS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class Novelty:
    """Fits to folds of the training rows, each with the sorted scores of the rows it never saw.

    A new row is ranked among each fold's rows by that fold's fit, so the two are alike in every
    way (Vovk, "Cross-conformal predictors").
    """

    folds: list[Density]
    scores: list[np.ndarray]

    @classmethod
    def fit(cls, recipe: Recipe, density: Density, table: Table) -> Self:
        """Refit the density to five folds of its training rows."""
        folds, scores = [], []
        with computing():
            for train, test in _folds(table, 5):
                embedding = density.reading.embedding
                if recipe.embed != "minmax":
                    embedding = recipe.embedding(table[train])
                folds.append(recipe.refit(density, embedding, table[train], FOR_MODES))
                scores.append(np.sort(_typicality(folds[-1], table[test], 1)))
        return cls(folds, scores)

    def __call__(self, table: Table, cores: int) -> np.ndarray:
        """The share of held-out rows that are more typical than each row."""
        pairs = zip(self.folds, self.scores, strict=True)
        ranks = sum(
            np.searchsorted(usual, _typicality(fold, table, cores), "right")
            for fold, usual in pairs
        )
        return 1 - np.asarray(ranks) / sum(map(len, self.scores))


def optimism(recipe: Recipe, density: Density, table: Table) -> float:
    """How much a row's log density gains, on average, from having helped to shape the map.

    Ten folds are scored twice: under the map of all rows, and under that of the other folds.
    """
    if density.reading.embedding.is_closure or recipe.embed == "minmax":
        return 0.0
    gains = []
    with computing():
        for train, test in _folds(table, 10):
            maps = density.reading.embedding, recipe.embedding(table[train])
            fits = (recipe.refit(density, each, table[train], FOR_MODES) for each in maps)
            gains.append(np.subtract(*(fit.scores(table[test], 1) for fit in fits)))
    return max(0.0, float(np.concatenate(gains).mean()))


def _folds(table: Table, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Training and test rows that divide no patient, from a fixed sample of a large table."""
    rng = np.random.default_rng(0)
    rows = np.sort(rng.permutation(len(table))[:_MOST_ROWS])
    units = rows if table.units is None or len(set(table.units[rows])) < 3 else table.units[rows]
    codes = np.unique(units, return_inverse=True)[1]
    fold = rng.permutation(codes.max() + 1)[codes] % count
    for number in np.unique(fold):
        yield rows[fold != number], rows[fold == number]


def _typicality(density: Density, table: Table, cores: int) -> np.ndarray:
    """Each row's log density, on a scale that is the same for every total and set of blanks."""
    sample = density.reading(replace(table, known=None))[0]
    new = [terms.levels < 0 for terms in sample.terms.values()]
    flags = np.hstack([np.isnan(sample.values), *new])
    if sample.counts is None:
        low, middle = _scales(density, flags, None, cores).T
    else:  # The scale is measured at totals that double, and is about linear between them.
        doublings, both = np.log2(np.nansum(sample.counts, axis=1)), np.zeros((len(flags), 2))
        for level in np.union1d(np.floor(doublings), np.ceil(doublings)):
            near = (weight := 1 - np.abs(doublings - level)) > 0
            both[near] += weight[near, None] * _scales(density, flags[near], 2**level, cores)
        low, middle = both.T
    return (_allowing_for_limits(density, sample, cores) - middle) / np.maximum(middle - low, 1e-3)


def _scales(density: Density, flags: np.ndarray, total: float | None, cores: int) -> np.ndarray:
    """Two quantiles of the log density of rows with these blanks, new groups and total count."""
    kinds, kind = flags[:1], np.zeros(len(flags), int)
    if flags.any():
        kinds, kind = np.unique(flags, axis=0, return_inverse=True)
    columns, scales = density.posterior.model.family.columns, np.empty((len(kinds), 2))
    for groups in np.unique(kinds[:, columns:], axis=0):
        same = np.flatnonzero((kinds[:, columns:] == groups).all(1))
        simulated = _simulated(density, groups)
        for some in np.array_split(same, 1 + len(same) * simulated.values.size // _CELLS_AT_ONCE):
            rows = simulated[np.tile(np.arange(_SIMULATED), len(some))]
            rows.values[np.repeat(kinds[some, :columns], _SIMULATED, axis=0)] = np.nan
            seen, scores = np.isfinite(rows.values).any(1), np.full(len(rows), np.nan)
            rows = (
                rows[seen]
                if total is None
                else read_to(rows[seen], total, np.random.default_rng(0))
            )
            scores[seen] = _log_density(density, rows, cores)
            scales[some] = np.nanquantile(scores.reshape(len(some), -1), _QUANTILES, axis=1).T
    return scales[kind.ravel()]


def _allowing_for_limits(density: Density, sample: Sample, cores: int) -> np.ndarray:
    """The log density of the measured parts, plus what the non-detects are expected to add to it.

    That is taken beyond what such parts usually add, as if they were normal and equally far in
    their tails. Their log chance would count against every row that has one, however common.
    """
    scores = _log_density(density, replace(sample, limits=None), cores)
    if (censored := sample.below.any(1)).any():
        count = sample.below[censored].sum(1)
        chances = _log_density(density, sample[censored], cores) - scores[censored]
        z = special.ndtri_exp(np.minimum(chances / count, -1e-12))
        scores[censored] += count * z / (np.sqrt(2 * np.pi) * special.erfcx(-z / np.sqrt(2)))
    return scores


def _simulated(density: Density, new: np.ndarray) -> Sample:
    """Rows at the mean covariates, in a known or a ``new`` group of each grouping."""
    rows, terms, first = density.reading.average(_SIMULATED), {}, 0
    for name, (columns, levels) in rows.terms.items():
        own, first = new[first : first + levels.shape[1]], first + levels.shape[1]
        terms[name] = Terms(columns, levels * own)
    rows = replace(rows, terms=terms)
    return replace(rows, values=density.posterior.simulate(rows, np.random.default_rng(0))[0])


def _log_density(density: Density, sample: Sample, cores: int) -> np.ndarray:
    # The density is taken of the logarithms. That of shares soars near the simplex's edge,
    # where it would make the strangest rows look the most usual.
    posterior = density.posterior
    scores = posterior.reduce(sample, lambda densities, _: log_mean(densities), cores)
    return scores - posterior.model.family.log_measure(sample.values)
