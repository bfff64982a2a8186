"""Predicting for groups that training did not have, by integrating over their intercepts.

A group's effect on the location can be far wider than the rows' own scatter, and in many parts
draws from its prior would almost never explain a row. So they come from a Student approximation
to its conditional given the row and the component, and are weighted by importance. Every row
gets the same random numbers, so its result does not depend on the others.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg, special, stats

from ssdmm.inference.count_groups import propose
from ssdmm.models.kernels.memory import Handle
from ssdmm.models.model import Model
from ssdmm.models.priors import Linked
from ssdmm.models.sample import Sample

# So many posterior draws share so many draws of the intercepts; the error is about 0.1 nats.
_DRAWS, _INTERCEPTS = 64, 1024
_DOF = 10.0  # Tails heavier than the conditional's keep the weights bounded.
_SIMULATED = 2000


def has_new(model: Model, sample: Sample) -> np.ndarray:
    """Which rows are in a new group."""
    levels = (sample.terms[part.name].levels for part in model.regressions)
    return np.hstack([np.zeros((len(sample), 0)), *levels]).min(1, initial=0) < 0


def integrate(model: Model, flat: Linked, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The kernel's log densities ``(draw, row)`` and memberships, for rows of any groups."""
    new, draws = has_new(model, sample), len(flat["weights"])
    densities, shares = np.empty((draws, len(new))), np.empty((draws, model.components, len(new)))
    if not new.all():
        handle = Handle(model.fuse(sample[~new]))
        found = model.memberships(handle, int((~new).sum()), model.pack(flat))
        densities[:, ~new], shares[..., ~new] = found
    few = {name: array[:: -(-draws // _DRAWS)] for name, array in flat.items()}
    levels = [sample.terms[part.name].levels < 0 for part in model.regressions]
    kinds = np.unique(
        np.hstack([np.isfinite(sample.values), *levels]), axis=0, return_inverse=True
    )[1].ravel()
    for kind in np.unique(kinds[new]):
        rows = np.flatnonzero(kinds == kind)
        joint = _joint(model, few, sample[rows])[np.arange(draws) % len(few["weights"])]
        densities[:, rows] = special.logsumexp(joint, axis=1)
        shares[..., rows] = special.softmax(joint, axis=1)
    return densities, shares


def _joint(model: Model, linked: Linked, sample: Sample) -> np.ndarray:
    """``log p(row, component)`` by draw, for rows with the same gaps and new groupings."""
    rng, (draws, components), count = np.random.default_rng(0), linked["weights"].shape, len(sample)
    each, plain = _INTERCEPTS // draws, replace(model, regressions=(), classes=None)
    # With equal weights and no effects, the kernel gives each component's own density.
    positions = plain.pack(linked | {"weights": np.zeros((draws, components))})
    sd, joint = _new_sd(linked, sample, "location"), np.empty((draws, components, count))
    odds = _new_sd(linked, sample, "membership")
    by_shares = sd * (sample.counts is None)
    proposals = [
        _Proposal(plain, linked, sample.values[0], by_shares, k, rng) for k in range(components)
    ]
    for s in range(draws):
        draw = np.full(count, s)
        logs = model.log_weights(linked, draw, sample)[:, None] + odds[s] * rng.normal(
            size=(each, components)
        )
        joint[s] = special.logsumexp(special.log_softmax(logs, -1), 1).T - np.log(each)
        for k, proposal in enumerate(proposals):
            values = sample.values - model.offsets(linked, draw, np.full(count, k), sample)
            if (counts := sample.counts) is None:
                moved, log_weight = proposal(values, sd[s], each, rng)
            else:
                drawn = {name: linked[name][s, k] for name in model.family.own}
                moved, log_weight = propose(drawn, counts, values, sd[s], each, _DOF, rng)
                counts = np.repeat(counts, moved.shape[1], axis=0)
            handle = Handle(plain.fuse(Sample(moved.reshape(-1, moved.shape[-1]), counts=counts)))
            density, shares = plain.memberships(handle, log_weight.size, positions[s, None])
            own = (density[0] + np.log(shares[0, k] * components)).reshape(log_weight.shape)
            joint[s, k] += special.logsumexp(own + log_weight, 1) - np.log(own.shape[1])
    barred = model.barred(sample)
    return joint if barred is None else np.where(barred.T, -1e30, joint)


def _new_sd(linked: Linked, sample: Sample, name: str) -> np.ndarray:
    """By draw and output, the SD of the sum of the first row's new intercepts."""
    if f"{name}_sd" not in linked:
        return np.zeros((len(linked["weights"]), 1))
    return np.sqrt(np.exp(2 * linked[f"{name}_sd"][:, sample.terms[name].levels[0] < 0]).sum(1))


class _Proposal:
    """Intercepts given a row of component ``k``, were that component normal."""

    def __init__(
        self,
        model: Model,
        linked: Linked,
        row: np.ndarray,
        sd: np.ndarray,
        k: int,
        rng: np.random.Generator,
    ) -> None:
        self.present = np.isfinite(row)
        if not sd.any():
            return
        draw = rng.integers(len(sd), size=_SIMULATED)
        own = {name: array[draw, k] for name, array in model.family.by_component(linked).items()}
        simulated, size = model.family.draw(own, rng)[:, self.present], self.present.sum()
        basis = linalg.helmert(size) if model.family.support == "simplex" else np.eye(size)
        deviations = (simulated - np.median(simulated, 0)) @ basis.T
        # The farthest tenth would make a heavy-tailed component look wide.
        radius = np.linalg.norm(deviations / (deviations.std(0) + 1e-300), axis=1)
        core = deviations[radius <= np.quantile(radius, 0.9)]
        self.centre = np.median(simulated, 0)
        self.precision = basis.T @ np.linalg.pinv(core.T @ core / (0.8 * len(core))) @ basis

    def __call__(
        self, values: np.ndarray, sd: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows less ``count`` intercepts each, and the log importance weights of those."""
        if not sd.any():
            return values[:, None], np.zeros((len(values), 1))
        sd = sd[self.present]
        upper = np.linalg.cholesky(self.precision + np.diag(sd**-2), upper=True)
        pull = (values[:, self.present] - self.centre) @ self.precision
        law = stats.multivariate_t(np.zeros(len(sd)), df=_DOF)
        z = law.rvs(count, rng).reshape(count, -1)
        effects = (
            linalg.cho_solve((upper, False), pull.T).T[:, None]
            + linalg.solve_triangular(upper, z.T).T
        )
        moved = np.repeat(values[:, None], count, axis=1)
        moved[..., self.present] -= effects
        prior = -((effects / sd) ** 2).sum(-1) / 2 - np.log(sd * np.sqrt(2 * np.pi)).sum()
        return moved, prior - law.logpdf(z) - np.log(np.diag(upper)).sum()
