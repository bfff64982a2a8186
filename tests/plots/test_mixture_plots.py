"""The mixture plots draw the model's numbers in the right places."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.stats import dirichlet

import ssdmm
from ssdmm import InputError, plots

QUICK = {"method": "laplace", "draws": 200, "chains": 2, "n_init": 2, "n_jobs": 1}
ROWS = ssdmm.evaluation.simulated_sediments(200).X.rename(columns={"shell": r"$\oops$"})
TRIANGLE = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])

pytestmark = pytest.mark.filterwarnings("ignore::ssdmm.ConvergenceWarning")


@pytest.fixture(scope="module")
def mixture():
    return ssdmm.Mixture(**QUICK).fit(ROWS)


@pytest.fixture(autouse=True)
def _render_and_close():
    """Drawing would fail on a name that matplotlib took for mathematics."""
    yield
    for number in plt.get_fignums():
        plt.figure(number).draw_without_rendering()
    plt.close("all")


def points(ax):
    return np.vstack([c.get_offsets() for c in ax.collections if "component" in c.get_label()])


@pytest.mark.parametrize("columns", [3, 4])
def test_ternary_regions_hold_their_share_of_the_true_distribution(columns):
    alpha = np.array([3.0, 5, 4, 2])[:columns]
    rows = dirichlet(alpha).rvs(1500, random_state=0)
    fitted = ssdmm.Mixture("dirichlet", 1, "ml", n_jobs=1).fit(rows)
    ax = plots.plot_ternary(fitted, rows)
    np.testing.assert_allclose(points(ax), rows[:, :3] / rows[:, :3].sum(1)[:, None] @ TRIANGLE)
    fresh = dirichlet(alpha[:3]).rvs(3000, random_state=1) @ TRIANGLE
    rings = [
        sum(plt.Polygon(loop).get_path().contains_points(fresh) for loop in path.to_polygons()) % 2
        for path in ax.collections[0].get_paths()
    ]
    np.testing.assert_allclose(np.mean(rings, axis=1), [0.15, 0.3, 0.5], atol=0.05)


def test_ternary_zooms_on_a_corner_and_labels_it_truly():
    rows = dirichlet([800, 120, 80]).rvs(100, random_state=0)
    ax = plots.plot_ternary(ssdmm.Mixture("dirichlet", 1, "ml").fit(rows), rows)
    ticks = [float(t.get_text()[:-1]) / 100 for t in ax.texts if t.get_text().endswith("%")]
    top = np.interp(points(ax)[:, 1] / 0.75**0.5, [0.2, 0.8], [ticks[8], ticks[11]])
    inside = (rows[:, 2] > ticks[8]) & (rows[:, 2] < ticks[11])
    assert ticks[0] > 0.7
    assert inside.sum() > 20
    np.testing.assert_allclose(top[inside], rows[inside, 2], atol=0.006)


def test_biplot_shows_the_principal_axes_of_the_log_ratios(mixture):
    centred = np.log(ROWS.to_numpy())
    centred -= centred.mean(1, keepdims=True)
    left, values, _ = np.linalg.svd(centred - centred.mean(0), full_matrices=False)
    ax = plots.plot_biplot(mixture, ROWS[ROWS.columns[::-1]])
    order = np.argsort(mixture.predict(ROWS), kind="stable")
    np.testing.assert_allclose(abs(points(ax)), abs(left[order, :2]) * 200**0.5, atol=1e-6)
    assert f"{values[0] ** 2 / (values**2).sum():.0%}" in ax.get_xlabel()


def test_profiles_are_the_models(mixture):
    ax = plots.plot_profiles(mixture, parts=["clay", "sand"])
    table = mixture.profiles().set_index(["component", "part"])["mean"]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["clay", "sand"]
    for component, line in enumerate(ax.lines):
        np.testing.assert_allclose(line.get_xdata(), table[component][["clay", "sand"]])


def test_membership_counts_the_unsure_rows(mixture):
    unsure = (mixture.predict_proba(ROWS).max(axis=1) < 0.9).sum()
    assert plots.plot_membership(mixture, ROWS).get_title().startswith(f"{unsure} of 200 ")


def test_selection_is_the_posterior_over_k(mixture):
    auto = ssdmm.Mixture(n_components="auto", max_components=2, **QUICK).fit(ROWS[:60])
    heights = [bar.get_height() for bar in plots.plot_selection(auto).patches]
    np.testing.assert_allclose(heights, auto.selection_["probability"])
    with pytest.raises(InputError, match="auto"):
        plots.plot_selection(mixture)


def test_the_posterior_predicts_the_data_and_the_prior_does_not(mixture):
    def mismatch(prior):
        panel = plots.plot_predictive(mixture, ROWS, prior=prior).axes[0]
        data, model = (np.cumsum(stairs.get_data().values) for stairs in panel.patches)
        return abs(data - model).max()

    assert mismatch(False) < 0.08 < mismatch(True)


@pytest.mark.parametrize("embed", ["closure", "whiten"])
def test_plots_take_zeros_blanks_and_plain_features(embed):
    rows = ROWS.copy()
    if embed == "closure":
        rows.iloc[::7, 3], rows.iloc[::9, 1] = 0, np.nan
    else:
        rows = np.log(rows)
    fitted = ssdmm.Mixture(n_components=2, method="ml", embed=embed, n_init=1).fit(rows)
    assert np.isfinite(points(plots.plot_biplot(fitted, rows))).all()
    assert len(plots.plot_predictive(fitted, rows).axes) == 6
    assert len(plots.plot_profiles(fitted).get_yticklabels()) == 5
    if embed == "whiten":
        with pytest.raises(InputError, match="plot_biplot"):
            plots.plot_ternary(fitted, rows)
    else:
        assert len(points(plots.plot_ternary(fitted, rows))) == rows.silt.count()
