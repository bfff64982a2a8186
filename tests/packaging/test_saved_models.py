"""Models saved by any release open and predict as they did; broken files say so."""

import inspect
import json
import signal
import subprocess
import sys
import zipfile
from io import BytesIO
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest

import ssdmm
from ssdmm import InputError
from ssdmm.storage.schema import FORMAT_VERSION, RECORDS
from tests.support import QUICK, clusters

FIXTURES = Path(__file__).parents[1] / "fixtures"
SAVED = sorted(FIXTURES.glob("format-*/*.ssdmm"))
MIXTURE = FIXTURES / "format-1" / "ssd-with-gaps.ssdmm"


def altered(tmp_path, change, source=MIXTURE):
    """Return a copy of a saved mixture after ``change(document, members)``."""
    with zipfile.ZipFile(source) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(document := json.loads(members["model.json"]), members)
    with zipfile.ZipFile(tmp_path / "m", "w") as archive:
        for name, content in (members | {"model.json": json.dumps(document)}).items():
            archive.writestr(name, content)
    return tmp_path / "m"


def test_the_current_format_has_a_fixture_of_each_kind():
    models = (
        json.loads(zipfile.ZipFile(path).read("model.json"))["model"]
        for path in FIXTURES.glob(f"format-{FORMAT_VERSION}/*.ssdmm")
    )
    kinds = {model["class"] for model in models}
    assert kinds == {"Mixture", "MixtureClassifier", "ImageClassifier", "SGSClassifier", "Pipeline"}


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_an_old_model_predicts_as_it_did_and_identically_after_another_save(path, tmp_path):
    if path.stem.startswith("torch"):
        pytest.importorskip("torch")
    model, then = ssdmm.load(path), np.load(path.with_suffix(".npz"))
    inputs = then["inputs"]
    if inputs.ndim == 2:
        inputs = pd.DataFrame(inputs, columns=model.feature_names_in_)
    # Networks, that of the lungs too, round differently on other processors.
    tolerance = 1e-8 if inputs.ndim == 2 else 0.03
    known = {name[10:]: then[name] for name in then if name.startswith("covariate_")}
    known = {"covariates": known} if known else {}
    now = model.predict_proba(inputs, **known)
    np.testing.assert_allclose(now, then["probabilities"], atol=tolerance)
    if "densities" in then:
        np.testing.assert_allclose(
            model.score_samples(inputs, **known), then["densities"], rtol=1e-7
        )
        np.testing.assert_array_equal(model.predict(inputs, **known), then["labels"])
    ssdmm.save(model, tmp_path / "again")
    np.testing.assert_array_equal(
        ssdmm.load(tmp_path / "again").predict_proba(inputs, **known), now
    )


def test_an_old_model_keeps_its_posterior_and_settings():
    mixture = ssdmm.load(MIXTURE)
    assert mixture.idata_.posterior["lam"].shape == (2, 25, 2, 5)
    assert list(mixture.idata_.posterior["part"].values[:2]) == ["sand", "silt"]
    assert "Gamma(shape=2, rate=2)" in str(mixture)
    features = ssdmm.load(MIXTURE.with_name("images-paper.ssdmm")).features_
    assert (features.feature_set, features.lungs) == ("paper", "threshold")


