"""Tables as people save them give the clean file's numbers, or a message naming the cause."""

import csv
import zipfile

import numpy as np
import pandas as pd
import pytest

from ssdmm import InputError
from ssdmm.evaluation import load_dataset, write_table

TRUTH = pd.DataFrame(
    {
        "label": ["shore", "shore", "deep", "deep", "deep"],
        "sand": [77.5, 71.9, 5.7, 12.25, 9.0],
        "silt": [19.5, 24.9, 46.1, 40.0, 52.5],
        "clay": [3.0, 3.2, 48.2, 47.75, 38.5],
    }
)
CLEAN = TRUTH.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = TRUTH.to_csv(index=False, sep=";", decimal=",")
SAVED = {
    "semicolons and decimal commas": GERMAN,
    "quoted decimal commas": TRUTH.to_csv(index=False, decimal=","),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "title": "Lake sediments, 2024\n\n" + CLEAN,
    "padded title": "Lake sediments;;;\nExported;2024\n;;;\n" + GERMAN,
    "sep line": "sep=;\n" + GERMAN,
    "group names above": ",grain,,\n" + CLEAN,
    "repeated group names above": "about,grain,grain,grain\n" + CLEAN,
    "units": f"{HEADER}\n,%,%,%\n{BODY}",
    "empty rows": CLEAN.replace("\ndeep", "\n\n,,,\n  \ndeep"),
    "spaces": CLEAN.replace(",", " , "),
    "letter case": f"{HEADER.upper()}\n{BODY}",
    "percent signs": TRUTH.to_csv(index=False, float_format="%g%%"),
    "German percentages": TRUTH.to_csv(index=False, sep=";", float_format="%g\u00a0%%").replace(
        ".", ","
    ),
    "all quoted": TRUTH.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "margins": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "pandas index": TRUTH.to_csv(),
    "R row names": TRUTH.set_axis(range(1, 6)).to_csv(index_label=False),
    "R, with spaces": TRUTH.set_axis(list("vwxyz")).to_csv(sep=" ", index_label=False, quoting=2),
    "R, unquoted": TRUTH.set_axis([2, 3, 5, 8, 9]).to_csv(sep=" ", index_label=False),
    "R, no row names": TRUTH.to_csv(sep=" ", index=False, quoting=2),
    "R, decimal commas": TRUTH.set_axis(range(1, 6)).to_csv(
        sep=" ", index_label=False, decimal=","
    ),
    "Excel's Unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "big-endian UTF-16": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "totals row": CLEAN + "Total,176.35,183,140.65\n",
    "bare totals row": CLEAN + ",176.35,183,140.65\n",
    "mean and SD": CLEAN + "Mean,35.3,36.6,28.1\nSD,36.1,14,23.2\n",
    "footnote": CLEAN + "\nSource: the survey\n",
    "NUL padding": CLEAN.replace("shore", "shore\0"),
}


@pytest.fixture
def load(tmp_path):
    def read(text, **options):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_dataset(tmp_path / "t.csv", **options)

    return read


def assert_clean(data):
    assert [name.lower() for name in data.X.columns] == ["sand", "silt", "clay"]
    np.testing.assert_array_equal(data.X, TRUTH.iloc[:, 1:])
    assert list(data.y) == list(TRUTH.label)
    assert list(data.names) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("form", SAVED)
def test_text_forms_equal_the_clean_file(load, form):
    assert_clean(load(SAVED[form]))


@pytest.mark.parametrize("suffix", [".csv", ".TSV", ".xlsx", ".parquet"])
def test_written_tables_read_back(tmp_path, suffix):
    write_table(TRUTH, tmp_path / f"t{suffix}")
    assert_clean(load_dataset(tmp_path / f"t{suffix}"))


@pytest.mark.parametrize("separator, decimal", [(",", "."), (";", ","), ("\t", ","), (";", ".")])
def test_random_tables_keep_every_digit(load, separator, decimal):
    rng = np.random.default_rng(0)
    for _ in range(8):
        values = rng.lognormal(0, 3, (rng.integers(1, 9), rng.integers(2, 7)))
        frame = pd.DataFrame(values.round(rng.choice([4, 12])) + 1).add_prefix("p")
        text = frame.to_csv(index=False, sep=separator, decimal=decimal)
        np.testing.assert_array_equal(load(text, columns=list(frame.columns)).X, frame)


def test_workbook_rows_are_numbered_as_on_screen_and_two_tables_need_a_choice(tmp_path):
    path = tmp_path / "t.xlsx"
    with pd.ExcelWriter(path, engine="xlsxwriter") as book:
        pd.DataFrame({"About": ["a survey"]}).to_excel(book, sheet_name="Notes", index=False)
        TRUTH.to_excel(book, sheet_name="Good", index=False, startrow=3, startcol=2)
        bad = TRUTH.astype(object).replace({46.1: "4six"})
        bad.to_excel(book, sheet_name="Bad", index=False, startrow=3)
    with pytest.raises(InputError, match=r"sheets Good, Bad.*--sheet"):
        load_dataset(path)
    assert_clean(load_dataset(path, sheet="good"))
    with pytest.raises(InputError, match="row 7, column 'silt': '4six'"):
        load_dataset(path, sheet="Bad")


