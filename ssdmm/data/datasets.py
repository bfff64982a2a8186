"""Data sets: a folder of images, a manifest of images, or a table of numbers."""

import dataclasses
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from ssdmm.data import folders, orientation, patients, units
from ssdmm.data.columns import choose_parts, read_covariates, read_parts, read_weights, stated_units
from ssdmm.data.metadata import join
from ssdmm.data.names import is_identifier, option, split_names
from ssdmm.data.numerals import NumberReader
from ssdmm.data.observations import Observations
from ssdmm.data.tables import TABLE_SUFFIXES, Table, read_table
from ssdmm.errors import InputError, listing
from ssdmm.files import PathLike
from ssdmm.identifiers import id_key

Dataset = Observations  # Its name in ssdmm.evaluation.

_FILE = ("file", "filename", "filepath", "path", "image", "image path")
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | (
    dict.fromkeys(("val", "valid", "validation"), "validation")
)
_UNKNOWN = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"]


@dataclasses.dataclass
class _Request:
    """What the user has said of a table's columns and cells."""

    roles: dict[str, str]
    columns: list[str]
    exclude: list[str]
    covariates: list[str]
    categories: list[str]
    composition: bool
    decimal: str | None
    below_limit: float | None

    def reader(self, table: Table) -> NumberReader:
        return NumberReader(table.path, table.separator, self.decimal, self.below_limit)


