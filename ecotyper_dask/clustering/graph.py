"""Seurat's clusters: Louvain on the Jaccard indices of the cells' neighbourhoods."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ecotyper_dask.compiled import kernel
from ecotyper_dask.statistics import Doubles, by_size

Labels = NDArray[np.intp]
NEIGHBOURS = 20
STARTS = 10
_ITERATIONS = 10
_LEAST_WEIGHT = 1 / 15


def jaccard_graph(nearest: Labels) -> sparse.csr_array:
    """From each cell's nearest cells, among which it counts itself."""
    n, k = nearest.shape
    offsets = np.arange(n + 1, dtype=np.int32) * k
    sets = sparse.csr_array(
        (np.ones(n * k, np.float32), nearest.ravel().astype(np.int32), offsets), (n, n)
    )
    holders, blocks = sets.T.tocsr(), []
    for start in range(0, n, 10_000):
        block = sets[start : start + 10_000] @ holders
        block.data /= 2 * k - block.data
        rows = np.repeat(np.arange(start, start + block.shape[0]), np.diff(block.indptr))
        block.data[(block.data < _LEAST_WEIGHT) | (block.indices == rows)] = 0
        block.eliminate_zeros()
        blocks.append(block.copy())
    return sparse.vstack(blocks, format="csr")


@kernel
def _move(
    indptr: NDArray[Any],
    indices: NDArray[Any],
    weights: NDArray[np.float32],
    degrees: Doubles,
    labels: Labels,
    order: Labels,
    penalty: float,
) -> int:
    """Move nodes to their best neighbouring cluster, and revisit the neighbours of those moved."""
    n = len(labels)
    totals, links, touched = np.zeros(n), np.zeros(n), np.empty(n, np.intp)
    for node in range(n):
        totals[labels[node]] += degrees[node]
    waiting, head, count, moves = np.ones(n, np.bool_), 0, n, 0
    while count:
        node, found = order[head], 0
        waiting[node], head, count = False, (head + 1) % n, count - 1
        for edge in range(indptr[node], indptr[node + 1]):
            if indices[edge] != node:
                cluster = labels[indices[edge]]
                touched[found] = cluster
                found += links[cluster] == 0
                links[cluster] += weights[edge]
        old = new = labels[node]
        totals[old] -= degrees[node]
        best = links[old] - penalty * degrees[node] * totals[old] + 1e-9 * degrees[node]
        for cluster in touched[:found]:
            gain, links[cluster] = links[cluster] - penalty * degrees[node] * totals[cluster], 0
            if gain > best:
                best, new = gain, cluster
        totals[new] += degrees[node]
        if new != old:
            labels[node], moves = new, moves + 1
            for other in indices[indptr[node] : indptr[node + 1]]:
                if not waiting[other] and labels[other] != new:
                    order[(head + count) % n], waiting[other], count = other, True, count + 1
    return moves


def _contracted(graph: sparse.csr_array, labels: Labels) -> sparse.csr_array:
    at = np.arange(len(labels) + 1, dtype=np.int32)
    members = sparse.csr_array((np.ones(len(labels), np.float32), labels.astype(np.int32), at))
    return (members.T.tocsr() @ graph @ members).tocsr()


def louvain(
    graph: sparse.csr_array, resolution: float, rng: np.random.Generator
) -> tuple[Labels, float]:
    """A partition and its modularity. Each iteration starts from the last one's partition."""
    degrees, labels = graph.sum(axis=1, dtype=np.float64), np.arange(graph.shape[0])
    total, quality = degrees.sum(), -np.inf
    for _ in range(_ITERATIONS):
        level, sizes, own, labels = graph, degrees, labels, np.arange(len(labels))
        while True:
            order = rng.permutation(len(own))
            _move(level.indptr, level.indices, level.data, sizes, own, order, resolution / total)
            kept, own = np.unique(own, return_inverse=True)
            if len(kept) == len(own):
                break
            labels, level, sizes = own[labels], _contracted(level, own), np.bincount(own, sizes)
            own = np.arange(len(kept))
        before = quality
        quality = (
            level.diagonal().sum(dtype=np.float64) / total
            - resolution * ((sizes / total) ** 2).sum()
        )
        if quality < before + 1e-5:
            break
    return labels, float(quality)


def tidied(labels: Labels, graph: sparse.csr_array, nearest: Labels) -> Labels:
    """Lone cells join the cluster that they are best linked to."""
    sizes, labels = np.bincount(labels), labels.copy()
    for cell in np.flatnonzero(sizes[labels] == 1):
        row = graph[[cell]]
        links = np.bincount(labels[row.indices], row.data, len(sizes)) / sizes
        # A cell with no link at all follows its nearest cells.
        links = links + 1e-9 * np.bincount(labels[nearest[cell]], minlength=len(sizes))
        labels[cell] = np.argmax(np.where(sizes > 1, links, -1))
    return by_size(labels)
