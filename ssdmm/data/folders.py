"""Finding image files: in folders, and from the paths that manifests give."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from ssdmm.errors import InputError, listing

IMAGE_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".pgm", ".jp2"),
    *(".dcm", ".dicom", ".dic", ".ima"),
}
MASK_FOLDERS = {"mask", "masks"}
_VOLUME_SUFFIX = re.compile(r"\.(nii(\.gz)?|(seg\.)?nrrd)$", re.IGNORECASE)
_SYSTEM = {
    *("__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"),
    *("thumbs.db", "desktop.ini", "icon\r", "dicomdir", "readme", "license", "licence", "version"),
}


def may_be_image(path: Path) -> bool:
    """Judge by the name; DICOM files often have no suffix, or the last number of a UID."""
    suffix = path.suffix.lower()
    return suffix in IMAGE_SUFFIXES or not suffix or suffix[1:].isdecimal()


def list_files(folder: Path) -> list[Path]:
    """Return the files at any depth, in a fixed order, without hidden and system files."""

    def visible(name: str) -> bool:
        return not name.startswith((".", "~$")) and name.casefold() not in _SYSTEM

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}.")

    found = []
    for root, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(root)
        above = {path.resolve() for path in (here, *here.parents)}
        folders[:] = [n for n in folders if visible(n) and (here / n).resolve() not in above]
        found += [here / name for name in files if visible(name)]
    return sorted(found)


def locate(entries: Iterable[str], folder: Path) -> list[Path]:
    """Return the file for each path in a manifest, as written on any system.

    Slashes may run either way, and letter case need not match. An absolute path from another
    machine is looked for by its longest ending that exists under ``folder``. A file that is not
    found keeps its path, to be reported when it is read.
    """

    @cache
    def contents(parent: Path) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in os.listdir(parent) if os.path.isdir(parent) else ():
            names[_caseless(name)].append(name)
        return names

    def follow(steps: list[str]) -> Path | None:
        path = folder
        for step in steps:
            if not os.path.exists(path / step):
                matches = contents(path).get(_caseless(step), [])
                if len(matches) != 1:
                    return None
                step = matches[0]
            path /= step
        return path

    def find(entry: str) -> Path:
        if os.path.exists(folder / entry):
            return folder / entry
        steps = [step for step in re.split(r"[\\/]", entry) if step]
        absolute = re.match(r"[A-Za-z]:|[\\/]", entry)
        endings = (steps[start:] for start in range(len(steps) if absolute else 1))
        return next(filter(None, map(follow, endings)), folder / entry.replace("\\", "/"))

    sources: dict[Path, str] = {}
    paths = []
    for entry in entries:
        path = find(entry)
        other = sources.setdefault(path, entry)
        if _caseless(other).replace("\\", "/") != _caseless(entry).replace("\\", "/"):
            raise InputError(
                f"'{other}' and '{entry}' both lead to {path}. Write paths relative to {folder}."
            )
        paths.append(path)
    return paths


def match_masks(images: Iterable[Path], source: Path, folder: Path) -> list[Path]:
    """Return each image's mask: the file in ``folder`` with its name, or its name plus _mask."""
    if not folder.is_dir():
        raise InputError(f"There is no folder of masks at {folder}.")
    by_name = defaultdict(list)
    for mask in list_files(folder):
        stem, is_volume = _VOLUME_SUFFIX.subn("", mask.name)
        if is_volume or may_be_image(mask):
            by_name[_caseless(stem if is_volume else mask.stem).removesuffix("_mask")].append(mask)
    images = list(images)
    masks, lacking = [], []
    for image in images:
        found = by_name[_caseless(image.stem)]
        if len(found) > 1:
            found = [m for m in found if m.parent.name == image.parent.name]
        masks += found
        if len(found) != 1:
            lacking.append(image.name)
    if lacking:
        raise InputError(
            f"{folder} needs exactly one mask named like each image of {source}, and has none or "
            f"several for {listing(lacking)}. A manifest's 'mask' column can pair any names."
        )
    owners: dict[Path, Path] = {}
    for image, mask in zip(images, masks, strict=True):
        if owners.setdefault(mask, image) != image:
            raise InputError(
                f"{mask} could be the mask of {owners[mask]} or of {image}. Give the masks the "
                "same subfolders as the images, or pair them in a manifest's 'mask' column."
            )
    return masks


def _caseless(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
