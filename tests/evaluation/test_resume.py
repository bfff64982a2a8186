"""A kept fit is reused only by the code that made it."""

import importlib
import sys

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from ssdmm.evaluation import cross_validate, k_fold, provenance

Y = np.arange(20) % 2
X = np.random.default_rng(0).normal(size=(20, 2))
SPLITS = k_fold(Y, folds=2, repeats=1)
MODEL = """
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
{top}

class Own(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        {before}
        return np.full(len(X), {answer})
"""
EDITS = {
    "method": {"answer": "ANSWER"},
    "constant": {"top": "CALL = ANSWER", "answer": "CALL"},
    "dictionary": {"top": "SETTINGS = dict(call=ANSWER)", "answer": "SETTINGS['call']"},
    "function": {"top": "def call(): return ANSWER", "answer": "call()"},
    "other module": {"top": "import own_helper", "answer": "own_helper.call()"},
    "late import": {"before": "from own_helper import call", "answer": "call()"},
}


def run(model, folder, **options):
    return cross_validate({"model": model}, X, Y, SPLITS, resume=folder / "fits", **options)


def times(results):
    return [fit.seconds for fit in results.fits]


@pytest.mark.parametrize("in_a_file", [True, False], ids=["file", "notebook"])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_to_your_own_estimator_is_noticed(edit, in_a_file, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    runs = []
    for answer in "001":
        code = MODEL.format(**{"top": "", "before": ""} | EDITS[edit]).replace("ANSWER", answer)
        (tmp_path / "own_helper.py").write_text(f"def call(): return {answer}")
        (tmp_path / "own_model.py").write_text(code)
        importlib.invalidate_caches()
        names = {"__name__": "a_cell"}
        exec("from own_model import Own" if in_a_file else code, names)
        runs.append(run(names["Own"](), tmp_path))
        for module in ("own_helper", "own_model"):
            sys.modules.pop(module, None)
    assert [set(results.predictions()["label"]) for results in runs] == [{0}, {0}, {1}]
    assert times(runs[0]) == times(runs[1])


@pytest.mark.parametrize("changed", ["source", "library"])
def test_another_source_or_library_version_fits_again(changed, tmp_path, monkeypatch, request):
    first = run(LogisticRegression(), tmp_path)
    assert times(run(LogisticRegression(), tmp_path)) == times(first)
    if changed == "source":
        monkeypatch.setattr(provenance, "_SOURCE", "edited")
    else:
        (record := tmp_path / "scipy-99.dist-info").mkdir()
        (record / "METADATA").write_text("Name: scipy\nVersion: 99\n")
        monkeypatch.syspath_prepend(tmp_path)
    provenance.environment.cache_clear()
    request.addfinalizer(provenance.environment.cache_clear)
    with pytest.warns(UserWarning, match="2 fits .* another version"):
        assert times(run(LogisticRegression(), tmp_path)) != times(first)


def test_other_weights_fit_again(tmp_path):
    light, heavy = (run(LogisticRegression(), tmp_path, sample_weight=1 + w * Y) for w in (0, 9))
    assert heavy.predictions()["p_1"].mean() > light.predictions()["p_1"].mean() + 0.2
