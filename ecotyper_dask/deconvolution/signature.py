"""A signature matrix from labelled cells, after CIBERSORTx (Newman et al. 2019)."""

import numpy as np
from numpy.typing import NDArray

from ecotyper_dask.least_squares import Doubles
from ecotyper_dask.statistics import benjamini_hochberg, welch

REPLICATES = 5
#: The range of genes for each cell type, within which the condition number decides.
GENES = range(300, 501, 10)
_MAX_Q = 0.01


def replicate_weights(cells: int, rng: np.random.Generator) -> Doubles:
    """Rows that average all the cells, and then a random half for each replicate."""
    halves = [rng.permutation(cells) < -(-cells // 2) for _ in range(REPLICATES)]
    weights = np.array([np.ones(cells), *halves])
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def choose_genes(replicates: Doubles) -> NDArray[np.intp]:
    """The signature's genes, in order, from profiles of cell types × replicates × genes."""
    types, count, _ = replicates.shape
    means = replicates.mean(axis=1)
    logged = np.log2(replicates.reshape(types * count, -1).T + 1)
    ranked = []
    for i in range(types):
        # Against the runner-up, since a gene that two types share tells neither from the other.
        change = (means[i] + 1) / (np.delete(means, i, axis=0).max(axis=0) + 1)
        q = benjamini_hochberg(welch(logged, np.arange(types * count) // count == i))
        passed = np.flatnonzero((q <= _MAX_Q) & (change > 1))
        ranked.append(passed[np.argsort(-change[passed], kind="stable")])
    sets = [np.unique(np.concatenate([own[:size] for own in ranked])) for size in GENES]
    return min(sets, key=lambda genes: np.linalg.cond(means[:, genes]) if len(genes) else 0)
