"""Noticing another site, and adapting to it, on simulated features and on films."""

import warnings

import numpy as np
import pandas as pd
import pydicom
import pytest
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import ssdmm
from ssdmm import ImageClassifier, InputError, ShiftWarning
from ssdmm.evaluation import load_dataset, simulated_films
from ssdmm.features import Extraction, TextureFeatures, segment_lungs

COLUMNS = 80
RNG = np.random.default_rng(0)
MEANS = RNG.normal(size=(3, COLUMNS)) * 3.5 / np.sqrt(2 * COLUMNS)
# Another scanner: it moves every feature, and makes everyone look ill.
SCANNER = 0.5 * RNG.normal(size=COLUMNS) + MEANS[1] - MEANS[0]


class Given(BaseEstimator):
    """Takes each "image" for its own features."""

    def fit(self, images, y=None):
        return self

    def extract(self, images, masks=None):
        return Extraction(pd.DataFrame(np.array(images)[:, 0]), {}, {})


def cohort(count, shares=(0.5, 0.5), shift=0.0, seed=1):
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), count, p=shares)
    X = MEANS[y] + rng.normal(size=(count, COLUMNS)) + shift
    return list(X[:, None]), np.array(["healthy", "ill", "other"])[y]


@pytest.fixture(scope="module")
def model():
    return ImageClassifier(Given()).fit(*cohort(400, seed=0))


def surely_wrong(table, y):
    return np.mean(np.where(y == "ill", table["upper_ill"] < 0.5, table["lower_ill"] > 0.5))


def test_at_home_no_prevalence_raises_the_alarm_or_changes_an_answer(model):
    cases = [(n, (1 - ill, ill)) for n in (2, 10, 100, 1000) for ill in (0, 0.05, 0.5, 1)]
    with warnings.catch_warnings(action="error"):
        for seed, (count, shares) in enumerate(cases):
            images, _ = cohort(count, shares, seed=seed + 1)
            table = model.predict_table(images)
            assert not table["shifted"].any()
            np.testing.assert_allclose(table["p_ill"], model.predict_proba(images)[:, 1])


@pytest.mark.parametrize("ill", [0, 0.5, 1])
def test_another_site_is_noticed_and_never_confidently_wrong(model, ill):
    images, y = cohort(200, (1 - ill, ill), SCANNER)
    with pytest.warns(ShiftWarning, match="200 images differ.*tempered"):
        table = model.predict_table(images)
    assert table["shifted"].all() and surely_wrong(table, y) < 0.05
    with pytest.warns(ShiftWarning, match="row by row"):
        alone = model.predict_proba(images)[:, 1]
    if ill == 0.5:
        assert log_loss(y, table["p_ill"]) < 0.45 < 1 < log_loss(y, alone)


def test_one_strange_image_is_tempered_alone(model):
    images, _ = cohort(1, (1, 0), 3 * SCANNER)
    with pytest.warns(ShiftWarning, match="This image differs"):
        row = model.predict_table(images).iloc[0]
    assert row["lower_ill"] < 0.5 < row["upper_ill"] and row["novelty"] > 0.99


def test_labels_or_a_prevalence_settle_what_a_batch_cannot(model):
    (images, y), (new, truth) = (cohort(300, (0.85, 0.15), SCANNER, seed) for seed in (1, 2))
    labels = [*y[:40], *[None] * 260]
    vague, labelled = model.adapt(images), model.adapt(images, labels)
    widths = [m.prevalence_.eval("upper - lower")["ill"] for m in (vague, labelled)]
    assert widths[1] < 0.3 < widths[0] and model.adaptation_ is None
    assert labelled.prevalence_["lower"]["ill"] < 0.15 < labelled.prevalence_["upper"]["ill"]
    with warnings.catch_warnings(action="error"):
        for adapted in (labelled, model.adapt(images, prevalence=0.15)):
            table = adapted.predict_table(new)
            assert (
                np.mean(table["label"] == truth) > 0.9 and np.mean(table["novelty"] > 0.99) < 0.04
            )
            np.testing.assert_allclose(adapted.predict_proba(new[:3])[:, 1], table["p_ill"][:3])
            np.testing.assert_allclose(adapted.predict_interval(new)[0][:, 1], table["lower_ill"])
    with pytest.warns(ShiftWarning, match="adapted to"):
        labelled.predict_table(cohort(50, shift=-SCANNER)[0])


