"""Single-cell atlases with planted states and ecotypes, of any size."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from ecotyper_dask.compiled import kernel
from ecotyper_dask.errors import InputError
from ecotyper_dask.io.digest import digest
from ecotyper_dask.io.ingest import write_store
from ecotyper_dask.io.source import Rows, Source

_BLOCK = 2000
_TABLE = 2**17


@kernel
def _count(
    tables: NDArray[np.int32],
    profile: NDArray[np.intp],
    draws: NDArray[np.uint32],
    ends: NDArray[np.int64],
    genes: int,
) -> tuple[NDArray[np.float32], NDArray[np.int32], NDArray[np.int32]]:
    """CSR counts, where each molecule is the gene that its draw finds in the cell's table."""
    data, indices = np.empty(len(draws) + 1, np.float32), np.empty(len(draws) + 1, np.int32)
    indptr, counts, used = np.zeros(len(ends), np.int32), np.zeros(genes, np.int32), 0
    for cell in range(len(profile)):
        table = tables[profile[cell]]
        for molecule in range(ends[cell], ends[cell + 1]):
            counts[table[draws[molecule]]] += 1
        for gene in range(genes):
            data[used], indices[used] = counts[gene], gene
            used += counts[gene] > 0
            counts[gene] = 0
        indptr[cell + 1] = used
    return data[:used], indices[:used], indptr


