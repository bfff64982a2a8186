"""Identifiers, totals and labels do not become parts, and real parts are not lost."""

import shlex

import numpy as np
import pandas as pd
import pytest

from ssdmm import InputError
from ssdmm.data.parts import check_parts
from ssdmm.evaluation import load_dataset

RNG = np.random.default_rng(1)
PERCENT = pd.DataFrame(100 * RNG.dirichlet([8, 4, 2, 0.5], 60), columns=list("abcd")).round(2)
AMOUNTS = (PERCENT * RNG.lognormal(0, 0.5, (60, 1))).round(3)
COUNTS = pd.DataFrame(RNG.poisson(3 * AMOUNTS), columns=list("abcd"))
ROUGH = (PERCENT * RNG.normal(1, 0.006, (60, 1))).round(2)


@pytest.mark.parametrize(
    "parts, extra",
    [
        (AMOUNTS, {"SampleID": RNG.integers(1000, 9999, 60)}),
        (AMOUNTS, {"core no": RNG.integers(1, 500, 60)}),
        (AMOUNTS, {"n": RNG.permutation(60) + 101}),
        (AMOUNTS, {"all": AMOUNTS.sum(axis=1).round(2)}),
        (AMOUNTS, {"Total (g)": AMOUNTS.sum(axis=1) + 5}),
        (COUNTS, {"id": RNG.permutation(900)[:60], "reads": COUNTS.sum(axis=1)}),
        (PERCENT, {"lon": RNG.uniform(-9, 9, 60), "wet": RNG.integers(0, 2, 60), "made": 2020}),
        (PERCENT, {"fines": PERCENT.c + PERCENT.d, "tiny": RNG.uniform(0.1, 0.2, 60)}),
        (PERCENT / 100, {"porosity": RNG.uniform(0.2, 0.5, 60), "dilution": 1}),
        (PERCENT * 14.4, {"steps": RNG.integers(2000, 9000, 60)}),
        (ROUGH, {"acidity": RNG.uniform(6, 8, 60), "all": ROUGH.sum(axis=1)}),
        (PERCENT, {"whole": 100}),
        (PERCENT, {"tiefe": RNG.uniform(1, 90, 60)}),
        (PERCENT, {"x": RNG.uniform(1, 900, 60), "y": RNG.uniform(6, 8, 60)}),
    ],
)
def test_other_numeric_columns_are_left_out_with_a_reason(load_frame, parts, extra):
    data = load_frame(parts.assign(**extra))
    assert list(data.X.columns) == list("abcd")
    assert "a, b, c, d" in data.notes[0]
    assert all(f"{name} (" in data.notes[1] for name in extra)


@pytest.mark.parametrize(
    "parts, extra",
    [
        (AMOUNTS, {"cultivar": RNG.integers(1, 4, 60)}),
        (AMOUNTS, {"Depth (m)": RNG.uniform(1, 90, 60), "pH": RNG.uniform(6, 8, 60)}),
        (AMOUNTS, {"Tiefe (m)": RNG.uniform(1, 90, 60), "meanTemperature": RNG.uniform(1, 9, 60)}),
        (
            AMOUNTS,
            {"Jahr": RNG.integers(1990, 2020, 60), "Water_depth": AMOUNTS.a[::-1].to_numpy()},
        ),
        (AMOUNTS, {"Hochwert": RNG.uniform(5e6, 6e6, 60)}),
        (AMOUNTS, {"binder": 5}),
        (AMOUNTS, {"a_sd": RNG.uniform(0, 1, 60), "refractive index": RNG.uniform(1, 2, 60)}),
        (AMOUNTS, {"fines": AMOUNTS.c + AMOUNTS.d}),
        (AMOUNTS, {'it\'s age, $(say) "x"': RNG.uniform(1, 9, 60)}),
        (COUNTS, {"arm": np.arange(60) % 2, "batch": RNG.integers(1, 20, 60)}),
        (COUNTS, {"Teilnehmer": np.sort(RNG.permutation(300)[:60])}),
        (COUNTS, {"household": RNG.permutation(500)[:60], "waterdepth": COUNTS.a[::-1].to_numpy()}),
        (COUNTS, {"Tier": RNG.permutation(80)[:60]}),
        (AMOUNTS, {"PLZ": RNG.permutation(80_000)[:60] + 10_000}),
        (COUNTS, {"litho": RNG.choice([1, 2, 20, 31, 107], 60)}),
        (PERCENT, dict(zip("uv", 100 * RNG.dirichlet([2, 2], 60).T, strict=True))),
    ],
)
def test_doubt_stops_and_either_printed_option_settles_it(load_frame, parts, extra):
    frame = parts.assign(id=range(60), left=1.5, **extra)
    with pytest.raises(InputError, match="may not be parts") as stop:
        load_frame(frame, exclude="left")
    lines = str(stop.value).splitlines()
    (_, exclude), (_, columns) = (shlex.split(line.split(" add ", 1)[1]) for line in lines[1:3])
    assert list(load_frame(frame, columns=columns).X.columns) == [*"abcd", *extra]
    if "u" not in extra:  # Either of two wholes may be the one in doubt.
        assert all(f"'{name}'" in lines[0] for name in extra)
        assert list(load_frame(frame, exclude=exclude).X.columns) == list("abcd")
    assert list(load_frame(frame, exclude="left", covariates=list(extra)).X.columns) == list("abcd")


