import os
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from ssdmm import InputError
from ssdmm.evaluation import cross_validate, k_fold, workers

distributed = pytest.importorskip("distributed")

Y = np.arange(400) % 2
X = np.random.default_rng(0).normal(size=(400, 20)) + 0.3 * Y[:, None]
SPLITS = k_fold(Y, folds=4, repeats=2)


@pytest.fixture(scope="module")
def address():
    with (
        distributed.dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        distributed.LocalCluster(
            host="127.0.0.1", n_workers=2, threads_per_worker=1, dashboard_address=None
        ) as cluster,
    ):
        yield cluster.scheduler_address


def test_folds_on_a_cluster_equal_local_ones_though_a_worker_is_killed(address, tmp_path):
    class DiesOnce(LogisticRegression):
        def fit(self, X, y):
            (tmp_path / str(os.getpid())).touch()
            if len(list(tmp_path.iterdir())) == 2 and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os._exit(1)
            return super().fit(X, y)

    with workers(address):
        remote = cross_validate({"m": DiesOnce()}, X, Y, SPLITS)
    local = cross_validate({"m": LogisticRegression()}, X, Y, SPLITS)
    seen = {path.name for path in tmp_path.iterdir()}
    assert "died" in seen
    assert str(os.getpid()) not in seen
    pd.testing.assert_frame_equal(remote.predictions(), local.predictions())


def test_without_dask_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"ssdmm\[dask\]"), workers("unused"):
        pass
