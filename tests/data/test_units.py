"""Parts come in one unit, or the reading stops."""

import numpy as np
import pandas as pd
import pytest

from ssdmm import InputError

RNG = np.random.default_rng(0)
AMOUNTS = pd.DataFrame(RNG.lognormal(2, 0.5, (20, 3)).round(2))


@pytest.mark.parametrize(
    "names, factors",
    [
        ("Si (wt. %)|Sr [ppm]|Au (ppb)", [1, 1e-4, 1e-7]),
        ("Si \uff08%\uff09|Sr (PPM)|Au (Ppb)", [1, 1e-4, 1e-7]),
        ("SiO2%|Sr_ppm|Zn_mg_kg", [1, 1e-4, 1e-4]),
        ("Fe_pct|Cu.ppm.|Au g/t", [1, 1e-4, 1e-4]),
        ("% Fe|ppm Cu|Zn/ppm", [1, 1e-4, 1e-4]),
        ("Ca, mg/L|Mg (mg l-1)|Sr (µg/L)", [1, 1, 1e-3]),
        ("Ca_mgL|Mg_mg_L|Sr_ug_l", [1, 1, 1e-3]),
        ("N (g/kg)|P (mg kg⁻¹)|K (mg/100 g)", [1, 1e-3, 1e-2]),
        ("protein_g|sodium_mg|iodine_mcg", [1, 1e-3, 1e-6]),
        ("Na (mmol/L)|K (mM)|Fe (µM)", [1, 1, 1e-3]),
        ("sleep (h)|work (hours)|sport (min)", [1, 1, 1 / 60]),
        ("2 mm|500 µm|63 µm", [1, 1, 1]),
        ("Sand (>63 µm)|Silt (2-63 µm)|Clay <0.002 mm", [1, 1, 1]),
        ("part_g|part_h|part_m", [1, 1, 1]),
        ("Total Mg|Vitamin K|soil_Hg", [1, 1, 1]),
    ],
)
def test_units_in_headers_are_converted(load_frame, names, factors):
    data = load_frame(AMOUNTS.set_axis(names.split("|"), axis=1))
    np.testing.assert_allclose(data.X, AMOUNTS * factors)


def test_a_row_of_units_converts_values_and_limits(load_frame):
    rows = [["", "%", "%", "ppm"], ["s1", 50, 20, "<5"], ["s2", 40, 25, 300]]
    data = load_frame(pd.DataFrame(rows, columns=["sample", "Si", "Al", "Sr"]))
    np.testing.assert_allclose([data.X.Sr, data.limits.Sr], [[0, 0.03], [5e-4, 0]])


def test_traces_join_a_whole_but_other_percentages_do_not(load_frame):
    majors = pd.DataFrame(100 * RNG.dirichlet([9, 5, 3], 20), columns=["a (%)", "b (%)", "c (%)"])
    data = load_frame(majors.assign(**{"Sr (ppm)": 40 * AMOUNTS[0], "water (%)": AMOUNTS[1]}))
    assert list(data.X.columns) == [*majors.columns, "Sr (ppm)"]


@pytest.mark.parametrize(
    "names",
    [
        "Ca (mg/L)|Mg (mg/L)|Cl (mmol/L)",
        "a (%)|b (ppm)|c",
        "Si|Al|Sr (ppm)",
        "a (%)|b (%)|c (Bq/kg)",
    ],
)
def test_units_that_cannot_be_reconciled_stop(load_frame, names):
    *_, odd = names = names.split("|")
    with pytest.raises(InputError, match="--exclude") as stop:
        load_frame(AMOUNTS.set_axis(names, axis=1))
    assert f"'{odd}' (" in str(stop.value)


def test_naming_the_columns_does_not_reconcile_them_and_features_need_no_unit(load_frame):
    frame = AMOUNTS.set_axis(["a (mg/L)", "b (µg/L)", "c (mmol/L)"], axis=1)
    with pytest.raises(InputError, match="cannot be brought to one unit"):
        load_frame(frame, columns=list(frame))
    np.testing.assert_array_equal(load_frame(frame, composition=False).X, frame)
