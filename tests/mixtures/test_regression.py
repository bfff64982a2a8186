"""Covariates, groups, weights and partial labels, as a user meets them."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import ssdmm
from ssdmm import InputError
from tests.support import simplex_grid, ssd_logpdf

PAPER = {"correlation": "none", "tails": "light"}
QUICK = {"draws": 200, "chains": 2, "n_jobs": 1, "n_init": 2, "patience": 0}
SLOPE, PEAT = np.array([-0.4, 0.1, 0.3]), np.array([0.0, 0.5, -0.5])
APART = np.array([1.5, -1.5, 0.0])

pytestmark = pytest.mark.filterwarnings("ignore::ssdmm.ConvergenceWarning")


def about(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    soil, site = rng.choice(["loam", "peat"], rows), np.arange(rows) % 15
    return pd.DataFrame({"x": rng.normal(size=rows), "soil": soil, "site": site})


def shares(*effects, seed=1):
    """Dirichlet rows, perturbed by each covariate times its effect."""
    offset = sum(np.outer(covariate, effect) for covariate, effect in effects)
    logs = np.log(np.random.default_rng(seed).gamma(25, size=offset.shape)) + offset
    return pd.DataFrame(special.softmax(logs, axis=1), columns=["a", "b", "c"])


def mixture(components=1, method="laplace", **arguments):
    return ssdmm.Mixture(n_components=components, method=method, **PAPER | QUICK | arguments)


def assert_recovers(effects, truth, most_width):
    """The truth is within twice the 90% interval's reach, and that interval is narrow."""
    assert (abs(effects.estimate - truth) < effects.upper - effects.lower).all()
    assert (effects.upper - effects.lower).max() < most_width


@pytest.mark.parametrize(
    "arguments",
    [
        {"method": "nuts"},
        {"method": "gibbs"},
        {"correlation": "shared", "tails": "heavy"},
        {"family": "logistic-normal", "embed": "logratio"},
        {"embed": "logratio"},
    ],
    ids=str,
)
def test_slopes_categories_and_interactions_are_recovered(arguments):
    data = about()
    data["x"], peat = 100 + 20 * data.x, data.soil == "peat"
    rows = shares((data.x - 100, SLOPE / 20), (peat, PEAT), ((data.x - 100) * peat, PEAT / 50))
    model = mixture(location="I(x - 100) * soil", **arguments).fit(rows, covariates=data)
    effects = model.effects()
    assert list(effects) == ["component", "term", "part", "estimate", "lower", "upper"]
    truths = {"I(x - 100)": SLOPE / 20, "soil[peat]": PEAT, "I(x - 100):soil[peat]": PEAT / 50}
    assert set(effects.term) == set(truths)
    for term, truth in truths.items():
        assert_recovers(effects[effects.term == term], truth, truth.max() / 2)


def test_features_keep_their_units():
    data, rng = about(), np.random.default_rng(2)
    rows = np.outer(data.x, [30, -0.5]) + rng.normal(size=(300, 2)) * [10, 0.2]
    model = mixture(family="gaussian", embed="whiten", location="x").fit(rows, covariates=data)
    fitted = [stats.linregress(data.x, column) for column in rows.T]
    effects = model.effects()
    np.testing.assert_allclose(effects.estimate, [line.slope for line in fitted], rtol=0.01)
    widths = [2 * 1.645 * line.stderr for line in fitted]
    np.testing.assert_allclose(effects.upper - effects.lower, widths, rtol=0.25)


@pytest.mark.parametrize("formula", ["bs(x, df=6)", "poly(x, 5)"])
def test_a_curve_is_followed(formula):
    data = pd.DataFrame({"x": np.linspace(0, 6, 300)})
    model = mixture(method="ml", location=formula).fit(
        shares((np.sin(data.x), SLOPE)), covariates=data
    )
    grid = np.linspace(0.3, 5.7, 10)
    found = model.profiles(covariates={"x": grid})["mean"].to_numpy().reshape(-1, 3)
    # The best straight line is off by 0.03.
    assert abs(found - special.softmax(np.outer(np.sin(grid), SLOPE), 1)).mean() < 0.01


