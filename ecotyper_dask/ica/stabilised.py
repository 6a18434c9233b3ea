"""FastICA from many starts, and the components that the starts agree on (Cantini et al. 2019)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ecotyper_dask.states.standardise import Floats
from ecotyper_dask.statistics import Doubles
from ecotyper_dask.trees import cut, tree_of

_MAX_ITERATIONS = 2000
_TOLERANCE = 1e-4
#: Values of one block of sources, which then stays in the processor's cache.
_BLOCK = 100_000


def whitened(scores: Doubles) -> Floats:
    """Principal components (genes × components) with exactly unit variance and no correlation."""
    basis = np.linalg.qr(scores - scores.mean(axis=0))[0]
    return np.ascontiguousarray(basis * np.sqrt(len(scores)), np.float32)


def _orthogonal(w: Doubles) -> Doubles:
    """The nearest orthogonal matrices. A source that is almost normal makes `w` singular."""
    left, _, right = np.linalg.svd(w)
    return np.asarray(left @ right)


def fastica(white: Floats, starts: Doubles) -> Doubles:
    """Unmixing matrices (runs × sources × components), by symmetric FastICA with log cosh.

    The runs advance together, as one matrix product.
    """
    (genes, k), w, going = white.shape, _orthogonal(starts), np.arange(len(starts))
    for _ in range(_MAX_ITERATIONS):
        rows = w[going].reshape(-1, k).astype(np.float32)
        pull, squares, step = np.zeros(rows.shape), np.zeros(len(rows)), _BLOCK // len(rows) + 64
        for block in (white[at : at + step] for at in range(0, genes, step)):
            g = rows @ block.T
            np.tanh(g, out=g)
            pull += g @ block
            squares += np.vecdot(g, g)
        new = _orthogonal((pull - (genes - squares)[:, None] * rows).reshape(-1, k, k) / genes)
        change = np.abs(np.abs(np.vecdot(new, w[going])) - 1).max(axis=1)
        w[going], going = new, going[change >= _TOLERANCE]
        if not len(going):
            break
    return w


class Agreement(NamedTuple):
    """Clusters of the runs' sources, by falling stability."""

    central: NDArray[np.intp]  #: each one's most central source
    stability: Doubles
    labels: NDArray[np.intp]  #: each source's cluster


def agree(similarity: Floats, k: int) -> Agreement:
    """From the absolute correlations of all the runs' sources."""
    labels = cut(tree_of(1 - similarity, "average"), k)
    members = np.eye(k, dtype=np.float32)[labels]
    sums, sizes = (similarity @ members).astype(np.float64), members.sum(axis=0)
    inside = np.bincount(labels, sums[np.arange(len(labels)), labels])
    outside = (sums.sum(axis=0) - inside) / (sizes * (len(labels) - sizes))
    stability = inside / sizes**2 - outside
    order = np.argsort(-stability, kind="stable")
    return Agreement(
        (sums * members).argmax(axis=0)[order], stability[order], np.argsort(order)[labels]
    )


def oriented(sources: Doubles) -> Doubles:
    """Genes × components, each with its longer tail positive and a standard deviation of 1."""
    skew = ((sources - sources.mean(axis=0)) ** 3).sum(axis=0)
    return np.asarray(sources * np.where(skew < 0, -1, 1) / sources.std(axis=0))


def flat_map(similarity: Floats) -> Doubles:
    """Classical scaling of the distances √(1 − similarity), in two dimensions."""
    from scipy.sparse.linalg import eigsh

    centred = similarity - similarity.mean(axis=0)
    centred -= centred.mean(axis=1, keepdims=True)
    values, vectors = eigsh(centred / 2, 2, which="LA", v0=np.cos(np.arange(len(centred))))
    return np.asarray(vectors * np.sqrt(np.maximum(values, 0)), np.float64)
