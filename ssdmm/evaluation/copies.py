"""Families of duplicates and near-copies, which must never be divided between folds."""

import tempfile
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import joblib
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from ssdmm import features
from ssdmm.data.observations import Observations
from ssdmm.errors import InputError
from ssdmm.evaluation import matching
from ssdmm.evaluation.provenance import fingerprint
from ssdmm.evaluation.splits import group_codes
from ssdmm.features.cache import cached
from ssdmm.progress import progress_bar
from ssdmm.tasks import delayed

MOST_IMAGES = 200_000
_MOST_NEAR_ROWS = 30
_BATCH = 32


def find_families(
    data: Observations, compositional: bool = True, progress: bool = True
) -> np.ndarray:
    """Return groups for splitting: the data's own patients, joined wherever they share a copy."""
    return join(find_copies(data, compositional, progress), data.groups)


def find_copies(
    data: Observations, compositional: bool = True, progress: bool = True
) -> np.ndarray:
    """Return a number for each row or image, shared with its duplicates and near-copies.

    ``compositional`` says that a table's rows are the same whatever their totals.
    """
    if data.kind == "table":
        return _row_copies(np.asarray(data.X, float), data.y, compositional)
    if len(data) > MOST_IMAGES:
        raise InputError(
            f"Copies are sought among at most {MOST_IMAGES} images, not {len(data)}. "
            "Name the patients in a manifest, and pass --ignore-copies."
        )
    settings = (version("ssdmm"), matching.AGREEMENT, np.asarray(data.y).tolist())
    key = joblib.hash((fingerprint(data.X), settings))
    return cached("copies", key, lambda: {"of": _image_copies(data.X, data.y, progress)})["of"]


def join(first: np.ndarray, second: np.ndarray | None) -> np.ndarray:
    """Return the finest grouping that divides no group of either."""
    rows = np.arange(len(first))
    leaders = [
        np.unique(codes, return_index=True)[1][codes]
        for codes in (group_codes(groups, len(rows)) for groups in (first, second))
    ]
    return _connected(np.tile(rows, 2), np.concatenate(leaders), len(rows))


def _connected(start: np.ndarray, end: np.ndarray, count: int) -> np.ndarray:
    links = sparse.coo_array((np.ones(len(start)), (start, end)), shape=(count, count))
    return sparse.csgraph.connected_components(links, directed=False)[1]


def _most_of_a_class(families: np.ndarray, y: np.ndarray | None) -> np.ndarray:
    """Mark the families, bigger than a pair, that hold over half of a class."""
    rows = pd.DataFrame({"family": families, "label": 0 if y is None else y})
    together = rows.groupby(["family", "label"]).transform("size")
    large = (together > 2) & (2 * together > rows.groupby("label").transform("size"))
    return np.isin(families, families[large])


def _image_copies(images: Sequence, y: np.ndarray | None, progress: bool) -> np.ndarray:
    batches = [list(images[start : start + _BATCH]) for start in range(0, len(images), _BATCH)]
    pool = joblib.Parallel(1 if len(batches) < 16 else None, return_as="generator")
    described = pool(delayed(_describe)(batch) for batch in batches)
    points: list = []
    digests = []
    with tempfile.TemporaryFile() as file:
        pictures = np.memmap(file, np.uint8, "w+", shape=(len(images), *[matching.SIDE] * 2))
        for batch in progress_bar(described, "Seeking copies", total=len(batches), show=progress):
            for digest, picture, found in batch:
                pictures[len(points)] = picture
                digests.append(digest or str(len(points)))
                points.append(found)
        # Many exact duplicates would crowd each other's altered copies out of the search.
        distinct = np.unique(digests, return_index=True)[1]
        families = np.arange(len(images))
        families[distinct] = matching.link_copies(pictures, points, np.sort(distinct))[distinct]
        families = join(families, np.array(digests))
        # A class drawn on one template resembles itself throughout, so it must agree more closely.
        if (alike := np.flatnonzero(_most_of_a_class(families, y))).size:
            closer = matching.link_copies(pictures, points, alike, matching.CLOSE_AGREEMENT)
            families[alike] = len(images) + closer[alike]
    return join(families, np.array(digests))


def _describe(images: list) -> list[tuple[str, np.ndarray, Any]]:
    """Return each image's digest, thumbnail and keypoints; an unreadable one matches nothing."""
    described = []
    for image in images:
        try:
            pixels = features.read_image(image)
            digest, picture = joblib.hash(pixels), matching.thumbnail(pixels)
        except InputError:
            digest, picture = "", np.zeros((matching.SIDE, matching.SIDE), np.uint8)
        described.append((digest, picture, matching.keypoints(picture)))
    return described


def _row_copies(values: np.ndarray, y: np.ndarray | None, compositional: bool) -> np.ndarray:
    if compositional:
        totals = np.nansum(values, axis=1, keepdims=True)
        values = np.sqrt(values / np.where(totals > 0, totals, 1))
    frame = pd.DataFrame(values)
    scaled = ((frame - frame.mean()) / frame.std().clip(lower=1e-12)).fillna(0).to_numpy()
    distinct, exact = np.unique(scaled.round(8) + 0.0, axis=0, return_inverse=True)
    near = _near_rows(distinct)[exact]
    # A small, tight class looks like a family too; it is one only where most rows have copies.
    doubtful = _most_of_a_class(near, y)
    copied = np.bincount(near)[near] > 1
    if 2 * copied[~doubtful].sum() <= (~doubtful).sum():
        near = np.where(doubtful, -1 - exact, near)
    return group_codes(near, len(values))


def _near_rows(rows: np.ndarray) -> np.ndarray:
    """Group rows that lie far closer to each other than chance would put them.

    Among independent rows in D dimensions, the k-th neighbour is under r times as far as the next
    with probability r ** (k D).
    """
    count, most = len(rows), min(_MOST_NEAR_ROWS, len(rows) // 6)
    if most < 1:
        return np.arange(count)
    distance, neighbour = NearestNeighbors(n_neighbors=most + 1).fit(rows).kneighbors()
    k = np.arange(1, most + 1)
    dimensions = np.clip(rows.shape[1] - 1, 1, 4)
    unlikely = np.minimum((0.05 / count) ** (1 / (k * dimensions)), 0.4)
    small = distance[:, :-1] < 0.3 * np.sqrt(2 * rows.var(axis=0).sum())
    gap = small & (distance[:, :-1] < unlikely * distance[:, 1:])
    linked = k <= (gap * k).max(axis=1, keepdims=True)
    if (sure := linked.any(axis=1)).mean() > 0.25:
        # So many copies show how far a copy strays, which finds those in crowded places too.
        reach = 1.5 * np.median((distance[:, :-1] * linked).max(axis=1)[sure])
        linked |= distance[:, :-1] < reach
    return _connected(np.nonzero(linked)[0], neighbour[:, :-1][linked], count)
