"""The named models are what their names say, whatever the estimators' defaults."""

import pytest

import ssdmm
from ssdmm.evaluation import catalogue


@pytest.mark.parametrize("build", [catalogue.classifiers, catalogue.clusterers])
def test_only_ssd_auto_departs_from_the_papers_structure(build):
    models = build(catalogue.MIXTURES, {"embed": "closure"})
    auto, default = models.pop("SSD-auto"), ssdmm.Mixture()
    for name in ("family", "method", "correlation", "tails"):
        assert getattr(auto, name) == getattr(default, name)
    assert {(model.correlation, model.tails) for model in models.values()} == {("none", "light")}
    assert len(catalogue.PAPER_MODELS) == 9
