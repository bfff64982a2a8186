"""The notebooks run from top to bottom, with no data and no download."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
# Run after each notebook's last cell, to hold it to what its text claims.
CLAIMS = {
    "1": (
        "assert mixture.converged_ and auto.n_components_ == 3 and shift < 0.01\n"
        "assert (mixture.correlation_, mixture.tails_) == ('none', 'light')\n"
        "assert all(check.passed for check in mixture.checks_.values())"
    ),
    "2": (
        "nuts, gibbs = (fit.idata_.posterior['weights'].mean(('chain', 'draw')).values"
        " for fit in fits.values())\n"
        "assert np.allclose(nuts, gibbs, atol=0.01)\n"
        "slopes = regression.posterior['slope'].mean(('chain', 'draw'))\n"
        "assert np.allclose(slopes, [0.4, 1], atol=0.12)\n"
        "assert abs(gated.posterior['effect'].mean() - 2) < 0.8"
    ),
    "3": "assert len(data) == 200 and auc > 0.85",
    "4": "assert not study.table()['failed_fits'].any()",
    "5": (
        "assert mixture.converged_ and abs(factor - np.exp(0.4)) < 0.08\n"
        "assert effects['lake[peat]'].idxmax() == 'organic'"
    ),
    "6": "assert mixture.counts_ and found[True].n_components_ == 2 < found[False].n_components_",
    "7": (
        "assert auto.n_components_ == 1 < replaced.n_components_\n"
        "assert errors['impute'] < 0.75 * errors['0.65 x limit'] and 0.8 < covered < 0.97"
    ),
}


@pytest.fixture
def _no_download(monkeypatch):
    """Point the fetcher at a server on loopback that answers every request with an error."""
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as web:
        threading.Thread(target=web.serve_forever, args=(0.05,), daemon=True).start()
        monkeypatch.setenv("SSDMM_MIRROR", f"http://127.0.0.1:{web.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield
        web.shutdown()


@pytest.mark.usefixtures("_no_download")
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS[path.name[0]]))
    nbclient.execute(notebook, cwd=tmp_path, timeout=900)
    nbformat.write(notebook, tmp_path / path.name)
    shown = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("text/html" in output.get("data", {}) for output in shown)
    if "fetch_pneumonia_mnist" in path.read_text("utf-8"):
        assert any("Using simulated films" in output.get("text", "") for output in shown)
