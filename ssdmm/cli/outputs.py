"""What the commands write and report, besides their main result."""

import os
from collections import Counter
from collections.abc import Container, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ssdmm.cli.building import texture_of
from ssdmm.cli.messages import say, show
from ssdmm.cli.options import refuse
from ssdmm.data.tables import check_writable
from ssdmm.errors import InputError, listing
from ssdmm.files import atomic
from ssdmm.progress import progress_bar

if TYPE_CHECKING:
    from ssdmm.data.observations import Observations


def check_output(out: Path, data: "Observations", *inputs: Path | None) -> None:
    """Refuse, before any long work, a file that cannot be written or that is one of the inputs."""
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give --out the name of a file.")
    if out.exists():
        if not out.is_file() or out.absolute().parent in (Path("/dev"), Path("/dev/fd")):
            raise InputError(f"{out} is a device or a pipe. Give --out the name of a file.")
        images = data.X if data.kind == "images" else ()
        masks = () if data.masks is None else filter(None, data.masks)
        for path in (data.source, *inputs, *images, *masks):
            if path and os.path.exists(path) and out.samefile(path):
                raise InputError(f"{out} is one of the inputs. Give --out another name.")
    out.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(out.parent, os.W_OK):
        raise InputError(f"Cannot write in {out.parent}. Give --out another folder.")


def check_table(out: Path, data: "Observations", *inputs: Path | None) -> None:
    """Check an output that is a table."""
    check_writable(out)
    check_output(out, data, *inputs)


def check_overlays(folder: Path | None, data: "Observations", model: Any) -> None:
    """Check the folder for ``--overlays``, and that the model has masks to draw."""
    if texture_of(model) is None:
        refuse("A network sees the whole image", overlays=folder)
    check_picture_folder(folder, data)


def check_picture_folder(folder: Path | None, data: "Observations") -> None:
    """Refuse a folder whose pictures would be read as data the next time."""
    if folder is None:
        return
    if data.source.is_dir() and folder.resolve().is_relative_to(data.source.resolve()):
        raise InputError(
            f"{folder} is inside {data.source}. Keep the pictures apart from the data."
        )
    folder.mkdir(parents=True, exist_ok=True)


def counted(labels: Iterable[object]) -> str:
    """Return a count of each class, such as "ill (3), well (5)"."""
    counts = Counter(str(label) or "unlabelled" for label in labels)
    return listing((f"{name} ({count})" for name, count in sorted(counts.items())), 20)


def report_images(data: "Observations", skipped: dict[int, str], flagged: dict[int, str]) -> None:
    """Name every skipped image and the first doubtful masks, and count both by class."""
    for at, reason in skipped.items():
        say(f"Skipped {data.names[at]}: {reason}.")
    for at, reason in list(flagged.items())[:5]:
        say(f"Doubtful lung mask in {data.names[at]}: {reason}.")
    totals = {"Skipped": skipped, "Doubtful masks, used all the same (see --overlays), in": flagged}
    for what, reasons in totals.items():
        if reasons:
            by_class = "" if data.y is None else f": {counted(data.y[list(reasons)])}"
            say(f"{what} {len(reasons)} of {len(data)} images{by_class}.")
    if 2 * len(flagged) > len(data):
        say("If these are not frontal chest X-rays, fit with --lungs none.")
    if len(skipped) == len(data):
        raise InputError(f"No image of {data.source} can be used.")


def write_overlays(data: "Observations", skipped: Container[int], model: Any, folder: Path) -> None:
    """Write each usable image with the outline of the region that is measured."""
    from joblib import Parallel
    from PIL import Image

    from ssdmm.plots import mask_overlay
    from ssdmm.tasks import delayed

    jobs = _pictures(data, skipped, folder, "lungs")
    texture = texture_of(model)
    drawn = Parallel(return_as="generator")(
        delayed(mask_overlay)(image, mask, texture) for _, image, mask in jobs
    )
    for (path, *_), (picture, _) in zip(progress_bar(jobs, "Drawing masks"), drawn, strict=True):
        with atomic(path) as scratch:
            Image.fromarray(picture).save(scratch, compress_level=1)
    show(f"Drew {len(jobs)} lung masks in {folder}.")


def write_occlusion(
    data: "Observations", skipped: Container[int], model: Any, folder: Path
) -> None:
    """Write a map of the regions that drive each usable image's prediction."""
    from ssdmm.estimators.occlusion import occlusion_map
    from ssdmm.plots import plot_occlusion

    jobs = _pictures(data, skipped, folder, "occlusion")
    rows = (at for at in range(len(data)) if at not in skipped)
    for at, (path, image, mask) in zip(rows, progress_bar(jobs, "Mapping regions"), strict=True):
        known = None if data.covariates is None else data.covariates.iloc[[at]]
        save_plot(plot_occlusion(occlusion_map(model, image, mask=mask, covariates=known)), path)
    show(f"Drew {len(jobs)} occlusion maps in {folder}.")


def save_plot(drawn: Any, path: Path) -> None:
    """Write a figure, or the figure of some axes, and close it."""
    import matplotlib.pyplot as plt

    with atomic(path) as scratch:
        drawn.figure.savefig(scratch, dpi=120)
    plt.close(drawn.figure)


def _pictures(
    data: "Observations", skipped: Container[int], folder: Path, kind: str
) -> list[tuple[Path, Path, Any]]:
    """Return each picture's path, image and mask. The paths mirror the images' own folders.

    Of images outside the data's folder, they keep only enough folders to tell them apart.
    """
    usable = [at for at in range(len(data)) if at not in skipped]
    images = [Path(os.path.abspath(data.X[at])) for at in usable]
    root = os.path.commonpath([image.parent for image in images]) if images else ""
    names = [image.relative_to(root) for image in images]
    home = data.source if data.source.is_dir() else data.source.parent
    if not Path(root).is_relative_to(os.path.abspath(home)):
        folders, depth = {name.parts[:-1] for name in names}, 1
        while len({steps[-depth:] for steps in folders}) < len(folders):
            depth += 1
        names = [Path(*name.parts[-depth - 1 :]) for name in names]
    masks = [None] * len(usable) if data.masks is None else data.masks[usable]
    return [
        (folder / f"{name}.{kind}.png", image, mask)
        for name, image, mask in zip(names, images, masks, strict=True)
    ]