@pytest.mark.parametrize("entry", ["", "NA", "n/a", "NaN"])
def test_a_blank_is_missing_and_zero_is_zero(load, entry):
    data = load(CLEAN.replace("24.9", entry).replace("3.2", "0"))
    np.testing.assert_array_equal(data.X.iloc[1], [71.9, np.nan, 0])


@pytest.mark.parametrize(
    "entry, message",
    [
        ("<LOD", "detection limit"),
        ("<0", "detection limit"),
        ("n.d.", "detection limit"),
        (">100", "detection limit"),
        ("inf", "not a finite number"),
        ("1e999", "not a finite number"),
        ("#DIV/0!", "not a finite number"),
        ("1_000", "not a finite number"),
        ("-", "not a finite number"),
        ("-2", "negative.*--embed whiten"),
    ],
)
def test_a_bad_cell_is_named_by_the_row_on_screen(load, entry, message):
    with pytest.raises(InputError, match=rf"t\.csv, row 5, column 'silt': .*{message}"):
        load("Title\n\n" + CLEAN.replace("24.9", entry))


def test_a_column_mostly_below_the_limit_is_still_a_part(load):
    text = "a,b,lead\n1.5,2,<0.01\n2.5,3,< 0.02\n1.5,4,0.5\n"
    data = load(text)
    assert list(data.X.lead) == [0, 0, 0.5]
    assert data.limits.to_numpy().tolist() == [[0, 0, 0.01], [0, 0, 0.02], [0, 0, 0]]
    assert list(data.subset([1]).limits.lead) == [0.02]
    assert load(text, below_limit=0.5).limits is None
    with pytest.raises(InputError, match=r"column 'lead'.*--below-limit"):
        load(text, composition=False)
    assert list(load(text, below_limit=0.5).X.lead) == [0.005, 0.01, 0.5]


@pytest.mark.parametrize(
    "text, first",
    [
        ('a,b\n"1,234.5",2\n"2,000",3\n', [1234.5, 2000]),
        ("a;b\n1.234,5;2\n2.000;3\n", [1234.5, 2000]),
        ("a;b\n1 234,5;2\n2'000;3\n", [1234.5, 2000]),
        ("a;b\n1,234;0,5\n2,000;3\n", [1.234, 2]),
        ("a;b\n1,234;5,678\n2,000;3,111\n", [1.234, 2]),
        ("a,b\n1.234,2\n2.000,3\n", [1.234, 2]),
    ],
)
def test_other_entries_settle_what_a_mark_means(load, text, first):
    assert list(load(text).X.a) == first


@pytest.mark.parametrize("mark, other", [(".", ","), (",", ".")])
def test_a_mark_that_could_group_thousands_is_never_guessed(load, mark, other):
    text = f"a;b\n1{mark}234;12\n567;89\n"
    with pytest.raises(InputError, match=r"row 2, column 'a'.*--decimal"):
        load(text)
    assert load(text, decimal=mark).X.a.iloc[0] == 1.234
    assert load(text, decimal=other).X.a.iloc[0] == 1234


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "is empty"),
        (HEADER, "no rows"),
        (BODY, "row 1: expected column names"),
        (BODY.replace("shore", "case"), "row 1: expected column names"),
        (CLEAN.replace("silt", "sand"), "more than one column named 'sand'"),
        (CLEAN.replace("24.9", "24,9"), "row 3 has 5 cells"),
        (CLEAN[:-11], "row 6 has 2 cells"),
        (CLEAN.replace("deep", '"deep', 1), "row 4.*unclosed quote"),
        (CLEAN.replace("deep", "tiéf").encode("cp1252"), "not UTF-8"),
        (CLEAN.replace("71.9,24.9,3.2", "0,,0"), "row 3: every part is zero or blank"),
        (CLEAN.replace("shore", "", 1), "row 2 has no label"),
        (CLEAN.replace("shore", "Shore", 1), "'Shore', 'shore' differ only"),
        ("a,b\n20%,80%\n0.3,0.7\n", "row 3, column 'a'.*fraction or a percentage"),
    ],
)
def test_unusable_tables_name_the_cause(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet"])
def test_a_truncated_file_is_refused(tmp_path, suffix):
    write_table(TRUTH, path := tmp_path / f"t{suffix}")
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match="not a readable"):
        load_dataset(path)


