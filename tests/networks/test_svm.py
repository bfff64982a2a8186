import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit, softmax
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

from ssdmm.estimators import sgs_svm
from ssdmm.features.networks.base import TrainingSet


def rows(x, y, held_out=None):
    every = np.arange(len(y))
    held_out = np.zeros(len(y), bool) if held_out is None else held_out
    return TrainingSet(every, x, np.unique(y), y, every, held_out)


def normals(count, seed, share=0.3):
    rng = np.random.default_rng(seed)
    y = (rng.random(count) < share).astype(int)
    return rng.normal(size=(count, 3)) + np.outer(y, [2, 0, 0]), y


def test_density_width_of_a_worked_example():
    # Points 0, 1 and 3: distances 1, 2 and 3, so c = 4. The last is sparsest, and 2 from the next.
    points = np.array([[0.0], [1], [3]])
    near, middle, far = np.exp([-1 / 4, -4 / 4, -9 / 4])
    density = np.array([1 + near + far, 1 + near + middle, 1 + middle + far])
    width = sgs_svm.density_width(cdist(points, points, "sqeuclidean"), 1)
    assert width == pytest.approx(np.mean(2 * density[2] / density))


def test_near_copies_do_not_collapse_the_width():
    x = np.random.default_rng(0).random((80, 50))
    doubled = np.vstack([x, x + 1e-3])
    widths = [sgs_svm.density_width(cdist(a, a, "sqeuclidean"), 50) for a in (x, doubled)]
    assert widths[1] == pytest.approx(widths[0], rel=0.02)


@pytest.mark.parametrize("matrix_rows", [6000, 50])
@pytest.mark.parametrize("kernel", ["gaussian", "linear"])
def test_decisions_are_scikit_learns_on_min_max_scaled_features(kernel, matrix_rows, monkeypatch):
    monkeypatch.setattr(sgs_svm, "MATRIX_ROWS", matrix_rows)
    (x, y), (new, _) = normals(150, 0), normals(40, 1)
    machine = sgs_svm.fit_machine(rows(x, y), kernel, "density", 10, 0)
    scale = MinMaxScaler((0, 1 / machine.sigma)).fit(x).transform
    svm = SVC(kernel="rbf" if kernel == "gaussian" else kernel, gamma=0.5, C=10)
    svm.set_params(class_weight="balanced").fit(scale(x), y)
    decisions = np.diff(machine.logits(new) - machine.offsets)[:, 0] / machine.slope
    assert decisions == pytest.approx(svm.decision_function(scale(new)), abs=0.02)


@pytest.mark.parametrize("width", ["median", "grid"])
def test_probabilities_are_calibrated(width):
    (x, y), (new, _) = normals(1500, 0), normals(3000, 1)
    machine = sgs_svm.fit_machine(rows(x, y), "gaussian", width, 1, 0)
    truth = expit(2 * new[:, 0] - 2 + np.log(0.3 / 0.7))
    found = softmax(machine.logits(new), axis=1)[:, 1]
    for fifth in np.array_split(np.argsort(found), 5):
        assert found[fifth].mean() == pytest.approx(truth[fifth].mean(), abs=0.05)


def test_features_that_memorised_the_training_rows_give_modest_probabilities():
    rng = np.random.default_rng(0)
    y, held_out = np.arange(400) % 2, np.arange(400) >= 300
    x = rng.normal(0, 0.1, (400, 2)) + np.where(held_out, rng.integers(2, size=400), y)[:, None]
    machine = sgs_svm.fit_machine(rows(x, y, held_out), "gaussian", "median", 10, 0)
    assert softmax(machine.logits(x), axis=1).max() < 0.7
    assert machine.slope > 0
