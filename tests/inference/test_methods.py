import signal
import subprocess
import sys
import threading

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import optimize, special

import ssdmm
from ssdmm.inference.modes import atlas, optimise
from ssdmm.inference.samplers import gibbs
from ssdmm.models.families import FAMILIES
from ssdmm.models.kernels import mixture as kernel
from ssdmm.models.kernels import walk
from tests.support import PAPER, QUICK, clusters, ssd_logpdf

pytestmark = pytest.mark.filterwarnings("ignore::ssdmm.ConvergenceWarning")

ROWS, LABELS, TRUTH = clusters(1200, 4, 3)


@pytest.fixture(scope="module")
def fits():
    return {m: ssdmm.Mixture(method=m, **PAPER).fit(ROWS) for m in ("nuts", "gibbs", "laplace")}


@pytest.mark.parametrize("method", ["nuts", "gibbs", "laplace"])
def test_recovers_the_truth(fits, method):
    mixture = fits[method]
    assert mixture.converged_
    assert (mixture.predict(ROWS) == LABELS).mean() > 0.99
    for name, true in TRUTH.items():
        draws = np.log(mixture.idata_.posterior[name])
        scores = (draws.mean(("chain", "draw")) - np.log(true)) / draws.std(("chain", "draw"))
        assert np.abs(scores).max() < 3.5


@pytest.mark.parametrize("method", ["gibbs", "laplace"])
def test_agrees_with_nuts_within_monte_carlo_error(fits, method):
    ours, theirs = (az.summary(fits[m].idata_, round_to="none") for m in (method, "nuts"))
    if method == "laplace":  # Repeated draws hide from ArviZ's ESS once they are shuffled.
        ours[["mcse_mean", "mcse_sd"]] *= np.sqrt(4000 / fits[method].diagnostics_.ess)
    for column in ("mean", "sd"):
        error = np.hypot(ours[f"mcse_{column}"], theirs[f"mcse_{column}"])
        assert (np.abs(ours[column] - theirs[column]) / error).max() < 4.5


def test_predictions_average_over_the_draws(fits):
    mixture, rows = fits["nuts"], ROWS[:7]
    draws = [mixture.idata_.posterior[name].values for name in ("weights", "alpha", "lam", "a")]
    joint = np.log(draws[0]) + ssd_logpdf(rows[:, None, None, None], *draws[1:])
    expected = special.logsumexp(joint, axis=(1, 2, 3)) - np.log(4000)
    np.testing.assert_allclose(mixture.score_samples(rows), expected)
    shares = special.softmax(joint, axis=-1)
    np.testing.assert_allclose(mixture.predict_proba(rows), shares.mean((1, 2)), atol=1e-10)
    lower, upper = mixture.predict_interval(rows, 0.8)
    np.testing.assert_allclose(lower, np.quantile(shares, 0.1, axis=(1, 2)), atol=1e-3)
    assert (lower <= mixture.predict_proba(rows) + 1e-12).all()
    assert (upper >= mixture.predict_proba(rows) - 1e-12).all()


def test_maximum_likelihood_reaches_a_long_reference_optimisation():
    rows, _, truth = clusters(400, 3, 2, seed=3)

    def loss(x):
        weights, alpha = special.softmax([x[0], 0]), np.exp(x[1:7]).reshape(2, 3)
        lam, a = special.softmax(x[7:13].reshape(2, 3), axis=1), np.exp(x[13:])
        return -special.logsumexp(ssd_logpdf(rows[:, None], alpha, lam, a), 1, weights).sum()

    start = np.concatenate(
        [[0.3], *(np.log(truth[name]).ravel() for name in ("alpha", "lam", "a"))]
    )
    with np.errstate(all="ignore"):
        reference = optimize.minimize(loss, start, method="BFGS", options={"maxiter": 2000})
    mixture = ssdmm.Mixture(n_components=2, method="ml", **PAPER).fit(rows)
    assert mixture.converged_
    assert mixture.score_samples(rows).sum() > -reference.fun - 0.05


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_works_with_every_method(family):
    rows, labels, _ = clusters(240, 3, 2)
    scores = {}
    for method in ("nuts", "gibbs", "laplace", "ml"):
        mixture = ssdmm.Mixture(family, 2, method, **QUICK, **PAPER).fit(rows)
        assert (mixture.predict(rows) == labels).mean() > 0.97
        scores[method] = mixture.score(rows)
        if method == "nuts":
            spread = az.summary(mixture.idata_, kind="stats", round_to="none")
        elif method == "gibbs":
            other = az.summary(mixture.idata_, kind="stats", round_to="none")
            assert (np.abs(other["mean"] - spread["mean"]) / spread["sd"]).max() < 0.6
    assert np.ptp(list(scores.values())) < 0.06


