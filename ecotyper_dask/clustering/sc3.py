"""SC3 (Kiselev et al. 2017): the consensus of k-means on six views of the cells' distances."""

from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from ecotyper_dask.clustering.eigenvectors import leading
from ecotyper_dask.nmf.consensus import consensus
from ecotyper_dask.states.standardise import Floats
from ecotyper_dask.statistics import Doubles, average_ranks
from ecotyper_dask.trees import cut, tree_of

VIEWS = list(product(("euclidean", "pearson", "spearman"), ("pca", "laplacian")))
_MOST_DIMENSIONS = 15


def unit_rows(x: NDArray[np.floating]) -> Floats:
    """Rows whose inner products are their Pearson correlations."""
    centred = np.asarray(x - x.mean(axis=1, keepdims=True), np.float32)
    return np.asarray(centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-30))


def euclidean(x: NDArray[np.floating]) -> NDArray[np.floating]:
    centred = x - x.mean(axis=0)
    squares = centred @ centred.T
    own = np.diag(squares).copy()
    squares *= -2
    squares += own
    squares += own[:, None]
    return np.asarray(np.sqrt(np.maximum(squares, 0, out=squares), out=squares))


def estimate_k(x: Floats) -> int:
    """How many eigenvalues of the standardised cells × genes pass Tracy and Widom's bound."""
    u, v, z = np.sqrt(x.shape[1] - 1), np.sqrt(len(x)), unit_rows(x)
    bound = (u + v) ** 2 + 3.273 * (u + v) * (1 / u + 1 / v) ** (1 / 3)
    gram = z @ z.T if len(z) < z.shape[1] else z.T @ z
    return int((linalg.eigvalsh(gram) * u**2 > bound).sum())


def dimensions(cells: int, rng: np.random.Generator) -> list[int]:
    every = np.arange(max(cells * 4 // 100, 1), -(-cells * 7 // 100) + 1)
    return sorted(rng.permutation(every)[:_MOST_DIMENSIONS].tolist())


def starts(cells: int) -> int:
    """The original's 1,000 for few cells and its 50 for many, with no step between them."""
    return int(np.clip(4e7 / cells**2, 50, 1000))


def view(x: Floats, metric: str, transform: str, count: int) -> Floats:
    """The leading eigenvectors (cells × count) of one transform of one distance."""
    if metric == "euclidean":
        d = euclidean(x)
    else:
        z = unit_rows(average_ranks(x) if metric == "spearman" else x)
        d = 1 - z @ z.T
    if transform == "pca":
        z = unit_rows(d)
        matrix = z @ z.T
    else:
        matrix = np.exp(-d / d.max())
        root = matrix.sum(axis=1) ** -0.5
        matrix *= root * root[:, None]
    return leading(matrix, count)


def _silhouettes(distances: NDArray[np.floating], labels: NDArray[np.intp]) -> Doubles:
    members, at = np.eye(labels.max() + 1)[labels], (np.arange(len(labels)), labels)
    sums, sizes = distances @ members, members.sum(axis=0)
    within, means = sums[at] / np.maximum(sizes[labels] - 1, 1), sums / sizes
    means[at] = np.inf
    between = means.min(axis=1)
    widths = (between - within) / np.maximum(np.maximum(between, within), 1e-30)
    return np.where(sizes[labels] > 1, widths, 0)


def agree(partitions: NDArray[np.intp], k: int) -> tuple[NDArray[np.intp], Doubles, Doubles]:
    """The clusters, the cells' silhouettes, and the consensus of the partitions (runs × cells)."""
    together = consensus(partitions.astype(np.uint8))
    distances = euclidean(together)
    labels = cut(tree_of(distances, "complete"), k)
    return labels, _silhouettes(distances, labels), together
