"""Each owned gene's expression in its own cell type, sample by sample.

The estimate is the conditional mean under the model of `ownership`, on the log scale. Three things
keep one type's variation out of another's profile: each profile is brought to one level, so that an
error in a fraction is no state; the other types' main patterns are regressed out, in proportion to
what each gives the gene in each sample; and a sample with too little of a type has no profile.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import svds

from ecotyper_dask.compiled import reordering_kernel
from ecotyper_dask.deconvolution.ownership import GeneFits, noise
from ecotyper_dask.least_squares import Doubles, solve_within, times, weighted_gram
from ecotyper_dask.states.standardise import Floats

#: The genes of each type from which its level and its patterns are learnt.
_ANCHORS = 300
_PATTERNS = 8
_RIDGE = 2.0
#: Shrinks a level that rests on few genes, or on unsteady ones.
_LEVEL_PRIOR = 50.0
#: A sample has a profile where the type has this share of its median gene's variance.
_MIN_SAMPLE_SHARE = 0.25
_OFFSET = 0.2


class Tissue(NamedTuple):
    """What all genes share."""

    amounts: Doubles  #: types × samples: the fractions, at the level of each type's own genes
    patterns: Doubles  #: types × patterns × samples
    present: NDArray[np.bool_]  #: types × samples


def _best(scores: Doubles, genes: NDArray[np.intp]) -> NDArray[np.intp]:
    return genes[np.argsort(-scores[genes], kind="stable")[:_ANCHORS]]


def anchor_genes(fits: GeneFits) -> NDArray[np.intp]:
    """Each type's purest genes, which show its patterns, and its surest, which show its level."""
    owners, types = fits.owners, range(fits.means.shape[1])
    best = [
        _best(by[:, i], np.flatnonzero(owners == i)) for i in types for by in (fits.shares, fits.z)
    ]
    return np.unique(np.concatenate(best))


@reordering_kernel
def _remove_others(
    residuals: Doubles, spread: Doubles, means: Doubles, owners: NDArray[np.intp], weighted: Doubles
) -> None:
    """Ridge regression of each gene on all types' patterns, less the other types' part of it."""
    k, count, n = weighted.shape
    size = k * count
    design, gram, work = np.empty((size, n)), np.empty((size, size)), np.empty((size + 1, size))
    source, b, weights, scratch = np.empty(size, np.intp), np.empty(size), np.ones(n), np.empty(n)
    for gene in range(len(residuals)):
        used = 0
        for j in range(k):
            for pattern in range(count if means[gene, j] > 0 else 0):
                reach = 0.0
                for i in range(n):
                    design[used, i] = weighted[j, pattern, i] * means[gene, j] / spread[gene, i]
                    reach += design[used, i] ** 2
                source[used] = j
                used += reach > 0.002 * n
        weighted_gram(design[:used], weights, scratch, gram)
        times(design[:used], residuals[gene], b)
        for row in range(used):
            gram[row, row] += _RIDGE
        solve_within(gram, b, np.arange(used), work)
        for row in range(used):
            if source[row] != owners[gene]:
                for i in range(n):
                    residuals[gene, i] -= work[-1, row] * design[row, i]


def _deviations(
    x: Floats, means: Doubles, owners: NDArray[np.intp], amounts: Doubles, patterns: Doubles
) -> tuple[Doubles, Doubles]:
    """The owner's change in log(z + 1), and the root of its share (both genes × samples)."""
    fitted, own = means @ amounts, amounts[owners]
    spread = np.sqrt(means**2 @ amounts**2 + noise(fitted))
    # One unit of the owner's expression, so that a count of 0 means the same in every sample.
    offset = own + 1e-6
    changes, precision = np.log((x + offset) / (fitted + offset)), (fitted + offset) / spread
    centre = np.average(changes, axis=1, weights=precision**2, keepdims=True)
    residuals = precision * (changes - centre)
    _remove_others(residuals, spread, means, owners, patterns * amounts[:, None])
    weights = means[np.arange(len(x)), owners, None] * own / spread
    return centre + weights * residuals, weights


def _main_patterns(changes: Doubles) -> Doubles:
    """The leading principal components over samples, each with a variance of 1."""
    found = np.zeros((_PATTERNS, changes.shape[1]))
    count = min(_PATTERNS, min(changes.shape) // 3)
    if count and np.ptp(changes, axis=1).any():
        z = changes - changes.mean(axis=1, keepdims=True)
        z /= np.maximum(z.std(axis=1, keepdims=True), 1e-9)
        found[:count] = svds(z, count, v0=np.ones(min(z.shape)))[2] * np.sqrt(z.shape[1])
    return found


def learn_tissue(fractions: Doubles, x: Floats, fits: GeneFits) -> Tissue:
    """From the anchor genes' values and fits."""
    means, owners = fits.means, fits.owners
    amounts, members = fractions.copy(), {i: owners == i for i in np.unique(owners)}
    for _ in range(3):
        for i, own in members.items():
            fitted = means[own] @ amounts + _OFFSET
            part = means[own, i, None] * amounts[i] / fitted
            excess = np.minimum((x[own] + _OFFSET) / fitted, 10) - 1
            # Steady genes tell the level, and the others tell the state.
            steady = part / (excess.var(axis=1, keepdims=True) + 0.01)
            slope = (steady * excess).sum(axis=0) / ((steady * part).sum(axis=0) + _LEVEL_PRIOR)
            amounts[i] *= np.clip(1 + slope, 0.2, 5)
    patterns = np.zeros((len(amounts), _PATTERNS, amounts.shape[1]))
    present = np.zeros(amounts.shape, bool)
    for _ in range(2):
        before = patterns.copy()
        for i, own in members.items():
            pure = _best(fits.shares[:, i], np.flatnonzero(own))
            changes, weights = _deviations(x[pure], means[pure], owners[pure], amounts, before)
            patterns[i] = _main_patterns(changes)
            present[i] = np.median(weights, axis=0) ** 2 > _MIN_SAMPLE_SHARE
    return Tissue(amounts, patterns, present)


def purify(x: Floats, means: Doubles, owners: NDArray[np.intp], tissue: Tissue) -> Floats:
    """The genes' expression in their owners (genes × samples), on the bulk's linear scale."""
    changes, _ = _deviations(x, means, owners, tissue.amounts, tissue.patterns)
    level = means[np.arange(len(x)), owners, None]
    z = (level + 1) * np.exp(np.minimum(changes, 10)) - 1
    # A type holds no more of a gene than the whole sample does, give or take measurement.
    return np.clip(z, 0, 1.5 * x / (tissue.amounts[owners] + 1e-9)).astype(np.float32)
