"""``ssdmm predict``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ssdmm.cli import options
from ssdmm.cli.messages import naming, say, show
from ssdmm.errors import InputError, listing

if TYPE_CHECKING:
    import pandas as pd

    from ssdmm.data.observations import Observations


def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A file written by `ssdmm fit`.")],
    data: Annotated[
        Path, Argument(metavar="DATA", help="A folder, a manifest, one image or a table.")
    ],
    out: options.Table,
    label: Annotated[
        str | None, Option(metavar="COLUMN", help="Known classes to score.  [default: label]")
    ] = None,
    columns: Annotated[
        str | None,
        Option(metavar="A,B,C:F", help="The parts, for a model fitted without column names."),
    ] = None,
    group: options.Group = None,
    exclude: options.Exclude = None,
    metadata: options.Metadata = None,
    samples: options.Samples = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    below_limit: options.BelowLimit = None,
    units: options.Units = None,
    class_prior: options.ClassPrior = None,
    threshold: options.Threshold = None,
    positive: options.Positive = None,
    by_patient: Annotated[
        Path | None, Option(metavar="FILE", help="Also write one pooled prediction a patient.")
    ] = None,
    masks: options.Masks = None,
    mask_label: options.MaskLabel = None,
    overlays: options.Overlays = None,
    occlusion: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Also map the regions that drive each decision."),
    ] = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Classify images or rows, with probabilities and intervals."""
    import ssdmm
    from ssdmm import evaluation
    from ssdmm.cli import building, labels, outputs, regression
    from ssdmm.cli.units import conform
    from ssdmm.data.datasets import is_table_file

    estimator = building.load_model(model, jobs)
    building.change_decision(estimator, class_prior, threshold, positive)
    takes_images = isinstance(estimator, ssdmm.ImageClassifier | ssdmm.SGSClassifier)
    fitted_names = None if takes_images else getattr(estimator, "feature_names_in_", None)
    if not takes_images and data.exists() and not is_table_file(data):
        raise InputError(f"{model} was fitted to a table of numbers, and {data} is not one.")
    if columns and fitted_names is not None:
        say("The model names its own columns, so --columns is not used.")
    composition = options.is_composition(getattr(building.first_step(estimator), "embed", "whiten"))
    needed = regression.needed_columns(estimator)
    dataset = evaluation.load_dataset(
        data,
        **needed,
        label=label,
        columns=columns if fitted_names is None else list(fitted_names),
        group=group,
        exclude=",".join(exclude or ()),
        metadata=metadata,
        samples=samples,
        unmatched="keep",
        composition=composition,
        masks=masks,
        sheet=sheet,
        decimal=decimal,
        below_limit=below_limit,
        strict=False,
    )
    if takes_images != (dataset.kind == "images"):
        wanted, got = ("images", "a table of numbers")[:: 1 if takes_images else -1]
        raise InputError(f"{model} was fitted to {wanted}, and {data} holds {got}.")
    dataset = conform(dataset, estimator, composition, units)
    dataset = labels.without_placeholder(regression.with_only(dataset, **needed), estimator)
    say(*dataset.notes)
    outputs.check_table(out, dataset, model, metadata)
    if by_patient:
        _check_patients(by_patient, dataset, out)
        outputs.check_table(by_patient, dataset, model, metadata)

    with evaluation.workers(scheduler, jobs):
        if takes_images:
            dataset = building.settle_masks(
                dataset, estimator, folder=masks, lungs=None, label=mask_label
            )
            outputs.check_overlays(overlays, dataset, estimator)
            outputs.check_picture_folder(occlusion, dataset)
            table = estimator.predict_table(
                dataset.X, dataset.masks, **options.given(covariates=dataset.covariates)
            )
        else:
            options.refuse(
                f"{data} is a table of numbers",
                overlays=overlays,
                occlusion=occlusion,
                mask_label=mask_label,
            )
            table = _predict_rows(estimator, dataset, named=fitted_names is not None)
        if by_patient:
            _write_patients(estimator, dataset, table, by_patient)
        table.insert(0, "file" if takes_images else "row", dataset.names)
        table = _with_ids(table, dataset)
        if dataset.y is not None:
            table["known_label"] = dataset.y
        evaluation.write_table(table, out)
        skipped = _reasons(table, "skipped")
        outputs.report_images(dataset, skipped, _reasons(table, "flagged"))
        if overlays:
            outputs.write_overlays(dataset, skipped, estimator, overlays)
        if occlusion:
            outputs.write_occlusion(dataset, skipped, estimator, occlusion)
    _summarise(estimator, dataset, table)
    show(f"Wrote {len(table)} rows to {out}.")