@pytest.mark.parametrize(
    "names", [["ID", "Total", "Year", "depth"], ["patient", "group", "label", "split"]]
)
@pytest.mark.parametrize("total", [100, 5123])
def test_columns_that_make_a_whole_are_parts_whatever_their_names(load_frame, names, total):
    rows = np.random.default_rng(0).multinomial(total, [0.4, 0.3, 0.2, 0.1], 30)
    data = load_frame(pd.DataFrame(rows, columns=names))
    np.testing.assert_array_equal(data.X, rows)
    assert data.y is None and not data.patients_known and set(data.totals) == {total}


def test_a_whole_is_found_among_constants_and_blanks(load_frame):
    frame = (0.95 * PERCENT).assign(binder=4.5, fibre=0.5, oven=180, wet=AMOUNTS.a)
    frame.loc[::2, "b"] = frame.loc[1::4, "wet"] = np.nan
    assert list(load_frame(frame).X.columns) == [*"abcd", "binder", "fibre"]


def test_a_column_that_the_total_does_not_count_is_in_doubt(load_frame):
    with pytest.raises(InputError, match=r"'e' \(not counted in Total"):
        load_frame(AMOUNTS.assign(Total=AMOUNTS.sum(axis=1), e=AMOUNTS.a.to_numpy()[::-1]))


def test_indicators_of_classes_are_no_whole(load_frame):
    with pytest.raises(InputError, match="--exclude f,m"):
        load_frame(AMOUNTS.assign(f=np.arange(60) % 2, m=1 - np.arange(60) % 2))


@pytest.mark.parametrize("word", ["-", "?", "absent", "not detected"])
def test_placeholders_do_not_make_a_column_text(load_frame, word):
    with pytest.raises(InputError, match=r"row 5, column 'd'.*--exclude d"):
        load_frame(AMOUNTS.assign(d=[1.5, 2, 3, *[word] * 57]))


@pytest.mark.parametrize("entries", [["-", "<1"], ["3 ppm", "41 ppm"], ["1.1 ± 0.2", "3 ± 1"]])
def test_measurements_that_are_no_plain_numbers_stop(load_frame, entries):
    with pytest.raises(InputError, match="row 2, column 'd'"):
        load_frame(AMOUNTS.assign(d=entries * 30))
    assert load_frame(AMOUNTS.assign(e=["<18", "18-64", ">65"] * 20)).X.shape == (60, 4)


def test_covariates_weights_and_sites_keep_their_rows(load_frame):
    frame = AMOUNTS.assign(depth=[None, *range(59)], soil="peat", w=np.arange(60) / 2, lake=7)
    options = {"covariates": ["depth"], "weight": "w", "site": "lake"}
    data = load_frame(frame, **options).subset([0, 3])
    assert list(data.X.columns) == list("abcd") and data.covariates.index.equals(data.X.index)
    np.testing.assert_array_equal(data.covariates.depth, [np.nan, 2])
    assert list(data.covariates.soil) == ["peat"] * 2 and list(data.sites) == ["7"] * 2
    assert list(data.weights) == [0, 1.5]
    with pytest.raises(InputError, match="row 2, column 'w': '-1' is no weight"):
        load_frame(frame.assign(w=-1), **options)
    with pytest.raises(InputError, match="row 2, column 'depth': 'deep'"):
        load_frame(frame.assign(depth=["deep", *range(59)]), **options)


