"""Whole benchmarks, from a data set to the report."""

import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import ndimage, stats
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.cluster import KMeans
from sklearn.neighbors import KNeighborsClassifier

from ssdmm import InputError
from ssdmm.cli import main
from ssdmm.data.datasets import Dataset
from ssdmm.evaluation import Protocol, benchmark, load_dataset, write_report
from ssdmm.evaluation.audits import findings
from ssdmm.evaluation.catalogue import DEFAULT_MODELS
from ssdmm.evaluation.references import FilledParts, MatchedClusters
from ssdmm.features import TextureFeatures, read_image

NEAREST = {"nearest": KNeighborsClassifier(1)}
PATIENTS = np.arange(20).repeat(4)
RANDOM_LABELS = np.random.default_rng(5).permutation(np.repeat(["ill", "well"], 10))[PATIENTS]


def texture(rng, blur, side=64):
    field = ndimage.gaussian_filter(rng.normal(size=(side, side)), blur)
    return 128 + 30 * field / field.std()


def save(pixels, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
    return path


def compositions(rows=60, labels=("ill", "well")):
    rng = np.random.default_rng(0)
    shapes = ([12, 4, 4, 6], [4, 12, 4, 6], [4, 4, 12, 6])
    values = [rng.dirichlet(shapes[row % len(labels)]) for row in range(rows)]
    return pd.DataFrame(values, columns=list("wxyz")).assign(label=np.resize(labels, rows))


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["benchmark", *map(str, arguments), "--jobs", "1"])
    return stop.value.code


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize("kind", ["images", "table"])
def test_near_copies_with_random_labels_score_near_chance(kind, ids, tmp_path):
    rng = np.random.default_rng(0)
    if kind == "table":
        rows = rng.dirichlet(np.full(6, 3.0), 20)[PATIENTS]
        X = pd.DataFrame(rows * rng.lognormal(0, 0.02, rows.shape))
    else:
        films = [texture(rng, blur) for blur in rng.uniform(0.8, 2.5, (20, 2))]
        noisy = (films[patient] + rng.normal(0, 1, (64, 64)) for patient in PATIENTS)
        X = np.array([save(film, tmp_path / f"{row}.png") for row, film in enumerate(noisy)])
    study = benchmark(
        Dataset(kind, X, RANDOM_LABELS, PATIENTS if ids else None),
        "Majority",
        Protocol(folds=5, repeats=3),
        estimators=NEAREST,
        features=TextureFeatures("paper", "none", n_jobs=1),
    )
    table = study.table(0)
    assert study.results.groups.max() + 1 == 20
    assert table["accuracy"][1] < 0.72  # Two standard errors above chance, with 20 patients.
    assert table["naive_accuracy"][1] > 0.9
    assert [f.title for f in findings(study, table) if f.alarming] == ["Copies", "Naive split"]


@pytest.mark.parametrize("where", ["lungs", "everywhere"])
def test_the_control_notices_classes_that_differ_outside_the_lungs(where, tmp_path):
    rng = np.random.default_rng(0)
    lungs = np.zeros((64, 64), bool)
    lungs[10:54, 8:28] = lungs[10:54, 36:56] = True
    for row in range(30):
        telling = texture(rng, 0.7 + row % 2)
        film = np.where(lungs | (where == "everywhere"), telling, texture(rng, rng.uniform(0.7, 2)))
        save(film, tmp_path / "ab"[row % 2] / f"{row}.png")
    (tmp_path / "a" / "broken.png").write_text("not an image")
    data = load_dataset(tmp_path)
    data.masks = np.full(len(data), save(255 * lungs, tmp_path / "mask.png"))
    features = TextureFeatures("paper", n_jobs=1)
    study = benchmark(data, "SVM", Protocol(3, 1), features=features)
    control = findings(study, study.table(0))[1]
    assert ("about as well" in control.text) == control.alarming == (where == "everywhere")
    assert list(study.left_out) == ["a/broken.png"]


def test_a_manifests_split_is_used_without_the_training_copies_of_test_rows():
    table = compositions()
    table.iloc[0] = table.iloc[58]
    split = np.repeat(["train", "validation", "test"], [36, 4, 20])
    data = Dataset("table", table[list("wxyz")], table["label"].to_numpy(), split=split)
    study = benchmark(data, "Majority")
    (only,) = study.results.splits
    assert (only.train.tolist(), only.test.tolist()) == (list(range(1, 36)), list(range(40, 60)))
    assert len(study.naive.splits[0].train) == 36
    assert [note[:10] for note in study.notes] == ["1 training", "4 rows are"]


def test_few_patients_lower_the_default_folds_but_not_those_asked_for():
    table = compositions()
    data = Dataset("table", table[list("wxyz")], table["label"].to_numpy(), np.arange(60) % 8)
    study = benchmark(data, "Majority", Protocol(repeats=1))
    assert len(study.results.splits) == 4
    assert "there are 4" in study.notes[0]
    with pytest.raises(InputError, match="class ill has 4"):
        benchmark(data, "Majority", Protocol(folds=5))


def test_clusters_are_named_after_the_classes_they_hold():
    y = np.repeat(["c", "a", "b"], 10)
    X = np.repeat([[0.0], [10], [20]], 10, axis=0) + np.linspace(0, 1, 30)[:, None]
    assert (MatchedClusters(KMeans(3, random_state=0)).fit(X, y).predict(X) == y).all()


def test_zeros_and_blanks_are_filled_from_the_training_rows():
    filler = FilledParts().fit(np.array([[20, 30, 50], [2, 3, 5], [0.1, 0.4, 0.5]]))
    filled = filler.transform(np.array([[0, 1, 1], [np.nan, 6, 10]]))
    assert filled.to_numpy() == pytest.approx(
        np.array([[0.065, 0.5, 0.5], [0.2, 0.3, 0.5]]) / [[1.065], [1]]
    )


