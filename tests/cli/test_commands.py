"""The commands as a user runs them, from files to files."""

import os
import shutil
from types import SimpleNamespace

import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageFilter

import ssdmm
from ssdmm.cli import main
from ssdmm.evaluation import simulated_films, simulated_sediments, texture_patches

QUICK = "--method ml --components 1 --jobs 1"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    sediments = simulated_sediments(150)
    table = sediments.X.assign(kind=sediments.y)
    table.insert(0, "Sample ID", [f"00{number}" for number in range(150)])
    table.to_csv(folder / "sediments.csv", index=False)
    patches = texture_patches(64)
    for at in np.flatnonzero(patches.y != "gravel"):
        path = folder / "textures" / patches.split[at] / patches.y[at] / f"{at}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(patches.X[at]).save(path)
    films, mask = simulated_films(24), np.zeros((128, 128), np.uint8)
    mask[25:85, 22:56] = mask[25:85, 72:106] = 255
    for name in ("films", "masks"):
        (folder / name).mkdir()
    for at, film in enumerate(films.X):
        Image.fromarray(film).save(folder / "films" / f"{at}.png")
        Image.fromarray(mask).save(folder / "masks" / f"{at}.png")
    listed = pd.DataFrame({"file": [f"films\\{at}.png" for at in range(24)], "label": films.y})
    listed.assign(patient=np.arange(24) // 2).to_csv(folder / "films.csv", index=False)
    return folder


@pytest.fixture
def run(files, tmp_path, monkeypatch, capsys):
    """Run a command among fresh copies of the files, and check its exit status."""
    shutil.copytree(files, tmp_path / "work")
    monkeypatch.chdir(tmp_path / "work")

    def command(line, status=0):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        out, err = capsys.readouterr()
        assert stop.value.code == status, out + err
        return SimpleNamespace(out=out, err=err)

    return command


def test_a_labelled_table_is_classified_whatever_its_column_order_and_case(run):
    fitted = run(f"fit sediments.csv --label KIND --out m {QUICK}")
    assert "sand, silt, clay, shell, organic." in fitted.err
    assert "Left out: Sample ID (" in fitted.err
    table = pd.read_csv("sediments.csv", dtype={"Sample ID": str})
    shuffled = table.iloc[:, ::-1].rename(columns=str.upper).assign(extra=1.5)
    shuffled.to_csv("new.csv", sep=";", decimal=",", index=False)
    printed = run("predict m new.csv --label kind --out p.csv").out
    got = pd.read_csv("p.csv", dtype={"SAMPLE ID": str})
    assert list(got.columns[:5]) == ["row", "label", "p_basin", "p_beach", "p_estuary"]
    np.testing.assert_allclose(got.iloc[:, 2:5], ssdmm.load("m").predict_proba(table.iloc[:, 1:6]))
    assert list(got["SAMPLE ID"]) == list(table["Sample ID"])
    assert "lower_basin" not in got  # Maximum likelihood has no posterior.
    assert (accuracy := (got.label == table.kind).mean()) > 0.93
    assert f"accuracy {accuracy:.1%}" in printed


def test_an_unlabelled_table_is_clustered_with_the_options_given(run):
    run("fit sediments.csv --out m --family dirichlet --method ml --components 2 --embed logratio")
    model = ssdmm.load("m")
    assert (model.family, model.n_components_, model.embed) == ("dirichlet", 2, "logratio")
    run("predict m sediments.csv --out p.xlsx")
    got = pd.read_excel("p.xlsx", engine="openpyxl")
    np.testing.assert_array_equal(got.label, got[["p_0", "p_1"]].to_numpy().argmax(axis=1))


def test_a_wide_table_of_features_is_reduced_for_every_command(run):
    rng, labels = np.random.default_rng(0), np.arange(160) % 2
    table = pd.DataFrame(rng.normal(size=(160, 200)) + 0.5 * labels[:, None]).add_prefix("f")
    table.to_csv("bare.csv", index=False)
    table.assign(label=labels, split=["train"] * 100 + ["test"] * 60).to_csv("w.csv", index=False)
    assert "Reducing the 200" in run("fit w.csv --embed whiten --method laplace --out m").err
    run("predict m w.csv --class-prior uniform --out p.csv")
    got = pd.read_csv("p.csv")[100:]
    assert np.mean(got.label == labels[100:]) > 0.9 and (got.lower_1 <= got.p_1).all()

    run("fit bare.csv --embed whiten --method ml --components 2 --out m")
    run("predict m bare.csv --out p.csv")
    assert abs(np.mean(pd.read_csv("p.csv").label == labels) - 0.5) > 0.4
    for name, column, least in (("w", "accuracy", 0.9), ("bare", "log_density", -20)):
        run(f"benchmark {name}.csv --embed whiten --models SSDMM-ML --repeats 1 --jobs 1 --out b")
        assert pd.read_csv("b/results.csv")[column].item() > least

    table.assign(f7=table.f7.mask(table.index == 3)).to_csv("gap.csv", index=False)
    assert "row 5, column f7" in run("predict m gap.csv --out p.csv", 1).err
    run(f"fit bare.csv --embed whiten --no-reduce --family gaussian --out m {QUICK}")
    assert ssdmm.load("m").columns_ == list(table)


def test_only_training_rows_are_fitted(run):
    table = pd.read_csv("sediments.csv").assign(split=["Train"] * 100 + ["test"] * 50)
    table.assign(kind=table.kind.where(table.split == "Train")).to_csv("s.csv", index=False)
    run(f"fit s.csv --label kind --out m {QUICK}")
    assert ssdmm.load("m").class_counts_.sum() == 100


def test_a_model_fitted_to_an_array_takes_columns_in_order(run):
    rows = simulated_sediments(150).X.to_numpy()
    (model := ssdmm.Mixture(n_components=2, method="ml", n_init=1).fit(rows)).save("m")
    run("predict m sediments.csv --out p.csv")
    np.testing.assert_allclose(pd.read_csv("p.csv")[["p_0", "p_1"]], model.predict_proba(rows))
    assert "5 unnamed" in run("predict m sediments.csv --columns sand,silt --out p.csv", 1).err


def test_priors_and_threshold_change_the_decision_without_a_refit(run):
    run(f"fit sediments.csv --label kind --out m --class-prior uniform {QUICK}")
    run("predict m sediments.csv --out even.csv")
    run(
        "predict m sediments.csv --out odd.csv --class-prior basin=8,beach=1,estuary=1 "
        "--threshold 0.01 --positive basin"
    )
    even, odd = pd.read_csv("even.csv"), pd.read_csv("odd.csv")
    np.testing.assert_allclose(odd.p_basin / odd.p_beach, 8 * even.p_basin / even.p_beach)
    np.testing.assert_array_equal(odd.label == "basin", odd.p_basin >= 0.01)


def test_skipped_images_are_named_counted_and_keep_their_rows(run):
    for split in ("train", "test"):
        with open(f"textures/{split}/grass/cut.png", "wb") as file:
            file.write(b"\x89PNG\r\n\x1a\n")
    fitted = run(f"fit textures --features paper --lungs none --out m {QUICK}")
    assert "Skipped train/grass/cut.png" in fitted.err
    assert "Skipped 1 of 97 images: grass (1)" in fitted.err
    assert "Skipped 1 of 33 images: grass (1)" in run("predict m textures/test --out p.csv").err
    got = pd.read_csv("p.csv").set_index("file")
    assert got.loc["grass/cut.png", ["label", "p_grass"]].isna().all()
    assert (got.label == got.known_label).sum() == 32
    run("predict m textures/test/brick/7.png --out one.csv --occlusion maps")
    assert pd.read_csv("one.csv").p_brick[0] == pytest.approx(got.p_brick["brick/7.png"])
    assert Image.open("maps/7.png.occlusion.png").width > 100


def test_features_are_those_of_the_library_and_can_be_fitted(run):
    run("features textures --features paper --lungs none --out f.csv --jobs 1")
    table = pd.read_csv("f.csv")
    expected = ssdmm.features.TextureFeatures("paper", "none").transform(
        ["textures/" + table.file[0]]
    )
    np.testing.assert_allclose(table.iloc[:1, 3:].to_numpy(float), expected)
    assert pd.read_json("f.csv.json", typ="series")["lungs"] == "none"
    assert "--embed whiten" in run("fit f.csv --out m", 1).err
    run(f"fit f.csv --embed whiten --out m {QUICK}")
    assert "On 32 test rows: accuracy 100.0%" in run("predict m f.csv --out p.csv").out


def test_own_masks_are_used_drawn_and_required_again(run):
    run(f"fit films.csv --features paper --masks masks --overlays seen --out m {QUICK}")
    picture = np.asarray(Image.open("seen/3.png.lungs.png")).astype(int)
    outlined = np.flatnonzero((picture[..., 0] != picture[..., 2]).any(axis=1))
    assert outlined[[0, -1]] == pytest.approx([4 * 25, 4 * 85], abs=3)
    assert "your own masks" in run("predict m films --out p.csv", 1).err
    run("predict m films.csv --masks masks --out p.csv")
    assert list(pd.read_csv("p.csv").patient) == list(np.arange(24) // 2)
    run("predict m films --masks masks --out p.csv")
    run("features films --like m --masks masks --out f.csv")
    features = pd.read_csv("f.csv").drop(columns=["file", "flagged"], errors="ignore")
    expected = ssdmm.load("m").classifier_.predict_proba(features)
    np.testing.assert_allclose(pd.read_csv("p.csv").iloc[:, 2:4], expected, atol=1e-5)


def test_copies_are_held_out_together_where_there_are_no_patients(run, monkeypatch):
    table = pd.read_csv("sediments.csv")
    pd.concat([table, table]).to_csv("twice.csv", index=False)
    seen, fit = [], ssdmm.MixtureClassifier.fit
    monkeypatch.setattr(
        ssdmm.MixtureClassifier, "fit", lambda *a, groups: seen.append(groups) or fit(*a, groups)
    )
    run(f"fit twice.csv --label kind --out m {QUICK}")
    np.testing.assert_array_equal(seen[0][:150], seen[0][150:])
    assert len(set(seen[0])) == 150


def test_sgs_is_fitted_and_predicts(run):
    pytest.importorskip("torch")
    run("fit films.csv --model ss --epochs 1 --out m")
    assert ssdmm.load("m").name == "SS"
    run("predict m films --out p.csv")
    got = pd.read_csv("p.csv")
    expected = ssdmm.load("m").predict_proba(["films/" + name for name in got.file])
    np.testing.assert_allclose(got[["p_NORMAL", "p_PNEUMONIA"]], expected)


@pytest.mark.parametrize(
    "line, message",
    [
        ("fit nowhere --out m", "no file or folder at nowhere"),
        ("fit films/0.png --out m", "a table's name ends in"),
        ("fit films --out m", "have no labels"),
        ("fit sediments.csv --out sediments.csv", "one of the inputs"),
        ("fit sediments.csv --out films", "is a folder"),
        ("fit sediments.csv --out films.csv/m", "films.csv"),
        ("fit sediments.csv --out m --components 90", "Too few rows"),
        ("fit sediments.csv --out m --lungs none", "leave out --lungs"),
        ("fit sediments.csv --out m --threshold 0.2", "--label"),
        ("fit sediments.csv --label kind --out m --class-prior sea=1", "like basin=0.33"),
        ("fit films.csv --out m --embed closure", "--embed whiten"),
        ("fit films.csv --out m --fine-tune", "leave out --fine-tune"),
        ("fit textures --out m --overlays textures/seen", "apart from the data"),
        ("features films --out films/0.png", "one of the inputs"),
        ("features sediments.csv --out f.csv", "table of numbers"),
        ("predict sediments.csv films --out p.csv", "not a whole ssdmm model"),
    ],
)
def test_mistakes_end_with_a_message_and_change_nothing(run, tmp_path, line, message):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = contents()
    assert message in run(line, 1).err.splitlines()[-1]
    assert contents() == before


def test_predict_names_what_does_not_suit_the_model(run):
    run(f"fit sediments.csv --out m {QUICK}")
    pd.read_csv("sediments.csv").drop(columns="clay").to_csv("less.csv", index=False)
    assert "no column 'clay'" in run("predict m less.csv --out p.csv", 1).err
    assert "fitted to a table" in run("predict m films --out p.csv", 1).err
    assert "one of the inputs" in run("predict m sediments.csv --out m", 1).err


def test_a_label_cannot_drive_the_terminal(run):
    table = pd.read_csv("sediments.csv").replace("beach", "\x1b[2Jbeach")
    table.to_csv("odd.csv", index=False)
    printed = run(f"fit odd.csv --label kind --out m {QUICK}")
    assert r"\x1b[2Jbeach" in printed.err
    assert "\x1b" not in printed.out + printed.err


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_replaced_by_a_file(run):
    os.mkfifo("pipe")
    assert "a device or a pipe" in run("fit sediments.csv --out pipe", 1).err
    assert not os.path.isfile("pipe")


def test_a_backbone_joins_texture_and_its_columns_are_tagged(run):
    pytest.importorskip("torch")
    run(f"fit films.csv --features paper+squeezenet --epochs 1 --out m {QUICK}")
    run("features films --like m --out f.csv")
    names = pd.read_csv("f.csv").columns
    kinds = names.str.extract(r"(deep|texture)_\d+_[0-9a-f]{6}$")[0].dropna()
    assert set(kinds) == {"deep", "texture"}
    assert "--like MODEL" in run("features films --features squeezenet --out f.csv", 1).err


def test_without_torch_sgs_names_the_extra(run, monkeypatch):
    monkeypatch.setattr("ssdmm.features.networks.find_spec", lambda name: None)
    assert "ssdmm[torch]" in run("fit films.csv --model SGS --out m", 1).err


def test_another_site_is_noticed_and_then_adapted_to(run):
    home = pd.read_csv("films.csv")
    home.assign(Age=20 + np.arange(24) * 7 % 50, site=["a"] * 12 + ["b"] * 12).to_csv(
        "films.csv", index=False
    )
    assert "covariates Age" in run("fit films.csv --covariates age --out m --jobs 1").out
    films = simulated_films(20, seed=1)
    for at, film in enumerate(films.X):
        Image.fromarray(film).filter(ImageFilter.GaussianBlur(1)).save(f"new{at}.png")
    new = pd.DataFrame({"file": [f"new{at}.png" for at in range(20)], "age": 40})
    new.assign(label=[*films.y[:6], *[""] * 14]).to_csv("new.csv", index=False)
    assert "tempered" in run("predict m new.csv --out p.csv --jobs 1").out
    assert pd.read_csv("p.csv")["shifted"].all()
    assert "Prevalence of PNEUMONIA" in run("adapt m new.csv --out here --jobs 1").out
    assert "tempered" not in run("predict here new.csv --out p.csv --jobs 1").out
    assert "PNEUMONIA: 30%" in run("adapt m new.csv --prevalence 0.3 --out here --jobs 1").out
    assert "one of the inputs" in run("adapt m new.csv --out m", 1).err
    assert "not weight" in run("fit films.csv --covariates weight --out m", 1).err


def test_nifti_masks_are_matched_by_name_and_their_label_chosen(run):
    os.mkdir("organs")
    for at in range(24):
        organs = np.asarray(Image.open(f"masks/{at}.png")) // 255 * 3
        organs[100:120, 30:90] = 8
        nibabel.Nifti1Image(organs.T, np.eye(4)).to_filename(f"organs/{at}_mask.nii.gz")
    command = "features films.csv --features paper --jobs 1 --out"
    assert "--mask-label" in run(f"{command} a.csv --masks organs", 1).err
    run(f"{command} a.csv --masks organs --mask-label 3")
    run(f"{command} b.csv --masks masks")
    pd.testing.assert_frame_equal(pd.read_csv("a.csv"), pd.read_csv("b.csv"))
    assert "leave out --mask-label" in run(f"{command} a.csv --mask-label 3", 1).err
