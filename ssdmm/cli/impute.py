"""``ssdmm impute``."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

from ssdmm.cli import options
from ssdmm.cli.messages import naming, say, show
from ssdmm.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from ssdmm.data.observations import Observations


def impute(
    files: Annotated[
        list[Path],
        Argument(metavar="[MODEL] DATA", help="A table, after any model from `ssdmm fit`."),
    ],
    out: options.Table,
    draws: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Write N random completions, one below another."),
    ] = None,
    components: Annotated[
        str | None, Option(metavar="N|auto", help="With no MODEL: those to fit.  [default: auto]")
    ] = None,
    columns: options.Columns = None,
    exclude: options.Exclude = None,
    metadata: options.Metadata = None,
    samples: options.Samples = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    units: options.Units = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
) -> None:
    """Fill a table's blanks and entries such as <0.01. With no MODEL, fit one to it first."""
    if len(files) > 2:
        raise BadParameter("give a table, or a model and then a table", param_hint="[MODEL] DATA")
    count = options.parse_components(components) or "auto"

    import numpy as np

    import ssdmm
    from ssdmm import evaluation
    from ssdmm.cli import building, outputs, regression
    from ssdmm.cli.units import conform
    from ssdmm.data.datasets import is_table_file

    *saved, path = files
    model = building.load_model(saved[0], jobs) if saved else ssdmm.Mixture(n_components=count)
    if saved:
        options.refuse(f"{saved[0]} is fitted already", components=components)
        if not hasattr(model, "impute") or not options.is_composition(model.embed):
            raise InputError(
                f"{saved[0]} is no model of compositions, so it cannot fill their parts."
            )
    else:
        options.refuse("There is no MODEL", units=units)
    if path.exists() and not is_table_file(path):
        raise InputError(f"{path} is not a table. Give the table last: ssdmm impute [MODEL] DATA.")
    names, needed = (
        getattr(model, "feature_names_in_", None),
        regression.needed_columns(model) if saved else {},
    )
    data = evaluation.load_dataset(
        path,
        **needed,
        columns=columns if names is None else list(names),
        exclude=",".join(exclude or ()),
        metadata=metadata,
        samples=samples,
        unmatched="keep",
        sheet=sheet,
        decimal=decimal,
        strict=False,
    )
    if data.kind != "table":
        raise InputError(f"{path} lists images, and only a table of numbers can be filled.")
    rows, scale = replace(data, covariates=None), np.ones(data.X.shape[1])
    if saved:
        rows = regression.with_only(conform(data, model, True, units), **needed)
        ones = replace(data, X=data.X.iloc[:1].notna() * 0 + 1.0)
        scale = conform(ones, model, True, units).X.to_numpy()[0]
    say(*rows.notes)
    outputs.check_table(out, data, *saved, metadata)

    blank = data.X.isna().to_numpy()
    below = np.zeros_like(blank) if data.limits is None else data.limits.to_numpy() > 0
    filled = np.repeat(data.X.to_numpy()[None], draws or 1, axis=0)
    if (blank | below).any():
        with naming(path):
            if not saved:
                _fit(model.set_params(n_jobs=jobs, random_state=seed), rows)
            filled = np.where(blank | below, _values(model, rows, draws, seed) / scale, filled)
    evaluation.write_table(_table(data, filled, draws is not None), out)
    show(f"Filled {below.sum()} non-detects and {blank.sum()} blanks. Wrote {out}.")


def _fit(model: Any, data: "Observations") -> None:
    model.fit(data.X, limits=data.limits)
    say(
        f"Fitted {model.n_components_} component(s), with correlation={model.correlation_!r} and "
        f"tails={model.tails_!r}."
    )


def _values(model: Any, data: "Observations", draws: int | None, seed: int) -> "np.ndarray":
    import numpy as np

    if not model.converged_:
        say("Warning: this model's fit did not converge, so the filled values are uncertain.")
    rows, limits = data.X.to_numpy(), None if data.limits is None else data.limits.to_numpy()
    if hasattr(model, "feature_names_in_"):
        rows = data.X.set_axis(model.feature_names_in_, axis=1)
    known = {"limits": limits, "covariates": data.covariates}
    return np.asarray(model.impute(rows, **known, draws=draws, random_state=seed))


def _table(data: "Observations", filled: "np.ndarray", numbered: bool) -> "pd.DataFrame":
    """The file's other columns, and then its parts, each in the unit that the file gave it."""
    import numpy as np
    import pandas as pd

    from ssdmm.data.units import factors, stated

    parts = pd.DataFrame(filled.reshape(-1, filled.shape[-1]), columns=data.X.columns)
    for name, factor in factors({n: u for n, u in data.units.items() if n in parts}).items():
        # Fifteen digits undo the rounding of the two conversions.
        parts[name] = [float(f"{value:.15g}") for value in parts[name] / factor]
    unnamed = data.units.keys() - stated(list(parts), {}).keys()
    parts.columns = [
        f"{name} ({data.units[name].text})" if name in unnamed else name for name in parts
    ]
    roles = {"label": data.y, "split": data.split}
    frames = [data.ids, pd.DataFrame(options.given(**roles)), data.covariates]
    others = pd.concat([f.reset_index(drop=True) for f in frames if f is not None], axis=1)
    others = others.loc[:, ~others.columns.duplicated() & ~others.columns.isin(parts.columns)]
    others = others.reindex(np.tile(np.arange(len(data)), len(filled))).reset_index(drop=True)
    table = pd.concat([others, parts], axis=1)
    if numbered:
        table.insert(
            0, "draw", np.repeat(np.arange(len(filled)) + 1, len(data)), allow_duplicates=True
        )
    return table