def plain_tables(count):
    """Yield compositions, amounts and counts of many shapes, with nothing but parts."""
    rng = np.random.default_rng(3)
    for trial in range(count):
        alpha = rng.lognormal(0.5, 1.2, rng.choice([2, 3, 4, 6, 12, 70])) + 0.1
        rows = rng.dirichlet(alpha, rng.choice([2, 3, 5, 8, 12, 30, 200]))
        sizes = rng.lognormal(0, rng.choice([0, 0.01, 0.1, 1]), (len(rows), 1))
        rows = rows * sizes * rng.choice([5, 30, 100, 1000])
        yield rng.poisson(rows).astype(float) if trial % 2 else rows.round(3)


def test_the_guard_passes_plain_tables():
    alarms = []
    for rows in plain_tables(600):
        try:
            check_parts(rows, None)
        except InputError as error:
            alarms.append(str(error))
    assert alarms == []


@pytest.mark.parametrize(
    "parts, extra, reason",
    [
        (AMOUNTS, AMOUNTS.sum(axis=1).round(2), "the total"),
        (COUNTS, COUNTS.sum(axis=1), "the total"),
        (PERCENT, 100, "the total"),
        (COUNTS, np.arange(60), "the row number"),
        (AMOUNTS, RNG.permutation(60) + 1, "the row number"),
        (PERCENT, RNG.permutation(900)[:60], "an identifier"),
    ],
)
def test_the_guard_names_a_total_or_an_id(parts, extra, reason):
    frame = parts.assign(e=extra)
    with pytest.raises(InputError, match=rf"'e' is {reason}.*drop\(columns=\['e'\]\)"):
        check_parts(frame.to_numpy(float), list(frame))
    with pytest.raises(InputError, match=f"column 4 is {reason}"):
        check_parts(frame.to_numpy(float), None)


def test_the_guard_reads_names_and_long_tables():
    rows = np.tile(COUNTS.to_numpy(float), (100, 1))
    with pytest.raises(InputError, match="'sample_id' is an identifier"):
        check_parts(rows, ["a", "sample_id", "c", "d"])
    with pytest.raises(InputError, match="column 0 is the row number"):
        check_parts(np.column_stack([np.arange(6000), rows]), None)


def test_kola_stops_at_its_covariates_and_second_analyses(data):
    path = data / "tables" / "kola.csv"
    with pytest.raises(InputError, match=r"--exclude 'XCOO,YCOO,Al_XRF,.*pH,ELEV,.*LITO'"):
        load_dataset(path)
    kola = load_dataset(path, columns="Ag:Zn", exclude="*_XRF,*_INAA", label="LITO")
    assert kola.X.shape[1] == 29 and kola.covariates.ELEV.dtype == float


@pytest.mark.parametrize(
    "names", [["NO", "N", "In", "Co"], ["Total N", "smectite group", "NO3", "lipid"]]
)
def test_parts_with_suggestive_names_stay(load_frame, names):
    assert list(load_frame(AMOUNTS.set_axis(names, axis=1)).X.columns) == names


def test_no_part_of_a_plain_composition_is_ever_left_out(load_frame):
    rng = np.random.default_rng(2)
    for trial in range(24):
        alpha = rng.lognormal(1, 1.5, rng.integers(2, 9)) + 0.3
        rows = 100 * rng.dirichlet(alpha, rng.integers(12, 80))
        rows *= rng.lognormal(0, [0, 0.005, 0.05, 1][trial % 4], (len(rows), 1))
        frame = pd.DataFrame(rows.round(2)).add_prefix("p")
        assert list(load_frame(frame).X.columns) == list(frame.columns)


def test_one_mistyped_value_does_not_cost_a_column(load_frame):
    frame = PERCENT.copy()
    frame.loc[3, "d"] = 900
    assert list(load_frame(frame).X.columns) == list("abcd")


def test_features_that_are_no_composition_all_stay(load_frame):
    frame = PERCENT.assign(age=RNG.normal(0, 9, 60), id=range(60))
    assert list(load_frame(frame, composition=False).X.columns) == [*"abcd", "age"]


def test_columns_can_be_named_in_any_case_or_as_a_run(load_frame):
    frame = AMOUNTS.assign(id=range(1, 61), kind="x")
    assert list(load_frame(frame, columns="ID, a:C").X.columns) == ["id", "a", "b", "c"]
    with pytest.raises(InputError, match=r"no column 'e'\. Its columns are a, b"):
        load_frame(frame, columns="a,e")
    with pytest.raises(InputError, match="both a part and a label"):
        load_frame(frame, columns="a,b", label="b")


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
    with pytest.raises(InputError, match=r"'RI'(?s:.*)--exclude RI(?s:.*)whiten"):
        load_dataset(data / "tables" / "glass.csv", label="type")
