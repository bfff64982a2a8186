"""Small models to calibrate on, with parameters and rows drawn by NumPy and SciPy alone."""

from typing import ClassVar

import numpy as np
import pandas as pd
from scipy import special, stats

ROWS, PARTS, COMPONENTS, GROUPS = 60, 3, 2, 6
# The nodes of heavy tails, and their chances.
SCALES = np.array(
    [[-1.557, -0.393, 1.099, 3.241, 6.639], [0.12091, 0.55664, 0.29821, 0.02405, 1.9e-4]]
)


def _gamma(prior, shape, rng):
    return rng.gamma(prior[0], 1 / prior[1], shape)


def _zero_sum(sd, shape, rng):
    draws = rng.normal(0, sd, shape)
    return draws - draws.mean(-1, keepdims=True)


class Paper:
    """The paper's model. ``sabotaged`` names the parameter whose Jacobian the control drops."""

    priors: ClassVar = {"alpha": (4.0, 0.5), "a": (6.0, 10.0), "lam": 1.5, "weights": 5.0}
    arguments: ClassVar = {"correlation": "none", "tails": "light"}
    covariates, limits, sabotaged, ordered_by = None, None, "alpha", "lam"

    def parameters(self, rng):
        return {
            "weights": rng.dirichlet(np.full(COMPONENTS, self.priors["weights"])),
            "alpha": _gamma(self.priors["alpha"], (COMPONENTS, PARTS), rng),
            "lam": rng.dirichlet(np.full(PARTS, self.priors["lam"]), COMPONENTS),
            "a": _gamma(self.priors["a"], COMPONENTS, rng),
        }

    def rows(self, truth, rng, count=ROWS):
        return special.softmax(
            self.logs(truth, rng.choice(COMPONENTS, count, p=truth["weights"]), rng), 1
        )

    def logs(self, truth, z, rng):
        return np.log(truth["lam"][z]) + truth["a"][z, None] * np.log(rng.gamma(truth["alpha"][z]))

    def quantities(self, draws):
        """Draws with the components ordered by their first part, since labels cannot be known."""
        order = np.argsort(draws[self.ordered_by][..., 0], axis=1)

        def ordered(name, array):
            if name.startswith("location"):
                return array
            array = np.moveaxis(array, -1, 1) if name.startswith("membership") else array
            return array[np.arange(len(order))[:, None], order]

        return {name: ordered(name, array) for name, array in draws.items()}


class Regression(Paper):
    """Slopes and group intercepts on the location, and a slope on the weights."""

    priors: ClassVar = Paper.priors | {
        "location": (0, 0.4),
        "location_sd": (2.0, 10.0),
        "membership": (0, 1.0),
    }
    arguments: ClassVar = Paper.arguments | {"location": "x + (1 | site)", "membership": "x"}
    covariates = pd.DataFrame({"x": np.linspace(-1.5, 1.5, ROWS), "site": np.arange(ROWS) % GROUPS})
    sabotaged = "location_sd"

    def parameters(self, rng):
        sd = _gamma(self.priors["location_sd"], (1, PARTS), rng)
        return super().parameters(rng) | {
            "location": _zero_sum(self.priors["location"][1], (1, PARTS), rng),
            "location_sd": sd,
            "location_group": rng.normal(0, sd, (GROUPS, PARTS)),
            "membership": _zero_sum(self.priors["membership"][1], (1, COMPONENTS), rng),
        }

    def rows(self, truth, rng):
        x, site = self.covariates[["x"]].to_numpy(), self.covariates["site"]
        odds = np.log(truth["weights"]) + x @ truth["membership"]
        logs = self.logs(truth, (odds + rng.gumbel(size=odds.shape)).argmax(1), rng)
        return special.softmax(logs + x @ truth["location"] + truth["location_group"][site], 1)


class Heavy(Paper):
    """The paper's model, mixed over five scales."""

    priors: ClassVar = Paper.priors | {"spread": (2.0, 5.0)}
    arguments: ClassVar = {"correlation": "none", "tails": "heavy"}
    sabotaged = "spread"

    def parameters(self, rng):
        return super().parameters(rng) | {"spread": _gamma(self.priors["spread"], COMPONENTS, rng)}

    def logs(self, truth, z, rng):
        nodes, chances = SCALES
        scale = np.exp(truth["spread"][z] * rng.choice(nodes, len(z), p=chances / chances.sum()))
        mode = np.log(truth["lam"][z]) + truth["a"][z, None] * np.log(truth["alpha"][z])
        return mode + scale[:, None] * (super().logs(truth, z, rng) - mode)