@dataclass(frozen=True)
class Atlas:
    """A simulated atlas of UMI counts. Its cells are made block by block, when they are asked for.

    Each cell type raises its own genes, and each of its states a part of those. Each sample has one
    ecotype, which favours one state in every cell type. The truth is in `obs`.
    """

    cells: int = 6000
    genes: int = 2000
    cell_types: int = 4
    states: int = 3  #: in each cell type, and so the number of ecotypes; 1 gives pure noise
    samples: int = 36
    depth: float = 2000  #: median molecules in a cell
    depth_spread: float = 0.4  #: standard deviation of their logarithm
    fold_change: float = 4  #: of a state's markers
    dominance: float = 0.6  #: share of a sample's cells that take its favoured state outright
    independent: bool = False  #: each cell type favours a state of its own: no ecotypes
    seed: int = 0  #: of the genes and their programs
    cohort: int = 0  #: another number gives new samples and cells of the same biology

    def __post_init__(self) -> None:
        if (
            min(self.cells, self.cell_types, self.states, self.samples) < 1
            or self.genes < 4 * self.cell_types * self.states
        ):
            raise InputError(
                "An atlas needs cells, types, states and samples, and four genes for each state."
            )

    @cached_property
    def gene_names(self) -> list[str]:
        return [f"G{i + 1:05d}" for i in range(self.genes)]

    @cached_property
    def _tables(self) -> NDArray[np.int32]:
        """For each type and state, genes repeated in proportion to their expression."""
        rng = np.random.default_rng([self.seed, 0])
        base, tables = rng.lognormal(0, 1, self.genes), []
        own_genes = min(self.genes * 3 // (4 * self.cell_types), 600)
        for own in rng.permutation(self.genes)[: own_genes * self.cell_types].reshape(
            self.cell_types, -1
        ):
            for markers in np.array_split(own[: own_genes * 3 // 4], self.states):
                level = base.copy()
                level[own] *= 5
                level[markers] *= self.fold_change
                tables.append(
                    np.searchsorted(
                        level.cumsum() / level.sum(), (np.arange(_TABLE) + 0.5) / _TABLE
                    )
                )
        return np.array(tables, np.int32)

    @cached_property
    def obs(self) -> pd.DataFrame:
        """Each cell's `CellType` and `Sample`, with its `TrueState` and `TrueEcotype`."""
        rng = np.random.default_rng([self.seed, 1, self.cohort])
        ecotype = rng.permutation(self.samples) % self.states
        favoured = np.stack(
            [
                rng.permutation(ecotype) if self.independent else ecotype
                for _ in range(self.cell_types)
            ]
        )
        sample = np.arange(self.cells) * self.samples // self.cells
        cell_type = rng.integers(self.cell_types, size=self.cells)
        follows = rng.random(self.cells) < self.dominance
        state = np.where(
            follows, favoured[cell_type, sample], rng.integers(self.states, size=self.cells)
        )

        def named(codes: NDArray[Any], pattern: str, count: int) -> pd.Categorical:
            return pd.Categorical.from_codes(codes, [pattern.format(i + 1) for i in range(count)])

        labels = {
            "CellType": named(cell_type, "Type{:02d}", self.cell_types),
            "Sample": named(sample, "Sample{:03d}", self.samples),
            "TrueState": named(state, "T{}", self.states),
            "TrueEcotype": named(
                np.where(self.independent, -1, ecotype[sample]), "TE{}", self.states
            ),
        }
        return pd.DataFrame(labels, [f"Cell{i + 1:07d}" for i in range(self.cells)])

    def blocks(self) -> Iterator[Any]:
        """The counts of successive cells, as CSR."""
        profile = (
            self.obs["CellType"].cat.codes.to_numpy(np.intp) * self.states
            + self.obs["TrueState"].cat.codes.to_numpy()
        )
        for start in range(0, self.cells, _BLOCK):
            rng, own = (
                np.random.default_rng([self.seed, 2, self.cohort, start]),
                profile[start : start + _BLOCK],
            )
            depths = np.ceil(self.depth * rng.lognormal(0, self.depth_spread, len(own))).astype(
                np.int64
            )
            ends = np.concatenate([[0], depths.cumsum()])
            draws = rng.integers(_TABLE, size=ends[-1], dtype=np.uint32)
            yield sparse.csr_matrix(
                _count(self._tables, own, draws, ends, self.genes), (len(own), self.genes)
            )

    def to_anndata(self) -> Any:
        from anndata import AnnData

        counts = sparse.vstack(list(self.blocks()), format="csr")
        return AnnData(counts, obs=self.obs.copy(), var=pd.DataFrame(index=self.gene_names))

    def _mixed(
        self, ecotype: NDArray[Any], ids: list[str], molecules: int, rng: np.random.Generator
    ) -> tuple[NDArray[np.int64], pd.DataFrame]:
        """Counts of mixtures whose cell types favour an ecotype's states, and their fractions."""
        levels = np.array([np.bincount(own, minlength=self.genes) for own in self._tables]) / _TABLE
        fractions = rng.dirichlet(np.full(self.cell_types, 3), len(ids))
        states = rng.dirichlet(np.ones(self.states), fractions.shape) * (1 - self.dominance)
        states[np.arange(len(ids)), :, ecotype] += self.dominance
        counts = rng.poisson(
            molecules * (fractions[..., None] * states).reshape(len(ids), -1) @ levels
        )
        return counts, pd.DataFrame(fractions, ids, self.obs["CellType"].cat.categories)

    def bulk(self, samples: int = 200) -> tuple[pd.DataFrame, pd.DataFrame]:
        """A bulk cohort of the same biology: counts (genes × samples) and its annotation.

        Patients of the first ecotype die at three times the rate of the others.
        """
        rng, ids = (
            np.random.default_rng([self.seed, 3, self.cohort]),
            [f"Patient{i + 1:04d}" for i in range(samples)],
        )
        ecotype = rng.integers(self.states, size=samples)
        counts, _ = self._mixed(ecotype, ids, 1_000_000, rng)
        death, end = rng.exponential(np.where(ecotype, 1800, 600)), rng.uniform(365, 3650, samples)
        annotation = {
            "TrueEcotype": [f"TE{i + 1}" for i in ecotype],
            "Age": rng.integers(40, 85, samples),
            "OS_Time": np.ceil(np.minimum(death, end)),
            "OS_Status": (death <= end).astype(int),
        }
        return pd.DataFrame(counts.T, self.gene_names, ids), pd.DataFrame(
            annotation, pd.Index(ids, name="ID")
        )

    def slide(self, side: int = 30) -> tuple[Any, pd.DataFrame]:
        """A Visium slide of the same biology as AnnData, and its spots' fractions.

        Each ecotype fills one sector of the slide.
        """
        from anndata import AnnData

        rng = np.random.default_rng([self.seed, 4, self.cohort])
        row, place = np.divmod(np.arange(side**2), side)
        turn = np.arctan2(row - side / 2, place - side / 2) / (2 * np.pi) % 1
        ecotype, ids = (
            (turn * self.states).astype(int),
            [f"Spot{i + 1:05d}" for i in range(side**2)],
        )
        counts, fractions = self._mixed(ecotype, ids, 8000, rng)
        obs = {
            "array_row": row,
            "array_col": 2 * place + row % 2,
            "TrueEcotype": [f"TE{i + 1}" for i in ecotype],
        }
        spots = AnnData(
            sparse.csr_matrix(counts, dtype=np.float32),
            pd.DataFrame(obs, ids),
            pd.DataFrame(index=self.gene_names),
        )
        return spots, fractions

    def write(self, path: str | os.PathLike[str]) -> Path:
        """Stream the atlas into a new store, however large it is."""
        path = Path(path)
        if path.exists():
            raise InputError(f"{path}: exists already. Remove it, or choose another path.")
        source = Source(
            "The atlas",
            self.obs,
            self.gene_names,
            lambda _: map(Rows, self.blocks()),
            lambda: digest(self),
            True,
        )
        write_store(source, path, annotation=self.obs)
        return path
