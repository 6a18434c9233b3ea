"""Hartigan's k-means, on the points' inner products.

A point moves whenever that lowers the sum of squares, which finds better optima than Lloyd's steps.
Each point's product with each cluster's sum is kept, so testing a move costs nothing per dimension.
"""

import numpy as np
from numpy.typing import NDArray

from ecotyper_dask.compiled import reordering_kernel
from ecotyper_dask.states.standardise import Floats

_MAX_PASSES = 100


@reordering_kernel
def _converge(gram: Floats, labels: NDArray[np.intp], products: Floats) -> float:
    """Improve the labels in place. Returns the sum of squares that the clusters account for."""
    k, n = products.shape
    sizes, norms, own = np.zeros(k), np.zeros(k), np.diag(gram).copy()
    products[:] = 0
    for i in range(n):
        sizes[labels[i]] += 1
        total, row = products[labels[i]], gram[i]
        for j in range(n):
            total[j] += row[j]
    for i in range(n):
        norms[labels[i]] += products[labels[i], i]
    inverse, still = 1 / (sizes + 1), 0
    for visit in range(_MAX_PASSES * n):
        i, still = visit % n, still + 1
        if still > n:
            break
        old = new = labels[i]
        if sizes[old] == 1:
            continue
        left = norms[old] - 2 * products[old, i] + own[i]
        best = norms[old] / sizes[old] - left / (sizes[old] - 1) + 1e-6 * own[i]
        for c in range(k):
            gain = (2 * products[c, i] + own[i] - norms[c] / sizes[c]) * inverse[c]
            if gain > best and c != old:
                best, new = gain, c
        if new != old:
            norms[old], norms[new] = left, norms[new] + 2 * products[new, i] + own[i]
            sizes[old], sizes[new], labels[i], still = sizes[old] - 1, sizes[new] + 1, new, 0
            inverse[old], inverse[new] = 1 / (sizes[old] + 1), 1 / (sizes[new] + 1)
            source, target, row = products[old], products[new], gram[i]
            for j in range(n):
                source[j] -= row[j]
                target[j] += row[j]
    return float((norms / sizes).sum())


@reordering_kernel
def _best_of(gram: Floats, starts: NDArray[np.intp]) -> NDArray[np.intp]:
    n, k = len(gram), starts.shape[1]
    labels, best, highest = np.zeros(n, np.intp), np.zeros(n, np.intp), -np.inf
    products, nearest = np.empty((k, n), np.float32), np.empty(n, np.float32)
    for centres in starts:
        nearest[:] = -np.inf
        for c, centre in enumerate(centres):
            row, half = gram[centre], gram[centre, centre] / np.float32(2)
            for i in range(n):
                labels[i] = c if row[i] - half > nearest[i] else labels[i]
                nearest[i] = max(nearest[i], row[i] - half)
        for c, centre in enumerate(centres):
            labels[centre] = c
        explained = _converge(gram, labels, products)
        if explained > highest:
            highest, best = explained, labels.copy()
    return best


def kmeans(
    points: NDArray[np.floating], k: int, starts: int, rng: np.random.Generator
) -> NDArray[np.intp]:
    """The best partition from so many starts, each at k of the points."""
    centred = (points - points.mean(axis=0)).astype(np.float32)
    chosen = np.array([rng.choice(len(points), k, replace=False) for _ in range(starts)])
    return _best_of(centred @ centred.T, chosen)
