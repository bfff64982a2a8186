"""A model: its parts and their priors, and the one layout of parameters that follows from them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ssdmm.models.families.base import Family
from ssdmm.models.kernels.memory import Handle
from ssdmm.models.kernels.mixture import MIXTURE, Fused, memberships
from ssdmm.models.kernels.rows import ABSENT, in_blocks
from ssdmm.models.maps import close_logs
from ssdmm.models.part import Part
from ssdmm.models.presence import Presence
from ssdmm.models.priors import Linked, Parameter, Resolved
from ssdmm.models.regression import REGRESSIONS, Regression
from ssdmm.models.sample import Sample
from ssdmm.models.weights import Weights


@dataclass(frozen=True, eq=False)
class Model:
    """A mixture, apart from any rows. A position joins the coordinates of its ``parts``.

    Attributes:
        family, presence, regressions: Its parts, beside the weights.
        priors: Those of all its parts.
        variance: Each column's rough variance within clusters.
        classes: The class of each component, where rows of a known class are confined to its own.
    """

    family: Family
    presence: Presence
    regressions: tuple[Regression, ...]
    priors: Resolved
    variance: np.ndarray
    classes: np.ndarray | None = None

    def __post_init__(self) -> None:
        # The kernels trust these sizes, and a damaged file must not get past them.
        for name, law in self.layout.items():
            if law.has_prior and any(array.shape != law.shape for array in self.priors[name]):
                raise ValueError(f"the prior on {name} does not fit the model")
        columns = self.family.columns
        if self.variance.shape != (columns,) or not set(self.presence.parts) <= set(range(columns)):
            raise ValueError("the columns do not fit the model")

    @property
    def components(self) -> int:
        """How many components it has."""
        return self.family.components

    @cached_property
    def parts(self) -> dict[str, Part]:
        """Every part, by its field in the kernel; one that the model lacks has no coordinates."""
        used = {part.name: part for part in self.regressions}
        first = {"weights": Weights(self.components), "family": self.family}
        rest = {name: used.get(name, Regression(name, self.components)) for name in REGRESSIONS}
        return first | {"presence": self.presence} | rest

    @cached_property
    def starts(self) -> dict[str, int]:
        """Where each part's coordinates begin in a position."""
        sizes = [part.size for part in self.parts.values()]
        return dict(zip(self.parts, np.cumsum([0, *sizes]).tolist(), strict=False))

    @cached_property
    def size(self) -> int:
        """The length of a position."""
        return sum(part.size for part in self.parts.values())

    @cached_property
    def layout(self) -> dict[str, Parameter]:
        """Every parameter, by its name in ``idata_``."""
        return {name: law for part in self.used for name, law in part.parameters.items()}

    @property
    def used(self) -> list[Part]:
        """The parts that have parameters."""
        return [part for part in self.parts.values() if part.parameters]

    def pack(self, linked: Linked) -> np.ndarray:
        """Positions from parameters."""
        return np.concatenate([part.pack(linked, self.priors) for part in self.used], axis=-1)

    def unpack(self, positions: np.ndarray) -> Linked:
        """The inverse of ``pack``."""
        pieces = np.split(positions, np.cumsum([part.size for part in self.used])[:-1], axis=-1)
        found = (part.unpack(own, self.priors) for part, own in zip(self.used, pieces, strict=True))
        return {name: array for linked in found for name, array in linked.items()}

    def permute(self, positions: np.ndarray, orders: np.ndarray) -> np.ndarray:
        """Give label ``k`` of each position to its component ``orders[..., k]``."""
        linked = self.unpack(positions)
        for name, law in self.layout.items():
            if (axis := law.component_axis) is not None:
                shape = [1] * len(law.shape)
                shape[axis] = self.components
                order = orders.reshape(*orders.shape[:-1], *shape)
                linked[name] = np.take_along_axis(linked[name], order, axis)
        return self.pack(linked)

    @cached_property
    def alike(self) -> np.ndarray:
        """Which pairs of components have the same priors and class, and so may swap labels."""
        classes = np.zeros(self.components) if self.classes is None else self.classes
        traits = [classes[:, None]]
        for name, law in self.layout.items():
            if (axis := law.component_axis) is not None:
                arrays = (np.moveaxis(array, axis, 0) for array in self.priors.get(name, ()))
                traits += [array.reshape(self.components, -1) for array in arrays]
        table = np.hstack(traits)
        return np.array([(table == row).all(1) for row in table])

    def centre(self) -> Linked:
        """The parameters at their prior means."""
        return {name: a for part in self.used for name, a in part.centre(self.priors).items()}

    def draw_prior(self, rng: np.random.Generator, leading: tuple[int, ...]) -> Linked:
        """Draws from the priors."""
        found = (part.draw_prior(self.priors, rng, leading) for part in self.used)
        return {name: array for linked in found for name, array in linked.items()}

    def coords(self, parts: list[str]) -> dict[str, list]:
        """Labels for the parameters' axes, given those of the columns."""
        own = {axis: names for part in self.used for axis, names in part.coords(parts).items()}
        return {"component": list(range(self.components))} | own

    def barred(self, sample: Sample) -> np.ndarray | None:
        """Which components each row cannot belong to, ``(row, component)``."""
        if sample.known is None or self.classes is None:
            return None
        return (sample.known[:, None] >= 0) & (sample.known[:, None] != self.classes)

    def fuse(self, sample: Sample) -> Fused:
        """The model and these rows, as the kernel reads them."""
        fused = {
            name: part.fuse(self.starts[name], self.priors, sample)
            for name, part in self.parts.items()
        }
        nothing, barred = np.zeros((0, 0, 0)), self.barred(sample)
        mask = nothing if barred is None else in_blocks(ABSENT * barred)
        rows = self.family.lay_out(sample)
        return Fused(MIXTURE.routines(), rows, **fused, tilt=mask, held=nothing, strength=1.0)

    def memberships(
        self, handle: Handle, rows: int, positions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The kernel's log densities ``(draw, row)`` and memberships ``(draw, K, row)``."""
        densities, shares = memberships(handle.address, np.ascontiguousarray(positions))
        return densities[:, :rows], shares[..., :rows]

    def shift(self, values: np.ndarray, offset: np.ndarray | float) -> np.ndarray:
        """Values moved by an offset; on the simplex, that is a perturbation."""
        return close_logs(values + offset) if self.family.support == "simplex" else values + offset

    def offsets(
        self, linked: Linked, draw: np.ndarray, k: np.ndarray, sample: Sample
    ) -> np.ndarray:
        """What the covariates add to the location, where each row has its draw and component."""
        own = (part for part in self.regressions if part.name != "membership")
        terms = (part.predict_drawn(linked, draw, k, sample.terms[part.name]) for part in own)
        return sum(terms, np.zeros((len(draw), self.family.columns)))

    def log_weights(self, linked: Linked, draw: np.ndarray, sample: Sample) -> np.ndarray:
        """The components' log weights, ``(row, K)``, where each row has its own draw."""
        own = (part for part in self.regressions if part.name == "membership")
        terms = (part.predict_drawn(linked, draw, draw, sample.terms[part.name]) for part in own)
        return close_logs(sum(terms, linked["weights"][draw]))

    def simulate(
        self, linked: Linked, draw: np.ndarray, sample: Sample, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Values and components for the covariates of ``sample``, each row from its own draw."""
        new = {
            p.name: p.draw_new(linked, draw, sample.terms[p.name], rng) for p in self.regressions
        }
        logs = self.log_weights(linked, draw, sample) + new.get("membership", 0.0)
        k = (logs + rng.gumbel(size=logs.shape)).argmax(1)
        own = {name: array[draw, k] for name, array in self.family.by_component(linked).items()}
        values = self.family.draw(own, rng)
        if self.presence.parts:
            values[self.presence.draw(linked["presence"][draw, k], values.shape[1], rng)] = -np.inf
        return self.shift(values, self.offsets(linked, draw, k, sample) + new.get("location", 0)), k

    def of(self, components: np.ndarray, linked: Linked) -> tuple["Model", Linked]:
        """The mixture of these components alone, and its share of some parameters."""
        count, priors, linked = len(components), dict(self.priors), dict(linked)
        for name, law in self.layout.items():
            if (axis := law.component_axis) is not None:
                linked[name] = linked[name].take(components, axis)
                if name in priors:
                    priors[name] = tuple(array.take(components, axis) for array in priors[name])
        linked["weights"] = close_logs(linked["weights"])
        if "membership" in linked:
            linked["membership"] -= linked["membership"].mean(-1, keepdims=True)
        regressions = tuple(
            replace(
                part, components=count, outputs=count if part.name == "membership" else part.outputs
            )
            for part in self.regressions
            if part.name != "membership" or count > 1
        )
        family, presence = (
            replace(part, components=count) for part in (self.family, self.presence)
        )
        model = Model(family, presence, regressions, priors, self.variance)  # type: ignore[arg-type]
        return model, {name: linked[name] for name in model.layout}
