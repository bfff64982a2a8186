"""The observed shifted-scaled Dirichlet mixture in a PyMC model, with zeros and missing parts."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ssdmm.models.distribution import ShiftedScaledDirichlet, log_density
from ssdmm.models.families.base import Family


def observe(family: Family, parameters: dict[str, Any], shares: np.ndarray, dims: Any) -> None:
    """Declare ``y``; in ``shares`` a missing part is NaN, and the other parts sum to one."""
    weights, alpha, lam, a = (parameters[name] for name in ("weights", "alpha", "lam", "a"))
    known = ~np.isnan(shares)
    if known.all() and not family.zero_parts:
        components = ShiftedScaledDirichlet.dist(alpha, lam, a)
        pm.Mixture("y", weights, components, observed=shares, dims=dims)
        return

    presence = pt.ones(alpha.type.shape)
    if family.zero_parts:
        presence = presence[:, family.zero_parts].set(parameters["presence"])

    def logp(value: Any, known: Any, w: Any, alpha: Any, lam: Any, a: Any, presence: Any) -> Any:
        value, known = value[..., None, :], known[..., None, :]
        chances = pt.where(value > 0, presence, pt.where(known, 1 - presence, 1.0))
        pattern = pt.log(chances).sum(-1)
        if len(family.zero_parts) == family.columns:
            pattern -= pt.log1mexp(pt.log1p(-presence).sum(-1))
        return pt.logsumexp(pt.log(w) + pattern + log_density(value, alpha, lam, a, value > 0), -1)

    def random(known: Any, w: Any, alpha: Any, lam: Any, a: Any, presence: Any, **draw: Any) -> Any:
        rng, count, by_part = draw["rng"], int(np.prod(draw["size"])), (-1, family.columns)
        z = rng.choice(w.size, count, p=w.ravel())
        chance = presence.reshape(by_part)[z][:, family.zero_parts]
        linked = {
            "alpha": np.log(alpha.reshape(by_part)[z]),
            "lam": np.log(lam.reshape(by_part)[z]),
            "a": np.log(a.ravel()[z]),
            "presence": np.log(chance) - np.log1p(-chance),
        }
        rows = np.exp(family.draw(linked, rng)).reshape(*draw["size"], -1) * known
        return rows / np.maximum(rows.sum(-1, keepdims=True), np.finfo(float).tiny)

    # PyMC would impute a NaN, so a missing part is observed as 0 and marked in ``known``.
    pm.CustomDist(
        "y",
        *(known, weights, alpha, lam, a, presence),
        logp=logp,
        random=random,
        signature="(d),(k),(k,d),(k,d),(k),(k,d)->(d)",
        observed=np.nan_to_num(shares),
        dims=dims,
    )
