import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.metrics import adjusted_rand_score
from typer.testing import CliRunner

import ssdmm
from benchmarks import proofs
from ssdmm.errors import InputError
from ssdmm.evaluation.catalogue import AUTO, PAPER_MODELS, classifiers
from tests.support import PAPER, QUICK

pytestmark = pytest.mark.filterwarnings("ignore::ssdmm.errors.ConvergenceWarning")

ALPHA = np.array([[8, 4, 2, 1, 0.5, 0.3], [1, 2, 8, 4, 0.3, 3]])
LAM = np.array([1, 2, 1, 0.5, 3, 1])
ML = {"method": "ml", "n_init": 2, "patience": 0}


def reads(totals, components=2, seed=0, offsets=0.0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(components, size=len(totals))
    amounts = LAM * np.exp(offsets) * rng.gamma(ALPHA[labels])
    return rng.multinomial(totals, amounts / amounts.sum(1, keepdims=True)), labels


def depths(rows, low=20, high=5000):
    return np.random.default_rng(0).permutation(np.geomspace(low, high, rows).astype(int))


@pytest.fixture(scope="module")
def fitted():
    return ssdmm.Mixture(n_components=2, **QUICK).fit(reads(depths(300))[0])


@pytest.mark.parametrize("method", ["nuts", "gibbs", "ml", "laplace"])
def test_every_method_finds_the_clusters_and_their_profiles(method):
    X, labels = reads(depths(300))
    mixture = ssdmm.Mixture(n_components=2, method=method, **QUICK | {"draws": 100}).fit(X)
    assert (mixture.counts_, mixture.correlation_, mixture.tails_) == (True, "none", "light")
    assert adjusted_rand_score(labels, mixture.predict(X)) > 0.9
    found = mixture.profiles()["mean"].to_numpy().reshape(2, -1)
    expected = ALPHA * LAM / (ALPHA @ LAM)[:, None]
    np.testing.assert_allclose(found[np.argsort(-found[:, 0])], expected, atol=0.04)


@pytest.mark.parametrize("method", ["laplace", "ml"])
def test_depth_makes_no_cluster(method):
    X = reads(np.repeat([30, 30_000], 100), 1)[0]
    arguments = QUICK | {
        "n_components": "auto",
        "max_components": 2,
        "method": method,
        "draws": 100,
    }
    assert ssdmm.Mixture(**arguments).fit(X).n_components_ == 1
    assert ssdmm.Mixture(**arguments | ML | PAPER, counts=False).fit(X).n_components_ == 2


def test_auto_tells_counts_from_other_whole_numbers():
    rng = np.random.default_rng(0)
    ppm = rng.lognormal([9, 7, 5, 4], 0.5, (200, 4)).round()
    for X, reason in [
        (rng.multinomial(1440, rng.dirichlet([20, 10, 1, 0.1], 200)), "totals hardly vary"),
        (ppm, "0, 1 and 2 are rare"),
        (np.column_stack([ppm[:, 0] * 2e-4, ppm[:, 0] * 1e-4, ppm]).round(), "varies less"),
    ]:
        mixture = ssdmm.Mixture("dirichlet", 1, **ML).fit(X)
        assert not mixture.counts_
        assert reason in str(mixture)
    X = reads(depths(100))[0]
    assert not ssdmm.Mixture("dirichlet", 1, **ML).fit(X / 2).counts_


def test_the_summary_says_what_was_chosen_and_why(fitted):
    text = str(fitted)
    assert "multinomial counts: they are whole numbers, their totals run from 20 to 5,000" in text
    assert "a = 1" in text
    assert all(check.passed for check in fitted.checks_.values())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"correlation": "full"}, "cannot have correlation='full'.*counts=False"),
        ({"tails": "heavy"}, "cannot have tails='heavy'"),
        ({"priors": ssdmm.Priors(a=(2, 2))}, "a prior on a"),
        ({"counts": True, "family": "gaussian"}, "counts=True needs"),
        ({"counts": True, "embed": "whiten"}, "counts=True needs"),
        ({"counts": "yes"}, "counts must be"),
    ],
)
def test_what_counts_cannot_have_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        ssdmm.Mixture(**arguments).fit(reads(depths(50))[0])


def test_fractions_are_refused_by_row_and_column(fitted):
    with pytest.raises(InputError, match=r"not whole numbers in data \(row 0, column 1\)"):
        fitted.predict([[1, 0.5, 2, 3, 0, 0]])
    with pytest.raises(InputError, match="not whole numbers"):
        ssdmm.Mixture(counts=True).fit(reads(depths(50))[0] / 3)


def test_samples_are_counts_with_the_scored_probabilities(fitted):
    rows = fitted.sample(20_000, totals=2)[0]
    kinds, times = np.unique(rows, axis=0, return_counts=True)
    assert len(kinds) == 21
    np.testing.assert_allclose(np.exp(fitted.score_samples(kinds)), times / 20_000, atol=0.008)
    assert 150 < np.median(fitted.sample(500)[0].sum(1)) < 600
    assert fitted.sample_prior(2, totals=[5, 9])[0].sum(1).tolist() == [5, 9]
    with pytest.raises(InputError, match="totals must be"):
        fitted.sample(2, totals=0.5)


