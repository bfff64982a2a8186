"""From checked rows to a fitted density: the map, the designs, the structure, then the draws."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ssdmm.errors import InputError
from ssdmm.estimators.candidates import candidates
from ssdmm.estimators.checks import check_training
from ssdmm.estimators.density import Density, Reading, Recipe
from ssdmm.estimators.held_out import optimism
from ssdmm.estimators.table import Table
from ssdmm.inference.comparison.selection import select
from ssdmm.inference.comparison.structure import choose
from ssdmm.inference.fit import Fit, find, fit
from ssdmm.inference.modes.search import searched
from ssdmm.inference.posterior import Posterior
from ssdmm.inference.settings import Settings, computing
from ssdmm.models.design import Design
from ssdmm.models.families import Structure
from ssdmm.models.formula import Formula
from ssdmm.models.sample import repeats
from ssdmm.models.target import Target

MOST_STORED = 1_000_000_000


class Fitted(NamedTuple):
    """The density, the comparisons of structures and of sizes behind it, and the fit itself."""

    density: Density
    structures: list[tuple[str, str, float]]
    criteria: dict[str, list] | None
    result: Fit


def fit_density(
    table: Table,
    scale: Table | None,
    recipe: Recipe,
    formulas: dict[str, Formula],
    correlation: str,
    tails: str,
    sizes: Sequence[int],
    classes: np.ndarray | None,
    settings: Settings,
    rng: np.random.Generator,
) -> Fitted:
    """Fit one number of components, or the most probable of a ``range`` of ``sizes``."""
    check_training(table, recipe.embed, sizes[0], scale)
    with computing():
        reading = Reading(recipe.embedding(table, scale), _designs(formulas, table))
        blueprint = recipe.blueprint(reading, table)
        target_for = partial(blueprint.target, classes=classes)
        typical = sizes[min(len(sizes), 3) - 1]
        structures = candidates(blueprint, correlation, tails, typical, settings.method)
        _check_size(blueprint.model(structures[0], sizes[-1]).size, settings)
        rows = searched(len(table))
        few = blueprint.sample[rows]

        def on_few(structure: Structure, components: int) -> Target:
            return Target(blueprint.model(structure, components, classes), few)

        # Components that belong to classes, or have priors of their own, cannot be dropped.
        may_shrink = classes is None and not recipe.has_arrays
        choice = choose(on_few, structures, sizes, may_shrink, settings, rng)
        criteria = None
        if isinstance(sizes, range):
            sized = partial(target_for, choice.structure)
            result, criteria = select(sized, sizes[-1], choice.hints, settings, rng)
        else:
            target = target_for(choice.structure, sizes[0])
            found = find(target, settings, rng, choice.hints.get(sizes[0], ()))
            result = fit(target, found, settings, rng)
    target = result.target
    density = Density(
        choice.structure, reading, Posterior.at(target.model, result.positions, target.rows)
    )
    # So far the figures are for the mapped rows; the Jacobian makes them the user's rows'.
    each = reading(table)[1] * target.sample.weights
    jacobian, of_few = float(each.sum()), float(each[rows].sum())
    scores = [(s.correlation, s.tails, score + of_few) for s, score in choice.scores.items()]
    if criteria:
        # The map's optimism is its effective number of parameters, which BIC's rule then prices.
        learned = optimism(recipe, density, table) * target.rows
        priced = jacobian - learned * math.log(target.rows) / 2
        shifts = {
            "log_evidence": priced,
            "elpd_loo": jacobian - learned,
            "bic": -2 * priced,
            "mml": -priced,
        }
        criteria = {n: [value + shifts.get(n, 0) for value in own] for n, own in criteria.items()}
    return Fitted(density, scores, criteria, result)


def _designs(formulas: dict[str, Formula], table: Table) -> dict[str, Design]:
    frame, designs = table.frame.iloc[repeats(table.weight)], {}
    for name, formula in formulas.items():
        if formula.shared or formula.groupings:
            designs[name] = Design.learn(formula.shared, formula.groupings, frame).regrouped(
                table.frame
            )
        if formula.by_component:
            designs[f"{name}_by_component"] = Design.learn(formula.by_component, (), frame)
    return designs


def _check_size(parameters: int, settings: Settings) -> None:
    draws = 1 if settings.method == "ml" else settings.draws * settings.chains
    if parameters * draws > MOST_STORED:
        raise InputError(
            f"{draws:,} draws of {parameters:,} parameters are more than {MOST_STORED:,} "
            "numbers. Ask for fewer draws, components or columns."
        )
