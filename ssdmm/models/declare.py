"""The PyMC model: the definition that the kernels are held to."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.compile.ops import wrap_py
from pytensor.graph.replace import vectorize_graph

from ssdmm.models.counts import observe
from ssdmm.models.embedding import Embedding
from ssdmm.models.model import Model
from ssdmm.models.priors import Linked
from ssdmm.models.sample import Sample


def declare(
    model: Model,
    sample: Sample,
    embedding: Embedding,
    coords: dict[str, list],
    dims: tuple[str, ...] = ("row", "part"),
    optimism: float = 0.0,
) -> pm.Model:
    """Each part's priors, and the rows ``y`` as the user knows them, with allocations summed out.

    A row's log density holds the map's Jacobian, less its ``optimism``, and counts by its weight.
    """
    rows = embedding.rows(sample)
    with pm.Model(coords=coords) as declared:
        found = _declare_priors(model)
        whole = np.isfinite(sample.values).all() and sample.known is None and sample.weight is None
        plain = whole and embedding.is_closure and not model.regressions
        if plain and (components := model.family.distribution(found)) is not None:
            # PyMC's own mixture is what GibbsStep, and users, recognise.
            pm.Mixture("y", found["weights"], components, observed=rows, dims=dims)
        else:
            _observe(model, sample, embedding, found, rows, dims, optimism)
    return declared


def _declare_priors(model: Model) -> dict[str, Any]:
    return {n: v for part in model.used for n, v in part.declare(model.priors).items()}


def log_priors(model: Model, coords: dict[str, list], draws: Linked) -> dict[str, np.ndarray]:
    """Each variable's and each potential's log prior, for draws on one leading axis."""
    with pm.Model(coords=coords) as declared:
        _declare_priors(model)
    plain = remove_value_transforms(declared)
    terms, batches = plain.free_RVs + plain.potentials, {}
    for value in plain.value_vars:
        law = model.layout[value.name]
        own = law.constrain(draws[value.name])
        if law.law in ("Gamma", "Dirichlet", "Beta", "Positive"):
            # A sparse weight can underflow, to where its prior's density is infinite.
            own = np.clip(own, np.finfo(float).tiny, 1 - 1e-16 if law.law == "Beta" else None)
        batches[value] = pt.constant(own)
    graphs = vectorize_graph(plain.logp(terms, sum=False), batches)
    # It runs once, on whole arrays, so compiling would take longer than it saves.
    arrays = pytensor.function([], graphs, mode="FAST_COMPILE")()
    return {term.name: array for term, array in zip(terms, arrays, strict=True)}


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


def replicate(
    model: Model,
    embedding: Embedding,
    linked: Linked,
    draw: np.ndarray,
    sample: Sample,
    rng: np.random.Generator,
) -> np.ndarray:
    """The sample's rows simulated anew, each from its own draw, with the same blanks."""
    values, blank = model.simulate(linked, draw, sample, rng)[0], np.isnan(sample.values)
    with np.errstate(invalid="ignore", divide="ignore"):  # All the other parts may be zero.
        values = model.shift(values, np.where(blank, np.nan, 0.0))
    return embedding.rows(observe(sample, values, rng))


def _observe(
    model: Model,
    sample: Sample,
    embedding: Embedding,
    found: dict[str, Any],
    rows: np.ndarray,
    dims: tuple[str, ...],
    optimism: float,
) -> Any:
    layout, invertible = model.layout, embedding.invertible

    @wrap_py([pt.dmatrix], [pt.dmatrix, pt.dvector])
    def mapped(value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, jacobian = invertible.forward(value)
        return values, jacobian - optimism + model.family.log_measure(values)

    def logp(value: Any, _width: Any, *given: Any) -> Any:
        shaped = {n: v.reshape(layout[n].shape) for n, v in zip(layout, given, strict=True)}
        if sample.counts is not None:
            counts = pt.specify_shape(value, rows.shape)
            return sample.weights * log_likelihood(model, shaped, counts, sample)
        values, constant = mapped(pt.specify_shape(value, rows.shape).astype("float64"))
        return sample.weights * (log_likelihood(model, shaped, values, sample) + constant)

    def random(
        _width: np.ndarray, *given: np.ndarray, rng: np.random.Generator, size: Any
    ) -> np.ndarray:
        pairs = zip(layout.items(), given, strict=True)
        linked = {n: law.link(v.reshape(1, *law.shape)) for (n, law), v in pairs}
        return replicate(model, embedding, linked, np.zeros(len(sample), int), sample, rng)

    # The first argument only tells PyMC how wide a row is, which a map may hide from the others.
    axes = "".join(f",({','.join(law.dims)})" for law in layout.values())
    # As a constant, the rows keep their blanks; PyMC would impute the NaN of an array.
    return pm.CustomDist(
        "y",
        np.zeros(rows.shape[1]),
        *(found[name] for name in layout),
        logp=logp,
        random=random,
        signature=f"(width){axes}->(width)",
        support_point=lambda rv, *_: pt.zeros_like(rv),
        observed=pt.constant(rows),
        dims=dims,
    )
