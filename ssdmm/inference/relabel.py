"""Giving the components the same labels in every draw."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from ssdmm.models.target import Target

_ROWS = 256  # Enough to tell components apart, and one block of the kernel.
_DRAWS_AT_ONCE = 500


def best_order(scores: np.ndarray, alike: np.ndarray) -> np.ndarray:
    """The component for each label that maximises ``scores[label, component]``, among alike."""
    return linear_sum_assignment(np.where(alike, scores, -np.inf), maximize=True)[1]


class Labeller:
    """Orders a draw's components so that they hold the same rows as those of a reference.

    This is the pivotal rule of Papastamoulis and Iliopoulos, "An artificial allocations based
    solution to the label switching problem", on soft memberships. It looks at one draw at a time
    and only permutes it, so it cannot make chains that sit in different modes look alike.
    """

    def __init__(self, target: Target, shares: np.ndarray) -> None:
        labels = shares.argmax(0)
        members = [np.flatnonzero(labels == k) for k in range(target.components)]
        each = max(16, _ROWS // target.components)
        chosen = np.concatenate([rows[:: -(-len(rows) // each) or 1] for rows in members])
        self.target, self.reference = target.on(target.sample[chosen]), shares[:, chosen]
        # Components that hold no rows are told apart by their weights.
        self.rank = np.argsort(np.argsort(shares.sum(1)))

    def orders(self, positions: np.ndarray) -> np.ndarray:
        """For each position, which of its components takes each label."""
        model, labels = self.target.model, np.arange(self.target.components)
        orders = np.tile(labels, (len(positions), 1))
        if model.alike.sum() == len(labels):
            return orders
        for first in range(0, len(positions), _DRAWS_AT_ONCE):
            some = positions[first : first + _DRAWS_AT_ONCE]
            overlap = self.reference @ self.target.pointwise(some)[1].mT
            weights = model.parts["weights"].unpack(some[:, : len(labels) - 1], model.priors)
            overlap += 1e-4 * self.rank[:, None] * np.arcsinh(weights["weights"])[:, None]
            for s in np.flatnonzero((overlap.argmax(-1) != labels).any(-1)):
                orders[first + s] = best_order(np.nan_to_num(overlap[s]), model.alike)
        return orders

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        """The positions, of any leading shape, with their components in order."""
        flat = positions.reshape(-1, positions.shape[-1]).copy()
        orders = self.orders(flat)
        if (moved := (orders != np.arange(orders.shape[1])).any(1)).any():
            flat[moved] = self.target.permute(flat[moved], orders[moved])
        return flat.reshape(positions.shape)
