"""Tables with a sample in each column, as QIIME, BIOM and MetaPhlAn write them."""

import re
from collections import defaultdict
from collections.abc import Collection

import numpy as np
import pandas as pd

from ssdmm.data import names as named
from ssdmm.data.numerals import TEXT, are_words, count_entries, rough_values
from ssdmm.data.sums import find_whole, is_closed
from ssdmm.data.tables import Table
from ssdmm.errors import InputError, listing
from ssdmm.identifiers import id_key

_TAXON = re.compile(
    r"(.*[;| ])?([dkpcofgst]|D_\d+)__.*|(?i:z?otu|asv|esv|sv|denovo)[ _.-]?\d+|[ACGT]{50,}"
    r"|(Root|Bacteria|Archaea|Eukaryota|Fungi)[;|].*"
)
_PART = re.compile(
    r"tax(on|a|onomy)|lineage|clade|species|genus|genera|family|phylum|gene|feature|element|oxide"
    r"|analyte|compound|mineral|component"
)
_SAMPLE = re.compile(
    r"(?i)(s|sample|smp|subject|patient|site|[sed]rr|[se]rs|samn|gsm)[ _.-]?\d+\w*"
)
_LATIN = r"[A-Z][a-z]+(aceae|ales|bacter\w*|coccus|cillus|ella|monas|myces|oides|idium|cutes)\b.*"
_ANNOTATION = re.compile(r"(ncbi |clade )?tax(onomy)? ?id|confidence|taxonomy lvl")


def samples_are_columns(table: Table, asked: Collection[str], sample_ids: Collection[str]) -> bool:
    """Tell which way a table lies, or stop where that is unclear.

    ``asked`` are columns that the user named, and ``sample_ids`` the ids of a metadata file.
    """
    cells = table.cells
    first = cells.iloc[:, 0]
    if _taxa_column(table) and not any(table.find(name) for name in asked):
        return True
    if any(table.find(name) for name in (*asked, "label")) or cells.shape[1] < 2:
        return False
    counts = count_entries(cells.head(100))
    numeric = cells.columns[1:][(counts.numbers > counts.words).to_numpy()[1:]]
    if sample_ids:
        across = sum(id_key(name) in sample_ids for name in numeric)
        down = sum(id_key(name) in sample_ids for name in first)
        if across or down:
            return across > down
    if not counts.words.iloc[0] or not first.is_unique or len(numeric) < 2 or len(cells) < 2:
        return False
    if len(set(asked) & set(first)) > 1:
        return True
    if named.says(_PART, first.name):
        clue = f"its first column is '{first.name}'"
    elif (
        all(map(_SAMPLE.fullmatch, numeric))
        and "sample" not in named.words(first.name)
        and (first.str.contains(r"\d$").mean() < 0.5)
    ):
        clue = f"its columns are named like samples ({listing(numeric, 3)})"
    elif first.str.fullmatch(_LATIN).mean() > 0.3:
        clue = "its rows are named like taxa"
    elif len(cells) > 2 and is_closed(rough_values(cells[numeric[:10]]).T):
        clue = "each of its columns adds up to one whole"
    else:
        return False
    if (whole := find_whole(rough_values(cells[numeric].head(400)))) and whole.sure:
        return False
    raise InputError(
        f"{table.path} may have a sample in each column, as {clue}.\n"
        f"If {listing(numeric, 2)} are the samples, add --samples columns\n"
        f"If {listing(first, 2)} are, add --samples rows"
    )


def turn(table: Table) -> Table:
    """Return a table with its columns as rows, indexed by their names."""
    cells = table.cells
    taxa = _taxa_column(table)
    parts = cells[taxa or cells.columns[0]]
    counts = count_entries(cells.drop(columns=parts.name))
    is_sample = counts.numbers + counts.limits > counts.words
    is_sample &= np.array([not named.says(_ANNOTATION, name) for name in counts.index], bool)
    if len(unnamed := parts[(parts == "") | parts.duplicated()]):
        raise InputError(
            f"{table.path}, row {listing(unnamed.index)}: the name in '{parts.name}' is blank or "
            f"comes twice ({listing(map(repr, unnamed.unique()))}). Give each part its own name."
        )
    samples = list(counts.index[is_sample])
    if not samples:
        raise InputError(f"{table.path} has no column of numbers beside '{parts.name}'.")
    grid = cells[samples].to_numpy(object).T
    turned = pd.DataFrame(grid, index=samples, columns=list(parts), dtype=TEXT)
    notes = [
        *table.notes,
        f"Turned the table: its {len(samples)} columns of numbers are the samples.",
    ]
    if len(others := counts.index[~is_sample]):
        notes.append(f"Not samples: {listing(others)}.")
    if taxa:
        turned = _without_higher_ranks(turned, notes)
    if (second := table.units.get(parts.name, "#"))[:1] not in ("", "#") and second not in turned:
        turned[second] = pd.Series(table.units, dtype=TEXT)  # Classes, not units, lay there.
    key = next(name for name in ("sample", "sample id", "#SampleID") if name not in turned)
    turned = pd.concat([pd.Series(samples, samples, TEXT, key), turned], axis=1)
    unit = table.find("unit", "units")
    units = dict(zip(parts, cells[unit], strict=True)) if unit else {}
    return Table(table.path, turned, table.separator, notes, units, bool(taxa), key)


def _taxa_column(table: Table) -> str | None:
    """Return the column that names the rows, if the first or the last shows that they are taxa."""
    cells = table.cells.head(100)
    first, last = cells.columns[[0, -1]]

    def has_lineages(name: str) -> bool:
        return cells[name].str.fullmatch(_TAXON.pattern).mean() > 0.5

    if named.says(named.TAXA, first):
        return first
    if "sample" in named.words(first) or named.says(named.PATIENT, first):
        return None
    if has_lineages(first):
        return first
    if named.says(_PART, last) and has_lineages(last):
        return first if named.is_identifier(first) or are_words(cells[first]).any() else last
    return last if named.says(named.TAXA, last) else None


def _without_higher_ranks(cells: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Count nothing twice where each clade includes those below it, as in MetaPhlAn's tables."""
    places = {name: place for place, name in enumerate(cells.columns)}
    children = defaultdict(list)
    for name, place in places.items():
        above = (name[: gap.start()] for gap in reversed(list(re.finditer(r"[;|]", name))))
        if parent := next((clade for clade in above if clade in places), None):
            children[parent].append(place)
    if not children:
        return cells
    values = np.nan_to_num(rough_values(cells))
    own = values[:, [places[name] for name in children]]
    rest = own - np.column_stack([values[:, below].sum(axis=1) for below in children.values()])
    rounding = 1e-3 * own + 1e-6 * values.max()
    if (rest < -rounding).mean() > 0.001 or not own.any():
        return cells
    partly = (rest > rounding).any(axis=0)
    names = np.array(list(children), object)
    unassigned = np.where(rest > rounding, rest, 0)[:, partly]
    cells = cells.drop(columns=names[~partly])
    for name, column in zip(names[partly], unassigned.T, strict=True):
        cells[name] = pd.array([f"{value:.9e}" for value in column], TEXT)
    notes.append(
        f"Counted each taxon at its lowest rank only, as {len(names)} clades include others."
    )
    return cells