def _predict_rows(estimator: Any, data: "Observations", named: bool) -> "pd.DataFrame":
    from ssdmm.estimators.predictions import prediction_table

    if data.X.shape[1] != estimator.n_features_in_:
        raise InputError(
            f"The model takes {estimator.n_features_in_} unnamed columns, and {data.source} has "
            f"{listing(data.X.columns, 30)}. List them in the fitted order with --columns."
        )
    rows = data.X.set_axis(estimator.feature_names_in_, axis=1) if named else data.X.to_numpy()
    limits = None if data.limits is None else data.limits.to_numpy()
    with naming(data.source):
        table = prediction_table(estimator, rows, covariates=data.covariates, limits=limits)
    return table.reset_index(drop=True)


def _with_ids(table: "pd.DataFrame", data: "Observations") -> "pd.DataFrame":
    """Add the input's identifying columns, and the patients that its folders name."""
    if data.ids is None:
        return table if data.groups is None else table.assign(patient=data.groups)
    return table.join(data.ids.drop(columns=table.columns, errors="ignore").set_axis(table.index))


def _reasons(table: "pd.DataFrame", column: str) -> dict[Any, str]:
    return {at: reason for at, reason in table.get(column, {}).items() if reason}


def _summarise(estimator: Any, data: "Observations", table: "pd.DataFrame") -> None:
    from ssdmm.cli.outputs import counted
    from ssdmm.cli.scores import show_scores
    from ssdmm.estimators.predictions import final_model

    labelled = table["label"].notna().to_numpy()
    prefix = "" if hasattr(estimator, "classes_") else "component "
    show(f"Predicted {counted(prefix + table['label'][labelled].astype(str))}.")
    if "shifted" in table and table["shifted"].any():
        show("The images differ from the model's own site, so the probabilities are tempered.")
    elif "novelty" in table and (novel := (table["novelty"] > 0.99).sum()):
        say(f"{novel} of {labelled.sum()} have a novelty above 0.99; about 1% is usual.")
    if not getattr(final_model(estimator), "converged_", True):
        say("Warning: this model's fit did not converge. Print the loaded model to see why.")
    if data.y is not None and not prefix:
        positive = getattr(final_model(estimator), "positive", None)
        show_scores(table, data, estimator.classes_, positive)


def _check_patients(out: Path, data: "Observations", rows: Path) -> None:
    if out.resolve() == rows.resolve():
        raise InputError("--by-patient and --out name the same file. Give each its own.")
    if data.groups is None or not data.patients_known:
        raise InputError(f"{data.source} names no patients. Name their column with --group.")
    if (blank := data.groups == "").any():
        raise InputError(
            f"{data.source}: there is no patient for {listing(data.names[blank])}. Give each one, "
            "or leave out --by-patient."
        )


def _write_patients(estimator: Any, data: "Observations", table: "pd.DataFrame", out: Path) -> None:
    import numpy as np

    from ssdmm import evaluation
    from ssdmm.estimators.predictions import final_model

    decide = getattr(final_model(estimator), "decide", None)
    pooled = evaluation.pool_by_patient(table, np.asarray(data.groups), decide)
    evaluation.write_table(pooled, out)
    show(f"Wrote {len(pooled)} patients to {out}.")