def test_components_have_their_own_slopes_and_odds():
    data = about(500)
    second = np.random.default_rng(2).random(500) < special.expit(-1 + 1.5 * data.x)
    rows = shares((second, 2 * APART), (data.x * ~second, SLOPE), (data.x * second, PEAT))
    model = mixture(2, location="(x | component)", membership="x").fit(rows, covariates=data)
    assert (model.predict(rows, covariates=data) == second).all()
    assert_recovers(model.effects(), np.r_[SLOPE, PEAT], 0.1)
    assert_recovers(model.effects(of="membership"), [-0.75, 0.75], 0.35)
    _, labels = model.sample(2000, covariates={"x": [2.0]})
    assert labels.mean() == pytest.approx(special.expit(2), abs=0.06)


@pytest.fixture(scope="module")
def grouped():
    data, intercepts = about(), np.random.default_rng(3).normal(0, 0.6, (15, 3))
    rows = shares((data.x, SLOPE), *((data.site == g, intercepts[g]) for g in range(15)))
    model = mixture(method="nuts", location="x + (1 | site)").fit(rows, covariates=data)
    return model, rows, data, intercepts


def test_group_intercepts_are_recovered(grouped):
    model, _, _, intercepts = grouped
    effects = model.effects(groups=True)
    assert_recovers(effects[effects.term == "x"], SLOPE, 0.05)
    found = effects.estimate[effects.term != "x"].to_numpy().reshape(15, 3)
    truth = intercepts - intercepts.mean(1, keepdims=True)
    np.testing.assert_allclose(found - found.mean(0), truth - truth.mean(0), atol=0.15)


def test_an_unseen_groups_density_is_the_integral_over_its_intercept(grouped):
    model, _, data, _ = grouped
    points = special.softmax([[0, 0, 0], [1, -0.5, 0], [-1.5, 0.5, 1]], axis=1)
    new = {"x": [0.5] * 3, "site": ["elsewhere"] * 3}
    found = model.score_samples(pd.DataFrame(points, columns=[*"abc"]), covariates=new)
    draws = {name: array.values.reshape(400, -1) for name, array in model.idata_.posterior.items()}
    noise = np.random.default_rng(0).normal(size=(2000, 400, 3)) * draws["location_sd"]
    lam = draws["lam"] * np.exp((0.5 - data.x.mean()) * draws["location"] + noise)
    brute = [np.exp(ssd_logpdf(y, draws["alpha"], lam, draws["a"][:, 0])).mean() for y in points]
    np.testing.assert_allclose(found, np.log(brute), atol=0.15)


def test_an_unseen_group_is_integrated_in_many_parts_and_far_out():
    """Given its scale, a Student row plus an intercept is normal; that leaves one integral."""
    rng, site = np.random.default_rng(0), np.arange(200) % 10
    noise = rng.normal(0, 0.2, (208, 12)) / np.sqrt(rng.gamma(2, 0.5, (208, 1)))
    noise[-1] *= 15
    logs = rng.normal(0, 0.6, (18, 12))[np.r_[site, 10:18]] + noise
    rows, new = np.split(special.softmax(logs, axis=1), [200])
    model = mixture(location="(1 | site)", correlation="shared", tails="heavy", draws=16)
    draws = model.fit(rows, covariates={"site": site}).idata_.posterior
    basis, terms = np.eye(12)[:-1] - np.eye(12)[-1], []
    scales = np.exp(np.linspace(-14, 4, 60))
    for s in range(32):
        draw = {name: array.values[0, s] for name, array in draws.items()}
        factor = np.diag(np.sqrt(draw["precision"]))
        factor[np.triu_indices(11, 1)] = draw["coupling"]
        own, group = np.linalg.inv(factor.T @ factor), basis * draw["location_sd"] ** 2 @ basis.T
        ratios, dof = (np.log(new) - draw["centre"]) @ basis.T, draw["dof"][0]
        mass = stats.gamma.logpdf(scales, dof / 2, scale=2 / dof) + np.log(scales * 18 / 59)
        for scale, weight in zip(scales, mass, strict=True):
            terms.append(weight + stats.multivariate_normal.logpdf(ratios, cov=own / scale + group))
    exact = special.logsumexp(terms, 0) - np.log(32) - np.log(new).sum(1)
    found = model.score_samples(new, covariates={"site": ["new"] * 8})
    np.testing.assert_allclose(found, exact, atol=0.12)


