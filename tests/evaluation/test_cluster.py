import os
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression

from ssdmm import InputError
from ssdmm.cli import main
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


def test_the_command_gives_the_same_results_on_a_cluster(address, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    for row in range(90):
        path = tmp_path / "data" / "ab"[row % 2] / f"{row}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.binomial(20 + 5 * (row % 2), 0.5, (32, 32)).astype(np.uint8)).save(path)
    narrow = "--models SVM --folds 2 --repeats 1 --features paper --lungs none"
    for name, where in {"remote": ["--scheduler", address], "local": ["--jobs", "1"]}.items():
        monkeypatch.setenv("SSDMM_CACHE", str(tmp_path / f"{name}-cache"))
        with pytest.raises(SystemExit, match="0"):
            main(
                [
                    "benchmark",
                    str(tmp_path / "data"),
                    "--out",
                    str(tmp_path / name),
                    *narrow.split(),
                    *where,
                ]
            )
    assert not (tmp_path / "remote-cache" / "texture").exists()  # The workers measured the images.
    remote, local = (
        pd.read_csv(tmp_path / name / "predictions.csv") for name in ("remote", "local")
    )
    pd.testing.assert_frame_equal(remote, local)
