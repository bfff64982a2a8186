import pickle
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import ssdmm
from ssdmm import evaluation
from ssdmm.estimators.images import SkippedImagesWarning
from ssdmm.features import Augmentation
from ssdmm.features.networks import pixels


@pytest.fixture
def quick():
    pytest.importorskip("torch")
    return ssdmm.SGSClassifier(size=32, epochs=1)


def write(images, folder):
    paths = [folder / f"{number}.png" for number in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(np.uint8(np.clip(128 + 40 * image, 0, 255))).save(path)
    return paths


def test_the_network_itself_learns(trained, stripes):
    history = trained.history_
    assert history["loss"][-1] < 0.6 * history["loss"][0]
    assert history["validation_accuracy"][history["kept"].index(True)] > 0.9
    assert trained.score(*stripes(12, 1)[:2]) > 0.95


def test_a_threshold_applies_to_the_positive_class(trained, stripes):
    images, first = stripes(6, 1)[0], trained.classes_[0]
    p = trained.predict_proba(images)[:, 0]
    cautious = trained.with_kernel("gaussian").set_params(threshold=np.sort(p)[1], positive=first)
    assert (cautious.predict(images) == first).tolist() == (p > p.min()).tolist()
    assert (cautious.predict_table(images)["label"] == first).sum() == len(p) - 1


def test_ss_shares_the_network(trained, stripes):
    linear = trained.with_kernel("linear")
    assert (linear.name, trained.name) == ("SS", "SGS")
    assert linear.network_ is trained.network_
    assert linear.score(*stripes(12, 1)[:2]) > 0.95


def test_no_test_or_validation_image_is_trained_on(quick, stripes, monkeypatch):
    from ssdmm.features.networks import training

    images, labels, groups = stripes(12, 0)
    number = {pixels.read_square(image, 32).tobytes(): n for n, image in enumerate(images)}
    runs, real_train, real_augment = [], training.train, Augmentation.__call__

    def train(encoder, squares, labels, held_out, *rest):
        given = np.array([number[square.tobytes()] for square in squares])
        runs.append((given, given[held_out], set()))
        return real_train(encoder, squares, labels, held_out, *rest)

    def augment(self, batch, generator):
        runs[-1][2].update(number[(255 * i).round().byte().numpy().tobytes()] for i in batch)
        return real_augment(self, batch, generator)

    monkeypatch.setattr(training, "train", train)
    monkeypatch.setattr(Augmentation, "__call__", augment)
    splits = evaluation.k_fold(labels, groups, folds=2, repeats=1)
    models = {"SGS": quick, "SS": evaluation.Variant("SGS", lambda m: m.with_kernel("linear"))}
    results = evaluation.cross_validate(models, images, labels, splits, groups=groups, n_jobs=1)
    assert [fit.error for fit in results.fits] == [""] * 4
    for split, (given, validation, learnt) in zip(splits, runs, strict=True):
        assert set(given) == set(split.train)
        assert len(validation) and learnt == set(split.train) - set(validation)
        assert not set(groups[list(learnt)]) & set(groups[[*validation, *split.test]])


def test_training_stops_early_and_keeps_the_best_epoch(quick, stripes):
    images, labels, groups = stripes(8, 0)
    shuffled = np.random.default_rng(0).permutation(labels)
    model = quick.set_params(epochs=14, patience=2, augment=False, validation=0.25)
    history = model.fit(images, shuffled, groups).history_
    kept = history["kept"].index(True)
    assert len(history["epoch"]) == kept + 3 < 14
    assert history["validation_loss"][kept] == min(history["validation_loss"][7:])


def test_a_seed_repeats_the_fit_and_spares_the_callers_random_state(quick, stripes):
    import torch

    data, before = stripes(4, 0), torch.get_rng_state()
    fits = [clone(quick).set_params(random_state=seed).fit(*data) for seed in (1, 1, 2)]
    assert fits[0].network_ == fits[1].network_ != fits[2].network_
    assert torch.equal(before, torch.get_rng_state())


def test_copies_and_batches_predict_alike(trained, stripes, tmp_path):
    from ssdmm.features.networks.network import _runner

    images = stripes(3, 2)[0]
    expected = trained.decision_function(images)
    trained.save(tmp_path / "model")
    for copy in (ssdmm.load(tmp_path / "model"), pickle.loads(pickle.dumps(trained))):
        _runner.cache_clear()
        alone = [copy.decision_function([image])[0] for image in images]
        assert alone == pytest.approx(expected, abs=1e-5)
        assert copy.history_ == trained.history_


def test_three_classes(tiny_backbone, stripes):
    kinds = ("across", "upright", "rings")
    model = ssdmm.SGSClassifier(backbone=tiny_backbone, size=64).fit(*stripes(18, 0, kinds))
    images, labels, _ = stripes(9, 1, kinds)
    assert model.score(images, labels) > 0.9
    assert model.predict_proba(images).sum(axis=1) == pytest.approx(1)
    assert model.name == f"SGS[{tiny_backbone}]"


def test_one_patient_a_class_still_fits(quick, stripes):
    model = quick.fit(*stripes(2, 0))
    assert not len(model.held_out_)
    assert np.isfinite(model.predict_proba(stripes(2, 1)[0])).all()


def test_bad_files_are_named_and_keep_their_rows(quick, stripes, tmp_path):
    images, labels, groups = stripes(4, 0)
    paths = write(images, tmp_path)
    paths[1].write_bytes(paths[1].read_bytes()[:200])
    with pytest.warns(SkippedImagesWarning, match=r"1 of across.*1\.png"):
        quick.fit(paths, labels, groups)
    table = quick.predict_table([paths[0], paths[1], tmp_path / "absent.png", paths[5]])
    assert table["label"].isna().tolist() == [False, True, True, False]
    assert table["p_upright"][3] == pytest.approx(quick.predict_proba([paths[5]])[0, 1])
    assert "truncated" in quick.predict_table([paths[1]])["skipped"][0]
    with pytest.raises(ssdmm.InputError, match=r"1\.png"):
        quick.predict(paths)


def test_a_file_is_decoded_once_until_it_changes(stripes, tmp_path, monkeypatch):
    reads, real = [], pixels.read_image
    monkeypatch.setattr(pixels, "read_image", lambda path: reads.append(path) or real(path))
    images = stripes(1, 7)[0]
    (path,) = write(images[:1], tmp_path)
    first = [pixels.read_square(path, 32) for _ in range(3)]
    write(images[1:2], tmp_path)
    assert (pixels.read_square(path, 32) != first[0]).any()
    assert len(reads) == 2


@pytest.mark.parametrize(
    "setting",
    [
        {"kernel": "rbf"},
        {"width": 0},
        {"C": -1},
        {"size": 8},
        {"epochs": 0},
        {"validation": 0.9},
        {"bypass": "dense"},
        {"device": "abacus"},
        {"augment": "yes"},
    ],
)
def test_bad_settings_are_named(quick, stripes, setting):
    with pytest.raises(ssdmm.InputError, match=next(iter(setting))):
        quick.set_params(**setting).fit(*stripes(2, 0))


def test_bad_labels_are_named(quick, stripes):
    images, labels, _ = stripes(2, 0)
    wrong = {"7 labels": labels[:7], "two classes": ["a"] * 8, "blank": [*labels[:7], None]}
    for message, y in wrong.items():
        with pytest.raises(ssdmm.InputError, match=message):
            quick.fit(images, y)
    with pytest.raises(NotFittedError):
        quick.predict(images)


def test_without_torch_sgs_names_the_extra():
    script = """
import sys
import numpy as np

class Absent:
    def find_spec(self, name, *_):
        if name in ("torch", "torchvision", "timm", "transformers", "safetensors"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Absent())
import ssdmm
ssdmm.plots.plot_training, ssdmm.occlusion_map
for model in (ssdmm.SGSClassifier(), ssdmm.features.DeepFeatures()):
    try:
        model.fit(np.random.default_rng(0).random((4, 32, 32)), [0, 1, 0, 1])
    except ssdmm.InputError as error:
        print(error)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout.count("pip install 'ssdmm[torch]'") == 2, run.stderr


def test_another_collection_is_noticed_and_adapted_to(trained, stripes, tmp_path):
    images, labels, _ = stripes(10, 3)
    assert not trained.predict_table(images)["shifted"].any()
    noisy = images + np.random.default_rng(0).normal(0, 2, images.shape)
    with pytest.warns(ssdmm.ShiftWarning):
        table = trained.predict_table(noisy)
    assert (table["upper_across"] - table["lower_across"]).mean() > 0.1
    trained.adapt(noisy, labels).save(tmp_path / "m")
    adapted = ssdmm.load(tmp_path / "m")
    assert not adapted.predict_table(noisy)["shifted"].any()
    assert adapted.prevalence_["estimate"]["across"] == pytest.approx(0.5, abs=0.1)
