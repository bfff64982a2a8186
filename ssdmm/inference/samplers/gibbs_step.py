"""The Gibbs and random-walk Metropolis-Hastings sampler, as a step that ``pm.sample`` drives."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm

from ssdmm.errors import InputError
from ssdmm.inference.samplers.gibbs import Sweeper
from ssdmm.inference.samplers.pymc_adapter import Conditional, Point, Reader, Step
from ssdmm.models.distribution import ROUNDING
from ssdmm.models.maps import close_logs
from ssdmm.models.model import Model
from ssdmm.models.presence import Presence
from ssdmm.models.sample import Sample
from ssdmm.models.target import Target
from ssdmm.models.weights import Weights

# No pilot run has measured the clusters, so the floor that steadies the proposals stays slight.
_VARIANCE = 1e-6


class GibbsStep(Step):
    """Updates a mixture of shifted-scaled Dirichlet distributions inside a PyMC model.

    Each sweep draws the rows' allocations, then the weights from their Dirichlet conditional,
    then each component's ``alpha``, ``lam`` and ``a`` by random-walk Metropolis-Hastings. The
    proposals adapt in warm-up only.

    The rows and the priors are read from the model. Priors may depend on other variables, and the
    weights may be any expression, such as a regression on covariates; PyMC gives those to NUTS.

    Parameters
    ----------
    observed : TensorVariable, optional
        The observed ``SSDMixture`` or ``pm.Mixture``. It can be left out where there is only one.
    steps : int, optional
        Random-walk steps for each component in a sweep; by default four for each coordinate.
    sweeps : int, default 1
        Sweeps for each recorded draw.
    """

    name = "ssd_gibbs"
    default_tune_steps = 500
    stats_dtypes_shapes: ClassVar[dict] = {
        "walk_acceptance": (object, []),
        "walk_scale": (object, []),
        "occupied": (int, []),
    }

    def __init__(
        self,
        observed: Any = None,
        *,
        steps: int | None = None,
        sweeps: int = 1,
        model: pm.Model | None = None,
        rng: Any = None,
    ) -> None:
        for name, count in (("steps", 1 if steps is None else steps), ("sweeps", sweeps)):
            if not isinstance(count, int | np.integer) or count < 1:
                raise InputError(f"{name} must be a whole number, at least 1, but is {count!r}.")
        model = pm.modelcontext(model)
        self.reader, self.steps, self.sweeps = Reader(model, observed), steps, sweeps
        self.vars, self.names = self.reader.value_vars, self.reader.names
        self._last: tuple[Conditional, Target] | None = None
        self._target(model.initial_point())  # Refuses at once what it cannot take.
        self.setup_chain(np.random.default_rng(rng), self.default_tune_steps, 0)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None}  # A target holds addresses of this process.

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.tune = tune > 0
        self.sweeper = Sweeper(tune * self.sweeps, self.steps, "weights" in self.names)

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        target, rest = self._target(point), self.reader.rest
        equal = {"weights": np.zeros(target.components)}
        position = target.model.pack(equal | self.reader.linked(point))
        for _ in range(self.sweeps):
            new, counts, acceptance = self.sweeper.sweep(target, position, self.tune, self.rng)
            moved = point | self.reader.values(target.model.unpack(new))
            # Given the allocations the update is reversible, so one test accounts for any other
            # terms of the model that hold these variables.
            if not rest or rest(moved) > rest(point) - self.rng.exponential():
                point, position = moved, new
        scale = np.exp([proposal.log_scale for proposal in self.sweeper.proposals])
        occupied = np.count_nonzero(counts)
        return point, [{"walk_acceptance": acceptance, "walk_scale": scale, "occupied": occupied}]

    def _target(self, point: Point) -> Target:
        """The posterior given the other variables, and the data that the model holds now."""
        given, last = self.reader(point), self._last
        if last is None or not given.same_but_for_weights(last[0]):
            same_rows = last is not None and np.array_equal(given.rows, last[0].rows)
            sample = last[1].sample if last and same_rows else _sample(given.rows)
            last = self._last = given, Target(self._model(given), sample)
        if given.weights is None:
            return last[1]
        with np.errstate(divide="ignore"):
            logs = np.log(given.weights)
        return last[1].tilted(np.broadcast_to(logs, (len(given.rows), logs.shape[-1])))

    def _model(self, given: Conditional) -> Model:
        family, stated = self.reader.family, {"weights": 1.0} | given.priors
        priors = Weights(family.components).resolve(stated) | family.resolve(stated)
        variance = np.full(family.columns, _VARIANCE)
        return Model(family, Presence(family.components), (), priors, variance)


def _sample(rows: np.ndarray) -> Sample:
    shares = (rows > 0).all(1) & (np.abs(rows.sum(1) - 1) <= ROUNDING * rows.shape[1])
    if not shares.all():
        raise InputError(
            f"GibbsStep needs shares above 0 that sum to 1, and row {shares.argmin()} is "
            f"{rows[shares.argmin()]}. ssdmm.Mixture takes zeros, blanks and any totals."
        )
    return Sample(close_logs(np.log(rows)))
