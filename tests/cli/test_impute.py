"""Tables with entries such as <0.01, through the commands."""

import numpy as np
import pandas as pd
import pytest

import ssdmm

QUICK = "--method ml --components 1 --correlation shared --tails light --jobs 1"


@pytest.fixture
def table(tmp_path):
    """Parts in two units, with non-detects and blanks, and a class."""
    rng, rock = np.random.default_rng(0), np.arange(80) % 2
    logs = rng.normal(0, 0.3, (80, 4)) + np.outer(rock, [0, 1, 0, 0]) + np.log([30, 5, 40, 4])
    names = ["Si (%)", "Fe (%)", "Zn (ppm)", "As (ppm)"]
    true = pd.DataFrame(np.exp(logs).round(2), columns=names)
    cells = true.astype(object)
    cells.loc[true["As (ppm)"] < 3.7, "As (ppm)"], cells.loc[:2, "Zn (ppm)"] = "<3.7", ""
    cells.insert(0, "sample", [f"s{n}" for n in range(80)])
    cells.assign(label=np.array(["shale", "basalt"])[rock]).to_csv(tmp_path / "t.csv", index=False)
    return true


def check_filled(filled, true):
    below, blank = true["As (ppm)"] < 3.7, true.index < 3
    assert list(filled["sample"]) == [f"s{n}" for n in range(80)] and filled.label[1] == "basalt"
    assert filled[true.columns][~below & ~blank].equals(true[~below & ~blank])
    assert filled["As (ppm)"][below].between(1, 3.7, inclusive="neither").all()
    assert filled["Zn (ppm)"][blank].between(10, 160).all()


def test_a_table_with_non_detects_needs_no_option(command, table):
    command(f"fit t.csv --out m {QUICK}")
    assert sum(own.n_censored_ for own in ssdmm.load("m").mixtures_) == sum(table.iloc[:, 3] < 3.7)
    command("predict m t.csv --out p.csv")
    predicted = pd.read_csv("p.csv")
    assert (predicted.label == predicted.known_label).mean() > 0.85
    assert "3 blanks" in command("impute m t.csv --out f.csv").out
    check_filled(pd.read_csv("f.csv"), table)
    command("impute m t.csv --draws 3 --out f.csv")
    draws = dict(iter(pd.read_csv("f.csv").groupby("draw")))
    assert list(draws) == [1, 2, 3] and draws[1]["As (ppm)"].sum() != draws[2]["As (ppm)"].sum()
    check_filled(draws[3].reset_index(drop=True), table)
    assert "one of the inputs" in command("impute m t.csv --out t.csv", 1).err
    assert "Give the table last" in command("impute m --out f.csv", 1).err
    assert "--below-limit 0.65" in command("fit t.csv --out m --family gamma", 1).err


def test_impute_fits_its_own_model(command, table):
    assert "Fitted 1 component" in command("impute t.csv --components 1 --jobs 1 --out f.xlsx").err
    check_filled(pd.read_excel("f.xlsx", engine="openpyxl"), table)


@pytest.mark.usefixtures("table")
def test_benchmark_gives_each_model_the_limits(command):
    options = "--folds 2 --repeats 1 --components 1 --jobs 1 --no-audits"
    found = command(f"benchmark t.csv --out b --models SDMM-ML,LNMM-ML,Majority {options}")
    assert "it became 0.65 of the limit" in found.err and "takes no" not in found.err
    results = pd.read_csv("b/results.csv")
    assert not results.failed_fits.any() and (results.accuracy > 0.85).sum() >= 2
