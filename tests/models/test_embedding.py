import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import ssdmm
from ssdmm.models.embedding import Embedding
from ssdmm.models.families import FAMILIES
from tests.support import clusters, simplex_grid

SHARES = clusters(400, 3)[0]
FEATURES = np.random.default_rng(0).normal(size=(400, 2)) @ [[2, 0.1], [0, 0.1]] + [-5, 3]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("embed", ["closure", "logratio"])
def test_densities_of_compositions_integrate_to_one_and_match_their_draws(family, embed):
    mixture = ssdmm.Mixture(family, 2, "ml", embed, n_init=2).fit(SHARES)
    points, area = simplex_grid(0.05)
    mass = np.exp(mixture.score_samples(points)) * area
    assert mass.sum() == pytest.approx(1, abs=2e-3)
    np.testing.assert_allclose(mixture.sample(20_000)[0].mean(0), mass @ points, atol=0.01)


@pytest.mark.parametrize("family", FAMILIES)
def test_densities_of_features_integrate_to_one(family):
    mixture = ssdmm.Mixture(family, 1, "ml", "whiten").fit(FEATURES)
    first, second = np.linspace(-25, 15, 300), np.linspace(1.5, 4.5, 300)
    grid = np.stack(np.meshgrid(first, second), axis=-1).reshape(-1, 2)
    cell = np.diff(first)[0] * np.diff(second)[0]
    assert np.exp(mixture.score_samples(grid)).sum() * cell == pytest.approx(1, abs=2e-3)
    np.testing.assert_allclose(np.cov(mixture.sample(20_000)[0].T), np.cov(FEATURES.T), rtol=0.15)


@pytest.mark.parametrize("support", ["simplex", "positive", "real", "logratio"])
@pytest.mark.parametrize("embed", ["closure", "logratio", "whiten"])
def test_maps_invert(support, embed):
    rows = FEATURES if embed == "whiten" else SHARES
    embedding = Embedding.fit(rows, embed, support, rows)
    values = embedding.forward(rows)[0]
    np.testing.assert_allclose(embedding.inverse(values), rows, rtol=1e-8)


def test_one_gaussian_and_one_dirichlet_agree_with_scipy():
    normal = stats.multivariate_normal(FEATURES.mean(0), np.cov(FEATURES.T, bias=True))
    fitted = ssdmm.Mixture("gaussian", 1, "ml", "whiten").fit(FEATURES)
    np.testing.assert_allclose(fitted.score_samples(FEATURES), normal.logpdf(FEATURES), atol=1e-3)
    fitted = ssdmm.Mixture("dirichlet", 1, "ml").fit(SHARES)
    dirichlet = stats.dirichlet(fitted.idata_.posterior["alpha"].values.ravel())
    np.testing.assert_allclose(fitted.score_samples(100 * SHARES), dirichlet.logpdf(SHARES.T))


@pytest.mark.parametrize(
    ("family", "components"), [("ssd", 3), ("ssd", "auto"), ("dirichlet", 3), ("gamma", 3)]
)
def test_whitening_keeps_clusters_in_many_columns_apart_in_any_units(family, components):
    rows, truth = make_blobs(400, 12, centers=3, random_state=0)
    mixture = ssdmm.Mixture(family, components, "ml", "whiten", max_components=4, n_init=3)
    assert adjusted_rand_score(truth, mixture.fit_predict(rows)) > 0.95
    units = np.geomspace(1e-3, 1e5, 12)
    expected = mixture.score(rows) - np.log(units).sum()
    assert mixture.fit(rows * units).score(rows * units) == pytest.approx(expected, abs=1e-3)


def test_minmax_keeps_new_rows_inside_the_simplex():
    shares = ssdmm.SimplexMap("minmax").fit(FEATURES).transform([[-1e9, 1e9], [0, 3]])
    assert (shares > 0).all()
    np.testing.assert_allclose(shares.sum(1), 1)
