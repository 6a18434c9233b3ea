"""SC3's outlier score: how far a cell's robust loadings lie from those of its cluster."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import svds
from scipy.special import chdtr, chdtri

from ecotyper_dask.states.standardise import Floats
from ecotyper_dask.statistics import Doubles

MIN_CELLS = 7
_DIRECTIONS = 250
_COMPONENTS = 3
_STARTS, _STEPS = 100, 25


def _regular(points: Floats, rng: np.random.Generator) -> Floats:
    """ROBPCA's first stage: the three quarters of the points that are least far out in any view."""
    first, second = rng.integers(len(points), size=(2, _DIRECTIONS))
    views = points @ (points[first] - points[second]).T
    gaps = np.abs(views - np.median(views, axis=0))
    spread = np.median(gaps, axis=0)
    furthest = (gaps[:, spread > 0] / spread[spread > 0]).max(axis=1, initial=0)
    return np.asarray(points[np.argsort(furthest, kind="stable")[: -(-3 * len(points) // 4)]])


def _squares(points: Doubles, members: NDArray[np.bool_]) -> tuple[Doubles, Doubles]:
    """For each set of members: all points' squared Mahalanobis distances, and its determinant."""
    weights = members / members.sum(axis=1, keepdims=True)
    centred = points - (weights @ points)[:, None]
    covariances = (centred * weights[..., None]).mT @ centred + 1e-12 * np.eye(points.shape[1])
    squares = np.einsum("snp,snp->sn", centred @ np.linalg.inv(covariances), centred)
    return squares, np.linalg.det(covariances)


def robust_squares(points: Doubles, rng: np.random.Generator) -> Doubles:
    """Squared distances from the reweighted minimum covariance determinant fit, by FAST-MCD.

    They are 0 where half of the points lie in a plane.
    """
    (n, p), size = points.shape, (sum(points.shape) + 1) // 2
    members = rng.permuted(np.tile(np.arange(n) <= p, (_STARTS, 1)), axis=1)
    for step in range(_STEPS):
        squares, volumes = _squares(points, members)
        if step == 2:  # Two steps tell the good starts.
            squares = squares[np.argsort(volumes)[: _STARTS // 10]]
        members = squares <= np.partition(squares, size - 1, axis=1)[:, size - 1, None]
    if volumes.min() < 1e-10 * np.linalg.det(np.cov(points.T)) + 1e-30:
        return np.zeros(n)

    def consistent(squares: Doubles, share: float) -> Doubles:
        """The central share of a normal sample is narrower than the whole."""
        return np.asarray(squares * chdtr(p + 2, chdtri(p, 1 - share)) / share)

    regular = consistent(squares[volumes.argmin()], size / n) < chdtri(p, 0.025)
    return consistent(_squares(points, regular[None])[0][0], 0.975)


def outlier_scores(x: Floats, rng: np.random.Generator) -> Doubles:
    """For one cluster's cells × genes: log2(1 + the excess of each cell's robust distance)."""
    genes = _regular(x.T, rng)
    if len(x) < MIN_CELLS or len(genes) <= _COMPONENTS or not np.ptp(genes, axis=0).any():
        return np.zeros(len(x))
    loadings = svds(genes - genes.mean(axis=0), _COMPONENTS, v0=np.ones(min(genes.shape)))[2].T
    distances = np.sqrt(robust_squares(loadings.astype(np.float64) * np.sqrt(len(x)), rng))
    return np.asarray(np.log2(1 + np.maximum(distances - chdtri(_COMPONENTS, 1e-4) ** 0.5, 0)))
