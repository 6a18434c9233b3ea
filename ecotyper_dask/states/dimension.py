"""How many directions of a matrix stand out from noise, which bounds its number of states."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator, eigsh

from ecotyper_dask.states.shuffle import shuffle_rows
from ecotyper_dask.states.standardise import Codes, Floats

#: With 39 shuffles, beating all but one of them is a test at exactly 5%.
SHUFFLES = 39
DEPTH_GROUPS = 10


def _top_eigenvalues(x: Floats, count: int, rng: np.random.Generator) -> NDArray[np.floating]:
    """The largest squared singular values."""
    x = x if x.shape[0] <= x.shape[1] else x.T
    if len(x) <= max(100, 3 * count):
        return np.linalg.eigvalsh(x @ x.T)[-count:]
    gram = LinearOperator((len(x), len(x)), lambda v: x @ (x.T @ v), dtype=np.float32)
    start = rng.standard_normal(len(x), np.float32)
    return np.asarray(eigsh(gram, count, v0=start, tol=1e-2, return_eigenvectors=False))


def cell_depth(totals: NDArray[np.float64], detected: NDArray[np.integer]) -> NDArray[np.float64]:
    """Cells that were scaled to one total still show their depth in the genes detected."""
    (low, high), (few, many) = np.percentile(totals, [5, 95]), np.percentile(detected, [5, 95])
    return totals if high * few >= many * low else detected.astype(np.float64)


def dimension(
    z: Floats,
    depth: NDArray[np.float64] | None,
    most: int,
    rng: np.random.Generator,
    groups: Codes | None = None,
) -> int:
    """The singular values of `z`, up to `most`, that exceed the largest of its shuffled genes.

    Genes are shuffled within the `groups` that they were standardised in. Among cells, depth alone
    would count as structure: given `depth`, each group is split by it, genes are centred within
    the parts, and cells are scaled to unit length.
    """
    groups = np.zeros(len(z), np.intp) if groups is None else groups
    x = z.T.take(np.lexsort([groups] if depth is None else [depth, groups]), axis=1)
    bounds = np.unique(np.append(0, np.bincount(groups).cumsum()))
    if depth is not None:
        splits = (
            np.linspace(a, b, np.clip((b - a) // 5, 1, DEPTH_GROUPS) + 1)
            for a, b in pairwise(bounds)
        )
        bounds = np.unique(np.concatenate(list(splits)).astype(np.intp))
        for part in np.split(x, bounds[1:-1], axis=1):
            part -= part.mean(axis=1, keepdims=True)
        x /= np.maximum(np.sqrt(np.einsum("ij,ij->j", x, x)), 1e-20)
    if not x.any():
        return 0
    observed = _top_eigenvalues(x, most, rng)
    null = []
    for _ in range(SHUFFLES):
        shuffle_rows(x, bounds, rng.integers(2**63, dtype=np.uint64))
        null.append(_top_eigenvalues(x, 1, rng)[0])
    return int((observed > np.sort(null)[-2]).sum())
