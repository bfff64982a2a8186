"""Each estimator gets what it takes, of its own rows, with metadata routing on and off."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from ssdmm import InputError, Reduction
from ssdmm.evaluation import cross_validate, k_fold

ROWS = np.arange(40)
X, Y, GROUPS = np.c_[ROWS, ROWS], ROWS // 2 % 2, ROWS // 2
SPLITS = k_fold(Y, GROUPS, folds=2, repeats=1)
KNOWN = {
    "groups": GROUPS,
    "sites": ROWS % 3,
    "covariates": pd.DataFrame({"age": ROWS + 20}),
    "limits": X + 0.5,
    "sample_weight": ROWS + 1.0,
}
CALLS = []


class Witness(ClassifierMixin, BaseEstimator):
    """Checks that whatever it is given belongs to its rows, and notes the names."""

    def fit(self, X, y, groups=None, sites=None, covariates=None, limits=None, sample_weight=None):
        self.classes_ = np.unique(y)
        return self._note("fit", locals())

    def predict(self, X, sites=None, covariates=None, limits=None):
        self._note("predict", locals())
        return np.zeros(len(X), int)

    def _note(self, method, given):
        names = {name for name in KNOWN if given.get(name) is not None}
        for name in names:
            np.testing.assert_array_equal(given[name], np.asarray(KNOWN[name])[given["X"][:, 0]])
        CALLS.append((method, names))
        return self


@pytest.fixture(params=[False, True], ids=["off", "on"], autouse=True)
def routing(request):
    CALLS.clear()
    with sklearn.config_context(enable_metadata_routing=request.param):
        yield request.param


def run(model, **known):
    results = cross_validate({"model": model}, X, Y, SPLITS, **known)
    assert [fit.error for fit in results.fits] == ["", ""]
    return results.fits[0].warnings


@pytest.mark.parametrize("steps", [0, 1])
def test_all_that_is_known_is_sliced_by_fold(steps):
    model = make_pipeline(Reduction(), make_pipeline(Witness())) if steps else Witness()
    assert ["takes no limits" in text for text in run(model, **KNOWN)] == [True] * bool(steps)
    names = set(KNOWN) - ({"limits"} if steps else set())  # A step may change the units.
    assert [("fit", names), ("predict", names - {"groups", "sample_weight"})] * 2 == CALLS


def test_groups_reach_a_search_and_the_pipeline_inside_it():
    inner = make_pipeline(FunctionTransformer(), Witness())
    assert run(GridSearchCV(inner, {}, cv=GroupKFold(2)), groups=GROUPS) == []
    assert [names for method, names in CALLS if method == "fit"] == [{"groups"}] * 6


def test_inner_folds_that_cannot_keep_patients_whole_are_named(routing):
    (advice,) = run(GridSearchCV(LogisticRegression(), {}, cv=2), groups=GROUPS)
    assert "folds of GridSearchCV divide patients" in advice
    found = run(GridSearchCV(Witness(), {}, cv=GroupKFold(2)), groups=GROUPS)
    assert ("groups" in CALLS[0][1]) == routing
    assert [text[:23] for text in found] == ([] if routing else ["Witness cannot be given"])


def test_a_refusal_is_kept():
    with sklearn.config_context(enable_metadata_routing=True):
        run(make_pipeline(Witness().set_fit_request(groups=False)), groups=GROUPS)
    assert CALLS[0] == ("fit", set())


@pytest.mark.parametrize("name", KNOWN)
def test_too_few_values_are_refused(name):
    with pytest.raises(InputError, match=f"{name}"):
        run(Witness(), **{name: KNOWN[name][:7]})
