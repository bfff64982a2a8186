"""Tables with a sample in each column, and labels from a second file."""

import numpy as np
import pandas as pd
import pytest

from ssdmm import InputError
from ssdmm.evaluation import load_dataset

COUNTS = np.random.default_rng(0).poisson([[90], [40], [20], [5]], (4, 12))
SAMPLES = [f"S{number}" for number in range(12)]
GENERA = ["Blautia", "Dorea", "Prevotella", "Roseburia"]
ROWS = pd.DataFrame(COUNTS.T, columns=GENERA).assign(sample=SAMPLES)
ABOUT = pd.DataFrame({"id": SAMPLES, "label": ["ill", "well"] * 6, "age": np.arange(12) + 0.5})


def sideways(corner, parts, samples=SAMPLES, values=COUNTS):
    return pd.DataFrame(values, pd.Index(parts, name=corner), samples).reset_index()


@pytest.mark.parametrize(
    "frame",
    [
        sideways("#OTU ID", [4479944, 12, 700, 31], [f"10{n}.12464" for n in range(12)]),
        sideways("Feature ID", ["4b5eeb", "fe30ff", "d29fe3", "868528"]),
        sideways("", [f"ASV_{n}" for n in range(4)]),
        sideways("", [base * 60 for base in "ACGT"]),
        sideways("Taxon", [f"d__Bacteria;g__{name}" for name in GENERA]),
        sideways("clade_name", GENERA)[[*SAMPLES, "clade_name"]],
        sideways("id", list("wxyz")).assign(taxonomy="k__Bacteria; p__Firmicutes"),
        sideways("clade_name", GENERA).assign(NCBI_tax_id=[2, 976, 1239, 31]),
    ],
)
def test_taxa_in_rows_are_turned_and_counts_stay_counts(load_frame, frame):
    data = load_frame(frame)
    np.testing.assert_array_equal(data.X, COUNTS.T)
    assert list(data.ids["sample"]) == [n for n in frame if n[:1] in ("S", "1")]
    assert list(data.totals) == list(COUNTS.sum(axis=0))


def test_ranks_that_include_each_other_count_once(load_frame):
    leaves = ["k__B|p__F|g__a", "k__B|p__F|g__b", "k__B|p__G|g__c"]
    above = [COUNTS.sum(axis=0), COUNTS[:2].sum(axis=0), COUNTS[2:].sum(axis=0)]
    names = ["k__B", "k__B|p__F", "k__B|p__G", *leaves]
    data = load_frame(sideways("clade_name", names, values=[*above, *COUNTS[:3]]))
    np.testing.assert_array_equal(data.X[[*leaves, "k__B|p__G"]], COUNTS.T)
    assert data.X.shape == (12, 4)


@pytest.mark.parametrize(
    "frame",
    [
        sideways("Genus", GENERA, list("abcdefghijkl")),
        sideways("", GENERA),
        sideways("name", ["Blautia", "Prevotella", "Bacteroides", "Dorea"], list("abcdefghijkl")),
        sideways("what", GENERA, list("abcdefghijkl"), COUNTS / COUNTS.sum(axis=0)),
    ],
)
def test_an_unclear_table_needs_the_option(load_frame, frame):
    with pytest.raises(InputError, match=r"--samples columns\n.*--samples rows"):
        load_frame(frame)
    assert load_frame(frame, samples="columns").X.shape == (12, 4)
    assert load_frame(frame, samples="rows").X.shape == (4, 12)
    assert load_frame(frame, columns=list(frame.iloc[:, 0])).X.shape == (12, 4)


@pytest.mark.parametrize("frame", [ROWS, sideways("Genus", GENERA)])
def test_metadata_join_by_id_and_unmatched_ids_are_named(load_frame, frame):
    about = ABOUT[::-1].replace({"S3": "S99", "S4": "s4"})
    data = load_frame(frame, about)
    kept = ABOUT.drop(3)
    np.testing.assert_array_equal(data.X, COUNTS.T[kept.index])
    assert list(data.y) == list(kept.label) and list(data.covariates.age) == list(kept.age)
    notes = " ".join(data.notes)
    assert "Left out 1 with no metadata: S3." in notes and "1 of the metadata's, S99." in notes
    assert load_frame(frame, about, unmatched="keep", strict=False).y[3] == ""


def test_row_numbers_are_not_taken_for_the_sample_id(load_frame):
    rows, about = (f.reset_index(drop=True).reset_index(names="") for f in (ROWS, ABOUT[:0:-1]))
    assert list(load_frame(rows, about).y) == list(ABOUT.label[1:])


@pytest.mark.parametrize(
    "rows, about, message",
    [
        (ROWS, ABOUT.assign(id="x" + ABOUT.id), "share no sample ids: 'sample' has S0.*xS0"),
        (ROWS, ABOUT.replace("S3", "S2"), "row 5: S2 comes more than once"),
        (ROWS.assign(label="ill"), ABOUT, "both have a column 'label', and disagree for S1"),
        (sideways("#OTU ID", list("abbc")), ABOUT, "row 4: .*comes twice"),
    ],
)
def test_a_join_that_could_be_wrong_stops(load_frame, rows, about, message):
    with pytest.raises(InputError, match=message):
        load_frame(rows, about)


@pytest.mark.parametrize(
    "study, task", [("kostic", "task"), ("gevers", "task-ileum"), ("ravel", "task-white-black")]
)
def test_real_studies(data, study, task):
    table, task = (data / "microbiome" / study / f"{name}.txt" for name in ("taxatable", task))
    found = load_dataset(table, metadata=task, label="Var")
    labels = pd.read_csv(task, sep="\t", index_col=0, dtype=str).Var
    counts = pd.read_csv(table, sep="\t", index_col=0).T
    assert set(found.X.index) == set(labels.index)
    np.testing.assert_array_equal(found.X, counts.loc[found.X.index])
    assert list(found.y) == list(labels[found.X.index])
    assert (found.groups is not None) == (study == "kostic")
