import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special

import ssdmm
from tests.support import PAPER, QUICK, clusters, simplex_grid, ssd_logpdf

pytestmark = pytest.mark.filterwarnings("ignore::ssdmm.ConvergenceWarning")

ROWS, LABELS, TRUTH = clusters(200, 4, 2)
FRAME = pd.DataFrame(ROWS, columns=["sand", "silt", "clay", "<b>peat"], index=range(2, 202))


def with_cell(value):
    frame = FRAME.astype(object) if isinstance(value, str) else FRAME.copy()
    frame.loc[7, "silt"] = value
    return frame


@pytest.mark.parametrize(
    ("rows", "arguments", "message"),
    [
        (with_cell(-1.0), {}, "Negative.*row 7, column silt.*whiten"),
        (with_cell(np.inf), {}, "Infinite.*row 7, column silt"),
        (with_cell("n.d."), {}, "not numbers.*row 7, column silt"),
        (with_cell(0.0), {"embed": "logratio", **PAPER}, "Zero.*row 7, column silt.*closure"),
        (with_cell(np.nan), {"family": "gaussian"}, "Missing.*row 7, column silt.*closure"),
        (with_cell(np.nan), {"embed": "whiten"}, "Missing.*row 7, column silt"),
        (FRAME.mul(FRAME.index != 9, axis=0), {}, "Row 9 has no part above zero"),
        (FRAME[:4], {}, "Too few rows"),
        (FRAME.iloc[[0, 1] * 20], {}, "Too few distinct rows"),
        (FRAME, {"embed": "whiten"}, "logratio"),
        (FRAME.assign(clay=3.0), {"embed": "minmax"}, "Column clay has the same value"),
        (FRAME[["sand"]], {}, "at least 2 columns"),
        (FRAME, {"family": "beta"}, "family must be one of ssd"),
        (FRAME, {"n_components": 2.5}, "n_components"),
        (FRAME, {"priors": ssdmm.Priors(alpha=3)}, r"alpha takes \(shape, rate\)"),
        (FRAME, {"priors": ssdmm.Priors(a=(2, -1))}, "rate of the Gamma prior on a"),
        (FRAME, {"priors": ssdmm.Priors(lam=[1, 2])}, r"broadcasts to \(3, 4\)"),
        (FRAME, {"priors": ssdmm.Priors(rate=(1, 1))}, "has no rate"),
        (FRAME, {"priors": ssdmm.Priors(alpha=(2, 1), rate=(1, 1))}, "has no rate"),
        (FRAME, {"family": "dirichlet", "priors": ssdmm.Priors(a=(2, 2), weights=1)}, "has no a,"),
        (FRAME, {"correlation": "full", "priors": ssdmm.Priors(alpha=(2, 1))}, "has no alpha"),
        (FRAME, {"family": "gamma", "tails": "heavy"}, "parts of family='ssd'"),
        (FRAME.assign(sum=FRAME.sum(axis=1)), {}, "sum.*total"),
        (FRAME.assign(sample=range(1, 201)), {}, "'sample' is the row number"),
    ],
)
def test_bad_input_is_named(rows, arguments, message):
    with pytest.raises(ssdmm.InputError, match=message):
        ssdmm.Mixture(**arguments).fit(rows)


def test_units_and_rounding_do_not_change_the_fit():
    def scores(rows):
        return (
            ssdmm.Mixture(n_components=2, method="laplace", **PAPER).fit(rows).score_samples(ROWS)
        )

    totals = np.random.default_rng(0).uniform(1e5, 1e6, (200, 1))
    for rows in (100 * ROWS, ROWS.astype("f4"), (totals * ROWS).astype(int), ROWS.round(5)):
        np.testing.assert_allclose(scores(rows), scores(ROWS), atol=0.03)