@pytest.mark.parametrize("method", ["nuts", "gibbs", "laplace", "ml"])
def test_a_seed_fixes_the_result_on_any_number_of_cores(method):
    def draws(seed, jobs):
        mixture = ssdmm.Mixture(method=method, draws=50, chains=2, random_state=seed, n_jobs=jobs)
        return mixture.fit(ROWS[:200]).idata_.posterior["alpha"].values

    np.testing.assert_array_equal(draws(1, 1), draws(1, 2))
    if method != "ml":
        assert not np.array_equal(draws(1, 1), draws(2, 1))


def test_arviz_and_pymc_take_the_fit():
    mixture = ssdmm.Mixture(n_components=2, **QUICK, **PAPER).fit(clusters(80, 3)[0])
    idata = mixture.idata_.copy()
    assert idata.posterior["alpha"].dims == ("chain", "draw", "component", "part")
    assert "log_likelihood" not in idata
    with mixture.model_:
        pm.compute_log_likelihood(idata, progressbar=False)
        pm.sample_posterior_predictive(idata, extend_inferencedata=True, progressbar=False)
    ours, theirs = mixture.loo(), az.loo(idata)
    np.testing.assert_allclose(
        [ours.elpd, ours.se, ours.p], [theirs.elpd, theirs.se, theirs.p], 0.02
    )
    assert az.compare({"one": ours, "same": ours}).shape[0] == 2
    replicated = idata.posterior_predictive["y"].mean(("chain", "draw", "row"))
    np.testing.assert_allclose(replicated, idata.observed_data["y"].mean("row"), atol=0.03)
    assert az.plot_trace(idata).viz["figure"] is not None
    assert az.plot_ppc_dist(idata, num_samples=5).viz["figure"] is not None


def test_large_data_are_searched_on_a_sample_and_fitted_whole():
    rows, labels, truth = clusters(30_000, 3, 2)
    mixture = ssdmm.Mixture(n_components=2, method="laplace", **QUICK).fit(rows)
    assert mixture.converged_
    weights = mixture.idata_.posterior["weights"].values[..., 0]
    assert weights.mean() == pytest.approx((labels == 0).mean(), abs=0.001)
    assert weights.std() == pytest.approx(np.sqrt(truth["weights"].prod() / 30_000), rel=0.15)


def test_new_shapes_compile_nothing():
    compiled = [kernel.evaluate, kernel.memberships, atlas._warped_at, optimise._ascend]
    compiled += [walk.walk, gibbs._categories]

    def fit(rows, parts, components):
        for method in ("nuts", "gibbs", "laplace"):
            mixture = ssdmm.Mixture(
                "ssd", components, method, draws=20, chains=1, tune=10, patience=0
            )
            mixture.fit(np.asfortranarray(clusters(rows, parts)[0])).sample(3)
        return [len(function.signatures) for function in compiled]

    assert fit(50, 3, 2) == fit(64, 2, 1) == fit(300, 7, 3)


@pytest.mark.parametrize("method", ["nuts", "gibbs"])
def test_an_interrupt_stops_the_fit_and_leaves_the_process_usable(method):
    mixture = ssdmm.Mixture(method=method, draws=20, chains=2, n_jobs=1).fit(ROWS)
    timer = threading.Timer(3, signal.raise_signal, [signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        mixture.set_params(draws=200_000).fit(ROWS)
    assert not hasattr(mixture, "converged_")
    assert mixture.set_params(draws=20).fit(ROWS).idata_.posterior.sizes["draw"] == 20


def test_gibbs_runs_in_a_script_without_a_main_guard_where_processes_are_spawned(tmp_path):
    (tmp_path / "script.py").write_text(
        "import multiprocessing, numpy, ssdmm\n"
        "multiprocessing.set_start_method('spawn', force=True)\n"
        "rows = numpy.random.default_rng(0).dirichlet([3, 4, 5], 50)\n"
        "fit = ssdmm.Mixture('dirichlet', 1, 'gibbs', draws=50, n_jobs=2).fit(rows)\n"
        "print(fit.idata_.posterior.sizes['draw'])"
    )
    run = [sys.executable, tmp_path / "script.py"]
    assert subprocess.run(run, capture_output=True, text=True, timeout=300).stdout == "50\n"
