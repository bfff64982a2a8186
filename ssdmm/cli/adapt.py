"""``ssdmm adapt``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ssdmm.cli import options
from ssdmm.cli.messages import say, show
from ssdmm.errors import InputError

if TYPE_CHECKING:
    from ssdmm.data.observations import Observations


def adapt(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model of images, from `ssdmm fit`.")],
    data: Annotated[
        Path, Argument(metavar="DATA", help="A folder or manifest of the new site's images.")
    ],
    out: Annotated[Path, Option(metavar="MODEL", help="The adapted model to write.")],
    label: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Known classes, blank where unknown.  [default: label]"),
    ] = None,
    prevalence: Annotated[
        str | None,
        Option(metavar="SHARE|A=0.9,B=0.1", help="How common the classes are among these images."),
    ] = None,
    exclude: options.Exclude = None,
    metadata: options.Metadata = None,
    sheet: options.Sheet = None,
    masks: options.Masks = None,
    mask_label: options.MaskLabel = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Adapt a model of images to another site, with or without labels."""
    import ssdmm
    from ssdmm import evaluation
    from ssdmm.cli import building, outputs, regression

    estimator = building.load_model(model, jobs)
    if not hasattr(estimator, "adapt"):
        raise InputError(f"{model} was fitted to a table. Only a model of images can be adapted.")
    known = _prevalence(estimator.classes_, prevalence)
    needed = regression.needed_columns(estimator)
    whole = evaluation.load_dataset(
        data,
        **needed,
        label=label,
        exclude=",".join(exclude or ()),
        metadata=metadata,
        unmatched="keep",
        masks=masks,
        sheet=sheet,
        strict=False,
    )
    if whole.kind != "images":
        raise InputError(f"{model} was fitted to images, and {data} holds a table of numbers.")
    say(*whole.notes)
    outputs.check_output(out, whole, model, metadata)
    dataset = regression.with_only(whole.training(), **needed)
    dataset = building.settle_masks(dataset, estimator, folder=masks, lungs=None, label=mask_label)
    _describe(dataset, len(whole))
    with evaluation.workers(scheduler, jobs):
        adapted = estimator.adapt(
            dataset.X,
            dataset.y,
            prevalence=known,
            masks=dataset.masks,
            covariates=dataset.covariates,
        )
    ssdmm.save(adapted, out)
    show(
        f"The site's images are shifted by {adapted.adaptation_.shift:.2f} SD from the training's."
    )
    for name, (estimate, lower, upper) in adapted.prevalence_.iterrows():
        doubt = "as given" if prevalence else f"90% interval {lower:.0%} to {upper:.0%}"
        show(f"Prevalence of {name}: {estimate:.0%} ({doubt}).")
    show(f"Wrote the adapted model to {out}.")


def _prevalence(classes: Any, text: str | None) -> Any:
    from ssdmm.cli.building import parse_shares

    try:
        return None if text is None else float(text)
    except ValueError:
        return parse_shares(classes, text, "--prevalence")


def _describe(data: "Observations", total: int) -> None:
    from ssdmm.cli.outputs import counted

    rows = (
        f"{len(data)} images"
        if data.split is None
        else f"the {len(data)} training images of {total}"
    )
    say(f"Adapting to {rows}: {'none is labelled' if data.y is None else counted(data.y)}.")
    if len(set(data.sites.tolist() if data.sites is not None else ()) - {""}) > 1:
        say(
            "These come from several sites, and are taken as one. A model for each would do better."
        )
