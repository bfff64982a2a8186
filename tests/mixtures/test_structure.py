"""Correlation and tails: their densities, what "auto" chooses, and what a fit says of itself."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.metrics import adjusted_rand_score

import ssdmm
from benchmarks import defaults
from tests.support import PAPER, QUICK, clusters, simplex_grid

pytestmark = pytest.mark.filterwarnings("ignore::ssdmm.ConvergenceWarning")

STRUCTURES = [("none", "heavy"), ("shared", "light"), ("full", "heavy")]


def cloud(seed, *arguments):
    return special.softmax(defaults.cloud(np.random.default_rng(seed), *arguments)[0], 1)


@pytest.mark.parametrize(("correlation", "tails"), STRUCTURES)
def test_the_density_has_mass_one_matches_its_draws_and_integrates_blanks_out(correlation, tails):
    mixture = ssdmm.Mixture("ssd", 2, "ml", correlation=correlation, tails=tails, n_init=2)
    mixture.fit(clusters(200, 3, 2)[0])
    points, area = simplex_grid()
    mass = np.exp(mixture.score_samples(points)) * area
    assert mass.sum() == pytest.approx(1, abs=2e-3)
    drawn = mixture.sample(40_000)[0]
    for power in (1, 3):
        np.testing.assert_allclose((drawn**power).mean(0), mass @ points**power, atol=0.006)
    share = special.expit(np.linspace(-15, 15, 3001))
    for part in range(3):
        line = np.insert(np.outer(1 - share, [0.7, 0.3]), part, share, axis=1)
        marginal = np.trapezoid(np.exp(mixture.score_samples(line)) * (1 - share), share)
        blank = mixture.score_samples([np.insert([0.7, 0.3], part, np.nan)])[0]
        assert blank == pytest.approx(np.log(marginal), abs=1e-3)


def test_a_wide_table_gets_a_few_factors_whose_density_is_scipys():
    rng, parts = np.random.default_rng(0), 70
    logs = rng.normal(size=(500, 2)) @ rng.normal(0, 0.5, (2, parts)) + rng.normal(
        0, 0.2, (500, parts)
    )
    rows = special.softmax(logs / np.sqrt(rng.chisquare(6, (500, 1)) / 6), 1)
    mixture = ssdmm.Mixture(n_components=1, method="ml", correlation="shared").fit(rows)
    assert mixture.tails_ == "heavy"
    family, fit = (
        mixture.density_.posterior.model.family,
        mixture.idata_.posterior.isel(chain=0, draw=0),
    )
    loadings = family.loadings({"loading": fit["loading"].values})
    assert len(loadings) < 8
    assert fit["dof"].item() == pytest.approx(6, abs=1.5)
    row = np.where(np.arange(parts) % 9 == 4, np.nan, rows[0])
    kept = np.eye(parts)[~np.isnan(row)]
    ratios, shares = kept[1:] - kept[0], kept @ rows[0] / np.nansum(row)
    scale = ratios @ (loadings.T @ loadings + np.diag(1 / fit["precision"].values)) @ ratios.T
    law = stats.multivariate_t(ratios @ fit["centre"].values[0], scale, fit["dof"].item())
    expected = law.logpdf(ratios @ np.log(rows[0])) - np.log(shares).sum()
    assert mixture.score_samples([row])[0] == pytest.approx(expected)
    spread = [np.log(x[:, 0] / x[:, 1]).std() for x in (rows, mixture.sample(5000)[0])]
    assert spread[0] == pytest.approx(spread[1], rel=0.15)


def test_auto_takes_the_papers_model_for_its_rows_and_says_so():
    mixture = ssdmm.Mixture(n_components=2, **QUICK).fit(clusters(600, 6, 2)[0])
    assert (mixture.correlation_, mixture.tails_) == ("none", "light")
    assert "the paper's model" in str(mixture)
    assert all(check.passed for check in mixture.checks_.values())


@pytest.mark.parametrize(("correlated", "dof"), [(True, None), (False, 4)])
def test_one_correlated_or_heavy_cluster_is_one_component(correlated, dof):
    rows = cloud(0, 300, 5, correlated, dof)
    rows[::10, 1], rows[5::10, 3] = np.nan, 0
    mixture = ssdmm.Mixture(n_components="auto", max_components=2, **QUICK).fit(rows)
    assert mixture.n_components_ == 1
    assert (mixture.correlation_ != "none", mixture.tails_ == "heavy") == (correlated, bool(dof))


@pytest.mark.parametrize("seed", range(3))
def test_thin_slanted_clusters_are_found(seed):
    rows, labels = defaults.slanted(np.random.default_rng(seed))
    mixture = ssdmm.Mixture(n_components=2, method="laplace", **QUICK).fit(rows)
    assert adjusted_rand_score(labels, mixture.predict(rows)) > 0.98


def test_the_methods_agree_under_correlation():
    rows, structure = cloud(1, 400, 4, True, 5), {"correlation": "full", "tails": "heavy"}
    tables = [
        ssdmm.Mixture("ssd", 1, method, **structure, **QUICK).fit(rows).profiles()
        for method in ("nuts", "gibbs", "laplace")
    ]
    width = tables[0].upper - tables[0].lower
    for table in tables[1:]:
        assert (np.abs(table["mean"] - tables[0]["mean"]) < 0.08 * width).all()
        np.testing.assert_allclose(table.upper - table.lower, width, rtol=0.2)


def test_a_failed_check_names_the_argument_to_change():
    mixture = ssdmm.Mixture(n_components=1, method="laplace", **PAPER, **QUICK)
    assert "try correlation='full'" in str(mixture.fit(cloud(0, 400, 5)))
    assert "try tails='heavy'" in str(mixture.fit(cloud(0, 400, 5, False, 3)))
    rows = cloud(0, 400, 8, False)
    rows[:100, :5] = 0
    assert "misses the zeros" in str(mixture.fit(rows))


@pytest.mark.filterwarnings("ignore:Pareto k")
@pytest.mark.parametrize("arguments", [{}, PAPER, {"family": "gamma"}, {"family": "gaussian"}])
def test_loo_is_close_to_the_score_of_new_rows_under_a_learned_map(arguments):
    assert abs(np.mean([defaults.loo_gap(arguments, seed) for seed in range(2)])) < 0.6


@pytest.mark.parametrize(("parts", "blanks"), [(40, 0), (8, 3)])
def test_one_ordinary_row_in_a_hundred_is_novel(parts, blanks):
    rng, rows = np.random.default_rng(0), cloud(0, 2400, parts)
    np.put_along_axis(
        rows[400:], 1 + rng.random((2000, parts - 1)).argsort(1)[:, :blanks], np.nan, 1
    )
    mixture = ssdmm.Mixture(n_components=1, method="ml").fit(rows[:400])
    assert 0.003 < (mixture.novelty(rows[400:]) > 0.99).mean() < 0.03
    rows[400:, 0] *= 100
    assert (mixture.novelty(rows[400:]) > 0.99).mean() > 0.95


def test_a_part_that_a_cluster_never_shows_gets_no_share_from_the_prior():
    rows, labels, _ = clusters(300, 4, 2)
    frame = pd.DataFrame(rows, columns=list("abcd")).assign(trace=0.004, absent=0.0)
    frame["trace"] *= np.random.default_rng(0).lognormal(0, 0.2, 300)
    frame.loc[labels == 1, "trace"] = np.nan
    mixture = ssdmm.Mixture(n_components=2, **QUICK).fit(frame)
    table, k = (
        mixture.profiles().set_index(["component", "part"]),
        mixture.predict(frame)[labels == 1][0],
    )
    assert np.isnan(table.loc[(k, "trace"), "mean"])
    assert table.loc[(1 - k, "trace"), "mean"] == pytest.approx(0.004, rel=0.2)
    assert (table.xs("absent", level="part")["upper"] == 0).all()
    assert (table.xs("absent", level="part")["presence"] < 0.03).all()
    typical = stats.gmean(rows[labels == 1])
    np.testing.assert_allclose(table.loc[k, "mean"][:4], typical / typical.sum(), rtol=0.1)
    assert "not measured" in str(mixture)


def test_a_best_mode_found_only_once_is_not_called_converged():
    rows = np.random.default_rng(0).dirichlet(np.full(12, 3.0), 150)
    mixture = ssdmm.Mixture("gaussian", 4, "ml", n_init=3, patience=0).fit(rows)
    assert not mixture.converged_
    assert "another seed" in mixture.diagnostics_.message
