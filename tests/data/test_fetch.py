"""The PneumoniaMNIST fetcher, against a server on loopback."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from PIL import Image

from ssdmm import InputError
from ssdmm.data import fetch

IMAGES = np.random.default_rng(0).integers(0, 256, (7, 28, 28), dtype=np.uint8)
LABELS = np.array([[0], [1], [1], [0], [1], [1], [0]], dtype=np.uint8)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Serve a small archive in MedMNIST's layout, and return its path."""
    rows = {"train": slice(4), "val": slice(4, 5), "test": slice(5, 7)}
    arrays = {f"{split}_images": IMAGES[at] for split, at in rows.items()}
    arrays |= {f"{split}_labels": LABELS[at] for split, at in rows.items()}
    np.savez_compressed(path := tmp_path / "pneumoniamnist.npz", **arrays)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as web:
        threading.Thread(target=web.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("SSDMM_MIRROR", f"http://127.0.0.1:{web.server_port}")
        monkeypatch.setenv("SSDMM_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield path
        web.shutdown()


def test_fetches_once_with_labels_splits_and_credit(served, monkeypatch):
    monkeypatch.setitem(fetch.CHECKSUMS, 28, f"md5:{hashlib.md5(served.read_bytes()).hexdigest()}")
    data = fetch.fetch_pneumonia_mnist(28)
    np.testing.assert_array_equal([np.asarray(Image.open(path)) for path in data.X], IMAGES)
    np.testing.assert_array_equal(data.y == "PNEUMONIA", LABELS.ravel())
    assert list(data.split) == ["train"] * 4 + ["validation"] + ["test"] * 2
    assert "CC BY 4.0" in data.notes[0]
    served.unlink()
    assert list(fetch.fetch_pneumonia_mnist(28).X) == list(data.X)


def test_a_file_with_another_checksum_is_discarded(served):
    with pytest.raises(InputError, match="published checksum"):
        fetch.fetch_pneumonia_mnist(28)
    assert not [path for path in (served.parent / "cache").rglob("*") if path.is_file()]


def test_a_failed_download_says_so(served):
    with pytest.raises(InputError, match=r"Cannot download .*pneumoniamnist_64\.npz"):
        fetch.fetch_pneumonia_mnist(64)
