"""Which column says whose each row is."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from ssdmm.data import names as named
from ssdmm.data.names import option
from ssdmm.data.numerals import MISSING
from ssdmm.data.tables import Table
from ssdmm.identifiers import id_key

FEWEST_PATIENTS = 5  # With fewer values, a column of no known name holds classes.
_FRACTION = r"-?\d*[.,]\d*[1-9]\d*"
_SERIAL = re.compile(r"(?=.*\d)(?![\d\s.,:/%<>+-]+([tT][\d:.+-]+[zZ]?)?$)\S+( \d+)?")


def named_column(table: Table, free: Collection[str]) -> str | None:
    """Return the column whose name says that it holds patients, or else the one named "group"."""
    cells = table.cells
    usable = [
        name for name in free if named.says(named.PATIENT, name) or named.fold(name) == "group"
    ]
    usable = [
        name
        for name in usable
        if cells[name].ne("").any() and cells[name].str.fullmatch(_FRACTION).mean() < 0.5
    ]
    people = [name for name in usable if named.fold(name) != "group"]
    for name in people:
        if named.fold(name) in ("patient", "patientid"):
            return name
    person = min(
        people, key=lambda name: (cells[name].eq("").sum(), cells[name].nunique()), default=None
    )
    group = next((name for name in usable if name not in people), None)
    if person and group:  # Families or wards that keep each person together are the safer choice.
        nested = cells[group].groupby(cells[person].map(id_key)).nunique().max() == 1
        return group if nested and cells[group].nunique() >= FEWEST_PATIENTS else person
    return person or group


def repeated_ids(
    table: Table, free: Collection[str], labels: pd.Series | None
) -> tuple[str | None, str | None]:
    """Look for ids that repeat, by their column's name or their form, such as P01.

    Return the column to group by if there is just one that holds many ids, or else the question
    that the user must answer.
    """
    found = {}
    for name in free:
        cells = table.cells[name]
        if named.says(named.PLACE_OR_TIME, name):
            continue
        by_name = named.is_identifier(name) or named.says(named.CREATURE, name)
        filled = cells[~cells.str.lower().isin(MISSING)]
        serial = all(map(_SERIAL.fullmatch, filled.head(50)))
        if not (by_name or serial or filled.head(50).str.fullmatch(r"\D+").all()):
            continue
        keys = filled.map(id_key)
        count = keys.nunique()
        if not FEWEST_PATIENTS <= count < len(keys) or filled.str.fullmatch(_FRACTION).mean() > 0.5:
            continue
        many = count >= max(2 * FEWEST_PATIENTS, np.sqrt(len(keys)))
        one_class_each = labels is not None and labels.groupby(keys).nunique().max() == 1
        if by_name or (serial and (many or one_class_each)):
            found[name] = bool(many) and len(keys) == len(cells) >= 1.25 * count
        elif many and one_class_each and 2 * count <= len(keys):  # Such as people's names.
            found[name] = False
    if list(found.values()) == [True]:
        return next(iter(found)), None
    if not found or labels is None:
        return None, None
    choices = " or ".join(option("group", [name], listed=False) for name in found)
    return None, (
        f"{table.path}: ids repeat in {', '.join(map(repr, found))}, and rows of one patient must "
        f"stay on one side of every split.\nIf they are patients, add {choices}\n"
        f"If the rows are independent, add {option('exclude', [*table.excluded, *found])}"
    )


def one_spelling(ids: np.ndarray) -> np.ndarray:
    """Return the ids with each written as it first appears."""
    first: dict[str, str] = {}
    spelling = {text: first.setdefault(id_key(text), text) for text in dict.fromkeys(ids.tolist())}
    return np.array([spelling[text] for text in ids.tolist()])
