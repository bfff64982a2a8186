"""The PyMC model of a target."""

from collections.abc import Sequence

import pymc as pm
import pytensor.tensor as pt

from ssdmm.models.priors import WEIGHTS
from ssdmm.models.target import Target

_KEYWORDS = {
    "Gamma": ("alpha", "beta"),
    "Dirichlet": ("a",),
    "Beta": ("alpha", "beta"),
    "Normal": ("mu", "sigma"),
}


def declare(target: Target, parts: Sequence[str] | None = None) -> pm.Model:
    """The priors and the observed mixture ``y``, with the allocations summed out."""
    family = target.family
    coords = family.coords(target.components, parts) | {"row": range(len(target.values))}
    with pm.Model(coords=coords) as model:
        parameters = {}
        for name, variable in {"weights": WEIGHTS, **family.variables}.items():
            if name == "weights" and target.components == 1:
                parameters[name] = pm.Deterministic(name, pt.ones(1), dims=variable.dims)
                continue
            arguments = dict(zip(_KEYWORDS[variable.law], target.priors[name], strict=True))
            shape = variable.shape(target.components)
            law = getattr(pm, variable.law)
            parameters[name] = law(name, **arguments, shape=shape, dims=variable.dims)
        family.observe(parameters, target.values, ("row", "part"))
    return model
