"""A study's files: one self-contained HTML page, and the tables behind it."""

import base64
import io
import platform
from collections.abc import Callable, Iterator
from importlib import metadata, resources
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from ssdmm import plots
from ssdmm.data.tables import write_table
from ssdmm.evaluation import audits
from ssdmm.evaluation.fitting import Variant
from ssdmm.evaluation.metrics import METRICS
from ssdmm.evaluation.results import Results
from ssdmm.evaluation.study import OTHER_SPLITS, Study, stacked
from ssdmm.files import PathLike, atomic

TABLES = (
    *("results", "runs", "folds", "predictions", "comparisons", "convergence", "copies", "cohort"),
    *("by_site", "by_subgroup", "by_patient", "patient_predictions", "decision_curve", "control"),
)
PAGE = "report.html"

_SEVEN = ["sensitivity", "specificity", "precision", "accuracy", "f1", "mcc", "fowlkes_mallows"]
_LIBRARIES = ("ssdmm", "pymc", "nutpie", "arviz", "scikit-learn", "numpy", "scipy", "torch")
_TITLES = METRICS | {
    "log_density": "Held-out log density",
    **{
        f"{run}_{name}": f"{title} {words}"
        for run, title in OTHER_SPLITS.items()
        for name, words in {
            "accuracy": "accuracy",
            "auc": "AUC",
            "log_density": "log density",
        }.items()
    },
    "cluster_accuracy": "Matched accuracy",
    "adjusted_rand": "Adjusted Rand index",
}


def write_report(study: Study, folder: PathLike) -> pd.DataFrame:
    """Write ``report.html`` and the CSV files into the folder, and return the results table."""
    folder, results, data = Path(folder), study.results, study.data
    table = study.table()
    predictions = results.predictions(data.names)
    tables = {
        "results": table,
        "runs": results.runs(),
        "folds": _each_run(study, Results.per_fold),
        "predictions": predictions.rename(columns={"row": "file"} if data.kind == "images" else {}),
        "comparisons": results.compare(),
        "convergence": _each_run(study, Results.convergence),
        "copies": audits.copy_table(study),
        "cohort": study.cohort(),
        "by_subgroup": study.by_subgroup(),
        "decision_curve": stacked(
            {m: results.decision_curve(m) for m in _forecasters(results)}, "model"
        ),
    }
    if data.sites is not None:
        tables["by_site"] = study.by_site()
    if study.patients:
        tables["by_patient"] = study.patients.summary()
        tables["patient_predictions"] = study.patients.predictions().drop(
            columns="row", errors="ignore"
        )
    if study.control:
        tables["control"] = study.control.summary()
    for name in TABLES:  # An empty table is written too, or an earlier run's would stay.
        write_table(
            tables.setdefault(name, pd.DataFrame(columns=["model"])), folder / f"{name}.csv"
        )
    with atomic(folder / PAGE) as scratch:
        scratch.write_text(_page(study, tables), encoding="utf-8")
    return table


def _each_run(study: Study, read: Callable[[Results], pd.DataFrame]) -> pd.DataFrame:
    return stacked({name: read(run) for name, run in study.runs().items()}, "run")


def _forecasters(results: Results) -> list[str]:
    """Return the models that give probabilities, if there is a positive class to give them to."""
    fits = [] if results.positive is None else results.fits
    return list(dict.fromkeys(fit.model for fit in fits if fit.probabilities and not fit.error))


def _page(study: Study, tables: dict[str, pd.DataFrame]) -> str:
    results, folds = study.results, tables["folds"]
    scored = [model for model in results.models if results.finished(model)]
    classified = scored if results.y is not None else []
    runs = dict(list(tables["runs"].groupby("model", sort=False)))
    sampled = tables["convergence"].dropna(subset=["rhat", "ess"], how="all")
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["number"] = _number
    environment.filters["extract"] = lambda key, row: row[key]
    environment.tests["measured"] = pd.notna
    template = resources.files(__package__).joinpath("report.html.jinja").read_text("utf-8")
    return environment.from_string(template).render(
        study=study,
        results=results,
        tables=tables,
        titles=_TITLES,
        metrics=[name for name in METRICS if name in tables["results"]] or ["log_density"],
        findings=audits.findings(study, tables["results"]),
        counts={} if results.y is None else pd.Series(results.y).value_counts().sort_index(),
        curves={
            title: _picture(draw, results)
            for title, draw in {
                "ROC": plots.plot_roc,
                "Calibration": plots.plot_calibration,
                "Decision curve": plots.plot_decision_curve,
            }.items()
            if classified and (draw is not plots.plot_decision_curve or _forecasters(results))
        },
        confusions={model: results.confusion(model) for model in classified},
        runs={
            model: (runs[model].set_index("repeat")[_SEVEN], runs[model][_SEVEN].corr())
            for model in classified
            if len(runs[model]) > 1
        },
        networks=dict(_network_pictures(study, tables["runs"], classified)),
        sampled=sampled,
        worst=sampled.groupby(["run", "model"], sort=False).agg(
            mixtures=("converged", "size"),
            converged=("converged", "sum"),
            rhat=("rhat", "max"),
            ess=("ess", "min"),
            divergences=("divergences", "sum"),
            components=("components", "mean"),
        ),
        failed=folds[folds["error"] != ""],
        warned=folds[folds["warnings"] != ""].groupby(["run", "model"], sort=False),
        seeds=folds.drop_duplicates(["repeat", "fold"]),
        versions=_versions(),
    )


def _network_pictures(
    study: Study, runs: pd.DataFrame, models: list[str]
) -> Iterator[tuple[str, str]]:
    for name in models:
        model = study.models[name]
        if not isinstance(model, Variant):
            if histories := [fit.history for fit in study.results.finished(name) if fit.history]:
                yield f"Training of {name}", _picture(plots.plot_training, histories)
        elif isinstance(model.of, str) and model.of in models:
            pair = (model.of, name)
            yield " against ".join(pair), _picture(plots.plot_kernels, runs, models=pair)


def _picture(draw: Callable, subject: Any, **options: Any) -> str:
    """Return the plot as the address of an SVG image, made without touching pyplot's state."""
    figure = Figure(figsize=(6.2, 4.4), layout="constrained")
    draw(subject, ax=figure.subplots(), **options)
    drawing = io.BytesIO()
    figure.savefig(drawing, format="svg", bbox_inches="tight")
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()


def _number(value: Any, digits: int = 3) -> str:
    return "\N{EN DASH}" if pd.isna(value) else f"{value:.{digits}f}"


def _versions() -> dict[str, str]:
    installed = {name: next(iter(metadata.distributions(name=name)), None) for name in _LIBRARIES}
    versions = {name: found.version for name, found in installed.items() if found}
    return {"Python": platform.python_version(), **versions, "Platform": platform.platform()}