@pytest.mark.parametrize("method", ["nuts", "gibbs", "laplace", "ml"])
@pytest.mark.parametrize(
    "rows",
    [
        np.vstack([ROWS[:60], np.tile(ROWS[0], (40, 1))]),
        np.column_stack([ROWS, np.full(200, 0.7)]),
        np.column_stack([ROWS, np.zeros(200)]),
        np.vstack([ROWS, [1e-200, 1, 1e-30, 1]]),
        ROWS[LABELS == 0],
    ],
    ids=["duplicates", "constant", "all zero", "outlier", "one cluster"],
)
def test_awkward_tables_give_a_finite_fit(rows, method):
    mixture = ssdmm.Mixture(method=method, draws=100, chains=2, n_jobs=1, n_init=3, patience=0).fit(
        rows
    )
    assert np.isfinite(mixture.score_samples(rows)).all()
    np.testing.assert_allclose(mixture.predict_proba(rows).sum(1), 1)
    assert all(np.isfinite(draws).all() for draws in mixture.idata_.posterior.values())


@pytest.mark.parametrize("family", ["ssd", "scaled-dirichlet", "gamma"])
@pytest.mark.parametrize("outlier", [1e4, 1e6, 1e12])
def test_maximum_likelihood_does_not_climb_rounding_errors(family, outlier):
    rows = np.random.default_rng(0).normal(size=(600, 5))
    rows[0, 0] = outlier
    mixture = ssdmm.Mixture(family, method="ml", embed="whiten", patience=0, **PAPER)
    scores = mixture.fit(rows).score_samples(rows[1:])
    truth = -(rows[1:] ** 2 + np.log(2 * np.pi)).sum(1).mean() / 2
    assert truth - np.log(outlier) < scores.mean() < truth + 0.5


def parameters(mixture):
    return {name: draws.values[0, 0] for name, draws in mixture.idata_.posterior.items()}


def test_a_missing_part_is_integrated_out_and_is_not_a_zero():
    mixture = ssdmm.Mixture(n_components=2, method="ml", **PAPER).fit(ROWS)
    fit, known = parameters(mixture), np.array([0.6, 0.3, 0.1])
    last = special.expit(np.linspace(-15, 15, 3001))
    full = np.column_stack([np.outer(1 - last, known), last])
    density = np.exp(ssd_logpdf(full[:, None], fit["alpha"], fit["lam"], fit["a"])) @ fit["weights"]
    marginal = np.log(np.trapezoid(density * (1 - last) ** 2, last))
    blank, zero = mixture.score_samples([[*known, np.nan], [*known, 0]])
    assert blank == pytest.approx(marginal, abs=1e-4)
    assert zero == pytest.approx(marginal - np.log(202), abs=1e-4)


def test_zeros_are_modelled_and_the_whole_law_has_mass_one():
    rows, labels, _ = clusters(600, 3, 2)
    rng = np.random.default_rng(0)
    zero = rng.random(rows.shape) < np.array([[0.1, 0.4, 0.2], [0.3, 0.1, 0.2]])[labels]
    rows = np.where(zero, 0, rows)[~zero.all(1)]
    rows[np.flatnonzero((rows > 0).all(1))[:9], 2] = np.nan
    mixture = ssdmm.Mixture(n_components=2, method="ml", **PAPER).fit(rows)
    assert (mixture.n_zeros_, mixture.n_missing_) == ((rows == 0).sum(), 9)
    assert "9 missing parts" in str(mixture)
    presence = parameters(mixture)["presence"]
    np.testing.assert_allclose(presence, [[0.9, 0.6, 0.8], [0.7, 0.9, 0.8]], atol=0.08)

    points, area = simplex_grid()
    mass = np.exp(mixture.score_samples(points)) @ area
    mass += np.exp(mixture.score_samples(np.eye(3))).sum()
    share = special.expit(np.linspace(-15, 15, 3001))
    for part in range(3):
        edge = np.insert(np.column_stack([share, 1 - share]), part, 0, axis=1)
        mass += np.trapezoid(np.exp(mixture.score_samples(edge)), share)
    assert mass == pytest.approx(1, abs=1e-3)
    assert (mixture.sample(5000)[0] == 0).mean() == pytest.approx((rows == 0).mean(), abs=0.02)


def test_priors_by_component_decide_the_labels_and_are_printed():
    for order in ([0, 1], [1, 0]):
        priors = ssdmm.Priors(alpha=(2, [0.1, 0.2, 0.1, 0.1]), lam=1 + 20 * TRUTH["lam"][order])
        mixture = ssdmm.Mixture(n_components=2, priors=priors, **QUICK).fit(FRAME)
        assert (mixture.predict(FRAME) == np.array(order)[LABELS]).mean() > 0.98
    assert "Gamma(shape=2, rate=0.1 to 0.2)" in str(mixture)
    page = mixture._repr_html_()
    assert "&lt;b&gt;peat" in page
    assert "<b>" not in page


