"""The models of one sample, which differ in structure and size but share their priors."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ssdmm.models.count_pilot import CountPilot
from ssdmm.models.design import Design
from ssdmm.models.families import Structure
from ssdmm.models.families.base import Family
from ssdmm.models.families.counted import COUNTED
from ssdmm.models.model import Model
from ssdmm.models.non_detects import roughly_complete
from ssdmm.models.part import Part
from ssdmm.models.presence import Presence
from ssdmm.models.priors import Resolved
from ssdmm.models.regression import Regression
from ssdmm.models.sample import Sample
from ssdmm.models.starts import regress
from ssdmm.models.target import Target
from ssdmm.models.weights import Weights


@dataclass(frozen=True, eq=False)
class Blueprint:
    """A sample, the family whose space it is in, its regressions' designs, and stated priors."""

    family: str
    sample: Sample
    designs: dict[str, Design]
    stated: dict[str, Any]

    @cached_property
    def _pilot(self) -> tuple[Sample, np.ndarray, np.ndarray]:
        """Unweighted rows less rough effects, and the variances within clusters and overall."""
        rows, family = roughly_complete(self.sample.repeated()), self._kind
        within, overall = family.variances(rows.values)
        if "location" in self.designs:
            rows = replace(rows, values=regress(self._regression("location", 1), family, rows)[1])
            within = family.variances(rows.values)[0]
        return rows, within, overall

    @cached_property
    def _count_pilot(self) -> CountPilot:
        return CountPilot.fit(self.sample.repeated())

    def _family(self, structure: Structure, components: int) -> Family:
        columns = self.sample.values.shape[1]
        if self.sample.counts is None:
            return structure.build(columns, components)
        return COUNTED[self.family](columns, components, pilot=self._count_pilot)

    @property
    def _kind(self) -> Family:
        return self._family(Structure(self.family), 1)

    def _regression(self, name: str, components: int) -> Regression:
        design, levels = self.designs[name], self.sample.terms[name].levels
        groupings = tuple((grouping.name, grouping.levels) for grouping in design.groupings)
        rows = np.bincount(levels.ravel(), np.repeat(self.sample.weights, levels.shape[1]))
        on_weights, kind = name == "membership", self._kind
        outputs = components if on_weights else kind.columns
        zero_sum = on_weights or kind.support == "simplex"
        return Regression(name, components, outputs, zero_sum, design.names, groupings, tuple(rows))

    def model(
        self, structure: Structure, components: int, classes: np.ndarray | None = None
    ) -> Model:
        """A model, with the stated priors over the defaults."""
        rows, within, overall = self._pilot
        family = self._family(structure, components).shaped(rows.values)
        zeros = np.flatnonzero(np.isneginf(self.sample.values).any(0))
        presence = Presence(components, tuple(zeros.tolist()))
        scaled: list[tuple[Part, np.ndarray]] = [
            (part, within) for part in (Weights(components), family, presence)
        ]
        regressions = []
        for name in self.designs:
            part = self._regression(name, components)
            if name != "membership":
                regressions.append(replace(part, noise=tuple(within)))
                scaled.append((regressions[-1], overall))
            elif components > 1:
                regressions.append(part)
                scaled.append((part, np.ones(components)))  # Log odds have no units.
        priors: Resolved = {}
        for each, variance in scaled:
            priors |= each.resolve(each.default_priors(rows, variance) | self.stated)
        return Model(family, presence, tuple(regressions), priors, within, classes)

    def target(
        self, structure: Structure, components: int, classes: np.ndarray | None = None
    ) -> Target:
        """That model's posterior on the sample."""
        return Target(self.model(structure, components, classes), self.sample)

    def takes(self, structure: Structure) -> list[str]:
        """The priors that can be stated for a structure."""
        rows, within, _ = self._pilot
        names = ["weights", *self._family(structure, 1).default_priors(rows[:50], within)]
        names += ["presence"] * (self._kind.support == "simplex" and rows.counts is None)
        for name, design in self.designs.items():
            names += [name] * bool(design.names) + [f"{name}_sd"] * bool(design.groupings)
        return names
