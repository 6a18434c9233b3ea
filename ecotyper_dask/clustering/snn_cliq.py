"""SNN-Cliq (Xu and Su 2015): merged quasi-cliques of the shared nearest neighbour graph."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ecotyper_dask.clustering.sc3 import euclidean
from ecotyper_dask.states.standardise import Floats

_DENSITY = 0.7
_OVERLAP = 0.5


def shared_neighbours(x: Floats, k: int = 3) -> Floats:
    """Cells × cells: k less the mean rank of the best neighbour that two cells share, or 0."""
    distances = euclidean(x)
    np.fill_diagonal(distances, -1)
    nearest = np.argsort(distances, axis=1, kind="stable")[:, :k]
    weights = np.zeros(distances.shape, np.float32)
    for neighbour in range(len(x)):
        cells, ranks = np.nonzero(nearest == neighbour)
        block = np.ix_(cells, cells)
        weights[block] = np.maximum(weights[block], k - 1 - np.add.outer(ranks, ranks) / 2)
    np.fill_diagonal(weights, 0)
    return weights


def _quasi_cliques(linked: NDArray[np.bool_]) -> list[frozenset[int]]:
    found: dict[frozenset[int], None] = {}
    for cell, row in enumerate(linked):
        members = np.flatnonzero(row)
        within = linked[np.ix_(members, members)]
        links, kept = within.sum(axis=1), np.ones(len(members), bool)
        while kept.any() and links[kept].min() < int(_DENSITY * kept.sum()):
            weakest = np.flatnonzero(kept)[links[kept].argmin()]
            kept[weakest], links = False, links - within[weakest]
        if kept.sum() >= 2:
            found[frozenset([cell, *members[kept].tolist()])] = None
    return [own for own in found if not any(own < other for other in found)]


def _merged(groups: list[frozenset[int]], cells: int) -> list[frozenset[int]]:
    while groups:
        sizes = np.array([len(own) for own in groups])
        rows, members = np.repeat(range(len(groups)), sizes), [i for own in groups for i in own]
        table = sparse.csr_array((np.ones(len(rows)), (rows, members)), (len(groups), cells))
        shared = sparse.triu(table @ table.T, 1)
        a, b = sizes[shared.row], sizes[shared.col]
        joint = np.where(shared.data >= _OVERLAP * np.minimum(a, b), a + b, 0)
        if not joint.any():
            break
        groups[shared.row[joint.argmax()]] |= groups.pop(shared.col[joint.argmax()])
    return groups


def snn_cliq(x: Floats, k: int = 3) -> NDArray[np.intp]:
    """Each cell's cluster, or −1."""
    weights = shared_neighbours(x, k)
    labels, strongest = np.full(len(x), -1), np.full(len(x), -1.0)
    for number, group in enumerate(_merged(_quasi_cliques(weights > 0), len(x))):
        cells = np.array(sorted(group))
        own = weights[np.ix_(cells, cells)]
        mean = own.sum(axis=1) / np.maximum((own > 0).sum(axis=1), 1)
        better = mean > strongest[cells]
        labels[cells[better]], strongest[cells[better]] = number, mean[better]
    labels[np.bincount(labels + 1)[labels + 1] < 3] = -1
    return np.asarray(np.unique([-1, *labels], return_inverse=True)[1][1:] - 1)
