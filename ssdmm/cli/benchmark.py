"""``ssdmm benchmark``."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from ssdmm.cli import options
from ssdmm.cli.messages import say, show
from ssdmm.errors import InputError

_SHOWN = [
    *("accuracy", "auc", "held_out_site_accuracy", "pooled_accuracy", "internal_accuracy"),
    *("naive_accuracy", "log_density"),
]


def benchmark(
    data: options.Data,
    out: Annotated[Path, Option(metavar="FOLDER", help="Where the report and its tables go.")],
    models: Annotated[
        str | None,
        Option(
            metavar="A,B",
            help="GMM, Gamma-MM, DMM, SDMM, SSDMM or LNMM, with -ML or -B; SSD-auto; SVM; "
            "Majority; Covariates; SGS; SS; SGS[BACKBONE].  "
            "[default: all but Gamma-MM-B, SGS and SS]",
        ),
    ] = None,
    folds: Annotated[
        int | None, Option(min=2, metavar="N", help="[default: the manifest's split, or 10]")
    ] = None,
    repeats: Annotated[
        int | None, Option(min=1, metavar="N", help="[default: 10, or 1 for a manifest's split]")
    ] = None,
    hold_out: Annotated[
        float | None, Option(metavar="SHARE", help="Test on this share, instead of on folds.")
    ] = None,
    leave_site_out: Annotated[
        bool, Option("--leave-site-out", help="Test on each site in turn, instead of on folds.")
    ] = False,
    external: Annotated[
        Path | None,
        Option(metavar="DATA", help="Test on this second data set, instead of on folds."),
    ] = None,
    covariates: Annotated[
        str | None, Option(metavar="A,B", help="Columns, such as age, that the models also get.")
    ] = None,
    subgroups: Annotated[
        str | None, Option(metavar="A,B", help="Columns by which to break the scores down.")
    ] = None,
    sensitivity: options.Sensitivity = None,
    positive: options.Positive = None,
    label: options.Label = None,
    group: options.Group = None,
    columns: options.Columns = None,
    exclude: options.Exclude = None,
    metadata: options.Metadata = None,
    samples: options.Samples = None,
    site: options.Site = None,
    weight: options.Weight = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    below_limit: options.BelowLimit = None,
    features: options.Features = None,
    lungs: options.Lungs = None,
    masks: options.Masks = None,
    mask_label: options.MaskLabel = None,
    components: options.Components = None,
    embed: options.Embed = None,
    counts: options.Counts = None,
    location: options.Location = None,
    membership: options.Membership = None,
    method: Annotated[
        Literal["nuts", "gibbs", "laplace"] | None,
        Option(help="How to fit the -B models.  [default: nuts; gibbs for GMM and LNMM]"),
    ] = None,
    draws: options.Draws = None,
    tune: options.Tune = None,
    chains: options.Chains = None,
    epochs: options.Epochs = None,
    weights: options.Weights = None,
    fine_tune: options.FineTune = False,
    reduce: options.Reduce = True,
    copies: options.Copies = True,
    audits: Annotated[
        bool, Option(help="Also score a naive split, and a control outside the lungs.")
    ] = True,
    clustering: Annotated[bool, Option(help="Also fit the mixtures without labels.")] = True,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Compare models on folds that never divide a patient. Run it again to resume."""
    from ssdmm import evaluation
    from ssdmm.cli import building, outputs, regression
    from ssdmm.data.names import split_names
    from ssdmm.evaluation import catalogue, report
    from ssdmm.evaluation.audits import findings

    protocol = evaluation.Protocol(
        folds, repeats, hold_out, seed=seed, leave_site_out=leave_site_out
    )
    formulas = options.given(location=location, membership=membership)
    named = regression.named_columns(formulas, label)
    given = [*split_names(covariates), *named["covariates"], *named["categories"]]
    load = partial(
        evaluation.load_dataset,
        label=label,
        group=group,
        covariates=[*split_names(covariates), *named["covariates"], *split_names(subgroups)],
        categories=named["categories"],
        exclude=",".join(exclude or ()),
        metadata=metadata,
        samples=samples,
        site=site,
        composition=options.is_composition(embed),
        masks=masks,
        sheet=sheet,
        decimal=decimal,
        below_limit=below_limit,
    )
    dataset = regression.respelled(load(data, columns=columns, weight=weight), **named)
    parts = list(dataset.X.columns) if dataset.kind == "table" else None
    tested = (
        None if external is None else regression.respelled(load(external, columns=parts), **named)
    )
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give --out a folder.")
    for name in (report.PAGE, *(f"{table}.csv" for table in report.TABLES)):
        for inputs in filter(None, (dataset, tested)):
            outputs.check_output(out / name, inputs, metadata)
    say(*dataset.notes)
    training = options.given(epochs=epochs, weights=weights, fine_tune=fine_tune or None)
    backbone = building.split_features(features)[1]
    if not backbone and not any(map(catalogue.is_network, catalogue.model_names(models or ""))):
        options.refuse("No model here has a network", **training)
    extractor = None
    if dataset.kind == "table":
        options.refuse(
            f"{dataset.source} is a table of numbers",
            features=features,
            lungs=lungs,
            mask_label=mask_label,
        )
    else:
        extractor = building.feature_extractor(
            features, lungs, jobs=jobs, seed=seed, **(training if backbone else {})
        )
        dataset = building.settle_masks(
            dataset, extractor, folder=masks, lungs=lungs, label=mask_label
        )
        if tested:
            tested = building.settle_masks(tested, extractor, folder=masks, lungs=lungs)
    sampling = options.given(method=method, draws=draws, tune=tune, chains=chains)
    sampling |= options.given(counts=options.parse_counts(counts))
    with evaluation.workers(scheduler, jobs):
        study = evaluation.benchmark(
            dataset,
            models,
            protocol,
            features=extractor,
            mixture=sampling
            | formulas
            | options.given(embed=embed, n_components=options.parse_components(components)),
            network=training,
            external=tested,
            covariates=given,
            subgroups=subgroups,
            positive=positive,
            sensitivity=sensitivity,
            reduce=reduce,
            copies=copies,
            audits=audits,
            clustering=clustering,
            resume=out / ".fits",
        )
    table = evaluation.write_report(study, out)

    detected = study.results.positive
    show(f"Scored by {study.design}." + (f" Positive class: {detected}." if detected else ""))
    rates = [] if sensitivity is None else ["sensitivity", "specificity"]
    show(
        table.filter(["model", *rates, *_SHOWN]).to_string(
            index=False, float_format="%.3f", na_rep=""
        )
    )
    say(*study.notes[len(dataset.notes) :])
    for finding in findings(study, table):
        show(f"{finding.title}: {finding.text}")
    show(f"Wrote {out / report.PAGE} and results.csv beside it.")
    if (table["failed_fits"] == table["fits"]).all():
        raise InputError(f"Every fit failed. {study.results.fits[0].error}")
