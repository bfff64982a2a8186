"""Identifiers, totals and labels do not become parts, and real parts are not lost."""

import numpy as np
import pandas as pd
import pytest

from ssdmm import InputError
from ssdmm.evaluation import load_dataset

RNG = np.random.default_rng(1)
PERCENT = pd.DataFrame(100 * RNG.dirichlet([8, 4, 2, 0.5], 60), columns=list("abcd")).round(2)
AMOUNTS = (PERCENT * RNG.lognormal(0, 0.5, (60, 1))).round(3)


@pytest.fixture
def load(tmp_path):
    def read(frame, **options):
        frame.to_csv(tmp_path / "t.csv", index=False)
        return load_dataset(tmp_path / "t.csv", **options)

    return read


@pytest.mark.parametrize(
    "parts, extra",
    [
        (AMOUNTS, {"SampleID": RNG.integers(1000, 9999, 60)}),
        (AMOUNTS, {"core no": RNG.integers(1, 500, 60)}),
        (AMOUNTS, {"n": RNG.permutation(60) + 101}),
        (AMOUNTS, {"cultivar": RNG.integers(1, 4, 60)}),
        (AMOUNTS, {"all": AMOUNTS.sum(axis=1).round(2)}),
        (AMOUNTS, {"Total (g)": AMOUNTS.sum(axis=1) + 5}),
        (AMOUNTS, {"Depth (m)": RNG.uniform(1, 90, 60), "pH": RNG.uniform(6, 8, 60)}),
        (PERCENT, {"whole": 100}),
        (PERCENT, {"tiefe": RNG.uniform(1, 90, 60)}),
        (PERCENT, {"x": RNG.uniform(1, 900, 60), "y": RNG.uniform(6, 8, 60)}),
    ],
)
def test_other_numeric_columns_are_left_out_by_name(load, parts, extra):
    data = load(parts.assign(**extra))
    assert list(data.X.columns) == list("abcd")
    assert "a, b, c, d" in data.notes[0]
    assert all(f"{name} (" in data.notes[1] for name in extra)


@pytest.mark.parametrize(
    "names", [["NO", "N", "In", "Co"], ["Total N", "smectite group", "NO3", "lipid"]]
)
def test_parts_with_suggestive_names_stay(load, names):
    assert list(load(AMOUNTS.set_axis(names, axis=1)).X.columns) == names


def test_no_part_of_a_plain_composition_is_ever_left_out(load):
    rng = np.random.default_rng(2)
    for trial in range(24):
        alpha = rng.lognormal(1, 1.5, rng.integers(2, 9)) + 0.3
        rows = 100 * rng.dirichlet(alpha, rng.integers(12, 80))
        rows *= rng.lognormal(0, [0, 0.005, 0.05, 1][trial % 4], (len(rows), 1))
        frame = pd.DataFrame(rows.round(2)).add_prefix("p")
        assert list(load(frame).X.columns) == list(frame.columns)


def test_one_mistyped_value_does_not_cost_a_column(load):
    frame = PERCENT.copy()
    frame.loc[3, "d"] = 900
    assert list(load(frame).X.columns) == list("abcd")


def test_features_that_are_no_composition_all_stay(load):
    frame = PERCENT.assign(age=RNG.normal(0, 9, 60), id=range(60))
    assert list(load(frame, composition=False).X.columns) == [*"abcd", "age"]


def test_columns_can_be_named_in_any_case_or_as_a_run(load):
    frame = AMOUNTS.assign(id=range(1, 61), kind="x")
    assert list(load(frame, columns="ID, a:C").X.columns) == ["id", "a", "b", "c"]
    with pytest.raises(InputError, match=r"no column 'e'\. Its columns are a, b"):
        load(frame, columns="a,e")
    with pytest.raises(InputError, match="both a part and a label"):
        load(frame, columns="a,b", label="b")


@pytest.mark.parametrize(
    "name, first, last, count",
    [
        ("hydrochem", "H", "TOC", 14),
        ("arctic_lake", "sand", "clay", 3),
        ("olive", "palmitic", "eicosenoic", 8),
        ("twins_microbiome", "Acetanaerobacterium", None, 130),
    ],
)
def test_real_tables(data, name, first, last, count):
    path = data / "tables" / f"{name}.csv"
    expected = pd.read_csv(path).loc[:, first:last]
    parts = load_dataset(path).X
    assert parts.shape[1] == count
    np.testing.assert_allclose(parts, expected, rtol=1e-12)


def test_the_refractive_index_of_glass_is_no_part(data):
    with pytest.raises(InputError, match=r"'RI'.*--columns.*whiten"):
        load_dataset(data / "tables" / "glass.csv", label="type")