def test_default_priors_follow_the_spread_of_the_data():
    for total in (0.5, 50, 50_000):
        rows = np.random.default_rng(0).dirichlet(total * np.array([1, 2, 3]), 500)
        alpha = ssdmm.Mixture("dirichlet", 1, "laplace").fit(rows).idata_.posterior["alpha"]
        np.testing.assert_allclose(
            alpha.mean(("chain", "draw", "component")), total * np.array([1, 2, 3]), 0.15
        )


def test_columns_are_matched_by_name_and_strange_rows_are_flagged():
    mixture = ssdmm.Mixture(n_components=2, **QUICK).fit(FRAME)
    np.testing.assert_array_equal(mixture.predict(FRAME.iloc[:, ::-1]), mixture.predict(FRAME))
    strange = pd.DataFrame([[1, 1, 30, 1], [1, 1e-9, 1e-9, 1e-9]], columns=FRAME.columns)
    assert (mixture.novelty(strange) == 1).all()
    assert mixture.novelty(FRAME).mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("names", [[63, 125, 250, 500], [0.5, 1.0, 2.0, 4.0], [0, 1, 2, 3]])
def test_names_that_are_numbers_are_names(names, tmp_path):
    frame = FRAME.set_axis(names, axis=1)
    ssdmm.Mixture("dirichlet", 2, "ml").fit(frame).save(tmp_path / "model")
    mixture = ssdmm.load(tmp_path / "model")
    np.testing.assert_array_equal(mixture.predict(frame.iloc[:, ::-1]), mixture.predict(frame))
    assert len(set(mixture.predict(frame))) == 2


def test_empty_priors_change_nothing():
    def fitted(priors):
        model = ssdmm.MixtureClassifier(method="ml", priors=priors, **PAPER)
        return model.fit(ROWS[:60], LABELS[:60]).predict_proba(ROWS)

    np.testing.assert_array_equal(fitted(ssdmm.Priors()), fitted(None))


def test_more_parameters_than_rows(data):
    counts = pd.read_csv(data / "tables" / "twins_microbiome.csv").iloc[:, 2:]
    mixture = ssdmm.Mixture(
        n_components=2, draws=100, chains=2, n_init=2, patience=0, counts=False, **PAPER
    ).fit(counts[:250])
    assert np.isfinite(mixture.score_samples(counts[250:])).all()
    np.testing.assert_allclose(mixture.predict_proba(counts).sum(1), 1)


@pytest.mark.parametrize("family", ["ssd", "gamma", "gaussian"])
def test_the_pymc_model_replicates_the_rows(family):
    rows = ROWS.copy()
    if family == "ssd":
        rows[::4, 0], rows[1, 2] = 0, np.nan
    mixture = ssdmm.Mixture(family, 2, "laplace", draws=20, chains=1).fit(rows)
    with mixture.model_:
        drawn = pm.sample_posterior_predictive(mixture.idata_, random_seed=0, progressbar=False)
    drawn, seen = drawn.posterior_predictive["y"].values, mixture.idata_.observed_data["y"].values
    gaps = np.nanmean(drawn, (0, 1, 2)) - np.nanmean(seen, 0)
    assert np.abs(gaps / np.nanstd(seen, 0)).max() < 0.2
    assert (drawn == 0).mean() == pytest.approx((seen == 0).mean(), abs=0.02)


def test_any_index_is_saved(tmp_path):
    frame = FRAME.set_axis(pd.date_range("2020-01-01", periods=200, tz="UTC"))
    ssdmm.Mixture(method="ml", n_init=1).fit(frame).save(tmp_path / "model", include_data=True)
    assert (
        ssdmm.load(tmp_path / "model")
        .idata_.observed_data["row"]
        .values[0]
        .startswith("2020-01-01")
    )


def test_loo_takes_a_row_whose_density_is_the_same_in_every_draw():
    rows = ROWS[LABELS == 0].copy()
    rows[3, 1:] = np.nan
    result = ssdmm.Mixture(n_components=1, **QUICK, **PAPER).fit(rows).loo()
    assert result.elpd_i.values[3] == pytest.approx(0, abs=1e-6)
