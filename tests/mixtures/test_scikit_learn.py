import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import ssdmm
from tests.support import QUICK, clusters

pytestmark = pytest.mark.filterwarnings("ignore::ssdmm.ConvergenceWarning")

SMALL = {"n_components": 1, "n_init": 1, "n_jobs": 1}


def exceptions(estimator):
    if isinstance(estimator, ssdmm.MixtureClassifier):
        checks = ["weights_shape", "weights_not_overwritten", "weight_equivalence_on_dense_data"]
        return {f"check_sample_{name}": "a column is constant within a class" for name in checks}
    if estimator.embed != "closure":
        return {}
    checks = [
        "estimators_dtypes",
        "fit2d_1feature",
        "sample_weights_pandas_series",
        "sample_weights_not_an_array",
    ]
    reason = "its rows include one of zeros alone, which is no composition"
    return {f"check_{name}": reason for name in checks}


@parametrize_with_checks(
    [
        ssdmm.Mixture(draws=20, tune=20, chains=1, **SMALL),
        ssdmm.Mixture(method="ml", embed="whiten", **SMALL),
        ssdmm.MixtureClassifier(method="ml", embed="whiten", **SMALL),
        ssdmm.SimplexMap("whiten"),
    ],
    expected_failed_checks=exceptions,
)
def test_conventions(estimator, check):
    check(estimator)


def test_pipeline_in_a_parallel_grid_search():
    frame = pd.DataFrame(clusters(200, 3, 2)[0], columns=list("xyz"))
    closing = ssdmm.SimplexMap().set_output(transform="pandas")
    pipeline = make_pipeline(closing, ssdmm.Mixture(method="ml", n_init=2))
    search = GridSearchCV(pipeline, {"mixture__n_components": [1, 2]}, cv=2, n_jobs=2).fit(frame)
    assert search.best_estimator_[-1].n_components_ == 2
    assert search.best_estimator_[-1].parts_ == list("xyz")


def test_a_refit_forgets_and_a_copy_remembers():
    first, second = clusters(100, 3)[0], clusters(120, 4)[0]
    mixture = ssdmm.Mixture(n_components=2, **QUICK).fit(first)
    assert mixture.idata_.posterior.sizes["part"] == len(mixture.model_.coords["part"]) == 3
    mixture.fit(second)
    assert mixture.idata_.posterior.sizes["part"] == len(mixture.model_.coords["part"]) == 4
    copy = pickle.loads(pickle.dumps(mixture))
    np.testing.assert_array_equal(copy.score_samples(second), mixture.score_samples(second))