def test_labels_stay_text_in_a_page_that_needs_nothing_else(tmp_path):
    labels = ("<script>x</script>", "=1+1", r"$\nothing$")
    table = compositions(labels=labels)
    data = Dataset("table", table[list("wxyz")], table["label"].to_numpy())
    write_report(benchmark(data, "Majority", Protocol(3, 2), estimators=NEAREST), tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;x" in page
    assert re.findall(r'(?:src|href)="(\w+):', page) == ["data", "data"]
    assert "'=1+1" in set(pd.read_csv(tmp_path / "predictions.csv")["truth"])


def test_the_command_scores_every_default_model(tmp_path):
    table = compositions(120)
    table.loc[3, "z"] = 0
    table.to_csv(tmp_path / "rows.csv", index=False)
    quick = ["--components", 1, "--draws", 100, "--tune", 100, "--chains", 2]
    assert (
        command(tmp_path / "rows.csv", "--out", tmp_path, "--hold-out", 0.4, "--repeats", 1, *quick)
        == 0
    )
    results = pd.read_csv(tmp_path / "results.csv").set_index("model")
    assert list(results.index) == DEFAULT_MODELS
    assert not results["failed_fits"].any()
    assert results.drop(index="Majority")["accuracy"].between(0.85, 1).all()
    mixtures = results.drop(index=["SVM", "Majority"])
    assert (mixtures["adjusted_rand"].median() > 0.6) and mixtures["log_density"].notna().all()
    predictions = pd.read_csv(tmp_path / "predictions.csv").query("model == 'SSDMM-B'")
    assert predictions["truth"].tolist() == table["label"][predictions["row"] - 1].tolist()
    right = (predictions["truth"] == predictions["label"]).mean()
    assert right == pytest.approx(results["accuracy"]["SSDMM-B"])
    assert "Largest R-hat" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_table_without_labels_is_scored_by_density(tmp_path):
    compositions(labels=("one",)).drop(columns="label").to_csv(tmp_path / "rows.csv", index=False)
    narrow = ["--models", "dmm-ml,LNMM-ML", "--folds", 3, "--repeats", 1, "--components", 1]
    assert command(tmp_path / "rows.csv", "--out", tmp_path, *narrow) == 0
    truth = -stats.dirichlet([12, 4, 4, 6]).entropy()
    found = pd.read_csv(tmp_path / "results.csv")["log_density"]
    assert found.tolist() == pytest.approx([truth, truth], abs=0.5)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("rows.csv", ["--models", "SSDM"], "no model 'SSDM'"),
        ("rows.csv", ["--models", "SVM", "--positive", "flu"], "flu is not one of ill, well"),
        ("rows.csv", ["--models", "SVM", "--hold-out", 20], "between 0 and 1"),
        ("rows.csv", ["--epochs", 3], "leave out --epochs"),
        ("results.csv", [], "is one of the inputs"),
    ],
)
def test_mistakes_get_a_message(name, arguments, message, tmp_path, capsys):
    compositions().to_csv(tmp_path / name, index=False)
    assert command(tmp_path / name, "--out", tmp_path, *arguments) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_report_is_written_though_every_fit_fails(tmp_path):
    table = compositions()
    data = Dataset("table", table[list("wxyz")], table["label"].to_numpy(), np.arange(60) % 10)
    broken = {"broken": KNeighborsClassifier(-1)}
    results = write_report(benchmark(data, [], Protocol(2, 2), estimators=broken), tmp_path)
    assert results["failed_fits"].tolist() == [4]
    assert "n_neighbors" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_sgs_and_ss_share_one_network_beside_a_mixture(tmp_path):
    pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    for row in range(32):
        save(texture(rng, 0.7 + 2 * (row % 2)), tmp_path / "data" / "ab"[row % 2] / f"{row}.png")
    study = benchmark(
        load_dataset(tmp_path / "data"),
        "SGS,SS,SSDMM-ML",
        Protocol(2, 1),
        features=TextureFeatures("paper", "none", n_jobs=1),
        mixture={"n_components": 1},
        network={"size": 32, "epochs": 1},
        clustering=False,
    )
    assert not write_report(study, tmp_path)["failed_fits"].any()
    rows = pd.read_csv(tmp_path / "predictions.csv").groupby("model")["file"].agg(list)
    assert rows["SGS"] == rows["SS"] == rows["SSDMM-ML"]
    sgs, ss = (study.results.finished(name)[0] for name in ("SGS", "SS"))
    assert sgs.history == ss.history
    assert "SGS against SS" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_features_that_learn_are_fitted_once_a_fold_to_its_training_images(tmp_path):
    seen = []

    class Learner(TransformerMixin, BaseEstimator):
        def fit(self, images, y=None, groups=None):
            seen.append(set(images))
            return self

        def transform(self, images):
            return np.array([[read_image(image).std()] for image in images])

    rng = np.random.default_rng(0)
    X = np.array([save(texture(rng, 1), tmp_path / f"{row}.png") for row in range(12)])
    data = Dataset("images", X, np.arange(12) % 2)
    models = {"broken": KNeighborsClassifier(99), **NEAREST}
    study = benchmark(
        data, "Majority", Protocol(3, 1), estimators=models, features=Learner(), audits=False
    )
    assert seen == [set(X[split.train]) for split in study.results.splits]
    failed = study.table(0).set_index("model")["failed_fits"].to_dict()
    assert failed == {"Majority": 0, "broken": 3, "nearest": 0}
