"""Predicting for groups that training did not have, by integrating over their intercepts.

A group's effect on the location can be far wider than the rows' own scatter, and in many parts
draws from its prior would almost never explain a row. So they come from the conditional that they
would have if the component were a scale mixture of normals, and are weighted by importance. Every
row gets the same random numbers, so its result does not depend on the others.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg, special

from ssdmm.inference.count_groups import propose
from ssdmm.models.kernels.memory import Handle
from ssdmm.models.model import Model
from ssdmm.models.priors import Linked
from ssdmm.models.sample import Sample

# So many posterior draws share so many draws of the intercepts; the error is about 0.1 nats.
_DRAWS, _INTERCEPTS = 64, 1024
# The normals' variances, as multiples of the core's. The widest leaves an intercept at its prior.
_SCALES = 2.0 ** np.arange(-4, 14.1, 0.5)
# This much of the mixture has Cauchy's tails, which keeps the weights bounded (Hesterberg,
# "Weighted average importance sampling and defensive mixture distributions").
_DEFENCE = 0.05
_USUAL = 0.25  # This share of the draws keeps the usual scale, in case the tails are light.
_DOF = 10.0  # Of the Student proposal for counts.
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
                moved, log_weight = proposal(values, s, sd[s], each, rng)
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
    """Intercepts given a row of component ``k``, were that component a scale mixture of normals."""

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
        own = {name: array[:, k] for name, array in model.family.by_component(linked).items()}
        # With few groups, a component's centre moves between draws by more than its own width.
        typical, size = model.family.typical(own)[:, self.present], self.present.sum()
        rows = model.family.draw({name: array[draw] for name, array in own.items()}, rng)
        simulated = rows[:, self.present] - typical[draw]
        basis = linalg.helmert(size) if model.family.support == "simplex" else np.eye(size)
        middle = np.median(simulated @ basis.T, 0)
        deviations = simulated @ basis.T - middle
        # The farthest tenth would make a heavy-tailed component look wide.
        radius = np.linalg.norm(deviations / (deviations.std(0) + 1e-300), axis=1)
        core = deviations[radius <= np.quantile(radius, 0.9)]
        self.centres, self.rank = typical + middle @ basis, len(basis)
        inverse = np.linalg.pinv(core.T @ core / len(core))
        self.precision = basis.T @ inverse @ basis
        # Each simulated row votes for the scale under which it is likeliest.
        squares = ((deviations @ inverse) * deviations).sum(1)
        votes = np.bincount(self._normals(squares).argmax(-1), minlength=len(_SCALES))
        defence = _SCALES**-0.5 * np.exp(-0.5 / _SCALES)
        shares = (1 - _DEFENCE) * votes / votes.sum() + _DEFENCE * defence / defence.sum()
        self.log_shares, self.usual = np.log(shares), votes.argmax()

    def _normals(self, squares: np.ndarray) -> np.ndarray:
        """Log densities by scale, less a constant, at these squared Mahalanobis distances."""
        return -(squares[..., None] / _SCALES + self.rank * np.log(_SCALES)) / 2

    def __call__(
        self, values: np.ndarray, draw: int, sd: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows less ``count`` intercepts each, and the log importance weights of those."""
        if not sd.any():
            return values[:, None], np.zeros((len(values), 1))
        # On these axes the intercepts are standard normal, and the component is uncorrelated.
        sd = sd[self.present]
        sharpness, axes = np.linalg.eigh(self.precision * np.outer(sd, sd))
        sharpness = sharpness.clip(0)
        rows = (values[:, self.present] - self.centres[draw]) / sd @ axes
        ratio = sharpness / _SCALES[:, None]
        kept = ratio / (1 + ratio)
        volume = np.log1p(ratio).sum(1) + self.rank * np.log(_SCALES)
        marginals = -(rows**2 @ kept.T + volume) / 2
        shares = (1 - _USUAL) * special.softmax(self.log_shares + marginals, 1)
        shares[:, self.usual] += _USUAL
        strata = (np.arange(count) + rng.random()) / count
        scale = (shares.cumsum(1)[:, None, :-1] < strata[:, None]).sum(-1)
        noise = rng.normal(size=(count, len(sd)))
        effects = kept[scale] * rows[:, None] + noise / np.sqrt(1 + ratio)[scale]
        moved = np.repeat(values[:, None], count, axis=1)
        moved[..., self.present] -= effects @ axes.T * sd
        # By Bayes' rule, a conditional over the prior is the likelihood over the marginal.
        likelihoods = self._normals((rows[:, None] - effects) ** 2 @ sharpness)
        terms = (np.log(shares + 1e-300) - marginals)[:, None] + likelihoods
        top = terms.max(-1)
        return moved, -top - np.log(np.exp(terms - top[..., None]).sum(-1))
