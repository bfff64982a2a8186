"""What a study does and says about patients, known or not."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

from ssdmm.evaluation import Dataset, Protocol, benchmark, k_fold, load_dataset, write_report
from ssdmm.evaluation.audits import findings
from ssdmm.evaluation.shortcuts import label_shortcuts
from ssdmm.folds import inner_folds


def noise(rows, seed=0):
    values = np.random.default_rng(seed).dirichlet(np.full(4, 5.0), rows)
    return Dataset("table", pd.DataFrame(values), np.resize(["ill", "well"], rows))


def test_spellings_of_one_patient_are_never_divided():
    patients = np.tile(np.arange(20), 4)
    spelled = [*range(20), *(f"{n}.0" for n in range(20)), *map(float, range(20))]
    spelled = np.array([*spelled, *(f" {n}" for n in range(20))], object)
    lettered = [f"{letter}{n:02}" for letter in "PpPp" for n in range(20)]
    for groups in (spelled, lettered):
        held = [split.test for split in k_fold(patients % 2, groups, 5, 1)]
        held += map(np.flatnonzero, inner_folds(patients % 2, groups, 5, 0))
        assert [set(np.bincount(patients[rows])) for rows in held] == [{0, 4}] * 10


def test_labels_that_only_the_subject_predicts_score_about_half(tmp_path):
    rng, subjects = np.random.default_rng(0), np.arange(60).repeat(4)
    amounts = np.exp(rng.normal(0, 0.4, (60, 6))[subjects] + rng.normal(0, 0.12, (240, 6)))
    table = pd.DataFrame(amounts, columns=list("abcdef"))
    table["label"] = rng.permutation(np.resize(["ill", "well"], 60))[subjects]
    table["subject_id"] = [f"P{n}" for n in subjects]
    table.to_csv(tmp_path / "rows.csv", index=False)
    study = benchmark(load_dataset(tmp_path / "rows.csv"), "SVM", Protocol(3, 1), copies=False)
    row = write_report(study, tmp_path).iloc[0]
    assert 0.37 < row.accuracy < 0.63 < 0.7 < row.naive_accuracy  # Two standard errors, of 60.
    predictions = pd.read_csv(tmp_path / "predictions.csv")
    assert predictions["patient"].tolist() == table["subject_id"][predictions["row"] - 1].tolist()
    assert "60 patients" in (tmp_path / "report.html").read_text("utf-8")


def test_a_report_does_not_vouch_for_patients_that_it_does_not_know(tmp_path):
    write_report(benchmark(noise(40), "Majority", Protocol(2, 1)), tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "do not say whose the rows are" in page
    assert not [word for word in ("independent", "no patient", "whole patients") if word in page]
    assert "patient" not in pd.read_csv(tmp_path / "predictions.csv")


def test_columns_that_give_the_label_away_are_named():
    data, rng = noise(100), np.random.default_rng(1)
    ill = data.y == "ill"
    others = {
        "view": np.where(ill ^ (np.arange(100) < 4), "AP", "PA"),
        "age": np.where(ill, 60, 8) + rng.normal(0, 5, 100),
        "ward": np.where(ill, "ICU", None),
        "accession": [f"A{n}" for n in range(100)],
        "sex": rng.choice(["F", "M"], 100),
        "weight": rng.normal(70, 9, 100) + 9 * ill,
    }
    data = dataclasses.replace(data, covariates=pd.DataFrame(others))
    found = label_shortcuts(data, np.arange(100))
    assert found == pytest.approx({"view": 0.96, "age": 1, "ward": 1})
    study = benchmark(data, "Majority", Protocol(2, 1))
    (alarm,) = (finding for finding in findings(study, study.table(0)) if finding.alarming)
    assert "'view' (96%)" in alarm.text


def test_a_patients_own_value_is_no_shortcut():
    patients = np.arange(30).repeat(6)
    birthdays = pd.DataFrame({"born": [f"day {n}" for n in patients]})
    data = dataclasses.replace(noise(180), y=patients % 2, covariates=birthdays)
    assert label_shortcuts(data, patients) == {}
