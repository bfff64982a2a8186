"""Giving the components the same labels in every draw."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from ssdmm.models import kernel
from ssdmm.models.target import Target

_ROWS = 256
_DRAWS_AT_ONCE = 500


class Labeller:
    """Orders a draw's components so that they claim the same rows as those of a reference.

    The rule looks at one draw at a time and only permutes it, so it cannot make chains that sit
    in different modes look alike.
    """

    def __init__(self, target: Target, shares: np.ndarray) -> None:
        self.target = target
        labels = shares.argmax(0)
        members = [np.flatnonzero(labels == k) for k in range(target.components)]
        each = max(16, _ROWS // target.components)
        chosen = np.concatenate([rows[:: -(-len(rows) // each) or 1] for rows in members])
        self.rows = target.family.rows(target.values[chosen])
        self.reference = shares[:, chosen]
        # Components that claim no rows are told apart by their weights.
        self.rank = np.argsort(np.argsort(shares.sum(1)))

    def orders(self, positions: np.ndarray) -> np.ndarray:
        """For each position, which of its components takes each label."""
        components = self.target.components
        orders = np.tile(np.arange(components), (len(positions), 1))
        if components == 1 or not self.target.exchangeable:
            return orders
        for first in range(0, len(positions), _DRAWS_AT_ONCE):
            log_weights, theta = self.target.split(positions[first : first + _DRAWS_AT_ONCE])
            shares = kernel.memberships(self.target.spec, self.rows, log_weights, theta)[1]
            overlap = self.reference @ shares[..., : self.reference.shape[1]].mT
            overlap += 1e-4 * self.rank[:, None] * np.arcsinh(log_weights)[:, None]
            for s, scores in enumerate(np.nan_to_num(overlap), first):
                orders[s] = linear_sum_assignment(scores, maximize=True)[1]
        return orders

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        """The positions, of any leading shape, with their components in order."""
        flat = positions.reshape(-1, positions.shape[-1])
        pick = np.arange(len(flat))[:, None], self.orders(flat)
        log_weights, theta = self.target.split(flat)
        return self.target.join(log_weights[pick], theta[pick]).reshape(positions.shape)
