"""Texture features for many images: in parallel, cached, and past any bad files."""

import warnings
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import Parallel
from sklearn.base import BaseEstimator, TransformerMixin
from threadpoolctl import ThreadpoolController

from ssdmm.errors import InputError, listing
from ssdmm.features import unet
from ssdmm.features.acquisition import reacquired
from ssdmm.features.cache import Arrays, cached, content_key
from ssdmm.features.lungs import Lungs, MaskWarning, find_lungs
from ssdmm.features.masks import mask_problem, split_sides, whole_image
from ssdmm.features.own_masks import Label, check_label, check_upright, read_mask
from ssdmm.features.readers import REVISION, read_film
from ssdmm.features.sources import Picture, Source, Unusable, as_sources, name_of
from ssdmm.features.texture import glcm_features, named_set
from ssdmm.features.views import other_view
from ssdmm.features.volumes import is_volume
from ssdmm.progress import progress_bar
from ssdmm.tasks import delayed

LUNG_MODES = ("learned", "threshold", "none", "outside")
_BATCH = 16
_CHANGED, _CHANGES = 120, 2  # images, and copies of each; twice as many steadied no more labels

type _Row = tuple[np.ndarray | None, str, str]  # values, any problem, and any other view


@dataclass
class Extraction:
    """Features of the usable images, indexed by position, and what went wrong with others.

    ``skipped`` gives the reason for each position with no row. ``flagged`` does the same for rows
    that were measured inside an implausible mask, and ``other_views`` for those that are not
    frontal chest X-rays; it is None where the lung model did not look.
    """

    table: pd.DataFrame
    skipped: dict[int, str]
    flagged: dict[int, str]
    other_views: dict[int, str] | None = None

    def complete(self, images: Sequence[Source]) -> pd.DataFrame:
        """Return the table, raising for any skipped image and warning of flagged ones."""
        if self.skipped:
            raise InputError(f"Some images cannot be used: {describe(self.skipped, images)}.")
        self.warn(images)
        return self.table

    def without(self, reasons: dict[int, str]) -> "Extraction":
        """Return the extraction with some more images skipped."""
        if not reasons:
            return self
        flagged = {at: problem for at, problem in self.flagged.items() if at not in reasons}
        skipped = dict(sorted((self.skipped | reasons).items()))
        return Extraction(self.table.drop(index=list(reasons)), skipped, flagged, {})

    def warn(self, images: Sequence[Source]) -> None:
        """Warn of implausible masks."""
        if self.flagged:
            message = f"Implausible lung masks: {describe(self.flagged, images)}."
            warnings.warn(message, MaskWarning, stacklevel=3)


def describe(reasons: dict[int, str], images: Sequence[Source]) -> str:
    """Name the first few images with their reasons."""
    return listing(f"{name_of(images[at], at)} ({reason})" for at, reason in reasons.items())