def test_a_truncated_or_corrupted_file_is_refused(tmp_path):
    whole = MIXTURE.read_bytes()
    cuts = [whole[:size] for size in (0, 10, len(whole) // 2, len(whole) - 5)]
    for content in (*cuts, whole[:200] + bytes(50) + whole[250:]):
        (tmp_path / "m").write_bytes(content)
        with pytest.raises(InputError, match="not a whole ssdmm model"):
            ssdmm.load(tmp_path / "m")


@pytest.mark.parametrize("folder", ["format-1", "format-2"])
def test_any_missing_field_or_misshapen_array_is_refused(folder, tmp_path):
    source = FIXTURES / folder / MIXTURE.name
    archive = zipfile.ZipFile(source)

    def shorten(name):
        np.save(content := BytesIO(), np.load(BytesIO(archive.read(name)))[..., 1:])
        return lambda _, members: members.update({name: content.getvalue()})

    fields = json.loads(archive.read("model.json"))["model"]["fitted"].keys() - {
        "feature_names_in_"
    }
    changes = [lambda document, _, key=key: document["model"]["fitted"].pop(key) for key in fields]
    changes += [shorten(name) for name in archive.namelist() if name.endswith(".npy")]
    changes += [
        lambda document, _, value=value: document.update(model=value) for value in (None, 3, [])
    ]
    changes += [
        lambda document, _, value=value: document.update(format_version=value) for value in (0, "1")
    ]
    for change in changes:
        with pytest.raises(InputError, match="not a whole ssdmm model"):
            ssdmm.load(altered(tmp_path, change, source))


def test_a_file_holds_no_rows_or_names_unless_asked_and_still_answers(tmp_path):
    rows, labels, _ = clusters(120, 4, 2)
    frame = pd.DataFrame(1000 * rows, [f"Patient {n}" for n in range(120)], list("abcd"))
    model = ssdmm.MixtureClassifier(n_components=1, **QUICK).fit(frame, labels)
    for include_data in (False, True):
        model.save(path := tmp_path / "m", include_data=include_data)
        content, loaded = path.read_bytes(), ssdmm.load(path)
        assert (frame.iat[7, 2].tobytes() in content) == include_data
        assert ("Patient".encode("utf-32-le") in content) == include_data
        for method in ("predict_proba", "predict_interval", "novelty"):
            np.testing.assert_array_equal(
                getattr(loaded, method)(frame), getattr(model, method)(frame)
            )
        pd.testing.assert_frame_equal(loaded.profiles(), model.profiles())
        assert str(loaded) == str(model)
        assert loaded.mixtures_[0].idata_.posterior.sizes["draw"] == 300
        if include_data:
            assert loaded.mixtures_[0].loo().elpd == model.mixtures_[0].loo().elpd
        else:
            with pytest.raises(InputError, match="include_data=True"):
                loaded.mixtures_[0].loo()


def test_an_old_threshold_keeps_its_class(tmp_path):
    def change(document, members):
        document["model"]["arguments"]["threshold"] = 0.3
        document["model"]["fitted"]["classes_"] = {"objects": ["COVID", "normal"]}
        del document["model"]["fitted"]["mixtures_"][2:]
        np.save(counts := BytesIO(), np.array([20, 20]))
        members[f"arrays/{document['model']['fitted']['class_counts_']['array']}.npy"] = (
            counts.getvalue()
        )

    model = ssdmm.load(altered(tmp_path, change, MIXTURE.with_name("classifier.ssdmm")))
    assert model.decide(np.array([[0.6, 0.4]]))[0] == "normal"


def test_the_schema_names_every_field_of_its_plain_values():
    for name, record in RECORDS.items():
        if not record.estimator and "networks" not in record.place:
            parameters = inspect.signature(resolve_name(f"ssdmm.{record.place}")).parameters
            assert set(parameters) == set(record.fields.values()), name


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    path = altered(tmp_path, lambda document, _: document.update(format_version=FORMAT_VERSION + 1))
    with pytest.raises(InputError, match="Upgrade ssdmm"):
        ssdmm.load(path)


def test_neither_a_pickle_nor_a_foreign_class_is_loaded(tmp_path):
    np.save(pickled := BytesIO(), np.array([Path("x")]), allow_pickle=True)
    for change in (
        lambda _, members: members.update({"arrays/0.npy": pickled.getvalue()}),
        lambda document, _: document["model"].update({"class": "pathlib:Path"}),
    ):
        with pytest.raises(InputError, match="not a whole ssdmm model"):
            ssdmm.load(altered(tmp_path, change))


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_save_leaves_the_old_file_whole(tmp_path):
    (path := tmp_path / "m").write_bytes(MIXTURE.read_bytes())
    script = (
        "import os, signal, sys, numpy, ssdmm\n"
        "model = ssdmm.load(sys.argv[1])\n"
        "numpy.save = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)\n"
        "model.save(sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() == MIXTURE.read_bytes()
