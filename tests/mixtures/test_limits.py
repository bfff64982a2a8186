"""Detection limits and imputation, as users of the estimators meet them."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import ssdmm
from benchmarks import proofs
from benchmarks.limits import as_blanks
from ssdmm import plots
from ssdmm.errors import InputError
from ssdmm.evaluation import cross_validate, k_fold, load_dataset

pytestmark = pytest.mark.filterwarnings("ignore::ssdmm.errors.ConvergenceWarning", "ignore:Pareto")

QUICK = {"draws": 150, "chains": 1, "n_jobs": 1, "n_init": 3, "patience": 0, "method": "laplace"}
NORMAL = QUICK | {"n_components": 1, "correlation": "shared", "tails": "light"}
MEAN = np.log([5000, 900, 300, 20, 4.0])
LIMITS = pd.Series({"Cu": 20 * np.exp(-0.25 * 0.8), "As": 4 * np.exp(-0.5 * 0.9)})  # 40% and 30%


def soil(rows=300, seed=0, shift=0.0):
    """True amounts whose last three parts go together, and the table that a laboratory reports."""
    rng = np.random.default_rng(seed)
    logs = MEAN + shift + rng.normal(0, [0.15, 0.25, 0.2, 0.35, 0.5], (rows, 5))
    logs += rng.normal(size=(rows, 1)) * [0, 0, 0.6, 0.72, 0.75]
    true = pd.DataFrame(np.exp(logs), np.arange(rows) + 100, ["Si", "Fe", "Zn", "Cu", "As"])
    return true, true.mask(true < LIMITS.reindex(true.columns), 0.0)


@pytest.fixture(scope="module")
def fitted():
    mixture = ssdmm.Mixture(**QUICK, n_components=1, correlation="shared").set_params(
        method="nuts", tune=150
    )
    return mixture.fit(soil()[1], limits=LIMITS)


def test_one_censored_population_is_one_unbiased_component(fitted):
    sized = ssdmm.Mixture(**NORMAL | {"method": "ml", "n_components": "auto"}, max_components=3)
    assert sized.fit(soil()[1], limits=LIMITS).n_components_ == 1
    assert fitted.tails_ == "light"
    assert (fitted.n_censored_, fitted.n_zeros_) == ((soil()[1] == 0).sum(axis=None), 0)
    profile = fitted.profiles(0.99)
    assert (np.exp(MEAN) / np.exp(MEAN).sum() > profile.lower).all()
    assert (np.exp(MEAN) / np.exp(MEAN).sum() < profile.upper).all()
    np.testing.assert_allclose(profile.detected, (soil()[1] > 0).mean())
    assert all(check.passed for check in fitted.checks_.values())
    assert "below a detection limit" in str(fitted) and "detected in" in str(fitted)
    assert fitted.loo().elpd == pytest.approx(fitted.score(soil()[1], limits=LIMITS) * 300, abs=30)


def test_nuts_is_calibrated_and_the_check_catches_non_detects_taken_for_blanks():
    p_value, covered = proofs.calibration("nuts", 16, "censored-correlated")
    assert p_value > 0.01 and 0.82 < covered.mean() < 0.97
    with as_blanks():
        assert proofs.calibration("nuts", 16, "censored-correlated")[0] < 0.01


def test_every_way_to_give_limits_means_the_same(fitted):
    true, X = soil(20, 1)
    expected, whole = fitted.score_samples(X, limits=LIMITS), LIMITS.reindex(X.columns).fillna(0)
    by_cell = (X == 0) * whole
    for rows, limits in [
        (X, LIMITS.to_dict()),
        (X, whole.to_numpy()),
        (true, LIMITS),
        (X.iloc[:, ::-1], whole.to_numpy()[::-1]),
        (X, by_cell.iloc[::-1, ::-1]),
        (X, by_cell.reset_index(drop=True)),
        (X, by_cell.where(by_cell > 0).assign(Pb=1.0)),
        (X * 1e-6, LIMITS * 1e-6),
    ]:
        np.testing.assert_allclose(fitted.score_samples(rows, limits=limits), expected)
    np.testing.assert_allclose(fitted.score_samples(X[5:9], limits=by_cell), expected[5:9])
    np.testing.assert_allclose(fitted.score_samples(true, limits=1e-9), fitted.score_samples(true))


@pytest.mark.parametrize(
    ("arguments", "limits", "message"),
    [
        ({}, [1, 2], r"limits has the shape \(2,\)"),
        ({}, {"Pb": 1}, "limits names Pb"),
        ({}, {"Cu": -1}, "limit of column Cu is negative"),
        ({}, {"Cu": "<5"}, "limits must be numbers"),
        ({}, 1e9, "no part above zero and its detection limit"),
        ({"family": "gamma"}, LIMITS, "row 10., column .*takes limits"),
        ({"counts": True}, LIMITS, "Counts take no limits"),
        ({"embed": "whiten"}, LIMITS, "takes limits"),
    ],
)
def test_bad_limits_are_named(arguments, limits, message):
    with pytest.raises(InputError, match=message):
        ssdmm.Mixture(**arguments).fit(soil()[1], limits=limits)


def test_a_files_non_detects_never_pass_for_zeros(tmp_path, fitted):
    X = soil(40)[1]
    X.astype(object).mask(X == 0, "<3").to_csv(tmp_path / "soil.csv", index=False)
    data = load_dataset(tmp_path / "soil.csv")
    for call in (ssdmm.Mixture().fit, ssdmm.SimplexMap().fit, fitted.predict, fitted.impute):
        for rows in (data.X, data.X.iloc[::2] * 10):
            with pytest.raises(InputError, match=r"column Cu, As .*limits=data\.limits"):
                call(rows)
    assert (fitted.impute(data.X, limits=data.limits) > 0).all(axis=None)
    assert (fitted.impute(data.X, limits=0) == data.X).all(axis=None)


def test_imputation_fills_only_gaps_and_beats_a_share_of_the_limit(fitted):
    true, X = soil(400, 2)
    X.iloc[:60, 2], X.iloc[60, 1] = np.nan, 0.0
    below, blank = (X == 0) & X.columns.isin(LIMITS.index), X.isna()
    filled = fitted.impute(X.iloc[:, ::-1], limits=LIMITS)
    assert filled.index.equals(X.index) and list(filled) == list(X)[::-1]
    filled, limits = filled[X.columns], below * LIMITS.reindex(X.columns)
    assert (filled.equals(X.mask(below | blank, filled))) and (filled < limits)[below].any(
        axis=None
    )
    assert not (filled >= limits)[below].any(axis=None)

    def error(guess, cells):
        return np.sqrt(np.mean(np.log((guess / true).to_numpy()[cells]) ** 2))

    assert error(filled, below) < 0.85 * error(0.65 * limits, below)
    assert error(filled, blank) < 0.75 * error(0 * true + true.median(), blank)
    draws = fitted.impute(X, limits=LIMITS, draws=199, random_state=1)
    assert draws.shape == (199, *X.shape)
    lower, upper = np.quantile(draws, [0.05, 0.95], axis=0)
    assert 0.85 < ((lower < true) & (true < upper)).to_numpy()[below | blank].mean() < 0.95
    np.testing.assert_array_equal(draws, fitted.impute(X, limits=LIMITS, draws=199, random_state=1))


def test_plots_draw_non_detects_at_values_and_not_as_zeros(fitted):
    for rows in ({}, {"X": soil(50)[1], "limits": LIMITS}):
        assert not any(
            "zeros" in ax.get_title() for ax in plots.plot_predictive(fitted, **rows).axes
        )
        assert plots.plot_membership(fitted, **rows).has_data()
    plt.close("all")
    tree = fitted.inference_data()
    seen, simulated = (
        np.log(tree[name].y[..., -1]) for name in ("observed_data", "posterior_predictive")
    )
    assert float(seen.std()) == pytest.approx(float(simulated.std()), rel=0.1)


def test_a_blank_in_a_part_that_is_mostly_absent_becomes_zero():
    X = soil(200)[0].to_numpy().copy()
    X[20:, 4], X[:5, 4] = 0, np.nan
    mixture = ssdmm.Mixture(**NORMAL).fit(X)
    assert isinstance(filled := mixture.impute(X), np.ndarray) and not filled[:5, 4].any()
    assert (mixture.impute(X, draws=400)[:, :5, 4] > 0).mean() == pytest.approx(15 / 195, abs=0.03)


def test_novelty_flags_censored_rows_no_more_than_others(fitted):
    X = soil(2000, 3)[1]
    novelty, censored = fitted.novelty(X, limits=LIMITS), (X == 0).any(axis=1)
    assert 0.06 < (novelty > 0.9).mean() < 0.14
    assert (novelty[censored] > 0.9).mean() < 0.14
    strange = X[:1].assign(Zn=900.0, Cu=0.0, As=30.0)
    assert fitted.novelty(strange, limits={"Cu": 1.0}) > 0.99


def test_limits_move_with_slopes_and_with_new_groups():
    rng = np.random.default_rng(4)
    covariates = pd.DataFrame({"x": rng.normal(size=480), "site": np.arange(480) // 12})
    sites = rng.normal(0, [0.1, 0.1, 0.1, 0.5, 0.5], (40, 5))[covariates.site]
    true, X = soil(480, 4, np.outer(covariates.x, [0, 0, -0.5, 0.5, 0]) + sites)
    mixture = ssdmm.Mixture(**NORMAL, location="x + (1 | site)").set_params(method="nuts", tune=150)
    mixture.fit(X[:240], covariates=covariates[:240], limits=LIMITS)
    np.testing.assert_allclose(mixture.effects().estimate, [0, 0, -0.5, 0.5, 0], atol=0.08)
    new = {"covariates": covariates[240:], "limits": LIMITS}
    draws = mixture.impute(X[240:], draws=39, **new)
    ranks = (draws < true[240:].to_numpy()).mean(0)[X[240:] == 0]
    assert 0.8 < ((ranks > 0.05) & (ranks < 0.95)).mean() < 0.96
    as_blanks = mixture.score_samples(X[240:].replace(0, np.nan), covariates=covariates[240:])
    no_limit = mixture.score_samples(X[240:], **new | {"limits": (X[240:] == 0) * 1e9})
    np.testing.assert_allclose(no_limit, as_blanks, atol=1e-6)
    assert -1.5 < (mixture.score_samples(X[240:], **new) - as_blanks).mean() < -0.1


def test_weights_repeat_rows_and_every_method_agrees():
    X, weights = soil(120)[1], np.arange(120) % 3
    paper = QUICK | {"n_components": 1, "correlation": "none", "tails": "light", "method": "ml"}
    weighted = ssdmm.Mixture(**paper).fit(X, limits=LIMITS, sample_weight=weights)
    repeated = ssdmm.Mixture(**paper).fit(X.iloc[np.repeat(np.arange(120), weights)], limits=LIMITS)
    np.testing.assert_allclose(weighted.profiles()["mean"], repeated.profiles()["mean"], rtol=1e-2)
    gibbs = ssdmm.Mixture(**paper | {"method": "gibbs", "tune": 60, "draws": 60})
    gibbs.fit(X, limits=LIMITS, sample_weight=weights)
    np.testing.assert_allclose(gibbs.profiles()["mean"], weighted.profiles()["mean"], rtol=0.15)


def test_a_classifier_takes_a_part_that_one_class_never_shows(tmp_path):
    y = np.arange(600) % 2
    true, X = soil(600, 5, np.outer(y, [0, 0.4, 0, 0, -5]))
    assert not X.As[y == 1].any()
    classifier = ssdmm.MixtureClassifier(**NORMAL).fit(X[:160], y[:160], limits=LIMITS)
    assert classifier.score(X[160:], y[160:], limits=LIMITS) > 0.85
    assert (classifier.impute(X, limits=LIMITS).As < LIMITS.As).equals(true.As < LIMITS.As)
    for include_data in (False, True):
        ssdmm.save(classifier, tmp_path / "m", include_data=include_data)
        loaded = ssdmm.load(tmp_path / "m")
        for method in ("predict_proba", "predict_interval", "novelty", "impute"):
            ours, theirs = (getattr(m, method)(X[:20], limits=LIMITS) for m in (classifier, loaded))
            np.testing.assert_array_equal(ours, theirs)
    assert loaded.mixtures_[0].loo().elpd == classifier.mixtures_[0].loo().elpd


def test_the_harness_says_which_models_do_not_get_the_limits():
    X, y = soil(60)[1], np.arange(60) % 2
    model = ssdmm.MixtureClassifier(**NORMAL | {"method": "ml"}, calibrate=False)
    models = {"plain": model, "late": make_pipeline(FunctionTransformer(), model)}
    results = cross_validate(
        models, X, y, k_fold(y, folds=2, repeats=1), limits=LIMITS, progress=False
    )
    for fit in results.fits:
        assert not fit.error
        assert any("takes no limits" in text for text in fit.warnings) == (fit.model == "late")
