"""Bulk tumours with planted states and ecotypes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ecotyper_dask.errors import InputError

_OWN_GENES = 200


@dataclass(frozen=True, eq=False)
class Cohort:
    """Simulated TPM of bulk samples, each a mixture of cell types.

    Every type expresses every gene, and 200 of its own far more. A state raises some of its
    type's own genes and as many of the shared ones, which then leak into the other types' signal.
    """

    samples: int = 240
    genes: int = 4000
    cell_types: int = 6  #: from 40% to 5% of the tissue on average
    states: int = 4  #: in each cell type, and so the number of ecotypes
    specificity: float = 100  #: how much more a type expresses its own genes
    fold_change: float = 4  #: of a state's markers
    dominance: float = 0.9  #: chance that a cell type takes the state of the sample's ecotype
    independent: bool = False  #: each cell type's state is its own affair: no ecotypes
    #: Samples × cell types, in place of `samples` and `cell_types`.
    given_fractions: pd.DataFrame | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.genes < 2 * _OWN_GENES * self.fractions.shape[1]:
            raise InputError(f"A cohort needs {2 * _OWN_GENES} genes for each cell type.")

    @cached_property
    def fractions(self) -> pd.DataFrame:
        """Each cell type's share of each sample's RNA."""
        if self.given_fractions is not None:
            return self.given_fractions
        mean = np.geomspace(8, 1, self.cell_types)
        return pd.DataFrame(
            np.random.default_rng([self.seed, 0]).dirichlet(40 * mean / mean.sum(), self.samples),
            [f"Sample{i + 1:05d}" for i in range(self.samples)],
            [f"Type{i + 1:02d}" for i in range(self.cell_types)],
        )

    @cached_property
    def truth(self) -> pd.DataFrame:
        """Each sample's state of each cell type and its `TrueEcotype`, as numbers from 0."""
        rng, shape = np.random.default_rng([self.seed, 1]), self.fractions.shape
        ecotype = rng.permutation(shape[0]) % self.states
        follows = rng.random(shape) < (0 if self.independent else self.dominance)
        states = np.where(follows, ecotype[:, None], rng.integers(self.states, size=shape))
        table = pd.DataFrame(states, self.fractions.index, self.fractions.columns)
        return table.assign(TrueEcotype=ecotype)

    @cached_property
    def _levels(self) -> NDArray[np.float64]:
        """Cell types × states × genes."""
        rng, types = np.random.default_rng([self.seed, 2]), self.fractions.shape[1]
        base = rng.lognormal(0, 1.2, self.genes) * rng.lognormal(0, 0.5, (types, self.genes))
        levels = np.repeat(base[:, None], self.states, axis=1)
        own, shared = np.split(rng.permutation(self.genes), [types * _OWN_GENES])
        for level, genes in zip(levels, own.reshape(types, -1), strict=True):
            level[:, genes] *= self.specificity * rng.lognormal(0, 0.5, len(genes))
            for pool in (genes, rng.choice(shared, _OWN_GENES, replace=False)):
                markers = np.array_split(pool[: _OWN_GENES * 3 // 4], self.states)
                for state, raised in enumerate(markers):
                    level[state, raised] *= self.fold_change
        return 1e6 * levels / levels.sum(axis=2, keepdims=True)

    def _table(self, values: NDArray[Any], columns: pd.Index) -> pd.DataFrame:
        return pd.DataFrame(values.T, [f"G{i + 1:05d}" for i in range(self.genes)], columns)

    @property
    def signature(self) -> pd.DataFrame:
        """The mean of each type's states, in the genes that one type expresses ten times more."""
        means = self._levels.mean(axis=1)
        ordered = np.sort(means, axis=0)
        return self._table(means, self.fractions.columns)[ordered[-1] > 10 * ordered[-2]]

    @cached_property
    def expression(self) -> pd.DataFrame:
        """Genes × samples, with noise in each cell type's expression and in the measurement."""
        rng, shares = np.random.default_rng([self.seed, 3]), self.fractions.to_numpy()
        states, types = self.truth.to_numpy()[:, :-1], np.arange(shares.shape[1])
        bulk = np.empty((len(shares), self.genes), np.float32)
        for row, share, state in zip(bulk, shares, states, strict=True):
            noise = rng.standard_normal((len(types) + 1, self.genes), np.float32)
            row[:] = share @ (self._levels[types, state] * np.exp(0.3 * noise[1:]))
            row *= np.exp(0.1 * noise[0])
            row *= 1e6 / row.sum()
        return self._table(bulk, self.fractions.index)
