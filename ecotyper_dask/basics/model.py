"""The model's data and its starting point.

A count is negative binomial, with mean φνμ and size 1/δ. ν ~ Gamma(1/θ, 1/(sθ)) for the θ of the
cell's batch; s and θ are Exp(1); log μ ~ N(m, ½). With regression, log δ follows a trend in log μ
with Student's t errors; without, it is N(0, ½). With spike-ins, their counts are Poisson(ν × input)
and φ/n is uniform on the simplex; without, φ is 1 and the sum of log μ is fixed.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ecotyper_dask.basics.size_factors import size_factors
from ecotyper_dask.statistics import Doubles

#: The trend's coefficients: an intercept, a slope, and ten Gaussian bumps.
TERMS = 12


class Data(NamedTuple):
    """Counts as CSR genes × cells, and their sufficient statistics."""

    indptr: NDArray[np.int64]
    cells: NDArray[np.int32]
    counts: NDArray[np.float32]
    gene_totals: Doubles
    cell_totals: Doubles
    #: Each gene's distinct counts above 0, and how many cells have each, as CSR too.
    level_ptr: NDArray[np.int64]
    levels: Doubles
    repeats: Doubles
    batches: NDArray[np.intp]
    prior_means: Doubles
    spike_totals: Doubles  #: in each cell
    spike_input: float  #: the molecules added to each cell, or 0
    regression: bool
    least_delta: float = math.log(1e-3)  #: the original's bound on δ, which is part of its prior


class State(NamedTuple):
    """The parameters, as logarithms but for β, and the widths of their proposals."""

    mu: Doubles
    delta: Doubles
    size: Doubles  #: φν
    phi: Doubles
    s: Doubles
    theta: Doubles
    beta: Doubles
    sigma: Doubles  #: one value
    mu_widths: Doubles
    delta_widths: Doubles
    size_widths: Doubles
    joint_widths: Doubles  #: of the moves of all δ with β, and with σ


def _mode(values: Doubles) -> float:
    from scipy.stats import gaussian_kde

    grid = np.linspace(values.min(), values.max(), 512)
    return float(
        grid[gaussian_kde(values, "silverman")(grid).argmax()] if np.ptp(values) else grid[0]
    )


def prepare(
    counts: sparse.csr_array,
    batches: NDArray[np.intp],
    spike_totals: Doubles,
    spike_input: float,
    *,
    regression: bool,
    empirical: bool,
) -> tuple[Data, State]:
    """From cells × genes. `empirical` centres each μ's prior on the gene's own mean."""
    factors, by_gene = size_factors(counts), counts.T.tocsr()
    by_gene.eliminate_zeros()
    scaled = sparse.diags_array(1 / factors) @ counts
    mean, (n, q) = scaled.mean(axis=0), counts.shape
    floored = np.maximum(mean, mean[mean > 0].min())
    excess = np.clip((scaled.power(2).mean(axis=0) - mean) / floored**2 - 1, 0.05, 10)
    nu = spike_totals / spike_input if spike_input else factors
    phi = factors / nu / np.mean(factors / nu)
    genes = np.repeat(np.arange(q), np.diff(by_gene.indptr))
    pairs, repeats = np.unique(genes << 32 | by_gene.data.astype(np.int64), return_counts=True)
    data = Data(
        by_gene.indptr.astype(np.int64),
        by_gene.indices.astype(np.int32),
        by_gene.data.astype(np.float32),
        by_gene.sum(axis=1, dtype=np.float64),
        counts.sum(axis=1, dtype=np.float64),
        np.searchsorted(pairs >> 32, np.arange(q + 1)),
        (pairs & (2**32 - 1)).astype(np.float64),
        repeats.astype(np.float64),
        batches,
        empirical * (np.log(floored / (_mode(nu) if spike_input else 1)) - 0.25),
        spike_totals.astype(np.float64),
        float(spike_input),
        regression,
    )
    state = State(
        np.log(floored / np.mean(phi * nu)),
        np.log(excess),
        np.log(phi * nu),
        np.log(phi),
        np.log(nu),
        np.full(batches.max() + 1, np.log(0.5)),
        np.zeros(TERMS),
        np.zeros(1),
        2 / np.sqrt(n * mean / (1 + mean * excess) + 2),
        np.ones(q),
        np.minimum(2 / np.sqrt(data.cell_totals), 0.3),
        np.array([0.5, 1 / np.sqrt(q)]),
    )
    return data, state
