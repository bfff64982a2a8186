"""DeLong's test, intervals, calibration, net benefit, thresholds and pooling by patient."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import metrics as sk
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression

from ssdmm import InputError, plots
from ssdmm.evaluation import Results, Split, cross_validate, k_fold, pool_by_patient, threshold_for
from ssdmm.evaluation.metrics import measure
from ssdmm.evaluation.records import FoldFit
from ssdmm.evaluation.statistics import auc_influence, delong_test


def scored(y, groups=None, **models):
    """The results of models that gave these probabilities of class 1 to one test set."""
    fits = [
        FoldFit(name, 0, 0, 0, predicted=1 * (p > 0.5), scores=np.c_[1 - p, p], probabilities=True)
        for name, p in models.items()
    ]
    rows = np.arange(len(y))
    codes = rows if groups is None else groups
    return Results(fits, [Split(0, 0, rows[:0], rows)], np.asarray(y), codes, 1, 0, groups)


class Stated(ClassifierMixin, BaseEstimator):
    """Gives the first column as the probability of the second class."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return np.c_[1 - X[:, 0], X[:, 0]]

    def predict(self, X):
        return self.classes_[1 * (X[:, 0] > 0.5)]


def test_delong_on_the_ratings_of_hanley_and_mcneil():
    # Stata's manual, under roctab: area 0.8932, and the interval 0.83295 to 0.95339.
    ratings = np.tile(np.arange(5), 2).repeat([33, 6, 6, 11, 2, 3, 2, 2, 11, 33])
    ill = np.arange(109) >= 58
    found = delong_test(*auc_influence(ill, ratings), ill, np.arange(109))
    assert found[:3] == pytest.approx((0.89317, 0.83295, 0.95339), abs=1e-5)


def test_the_paired_test_equals_delongs_matrices_and_copies_add_no_evidence():
    rng, y = np.random.default_rng(0), np.arange(80) % 3 // 2
    a = special.expit(rng.normal(y * 1.5)).round(1)
    b = special.expit(rng.normal(a + 0.3 * y, 0.5)).round(1)
    wins = np.array([np.sign(p[y == 1, None] - p[y == 0]) / 2 + 0.5 for p in (a, b)])
    covariance = np.cov(wins.mean(2)) / y.sum() + np.cov(wins.mean(1)) / (1 - y).sum()
    difference = sk.roc_auc_score(y, a) - sk.roc_auc_score(y, b)
    z = abs(difference) / np.sqrt([1, -1] @ covariance @ [1, -1])
    row = scored(y, a=a, b=b).compare().iloc[0]
    assert (row.auc_difference, row.auc_p) == pytest.approx((difference, 2 * stats.norm.sf(z)))
    copies = np.arange(80).repeat(4)
    row = scored(y[copies], copies, a=a[copies], b=b[copies]).compare().iloc[0]
    assert row.auc_p == pytest.approx(2 * stats.t.sf(z, 79))


def test_the_paired_test_keeps_its_level_when_a_patients_films_are_alike():
    rng, patients, alarms = np.random.default_rng(0), np.arange(40).repeat(4), []
    ill = patients % 2 == 1
    for _ in range(300):
        scores = ill + rng.normal(size=(2, 40))[:, patients] + rng.normal(0, 0.4, (2, 160))
        (a, first), (b, second) = (auc_influence(ill, one) for one in scores)
        tests = (delong_test(a - b, first - second, ill, by) for by in (patients, np.arange(160)))
        alarms.append([test[3] < 0.05 for test in tests])
    by_patient, by_film = np.mean(alarms, axis=0)
    assert 0.02 < by_patient < 0.08 < 0.2 < by_film


def test_npv_and_calibration_slope_equal_scikit_learns():
    rng = np.random.default_rng(0)
    odds = rng.normal(0, 3, 2000)
    y, p = 1 * (rng.random(2000) < special.expit(odds / 2)), special.expit(odds)
    row = scored(y, model=p).summary(200).iloc[0]
    # So wide a feature needs so small a coefficient that the default penalty vanishes.
    exact = (
        1e3
        * LogisticRegression(solver="newton-cholesky", tol=1e-10)
        .fit(1e3 * odds[:, None], y)
        .coef_.item()
    )
    assert row.calibration_slope == pytest.approx(exact, rel=1e-5)
    assert 0.4 < row.calibration_slope_lower < 0.5 < row.calibration_slope_upper < 0.6
    assert row.npv == pytest.approx(sk.precision_score(y, p > 0.5, pos_label=0))
    for undefined in (0.2 + 0.6 * y, np.full(2000, 0.3)):
        found = measure(y, y, np.c_[1 - undefined, undefined], 1, np.ones((1, 2000)))
        assert np.isnan(found["calibration_slope"][0])


