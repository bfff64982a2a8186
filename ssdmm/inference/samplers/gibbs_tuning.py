"""The random walk's proposals, and how they adapt during warm-up."""

from dataclasses import dataclass, field

import numpy as np

# The best scale and acceptance rate of a random walk on a normal target (Roberts, Gelman and
# Gilks, "Weak convergence and optimal scaling of random walk Metropolis algorithms").
_SCALE, _ACCEPTANCE = 2.38, 0.25


@dataclass
class Proposal:
    """One component's proposal: a shape from the curvature, and a scale from the acceptance."""

    root: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    rows: int = 0  # How many rows the component held when its shape was measured.
    log_scale: float = 0.0
    updates: int = 0
    history: list[np.ndarray] = field(default_factory=list)

    def step(self, rows: int) -> np.ndarray:
        """The root of a step's covariance. It may depend on the allocations, which stay fixed."""
        narrowing = np.sqrt((self.rows + 5) / (rows + 5) / len(self.root))
        return _SCALE * np.exp(self.log_scale) * narrowing * self.root

    def reshape(self, root: np.ndarray, rows: int) -> None:
        """Take the shape from a root of the conditional's covariance, and from recent draws."""
        if len(self.history) > 2 * len(root):
            trust = len(self.history) / (len(self.history) + 10 * len(root))
            seen = np.atleast_2d(np.cov(np.array(self.history).T))
            blend = trust * seen + (1 - trust) * root.T @ root
            root = np.linalg.cholesky(blend + 1e-14 * np.diag(np.diag(blend)), upper=True)
        self.root, self.rows, self.updates, self.history = root, rows, 0, []

    def adapt(self, acceptance: float, theta: np.ndarray, keep: bool) -> None:
        """Move the scale towards the best acceptance rate, by Robbins and Monro's steps."""
        self.updates += 1
        self.log_scale += 2 * (acceptance - _ACCEPTANCE) / self.updates**0.6
        if keep:
            self.history.append(theta)


def is_due(iteration: int, tune: int) -> bool:
    """Whether the shapes are measured at this iteration of a warm-up of ``tune``."""
    return iteration in (0, tune // 20, tune // 8, tune // 4, tune * 4 // 5)
