"""Formulas on the command line: the columns that they need, and the table of their effects."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ssdmm.cli.messages import show
from ssdmm.cli.options import refuse
from ssdmm.cli.outputs import check_table
from ssdmm.data.names import fold
from ssdmm.data.observations import Observations
from ssdmm.errors import InputError
from ssdmm.estimators.predictions import final_model
from ssdmm.evaluation import write_table
from ssdmm.models.formula import parse


def named_columns(formulas: dict[str, str], label: str | None) -> dict[str, Any]:
    """Return the arguments with which ``load_dataset`` reads the columns of some formulas."""
    parsed = {name: parse(text, name) for name, text in formulas.items()}
    for name, formula in parsed.items():
        if not formula.columns:
            raise InputError(f"--{name} names no column. Give it one, such as depth.")
        if fold(label or "label") in map(fold, formula.columns):
            raise InputError(
                f"--{name} names the column of classes, {label or 'label'}, which a new row will "
                "not have. Take it out of the formula, or do not make it the label."
            )
    names = list(dict.fromkeys(name for each in parsed.values() for name in each.columns))
    amounts = {n for each in parsed.values() for n in each.columns if n not in each.categories}
    return {
        "covariates": [name for name in names if name in amounts],
        "categories": [name for name in names if name not in amounts],
    }


def needed_columns(model: Any) -> dict[str, Any]:
    """Return the same for a fitted model, from its designs."""
    needed = getattr(final_model(model), "covariates_", {})
    return {
        "covariates": [name for name, use in needed.items() if use.kind == "number"],
        "categories": [name for name, use in needed.items() if use.kind != "number"],
    }


def respelled(
    data: Observations, covariates: Sequence[str], categories: Sequence[str]
) -> Observations:
    """Spell these covariates as the formulas do: the reader ignores letter case and spacing."""
    if (frame := data.covariates) is None:
        return data
    asked = {fold(name): name for name in (*covariates, *categories) if name not in frame}
    return replace(data, covariates=frame.rename(columns=lambda name: asked.get(fold(name), name)))


def with_only(
    data: Observations, covariates: Sequence[str], categories: Sequence[str]
) -> Observations:
    """Keep only these covariates, under these names."""
    frame, names = respelled(data, covariates, categories).covariates, [*covariates, *categories]
    return replace(data, covariates=frame[names] if names and frame is not None else None)


def check_effects(
    path: Path | None,
    formulas: dict[str, str],
    components: int | str | None,
    data: Observations,
    out: Path,
    metadata: Path | None,
) -> None:
    """Refuse, before the fit, effects that cannot be learned or written."""
    if components == 1 and data.y is None:
        refuse("One component has all the weight", membership=formulas.get("membership"))
    if not formulas:
        refuse("There is no --location or --membership", effects=path)
    if path is None:
        return
    if path.resolve() == out.resolve():
        raise InputError("--effects and --out name the same file. Give each its own.")
    check_table(path, data, metadata)


def write_effects(model: Any, path: Path) -> None:
    """Write the effects on the location and then on the weights, with the groups' intercepts."""
    fitted = final_model(model)
    weights = fitted.membership and (hasattr(fitted, "classes_") or fitted.n_components_ > 1)
    kinds = ["location"] * bool(fitted.location) + ["membership"] * bool(weights)
    if not kinds:
        raise InputError(f"One component was chosen, so there are no effects to write to {path}.")
    table = pd.concat([fitted.effects(of=kind, groups=True) for kind in kinds], ignore_index=True)
    if fitted.method == "ml":  # One estimate has no interval.
        table = table.drop(columns=["lower", "upper"])
    write_table(table, path)
    show(f"Wrote {len(table)} effects to {path}.")
