"""The PyMC model: the definition that the kernels are held to."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.ops import wrap_py

from ssdmm.models.counts import observe
from ssdmm.models.embedding import Embedding
from ssdmm.models.model import Model
from ssdmm.models.sample import Sample


def declare(
    model: Model,
    sample: Sample,
    embedding: Embedding,
    coords: dict[str, list],
    dims: tuple[str, ...] = ("row", "part"),
) -> pm.Model:
    """Each part's priors, and the rows ``y`` as the user knows them, with allocations summed out."""
    rows = embedding.rows(sample)
    with pm.Model(coords=coords) as declared:
        found = {n: v for part in model.used for n, v in part.declare(model.priors).items()}
        whole = np.isfinite(sample.values).all() and sample.known is None
        plain = whole and embedding.is_closure and not model.regressions
        if plain and (components := model.family.distribution(found)) is not None:
            # PyMC's own mixture is what GibbsStep, and users, recognise.
            y = pm.Mixture("y", found["weights"], components, observed=rows, dims=dims)
        else:
            y = _observe(model, sample, embedding, found, rows, dims)
        if sample.weight is not None:
            pm.Potential("repeats", (sample.weight - 1) @ pm.logp(y, declared.rvs_to_values[y]))
    return declared


def log_likelihood(model: Model, parameters: dict[str, Any], values: Any, sample: Sample) -> Any:
    """Each row's log density in the family's space, less its ``log_measure``."""
    present, log_weights = np.isfinite(sample.values), pt.log(parameters["weights"])
    below = sample.below
    shifted = values = pt.where(present, values, np.where(below, sample.bounds, 0.0))[:, None]
    if sample.counts is not None:  # The values are the counts, which no offset moves.
        shifted = pt.zeros_like(values)
    for part in model.regressions:
        predictor = part.predict(parameters, sample.terms[part.name])
        if part.name == "membership":
            log_weights = pt.special.log_softmax(log_weights + predictor, axis=-1)
        else:
            shifted -= predictor[:, None] if predictor.ndim == 2 else predictor.swapaxes(0, 1)
    seen = shifted if sample.counts is None else (values, shifted)
    joint = log_weights + model.family.log_density(parameters, seen, present)
    if sample.censored:
        joint += model.family.log_below(parameters, shifted, present, below)
    if model.presence.parts:
        joint += model.presence.log_chance(parameters["presence"], sample.bounds)
    if (barred := model.barred(sample)) is not None:
        joint = pt.where(barred, -1e30, joint)
    return pt.logsumexp(joint, axis=-1)


def _observe(
    model: Model,
    sample: Sample,
    embedding: Embedding,
    found: dict[str, Any],
    rows: np.ndarray,
    dims: tuple[str, ...],
) -> Any:
    layout, invertible = model.layout, embedding.invertible

    @wrap_py([pt.dmatrix], [pt.dmatrix, pt.dvector])
    def mapped(value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, jacobian = invertible.forward(value)
        return values, jacobian + model.family.log_measure(values)

    def logp(value: Any, _width: Any, *given: Any) -> Any:
        shaped = {n: v.reshape(layout[n].shape) for n, v in zip(layout, given, strict=True)}
        if sample.counts is not None:
            return log_likelihood(model, shaped, pt.specify_shape(value, rows.shape), sample)
        values, constant = mapped(pt.specify_shape(value, rows.shape).astype("float64"))
        return log_likelihood(model, shaped, values, sample) + constant

    def random(_width: Any, *given: np.ndarray, rng: np.random.Generator, size: Any) -> np.ndarray:
        pairs = zip(layout.items(), given, strict=True)
        linked = {n: law.link(v.reshape(1, *law.shape)) for (n, law), v in pairs}
        values = model.simulate(linked, np.zeros(len(sample), int), sample, rng)[0]
        values = model.shift(values, np.where(np.isnan(sample.values), np.nan, 0))
        return embedding.rows(observe(sample, values, rng))

    # PyTensor must find the width of a row among the parameters, so the first only states that.
    axes = ",".join(f"({','.join(law.dims)})" for law in layout.values())
    # As a constant, the rows keep their blanks; PyMC would impute the NaN of an array.
    return pm.CustomDist(
        "y",
        np.zeros(rows.shape[1]),
        *(found[name] for name in layout),
        logp=logp,
        random=random,
        signature=f"(observed),{axes}->(observed)",
        support_point=lambda rv, *_: pt.zeros_like(rv),
        observed=pt.constant(rows),
        dims=dims,
    )
