"""Formulas, weights, partial labels and units, from a file to a saved model to predictions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.pipeline import make_pipeline

import ssdmm

PAPER = "--correlation none --tails light --jobs 1"
QUICK = f"--method ml --components 1 {PAPER}"
PARTS, SLOPE = ["sand", "silt", "clay"], np.array([-0.02, 0.005, 0.015])


@pytest.fixture
def rows(command):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"Water depth": rng.uniform(10, 100, 120).round(1)})
    table["batch"], table["kind"] = rng.choice([1, 2, 10], 120), rng.choice(["a", "b"], 120)
    logs = np.log(rng.gamma(30, size=(120, 3))) + np.outer(table["Water depth"], SLOPE)
    logs += np.outer(table.batch == 10, [0, 0.6, -0.6]) + np.outer(table.kind == "b", [0.5, 0, 0])
    table[PARTS] = 100 * special.softmax(logs, axis=1)
    table.to_csv("rows.csv", index=False)
    return table


def probabilities(path="p.csv"):
    return pd.read_csv(path).filter(regex="^p_").to_numpy()


def test_effects_are_written_and_the_formulas_columns_are_not_parts(command, rows):
    rows[[*PARTS, "Water depth", "batch"]].to_csv("rows.csv", index=False)
    formula = "--location 'water_depth + C(batch)' --method laplace --components 1"
    printed = command(f"fit rows.csv --out m --effects e.csv {formula} {PAPER} --draws 200")
    assert "Using 3 columns: sand, silt, clay." in printed.err
    effects = pd.read_csv("e.csv").set_index(["term", "part"])
    assert effects.index.unique("term").tolist() == ["water_depth", "C(batch)[2]", "C(batch)[10]"]
    np.testing.assert_allclose(effects.estimate["water_depth"][PARTS], SLOPE, atol=0.002)
    np.testing.assert_allclose(effects.estimate["C(batch)[10]"][PARTS], [0, 0.6, -0.6], atol=0.15)
    assert (effects.lower < effects.upper).all()
    with pytest.raises(ssdmm.InputError, match="--include-data"):
        ssdmm.load("m").loo()
    command(f"fit rows.csv --out m {formula} {PAPER} --draws 200 --include-data")
    assert len(ssdmm.load("m").loo().elpd_i) == 120


def test_predict_finds_the_covariates_in_the_file_or_its_metadata(command, rows):
    rows.assign(batch=rows.batch.replace({1: "control", 2: "02"})).to_csv("rows.csv", index=False)
    command(f"fit rows.csv --out m --label kind --location '`Water depth` + C(batch)' {QUICK}")
    new = rows[rows.batch != 1].assign(sample=lambda t: [f"s{at}" for at in t.index])
    expected = ssdmm.load("m").predict_proba(new[PARTS], covariates=new)
    new.to_csv("new.csv", index=False)
    command("predict m new.csv --out p.csv")
    np.testing.assert_allclose(probabilities(), expected)
    assert (pd.read_csv("p.csv").label == new.kind.to_numpy()).mean() > 0.8

    new[["sample", *PARTS]].to_csv("parts.csv", index=False)
    new[["sample", "batch", "Water depth"]][::-1].to_csv("about.csv", index=False)
    command("predict m parts.csv --metadata about.csv --out p.csv")
    np.testing.assert_allclose(probabilities(), expected)
    assert (
        "parts.csv has no column 'Water depth'" in command("predict m parts.csv --out p.csv", 1).err
    )
    rows.head(3).assign(batch=[2, 7, 10]).to_csv("odd.csv", index=False)
    refusal = command("predict m odd.csv --out p.csv", 1).err
    assert "odd.csv: The covariate C(batch) is '7' in row 3" in refusal


def test_groups_and_membership_reach_the_model(command, rows):
    formulas = "--location '`Water depth` + (1 | batch)' --membership kind"
    command(f"fit rows.csv --out m {formulas} --method ml --components 2 {PAPER} --effects e.csv")
    effects = pd.read_csv("e.csv")
    assert {"batch[10]", "kind[b]"} < set(effects.term) and "lower" not in effects
    new = rows.head(6).assign(batch=[1, 2, 10, 99, 99, 1])
    new.to_csv("new.csv", index=False)
    command("predict m new.csv --out p.csv")
    expected = ssdmm.load("m").predict_proba(new[PARTS], covariates=new)
    np.testing.assert_allclose(probabilities(), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--location height", "rows.csv has no column 'height'"),
        ("--location 'batch +'", "Cannot read location="),
        ("--location 1", "--location names no column"),
        ("--location kind --label kind", "names the column of classes"),
        ("--membership kind", "leave out --membership"),
        ("--effects e.csv", "leave out --effects"),
        ("--location batch --effects rows.csv", "one of the inputs"),
        ("--unlabelled x", "leave out --unlabelled"),
        ("--unlabelled x --label kind", "has no label 'x'"),
    ],
)
def test_options_that_cannot_work_are_refused(command, rows, options, message):
    assert message in command(f"fit rows.csv --out m {QUICK} {options}", 1).err
    assert not Path("m").exists()


def test_a_weight_repeats_its_row(command, rows):
    rows = rows[PARTS].assign(n=np.arange(120) % 3)
    rows.to_csv("weighted.csv", index=False)
    rows.loc[rows.index.repeat(rows.n), PARTS].to_csv("repeated.csv", index=False)
    command(f"fit weighted.csv --weight n --out weighted {QUICK}")
    command(f"fit repeated.csv --out repeated {QUICK}")
    scores = (ssdmm.load(name).score_samples(rows[PARTS]) for name in ("weighted", "repeated"))
    np.testing.assert_allclose(*scores, atol=0.01)


def test_rows_without_a_label_are_learned_from(command, rows):
    labels = rows.kind.mask(rows.index >= 40, "?").mask(rows.index >= 80)
    rows.assign(kind=labels).to_csv("rows.csv", index=False)
    options = f"--label kind --unlabelled ? --threshold 0.5 --location '`Water depth`' {QUICK}"
    assert "unlabelled (80)" in command(f"fit rows.csv --out m {options}").err
    model = ssdmm.load("m")
    assert model.classes_.tolist() == ["a", "b"]
    assert model.class_counts_.sum() == pytest.approx(120)
    assert "On 40 known labels" in command("predict m rows.csv --label kind --out p.csv").out


def test_a_benchmark_gives_its_mixtures_the_formula(command, rows):
    options = "--label kind --models DMM-ML --components 1 --folds 2 --repeats 1 --no-clustering"
    command(f"benchmark rows.csv --out a {options} --jobs 1 --columns sand:clay")
    command(f"benchmark rows.csv --out b {options} --jobs 1 --location 'water_depth + C(batch)'")
    plain, allowed = (pd.read_csv(f"{out}/results.csv").accuracy[0] for out in "ab")
    assert allowed > plain + 0.1


def write(path, table, units=None):
    header = pd.DataFrame([units.split()], columns=table.columns) if units else None
    pd.concat([header, table]).to_csv(path, index=False)


def test_a_file_in_other_units_is_converted_or_refused(command, rows):
    table, to_ppm = rows[[*PARTS, "Water depth"]], [1, 1, 1e4, 1]
    write("rows.csv", (table * to_ppm).assign(label=rows.kind), "% % ppm m -")
    command(f"fit rows.csv --out m --location '`Water depth`' {QUICK}")
    expected = ssdmm.load("m").predict_proba(table[PARTS], covariates=table)

    def agrees(options=""):
        command(f"predict m new.csv --out p.csv {options}")
        return np.allclose(probabilities(), expected)

    write("new.csv", table * [1e4, 1, 1, 100], "ppm % % cm")
    assert agrees()
    write("new.csv", table * to_ppm)
    assert "states no units" in command("predict m new.csv --out p.csv", 1).err
    assert agrees("--units fitted")
    write("new.csv", table)
    assert agrees("--units stated")
    write("new.csv", table, "mol% mol% mol% m")
    assert "'clay' is in mol%, not ppm" in command("predict m new.csv --out p.csv", 1).err


def test_features_are_converted_one_by_one(command, rows):
    table = rows[["sand", "silt"]]
    write("rows.csv", table.assign(label=rows.kind), "g mm -")
    command(f"fit rows.csv --out m --embed whiten {QUICK}")
    write("new.csv", table * [1000, 0.1], "mg cm")
    command("predict m new.csv --out p.csv")
    np.testing.assert_allclose(probabilities(), ssdmm.load("m").predict_proba(table))


def test_a_model_without_units_does_not_guess_at_mixed_ones(command, rows):
    table = (rows[PARTS] * [1, 1, 1e4]).set_axis(["sand (%)", "silt (%)", "clay (ppm)"], axis=1)
    model = ssdmm.MixtureClassifier("dirichlet", 1, "ml").fit(table, rows.kind)
    model.save("m")
    write("new.csv", table)
    assert "the model records none" in command("predict m new.csv --out p.csv", 1).err
    command("predict m new.csv --out p.csv --units fitted")
    np.testing.assert_allclose(probabilities(), model.predict_proba(table))


def test_a_pipeline_of_parts_names_the_file_of_a_negative_one(command, rows):
    steps = ssdmm.SimplexMap(), ssdmm.Mixture("dirichlet", 1, "ml")
    ssdmm.save(make_pipeline(*steps).fit(rows[PARTS]), "m")
    rows.loc[4, "silt"] = -1
    write("new.csv", rows)
    assert "new.csv, row 6, column 'silt'" in command("predict m new.csv --out p.csv", 1).err


@pytest.mark.parametrize(
    ("name", "options", "parts", "term"),
    [
        ("arctic_lake", "--location depth", 3, "depth"),
        ("hydrochem", "--columns H:TOC --location 'River + (1 | Site)'", 14, "Site[95]"),
    ],
)
def test_real_tables_are_fitted_and_predicted(command, data, name, options, parts, term):
    table = data / "tables" / f"{name}.csv"
    command(f"fit '{table}' --out m --effects e.csv {options} {QUICK}")
    assert (pd.read_csv("e.csv").term == term).sum() == parts
    command(f"predict m '{table}' --out p.csv")
    assert (pd.read_csv("p.csv").novelty > 0.99).mean() < 0.05
