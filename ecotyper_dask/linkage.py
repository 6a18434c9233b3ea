"""Average-linkage clustering of weighted points."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ecotyper_dask.compiled import kernel


@kernel
def _nearest_after(distances: NDArray[Any], i: int) -> tuple[int, float]:
    nearest, least = i, np.inf
    for j in range(i + 1, len(distances)):
        if distances[i, j] < least:
            nearest, least = j, distances[i, j]
    return nearest, least


@kernel
def average_linkage(
    distances: NDArray[Any], sizes: NDArray[np.float64]
) -> tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.float64]]:
    """Merge the closest two clusters until one is left. Both arguments are overwritten.

    Point i stands for `sizes[i]` identical ones, which SciPy's linkage cannot express. A cluster
    is named by its first point, and the first pair wins a tie. Returns each merge's two clusters,
    its height, and the number of pairs of points that it joins.
    """
    n = len(sizes)
    merges, heights, pairs = np.empty((n - 1, 2), np.int64), np.empty(n - 1), np.empty(n - 1)
    nearest, least = np.empty(n, np.int64), np.empty(n)
    for i in range(n):
        nearest[i], least[i] = _nearest_after(distances, i)
    for step in range(n - 1):
        a = np.argmin(least)
        b = nearest[a]
        merges[step, 0], merges[step, 1] = a, b
        heights[step], pairs[step] = least[a], sizes[a] * sizes[b]
        size = sizes[a] + sizes[b]
        for i in range(n):
            if sizes[i] > 0 and i != a and i != b:
                mean = (sizes[a] * distances[a, i] + sizes[b] * distances[b, i]) / size
                distances[a, i] = distances[i, a] = mean
                distances[i, b] = np.inf
        distances[a, b] = least[b] = np.inf
        sizes[a], sizes[b] = size, 0
        for i in range(b):
            if sizes[i] > 0 and (nearest[i] == a or nearest[i] == b):
                nearest[i], least[i] = _nearest_after(distances, i)
    return merges, heights, pairs
