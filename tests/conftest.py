import os
from pathlib import Path

import matplotlib
import pytest

matplotlib.use("Agg")
# PyTensor runs on Numba; without this it also calls a C compiler, slowly, to fold constants.
os.environ.setdefault("PYTENSOR_FLAGS", "cxx=")


@pytest.fixture(scope="session")
def data():
    """The folder of real data; tests that ask for it skip where there is none."""
    folder = Path(os.environ.get("SSDMM_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no real data: set SSDMM_DATA")
    return folder


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSDMM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def interpreted():
    """PyTensor runs its graphs in Python, which is quicker than compiling those that run once."""
    import pytensor

    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield
