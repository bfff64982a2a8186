"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from ssdmm.errors import InputError, listing

Data = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="A folder with one subfolder a class, a manifest of images, or a table of numbers.",
    ),
]
Table = Annotated[
    Path, Option(metavar="FILE", help="The table to write: .csv, .tsv, .xlsx or .parquet.")
]
Label = Annotated[
    str | None, Option(metavar="COLUMN", help="The column of classes.  [default: label]")
]
Group = Annotated[
    str | None,
    Option(
        metavar="COLUMN", help="The column of patients.  [default: patient, subject_id, group...]"
    ),
]
Site = Annotated[
    str | None, Option(metavar="COLUMN", help="The column of sites.  [default: a manifest's site]")
]
Weight = Annotated[str | None, Option(metavar="COLUMN", help="The column of each row's weight.")]
Exclude = Annotated[
    list[str] | None,
    Option(
        metavar="A,B,*_sd", help="Columns that are neither parts nor patients; may be repeated."
    ),
]
Metadata = Annotated[
    Path | None,
    Option(metavar="FILE", help="A table of labels and covariates, joined on the sample id."),
]
Samples = Annotated[
    Literal["rows", "columns"] | None, Option(help="Where the samples lie, if that is unclear.")
]
Columns = Annotated[
    str | None,
    Option(metavar="A,B,C:F", help="A table's parts.  [default: its columns of measurements]"),
]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")]
Decimal = Annotated[
    Literal[".", ","] | None, Option(help="The decimal mark, where 1,234 is ambiguous.")
]
BelowLimit = Annotated[
    float | None,
    Option(min=0, max=1, metavar="SHARE", help="Read <0.01 as SHARE x 0.01, and not as censored."),
]
Units = Annotated[
    Literal["fitted", "stated"] | None,
    Option(help="Where unclear: the parts are in the training units, or as this file states."),
]

Family = Annotated[
    Literal["ssd", "scaled-dirichlet", "dirichlet", "gamma", "gaussian", "logistic-normal"] | None,
    Option(help="The components' distribution.  [default: ssd]"),
]
Method = Annotated[
    Literal["nuts", "gibbs", "ml", "laplace"] | None, Option(help="How to fit.  [default: nuts]")
]
Components = Annotated[
    str | None,
    Option(
        metavar="N|auto", help="Components in each mixture.  [default: 3; fewer for small classes]"
    ),
]
Embed = Annotated[
    Literal["closure", "logratio", "whiten", "minmax"] | None,
    Option(help="The map onto the simplex.  [default: closure for tables, whiten for images]"),
]
Correlation = Annotated[
    Literal["auto", "none", "shared", "full"] | None,
    Option(help="Between parts: none, one for all components, or one each.  [default: auto]"),
]
Tails = Annotated[
    Literal["auto", "light", "heavy"] | None,
    Option(help="With --correlation none, light is the paper's model.  [default: auto]"),
]
Counts = Annotated[
    Literal["auto", "yes", "no"] | None,
    Option(help="Whether rows are counts, such as sequencing reads.  [default: auto]"),
]
Location = Annotated[
    str | None,
    Option(metavar="FORMULA", help='What moves the composition, as in "depth + (1 | site)".'),
]
Membership = Annotated[
    str | None, Option(metavar="FORMULA", help="What moves the odds of the components.")
]
Draws = Annotated[int | None, Option(min=1, help="Posterior draws in each chain.")]
Tune = Annotated[int | None, Option(min=0, help="Warm-up steps in each chain.")]
Chains = Annotated[int | None, Option(min=1, help="Chains.")]
ClassPrior = Annotated[
    str | None,
    Option(metavar="uniform|A=0.9,B=0.1", help="How common the classes are where it is used."),
]
Threshold = Annotated[
    float | None,
    Option(min=0, max=1, metavar="P", help="Call the positive class from this probability up."),
]
Sensitivity = Annotated[
    float | None,
    Option(
        metavar="SHARE",
        help="Set the threshold to detect this share of the positive class, on held-out rows.",
    ),
]
Positive = Annotated[
    str | None, Option(metavar="CLASS", help="The class that counts as a detection.")
]

Features = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="glcm, structure, all (both), paper (its nine), a BACKBONE from the model hub or a "
        "folder, or glcm+BACKBONE.  [default: glcm; in fit, structure or all]",
    ),
]
Lungs = Annotated[
    Literal["learned", "threshold", "none"] | None,
    Option(help="How to find the lungs; none measures the whole image.  [default: learned]"),
]
Masks = Annotated[
    Path | None,
    Option(metavar="FOLDER", help="Your own lung masks, named like the images."),
]
MaskLabel = Annotated[
    str | None,
    Option(metavar="N|N,M", help="The labels that are the lungs, in masks that outline more."),
]
Overlays = Annotated[
    Path | None,
    Option(metavar="FOLDER", help="Also draw each lung mask over its image, in this folder."),
]
Epochs = Annotated[int | None, Option(min=1, help="Passes over the images to train a network.")]
Weights = Annotated[
    str | None, Option(metavar="imagenet|FILE", help="Start SqueezeNet from these weights.")
]
FineTune = Annotated[bool, Option("--fine-tune", help="Train the backbone on the labels.")]
Reduce = Annotated[
    bool, Option(help="Give the mixtures a few summaries of over 64 features that are not parts.")
]
Copies = Annotated[
    bool,
    Option("--find-copies/--ignore-copies", help="Keep near-copies on one side of each split."),
]

Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="The same seed gives the same result.")]
Jobs = Annotated[int | None, Option(min=1, metavar="N", help="Cores to use.  [default: all]")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")
]


def parse_counts(text: str | None) -> bool | str | None:
    """Return the estimators' ``counts`` for the option's word."""
    return None if text is None else {"yes": True, "no": False}.get(text, text)


def parse_components(text: str | None) -> int | str | None:
    """Return the value of ``--components`` as the estimators take it."""
    if text is None or text == "auto":
        return text
    if not text.isdecimal() or int(text) < 1:
        raise BadParameter("give a whole number from 1 up, or auto", param_hint="--components")
    return int(text)


def is_composition(embed: str | None) -> bool:
    """Tell whether a table's rows are parts of a whole under this ``--embed``."""
    return embed not in ("whiten", "minmax")


def given(**settings: Any) -> dict[str, Any]:
    """Return the options that were set, so that the estimators keep their own defaults."""
    return {name: value for name, value in settings.items() if value is not None}


def refuse(reason: str, **settings: Any) -> None:
    """Refuse options that were set but would have no effect."""
    names = [
        f"--{name.replace('_', '-')}"
        for name, value in given(**settings).items()
        if value is not False
    ]
    if names:
        raise InputError(f"{reason}, so leave out {listing(names)}.")
