import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

from ssdmm import InputError
from ssdmm.evaluation import positive_class
from ssdmm.evaluation.metrics import measure
from ssdmm.evaluation.statistics import corrected_t_test, grouped_t_test, holm, resamples


@pytest.mark.parametrize(("classes", "positive"), [(2, 0), (2, 1), (4, None), (4, 2)])
def test_weighted_metrics_equal_scikit_learn_on_repeated_rows(classes, positive):
    rng = np.random.default_rng(classes)
    truth = rng.integers(classes, size=200)
    p = rng.integers(1, 5, (200, classes)) + 2.0 * np.eye(classes)[truth]  # With many ties.
    p /= p.sum(axis=1, keepdims=True)
    weights = rng.integers(0, 4, 200)
    found = measure(truth, p.argmax(axis=1), p, positive, weights[None].astype(float))

    truth, p = truth.repeat(weights), p.repeat(weights, axis=0)
    called = p.argmax(axis=1)
    focus = list(range(classes)) if positive is None else [positive]
    precision, recall, f1, _ = sk.precision_recall_fscore_support(
        truth, called, labels=focus, average=None
    )
    specificity = np.mean([sk.recall_score(truth != c, called != c) for c in focus])
    expected = {
        "accuracy": sk.accuracy_score(truth, called),
        "auc": np.mean([sk.roc_auc_score(truth == c, p[:, c]) for c in focus]),
        "sensitivity": recall.mean(),
        "specificity": specificity,
        "false_positive_rate": 1 - specificity,
        "precision": precision.mean(),
        "f1": f1.mean(),
        "fowlkes_mallows": np.sqrt(precision * recall).mean(),
        "mcc": sk.matthews_corrcoef(truth, called),
        "balanced_accuracy": sk.balanced_accuracy_score(truth, called),
        "log_loss": sk.log_loss(truth, p),
        "brier": sk.brier_score_loss(truth, p if classes > 2 else p[:, 1]),
    }
    assert {name: found[name][0] for name in expected} == pytest.approx(expected)


def test_calibration_error_of_a_worked_example():
    stated = np.repeat([0.25, 0.95], [4, 6])
    truth = np.array([1, 0, 0, 0, 1, 1, 1, 0, 0, 0])
    found = measure(truth, truth, np.column_stack([1 - stated, stated]), 1, np.ones((1, 10)))
    assert found["calibration_error"][0] == pytest.approx(0.6 * 0.45)


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (["COVID-19", "Non-COVID-19"], "COVID-19"),
        (["NORMAL", "PNEUMONIA"], "PNEUMONIA"),
        (["COVID", "other"], "COVID"),
        (["Cyst", "Nodule"], "Nodule"),
        ([0, 1], 1),
        (["a", "b", "c"], None),
    ],
)
def test_the_default_positive_class_is_the_disease(classes, expected):
    assert positive_class(classes) == expected


def test_a_chosen_positive_class_must_exist():
    assert positive_class([0, 1], "0") == 0
    with pytest.raises(InputError, match="flu is not one of a, b"):
        positive_class(["a", "b"], "flu")


def test_the_corrected_test_shrinks_the_plain_t_by_the_known_factor():
    differences = np.random.default_rng(0).normal(0.01, 0.02, 100)
    plain = stats.ttest_1samp(differences, 0)
    assert corrected_t_test(differences, 0)[2] == pytest.approx(plain.pvalue)
    assert corrected_t_test(differences, 1 / 9)[1] == pytest.approx(
        plain.statistic / np.sqrt(1 + 100 / 9)
    )
    assert corrected_t_test(np.zeros(10), 1 / 9) == (0, 0, 1)


def test_copies_of_a_row_add_no_evidence():
    differences = np.random.default_rng(0).normal(0.3, 1, 30)
    p = grouped_t_test(differences.repeat(5), np.arange(30).repeat(5))[2]
    assert p == pytest.approx(stats.ttest_1samp(differences, 0).pvalue)


def test_holm_on_a_worked_example():
    adjusted = holm(np.array([0.01, 0.04, np.nan, 0.03, 0.005]))
    assert adjusted == pytest.approx([0.03, 0.06, np.nan, 0.06, 0.02], nan_ok=True)


def test_resamples_draw_whole_patients():
    weights = np.vstack(list(resamples(np.arange(10).repeat(2), 50, seed=0)))
    assert weights.shape == (50, 20)
    assert (weights[:, ::2] == weights[:, 1::2]).all()
    assert (weights.sum(axis=1) == 20).all()