def test_labels_that_were_picked_by_class_do_not_pass_for_the_prevalence(model):
    images, y = cohort(200, shift=SCANNER)
    picked = np.flatnonzero(y == "healthy")[:20]
    adapted = model.adapt(images, np.where(np.isin(np.arange(200), picked), y, ""))
    assert adapted.prevalence_["estimate"]["ill"] > 0.3 and adapted.score(images, y) > 0.85


def test_three_classes_and_other_classifiers_adapt_too():
    shares = (0.3, 0.3, 0.4)
    images, y = cohort(200, shares, SCANNER)
    for classifier in (None, LogisticRegression()):
        model = ImageClassifier(Given(), classifier).fit(*cohort(300, shares, seed=0))
        assert model.adapt(images, [*y[:30], *[None] * 170]).score(images, y) > 0.75


def test_every_training_site_is_home():
    (a, ya), (b, yb) = cohort(150, seed=3), cohort(150, shift=SCANNER, seed=4)
    model = ImageClassifier(Given()).fit(a + b, [*ya, *yb], sites=np.repeat(["a", "b"], 150))
    for shift in (0, SCANNER):
        images, y = cohort(1000, shift=shift)
        table = model.predict_table(images)
        assert not table["shifted"].any() and np.mean(table["label"] == y) > 0.85


def test_mistakes_in_adapting_are_named(model):
    images, y = cohort(12)
    for arguments, message in [
        ({"images": images[:5]}, "at least 10"),
        ({"images": images, "labels": y[:3]}, "12 images but 3 labels"),
        ({"images": images, "labels": ["sick"] * 12}, "labels sick; its classes are healthy, ill"),
        ({"images": images, "prevalence": 15}, "between 0 and 1"),
    ]:
        with pytest.raises(InputError, match=message):
            model.adapt(**arguments)


@pytest.fixture(scope="module")
def films():
    data = simulated_films(count=18)
    model = ImageClassifier(TextureFeatures("structure", progress=False))
    return model.fit(data.X[:16], data.y[:16]), data.X[16:]


def test_a_ct_slice_or_a_lateral_view_gets_no_diagnosis(films, tmp_path):
    model, new = films
    for name, tags in {"pa": {}, "ct": {"Modality": "CT"}, "side": {"ViewPosition": "LL"}}.items():
        dataset = pydicom.Dataset()
        dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
        dataset.set_pixel_data(new[0], "MONOCHROME2", 8)
        dataset.update(tags)
        dataset.save_as(tmp_path / name, enforce_file_format=True)
    table = model.predict_table([tmp_path / name for name in ("pa", "ct", "side")])
    assert table["label"].notna().tolist() == [True, False, False]
    assert "CT image" in table["skipped"][1] and "lateral" in table["skipped"][2]
    with pytest.raises(InputError, match="not a frontal chest X-ray"):
        model.predict([tmp_path / "ct"])


def test_evidence_by_zone_and_texture_adds_up_to_the_odds(films):
    model, new = films
    tables = [model.explain(film, "PNEUMONIA") for film in new[:2]]
    odds = np.log(model.predict_proba(new[:2])) @ [-1, 1]
    assert len(tables[0]) == 6 and {"spots", "slope"} <= set(tables[0].columns)
    assert (tables[1] - tables[0]).sum(axis=None) == pytest.approx(odds[1] - odds[0])


def test_real_films_of_another_hospital(data):
    home, away = (load_dataset(data / name) for name in ("montgomery", "shenzhen"))
    model = ImageClassifier(TextureFeatures("structure", progress=False)).fit(
        home.X[::4], home.y[::4]
    )
    with pytest.warns(ShiftWarning):
        table = model.predict_table(away.X[::20])
    assert np.mean(table["lower_TB"][away.y[::20] != "TB"] > 0.5) <= 0.1
    assert model.predict_table(load_dataset(data / "covid-ct").X[::100])["label"].isna().all()

    film = ssdmm.features.read_image(home.X[1])
    centre = np.argwhere(segment_lungs(film) == 1).mean(axis=0)
    blob = np.exp(-np.sum((np.indices(film.shape).T - centre).T ** 2, axis=0) / (2 * 25**2))
    clear, marked = (ssdmm.occlusion_map(model, x, "TB") for x in (film, film + 0.3 * blob))
    assert blob.flat[marked.evidence.argmax()] > 0.5
    assert np.abs(clear.evidence).max() < 0.3 * marked.evidence.max()