def test_an_unseen_groups_density_has_mass_one():
    data, rng = about(), np.random.default_rng(3)
    second = rng.random(300) < special.expit(rng.normal(0, 1.5, 15)[data.site])
    rows = shares((second, APART), *((data.site == g, rng.normal(0, 0.4, 3)) for g in range(15)))
    structure = {"correlation": "shared", "tails": "heavy"}
    model = mixture(2, "ml", location="(1 | site)", membership="(1 | site)", **structure)
    model.fit(rows.to_numpy(), covariates=data)
    points, areas = simplex_grid(0.5, 8)
    new = pd.DataFrame({"site": [99] * len(points)})
    mass = np.exp(model.score_samples(points, covariates=new)) * areas
    assert mass.sum() == pytest.approx(1, abs=0.03)
    drawn, labels = model.sample(5000, covariates=new[:1])
    np.testing.assert_allclose(mass @ points, drawn.mean(0), atol=0.02)
    weights = mass @ model.predict_proba(points, covariates=new)
    assert weights[1] == pytest.approx(labels.mean(), abs=0.04)


def test_a_row_is_scored_alike_whatever_its_company_and_spelling(grouped):
    model, rows, data, _ = grouped
    rows, data = rows[:4], data[:4]
    mixed = model.score_samples(rows, covariates=data.assign(site=["0", "01", "2.0", "new"]))
    np.testing.assert_allclose(mixed[:3], model.score_samples(rows, covariates=data)[:3])
    alone = model.score_samples(rows[3:], covariates=data[3:].assign(site=77))
    assert mixed[3] == pytest.approx(alone[0])
    np.testing.assert_array_equal(
        model.score_samples(rows, covariates=data[::-1]), model.score_samples(rows, covariates=data)
    )


def test_a_saved_model_predicts_alike_and_reads_no_formula(tmp_path, monkeypatch):
    data = about().assign(batch=lambda frame: frame.site % 3)
    rows = shares((data.x, SLOPE), (data.soil == "peat", APART))
    formulas = {"location": "bs(x) + C(batch) + (exp(x) | component)", "membership": "soil"}
    model = mixture(2, **formulas).fit(rows, covariates=data)
    model.save(tmp_path / "model")
    monkeypatch.setattr("ssdmm.estimators.base.parse", None)
    loaded = ssdmm.load(tmp_path / "model")
    assert loaded.training_ is None
    assert {name: use.kind for name, use in loaded.covariates_.items()} == {
        "x": "number",
        "batch": "category",
        "soil": "category",
    }
    for method in ("score_samples", "predict_proba", "novelty"):
        both = (getattr(each, method)(rows[:20], covariates=data[:20]) for each in (model, loaded))
        np.testing.assert_array_equal(*both)
    pd.testing.assert_frame_equal(loaded.effects(), model.effects())


def spoilt(column, value, row=7):
    data = about(40).astype({column: object})
    data.loc[row, column] = value
    return data


