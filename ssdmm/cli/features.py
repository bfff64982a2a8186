"""``ssdmm features``."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ssdmm.cli import options
from ssdmm.cli.messages import say, show
from ssdmm.errors import InputError
from ssdmm.files import atomic


def features(
    data: Annotated[Path, Argument(metavar="DATA", help="A folder, a manifest or one image.")],
    out: options.Table,
    features: options.Features = None,
    like: Annotated[
        Path | None, Option(metavar="MODEL", help="Measure exactly as this saved model does.")
    ] = None,
    lungs: options.Lungs = None,
    masks: options.Masks = None,
    mask_label: options.MaskLabel = None,
    overlays: options.Overlays = None,
    label: options.Label = None,
    group: options.Group = None,
    exclude: options.Exclude = None,
    metadata: options.Metadata = None,
    site: options.Site = None,
    sheet: options.Sheet = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Measure images, and write a table of their features."""
    import pandas as pd

    from ssdmm import evaluation
    from ssdmm.cli import building, outputs

    dataset = evaluation.load_dataset(
        data,
        label=label,
        group=group,
        exclude=",".join(exclude or ()),
        metadata=metadata,
        site=site,
        masks=masks,
        sheet=sheet,
        strict=False,
    ).check_patients()
    if dataset.kind != "images":
        raise InputError(f"{data} is a table of numbers already. Give it to `ssdmm fit`.")
    say(*dataset.notes)
    if like is None:
        model = extractor = building.feature_extractor(features, lungs, jobs=jobs, seed=seed)
    else:
        options.refuse(f"{like} decides the features", features=features, lungs=lungs)
        model = building.load_model(like, jobs)
        if (extractor := getattr(model, "features_", None)) is None:
            raise InputError(f"{like} is not a mixture fitted to images, so it has no features.")
    dataset = building.settle_masks(dataset, model, folder=masks, lungs=lungs, label=mask_label)
    outputs.check_table(out, dataset, like, metadata)
    outputs.check_overlays(overlays, dataset, model)
    with evaluation.workers(scheduler, jobs):
        if like is None and hasattr(extractor, "backbone"):
            if extractor.trains:
                raise InputError("Train that network with `ssdmm fit`, then give --like MODEL.")
            training = dataset.training()
            extractor.fit(training.X, masks=training.masks)
        found = extractor.extract(dataset.X, dataset.masks)
        outputs.report_images(dataset, found.skipped, found.flagged)
        if overlays:
            outputs.write_overlays(dataset, found.skipped, model, overlays)

    about = options.given(
        file=dataset.names,
        label=dataset.y,
        group=dataset.groups,
        site=dataset.sites,
        split=dataset.split,
    )
    table = pd.DataFrame(about).join(_tagged(found.table, extractor), how="inner")
    if found.flagged:
        table["flagged"] = [found.flagged.get(at, "") for at in table.index]
    settings = out.with_name(f"{out.name}.json")
    evaluation.write_table(table, out)
    with atomic(settings) as scratch:
        record = extractor.settings() | {"own_masks": dataset.masks is not None}
        scratch.write_text(json.dumps(record, indent=1))
    rows, columns = found.table.shape
    show(f"Wrote {columns} features of {rows} images to {out}, and their settings to {settings}.")


def _tagged(table: Any, extractor: Any) -> Any:
    """Name a network's components after their axes, so that those of two fits are never mixed."""
    if not hasattr(extractor, "backbone"):
        return table
    from ssdmm.features.cache import content_key

    return table.add_suffix(f"_{content_key('axes', extractor.components_.projection)[:6]}")
