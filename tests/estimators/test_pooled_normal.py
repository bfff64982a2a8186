import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.utils.estimator_checks import check_estimator

import ssdmm
from ssdmm import InputError, PooledNormalClassifier


def world(columns, classes=2, gap=2.5, seed=0):
    """Return a source of rows with a few strong common factors, and the classes' means."""
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(3, columns))
    means = rng.normal(size=(classes, columns)) * gap / np.sqrt(2 * columns)

    def draw(count, shares=None):
        y = rng.choice(classes, count, p=shares)
        noise = rng.normal(size=(count, columns)) + rng.normal(size=(count, 3)) @ factors
        return means[y] + noise, y

    return draw, means


def test_it_is_a_scikit_learn_classifier():
    check_estimator(PooledNormalClassifier())


@pytest.mark.parametrize("classes", [2, 4])
def test_with_many_rows_it_is_bayes_rule(classes):
    draw, _ = world(6, classes)
    (X, y), (new, _) = draw(900), draw(300)
    found = PooledNormalClassifier().fit(X, y).predict_proba(new)
    assert np.abs(found - LinearDiscriminantAnalysis().fit(X, y).predict_proba(new)).mean() < 0.02


def test_a_wide_table_is_calibrated():
    draw, _ = world(300, gap=4)
    (X, y), (new, truth) = draw(200), draw(3000)
    model = PooledNormalClassifier().fit(X, y)
    chances = model.predict_proba(new)
    peer = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto").fit(X, y)
    assert log_loss(truth, chances) < log_loss(truth, peer.predict_proba(new))
    assert chances.max(axis=1).mean() == pytest.approx(model.score(new, truth), abs=0.04)


def test_novelty_is_uniform_on_new_rows():
    draw, _ = world(300)
    new, models = draw(1000)[0], [PooledNormalClassifier().fit(*draw(150)) for _ in range(8)]
    novelty, model = np.array([each.novelty(new) for each in models]), models[0]
    assert 0.07 < np.mean(novelty > 0.9) < 0.13 and np.mean(novelty > 0.99) < 0.02
    assert model.novelty(new[:5] + 3 * (-1) ** np.arange(300)).min() > 0.999


@pytest.mark.parametrize("copies", [1, 4])
def test_another_sample_falls_inside_the_interval_three_times_in_four(copies):
    draw, _ = world(60)
    new, inside = draw(100)[0], []
    samples = ([part.repeat(copies, axis=0) for part in draw(120)] for _ in range(8))
    patients = np.arange(120).repeat(copies)
    models = [PooledNormalClassifier().fit(X, y, groups=patients) for X, y in samples]
    for model in models:
        lower, upper = model.predict_interval(new)
        others = np.array([other.predict_proba(new) for other in models if other is not model])
        inside.append(np.mean((lower <= others) & (others <= upper)))
    assert 0.65 < np.mean(inside) < 0.88


def test_noise_that_repeats_within_patients_earns_no_confidence():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 100)).repeat(5, axis=0), (np.arange(60) % 2).repeat(5)
    model = PooledNormalClassifier().fit(X, y, groups=np.arange(60).repeat(5))
    lower, upper = model.predict_interval(rng.normal(size=(200, 100)))
    assert np.mean((lower < 0.5) & (upper > 0.5)) > 0.9


def test_sites_are_not_learnt_in_place_of_classes():
    draw, _ = world(40, gap=2)
    scanner = np.random.default_rng(1).normal(size=40)
    (a, ya), (b, yb), (new, truth) = draw(200, [0.9, 0.1]), draw(200, [0.1, 0.9]), draw(1000)
    X, y, sites = np.r_[a, b + scanner], np.r_[ya, yb], np.repeat(["a", "b"], 200)
    swapped = new + np.outer(1 - truth, scanner)
    pooled, grouped = (PooledNormalClassifier().fit(X, y, sites=s) for s in (None, sites))
    assert roc_auc_score(truth, pooled.predict_proba(swapped)[:, 1]) < 0.5
    assert roc_auc_score(truth, grouped.predict_proba(swapped)[:, 1]) > 0.75
    with pytest.raises(InputError, match="only one class"):
        grouped.fit(X, y, sites=y)


def test_a_nuisance_direction_is_ignored():
    draw, means = world(20)
    X, y = draw(300)
    change = (means[1] - means[0]) * (np.arange(20) < 5) * 3
    moves = [
        np.diff(model.predict_log_proba([X[0], X[0] + change]) @ [-1, 1])[0]
        for model in (PooledNormalClassifier().fit(X, y, nuisance=n) for n in (None, [9 * change]))
    ]
    assert abs(moves[1]) < 0.1 * abs(moves[0])


def test_covariates_count_in_full_and_survive_saving(tmp_path):
    rng = np.random.default_rng(0)
    known = pd.DataFrame({"age": rng.normal(50, 10, 800), "sex": rng.choice(["f", "m"], 800)})
    truth = special.expit((known["age"] - 50) / 5 + np.where(known["sex"] == "m", 1, -1))
    X, y = rng.normal(size=(800, 150)), rng.random(800) < truth
    PooledNormalClassifier().fit(X[:500], y[:500], covariates=known[:500]).save(tmp_path / "m")
    model, new = ssdmm.load(tmp_path / "m"), known[500:]
    assert (
        np.abs(model.predict_proba(X[500:], new[["sex", "age"]])[:, 1] - truth[500:]).mean() < 0.06
    )
    assert 0.3 < model.predict_proba(X[:1], {"age": [None], "sex": [""]})[0, 1] < 0.7
    for wrong, message in [(None, "give age, sex"), (new.assign(sex="x"), "holds x.*only f, m")]:
        with pytest.raises(InputError, match=message):
            model.predict(X[500:], wrong)


def test_many_rows_bend_the_boundary_and_evidence_still_adds_up(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 4))
    y = np.where(X[:, 0] * X[:, 1] > 0, "same", "opposite")
    PooledNormalClassifier().fit(X[:1000], y[:1000]).save(tmp_path / "m")
    model = ssdmm.load(tmp_path / "m")
    assert model.score(X[1000:], y[1000:]) > 0.9
    rest = model.predict_log_proba(X) @ [-1, 1] - model.evidence(X, "same").sum(axis=1)
    assert np.ptp(rest) < 1e-6


def test_the_prior_and_threshold_move_the_decision_without_another_fit():
    X, y = world(5)[0](200)
    model = PooledNormalClassifier(class_prior="uniform").fit(X, y)
    even = model.predict_log_proba(X) @ [-1, 1]
    model.set_params(class_prior={0: 0.9, 1: 0.1}, threshold=0.2)
    np.testing.assert_allclose(model.predict_log_proba(X) @ [-1, 1], even - np.log(9))
    np.testing.assert_array_equal(model.predict(X), model.predict_proba(X)[:, 1] >= 0.2)
