"""How many directions of a matrix stand out from noise, which bounds its number of states."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator, eigsh

from ecotyper_dask.states.shuffle import shuffle_rows
from ecotyper_dask.states.standardise import Floats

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


def dimension(
    z: Floats, depth: NDArray[np.float64] | None, most: int, rng: np.random.Generator
) -> int:
    """The singular values of `z`, up to `most`, that exceed the largest of its shuffled genes.

    Among cells, depth alone would count as structure. Given `depth`, genes are therefore centred
    and shuffled within groups of similar depth, and cells are scaled to unit length.
    """
    if depth is None:
        x, bounds = z.T.copy(), np.array([0, len(z)])
    else:
        x = z.T.take(np.argsort(depth, kind="stable"), axis=1)
        bounds = np.unique(np.linspace(0, len(z), DEPTH_GROUPS + 1).astype(np.intp))
        groups = np.split(x, bounds[1:-1], axis=1)
        for group in groups:
            group -= group.mean(axis=1, keepdims=True)
        x /= np.maximum(np.sqrt(np.einsum("ij,ij->j", x, x)), 1e-20)
    if not x.any():
        return 0
    observed = _top_eigenvalues(x, most, rng)
    null = []
    for _ in range(SHUFFLES):
        shuffle_rows(x, bounds, rng.integers(2**63, dtype=np.uint64))
        null.append(_top_eigenvalues(x, 1, rng)[0])
    return int((observed > np.sort(null)[-2]).sum())
