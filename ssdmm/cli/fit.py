"""``ssdmm fit``."""

import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from ssdmm.cli import options
from ssdmm.cli.messages import say, show
from ssdmm.cli.options import given, refuse
from ssdmm.errors import InputError

if TYPE_CHECKING:
    from ssdmm.data.observations import Observations


def fit(
    data: options.Data,
    out: Annotated[Path, Option(metavar="MODEL", help="The model file to write.")],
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
    family: options.Family = None,
    method: options.Method = None,
    components: options.Components = None,
    embed: options.Embed = None,
    correlation: options.Correlation = None,
    tails: options.Tails = None,
    counts: options.Counts = None,
    location: options.Location = None,
    membership: options.Membership = None,
    effects: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the formulas' effects as a table.")
    ] = None,
    unlabelled: Annotated[
        str | None, Option(metavar="LABEL", help="A label that means not known, as a blank does.")
    ] = None,
    include_data: Annotated[
        bool, Option("--include-data", help="Keep the training rows in the model, for loo().")
    ] = False,
    draws: options.Draws = None,
    tune: options.Tune = None,
    chains: options.Chains = None,
    class_prior: options.ClassPrior = None,
    threshold: options.Threshold = None,
    sensitivity: options.Sensitivity = None,
    positive: options.Positive = None,
    model: Annotated[
        Literal["mixture", "SGS", "SS"],
        Option(case_sensitive=False, help="SGS and SS are SVMs on a network's features."),
    ] = "mixture",
    features: options.Features = None,
    lungs: options.Lungs = None,
    masks: options.Masks = None,
    mask_label: options.MaskLabel = None,
    covariates: Annotated[
        str | None,
        Option(metavar="A,B", help="Columns, such as age and sex, that join the images' features."),
    ] = None,
    overlays: options.Overlays = None,
    fine_tune: options.FineTune = False,
    epochs: options.Epochs = None,
    weights: options.Weights = None,
    reduce: options.Reduce = True,
    copies: options.Copies = True,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Fit a classifier, or cluster a table without labels."""
    mixture = given(
        family=family, method=method, embed=embed, draws=draws, tune=tune, chains=chains
    )
    formulas = given(location=location, membership=membership)
    mixture |= (
        given(correlation=correlation, tails=tails, counts=options.parse_counts(counts)) | formulas
    )
    decision = given(class_prior=class_prior, threshold=threshold, positive=positive)
    training = given(fine_tune=fine_tune or None, epochs=epochs, weights=weights)
    if sensitivity is not None:
        refuse("--sensitivity sets the threshold", threshold=threshold)
    count = options.parse_components(components)

    import numpy as np

    import ssdmm
    from ssdmm import evaluation
    from ssdmm.cli import building, labels, outputs, regression, units
    from ssdmm.estimators.images import default_features
    from ssdmm.estimators.predictions import final_model

    named = regression.named_columns(formulas, label)
    whole = evaluation.load_dataset(
        data,
        **named,
        label=label,
        group=group,
        columns=columns,
        exclude=",".join(exclude or ()),
        metadata=metadata,
        samples=samples,
        site=site,
        weight=weight,
        composition=options.is_composition(embed),
        masks=masks,
        sheet=sheet,
        decimal=decimal,
        below_limit=below_limit,
        strict=False,
    )
    dataset = labels.partly_labelled(whole.training(), unlabelled)
    dataset = regression.with_only(dataset, **named)
    say(*dataset.notes)
    outputs.check_output(out, whole, metadata)
    regression.check_effects(effects, formulas, count, whole, out, metadata)
    _describe(dataset, len(whole))
    if sensitivity is not None:
        _check_sensitivity(dataset, sensitivity, positive)

    settings = mixture | given(n_components=count, n_jobs=jobs, random_state=seed)
    estimator: Any
    if dataset.kind == "table":
        network = None if model == "mixture" else model
        imaging = given(model=network, features=features, lungs=lungs, overlays=overlays)
        imaging |= given(mask_label=mask_label, covariates=covariates)
        refuse(f"{data} is a table of numbers, not images", **imaging, **training)
        estimator = building.mixtures(dataset, settings, reduce, **decision)
    elif model == "mixture" and not mixture and count is None and reduce:
        # The structure features are made for a pair of lungs.
        features = features or ("glcm" if lungs == "none" else default_features(len(dataset)))
        estimator = ssdmm.ImageClassifier(
            building.feature_extractor(features, lungs, jobs=jobs, seed=seed, **training),
            building.pooled_classifier(dataset, seed, **decision),
        )
        dataset.covariates = building.chosen_covariates(whole.training(), covariates)
    elif model == "mixture":
        refuse("Only the default classifier takes them", covariates=covariates)
        if options.is_composition(embed or "whiten"):
            raise InputError("Image features are no composition. Use --embed whiten or minmax.")
        estimator = ssdmm.ImageClassifier(
            building.feature_extractor(features, lungs, jobs=jobs, seed=seed, **training),
            building.mixtures(dataset, settings, reduce, **decision),
            None if reduce else ssdmm.Reduction(above=sys.maxsize),
        )
    else:
        refuse(
            f"{model} is not a mixture", **mixture, components=components, class_prior=class_prior
        )
        refuse(f"{model} sees only the image", covariates=covariates)
        estimator = building.network_classifier(model, features, lungs, seed=seed, **training)
        estimator.set_params(
            **building.decision_settings(np.unique(np.asarray(dataset.y)).tolist(), **decision)
        )
    if dataset.kind == "images":
        dataset = building.settle_masks(
            dataset, estimator, folder=masks, lungs=lungs, label=mask_label
        )
        outputs.check_overlays(overlays, dataset, estimator)

    labels.allow_unlabelled(estimator, dataset, unlabelled)

    with evaluation.workers(scheduler, jobs):
        groups = _fit(estimator, dataset, copies, options.is_composition(embed))
        if sensitivity is not None:
            _set_threshold(estimator, dataset, groups, sensitivity, seed)
        units.record(estimator, dataset)
        ssdmm.save(estimator, out, include_data)
        if dataset.kind == "images":
            outputs.report_images(dataset, estimator.skipped_, estimator.flagged_)
        if overlays:
            outputs.write_overlays(dataset, estimator.skipped_, estimator, overlays)
    if getattr(estimator, "own_masks_", False):
        say(
            "The model will need masks to predict. For one that finds the lungs itself, give "
            + ("no --masks." if masks else "--lungs learned.")
        )
    show(getattr(estimator, "name", None) or final_model(estimator))
    show(f"Wrote the model to {out}.")
    if effects:
        regression.write_effects(estimator, effects)


def _describe(data: "Observations", total: int) -> None:
    from ssdmm.cli.outputs import counted

    if data.kind == "images" and data.X[0] == data.source:
        raise InputError(
            f"{data.source} is neither a folder nor a table: a table's name ends in .csv, .tsv, "
            ".txt, .xlsx or .parquet."
        )
    if data.kind == "images" and data.y is None:
        raise InputError(
            f"The images of {data.source} have no labels. Put each class in its own subfolder, or "
            "give a manifest with a 'label' column. To cluster them, fit the table that `ssdmm "
            "features` writes, with --embed whiten."
        )
    things = "images" if data.kind == "images" else "rows"
    rows = (
        f"{len(data)} {things}"
        if data.split is None
        else f"the {len(data)} training {things} of {total}"
    )
    if data.y is None:
        say(f"Clustering {rows}; to classify instead, name a column with --label.")
    elif len(classes := sorted(set(data.y.tolist()) - {""})) < 2:
        found = f"only one class, {classes[0]}" if classes else "no label in any row"
        raise InputError(f"{data.source} has {found}. A classifier needs two.")
    else:
        say(f"Fitting to {rows}: {counted(data.y)}.")


def _fit(estimator: Any, data: "Observations", copies: bool, composition: bool) -> Any:
    """Fit the estimator, and return the groups that it was told to keep whole."""
    from ssdmm.estimators.images import SkippedImagesWarning
    from ssdmm.estimators.routing import fit_arguments
    from ssdmm.evaluation import find_families
    from ssdmm.features import MaskWarning

    weighting = fit_arguments(estimator, sample_weight=data.weights)
    if data.weights is not None and not weighting:
        raise InputError(f"{type(estimator).__name__} takes no weights, so leave out --weight.")
    weighting |= fit_arguments(estimator, covariates=data.covariates, limits=data.limits)
    if data.y is None:
        estimator.fit(data.X, **weighting)
        return None
    groups = data.groups
    if groups is None and copies:
        groups = find_families(data, composition)
        if (families := len(set(groups))) < len(data):
            say(f"No patient ids: holding out whole families of near-copies ({families} in all).")
    with warnings.catch_warnings():  # The command names these images itself, in full.
        warnings.simplefilter("ignore", SkippedImagesWarning)
        warnings.simplefilter("ignore", MaskWarning)
        known = fit_arguments(
            estimator,
            groups=groups,
            masks=data.masks,
            sites=data.sites if data.kind == "images" else None,
        )
        estimator.fit(data.X, data.y, **known, **weighting)
    return groups


def _check_sensitivity(data: "Observations", sensitivity: float, positive: str | None) -> None:
    import numpy as np

    from ssdmm.classes import positive_class
    from ssdmm.evaluation.thresholds import Requirement

    data = data if data.y is None else data.subset(data.y != "")
    detected = None if data.y is None else positive_class(np.unique(data.y), positive)
    Requirement.of(sensitivity, data.y, detected).check(np.asarray(data.y), data.groups)


def _set_threshold(
    estimator: Any, data: "Observations", groups: Any, sensitivity: float, seed: int
) -> None:
    import numpy as np

    from ssdmm.classes import positive_class
    from ssdmm.estimators.predictions import final_model
    from ssdmm.evaluation import threshold_for

    usable = np.asarray(data.y) != ""
    usable[list(getattr(estimator, "skipped_", ()))] = False
    data, decider = data.subset(usable), final_model(estimator)
    positive = positive_class(decider.classes_.tolist(), decider.positive)
    say("Fitting again without each of a few folds, to choose the threshold.")
    threshold = threshold_for(
        estimator,
        data.X,
        np.asarray(data.y),
        sensitivity,
        positive=positive,
        seed=seed,
        n_jobs=1,  # Each fit uses the cores itself.
        groups=None if groups is None else groups[usable],
        covariates=data.covariates,
        sample_weight=data.weights,
        masks=data.masks,
    )
    decider.set_params(threshold=threshold, positive=positive)
    say(
        f"Calling {positive} from a probability of {threshold:.3g} up, which should detect "
        f"{100 * sensitivity:g}% of it in new data from the same source."
    )
