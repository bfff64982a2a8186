import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from ssdmm import Reduction
from ssdmm.folds import covering_folds


def test_noise_gets_no_separation_on_the_training_rows():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 400)), np.arange(300) % 2
    reduction = Reduction()
    assert 0.38 < roc_auc_score(y, reduction.fit_transform(X, y)[:, 0]) < 0.62
    assert abs(roc_auc_score(y, reduction.transform(X)[:, 0]) - 0.5) > 0.4


def test_a_patients_other_films_do_not_leak():
    rng = np.random.default_rng(0)
    patients = np.tile(np.arange(150), 3)
    X, y = rng.normal(size=(150, 300))[patients] + rng.normal(0, 0.1, (450, 300)), patients % 2
    assert 0.35 < roc_auc_score(y, Reduction().fit_transform(X, y, patients)[:, 0]) < 0.65


def test_scores_are_those_of_an_exact_kernel_machine_on_the_other_folds():
    X, y = np.random.default_rng(0).uniform(size=(60, 70)), np.arange(60) % 2
    z = (X - X.mean(axis=0)) / X.std(axis=0)
    kernel = np.exp(-cdist(z, z, "sqeuclidean") / 140) + 1
    # On noise every row is inside the margin, where the squared hinge is least squares.
    dual = np.linalg.solve(kernel[12:, 12:] + np.eye(48) / 2, 2 * y[12:] - 1)
    scores = Reduction().fit_transform(X, y)[:12, 0]
    np.testing.assert_allclose(scores, kernel[:12, 12:] @ dual, atol=0.01)


def test_a_class_with_one_patient_can_still_be_learned():
    y = np.arange(40) % 2
    X = np.random.default_rng(0).normal(size=(40, 70)) + y[:, None]
    with pytest.warns(UserWarning, match="class 1 are one patient's"):
        scores = Reduction().fit_transform(X, y, groups=np.where(y, -1, np.arange(40)))[:, 0]
    assert roc_auc_score(y, scores) == 1


@pytest.mark.filterwarnings("ignore:All the rows of class")
def test_inner_folds_hold_out_every_row_and_divide_only_a_class_of_one_patient():
    rng = np.random.default_rng(0)
    for _ in range(60):
        groups = rng.integers(6, size=40)
        labels = np.unique(rng.integers(3, size=6)[groups], return_inverse=True)[1]
        classes = np.unique(labels)
        folds = np.array(covering_folds(labels, classes, groups, 3))
        assert (folds.sum(axis=0) == 1).all()
        assert all(set(labels[~held]) == set(classes) for held in folds)
        rows = pd.DataFrame({"label": labels, "group": groups, "fold": folds.argmax(axis=0)})
        shared = rows[rows.groupby("label")["group"].transform("nunique") > 1]
        assert (shared.groupby("group")["fold"].nunique() == 1).all()


def test_three_classes_and_an_unfamiliar_row():
    rng = np.random.default_rng(0)
    y = np.arange(600) % 3
    X = pd.DataFrame(0.6 * rng.normal(size=(3, 100))[y] + rng.normal(size=(600, 100))).add_prefix(
        "f"
    )
    X["constant"] = 0.1
    reduction = Reduction()
    train, new = reduction.fit_transform(X[:300], y[:300]), reduction.transform(X[300:])
    scores = ["discriminant_1", "discriminant_2"]
    assert list(new) == [*scores, "log_distance"]
    assert "principal_1" in Reduction().fit_transform(X, np.arange(600) % 2)
    centres = train[scores].groupby(y[:300]).mean().to_numpy()
    nearest = np.linalg.norm(new[scores].to_numpy()[:, None] - centres, axis=2).argmin(axis=1)
    assert np.mean(nearest == y[300:]) > 0.97
    assert reduction.transform(3 * X[:1])["log_distance"].item() > train["log_distance"].max()
    assert Reduction().fit_transform(X).shape == (600, 7)


def test_a_narrow_table_passes_through():
    X = pd.DataFrame(np.random.default_rng(0).random((10, 9))).add_prefix("f")
    pd.testing.assert_frame_equal(Reduction().fit(X, np.arange(10) % 2).transform(X), X)


@parametrize_with_checks(
    [Reduction(above=0)],
    expected_failed_checks=lambda _: dict.fromkeys(
        ["check_transformer_general", "check_transformer_data_not_an_array"],
        "fit_transform gives held-out scores, so it differs from transform by design",
    ),
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_a_class_of_one_row_is_refused():
    with pytest.raises(ValueError, match="two rows"):
        Reduction().fit(np.eye(70), np.arange(70) > 0)


def test_past_the_row_limit_a_rare_class_is_still_found(monkeypatch):
    monkeypatch.setattr("ssdmm.estimators.reduction._MOST_ROWS", 50)
    y = np.arange(2500) % 250 == 0
    X = np.random.default_rng(0).normal(size=(2500, 70)) + y[:, None]
    assert roc_auc_score(y, Reduction().fit_transform(X, y)[:, 0]) > 0.99
