"""Seurat's variable genes: those whose variance most exceeds that of genes with their mean."""

import numpy as np
from scipy import sparse

from ecotyper_dask.statistics import Doubles

_SPAN = 0.3
_KNOTS = 200


def loess(x: Doubles, y: Doubles) -> Doubles:
    """A local quadratic with tricube weights, fitted at some of the points and interpolated."""
    evenly = np.linspace(0, 1, _KNOTS // 2)
    knots = np.unique([*np.quantile(x, evenly), *(x.min() + np.ptp(x) * evenly)])
    near, fitted = min(max(int(_SPAN * len(x)), 5), len(x)) - 1, []
    for knot in knots:
        gaps = np.abs(x - knot)
        reach = np.partition(gaps, near)[near] * (1 + 1e-9) + 1e-12
        own = gaps < reach
        root = np.sqrt((1 - (gaps[own] / reach) ** 3) ** 3)
        design = np.vander((x[own] - knot) / reach, 3) * root[:, None]
        fitted.append(np.linalg.lstsq(design, y[own] * root)[0][-1])
    return np.asarray(np.interp(x, knots, fitted))


def sums(x: sparse.csr_array) -> Doubles:
    """Each gene's sum and sum of squares over some cells, with missing values as 0."""
    values = np.nan_to_num(x.data.astype(np.float64))
    return np.array([np.bincount(x.indices, own, x.shape[1]) for own in (values, values**2)])


def expected_sd(mean: Doubles, variance: Doubles) -> Doubles:
    """Infinite for a constant gene. Centred values have no trend to follow."""
    varied, sd = variance > 1e-11 * mean**2, np.full(len(mean), np.inf)
    trend = varied.sum() > 10 and mean[varied].min() > 0
    sd[varied] = 10 ** (loess(*np.log10([mean[varied], variance[varied]])) / 2) if trend else 1
    return sd


def capped_squares(x: sparse.csr_array, mean: Doubles, sd: Doubles, cap: float) -> Doubles:
    """Each gene's sum of squared standard scores over some cells, with the scores capped."""
    z = np.minimum((np.nan_to_num(x.data) - mean[x.indices]) / sd[x.indices], cap)
    zeros = x.shape[0] - np.bincount(x.indices, minlength=x.shape[1])
    return np.asarray(np.bincount(x.indices, z**2, x.shape[1]) + zeros * (mean / sd) ** 2)