def load_dataset(
    path: PathLike,
    *,
    label: str | None = None,
    group: str | None = None,
    columns: Sequence[str] | str | None = None,
    exclude: Sequence[str] | str | None = None,
    covariates: Sequence[str] | str | None = None,
    categories: Sequence[str] | str | None = None,
    weight: str | None = None,
    site: str | None = None,
    metadata: PathLike | None = None,
    unmatched: Literal["drop", "keep"] = "drop",
    samples: Literal["rows", "columns"] | None = None,
    composition: bool = True,
    masks: PathLike | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    below_limit: float | None = None,
    strict: bool = True,
) -> Observations:
    """Read a folder of images, one image, a manifest or a table of numbers.

    Parameters
    ----------
    label, group : the columns of classes and of patients. By default the one named "label", and
        one named like "patient", "subject_id" or "group", if there are any.
    columns, exclude : a table's parts, or columns that are neither parts nor patients, as a list
        or as "A,B,FIRST:LAST,*_sd". By default the values decide, ``notes`` says how, and any
        doubt is an error.
    covariates : columns that are never parts, and are sure to be in ``covariates``.
    categories : more of those, which stay text even where they look like numbers.
    weight, site : the columns of each row's weight and site. A manifest's "site" is found.
    metadata, unmatched : a second table with labels and covariates, joined on the sample id, and
        what to do with the rows that it lacks.
    samples : whether the samples are the file's rows or columns, where that is unclear.
    composition : whether a table's rows are parts of a whole, and so never negative.
    masks : a folder of lung masks named like the images.
    sheet, decimal, below_limit : the sheet of a workbook, the decimal mark where it is
        ambiguous, and the share of a detection limit that stands for an entry such as <0.01.
    strict : whether to refuse blank labels and groups, and repeated ids that may be patients.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"There is no file or folder at {path}.")
    if path.is_dir():
        manifests = [p for p in sorted(path.glob("[Mm]anifest.*")) if is_table_file(p)]
        path = manifests[0] if manifests else path
    given = {"y": label, "groups": group, "weights": weight, "sites": site}
    roles = {role: name for role, name in given.items() if name}
    if is_table_file(path):
        parts, others, asked, texts = map(split_names, (columns, exclude, covariates, categories))
        named = parts, others, asked + texts, texts
        request = _Request(roles, *named, composition, decimal, below_limit)
        table, second = _open(path, sheet, metadata, samples, request)
        data = _from_file(table, second, unmatched == "keep", request)
    elif roles or columns or exclude or covariates or categories or metadata or samples:
        raise InputError(f"{path} is not a table or manifest, so it has no columns to choose.")
    elif path.is_dir():
        data = _from_folder(path)
    else:
        data = Observations("images", _paths([path]), names=_texts([path.name]), source=path)
    if masks is not None:
        if data.kind != "images":
            raise InputError(f"{path} is a table of numbers, so it takes no masks.")
        data.masks = _paths(folders.match_masks(data.X, path, Path(masks)))
    return data.check_labels() if strict else data


def is_table_file(path: Path) -> bool:
    """Tell whether a path names a table or a manifest, by its suffix."""
    return path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()


def _open(
    path: Path, sheet: str | None, metadata: PathLike | None, samples: str | None, request: _Request
) -> tuple[Table, Table | None]:
    """Return the table with a sample in each row, and its metadata."""
    if samples not in (None, "rows", "columns"):
        raise InputError(f"samples must be 'rows' or 'columns', not {samples!r}.")
    asked = [end for name in request.columns for end in (name, *name.split(":"))]
    asked += [*request.roles.values(), *request.covariates]
    second, ids = None, []
    if metadata is not None:
        if not (is_table_file(Path(metadata)) and os.path.exists(metadata)):
            raise InputError(f"There is no table of metadata at {metadata}.")
        second = read_table(metadata)
        ids = list(second.cells.iloc[:, 0])
        asked = [name for name in asked if not second.find(name)]
    table = read_table(path, sheet, None if samples == "columns" else [*asked, *ids])
    if samples is None and not table.find(*_FILE):
        across = orientation.samples_are_columns(table, asked, {*map(id_key, ids)})
        samples = "columns" if across else "rows"
    return orientation.turn(table) if samples == "columns" else table, second


def _from_file(
    table: Table, second: Table | None, keep_unmatched: bool, request: _Request
) -> Observations:
    """Give each column its role, and read it as that."""
    is_manifest = not request.columns and _is_manifest(table)
    own = table.cells.columns
    if second is not None:
        join(table, second, keep_unmatched)
    table.excluded = request.exclude
    excluded, asked = set(table.select(request.exclude)), set(table.select(request.covariates))
    parts = [name for name in table.select(request.columns) if name not in excluded | asked]
    roles = {role: table.require([name])[0] for role, name in request.roles.items()}
    if len(set(parts)) < len(parts):
        raise InputError(f"{table.path}: a column comes twice among {listing(parts, 30)}.")
    if twice := [name for name in parts if name in roles.values()]:
        raise InputError(f"{table.path}: '{twice[0]}' cannot be both a part and a label.")
    taken = {*parts, *excluded, *roles.values()}
    usual = _usual_roles(table, [n for n in table.cells.columns if n not in taken], is_manifest)
    usual = {role: name for role, name in usual.items() if role not in roles}

    if is_manifest:
        data = _from_manifest(table)
        used = {table.find(*_FILE), table.find("mask")}
    else:
        candidates = list(own.drop([*taken, *asked, table.key], errors="ignore"))
        data = _from_table(table, parts if request.columns else None, candidates, usual, request)
        used = set(data.X.columns)
    roles |= {role: name for role, name in usual.items() if name not in used}

    free = [name for name in table.cells.columns if name not in used and name not in roles.values()]
    file = table.find("file") if data.kind == "table" else None
    if "groups" not in roles:
        unclaimed = [name for name in free if name not in excluded and name != file]
        _guess_groups(table, unclaimed, roles, data)
    elif "groups" not in request.roles:
        table.notes.append(f"Rows with the same '{roles['groups']}' are one patient's.")
    marks = {table.key, file, roles.get("groups"), roles.get("sites"), *filter(is_identifier, free)}
    ids = [name for name in table.cells.columns if name in marks]
    kept = {*free, roles.get("sites")} - {roles.get("groups"), table.key} | asked
    covariates = _covariates(table, second, own, kept, asked, request)
    if "weights" in roles:
        source = second if second and roles["weights"] not in own else table
        data.weights = read_weights(table, request.reader(source), roles.pop("weights"))
    return dataclasses.replace(
        data,
        ids=table.cells[ids],
        covariates=covariates.reset_index(drop=True) if is_manifest else covariates,
        notes=tuple(table.notes),
        units=data.units | units.stated(sorted(asked), table.units | getattr(second, "units", {})),
        **_annotations(table, roles),
    )


def _guess_groups(table: Table, free: list[str], roles: dict[str, str], data: Observations) -> None:
    """Group by ids that repeat, or leave ``data`` with the question for the user."""
    labels = table.cells[roles["y"]] if "y" in roles else None
    column, data.patients_question = patients.repeated_ids(table, free, labels)
    if column:
        roles["groups"], data.groups_guessed = column, True
        table.notes.append(
            f"Ids repeat in '{column}', so its rows stay together in every split. If they are "
            f"patients, say so with {option('group', [column], listed=False)}."
        )


def _usual_roles(table: Table, free: list[str], is_manifest: bool) -> dict[str, str]:
    """Return the columns that have a role by their name alone."""
    names = {"y": "label", "split": "split"} | ({"sites": "site"} if is_manifest else {})
    found = {role: table.find(name) for role, name in names.items()}
    found["groups"] = patients.named_column(table, free)
    return {role: n for role, n in found.items() if n and n in free and table.cells[n].ne("").any()}


def _covariates(
    table: Table,
    second: Table | None,
    own: pd.Index,
    kept: set[Any],
    asked: set[str],
    request: _Request,
) -> pd.DataFrame:
    """Read the kept columns, each with the decimal mark of the file that it came from."""
    names = [name for name in table.cells.columns if name in kept]
    sources = [
        (table, [n for n in names if n in own]),
        (second or table, [n for n in names if n not in own]),
    ]
    texts = table.select(request.categories)
    frames = [
        read_covariates(
            table.cells[some],
            dataclasses.replace(request.reader(source), below_limit=None),
            asked,
            texts,
        )
        for source, some in sources
    ]
    return pd.concat(frames, axis=1)


def _annotations(table: Table, roles: dict[str, str]) -> dict[str, Any]:
    cells = table.cells
    found = {role: cells[name].mask(cells[name].isin(_UNKNOWN), "") for role, name in roles.items()}
    if "y" in found and cells[roles["y"]].eq("NA").mean() > 0.1:
        found["y"] = cells[roles["y"]]  # So common an NA is a class, such as North America.
    if "split" in found:
        found["split"] = [_SPLITS.get(text, text) for text in found["split"].str.lower()]
    return {
        role: patients.one_spelling(_texts(values))
        if role in ("groups", "sites")
        else _texts(values)
        for role, values in found.items()
    }


def _is_manifest(table: Table) -> bool:
    """Tell a list of images from measurements that name the files they came from."""
    column = table.find(*_FILE)
    if column is None:
        return False
    head = table.cells.head(100)
    measured = head.apply(lambda text: text.str.fullmatch(r"-?\d+[.,]\d+([eE].*)?").any()).sum()
    images = any(
        Path(entry).suffix.lower() in folders.IMAGE_SUFFIXES
        or os.path.isfile(table.path.parent / entry)
        for entry in head[column]
    )
    return measured < (8 if images else 2)


def _from_manifest(table: Table) -> Observations:
    entries = table.cells[table.find(*_FILE)]
    if len(blank := entries.index[entries == ""]):
        raise InputError(f"{table.path}, row {listing(blank)}: column '{entries.name}' is blank.")
    folder = table.path.parent
    images = folders.locate(entries, folder)
    if not any(map(os.path.isfile, images)):
        raise InputError(
            f"None of the files in {table.path} exists, such as {images[0]} (row "
            f"{entries.index[0]}). Paths are relative to the manifest's folder. If this is a "
            "table of numbers, name its parts with --columns."
        )
    masks = None
    if (column := table.find("mask")) and (given := table.cells[column] != "").any():
        masks = np.full(len(images), None, dtype=object)
        masks[given.to_numpy(bool)] = _paths(folders.locate(table.cells[column][given], folder))
    return Observations(
        "images", _paths(images), masks=masks, names=_texts(entries), source=table.path
    )


def _from_table(
    table: Table,
    parts: list[str] | None,
    candidates: list[str],
    roles: dict[str, str],
    request: _Request,
) -> Observations:
    reader, composition = request.reader(table), request.composition
    left_out: dict[str, str] = {}
    if parts is None:
        parts, left_out = choose_parts(table, reader, candidates, roles.values(), composition)
    reasons = listing((f"{name} ({reason})" for name, reason in left_out.items()), 30)
    if len(parts) < 1 + composition:
        raise InputError(
            f"{table.path} has too few columns of numbers ({listing(parts) or 'none'}). "
            f"Left out: {reasons or 'none'}. Name the parts with --columns; a manifest of images "
            "needs a column named 'file'."
        )
    table.notes.append(
        f"Using {len(parts)} columns: {listing(parts, 3 if table.holds_taxa else 30)}."
    )
    if left_out:
        table.notes.append(f"Left out: {reasons}. Choose others with --columns.")
    values, limits = read_parts(table, reader, parts, composition)
    stated = stated_units(table, parts)
    return Observations("table", values, source=table.path, limits=limits, units=stated)


def _from_folder(folder: Path) -> Observations:
    images: list[Path] = []
    others: list[Path] = []
    for path in folders.list_files(folder):
        inside = {step.casefold() for step in path.relative_to(folder).parts[:-1]}
        is_image = folders.may_be_image(path) and not inside & folders.MASK_FOLDERS
        (images if is_image else others).append(path.relative_to(folder))
    if not images:
        hint = f" It holds {listing(others)}: name a table itself." if others else ""
        raise InputError(f"There are no images in {folder}.{hint}")
    notes = [f"Left out, as masks or not images: {listing(others)}."] if others else []
    steps = [image.parts[:-1] for image in images]
    split = labels = groups = None
    if len({s[:1] for s in steps}) > 1 and all(s and s[0].casefold() in _SPLITS for s in steps):
        split = _texts(_SPLITS[s[0].casefold()] for s in steps)
        steps = [s[1:] for s in steps]
    if any(steps):
        labels = _texts(s[0] if s else "" for s in steps)
    if all(len(s) > 1 for s in steps):
        per_class = pd.Series([s[0] for s in {s[:2] for s in steps}]).value_counts()
        if per_class.min() >= patients.FEWEST_PATIENTS:
            groups = patients.one_spelling(_texts(s[1] for s in steps))
            notes.append("Each folder inside a class is taken as one patient.")
    paths, names = _paths([folder / i for i in images]), _texts(i.as_posix() for i in images)
    return Observations(
        "images", paths, labels, groups, split, None, names, folder, notes=tuple(notes)
    )


def _paths(paths: Sequence[Path]) -> np.ndarray:
    return np.fromiter(paths, dtype=object, count=len(paths))


def _texts(values: Iterable[str]) -> np.ndarray:
    printable = (re.sub("[\ud800-\udfff]", "\ufffd", value) for value in values)
    return np.array([unicodedata.normalize("NFC", value) for value in printable])
