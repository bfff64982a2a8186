"""Awkward tables give their right result, in Python and through the commands."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ssdmm
from ssdmm.cli import main
from ssdmm.evaluation import load_dataset

TABLES = Path(__file__).parents[1] / "fixtures" / "tables"
QUICK = "--method ml --components 1 --jobs 1"
SHAPES = {
    "age-bands.csv": (40, 4),
    "biom-export.tsv": (12, 60),
    "blank-date.parquet": (12, 3),
    "blank-part.parquet": (12, 3),
    "constant-binder.csv": (40, 4),
    "excel-unicode.txt": (12, 3),
    "genus-names.csv": (40, 6),
    "mixed-units.csv": (20, 5),
    "participant.csv": (40, 4),
    "percent-cell.xlsx": (12, 3),
    "r-row-names.tsv": (12, 3),
    "r-spaces.txt": (12, 3),
    "sieve-sizes.csv": (40, 5),
    "subject-id.csv": (240, 6),
    "taxa-in-rows.tsv": (12, 30),
    "vote-shares.csv": (40, 3),
    "years.csv": (40, 3),
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in which {} stands for a table, and return its remarks."""
    monkeypatch.chdir(tmp_path)

    def command(line, name="", status=0):
        with pytest.raises(SystemExit) as stop:
            main([str(TABLES / name) if word == "{}" else word for word in shlex.split(line)])
        remarks = capsys.readouterr().err
        assert stop.value.code == status, remarks
        return remarks

    return command


@pytest.mark.parametrize("name", SHAPES)
def test_tables_are_fitted_and_predicted_as_python_reads_them(run, name):
    data = load_dataset(TABLES / name)
    assert data.X.shape == SHAPES[name]
    run(f"fit {{}} --out m {QUICK}", name)
    assert list(ssdmm.load("m").feature_names_in_) == list(data.X.columns)
    run("predict m {} --out p.csv", name)
    assert len(pd.read_csv("p.csv")) == len(data)


@pytest.mark.parametrize(
    "name, row, values",
    [
        ("mixed-units.csv", 0, [56.4, 14.6, 9.1, 0.04085, 0.04492]),
        ("percent-cell.xlsx", 0, [50.1, 39.1, 10.8]),
        ("limit-format.xlsx", 0, [50.1, 39.1, 0]),
        ("blank-part.parquet", 1, [np.nan, 0.155815, 0.091608]),
        ("r-spaces.txt", 0, [768, 580, 469]),
        ("r-row-names.tsv", 0, [768, 580, 469]),
        ("excel-unicode.txt", 0, [23.06, 34.11, 42.82]),
    ],
)
def test_values(name, row, values):
    np.testing.assert_allclose(load_dataset(TABLES / name).X.iloc[row], values, rtol=1e-5)


@pytest.mark.parametrize(
    "name, option, parts",
    [("water-depth.csv", "--exclude 'Water depth'", 4), ("mostly-dashes.csv", "--exclude d", 3)],
)
def test_doubt_stops_with_the_option_that_settles_it(run, name, option, parts):
    with pytest.raises(ssdmm.InputError, match=option):
        load_dataset(TABLES / name)
    assert option in run("fit {} --out m", name, 1)
    run(f"fit {{}} {option} --out m {QUICK}", name)
    assert ssdmm.load("m").n_features_in_ == parts


def test_an_entry_below_its_limit_is_never_a_plain_zero(run):
    name = "limit-format.xlsx"
    limits = load_dataset(TABLES / name).limits
    assert limits.clay.iloc[0] == limits.to_numpy().sum() == 0.01
    run(f"fit {{}} --below-limit 0.65 --out m {QUICK}", name)
    assert not any(own.n_censored_ + own.n_zeros_ for own in ssdmm.load("m").mixtures_)
    run(f"fit {{}} --out m {QUICK}", name)
    assert max((own.n_censored_, own.n_zeros_) for own in ssdmm.load("m").mixtures_) == (1, 0)


def test_subjects_stay_together_and_keep_their_column(run):
    name = "subject-id.csv"
    run("benchmark {} --models SVM --folds 5 --repeats 1 --no-audits --jobs 1 --out b", name)
    assert pd.read_csv("b/results.csv").accuracy.item() < 0.62
    run(f"fit {{}} --out m {QUICK}", name)
    run("predict m {} --out p.csv", name)
    assert pd.read_csv("p.csv").subject_id.equals(pd.read_csv(TABLES / name).subject_id)


def test_metadata_label_a_table_of_taxa_and_are_never_overwritten(run):
    name = "biom-export.tsv"
    Path("about.csv").write_text("id,Var\n" + "".join(f"S{n},{'ab'[n % 2]}\n" for n in range(11)))
    options = "--metadata about.csv --label Var"
    assert "1 with no metadata: S11" in run(f"fit {{}} {options} --out m {QUICK}", name)
    run(f"predict m {{}} {options} --out p.csv", name)
    got = pd.read_csv("p.csv").set_index("sample").known_label
    assert got["S1"] == "b" and pd.isna(got["S11"])
    assert "one of the inputs" in run(f"predict m {{}} {options} --out about.csv", name, 1)


def test_a_pasted_exclusion_adds_to_the_earlier_ones(run):
    run(f"fit {{}} --exclude K --exclude 'Water depth' --out m {QUICK}", "water-depth.csv")
    assert list(ssdmm.load("m").feature_names_in_) == ["Ca", "Mg", "Na"]
