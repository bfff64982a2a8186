import os
from operator import methodcaller

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from ssdmm import plots
from ssdmm.evaluation import Variant, cross_validate, given_split, k_fold

GROUPS = np.arange(120) // 3
Y = np.where(GROUPS % 2, "well", "ill")
X = np.random.default_rng(0).normal(size=(120, 3)) + 1.5 * (Y == "ill")[:, None]
SPLITS = k_fold(Y, GROUPS, folds=4, repeats=2)
TRAINED = []


class Spy(ClassifierMixin, BaseEstimator):
    """Records its training groups, and raises ``trouble`` on its third fit."""

    def __init__(self, trouble=None):
        self.trouble = trouble

    def fit(self, X, y, groups=None):
        TRAINED.append(groups)
        if self.trouble and len(TRAINED) == 3:
            raise self.trouble("on purpose")
        self.classes_, self.answer_ = np.unique(y), y[0]
        return self

    def predict(self, X):
        return np.full(len(X), self.answer_)

    def answering(self, answer):
        other = Spy()
        other.classes_, other.answer_ = self.classes_, answer
        return other


@pytest.fixture(autouse=True)
def _forget():
    TRAINED.clear()


def run(models, X=X, **options):
    return cross_validate(models, X, Y, SPLITS, groups=GROUPS, **options)


def test_scores_equal_scikit_learns_own_cross_validation():
    model = make_pipeline(StandardScaler(), LogisticRegression())
    results = run({"linear": model}, pd.DataFrame(X), positive="ill")
    folds = [(split.train, split.test) for split in SPLITS]
    p = [
        cross_val_predict(model, X, Y, cv=cv, method="predict_proba")
        for cv in (folds[:4], folds[4:])
    ]
    aucs = [roc_auc_score(Y == "ill", each[:, 0]) for each in p]
    row = results.summary().iloc[0]
    assert (row.auc, row.auc_sd) == pytest.approx((np.mean(aucs), np.std(aucs, ddof=1)))
    assert row.auc_lower < row.auc < row.auc_upper
    first = results.predictions().query("repeat == 1").sort_values("row")
    assert first["p_ill"].to_numpy() == pytest.approx(p[0][:, 0])
    assert results.confusion("linear").sum(axis=1).tolist() == [120, 120]


def test_the_plots_show_the_scores_of_the_tables():
    results = run({"linear": LogisticRegression()})
    rates, detections = plots.plot_roc(results).lines[1].get_data()
    assert np.trapezoid(detections, rates) == pytest.approx(results.runs()["auc"].mean(), abs=0.01)
    stated, observed = plots.plot_calibration(results).lines[1].get_data()
    assert stated == pytest.approx(observed, abs=0.15)
    cells = [int(text.get_text()) for text in plots.plot_confusion(results, "linear").texts]
    assert (cells[0] + cells[3]) / 240 == pytest.approx(results.runs()["accuracy"].mean())


def test_intervals_widen_when_rows_are_copies_of_few_patients():
    copies = X[GROUPS * 3]
    widths = []
    for groups in (GROUPS, None):
        results = cross_validate({"m": LogisticRegression()}, copies, Y, SPLITS, groups=groups)
        row = results.summary().iloc[0]
        widths.append(row.brier_upper - row.brier_lower)
    assert widths[0] / widths[1] == pytest.approx(np.sqrt(3), rel=0.15)


def test_training_groups_reach_pipelines_and_searches():
    search = GridSearchCV(LogisticRegression(), {"C": [1]}, cv=GroupKFold(2))
    results = run({"spy": make_pipeline(StandardScaler(), Spy()), "search": search})
    assert not any(fit.error for fit in results.fits)
    assert [seen.tolist() for seen in TRAINED] == [GROUPS[s.train].tolist() for s in SPLITS]


def test_a_variant_shares_the_fit():
    results = run({"spy": Spy(), "ill": Variant("spy", methodcaller("answering", "ill"))})
    assert len(TRAINED) == 8
    assert set(results.predictions().query("model == 'ill'")["label"]) == {"ill"}


def test_a_model_without_probabilities_gets_auc_but_no_log_loss():
    row = run({"svm": LinearSVC()}).summary().iloc[0]
    assert row.auc > 0.8
    assert np.isnan(row.log_loss)


def test_a_failed_fit_is_reported_and_alone_is_run_again(tmp_path):
    results = run({"spy": Spy(RuntimeError), "linear": LogisticRegression()}, resume=tmp_path)
    assert results.summary(0)["failed_fits"].tolist() == [1, 0]
    assert results.per_fold()["error"][2] == "RuntimeError: on purpose"
    assert run({"spy": Spy(RuntimeError)}, resume=tmp_path).summary(0)["failed_fits"][0] == 0
    assert len(TRAINED) == 9


def test_a_model_that_always_fails_keeps_its_row():
    table = run({"broken": LogisticRegression(C=-1)}).summary()
    assert table["failed_fits"][0] == 8
    assert pd.isna(table["accuracy"][0])


def test_an_interrupted_run_resumes_until_the_data_change(tmp_path):
    models = {"spy": Spy(KeyboardInterrupt)}
    with pytest.raises(KeyboardInterrupt):
        run(models, resume=tmp_path)
    resumed = run(models, resume=tmp_path)
    assert len(TRAINED) == 3 + 6
    fresh = run(models, X + 1, resume=tmp_path)
    assert len(TRAINED) == 9 + 8
    pd.testing.assert_frame_equal(resumed.predictions(), fresh.predictions())


def test_an_edited_image_is_not_answered_from_an_earlier_run(tmp_path):
    paths = [tmp_path / f"{row}.png" for row in range(120)]
    for path in paths:
        path.write_text(path.name)
    for content, fits in (("a", 8), ("a", 8), ("b", 16)):
        paths[0].write_text(content)
        run({"spy": Spy()}, paths, resume=tmp_path / "folds")
        assert len(TRAINED) == fits


def test_parallel_folds_equal_serial_ones_and_outlive_a_dying_worker():
    class Killer(DummyClassifier):
        def fit(self, X, y):
            os._exit(1)

    models = {"random": DummyClassifier(strategy="uniform")}
    parallel = cross_validate({"killer": Killer(), **models}, X, Y, SPLITS[:1], n_jobs=2)
    assert "killed its worker" in parallel.fits[0].error
    serial = cross_validate(models, X, Y, SPLITS[:1])
    pd.testing.assert_frame_equal(parallel.predictions(), serial.predictions())


@pytest.mark.parametrize("splits", [SPLITS, given_split(np.where(GROUPS < 16, "train", "test"), Y)])
def test_comparisons_find_a_real_difference_and_no_other(splits):
    models = {"a": LogisticRegression(), "same": LogisticRegression(), "dummy": DummyClassifier()}
    table = cross_validate(models, X, Y, splits, groups=GROUPS).compare()
    assert (table["p_holm"] < 0.05).tolist() == [False, True, True]
    assert table["difference"][1] > 0.2


def test_without_labels_held_out_density_is_scored():
    results = cross_validate({"normal": GaussianMixture()}, X, None, SPLITS[:1])
    expected = GaussianMixture().fit(X[SPLITS[0].train]).score(X[SPLITS[0].test])
    assert results.summary()["log_density"][0] == pytest.approx(expected)
