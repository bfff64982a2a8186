"""Data sets: a folder of images, a manifest of images, or a table of numbers."""

import dataclasses
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from ssdmm.data import folders, parts
from ssdmm.data.numerals import NumberReader
from ssdmm.data.tables import TABLE_SUFFIXES, Table, fold, read_table
from ssdmm.errors import InputError, listing
from ssdmm.files import PathLike

_FILE = ("file", "filename", "filepath", "path", "image", "image path")
_GROUP = ("patient", "patient id", "group")
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | (
    dict.fromkeys(("val", "valid", "validation"), "validation")
)
_UNKNOWN = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"]
_FEWEST_PATIENT_FOLDERS = 5


@dataclasses.dataclass
class Dataset:
    """Rows to fit or predict. Labels, groups and splits are text, and "" where unknown.

    ``X`` is an array of paths, or a DataFrame of floats indexed by the row numbers of its file.
    ``names`` are the files as the user wrote them, or the rows counted from 1. ``ids`` holds a
    table's identifying columns, and ``notes`` says what was left out in reading, and why.
    """

    kind: Literal["images", "table"]
    X: Any
    y: np.ndarray | None = None
    groups: np.ndarray | None = None
    split: np.ndarray | None = None
    masks: np.ndarray | None = None
    names: np.ndarray = None  # type: ignore[assignment]
    source: Path = Path()
    ids: pd.DataFrame | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.names is None:
            self.names = np.arange(1, len(self) + 1)

    def __len__(self) -> int:
        return len(self.X)

    def subset(self, rows: Any) -> Self:
        """Return the rows at these positions, or where a boolean mask is true."""
        rows = np.arange(len(self))[rows]
        columns = {
            name: value.iloc[rows] if isinstance(value, pd.DataFrame) else value[rows]
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray | pd.DataFrame)
        }
        return dataclasses.replace(self, **columns)

    def training(self) -> Self:
        """Return the rows whose split is "train", or all where there is no split."""
        if self.split is None:
            return self
        if not (self.split == "train").any():
            raise InputError(
                f"{self.source} has no training rows: its splits are "
                f"{listing(map(repr, np.unique(self.split).tolist()))}. Name one of them 'train'."
            )
        return self.subset(self.split == "train")

    def check_labels(self) -> Self:
        """Refuse rows with no label or group, and labels that are spelled two ways."""
        for what, values in {"label": self.y, "group": self.groups}.items():
            if values is not None and (blank := values == "").any():
                table = self.kind == "table"
                where = listing(self.X.index[blank] if table else self.names[blank])
                raise InputError(
                    f"{self.source}: {'row ' * table}{where} has no {what}. "
                    "Give each one, or take them out."
                )
        spellings = defaultdict(list)
        for label in np.unique(self.y).tolist() if self.y is not None else ():
            spellings[fold(str(label)).rstrip(".")].append(label)
        for label, same in spellings.items():
            if len(same) > 1 and len(label) > 2:
                raise InputError(
                    f"{self.source}: the labels {listing(map(repr, same))} differ only in letter "
                    "case, spacing or a full stop. Spell each class one way."
                )
        return self


