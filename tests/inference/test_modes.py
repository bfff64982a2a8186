import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import ssdmm
from benchmarks import choosing
from ssdmm.inference import diagnostics
from ssdmm.inference.modes.atlas import Atlas
from ssdmm.inference.modes.curvature import Root
from ssdmm.inference.relabel import Labeller
from ssdmm.models.target import Target
from tests.support import PAPER, QUICK, clusters, target_of

pytestmark = pytest.mark.filterwarnings("ignore::ssdmm.ConvergenceWarning")


@pytest.mark.parametrize("structure", [PAPER, {"correlation": "shared", "tails": "heavy"}])
def test_relabelling_undoes_any_permutation(structure):
    rows, rng = clusters(300, 4, 3)[0], np.random.default_rng(0)
    rows[::9, 3], x = 0, pd.DataFrame({"x": rng.normal(size=300)})
    formulas = {"location": "(x | component)", "membership": "x"}
    mixture = ssdmm.Mixture(method="laplace", **QUICK, **structure, **formulas)
    density = mixture.fit(rows, covariates=x).density_
    target = Target(density.posterior.model, density.reading(mixture.training_)[0])
    positions = density.posterior.positions
    shuffled = target.permute(positions, rng.permuted(np.tile([0, 1, 2], (600, 1)), axis=1))
    np.testing.assert_allclose(target.at(shuffled)[0], target.at(positions)[0])
    labeller = Labeller(target, target.memberships(positions[0]))
    np.testing.assert_allclose(labeller(shuffled), positions, atol=1e-11)


def symmetric_rows():
    """Three clusters that are rotations of each other, so any two are as good to merge."""
    one = np.random.default_rng(0).dirichlet([60, 10, 10], 40)
    return np.vstack([np.roll(one, shift, axis=1) for shift in range(3)])


@pytest.mark.parametrize("method", ["nuts", "gibbs", "laplace"])
def test_modes_of_equal_mass_get_equal_shares(method):
    priors = ssdmm.Priors(alpha=(2, 0.1))
    mixture = ssdmm.Mixture("dirichlet", 2, method, priors=priors, chains=2, n_init=30, n_jobs=1)
    modes = mixture.fit(symmetric_rows()).modes_
    np.testing.assert_allclose(modes.share[modes.status == "used"], [1 / 3] * 3, atol=0.06)
    assert mixture.converged_
    assert "move between 3" in str(mixture)


def test_rough_charts_keep_the_gradient_exact():
    target, rng = target_of("ssd", np.log(clusters(12, 3)[0]), 2), np.random.default_rng(0)
    centres = target.model.pack(target.model.centre()) + rng.normal(0, 0.02, (3, target.size))
    first, second, rest = np.split(rng.permutation(target.size), [5, 9])

    def block(places):
        return places, 0.03 * (np.eye(len(places)) + 0.1 * rng.normal(size=(len(places),) * 2))

    roots = [Root([block(first), (rest, np.full(len(rest), 0.03)), block(second)]) for _ in centres]
    density = Atlas(target, centres, roots, np.zeros(3))
    z, steps = rng.normal(size=target.size), 1e-5 * np.eye(target.size)
    slopes = [(density(z + step)[0] - density(z - step)[0]) / 2e-5 for step in steps]
    np.testing.assert_allclose(density(z)[1], slopes, atol=1e-5)


def test_a_stuck_chain_fails_and_a_constant_counts_neither_way():
    draws = np.random.default_rng(0).normal(size=(4, 1000, 2))
    assert diagnostics.mixing([draws, np.ones((4, 1000))]) == diagnostics.mixing([draws])
    assert diagnostics.judge_chains(*diagnostics.mixing([draws]), 0, None).converged
    draws[0, :, 1] += 3
    verdict = diagnostics.judge_chains(*diagnostics.mixing([draws]), 0, None)
    assert not verdict.converged
    assert "different modes" in verdict.message


def test_a_short_run_warns_and_says_what_to_try():
    with pytest.warns(ssdmm.ConvergenceWarning, match="more draws"):
        mixture = ssdmm.Mixture(n_components=2, draws=20, chains=2).fit(clusters()[0])
    assert not mixture.converged_


@pytest.mark.parametrize("method", ["nuts", "gibbs", "laplace"])
def test_marginal_likelihood_matches_quadrature(method):
    rows, exact = choosing.exact_evidence(3)
    table = choosing.small_selection(rows, method, 3)
    assert table.mc_error.max() < 0.2
    np.testing.assert_allclose(table.log_evidence, exact, atol=0.15)
    np.testing.assert_allclose(table.probability, special.softmax(exact), atol=0.04)


@pytest.mark.parametrize(("method", "true"), [("nuts", 1), ("nuts", 3), ("ml", 2)])
def test_finds_the_number_of_components(method, true):
    mixture = ssdmm.Mixture("ssd", "auto", method, max_components=4, **QUICK)
    table = mixture.fit(clusters(300, 4, true)[0]).selection_
    assert mixture.n_components_ == table.probability.idxmax() == table.bic.idxmin() == true
    assert table.probability.sum() == pytest.approx(1)


@pytest.mark.parametrize("method", ["nuts", "gibbs"])
def test_a_sparse_prior_empties_spare_components(method):
    mixture = ssdmm.Mixture("ssd", 5, method, weight_prior="sparse", **QUICK, **PAPER)
    assert mixture.fit(clusters(300, 4, 2)[0]).occupied_[2] > 0.8


def test_loo_names_an_influential_row():
    rows = np.random.default_rng(0).dirichlet([80, 80, 80], 40)
    rows[17] = stats.gmean([rows[17], [1, 1e-3, 1e-3]])
    with pytest.warns(UserWarning, match="Pareto k .* row 17"):
        ssdmm.Mixture("dirichlet", 1, **QUICK).fit(rows).loo()


@pytest.mark.parametrize("method", ["nuts", "gibbs"])
def test_hydrochem_converges(data, method):
    parts = pd.read_csv(data / "tables" / "hydrochem.csv").loc[:, "H":"TOC"]
    mixture = ssdmm.Mixture(method=method, **PAPER).fit(parts)
    assert mixture.converged_, mixture.diagnostics_.message
    assert list(mixture.idata_.posterior["part"].values) == list(parts)


def test_a_wide_basin_does_not_hide_a_higher_mode(data):
    # Most starts end 30 nats lower, with 152 rows in the smaller cluster.
    parts = pd.read_csv(data / "tables" / "hydrochem.csv").loc[:, "H":"TOC"]
    options = {"method": "laplace", "correlation": "full", "tails": "heavy"}
    for seed in range(4):
        labels = ssdmm.Mixture(n_components=2, random_state=seed, **options).fit_predict(parts)
        assert np.bincount(labels).min() > 220