def test_labels_stay_text_in_spreadsheets(tmp_path):
    labels = ["=1+1", "@SUM(A1)", "{=1+1}", "-1", "007"]
    frame = TRUTH.assign(label=labels)
    for name in ("t.csv", "t.xlsx"):
        write_table(frame, tmp_path / name)
        assert list(load_dataset(tmp_path / name).y) == labels
    written = pd.read_csv(tmp_path / "t.csv", dtype=str).label
    assert list(written) == ["'=1+1", "'@SUM(A1)", "{=1+1}", "-1", "007"]
    assert b"<f" not in zipfile.ZipFile(tmp_path / "t.xlsx").read("xl/worksheets/sheet1.xml")


@pytest.mark.filterwarnings("error")
def test_a_label_merged_over_rows_belongs_to_each(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx", engine="xlsxwriter") as book:
        TRUTH.assign(label=None).to_excel(book, sheet_name="S", index=False, startrow=2)
        for cells, text in {"A2:D2": "Lake", "A4:A5": "shore", "A6:A8": "deep"}.items():
            book.sheets["S"].merge_range(cells, text)
    assert_clean(load_dataset(tmp_path / "t.xlsx"))


@pytest.mark.parametrize("label", ["SD", "average"])
def test_a_class_named_like_a_summary_keeps_its_rows(load, label):
    assert list(load(CLEAN.replace("deep", label)).y) == ["shore"] * 2 + [label] * 3


def test_r_tables_may_be_mostly_text(load):
    frame = TRUTH.assign(site="north shore", core="a b", by="me", kind="mud").set_axis(
        list("vwxyz")
    )
    assert_clean(load(frame.to_csv(sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC)))


@pytest.mark.parametrize(
    "header, scale",
    [
        ("0.063,0.125,0.25,0.5", 1),
        ("2000,500,63,2", 1),
        ("-1,0,1,2", 1),
        ("250,63,500,125", 1),
        ("1990,2000,2005,2020", np.arange(1, 13)[:, None]),
        ("2,20,63,2000", np.arange(1, 13)[:, None]),
    ],
)
def test_numbers_can_be_names(load, header, scale):
    rows = pd.DataFrame(100 * np.random.default_rng(0).dirichlet([4] * 4, 12) * scale).round(2)
    data = load(f"{header}\n" + rows.to_csv(index=False, header=False))
    assert list(data.X.columns) == header.split(",")
    np.testing.assert_array_equal(data.X, rows)


def test_a_row_of_numbers_that_could_be_data_is_a_header_only_if_named(load):
    text = "10,20,70\n30,30,40\n25,15,60\n5,5,90\n"
    with pytest.raises(InputError, match=r"expected column names.*--columns 10:70$"):
        load(text)
    assert load(text, columns="10:70").X.shape == (3, 3)


@pytest.mark.parametrize(
    "value, code, read, limit",
    [
        (0.249, "0%", 24.9, 0),
        (0.249, "0.00%;[Red]-0.00%", 24.9, 0),
        (24.9, '0.0"%"', 24.9, 0),
        (24.94, "0.0", 24.94, 0),
        (24.9, '#,##0.00 "g";"<"0.00', 24.9, 0),
        (0, '_(* #,##0_);_(* (#,##0);_(* "-"_);_(@_)', 0, 0),
        (0.02, r"\<0.00", 0, 0.02),
        (0.02, '"< "General', 0, 0.02),
        (-0.02, '0.00;"<"0.00', 0, 0.02),
        (0.003, '[<0.01]"<0.01";0.00', 0, 0.01),
        (0.3, '[<0.01]"<0.01";0.00', 0.3, 0),
        (0.001, '"<"0.0%', 0, 0.1),
    ],
)
def test_workbook_cells_mean_what_they_show(tmp_path, value, code, read, limit):
    with pd.ExcelWriter(tmp_path / "t.xlsx", engine="xlsxwriter") as book:
        TRUTH.to_excel(book, sheet_name="S", index=False, startrow=2, startcol=1)
        book.sheets["S"].write("D5", value, book.book.add_format({"num_format": code}))
    data = load_dataset(tmp_path / "t.xlsx")
    assert list(data.X.silt) == [19.5, read, 46.1, 40, 52.5]
    assert (0 if data.limits is None else data.limits.silt[5]) == limit


def test_parquet_blanks_of_every_type(tmp_path):
    frame = TRUTH.assign(
        silt=pd.array([19, None, 46, 40, 52], "Int64"),
        kind=pd.Categorical(["a", None, "b", "a", "b"]),
        wet=pd.array([True, None, False, True, True]),
        took=pd.to_timedelta([1, None, 2, 3, 4], unit="h"),
        nothing=None,
    )
    frame.to_parquet(tmp_path / "t.parquet")
    data = load_dataset(tmp_path / "t.parquet")
    np.testing.assert_array_equal(data.X.silt, [19, np.nan, 46, 40, 52])
    assert data.covariates.iloc[1].isna().all()
