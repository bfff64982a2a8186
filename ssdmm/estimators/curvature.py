"""Extra columns that let a linear classifier bend: a row's likeness to typical groups of rows."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from sklearn.metrics import pairwise_distances_argmin
from sklearn.metrics.pairwise import euclidean_distances

_FEWEST_ROWS = 1000  # With a few hundred, held-out AUC gained nothing from bending.
_MOST_CENTRES, _ROWS_A_CENTRE = 600, 8
_FEWEST_PATIENTS = 3  # behind a centre, so that it is no one's row
_ROUNDS = 3  # of Lloyd's algorithm; the centres need only cover the rows
_WEIGHT = 3.0  # these columns' total SD against the others'; held-out loss is flat around it


@dataclass(frozen=True)
class Curvature:
    """Nyström's map of a Gaussian kernel, on k-means centres (Zhang, Tsang and Kwok 2008)."""

    centres: np.ndarray
    whitening: np.ndarray

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return self.columns(euclidean_distances(z, self.centres.astype(float), squared=True))

    def columns(self, squared: np.ndarray) -> np.ndarray:
        """Return the columns for squared distances to the centres."""
        return np.exp(-squared / self.centres.shape[1]) @ self.whitening


def fit_curvature(z: np.ndarray, patients: np.ndarray) -> tuple[Curvature | None, np.ndarray]:
    """Return the map for standardised rows, if there are enough, and their own columns.

    A row is measured against centres without its own patient, as a new row will be.
    """
    if len(z) < _FEWEST_ROWS:
        return None, z[:, :0]
    count = min(_MOST_CENTRES, len(z) // _ROWS_A_CENTRE)
    centres = z[np.random.default_rng(0).permutation(len(z))[:count]]
    for _ in range(_ROUNDS):
        nearest = np.unique(pairwise_distances_argmin(z, centres), return_inverse=True)[1]
        sizes = np.bincount(nearest)
        centres = sparse.csr_array((1 / sizes[nearest], (nearest, np.arange(len(z))))) @ z
    pairs = np.unique(np.c_[nearest, patients], axis=0)
    kept = np.bincount(pairs[:, 0]) >= _FEWEST_PATIENTS
    if not kept.any():
        return None, z[:, :0]
    squared = euclidean_distances(z, centres, squared=True)
    for centre, patient in pairs[kept[pairs[:, 0]]]:
        rows = np.flatnonzero(patients == patient)
        own = z[rows[nearest[rows] == centre]]
        others = (sizes[centre] * centres[centre] - own.sum(axis=0)) / (sizes[centre] - len(own))
        squared[rows, centre] = np.sum((z[rows] - others) ** 2, axis=1)
    roots, axes = linalg.eigh(
        np.exp(-euclidean_distances(centres[kept], squared=True) / z.shape[1])
    )
    whitening = _WEIGHT * np.sqrt(z.shape[1]) * axes / np.sqrt(roots.clip(1e-5))
    curvature = Curvature(centres[kept].astype(np.float32), whitening)
    return curvature, curvature.columns(squared[:, kept])