def test_intervals_hold_the_truth_of_a_good_model_on_few_patients():
    rng, y, held = np.random.default_rng(0), np.arange(30) % 2, []
    rate = stats.norm.cdf(1.5)
    truth = {"sensitivity": rate, "accuracy": rate, "auc": stats.norm.cdf(3 / np.sqrt(2))}
    for _ in range(100):
        p = special.expit(3 * rng.normal(3 * y - 1.5))
        ends = scored(y, model=p)._interval("model", 100)
        held.append([ends[f"{n}_lower"] <= t <= ends[f"{n}_upper"] for n, t in truth.items()])
    assert np.mean(held, axis=0).min() >= 0.92  # Percentiles hold the sensitivity 64% of the time.


def test_a_perfect_score_has_the_exact_binomial_limit():
    y = np.arange(40) % 2
    row = scored(y, model=0.1 + 0.8 * y).summary(50).iloc[0]
    assert row.sensitivity_lower == pytest.approx(stats.binomtest(20, 20).proportion_ci().low)


@pytest.mark.parametrize("groups", [np.arange(200) // 100, np.maximum(np.arange(200), 180)])
def test_two_groups_or_one_huge_one_give_no_interval(groups):
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    results = scored(y, groups, a=special.expit(rng.normal(2 * y - 1)), b=rng.random(200))
    table = results.summary(50)
    assert table["accuracy"].notna().all()
    assert table.filter(regex="_lower|_upper").isna().all(axis=None)
    assert results.compare()[["p", "auc_p"]].isna().all(axis=None)


def test_net_benefit_of_a_worked_example():
    # At 10%, 65 true and 225 false positives among 902 men, 87 of them ill, are worth 0.0443.
    y = np.repeat([1, 0, 1, 0], [65, 225, 22, 590])
    results = scored(y, model=np.where(np.arange(902) < 290, 0.1, 0.05))
    at_ten = results.decision_curve("model").set_index("threshold").loc[0.1]
    assert at_ten.tolist() == pytest.approx([0.0443, (87 - 815 / 9) / 902], abs=5e-5)
    drawn = {line.get_label(): line for line in plots.plot_decision_curve(results).lines}
    assert drawn["model"].get_ydata()[9] == at_ten["net_benefit"]


def test_a_threshold_gives_the_sensitivity_on_average():
    rng, y = np.random.default_rng(0), np.arange(48) % 2
    # The ill rows' scores are uniform, so a threshold misses just that share of new ones.
    missed = [
        threshold_for(Stated(), rng.random((48, 1)), y, 0.8, progress=False) for _ in range(60)
    ]
    assert np.mean(missed) == pytest.approx(0.2, abs=0.025)
    with pytest.raises(InputError, match="needs 99 training rows of 1, and there are 24"):
        threshold_for(Stated(), rng.random((48, 1)), y, 0.99)


def test_a_threshold_comes_from_neither_test_rows_nor_rows_that_the_model_knows():
    rng, patients = np.random.default_rng(0), np.arange(200).repeat(2)
    y = patients % 2
    X = rng.normal(size=(200, 2))[patients] + y[:, None]
    splits, forest = k_fold(y, patients, 2, 1), {"forest": ExtraTreesClassifier(15)}
    results = cross_validate(forest, X, y, splits, groups=patients, sensitivity=0.9)
    assert 0.85 < results.summary(0)["sensitivity"][0] < 0.99
    X[splits[0].test] += 5
    moved = cross_validate(forest, X, y, splits[:1], groups=patients, sensitivity=0.9)
    assert moved.per_fold()["threshold"][0] == results.per_fold()["threshold"][0]


def test_patients_are_scored_on_the_mean_of_their_rows():
    rng = np.random.default_rng(0)
    patients = rng.permutation(np.arange(30).repeat(3))
    y, p = patients % 2, special.expit(rng.normal(patients % 2 - 0.5))
    y[np.argmax(patients == 4)] = 1
    names = [f"P{n}" for n in patients]
    results = cross_validate({"m": Stated()}, p[:, None], y, k_fold(y, names, 3, 2), groups=names)
    with pytest.warns(UserWarning, match="several classes.*: P4"):
        pooled = results.by_patient()
    means = pd.Series(p).groupby(patients).mean().drop(4)
    row = pooled.summary(0).iloc[0]
    assert row.auc == pytest.approx(sk.roc_auc_score(means.index % 2, means))
    assert row.accuracy == pytest.approx(sk.accuracy_score(means.index % 2, means > 0.5))
    found = pooled.predictions().query("repeat == 2").set_index("patient")["p_1"]
    assert found.to_dict() == pytest.approx(means.add_prefix("P").to_dict())


def test_a_table_of_predictions_is_pooled_without_its_skipped_rows():
    p = np.array([0.9, np.nan, 0.3, np.nan])
    table = pd.DataFrame({"p_ill": p, "p_well": 1 - p, "upper_ill": p + 0.1, "novelty": p})
    pooled = pool_by_patient(table, ["P1", "P1", "p1", "P2"]).set_index("patient")
    assert pooled.loc["P1"].tolist() == pytest.approx([2, "ill", 0.6, 0.4, 0.7, 0.9])
    assert pooled["rows"]["P2"] == 0 and pd.isna(pooled["label"]["P2"])
