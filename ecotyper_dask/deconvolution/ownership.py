"""Which cell type, if any, accounts for a gene's variation in bulk.

A gene's bulk value is x = Σ f z + e. Each type's z varies about its mean μ in proportion to μ, so
the bulk's variance is proportional to v = Σ (fμ)² + noise, of which a type has the share (fμ)² / v.
One bulk residual cannot be split among types without making them look alike, so a gene goes to one
type or to none.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ecotyper_dask.compiled import kernel, reordering_kernel
from ecotyper_dask.least_squares import Doubles, mix, nnls, times, weighted_gram
from ecotyper_dask.states.genes import MIN_GENES
from ecotyper_dask.states.standardise import Floats

#: The least share that an owner has of the variance, on average over its own cells.
MIN_SHARE = 0.6
#: The fewest standard errors by which an owner's mean exceeds 0.
MIN_Z = 3.0
_REWEIGHTINGS = 4
_MARKERS = 20
_RARE = 0.05
_MARKER_RATIO = 5


@kernel
def noise(fitted: Any) -> Any:
    """The variance of measurement, and of counting 20 reads for each unit of expression."""
    return 0.1 * fitted**2 + 0.05 * (fitted + 0.05)


@reordering_kernel
def _fit(fractions: Doubles, x: Floats) -> tuple[Doubles, Doubles, Doubles]:
    k, n = fractions.shape
    means, shares = np.zeros((len(x), k)), np.zeros((len(x), k))
    precision = np.zeros((len(x), k, k))
    squares, cubes, b, work = fractions**2, fractions**3, np.empty(k), np.empty((k + 1, k))
    y, fitted, weights, scratch = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    free, amounts = np.empty(k, np.intp), fractions.sum(axis=1)
    for gene in range(len(x)):
        mean, gram, level = means[gene], precision[gene], 1e-6
        for i in range(n):
            y[i] = x[gene, i]
            level += y[i] / n
        for i in range(n):
            weights[i] = 1 / (y[i] + level) ** 2
        for _ in range(_REWEIGHTINGS):
            weighted_gram(fractions, weights, scratch, gram)
            for i in range(n):
                scratch[i] = weights[i] * y[i]
            times(fractions, scratch, b)
            for j in range(k):
                gram[j, j] *= 1 + 1e-9
            nnls(gram, b, mean, free, work)
            mix(fractions, mean, fitted)
            mix(squares, mean * mean, weights)
            for i in range(n):
                # The last term keeps the samples that lack the gene from outweighing all others.
                weights[i] = 1 / (weights[i] + noise(fitted[i]) + (0.05 * level) ** 2)
        times(cubes, weights, b)
        misfit = 1e-12
        for i in range(n):
            misfit += weights[i] * (y[i] - fitted[i]) ** 2 / (n - k)
        for j in range(k):
            shares[gene, j] = b[j] * mean[j] ** 2 / amounts[j]
            for other in range(k):
                gram[j, other] /= misfit
    return means, shares, precision


class GeneFits(NamedTuple):
    """Tables of genes × cell types."""

    means: Doubles
    shares: Doubles
    z: Doubles  #: each mean over its standard error

    @property
    def owners(self) -> NDArray[np.intp]:
        """Each gene's cell type, or −1."""
        sure = np.where(self.z > MIN_Z, self.means, 0)
        # A rare type's marker carries the errors in that type's fractions, whoever has most of it.
        least = np.maximum(sure.max(axis=1, keepdims=True) / _MARKER_RATIO, 1)
        shares = np.where(sure >= least, self.shares, 0)
        return np.where(shares.max(axis=1) > MIN_SHARE, shares.argmax(axis=1), -1)


def fit_genes(fractions: Doubles, x: Floats) -> GeneFits:
    """Reweighted NNLS of each gene (genes × samples) on the fractions (types × samples)."""
    means, shares, precision = _fit(np.ascontiguousarray(fractions), np.ascontiguousarray(x))
    return GeneFits(means, shares, means / np.sqrt(np.einsum("gkk->gk", np.linalg.inv(precision))))


def markers_of_rare_types(fits: GeneFits, fractions: Doubles) -> dict[int, NDArray[np.intp]]:
    """For each rare type that owns too few genes: of its surest genes, those it raises most."""
    level = fits.means @ fractions.mean(axis=1)
    raised = fits.means / np.maximum(level, 1e-9)[:, None]
    z = np.where((raised > 3) & (level > 1)[:, None], fits.z, 0)
    owned, markers = np.bincount(fits.owners + 1, minlength=len(fractions) + 1)[1:], {}
    for i in np.flatnonzero((fractions.mean(axis=1) < _RARE) & (owned < MIN_GENES)).tolist():
        genes = np.flatnonzero((z.argmax(axis=1) == i) & (z[:, i] > 3))
        genes = genes[np.argsort(-z[genes, i], kind="stable")[: 3 * _MARKERS]]
        if len(genes) >= 5:
            markers[i] = genes[np.argsort(-raised[genes, i], kind="stable")[:_MARKERS]]
    return markers


def calibrated(fraction: Doubles, markers: Floats) -> Doubles:
    """A type's fractions, predicted from its markers (genes × samples) if those agree with them.

    Error in a rare type's fractions hands its genes to the commonest type, and the median of many
    markers has far less of it.
    """
    score = np.median(markers / markers.mean(axis=1, keepdims=True), axis=0).astype(np.float64)
    if not score.std() or np.corrcoef(score, fraction)[0, 1] < 0.7:
        return fraction
    slope, intercept = np.polyfit(score, fraction, 1)
    # A negative intercept is the markers' expression in other types.
    predicted = np.maximum(score + min(intercept, 0) / slope, 0.2 * score)
    return np.asarray(predicted * fraction.mean() / predicted.mean())
