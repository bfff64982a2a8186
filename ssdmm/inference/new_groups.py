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
_PROPOSALS = 64  # An imputation picks its intercept from so many.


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
    kinds = _kinds(model, sample)
    for kind in np.unique(kinds[new]):
        rows = np.flatnonzero(kinds == kind)
        joint = _joint(model, few, sample[rows])[np.arange(draws) % len(few["weights"])]
        densities[:, rows] = special.logsumexp(joint, axis=1)
        shares[..., rows] = special.softmax(joint, axis=1)
    return densities, shares


def draw_intercepts(
    model: Model,
    linked: Linked,
    draw: np.ndarray,
    k: np.ndarray,
    sample: Sample,
    rng: np.random.Generator,
) -> np.ndarray:
    """What new groups add to the location, given rows less their other offsets.

    Each row has its own draw and component, and picks one of some proposals by their weights.
    """
    found, new = np.zeros(sample.values.shape), has_new(model, sample)
    if not new.any():
        return found
    plain, positions = _plain(model, linked)
    kinds = _kinds(model, sample) * model.components + k
    for kind in np.unique(kinds[new]):
        rows = np.flatnonzero(kinds == kind)
        sd = _new_sd(linked, sample[rows], "location")
        proposal = _Proposal(plain, linked, sample.values[rows[0]], sd, k[rows[0]], rng)
        for s in np.unique(draw[rows]):
            own = rows[draw[rows] == s]
            effects, logs = proposal(sample.values[own], s, sd[s], _PROPOSALS, rng)
            logs += _densities(plain, positions[s], k[own[0]], sample[own], effects)
            found[own] = effects[
                np.arange(len(own)), (logs + rng.gumbel(size=logs.shape)).argmax(1)
            ]
    return found


def _kinds(model: Model, sample: Sample) -> np.ndarray:
    """A number for each pattern of gaps and of new groupings."""
    levels = [sample.terms[part.name].levels < 0 for part in model.regressions]
    flags = np.hstack([np.isfinite(sample.values), *levels])
    return np.unique(flags, axis=0, return_inverse=True)[1].ravel()


def _plain(model: Model, linked: Linked) -> tuple[Model, np.ndarray]:
    """With equal weights and no effects, the kernel gives each component's own density."""
    plain = replace(model, regressions=(), classes=None)
    return plain, plain.pack(linked | {"weights": np.zeros(linked["weights"].shape)})


def _densities(
    plain: Model, position: np.ndarray, k: int, sample: Sample, effects: np.ndarray
) -> np.ndarray:
    """Component ``k``'s log density of each row less each of its ``effects``."""
    rows = replace(sample, weight=None, terms={})[
        np.repeat(np.arange(len(sample)), effects.shape[1])
    ]
    handle = Handle(plain.fuse(rows.less(effects.reshape(rows.values.shape))))
    density, shares = plain.memberships(handle, len(rows), position[None])
    return (density[0] + np.log(shares[0, k] * plain.components)).reshape(effects.shape[:2])


def _joint(model: Model, linked: Linked, sample: Sample) -> np.ndarray:
    """``log p(row, component)`` by draw, for rows with the same gaps and new groupings."""
    rng, (draws, components), count = np.random.default_rng(0), linked["weights"].shape, len(sample)
    each, (plain, positions) = _INTERCEPTS // draws, _plain(model, linked)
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
            rows = sample.less(model.offsets(linked, draw, np.full(count, k), sample))
            if sample.counts is None:
                effects, log_weight = proposal(rows.values, s, sd[s], each, rng)
            else:
                drawn = {name: linked[name][s, k] for name in model.family.own}
                moved, log_weight = propose(
                    drawn, sample.counts, rows.values, sd[s], each, _DOF, rng
                )
                effects = np.nan_to_num(rows.values[:, None] - moved)
            own = _densities(plain, positions[s], k, rows, effects) + log_weight
            joint[s, k] += special.logsumexp(own, 1) - np.log(own.shape[1])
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
        """``count`` intercepts for each row, and their log importance weights."""
        if not sd.any():
            return np.zeros(values[:, None].shape), np.zeros((len(values), 1))
        # A part that is not measured takes its intercept from the prior.
        moved = np.zeros((len(values), count, len(sd)))
        moved[..., ~self.present] = rng.normal(0, sd[~self.present], (count, (~self.present).sum()))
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
        moved[..., self.present] = effects @ axes.T * sd
        # By Bayes' rule, a conditional over the prior is the likelihood over the marginal.
        likelihoods = self._normals((rows[:, None] - effects) ** 2 @ sharpness)
        terms = (np.log(shares + 1e-300) - marginals)[:, None] + likelihoods
        top = terms.max(-1)
        return moved, -top - np.log(np.exp(terms - top[..., None]).sum(-1))
