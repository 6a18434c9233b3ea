"""How far restarts agree on the partition of the columns."""

import numpy as np
from numpy.typing import NDArray

from ecotyper_dask.compiled import kernel
from ecotyper_dask.linkage import average_linkage

#: Above this many columns the coefficient comes from an even sample of them, in 200 MB.
MAX_COLUMNS = 5000


@kernel
def _disagreements(
    labels: NDArray[np.uint8], sizes: NDArray[np.float64]
) -> tuple[NDArray[np.float64], float, float]:
    """The restarts that separate each two columns, with their sum and sum of squares."""
    n = labels.shape[1]
    distances = np.zeros((n, n))
    total = squares = 0.0
    for i in range(n):
        row = distances[i]
        for restart in range(len(labels)):
            own = labels[restart, i]
            for j in range(n):
                row[j] += labels[restart, j] != own
        for j in range(i):
            total += sizes[i] * sizes[j] * row[j]
            squares += sizes[i] * sizes[j] * row[j] ** 2
    return distances, total, squares


def consensus(labels: NDArray[np.uint8]) -> NDArray[np.float64]:
    """The share of the partitions (restarts × columns) that put each two columns together."""
    return 1 - _disagreements(labels, np.ones(labels.shape[1]))[0] / len(labels)


def cophenetic(labels: NDArray[np.uint8]) -> float:
    """The cophenetic coefficient of the consensus of `labels` (restarts × columns).

    Columns with the same label in every restart are merged first, which is exact. Under average
    linkage a merge's height is the mean distance of the pairs that it joins, so the correlation
    is the square root of the share of the distances' variance that lies between merges.
    """
    if labels.shape[1] > MAX_COLUMNS:
        labels = labels[:, np.linspace(0, labels.shape[1] - 1, MAX_COLUMNS).astype(int)]
    patterns, counts = np.unique(labels, axis=1, return_counts=True)
    sizes = counts.astype(np.float64)
    distances, total, squares = _disagreements(np.ascontiguousarray(patterns), sizes)
    _, heights, pairs = average_linkage(distances, sizes)
    n = labels.shape[1]
    offset = total**2 / (n * (n - 1) / 2)
    if squares - offset <= 1e-9 * squares:
        return 1.0  # Every distance is the same, so the tree reproduces them all.
    return float(np.sqrt(np.clip((pairs @ heights**2 - offset) / (squares - offset), 0, 1)))