class Correlated(Paper):
    """Student log-ratios with a covariance for each component, and one entry in ten blank."""

    priors: ClassVar = {
        "weights": 5.0,
        "centre": (0, 1.0),
        "covariance": (0.05, 6.0),
        "dof": (2.0, 0.2),
    }
    arguments: ClassVar = {"correlation": "full", "tails": "heavy"}
    sabotaged, ordered_by = "dof", "centre"

    def parameters(self, rng):
        variance, rows = self.priors["covariance"]
        freedom, ratios = PARTS + rows, variance * (np.eye(PARTS - 1) + 1)
        common = stats.wishart.rvs(PARTS, ratios * freedom / PARTS, random_state=rng)
        precisions = stats.wishart.rvs(freedom, np.linalg.inv(common), COMPONENTS, rng)
        factors = np.linalg.cholesky(precisions, upper=True)
        return {
            "weights": rng.dirichlet(np.full(COMPONENTS, self.priors["weights"])),
            "centre": _zero_sum(self.priors["centre"][1], (COMPONENTS, PARTS), rng),
            "precision": np.diagonal(factors, axis1=1, axis2=2) ** 2,
            "coupling": factors[:, 0, 1:],
            "dof": _gamma(self.priors["dof"], COMPONENTS, rng),
        }

    def logs(self, truth, z, rng):
        factors = np.sqrt(truth["precision"])[..., None] * np.eye(PARTS - 1)
        factors[:, 0, 1:] = truth["coupling"]
        ratios = np.linalg.solve(factors[z], rng.normal(size=(len(z), PARTS - 1, 1)))[..., 0]
        ratios /= np.sqrt(rng.chisquare(truth["dof"][z]) / truth["dof"][z])[:, None]
        return truth["centre"][z] + np.pad(ratios.clip(-300, 300), ((0, 0), (0, 1)))

    def rows(self, truth, rng):
        rows = super().rows(truth, rng)
        rows[np.arange(0, ROWS, 3), rng.integers(PARTS, size=ROWS // 3)] = np.nan
        return rows


class Counted(Paper):
    """Counts of scaled Dirichlet shares, with totals from 1 to 10,000."""

    priors: ClassVar = {"alpha": (2.0, 1.0), "lam": 1.5, "weights": 5.0}
    arguments: ClassVar = {"counts": True}
    totals = np.geomspace(1, 1e4, ROWS).astype(int)

    def parameters(self, rng):
        return {
            "weights": rng.dirichlet(np.full(COMPONENTS, self.priors["weights"])),
            "alpha": _gamma(self.priors["alpha"], (COMPONENTS, PARTS), rng),
            "lam": rng.dirichlet(np.full(PARTS, self.priors["lam"]), COMPONENTS),
        }

    def rows(self, truth, rng):
        return rng.multinomial(self.totals, super().rows(truth | {"a": np.ones(COMPONENTS)}, rng))


class CountedRegression(Regression):
    """The same, with the effects of ``Regression``."""

    priors: ClassVar = {n: prior for n, prior in Regression.priors.items() if n != "a"}
    priors |= Counted.priors
    arguments: ClassVar = Regression.arguments | Counted.arguments

    def parameters(self, rng):
        effects = {n: array for n, array in Regression().parameters(rng).items() if n != "a"}
        return effects | Counted().parameters(rng)

    def rows(self, truth, rng):
        shares = super().rows(truth | {"a": np.ones(COMPONENTS)}, rng)
        return rng.multinomial(Counted.totals, shares)


class Censored(Paper):
    """Amounts whose last part is 1, so that a limit on each of the others is one on a ratio."""

    limits = (0.7, 0.7, 0)

    def rows(self, truth, rng):
        shares = Paper.rows(self, truth, rng)
        return shares / shares[:, -1:]


class CensoredCorrelated(Censored, Correlated):
    """The same, of Student log-ratios."""


WORLDS = {
    "paper": Paper(),
    "regression": Regression(),
    "heavy": Heavy(),
    "correlated": Correlated(),
    "counts": Counted(),
    "counts-regression": CountedRegression(),
    "censored": Censored(),
    "censored-correlated": CensoredCorrelated(),
}
