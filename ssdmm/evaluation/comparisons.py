"""Paired tests between models that were scored on the same rows."""

import itertools
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ssdmm.evaluation import statistics
from ssdmm.evaluation.records import FoldFit

if TYPE_CHECKING:
    from ssdmm.evaluation.results import Results

_MERIT = ["difference", "t", "p"]
_AUC = ["auc_difference", "auc_lower", "auc_upper", "auc_p"]


def compare(results: "Results") -> pd.DataFrame:
    """Return the table of ``Results.compare``."""
    by_fold = {
        model: {(fit.repeat, fit.fold): fit for fit in results.finished(model)}
        for model in results.models
    }
    rows = []
    for a, b in itertools.combinations(results.models, 2):
        if shared := [fold for fold in by_fold[a] if fold in by_fold[b]]:
            fits = [by_fold[a][fold] for fold in shared], [by_fold[b][fold] for fold in shared]
            aucs = () if results.y is None else _auc_test(results, *fits)
            rows.append((a, b, *_merit_test(results, *fits), *aucs))
    columns = ["model", "against", *_MERIT, *(() if results.y is None else _AUC)]
    table = pd.DataFrame(rows, columns=columns)
    for name in {"p", "auc_p"} & set(columns):
        adjusted = statistics.holm(table[name].to_numpy(float))
        table.insert(table.columns.get_loc(name) + 1, f"{name}_holm", adjusted)
    return table


def _merit_test(
    results: "Results", first: list[FoldFit], second: list[FoldFit]
) -> tuple[float, float, float]:
    """Test the difference in accuracy or, without labels, in log density."""

    def merit(fit: FoldFit) -> np.ndarray:
        if results.y is None:
            return fit.log_density
        return (fit.predicted == results.truth[results.pooled([fit])]).astype(float)

    gaps = [merit(a) - merit(b) for a, b in zip(first, second, strict=True)]
    splits = results.splits
    if results.has_one_test_set:
        found = statistics.grouped_t_test(np.mean(gaps, axis=0), results.units[splits[0].test])
    else:
        ratio = sum(len(s.test) for s in splits) / sum(len(s.train) for s in splits)
        found = statistics.corrected_t_test(np.array([gap.mean() for gap in gaps]), ratio)
    enough = statistics.are_enough(results.units[np.unique(results.pooled(first))])
    return found if enough else (found[0], np.nan, np.nan)


def _auc_test(
    results: "Results", first: list[FoldFit], second: list[FoldFit]
) -> tuple[float, float, float, float]:
    """Test the difference in AUC. Each row's influence on it is averaged over the repeats."""
    differences, influence = [], np.zeros(len(results.units))
    for repeat in dict.fromkeys(fit.repeat for fit in first):
        pair = [[fit for fit in fits if fit.repeat == repeat] for fits in (first, second)]
        rows = results.pooled(pair[0])
        truth = results.truth[rows]
        focus = np.unique(truth) if results.positive is None else [results.positive_column]
        if not all(0 < (truth == c).sum() < len(truth) for c in focus):
            continue
        a, b = (results.pooled(fits, "scores") for fits in pair)
        by_class = [
            [statistics.auc_influence(truth == c, scores[:, c]) for c in focus] for scores in (a, b)
        ]
        differences.append(np.mean([x[0] - y[0] for x, y in zip(*by_class, strict=True)]))
        influence[rows] += np.mean([x[1] - y[1] for x, y in zip(*by_class, strict=True)], axis=0)
    if not differences:
        return (np.nan,) * 4
    rows = np.unique(results.pooled(first))
    truth = results.truth[rows]
    sides = truth if results.positive is None else truth == results.positive_column
    return statistics.delong_test(
        float(np.mean(differences)),
        influence[rows] / len(differences),
        sides,
        results.units[rows],
        results.inflation,
    )
