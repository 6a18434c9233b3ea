"""The gene filters."""

import numpy as np
from numpy.typing import NDArray

from ecotyper_dask.states.standardise import Codes, Floats, Moments
from ecotyper_dask.statistics import Doubles, RankSums, benjamini_hochberg

MIN_GENES = 50
#: Cells of each type in the test for cell type specific genes.
TESTED_CELLS = 500
DISPERSED_GENES = 1000


def compare_types(x: Floats, types: Codes, groups: Codes) -> tuple[Doubles, Doubles]:
    """Each type against the rest (genes × types): the Wilcoxon p-value and the difference in mean.

    `x` is overwritten. Where no other type has measured a gene, its p-value is 0 and its
    difference infinite.
    """
    missing = np.isnan(x)
    z = Moments.of(x, groups).standardise(x, groups)
    members = [types == i for i in range(types.max() + 1)]
    sums = np.stack([z[rows].sum(axis=0, dtype=np.float64) for rows in members], axis=1)
    counts = np.stack([(~missing[rows]).sum(axis=0) for rows in members], axis=1)
    others = counts.sum(axis=1, keepdims=True) - counts
    with np.errstate(divide="ignore", invalid="ignore"):
        difference = sums / counts - (sums.sum(axis=1, keepdims=True) - sums) / others
    z[missing] = np.nan
    alone = (counts > 0) & (others == 0)
    return np.where(alone, 0, RankSums.of(z.T, types).p_values()), np.where(
        alone, np.inf, difference
    )


def specific_genes(p: Doubles, difference: Doubles) -> NDArray[np.bool_]:
    """The genes that are higher in one type, at a false discovery rate of 5%."""
    alone = np.isposinf(difference)
    return alone | (benjamini_hochberg(np.where(alone, np.nan, p)) <= 0.05) & (difference > 0)


def highest(scores: Doubles, n: int) -> NDArray[np.intp]:
    """The positions of the `n` highest scores, in their original order."""
    return np.sort(np.argsort(-scores, kind="stable")[:n])


def dispersion_scores(mean: Doubles, variance: Doubles) -> Doubles:
    """How far each gene's variance over mean lies from that of genes with a similar mean."""
    with np.errstate(divide="ignore", invalid="ignore"):
        # Centred values, such as log ratios, have no mean to divide by.
        dispersion = variance / mean if mean.min() > 0 else variance
        bins = np.searchsorted(np.quantile(mean, np.linspace(0.1, 1, 19)), mean)
        scores = np.zeros(len(mean))
        for members in (bins == i for i in np.unique(bins)):
            deviation = np.abs(dispersion[members] - np.median(dispersion[members]))
            scores[members] = deviation / (1.4826 * np.median(deviation))
    return np.nan_to_num(scores)
