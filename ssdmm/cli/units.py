"""Keeping a new file's columns in the units that a model was fitted in."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ssdmm.cli.building import first_step
from ssdmm.cli.options import refuse
from ssdmm.data.names import fold
from ssdmm.data.observations import Observations
from ssdmm.data.units import Unit, factors
from ssdmm.errors import InputError, listing


def record(model: Any, data: Observations) -> None:
    """Give a model that was fitted to a table the units that its file stated."""
    if data.kind == "table":
        first_step(model).units_ = {fold(name): tuple(unit) for name, unit in data.units.items()}


def conform(data: Observations, model: Any, composition: bool, choice: str | None) -> Observations:
    """Return the rows in the model's units; ``choice`` is that of ``--units``."""
    if data.kind != "table" or not composition:
        refuse("The model's columns are not parts of a whole", units=choice)
    if data.kind != "table":
        return data
    recorded = getattr(first_step(model), "units_", {})
    names = [*data.X, *(() if data.covariates is None else data.covariates)]
    fitted = {name: Unit(*recorded[fold(name)]) for name in names if fold(name) in recorded}
    both = {name: (unit, fitted[name]) for name, unit in data.units.items() if name in fitted}
    if unlike := [
        f"'{name}' is in {new.text}, not {old.text}"
        for name, (new, old) in both.items()
        if new.measures != old.measures
    ]:
        raise InputError(
            f"{data.source} measures in units that cannot be converted to the model's: "
            f"{listing(unlike)}. Convert those columns, and correct their units."
        )
    ratios = {
        name: new.size / old.size for name, (new, old) in both.items() if new.size != old.size
    }
    if composition:  # The reader has brought the parts to one unit, and only their ratios count.
        ratios = {name: ratio for name, ratio in ratios.items() if name not in data.X}
    notes = [f"Converted to the model's units: {listing(ratios, 30)}."] * bool(ratios)
    if composition and (changes := _for_parts(data, fitted, choice)):
        ratios |= changes
        notes.append(
            f"Taking the units to be as in training, and not as stated: {listing(changes)}."
        )
    scaled: dict[str, Any] = {
        name: _scaled(getattr(data, name), ratios) for name in ("X", "limits", "covariates")
    }
    return replace(data, **scaled, notes=(*data.notes, *notes))


def _for_parts(data: Observations, fitted: dict[str, Unit], choice: str | None) -> dict[str, float]:
    """Return what turns this file's conversion of the parts into that of the training file."""
    new, old = ({n: units[n] for n in data.X if n in units} for units in (data.units, fitted))
    done, then = factors(new), factors(old)
    changes = {name: then.get(name, 1) / done.get(name, 1) for name in data.X}
    changes = {name: ratio for name, ratio in changes.items() if not np.isclose(ratio, 1, atol=0)}
    if choice == "fitted":
        return changes
    if choice == "stated" or not changes or (new and old):
        return {}
    if old:
        raise InputError(
            f"{data.source} states no units, and the model's training file mixed them "
            f"({_some(old, then)}). If these columns are in the same units as those, add --units "
            "fitted; if they are all in one unit, add --units stated."
        )
    raise InputError(
        f"{data.source} mixes units ({_some(new, done)}), and the model records none. If it was "
        "fitted to numbers in these same units, unconverted, add --units fitted; if to numbers "
        "in one unit, add --units stated."
    )


def _some(units: dict[str, Unit], converted: dict[str, float]) -> str:
    names = [next(name for name in units if name not in converted), *converted]
    return listing(f"'{name}' in {units[name].text}" for name in names)


def _scaled(frame: pd.DataFrame | None, ratios: dict[str, float]) -> pd.DataFrame | None:
    if frame is None:
        return None
    numbers = frame.select_dtypes("number")
    return frame.assign(**{name: frame[name] * ratios[name] for name in numbers if name in ratios})