def test_novelty_allows_for_the_total(fitted):
    for total in (30, 700, 10**6):
        assert 0.04 < (fitted.novelty(reads(np.full(500, total), seed=1)[0]) > 0.9).mean() < 0.17
    assert fitted.novelty([[0, 0, 0, 0, 15, 15]])[0] > 0.99


def test_loo_is_near_the_score_of_new_rows(fitted):
    fresh = fitted.score_samples(reads(np.tile(depths(300), 3), seed=1)[0])
    assert fitted.loo().elpd / 300 == pytest.approx(fresh.mean(), abs=0.3)


def test_a_weight_repeats_its_row():
    X, weight = reads(depths(120))[0], np.arange(120) % 3
    one = ssdmm.Mixture(n_components=2, **ML).fit(X, sample_weight=weight)
    other = ssdmm.Mixture(n_components=2, **ML).fit(X.repeat(weight, axis=0))
    np.testing.assert_allclose(one.score_samples(X), other.score_samples(X), atol=0.02)


@pytest.mark.parametrize("family", ["ssd", "dirichlet"])
def test_effects_are_recovered_and_new_groups_are_integrated_out(family):
    rng, slope = np.random.default_rng(0), np.array([1, -1, 0.5, 0, -0.5, 0])
    frame = pd.DataFrame({"x": rng.normal(size=240), "site": np.arange(240) % 12})
    offsets = np.outer(frame.x, slope) + rng.normal(0, 0.6, (12, 6))[frame.site]
    mixture = ssdmm.Mixture(family, 1, location="x + (1 | site)", **ML)
    mixture.fit(reads(depths(240), 1, offsets=offsets)[0], covariates=frame)
    np.testing.assert_allclose(mixture.effects().estimate, slope, atol=0.25)
    elsewhere = pd.DataFrame({"x": [0.5], "site": [99]})
    rows = mixture.sample(20_000, covariates=elsewhere, totals=2)[0]
    kinds, times = np.unique(rows, axis=0, return_counts=True)
    scores = mixture.score_samples(kinds, covariates=elsewhere.loc[[0] * len(kinds)])
    np.testing.assert_allclose(np.exp(scores), times / 20_000, atol=0.012)
    assert special.logsumexp(scores) == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize("hidden", [0, 100])
def test_a_classifier_of_counts_survives_saving(hidden, tmp_path):
    X, labels = reads(depths(200))
    given = np.where(np.arange(200) < hidden, -1, labels)
    model = ssdmm.MixtureClassifier(n_components=1, unlabelled=-1, **ML).fit(X, given)
    new, truth = reads(depths(200), seed=1)
    assert model.counts_
    assert model.score(new, truth) > 0.95
    ssdmm.save(model, tmp_path / "model")
    loaded = ssdmm.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(new), model.predict_proba(new))
    np.testing.assert_array_equal(loaded.novelty(new), model.novelty(new))
    assert str(loaded) == str(model)
    assert loaded.mixtures_[0].sample(totals=7)[0].sum() == 7


def test_the_command_line_and_the_harness_choose_counts(tmp_path):
    from ssdmm.cli import app

    pd.DataFrame(reads(depths(60))[0], columns=list("uvwxyz")).to_csv(
        tmp_path / "t.csv", index=False
    )
    plain = ["--correlation", "none", "--tails", "light"]
    for option, expected in [([], True), (["--counts", "no"], False)]:
        words = ["fit", tmp_path / "t.csv", "--out", tmp_path / "m", "--method", "ml", *option]
        result = CliRunner().invoke(app, [*map(str, words), "--components", "1", *plain])
        assert result.exit_code == 0, result.output
        assert ssdmm.load(tmp_path / "m").counts_ == expected
    models = classifiers([*PAPER_MODELS, AUTO], {"embed": "closure", "counts": True})
    assert [model.counts for model in models.values()] == [False] * 9 + [True]


def test_a_wide_sparse_table_of_any_depth():
    rng, labels = np.random.default_rng(0), np.arange(120) % 2
    alpha = 0.002 * rng.lognormal(0, 1.5, (2, 2000))
    X = rng.multinomial(depths(120, 1, 1e7), [rng.dirichlet(alpha[k]) for k in labels])
    mixture, deep = ssdmm.Mixture(n_components=2, **ML).fit(X), X.sum(1) > 100
    assert (X == 0).mean() > 0.95
    assert mixture.counts_
    assert adjusted_rand_score(labels[deep], mixture.predict(X[deep])) == 1


def test_the_twins_have_the_weights_of_holmes_harris_and_quince(data):
    X = pd.read_csv(data / "tables" / "twins_microbiome.csv").iloc[:, 2:]
    mixture = ssdmm.Mixture("dirichlet", 4, "ml", n_init=1).fit(X)
    weights = mixture.predict_proba(X).mean(0)
    np.testing.assert_allclose(weights, [0.31, 0.30, 0.22, 0.17], atol=0.02)


def test_nuts_is_calibrated_on_counts_and_the_check_catches_a_missing_jacobian():
    p_value, covered = proofs.calibration("nuts", 25, "counts")
    assert p_value > 0.01
    assert 0.83 < covered.mean() < 0.97
    assert proofs.calibration("nuts", 25, "counts", sabotage=True)[0] < 0.01
