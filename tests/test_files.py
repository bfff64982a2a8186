import os
import signal
import stat
import subprocess
import sys

import numpy as np
import platformdirs
import pytest
from skimage.data import brick

from ssdmm.features import TextureFeatures
from ssdmm.files import atomic

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and signals")


@pytest.fixture(params=["nameless", "named"])
def scratch_kind(request, monkeypatch):
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@posix
@pytest.mark.parametrize("kept", [0o600, 0o640, 0o444, 0o666])
def test_replacing_a_file_keeps_its_permissions(kept, scratch_kind, tmp_path):
    (path := tmp_path / "a.npy").write_text("old")
    path.chmod(kept)
    with atomic(path) as scratch:
        np.save(scratch, [1, 2])
        assert not mode(scratch) & 0o077
    assert mode(path) == kept and np.load(path).tolist() == [1, 2]
    assert os.listdir(tmp_path) == ["a.npy"]


def test_a_new_file_has_the_usual_permissions(scratch_kind, tmp_path):
    (tmp_path / "usual").touch()
    with atomic(tmp_path / "new") as scratch:
        scratch.write_text("new")
    assert mode(tmp_path / "new") == mode(tmp_path / "usual")


SAVE = """
import os, signal, sys
from ssdmm.files import atomic
signal.signal(signal.SIGINT, signal.default_int_handler)
if sys.argv[3] == "named":
    vars(os).pop("O_TMPFILE", None)
with atomic(sys.argv[1]) as scratch:
    scratch.write_text("half")
    signal.raise_signal(getattr(signal, sys.argv[2]))
"""


@posix
@pytest.mark.parametrize(
    ("ending", "kind"),
    [("SIGINT", "named"), ("SIGTERM", "named"), ("SIGTERM", "nameless"), ("SIGKILL", "nameless")],
)
def test_an_interrupted_save_leaves_only_the_old_file(ending, kind, tmp_path):
    (folder := tmp_path / "out").mkdir()
    if ending == "SIGKILL":
        try:
            os.close(os.open(folder, os.O_TMPFILE | os.O_RDWR))
        except (AttributeError, OSError):
            pytest.skip("this disk has no files without a name")
    (path := folder / "a.txt").write_text("old")
    command = [sys.executable, "-c", SAVE, path, ending, kind]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"TMPDIR": str(tmp_path)})
    assert done.returncode == -getattr(signal, ending)
    assert os.listdir(folder) == ["a.txt"] and path.read_text() == "old"


@pytest.mark.parametrize("home", ["unknown", "a file"])
def test_features_run_with_nowhere_to_cache(home, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    root = "~/.cache/ssdmm" if home == "unknown" else str(tmp_path / "file" / "ssdmm")
    monkeypatch.delenv("SSDMM_CACHE")
    monkeypatch.setattr(platformdirs, "user_cache_dir", lambda name: root)
    monkeypatch.chdir(tmp_path)
    assert TextureFeatures("paper", "none").transform([brick()]).shape == (1, 9)
    assert os.listdir(tmp_path) == ["file"]
