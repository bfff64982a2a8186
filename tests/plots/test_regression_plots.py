"""The plots of regressions, gaps and loaded models draw the truth in the right places."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import special

import ssdmm
from ssdmm import InputError, plots

QUICK = {"method": "laplace", "draws": 100, "chains": 2, "n_init": 2, "n_jobs": 1, "patience": 0}
PAPER = {"correlation": "none", "tails": "light"}
PARTS, SLOPE, PEAT = ["sand", "silt", r"$\oops$"], np.array([-0.02, 0, 0.02]), np.array([0, 1, -1])
RNG = np.random.default_rng(0)
ABOUT = pd.DataFrame({"depth": RNG.uniform(-50, 50, 200), "soil": ["loam"] * 120 + ["peat"] * 80})


def truth(depth, peat, noise=0):
    logs = np.outer(depth, SLOPE) + 0.5 * np.outer(peat, PEAT) + noise
    return pd.DataFrame(special.softmax(logs, axis=1), columns=PARTS)


ROWS = truth(ABOUT.depth, ABOUT.soil == "peat", RNG.normal(0, 0.15, (200, 3)))

pytestmark = pytest.mark.filterwarnings("ignore::ssdmm.ConvergenceWarning")


@pytest.fixture(autouse=True)
def _render_and_close():
    yield
    for number in plt.get_fignums():
        plt.figure(number).draw_without_rendering()
    plt.close("all")


@pytest.fixture(scope="module")
def fitted():
    structure = {"correlation": "shared", "tails": "heavy", "location": "depth + soil"}
    return ssdmm.Mixture(n_components=1, **structure, **QUICK).fit(ROWS, covariates=ABOUT)


@pytest.fixture(scope="module")
def loaded(fitted, tmp_path_factory):
    fitted.save(path := tmp_path_factory.mktemp("plots") / "model")
    return ssdmm.load(path)


def test_lines_along_a_number_follow_the_truth_among_the_rows(fitted):
    figure = plots.plot_along(fitted, "depth", ROWS, ABOUT[::-1], by="soil")
    for part, ax in zip(PARTS, figure.axes, strict=True):
        for peat, line in enumerate(ax.lines):
            depth, share = line.get_data()
            np.testing.assert_allclose(share, truth(depth, [peat])[part], atol=0.02)
        np.testing.assert_allclose(ax.collections[-1].get_offsets(), np.c_[ABOUT.depth, ROWS[part]])
    assert [text.get_text() for text in figure.legends[0].texts] == ["soil = loam", "soil = peat"]


def test_the_other_covariates_are_held_and_named(fitted, loaded):
    assert plots.plot_along(fitted, "depth").get_suptitle().endswith("at soil = loam")
    figure = plots.plot_along(loaded, "soil", at={"depth": 30})
    assert figure.get_suptitle().endswith("at depth = 30")
    shares = figure.axes[1].lines[0].get_ydata()
    np.testing.assert_allclose(shares, truth([30], [0, 1]).silt, atol=0.02)
    for covariate, arguments, message in [
        ("depth", {}, "values= of depth"),
        ("soil", {}, r"at=\{'depth'"),
        ("height", {}, "choose from"),
        ("soil", {"by": "depth", "covariates": ABOUT}, "by must be"),
    ]:
        with pytest.raises(InputError, match=message):
            plots.plot_along(loaded, covariate, **arguments)


def test_weights_are_drawn_along_their_covariate():
    deep = RNG.random(200) < special.expit(ABOUT.depth / 10)
    rows = truth([0], 3 * deep, RNG.normal(0, 0.15, (200, 3)))
    model = ssdmm.Mixture(n_components=2, membership="depth", **PAPER, **QUICK)
    ax = plots.plot_along(model.fit(rows, covariates=ABOUT), "depth").axes[-1]
    depth, weight = max(ax.lines, key=lambda line: line.get_ydata()[-1]).get_data()
    np.testing.assert_allclose(weight, special.expit(depth / 10), atol=0.15)
    slopes = plots.plot_effects(model).axes[0].collections[1].get_offsets()[:, 0]
    np.testing.assert_allclose(np.sort(slopes), [-0.05, 0.05], atol=0.02)


def test_effects_are_drawn_by_term(loaded):
    figure = plots.plot_effects(loaded)
    assert [ax.get_title() for ax in figure.axes] == ["depth", "soil[peat]"]
    for ax, effect in zip(figure.axes, (SLOPE, 0.5 * PEAT), strict=True):
        drawn = ax.collections[1].get_offsets()[:, 0]
        np.testing.assert_allclose(drawn, effect, atol=0.15 * effect.max())
    with pytest.raises(InputError, match="no term height"):
        plots.plot_effects(loaded, ["height"])


def test_a_loaded_regression_is_checked_at_the_rows_covariates(loaded):
    panel = plots.plot_predictive(loaded, ROWS, covariates=ABOUT).axes[0]
    data, model = (np.cumsum(stairs.get_data().values) for stairs in panel.patches)
    assert abs(data - model).max() < 0.06
    for plot in (plots.plot_ternary, plots.plot_biplot, plots.plot_predictive):
        with pytest.raises(InputError, match="Pass covariates="):
            plot(loaded, ROWS)
    for plot in (plots.plot_ternary, plots.plot_biplot):
        drawn = plot(loaded, ROWS, covariates=ABOUT).collections
        assert [len(c.get_offsets()) for c in drawn if "component" in c.get_label()] == [200]
    assert "of 200 rows" in plots.plot_membership(loaded, ROWS, covariates=ABOUT).get_title()
    with pytest.raises(InputError, match="include_data"):
        plots.plot_membership(loaded)
    line = plots.plot_profiles(loaded, covariates={"depth": [40], "soil": ["peat"]}).lines[0]
    np.testing.assert_allclose(line.get_xdata(), truth([40], [1]).iloc[0], atol=0.02)


def test_gaps_are_marked_and_not_drawn_as_findings():
    second = np.arange(200) >= 120
    rows = truth([0], 4 * second, RNG.normal(0, 0.15, (200, 3)))
    rows["gold"] = np.where(second, np.nan, RNG.gamma(30, 0.003, 200))
    rows["tin"] = RNG.gamma(30, 0.003, 200) * (second & (np.arange(200) % 2 == 0))
    model = ssdmm.Mixture(n_components=2, **PAPER, **QUICK).fit(rows)
    ax = plots.plot_profiles(model)
    notes = {(round(text.get_position()[1]), text.get_text()) for text in ax.texts}
    assert {(3, "not measured"), (4, "never seen")} < notes
    (presence,) = (int(text[-3:-1]) for _, text in notes if text.startswith("present"))
    assert abs(presence - 50) < 6
    assert np.isnan(ax.lines[1].get_xdata()[3]) and np.isnan(ax.lines[0].get_xdata()[4])
    ternary = plots.plot_ternary(model, rows, ["sand", "silt", "gold"])
    assert any(text.get_text().startswith("80 of 200 rows are left out") for text in ternary.texts)
