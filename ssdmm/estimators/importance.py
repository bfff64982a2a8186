"""Which parts differ between groups, from posterior draws of each group's typical row.

Shares are relative: when one part rises, all the others fall. So each group gets a common shift,
chosen so that as many parts as possible do not differ, and differences are relative to those.

Each part's draws are summed up as normal estimates, and the parts together teach a prior under
which a part differs by nothing or by one of a ladder of sizes (Stephens, "False discovery rates:
a new deal"). The probability that a part differs follows, allowing for how many were looked at.
"""

import numpy as np
import pandas as pd
from scipy import linalg, special

_SIZES, _STEPS = 8, 60
# Before the data, a part is taken to be the same as if so many such parts had been seen.
_LEAN = 2.0


def importance(
    draws: np.ndarray, composition: bool, groups: list, parts: list[str], ends: list[float]
) -> pd.DataFrame:
    """From draws ``(draw, group, part)`` of log shares, or of features; NaN is not measured."""
    basis, known = linalg.helmert(len(groups)), ~np.isnan(draws).any((0, 1))
    contrasts = np.einsum("cg,sgd->dsc", basis, draws[..., known])
    if composition:
        contrasts = contrasts - _reference(contrasts)
    mean, noise = _normal(contrasts)
    shift, chances = _fit(mean, noise, composition)
    differences = (contrasts - shift) @ basis
    # Each part's size is the gap between the two groups that lie furthest apart in it.
    average, each = differences.mean(1), np.arange(known.sum())
    high, low = average.argmax(1), average.argmin(1)
    gaps = differences[each, :, high] - differences[each, :, low]
    lower, upper = np.quantile(gaps, ends, axis=1)
    columns = {
        "probability": 1 - chances[:, 0],
        "size": gaps.mean(1),
        "lower": lower,
        "upper": upper,
    }
    named = {"highest": np.array(groups, object)[high], "lowest": np.array(groups, object)[low]}
    table = pd.DataFrame(columns | named, np.array(parts, object)[known]).reindex(parts)
    table.attrs["relative_to"] = "the parts that do not differ" if composition else "nothing"
    return table.rename_axis("part")


def _reference(contrasts: np.ndarray) -> np.ndarray:
    """Draw by draw, the shift that the parts share, each weighted by its own precision."""
    wobble = contrasts - contrasts.mean(1, keepdims=True)
    shared = np.median(wobble, 0)
    for _ in range(3):
        weights = 1 / ((wobble - shared).var(1, keepdims=True) + 1e-12)
        weights = np.minimum(weights, np.quantile(weights, 0.75, axis=0))  # No part decides it.
        shared = (weights * wobble).sum(0) / weights.sum(0)
    return shared + np.median(contrasts.mean(1), 0)


def _normal(contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = contrasts.mean(1)
    wobble = contrasts - mean[:, None]
    return mean, wobble.mT @ wobble / wobble.shape[1] + 1e-12 * np.eye(mean.shape[1])


def _fit(mean: np.ndarray, noise: np.ndarray, shifts: bool) -> tuple[np.ndarray, np.ndarray]:
    """By EM, the common shift and each part's chance of each size, of which the first is none."""
    error = np.sqrt(np.trace(noise, axis1=1, axis2=2) / mean.shape[1])
    # A size under twice the usual error cannot be told from none, and would only blur the answer.
    least = 2 * np.median(error)
    sizes = np.append(0, np.geomspace(least, max(2 * np.abs(mean).max(), 2 * least), _SIZES))
    covariance = noise[:, None] + sizes[:, None, None] ** 2 * np.eye(mean.shape[1])
    precision, log_det = np.linalg.inv(covariance), np.linalg.slogdet(covariance)[1]
    shift, prior = np.zeros(mean.shape[1]), np.append(_SIZES, np.ones(_SIZES))
    for _ in range(_STEPS):
        squares = np.einsum("di,dsij,dj->ds", mean - shift, precision, mean - shift)
        chances = special.softmax(np.log(prior) - (squares + log_det) / 2, axis=1)
        prior = chances.sum(0) + np.append(_LEAN, np.full(_SIZES, 1 / _SIZES))
        if shifts:
            weights = np.einsum("ds,dsij->dij", chances, precision)
            shift = np.linalg.solve(weights.sum(0), np.einsum("dij,dj->i", weights, mean))
    return shift, chances
