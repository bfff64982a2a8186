"""Tables of what a posterior says in the user's columns: typical rows, and effects."""

import numpy as np
import pandas as pd
from scipy import special

from ssdmm.errors import InputError
from ssdmm.estimators.census import Census
from ssdmm.estimators.density import Density
from ssdmm.inference.posterior import Posterior
from ssdmm.models.priors import Linked
from ssdmm.models.sample import Sample

_DRAWS = 2000  # The ends of a 90% interval are then good to a twentieth of an SD.
# A part counts as seen in a component that holds at least this many of the rows that have it.
_SEEN = 0.5


def profiles(
    density: Density, census: Census, columns: list[str], at: Sample, ends: list[float]
) -> pd.DataFrame:
    """Each component's typical row at the covariates of each row of ``at``, by part."""
    posterior, frames = density.posterior.thinned(_DRAWS), []
    model, flat, draw = posterior.model, posterior.flat, np.arange(len(posterior))
    for k in range(model.components):
        presence, typical = np.ones((len(draw), model.family.columns)), _typical(posterior, k)
        if model.presence.parts:
            presence[:, list(model.presence.parts)] = special.expit(flat["presence"][:, k])
        unseen, unmeasured = census.present[k] < _SEEN, census.measured[k] < _SEEN
        if (~unseen).sum() == 0:  # An empty component has only its prior to show.
            unseen = unmeasured = np.zeros_like(unseen)
        if gaps := unseen.any() or model.presence.parts:
            typical = (
                typical
                + np.log(presence)
                + np.where(unmeasured, np.nan, np.where(unseen, -np.inf, 0))
            )
        for row in range(len(at)):
            own = at[np.full(len(draw), row)]
            offsets = model.offsets(flat, draw, np.full(len(draw), k), own)
            table = _summary(
                density.reading.embedding.inverse(model.shift(typical, offsets)), ends, "mean"
            )
            if gaps:
                table["presence"] = np.where(unmeasured, np.nan, presence.mean(0))
            if census.detected is not None:
                table["detected"] = census.detected[k] / np.maximum(census.measured[k], _SEEN)
            weight = np.exp(model.log_weights(flat, draw, own)[:, k]).mean()
            frames.append(
                pd.DataFrame(
                    {"row": row, "component": k, "part": columns, **table, "weight": weight}
                )
            )
    table = pd.concat(frames, ignore_index=True)
    return table.fillna({"presence": 1.0}) if "presence" in table and not census.missing else table


def levels(density: Density, census: Census, composition: bool) -> tuple[np.ndarray, np.ndarray]:
    """Draws of the components' weights, and of their central log shares or features by column."""
    posterior, embedding = density.posterior.thinned(_DRAWS), density.reading.embedding
    model, flat = posterior.model, posterior.flat
    values = model.family.level(model.family.by_component(flat)).copy()
    if model.presence.parts:
        values[..., list(model.presence.parts)] += special.log_expit(flat["presence"])
    inverse = embedding.inverse_logs if composition else embedding.inverse
    rows = inverse(values.reshape(-1, values.shape[-1])).reshape(*values.shape[:2], -1)
    return np.exp(flat["weights"]), np.where(census.measured < _SEEN, np.nan, rows)


def location_effects(
    density: Density, columns: list[str], composition: bool, groups: bool, ends: list[float]
) -> pd.DataFrame:
    """What one unit of each term does to each component's typical row."""
    posterior, frames = density.posterior.thinned(_DRAWS), []
    model, inverse = posterior.model, density.reading.embedding.inverse

    def in_columns(values: np.ndarray) -> np.ndarray:
        if not composition:
            return inverse(values)
        logs = density.reading.embedding.inverse_logs(values)
        return logs - logs.mean(1, keepdims=True)

    for k in range(model.components):
        typical = _typical(posterior, k)
        base = in_columns(typical)
        for term, effect in _effects(posterior, "location", groups, k).items():
            # A map that is not linear is taken at its slope near the typical row.
            step = 1e-4 / (np.abs(effect).max() + 1e-300)
            change = (in_columns(model.shift(typical, step * effect)) - base) / step
            table = _summary(change, ends, "estimate")
            frames.append(pd.DataFrame({"component": k, "term": term, "part": columns, **table}))
    return _joined(frames, "location")


def membership_effects(density: Density, groups: bool, ends: list[float]) -> pd.DataFrame:
    """What one unit of each term does to the centred log-ratios of the weights."""
    posterior, frames = density.posterior.thinned(_DRAWS), []
    labels = np.arange(posterior.model.components)
    for term, effect in _effects(posterior, "membership", groups, 0).items():
        table = _summary(effect - effect.mean(1, keepdims=True), ends, "estimate")
        frames.append(
            pd.DataFrame({"component": labels, "term": term, "part": "(weight)", **table})
        )
    return _joined(frames, "membership").sort_values("component", kind="stable", ignore_index=True)


def _effects(posterior: Posterior, of: str, groups: bool, k: int) -> Linked:
    """Draws of each term's effect on component ``k``, shared and its own together."""
    found: Linked = {}
    parts = [part for part in posterior.model.regressions if part.name.startswith(of)]
    for part in parts:
        for j, term in enumerate(part.terms):
            slopes = posterior.flat[part.name]
            found[term] = found.get(term, 0.0) + (
                slopes[:, k, j] if slopes.ndim == 4 else slopes[:, j]
            )
    for part in parts if groups or not found else ():
        for j, level in enumerate(part.coords([]).get(f"{part.name}_level", ())):
            found[level] = posterior.flat[f"{part.name}_group"][:, j]
    return found


def _typical(posterior: Posterior, k: int) -> np.ndarray:
    family = posterior.model.family
    return family.typical(
        {name: a[:, k] for name, a in family.by_component(posterior.flat).items()}
    )


def _summary(draws: np.ndarray, ends: list[float], centre: str) -> dict[str, np.ndarray]:
    lower, upper = np.quantile(draws, ends, axis=0)
    return {centre: draws.mean(0), "lower": lower, "upper": upper}


def _joined(frames: list[pd.DataFrame], of: str) -> pd.DataFrame:
    if not frames:
        raise InputError(f"This model has no effects on its {of}. Fit it with {of}='depth', say.")
    return pd.concat(frames, ignore_index=True)
