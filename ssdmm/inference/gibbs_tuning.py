"""The random walk's proposals, and how they adapt during warm-up."""

from dataclasses import dataclass, field

import numpy as np

from ssdmm.inference.optimise import refine_root
from ssdmm.models.target import Target

_ACCEPTANCE = 0.25


@dataclass
class Proposal:
    """One component's proposal: a shape from the curvature, and a scale from the acceptance."""

    root: np.ndarray
    rows: int = -1  # How many rows the component held when its shape was measured.
    log_scale: float = 0.0
    updates: int = 0
    history: list[np.ndarray] = field(default_factory=list)

    def step(self, rows: int) -> np.ndarray:
        """The root of a step's covariance. It may depend on the allocations, which stay fixed."""
        narrowing = np.sqrt((self.rows + 5) / (rows + 5) / len(self.root))
        return 2.38 * np.exp(self.log_scale) * narrowing * self.root

    def measure(self, target: Target, k: int, share: np.ndarray, theta: np.ndarray) -> None:
        """Take the shape from the Hessian near the conditional's peak, and from recent draws."""
        conditional = target.penalised(1.0, 0.01).component(k, share)
        for _ in range(3):
            self.root = refine_root(conditional, theta, self.root)
            height, gradient = conditional(theta)
            move = self.root @ gradient @ self.root
            trials = [theta + move / 2**halvings for halvings in range(6)]
            theta = next((trial for trial in trials if conditional(trial)[0] > height), theta)
        if len(self.history) > 2 * len(theta):
            trust = len(self.history) / (len(self.history) + 10 * len(theta))
            seen = np.atleast_2d(np.cov(np.array(self.history).T))
            blend = trust * seen + (1 - trust) * self.root.T @ self.root
            self.root = np.linalg.cholesky(blend + 1e-14 * np.diag(np.diag(blend)), upper=True)
        self.rows, self.updates, self.history = int(share.sum()), 0, []

    def adapt(self, acceptance: float, theta: np.ndarray, keep: bool) -> None:
        """Move the scale towards the acceptance rate that suits a random walk."""
        self.updates += 1
        self.log_scale += 2 * (acceptance - _ACCEPTANCE) / self.updates**0.6
        if keep:
            self.history.append(theta.copy())


def is_due(iteration: int, tune: int) -> bool:
    """Whether the shapes are measured at this iteration of a warm-up of ``tune``."""
    return iteration in (0, tune // 20, tune // 8, tune // 4, tune * 4 // 5)
