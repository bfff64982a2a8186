"""Rows of one patient are known as such, or the reading stops and asks."""

import numpy as np
import pandas as pd
import pytest

from ssdmm import InputError

WHO = np.arange(60) // 3
ROWS = pd.DataFrame(np.random.default_rng(0).lognormal(size=(60, 3)), columns=list("abc"))
ROWS["label"] = np.where(WHO % 2, "ill", "well")


@pytest.mark.parametrize(
    "name, ids",
    [
        *((name, WHO) for name in ("subject_id", "Participant", "PatientID", "patient no.", "MRN")),
        *((name, WHO + 100) for name in ("host_subject_id", "donor id", "USUBJID", "id")),
        ("mouse", [f"m{number}" for number in WHO]),
        ("Proband_in", [f"K-{number:03}" for number in WHO]),
    ],
)
def test_a_column_of_people_is_recognised(load_frame, name, ids):
    data = load_frame(ROWS.assign(**{name: ids}))
    assert list(pd.factorize(data.groups)[0]) == list(WHO)
    assert data.patients_known == (name not in ("id", "mouse", "Proband_in"))
    assert list(data.X.columns) == list("abc") and name in data.ids


def test_spellings_of_one_id_are_one_patient(load_frame):
    ids = ["P01", "p01 ", "7", "7.0", "7.1", "7.10", "70", "1_12", "11_2"]
    data = load_frame(ROWS[:9].assign(patient=ids))
    assert list(data.groups) == ["P01", "P01", "7", "7", *ids[4:]]


def test_people_outrank_an_arm_called_group_but_not_their_families(load_frame):
    assert len(set(load_frame(ROWS.assign(group=ROWS.label, subject=WHO)).groups)) == 20
    assert len(set(load_frame(ROWS.assign(group=WHO // 2, subject=WHO)).groups)) == 10


@pytest.mark.parametrize(
    "extra",
    [
        {"who": [f"M{number}" for number in WHO % 6]},
        {"owner": [chr(97 + number) * 3 for number in WHO]},
        {"sample_id": [0, *range(59)]},
        {"cage_id": WHO // 2, "animal": [f"a{number}" for number in WHO]},
    ],
)
def test_other_repeated_ids_stop_until_they_are_explained(load_frame, extra):
    frame, (name, *_) = ROWS.assign(**extra), extra
    with pytest.raises(InputError, match=f"--group {name}.*\n.*--exclude {','.join(extra)}$"):
        load_frame(frame)
    assert load_frame(frame, group=name).patients_known
    assert load_frame(frame, exclude=list(extra)).groups is None


def test_dates_places_and_classes_are_no_patients(load_frame):
    days = [f"2024-01-{1 + number:02}" for number in WHO]
    frame = ROWS.assign(taken=days, site_id=WHO, soil=[f"type{n % 3}" for n in WHO], id=range(60))
    assert load_frame(frame).groups is None


def test_a_manifest_keeps_its_sites_and_covariates(load_frame, tmp_path):
    (tmp_path / "a.png").touch()
    rows = {"file": "a.png", "label": "ill", "Subject ID": [1, 2], "site": ["A", "B"]}
    data = load_frame(pd.DataFrame(rows | {"age": [61, None], "sex": ["F", "M"]})).subset([0])
    assert (data.kind, list(data.groups), list(data.sites)) == ("images", ["1"], ["A"])
    assert data.covariates.to_dict("list") == {"site": ["A"], "age": [61.0], "sex": ["F"]}
