import numpy as np
import pandas as pd
import pytest
from scipy import special

import ssdmm
from ssdmm.estimators.importance import importance
from tests.support import QUICK

pytestmark = pytest.mark.filterwarnings("ignore::ssdmm.ConvergenceWarning")


@pytest.mark.parametrize("groups", [2, 4])
def test_a_cut_at_nine_tenths_makes_few_false_discoveries_though_closure_moves_every_part(groups):
    rng, false, true = np.random.default_rng(0), 0, 0
    for _ in range(10):
        sd = rng.uniform(0.05, 0.15, 200)
        estimates = rng.normal(size=200) + rng.normal(size=(groups, 200)) * sd
        estimates[0, :10] += rng.uniform(0.5, 3, 10)
        draws = special.log_softmax(estimates + rng.normal(size=(300, groups, 200)) * sd, -1)
        found = importance(draws, True, list(range(groups)), list(range(200)), [0.05, 0.95])
        false, true = (
            false + (found.probability[10:] > 0.9).sum(),
            true + (found.probability[:10] > 0.9).sum(),
        )
    assert true > 85
    assert false < 0.05 * true


def test_clusters_and_classes_name_the_parts_that_differ_and_by_how_much():
    rng, labels = np.random.default_rng(0), np.arange(240) % 2
    logs = rng.normal(0, 0.2, (240, 10)) + np.outer(labels, [2.0, -1.0] + [0] * 8)
    frame = pd.DataFrame(special.softmax(logs, 1), columns=list("abcdefghij"))
    classifier = ssdmm.MixtureClassifier(n_components=1, **QUICK).fit(
        frame, np.array(["x", "y"])[labels]
    )
    for model in (ssdmm.Mixture(n_components=2, **QUICK).fit(frame), classifier):
        table = model.importance()
        assert list(table.index[table.probability > 0.9]) == ["a", "b"]
        np.testing.assert_allclose(table["size"][:2], [2, 1], atol=0.08)
    assert list(table.highest[:2]) == ["y", "x"]
    assert ssdmm.plots.plot_importance(classifier).get_yticklabels()[0].get_text() == "a (1.00)"
    with pytest.raises(ssdmm.InputError, match="only one"):
        classifier.mixtures_[0].importance()
