"""Likelihoods that cost the same for any number of cells or genes.

The one term that ties a gene to a cell is (x + 1/δ) log(1 + size × μδ). It is smooth in log size,
so its values at about twenty Chebyshev nodes give it for every cell, to ten digits. One pass over
the non-zero counts then turns a gene's sum over cells, or a cell's over genes, into one over nodes.
"""

import math

import numpy as np

from ecotyper_dask.basics.model import Data, State
from ecotyper_dask.compiled import kernel, reordering_kernel
from ecotyper_dask.statistics import Doubles

_DIGITS = 10


@kernel
def nodes_for(sizes: Doubles, margin: float) -> Doubles:
    """Enough nodes for the log sizes, and for as far again as `margin` on either side."""
    centre, half = (sizes.max() + sizes.min()) / 2, (sizes.max() - sizes.min()) / 2 + margin
    # The term's nearest singularities lie π from the real line.
    count = int(_DIGITS * np.log(10) / np.arcsinh(np.pi / half)) + 2
    return centre + half * np.cos(np.pi * np.arange(count) / (count - 1))


@kernel
def weights_at(nodes: Doubles, size: float, out: Doubles) -> None:
    """What each node's value contributes at a log size, by the barycentric formula."""
    total = 0.0
    for m in range(len(nodes)):
        out[m] = (1 - 2 * (m & 1)) / (size - nodes[m] + 1e-200)
        out[m] /= 2 if m == 0 or m == len(nodes) - 1 else 1
        total += out[m]
    for m in range(len(nodes)):
        out[m] /= total


@reordering_kernel
def gene_weights(data: Data, state: State) -> tuple[Doubles, Doubles]:
    """The nodes' sizes, and their weights for each gene's counts and, last, for a count of 1."""
    nodes, q = nodes_for(state.size, 0.01), len(state.mu)
    cells, weights = np.empty((len(state.size), len(nodes))), np.zeros((q + 1, len(nodes)))
    for cell in range(len(cells)):
        weights_at(nodes, state.size[cell], cells[cell])
        for m in range(len(nodes)):
            weights[q, m] += cells[cell, m]
    for gene in range(q):
        for entry in range(data.indptr[gene], data.indptr[gene + 1]):
            at, count = np.uintp(data.cells[entry]), np.float64(data.counts[entry])
            for m in range(len(nodes)):
                weights[gene, m] += count * cells[at, m]
    return np.exp(nodes), weights


@kernel
def of_dispersion(data: Data, gene: int, delta: float) -> float:
    """The part of a gene's log likelihood that depends on its log δ alone."""
    r, total = np.exp(-delta), 0.0
    base = math.lgamma(r)
    for entry in range(data.level_ptr[gene], data.level_ptr[gene + 1]):
        total += data.repeats[entry] * (math.lgamma(data.levels[entry] + r) - base)
    return total if data.least_delta < delta < 15 else -np.inf


@kernel
def of_gene(
    data: Data, sizes: Doubles, weights: Doubles, gene: int, mu: float, delta: float
) -> float:
    """The rest of it."""
    t, r, total = np.exp(mu + delta), np.exp(-delta), data.gene_totals[gene] * (mu + delta)
    for m in range(len(sizes)):
        total -= (weights[gene, m] + r * weights[-1, m]) * np.log(1 + sizes[m] * t)
    return float(total)


@reordering_kernel
def cell_values(data: Data, state: State, nodes: Doubles) -> Doubles:
    """Each cell's log likelihood at each node, without what its size does not change."""
    values, sizes = np.zeros((len(state.size), len(nodes))), np.exp(nodes)
    own, shared = np.empty(len(nodes)), np.zeros(len(nodes))
    for gene in range(len(state.mu)):
        t, r = np.exp(state.mu[gene] + state.delta[gene]), np.exp(-state.delta[gene])
        for m in range(len(nodes)):
            own[m] = np.log(1 + sizes[m] * t)
            shared[m] += r * own[m]
        for entry in range(data.indptr[gene], data.indptr[gene + 1]):
            at, count = np.uintp(data.cells[entry]), np.float64(data.counts[entry])
            for m in range(len(nodes)):
                values[at, m] -= count * own[m]
    for cell in range(len(values)):
        for m in range(len(nodes)):
            values[cell, m] += data.cell_totals[cell] * nodes[m] - shared[m]
    return values
