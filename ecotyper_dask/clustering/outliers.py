"""SC3's outlier score: how far a cell's robust loadings lie from those of its cluster."""

import warnings

import numpy as np
from scipy.sparse.linalg import svds
from scipy.special import chdtri

from ecotyper_dask.states.standardise import Floats
from ecotyper_dask.statistics import Doubles

MIN_CELLS = 7
_DIRECTIONS = 250
_COMPONENTS = 3


def _regular(points: Floats, rng: np.random.Generator) -> Floats:
    """ROBPCA's first stage: the three quarters of the points that are least far out in any view."""
    first, second = rng.integers(len(points), size=(2, _DIRECTIONS))
    views = points @ (points[first] - points[second]).T
    gaps = np.abs(views - np.median(views, axis=0))
    spread = np.median(gaps, axis=0)
    furthest = (gaps[:, spread > 0] / spread[spread > 0]).max(axis=1, initial=0)
    return np.asarray(points[np.argsort(furthest, kind="stable")[: -(-3 * len(points) // 4)]])


def outlier_scores(x: Floats, rng: np.random.Generator) -> Doubles:
    """For one cluster's cells × genes: log2(1 + the excess of each cell's robust distance)."""
    from sklearn.covariance import MinCovDet

    genes = _regular(x.T, rng)
    if len(x) < MIN_CELLS or len(genes) <= _COMPONENTS or not np.ptp(genes, axis=0).any():
        return np.zeros(len(x))
    loadings = svds(genes - genes.mean(axis=0), _COMPONENTS, v0=np.ones(min(genes.shape)))[2].T
    loadings = loadings.astype(np.float64) * np.sqrt(len(x))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            squares = MinCovDet(random_state=int(rng.integers(2**31))).fit(loadings).dist_
        except ValueError:  # Most of the cells are the same.
            return np.zeros(len(x))
    return np.asarray(
        np.log2(1 + np.maximum(np.sqrt(squares) - chdtri(_COMPONENTS, 1e-4) ** 0.5, 0))
    )
