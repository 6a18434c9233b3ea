"""Cuts of SciPy's hierarchical trees."""

import numpy as np
from numpy.typing import NDArray

from ecotyper_dask.statistics import Doubles


def tree_of(distances: NDArray[np.floating], method: str) -> Doubles:
    from scipy.cluster.hierarchy import linkage
    from scipy.spatial.distance import squareform

    return np.asarray(linkage(np.maximum(squareform(distances, checks=False), 0), method))


def cut(tree: Doubles, count: int) -> NDArray[np.intp]:
    """Exactly so many clusters, even where heights tie, numbered from 0 in the tree's order."""
    n, labels, found = len(tree) + 1, np.empty(len(tree) + 1, np.intp), -1
    waiting = [(2 * n - 2, False)]
    while waiting:
        node, inside = waiting.pop()
        if not inside and node < 2 * n - count:
            found, inside = found + 1, True
        if node < n:
            labels[node] = found
        else:
            waiting += [(int(child), inside) for child in tree[node - n, 1::-1]]
    return labels