def load_dataset(
    path: PathLike,
    *,
    label: str | None = None,
    group: str | None = None,
    columns: Sequence[str] | str | None = None,
    composition: bool = True,
    masks: PathLike | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    below_limit: float | None = None,
    strict: bool = True,
) -> Dataset:
    """Read a folder of images, one image, a manifest or a table of numbers.

    Parameters
    ----------
    label, group : the columns of classes and of patients or sites. By default those named
        "label", and "patient" or "group", if there are any.
    columns : the parts of a table, as names or "A,B,FIRST:LAST". By default every column of
        measurements; ``notes`` says which were left out.
    composition : whether a table's rows are parts of a whole, and so never negative.
    masks : a folder of lung masks named like the images.
    sheet, decimal, below_limit : the sheet of a workbook, the decimal mark where it is
        ambiguous, and the share of a detection limit that stands for an entry such as <0.01.
    strict : whether to refuse blank labels and groups.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"There is no file or folder at {path}.")
    if path.is_dir():
        manifests = [p for p in sorted(path.glob("[Mm]anifest.*")) if is_table_file(p)]
        path = manifests[0] if manifests else path
    if is_table_file(path):
        table = read_table(path, sheet)
        roles = _roles(table, label, group)
        if columns is None and _is_manifest(table):
            data = _from_manifest(table, roles)
        else:
            reader = NumberReader(path, table.separator, decimal, below_limit)
            data = _from_table(table, reader, roles, columns, composition)
    elif label or group or columns:
        raise InputError(f"{path} is not a table or manifest, so it has no columns to choose.")
    elif path.is_dir():
        data = _from_folder(path)
    else:
        data = Dataset("images", _paths([path]), names=_texts([path.name]), source=path)
    if masks is not None:
        if data.kind != "images":
            raise InputError(f"{path} is a table of numbers, so it takes no masks.")
        data.masks = _paths(folders.match_masks(data.X, path, Path(masks)))
    return data.check_labels() if strict else data


def is_table_file(path: Path) -> bool:
    """Tell whether a path names a table or a manifest, by its suffix."""
    return path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()


def _roles(table: Table, label: str | None, group: str | None) -> dict[str, str]:
    roles = {
        role: table.require([name])[0] for role, name in (("y", label), ("groups", group)) if name
    }
    for role, names in {"y": ("label",), "groups": _GROUP, "split": ("split",)}.items():
        column = None if role in roles else table.find(*names)
        if column and column not in roles.values() and table.cells[column].ne("").any():
            roles[role] = column
    return roles


def _annotations(table: Table, roles: dict[str, str]) -> dict[str, Any]:
    cells = table.cells
    found = {role: cells[name].mask(cells[name].isin(_UNKNOWN), "") for role, name in roles.items()}
    if "y" in found and cells[roles["y"]].eq("NA").mean() > 0.1:
        found["y"] = cells[roles["y"]]  # So common an NA is a class, such as North America.
    if "split" in found:
        found["split"] = [_SPLITS.get(text, text) for text in found["split"].str.lower()]
    return {role: _texts(values) for role, values in found.items()}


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


def _from_manifest(table: Table, roles: dict[str, str]) -> Dataset:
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
    return Dataset(
        "images",
        _paths(images),
        masks=masks,
        names=_texts(entries),
        source=table.path,
        notes=tuple(table.notes),
        **_annotations(table, roles),
    )


def _from_table(
    table: Table,
    reader: NumberReader,
    roles: dict[str, str],
    columns: Sequence[str] | str | None,
    composition: bool,
) -> Dataset:
    left_out: dict[str, str] = {}
    if columns is None:
        values, left_out = parts.choose_parts(table, reader, roles.values(), composition)
    else:
        if isinstance(columns, str):
            columns = [name.strip() for name in columns.split(",") if name.strip()]
        values = parts.read_parts(table, reader, columns)
        if twice := [name for name in values.columns if name in roles.values()]:
            raise InputError(f"{table.path}: '{twice[0]}' cannot be both a part and a label.")
    reasons = listing((f"{name} ({reason})" for name, reason in left_out.items()), 30)
    if values.shape[1] < 1 + composition:
        raise InputError(
            f"{table.path} has too few columns of numbers ({listing(values.columns) or 'none'}). "
            f"Left out: {reasons or 'none'}. Name the parts with --columns; a manifest of images "
            "needs a column named 'file'."
        )
    if composition:
        parts.check_composition(table, values)
    notes = [*table.notes, f"Using {values.shape[1]} columns: {listing(values.columns, 30)}."]
    if left_out:
        notes.append(f"Left out: {reasons}. Choose others with --columns.")
    others = table.cells.columns.difference([*values.columns, *roles.values()], sort=False)
    ids = [name for name in others if parts.is_identifier(name) or name == table.find("file")]
    return Dataset(
        "table",
        values,
        source=table.path,
        ids=table.cells[ids],
        notes=tuple(notes),
        **_annotations(table, roles),
    )


def _from_folder(folder: Path) -> Dataset:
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
        if per_class.min() >= _FEWEST_PATIENT_FOLDERS:
            groups = _texts(s[1] for s in steps)
            notes.append("Each folder inside a class is taken as one patient.")
    paths, names = _paths([folder / i for i in images]), _texts(i.as_posix() for i in images)
    return Dataset("images", paths, labels, groups, split, None, names, folder, notes=tuple(notes))


def _paths(paths: Sequence[Path]) -> np.ndarray:
    return np.fromiter(paths, dtype=object, count=len(paths))


def _texts(values: Iterable[str]) -> np.ndarray:
    printable = (re.sub("[\ud800-\udfff]", "\ufffd", value) for value in values)
    return np.array([unicodedata.normalize("NFC", value) for value in printable])
