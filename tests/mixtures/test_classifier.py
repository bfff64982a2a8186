import numpy as np
import pytest
from scipy import special
from sklearn.metrics import log_loss

import ssdmm
from tests.support import QUICK, ssd_logpdf

pytestmark = pytest.mark.filterwarnings("ignore::ssdmm.ConvergenceWarning")

ALPHA = np.array([[6.0, 6, 6], [9, 5, 6], [5, 6, 10]])
NAMES = np.array(["ash", "birch", "cedar"])


def woods(rows, seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, rows, p=[0.5, 0.3, 0.2])
    gammas = rng.gamma(ALPHA[labels])
    return gammas / gammas.sum(1, keepdims=True), NAMES[labels]


@pytest.fixture(scope="module")
def fitted():
    return ssdmm.MixtureClassifier(n_components=1, **QUICK).fit(*woods(2000, 0))


def test_probabilities_are_those_of_bayes_rule_on_the_true_densities(fitted):
    rows = woods(500, 1)[0]
    true = special.softmax(ssd_logpdf(rows[:, None], ALPHA, 1.0, 1.0) + np.log([0.5, 0.3, 0.2]), 1)
    found = fitted.predict_proba(rows)
    assert np.abs(found - true).mean() < 0.025
    lower, upper = fitted.predict_interval(rows)
    assert ((lower <= found + 1e-12) & (found <= upper + 1e-12)).all()
    assert 0.01 < (upper - lower).mean() < 0.1
    assert fitted.novelty([[1, 1e-5, 1]]) == 1


def test_priors_and_threshold_act_at_prediction(fitted, tmp_path):
    rows = woods(300, 1)[0]
    fitted.save(tmp_path / "model")
    model, before = ssdmm.load(tmp_path / "model"), fitted.predict_proba(rows)
    np.testing.assert_array_equal(model.predict_proba(rows), before)
    odds = before / fitted.class_prior_
    uniform = model.set_params(class_prior="uniform").predict_proba(rows)
    np.testing.assert_allclose(uniform, odds / odds.sum(1, keepdims=True))
    labels = model.set_params(threshold=0.1, positive="cedar").predict(rows)
    np.testing.assert_array_equal(labels == "cedar", uniform[:, 2] >= 0.1)
    with pytest.raises(ssdmm.InputError, match="ash, birch, cedar"):
        model.set_params(class_prior={"ash": 1}).predict(rows)


def test_calibration_by_patient_removes_confidence_learned_from_near_copies():
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(60), 5)
    rows = rng.normal(size=(60, 15))[patients] + rng.normal(0, 0.1, (300, 15))
    new, truth = rng.normal(size=(400, 15)), np.arange(400) % 2
    model = ssdmm.MixtureClassifier(n_components=1, method="ml", embed="whiten")
    honest = model.fit(rows, patients % 2, groups=patients).predict_proba(new)
    naive = model.set_params(calibrate=False).fit(rows, patients % 2).predict_proba(new)
    assert log_loss(truth, honest) < 0.8 < 1.5 < log_loss(truth, naive)


def test_calibration_on_unseen_rows_removes_confidence_learned_by_the_features():
    rng, labels = np.random.default_rng(0), np.arange(4000) % 2
    unseen = np.arange(4000) < 200
    rows = rng.normal(size=(4000, 2)) + np.where(unseen, 0, 4 * labels - 2)[:, None]
    new, truth = rng.normal(size=(400, 2)), np.arange(400) % 2
    model = ssdmm.MixtureClassifier("gaussian", 1, "ml", "whiten")
    honest = model.fit(rows, labels, unseen=unseen).predict_proba(new)
    naive = model.fit(rows, labels).predict_proba(new)
    assert log_loss(truth, honest) < 0.72 < 1 < log_loss(truth, naive)


def test_minmax_keeps_one_scale_for_all_classes():
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    rows = rng.normal(size=(200, 3)) + np.outer(labels, [8, -8, 0])
    model = ssdmm.MixtureClassifier(n_components=1, method="ml", embed="minmax")
    assert model.fit(rows, labels).score(rows, labels) > 0.98


def test_a_small_or_lone_class_is_named():
    rows, labels = woods(60, 0)
    with pytest.raises(ssdmm.InputError, match="Class oak: Too few rows"):
        ssdmm.MixtureClassifier().fit(rows, ["oak", *labels[1:]])
    with pytest.raises(ssdmm.InputError, match="only one class"):
        ssdmm.MixtureClassifier().fit(rows, ["oak"] * 60)


def test_a_threshold_applies_to_the_disease_whatever_the_alphabet_says():
    rows, labels = woods(300, 0)
    labels = np.where(labels == "ash", "normal", "COVID")
    model = ssdmm.MixtureClassifier(n_components=1, method="ml", threshold=0.2).fit(rows, labels)
    covid = model.predict_proba(rows)[:, 0]
    np.testing.assert_array_equal(model.predict(rows) == "COVID", covid >= 0.2)
