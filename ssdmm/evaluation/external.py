"""A training set and an external test set, as one data set with its own split."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ssdmm.data.observations import Observations
from ssdmm.errors import InputError, listing


def with_external(data: Observations, external: Observations) -> Observations:
    """Return the training rows of ``data``, then every row of ``external`` as the test rows.

    An id that is in both is one patient. A set that names no sites is a site of its own.
    """
    whole, data = data, data.training()
    external = _matched(data, external.check_patients())
    pair, sizes = (data, external), (len(data), len(external))
    titles = _titles(data.source, external.source)
    notes = [*data.notes, *(f"{titles[1]}: {note}" for note in external.notes)]
    if unused := len(whole) - len(data):
        notes.append(f"{unused} rows of {titles[0]} are not marked train, and were not used.")
    if (data.masks is None) != (external.masks is None):
        notes.append(
            f"Only {titles[data.masks is None]} has masks of its own, so the two sets' lungs are "
            "found in different ways. --lungs learned finds them alike."
        )

    def joined(name: str, *defaults: Any) -> Any:
        """Return both sets' values; one that lacks them gets its default, unless both do."""
        values = [getattr(one, name) for one in pair]
        if all(value is None for value in values):
            return None
        return _stacked([d if v is None else v for v, d in zip(values, defaults, strict=True)])

    alone = [
        np.array([f"({t}, row {n})" for n in range(1, len(one) + 1)])
        for t, one in zip(titles, pair, strict=True)
    ]
    sites = [
        np.full(len(one), title) if one.sites is None else one.sites
        for title, one in zip(titles, pair, strict=True)
    ]
    known = all(one.patients_known for one in pair)
    return replace(
        data,
        X=_stacked([data.X, external.X]),
        y=joined("y", None, None),
        groups=joined("groups", *alone),
        groups_guessed=not known and any(one.groups is not None for one in pair),
        split=np.repeat(["train", "test"], sizes),
        sites=_stacked(sites),
        masks=joined("masks", *(np.full(size, None) for size in sizes)),
        names=_stacked([data.names, external.names]),
        ids=None,
        notes=tuple(notes),
        limits=joined(
            "limits", *(pd.DataFrame(0.0, range(n), getattr(data.X, "columns", [])) for n in sizes)
        ),
        covariates=joined("covariates", *(pd.DataFrame(index=range(size)) for size in sizes)),
        weights=joined("weights", *map(np.ones, sizes)),
    )


def _matched(data: Observations, external: Observations) -> Observations:
    """Return the external set with the training set's columns, or refuse an unfit one."""
    if external.kind != data.kind:
        raise InputError(
            f"{data.source} and {external.source} must both be images, or both tables."
        )
    if (data.y is None) != (external.y is None):
        bare = data if data.y is None else external
        raise InputError(
            f"{bare.source} has no labels, and the other set has. Give it a label column."
        )
    if data.y is not None and external.y is not None:
        classes = np.unique(data.y).tolist()
        if strangers := [name for name in np.unique(external.y).tolist() if name not in classes]:
            raise InputError(
                f"{external.source} has the class {listing(strangers)}, and {data.source} has only "
                f"{listing(classes, 20)}. Spell the classes alike, or take those rows out."
            )
    if data.kind == "images":
        return external
    parts, X = pd.DataFrame(data.X).columns, pd.DataFrame(external.X)
    if absent := [name for name in parts if name not in X.columns]:
        raise InputError(f"{external.source} lacks the column {listing(absent)} of {data.source}.")
    limits = None if external.limits is None else external.limits[parts]
    return replace(external, X=X[parts], limits=limits)


def _stacked(values: list[Any]) -> Any:
    if any(isinstance(value, pd.DataFrame) for value in values):
        return pd.concat(map(pd.DataFrame, values), ignore_index=True)
    mixed = len({np.asarray(value).dtype.kind for value in values}) > 1
    return np.concatenate(values, dtype=object if mixed else None)


def _titles(*sources: Path) -> list[str]:
    """Name each set after its file, or the folder of its manifest."""
    names = [p.resolve().parent.name if p.stem.lower() == "manifest" else p.stem for p in sources]
    return (
        names if all(names) and names[0].lower() != names[1].lower() else ["training", "external"]
    )
