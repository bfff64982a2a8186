"""The films with lung masks, and which of them the lung model never sees."""

import pandas as pd

from benchmarks import DATA


def masked_films(name):
    """Return a data set's manifest with full paths; every fifth patient is ``held_out``."""
    films = pd.read_csv(DATA / name / "manifest.csv")
    patients = pd.factorize(films.get("patient", films["file"]))[0]
    return films.assign(
        file=[DATA / name / file for file in films["file"]],
        mask=[DATA / name / file for file in films["mask"]],
        held_out=patients % 5 == 2,
    )