class TextureFeatures(TransformerMixin, BaseEstimator):
    """Turn paths or arrays into texture features of the lungs. There is nothing to fit.

    Parameters
    ----------
    feature_set : "default", "paper", "structure", or "all" for the first and the last
    lungs : "learned", "threshold", "none" or "outside"
        How to find the lungs of an image that has no mask of its own. ``"none"`` measures the
        whole image, for CT and other textures. ``"outside"`` measures all but the lungs, to check
        whether a data set can be classified without them.
    n_jobs : int, optional
        Worker processes, as in joblib: -1 uses every core, and the default is one, or what
        ``joblib.parallel_config`` sets.
    progress : bool
    cache : bool
        Keep each image's features under ``SSDMM_CACHE``, keyed by its content and the settings.
    mask_label : int or list of int, optional
        The labels that are the lungs, in masks of your own that outline other things too.
    """

    def __init__(
        self,
        feature_set: str = "default",
        lungs: str = "learned",
        n_jobs: int | None = None,
        progress: bool = True,
        cache: bool = True,
        mask_label: Label = None,
    ) -> None:
        self.feature_set = feature_set
        self.lungs = lungs
        self.n_jobs = n_jobs
        self.progress = progress
        self.cache = cache
        self.mask_label = mask_label

    def fit(self, images: Iterable[Source], y: Any = None) -> Self:
        """Check the settings."""
        self.settings()
        return self

    def transform(self, images: Iterable[Source], masks: Iterable | None = None) -> np.ndarray:
        """Return one row an image; an unusable image raises ``InputError``."""
        images = as_sources(images)
        return self.extract(images, masks).complete(images).to_numpy()

    def extract(self, images: Iterable[Source], masks: Iterable | None = None) -> Extraction:
        """Measure every usable image. A mask that is given replaces the segmentation."""
        images = as_sources(images)
        masks = [None] * len(images) if masks is None else as_sources(masks)
        if len(masks) != len(images):
            raise InputError(f"There are {len(images)} images but {len(masks)} masks.")
        names = self.get_feature_names_out()
        batches = [slice(start, start + _BATCH) for start in range(0, len(images), _BATCH)]
        # Starting a worker costs as much as measuring a few batches.
        jobs = self.n_jobs if len(batches) > 2 else 1
        work = (delayed(self._batch)(images[rows], masks[rows]) for rows in batches)
        results = chain.from_iterable(Parallel(jobs, return_as="generator")(work))
        values = np.empty((len(images), len(names)), np.float32)
        skipped, flagged, views = {}, {}, {}
        bar = progress_bar(results, "Measuring texture", total=len(images), show=self.progress)
        for at, (row, problem, view) in enumerate(bar):
            if row is None:
                skipped[at] = problem
                continue
            values[at] = row
            if problem:
                flagged[at] = problem
            if view:
                views[at] = view
        table = pd.DataFrame(values, columns=names, copy=False)
        table = table.drop(index=list(skipped)) if skipped else table
        return Extraction(table, skipped, flagged, views if self.lungs == "learned" else None)

    def nuisance(self, images: list, masks: list | None, table: pd.DataFrame) -> np.ndarray:
        """Return how rows of ``table`` change when their images are acquired differently."""
        # Choosing by content lets overlapping training sets share the cache, in any order.
        seeds = {
            at: zlib.crc32(row.tobytes())
            for at, row in zip(table.index, table.to_numpy(), strict=True)
        }
        rows, copies, own = [], [], []
        for at in sorted(seeds, key=seeds.__getitem__)[:_CHANGED]:
            film, mask = read_film(images[at]), None if masks is None else masks[at]
            if mask is None or film.aspect == 1:  # The copy could not say how its mask is scaled.
                # A mask of the user's own would not turn with its image.
                copies += reacquired(film.pixels, _CHANGES, seeds[at], turn=mask is None)
                rows += [at] * _CHANGES
                own += [mask] * _CHANGES
        changed = self.extract(copies, own).table
        return changed.to_numpy() - table.loc[np.array(rows, int)[changed.index]].to_numpy()

    def region(self, film: Picture, mask: Source | None = None) -> Lungs:
        """Return the part of a film from ``read_film`` that is measured, and any doubt."""
        image = film.pixels
        if mask is not None:
            own = read_mask(mask, image.shape, self.mask_label, aspect=film.aspect)
            if self.lungs != "none" and is_volume(mask):
                check_upright(own, find_lungs(image, "learned").mask)
            found = Lungs(own, "" if self.lungs == "none" else mask_problem(own))
        elif self.lungs == "none":
            return Lungs(whole_image(image.shape), "")
        else:
            found = find_lungs(image, "learned" if self.lungs == "outside" else self.lungs)
        if self.lungs == "outside" and found.mask.any() and not found.mask.all():
            return found._replace(mask=split_sides(found.mask == 0))
        return found

    def settings(self) -> dict[str, Any]:
        """Return everything that decides the values, to record beside them."""
        if self.lungs not in LUNG_MODES:
            raise InputError(f"lungs must be one of {list(LUNG_MODES)}, not {self.lungs!r}.")
        check_label(self.mask_label)
        revision = named_set(self.feature_set).revision
        settings = {"feature_set": self.feature_set, "revision": revision, "lungs": self.lungs}
        if self.lungs in ("learned", "outside"):
            settings["lung_model"] = _lung_model()
        return settings

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns."""
        return np.array(named_set(self.settings()["feature_set"]).names, dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = tags.input_tags.string = True
        return tags

    def _batch(self, images: list, masks: list) -> list[_Row]:
        # The lung model's small products gain nothing from threads, which could change rounding.
        with _thread_pools().limit(limits=1):
            return [self._row(image, mask) for image, mask in zip(images, masks, strict=True)]

    def _row(self, image: Source, mask: Source | None) -> _Row:
        try:
            settings = self.settings(), REVISION, check_label(self.mask_label)
            key = content_key(settings, image, mask) if self.cache else ""
        except OSError:
            key = ""  # The readers will say which file cannot be opened.
        try:
            measure = partial(self._measure, image, mask)
            result = cached("texture", key, measure) if key else measure()
        except Unusable as error:
            return None, error.reason, ""
        return result["values"], str(result["problem"]), str(result["view"])

    def _measure(self, source: Source, mask: Source | None) -> Arrays:
        film = read_film(source)
        found = self.region(film, mask)
        region, problem, turns, _ = found
        if not region.any():
            raise Unusable("no lungs were found; for images of anything else, set lungs to 'none'")
        values = glcm_features(
            np.rot90(film.pixels, turns), np.rot90(region, turns), self.feature_set
        )
        view = other_view(film, found if mask is None else None) if self.lungs == "learned" else ""
        measured = {"values": list(values.values()), "problem": problem, "view": view}
        return {name: np.array(value) for name, value in measured.items()}


@cache
def _lung_model() -> str:
    return content_key("lungs", *unet.shipped_weights().values())[:12]


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