@pytest.mark.parametrize(
    ("formula", "covariates", "message"),
    [
        ("x", None, "needs a covariate named x. Pass covariates="),
        (None, about(40), "no formula that uses them"),
        ("depth", about(40), "named depth. The covariates are x, soil, site"),
        ("x", about(39), "40 rows, but 39 rows of covariates"),
        ("x", spoilt("x", np.nan), "x is missing in row 7"),
        ("(1 | soil)", spoilt("soil", ""), "soil is missing in row 7"),
        ("x", spoilt("x", "n.d."), r"x is not a finite number in row 7 \(n.d.\)"),
        ("x", spoilt("x", np.inf), "x is not a finite number in row 7"),
        ("log(site)", about(40), r"log\(site\) is not a finite number in row 0, 15"),
        ("x", about(40).assign(x=3), "x has the same value, 3, in every row"),
        ("(1 | site)", about(40).assign(site=1), r"\(1 \| site\) has 1 group"),
        ("bs(x)", about(40).assign(x=pd.date_range("2020", periods=40)), r"bs\(x\) holds times"),
        ("x +", about(40), "Cannot read location"),
        ("water depth", about(40), "'depth' is out of place"),
        ("x + x**2", about(40), r"write a power as I\(x\*\*2\)"),
        ("soil[peat]", about(40), "cannot pick one level"),
        ("x + 2", about(40), "The number 2 is no term"),
        ("y ~ x", about(40), "takes no response"),
        ("(x | site)", about(40), "Groups have intercepts"),
        ("bs(x, knots=3)", about(40), "bs takes one covariate and df and degree"),
        (["x"], about(40), "must be a formula"),
        ("open('made', 'w')", about(40), "A formula cannot hold open"),
        ("I(np.save('made', x))", about(40), "A formula cannot hold np.save"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_formulas_and_covariates_are_named(formula, covariates, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        mixture(location=formula).fit(shares((np.zeros(40), SLOPE)), covariates=covariates)
    assert not list(tmp_path.iterdir())


def test_prediction_names_what_is_wrong_with_its_covariates():
    rows = shares((np.zeros(40), SLOPE))
    model = mixture(method="ml", location="x + soil").fit(rows, covariates=about(40))
    for covariates, message in [
        (spoilt("soil", "chalk"), "soil is 'chalk' in row 7, but the model knows only loam, peat"),
        (spoilt("x", None), "x is missing in row 7"),
        (about(40)[["x"]], "needs a covariate named soil"),
        (None, "Pass covariates="),
    ]:
        with pytest.raises(InputError, match=message):
            model.predict(rows, covariates=covariates)
    with pytest.raises(InputError, match="no effects on its membership"):
        model.effects(of="membership")


@pytest.mark.parametrize("method", ["ml", "laplace", "nuts", "gibbs"])
def test_whole_weights_equal_repeated_rows(method):
    data, weight = about(120), np.arange(120) % 5
    rows = shares((data.x, SLOPE), (np.arange(120) % 3 == 0, APART))
    again = rows.index.repeat(weight)
    weighted = mixture(2, method, location="x").fit(rows, covariates=data, sample_weight=weight)
    repeated = mixture(2, method, location="x").fit(rows.loc[again], covariates=data.loc[again])
    scores = (model.score_samples(rows, covariates=data) for model in (weighted, repeated))
    np.testing.assert_allclose(*scores, atol=0.01 if method == "ml" else 0.3)
    for table in ("effects", "profiles"):
        one, other = (getattr(model, table)() for model in (weighted, repeated))
        width = other.upper - other.lower
        assert (abs(one.lower - other.lower) <= 0.25 * width + 1e-3).all()
        assert (one.upper - one.lower).sum() == pytest.approx(width.sum(), rel=0.15)


def classifier(**arguments):
    return ssdmm.MixtureClassifier(n_components=1, method="laplace", **PAPER | QUICK | arguments)


def test_a_classifier_allows_for_a_covariate_that_hides_the_classes(tmp_path):
    data, ill = about(600), np.arange(600) % 2 == 0
    rows, y = shares((data.x, 2 * PEAT), (ill, PEAT)), np.where(ill, "ill", "well")
    model = classifier(location="x").fit(rows[:200], y[:200], covariates=data[:200])
    assert classifier().fit(rows[:200], y[:200]).score(rows[200:], y[200:]) < 0.7
    assert model.score(rows[200:], y[200:], covariates=data[200:]) > 0.92
    assert_recovers(model.effects().query("`class` == 'ill'"), 2 * PEAT, 0.06)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        ssdmm.load(tmp_path / "model").predict_proba(rows[:9], covariates=data[:9]),
        model.predict_proba(rows[:9], covariates=data[:9]),
    )


def test_membership_gives_a_classifier_the_odds_of_its_covariates():
    data = about(600)
    chance = special.expit(1.5 * data.x - 1)
    ill = np.random.default_rng(2).random(600) < chance
    rows = shares((ill, 0 * PEAT))
    model = classifier(membership="x").fit(rows, ill, covariates=data)
    assert abs(model.predict_proba(rows, covariates=data)[:, 1] - chance).mean() < 0.05


def test_unlabelled_rows_improve_a_classifier():
    y = np.arange(800) % 2
    losses = np.zeros(2)
    for seed in range(3):
        rows = shares((y, 0.8 * PEAT), seed=seed)
        alone = classifier().fit(rows[:8], y[:8])
        partly = np.where(np.arange(400) < 8, y[:400], -1)
        helped = classifier(unlabelled=-1).fit(rows[:400], partly)
        assert helped.classes_.tolist() == [0, 1]
        losses -= [
            model.predict_log_proba(rows[400:])[np.arange(400), y[400:]].mean()
            for model in (alone, helped)
        ]
    assert losses[1] < 0.85 * losses[0]


def test_any_blank_is_an_unknown_label():
    y = np.arange(60) % 2
    rows, labels = shares((y, APART)), np.where(y, "b", "a").tolist()
    labels[20:26] = [None, np.nan, "", None, np.nan, ""]
    model = classifier().fit(rows, labels)
    assert model.predict(rows[20:26]).tolist() == [*"ababab"]
