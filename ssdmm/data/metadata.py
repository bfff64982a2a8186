"""Labels and covariates from a second file, joined on the sample id."""

import pandas as pd

from ssdmm.data import names as named
from ssdmm.data.numerals import count_entries
from ssdmm.data.tables import Table
from ssdmm.errors import InputError, listing
from ssdmm.identifiers import id_key


def join(table: Table, metadata: Table, keep_unmatched: bool) -> None:
    """Add the metadata's columns to a table, and set its key.

    The keys are the two columns that share the most ids. Rows with no metadata are taken out of
    the table unless ``keep_unmatched``, and the notes name the ids that either file lacks.
    """
    ours, theirs = _keys(table), _keys(metadata)

    def match(pair: tuple[str, str]) -> tuple[bool, int, bool]:
        shared = len(set(ours[pair[0]]) & set(theirs[pair[1]]) - {""})
        # Row numbers that a tool has added match each other, whatever rows they number.
        counted = (
            all(name.startswith("Unnamed: ") for name in pair)
            and ours[pair[0]].str.isdecimal().all()
        )
        return bool(shared) and not counted, shared, named.fold(pair[0]) == named.fold(pair[1])

    pairs = [(first, second) for first in ours for second in theirs]
    if not pairs or not match(best := max(pairs, key=match))[1]:
        first, second = (
            t.cells[next(iter(k), t.cells.columns[0])]
            for t, k in ((table, ours), (metadata, theirs))
        )
        raise InputError(
            f"{table.path} and {metadata.path} share no sample ids: '{first.name}' has "
            f"{listing(first, 3)}, and '{second.name}' has {listing(second, 3)}. Give both files a "
            "column of the same ids, named like sample_id."
        )
    key, other = best
    ids = theirs[other]
    rows = metadata.cells[(ids != "") & ~ids.str.startswith("#q2:")].drop_duplicates()
    ids = ids[rows.index]
    if len(twice := rows[other][ids.duplicated()]):
        raise InputError(
            f"{metadata.path}, row {listing(twice.index)}: {listing(twice.unique())} comes more "
            f"than once in '{other}'. Keep one row for each sample."
        )
    matched = ours[key].isin(ids)
    table.notes.append(f"Matched {matched.sum()} samples in {metadata.path}, by '{other}'.")
    if len(lost := table.cells[key][~matched]):
        action = "Kept" if keep_unmatched else "Left out"
        table.notes.append(f"{action} {len(lost)} with no metadata: {listing(lost)}.")
    if len(spare := rows[other][~ids.isin(ours[key])]):
        table.notes.append(
            f"Not in {table.path}: {len(spare)} of the metadata's, {listing(spare)}."
        )
    cells = table.cells if keep_unmatched else table.cells[matched]
    added = rows.drop(columns=other).set_axis(ids).reindex(ours[key][cells.index], fill_value="")
    added = added.set_axis(cells.index)
    for name in added.columns.intersection(cells.columns):
        differ = (added[name] != "") & (added[name].map(id_key) != cells[name].map(id_key))
        if differ.any() and not name.startswith("Unnamed: "):
            raise InputError(
                f"{table.path} and {metadata.path} both have a column '{name}', and disagree for "
                f"{listing(cells[key][differ])}. Rename one of the two."
            )
    added = added.drop(columns=cells.columns, errors="ignore")
    table.cells = pd.concat([cells, added], axis=1)
    table.key = key


def _keys(table: Table) -> dict[str, pd.Series]:
    """Return the ids in each column that is text or is named like an identifier."""
    text = count_entries(table.cells.head(50)).words > 0
    return {
        name: table.cells[name].map(id_key)
        for name in table.cells.columns
        if text[name] or named.is_identifier(name)
    }
