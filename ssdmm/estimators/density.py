"""A fitted density of users' rows, and the recipe by which rows become a model's sample."""

from dataclasses import dataclass, replace

import numpy as np

from ssdmm.estimators.table import Table
from ssdmm.inference.modes.optimise import climb
from ssdmm.inference.posterior import Posterior
from ssdmm.models.blueprint import Blueprint
from ssdmm.models.design import Design
from ssdmm.models.embedding import Embedding
from ssdmm.models.families import FAMILIES, Structure
from ssdmm.models.maps import Counts
from ssdmm.models.sample import Sample, repeats
from ssdmm.models.starts import start


@dataclass(frozen=True)
class Reading:
    """What was learned about the columns and the covariates before any model was fitted."""

    embedding: Embedding
    designs: dict[str, Design]

    def __call__(self, table: Table) -> tuple[Sample, np.ndarray]:
        """The sample, and what its log densities need to be those of the table's rows."""
        values, jacobian = self.embedding.forward(table.values)
        terms = {name: design(table.frame) for name, design in self.designs.items()}
        counts = table.values if self.embedding.is_counts else None
        sample = Sample(values, table.weight, terms, table.known, counts=counts)
        if table.limits is not None:  # Only a closure takes them, and it scales a row as a whole.
            limits = np.log(np.where(table.below, table.limits, np.nan))
            limits -= np.log(np.nansum(table.values, axis=1, keepdims=True))
            sample = replace(sample, values=np.where(table.below, np.nan, values), limits=limits)
        return sample, jacobian

    def average(self, rows: int) -> Sample:
        """Empty rows at the mean of every covariate, in new groups."""
        terms = {name: design.average(rows) for name, design in self.designs.items()}
        return Sample(np.empty((rows, 0)), terms=terms)


@dataclass(frozen=True)
class Density:
    """All that prediction needs."""

    structure: Structure
    reading: Reading
    posterior: Posterior

    def __post_init__(self) -> None:
        # The kernels trust these sizes, and a damaged file must not get past them.
        self.reading.embedding.inverse(np.zeros((1, self.posterior.model.family.columns)))
        for part in self.posterior.model.regressions:
            design = self.reading.designs[part.name]
            groupings = tuple((grouping.name, grouping.levels) for grouping in design.groupings)
            if (design.names, groupings) != (part.terms, part.groupings):
                raise ValueError(f"the covariates of {part.name} do not fit the model")

    def scores(self, table: Table, cores: int) -> np.ndarray:
        """Each row's log predictive density."""
        sample, jacobian = self.reading(table)
        return jacobian + self.posterior.log_density(sample, cores)

    def class_scores(self, table: Table) -> np.ndarray:
        """A few rows' log densities ``(class, draw, row)``, each times its class's weight."""
        sample, jacobian = self.reading(replace(table, known=None))
        densities, shares = self.posterior.evaluate(sample)
        if (classes := self.posterior.model.classes) is None:
            return (densities + jacobian)[None]
        by_class = [shares[:, classes == name].sum(1) for name in np.unique(classes)]
        return densities + jacobian + np.log(np.maximum(by_class, 1e-300))


@dataclass(frozen=True)
class Recipe:
    """How to learn a map and default priors from any rows.

    Attributes:
        stated: The priors that take the place of defaults.
        clusters, decorrelate: As in ``Embedding.fit``.
    """

    family: str
    embed: str
    stated: dict
    clusters: int
    decorrelate: bool
    counts: bool = False

    @property
    def has_arrays(self) -> bool:
        """Whether a stated prior is more than single numbers, and so may count on its shape."""
        priors = (own if isinstance(own, tuple | list) else [own] for own in self.stated.values())
        by_component = np.ndim(self.stated["weights"]) > 0
        return by_component or any(np.ndim(argument) for prior in priors for argument in prior)

    def embedding(self, table: Table, scale: Table | None = None) -> Embedding:
        """The map; ``minmax`` takes its range from ``scale`` where that is given."""
        if self.counts:
            return Embedding([Counts()])
        rows, support = table.values[repeats(table.weight)], FAMILIES[self.family].support
        ends = (table if scale is None else scale).values
        return Embedding.fit(rows, self.embed, support, ends, self.clusters, self.decorrelate)

    def blueprint(self, reading: Reading, table: Table) -> Blueprint:
        """The models that these rows can have."""
        return Blueprint(self.family, reading(table)[0], reading.designs, self.stated)

    def refit(
        self, like: Density, embedding: Embedding, table: Table, penalty: tuple[float, float]
    ) -> Density:
        """The mode, for other rows, that is nearest to the clusters of a fitted density."""
        designs = {name: d.regrouped(table.frame) for name, d in like.reading.designs.items()}
        reading, model = Reading(embedding, designs), like.posterior.model
        target = self.blueprint(reading, table).target(
            like.structure, model.components, model.classes
        )
        labels = like.posterior.thinned(8).memberships(like.reading(table)[0], 1).argmax(1)
        peak = climb(target.penalised(*penalty), start(target, labels), tolerance=0.1)
        posterior = Posterior.at(target.model, peak.position[None, None], target.rows)
        return Density(like.structure, reading, posterior)
