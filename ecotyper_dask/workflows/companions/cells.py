"""Cells with no labels: their variable genes, their principal components, and samples of them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ecotyper_dask.engine import checkpoints
from ecotyper_dask.engine.checkpoints import Arrays
from ecotyper_dask.errors import InputError
from ecotyper_dask.io.source import Source
from ecotyper_dask.io.store import Store
from ecotyper_dask.io.values import Scale
from ecotyper_dask.reduction import variable_genes
from ecotyper_dask.states.draw import random_draw
from ecotyper_dask.states.genes import highest
from ecotyper_dask.states.standardise import Floats, Moments
from ecotyper_dask.statistics import Doubles
from ecotyper_dask.workflows import inputs
from ecotyper_dask.workflows.inputs import Matrix, Rows
from ecotyper_dask.workflows.run import Run
from ecotyper_dask.workflows.streaming import Span, gene_moments, spans

log = logging.getLogger(__name__)

MIN_CELLS = 20
#: The most cells whose principal axes are found. All are projected on them.
FITTED_CELLS = 30_000
#: The most cells, and stored values, in one block. They are fixed, so that rounding is too.
_BLOCK, _BLOCK_VALUES = 4000, 8_000_000
_CAP = 10


def _raw_sums(span: Span) -> Arrays:
    x = span.read().values[span.rows[0]]
    detected = np.bincount(x.indices, np.nan_to_num(x.data) != 0, x.shape[1])
    return {"sums": np.vstack([variable_genes.sums(x), detected])}


def _squares(span: Span, shared: Path) -> Arrays:
    own = checkpoints.load(shared)
    x = span.read().values[span.rows[0]]
    return {"sums": variable_genes.capped_squares(x, own["mean"], own["sd"], float(own["cap"]))}


def log_values(span: Span, genes: Rows) -> Floats:
    """Cells × genes, with missing values as 0."""
    return np.nan_to_num(span.scale.log2(span.read(), genes, span.rows[0]), copy=False)


def _scaled(span: Span, genes: Rows, moments: Moments) -> Floats:
    x = span.scale.log2(span.read(), genes, span.rows[0])
    return np.minimum(moments.standardise(x, np.zeros(len(x), np.intp)), _CAP)


def _shuffled(shared: Path, size: int, seed: int, number: int) -> Floats:
    by_gene = np.random.default_rng([seed, number]).permuted(checkpoints.load(shared)["x"], axis=1)
    return by_gene[:, :size].T


def _scores(block: Callable[[], Floats], axes: Any) -> Doubles:
    return np.asarray(axes.scores(block()))


def _is_fpkm(store: Store) -> bool:
    """Estimated counts are deep and fractional too, but many of them are whole numbers."""
    values = store.read(slice(0, min(len(store.totals), 50))).values.data
    return bool(np.median(store.totals) >= 1e5 and np.mean(values[values > 0] % 1 == 0) < 0.2)


@dataclass(frozen=True)
class Cells:
    run: Run
    name: str
    data: Matrix
    rows: Rows  #: those with counts
    ids: pd.Index  #: of all the input's cells

    @classmethod
    def read(cls, run: Run, source: Source, *, as_given: bool = False) -> "Cells":
        """`as_given` keeps FPKM and the like from being scaled, however their totals differ."""
        data = inputs.read_matrix(run, source, np.zeros(len(source.columns), np.intp), cells=True)
        if (
            as_given
            and data.scale.kind == "counts"
            and run.settings.values is None
            and _is_fpkm(data.store)
        ):
            data, run.record["values"] = replace(data, scale=Scale("linear")), str(Scale("linear"))
            log.info("This method takes such values as %s", data.scale)
        if data.store.facts.missing:
            log.warning("In markers, and in every method but graph, missing values count as 0")
        rows = np.flatnonzero(np.diff(data.store.offsets) * data.store.totals != 0)
        if len(rows) < MIN_CELLS:
            raise InputError(
                f"{source.name}: has {len(rows)} cells with counts, and {MIN_CELLS} are needed."
            )
        if left_out := len(source.columns) - len(rows):
            log.warning("Left out %s cells with no counts", f"{left_out:,}")
        size = int(np.clip(_BLOCK_VALUES // np.diff(data.store.offsets).mean(), 50, _BLOCK))
        return cls(
            run.with_settings(chunk_size=size), source.name, data, rows, source.columns.index
        )

    def spans(self, rows: Rows | None = None) -> list[Span]:
        return list(spans(self.run, self.data, [self.rows if rows is None else rows]))

    def draw(self, size: int, purpose: str) -> Rows:
        """Positions in `rows`."""
        return random_draw(len(self.rows), size, self.run.settings.seed, purpose)

    def _summed(self, task: Callable[..., Arrays], *arguments: Any) -> Doubles:
        paths = self.run.engine.save(
            "Measuring genes", task, [(own, *arguments) for own in self.spans()]
        )
        return np.asarray(sum(checkpoints.load(path)["sums"] for path in paths))

    @cached_property
    def _sums(self) -> Doubles:
        return self._summed(_raw_sums)

    @property
    def detected(self) -> pd.Series:
        """Each gene's share of cells in which it is not 0."""
        return pd.Series(self._sums[2, self.data.genes] / len(self.rows), self.data.genes.index)

    def dense(self, rows: Rows, genes: pd.Series) -> Floats:
        """Log values of some cells × some genes."""
        jobs = [(own, genes.to_numpy()) for own in self.spans(rows)]
        return np.concatenate(self.run.engine.map("Reading cells", log_values, jobs))

    def variable_genes(self, count: int) -> pd.Series:
        n, (first, second, _) = len(self.rows), self._sums
        sd = variable_genes.expected_sd(first / n, (second - first**2 / n) / (n - 1))
        shared = self.run.engine.share({"mean": first / n, "sd": sd, "cap": np.sqrt(n)})
        spread = self._summed(_squares, shared)[self.data.genes]
        if (spread > 0).sum() < 3:
            raise InputError(f"{self.name}: under three genes vary between its cells.")
        return self.data.genes.iloc[highest(spread, min(count, (spread > 0).sum()))]


class Components:
    """Seurat's space: principal components of the variable genes, standardised and capped."""

    def __init__(self, cells: Cells, genes: int, count: int) -> None:
        self.cells, self.run, self.count = cells, cells.run, count
        self.genes = cells.variable_genes(genes).to_numpy()
        self.moments = gene_moments(self.run, cells.data, {"": cells.rows}, {"": self.genes})[""]

    def _blocks(self, rows: Rows) -> list[tuple[Callable[[], Floats], int]]:
        return [
            (partial(_scaled, own, self.genes, self.moments), len(own.rows[0]))
            for own in self.cells.spans(rows)
        ]

    def _reduce(self, fitted: list[Any], every: list[Any]) -> Doubles:
        import dask
        import dask.array as da

        from ecotyper_dask.reduction.pca import principal_axes

        log.info("Finding %s principal components of %s genes", self.count, f"{len(self.genes):,}")
        chunks = [
            da.from_delayed(dask.delayed(block, pure=False)(), (n, len(self.genes)), np.float32)
            for block, n in fitted
        ]
        x = da.concatenate(chunks).rechunk({0: 2 * _BLOCK})
        axes = principal_axes(x, self.count, self.run.engine.connection.client)
        return np.concatenate(
            self.run.engine.map("Projecting cells", _scores, [(block, axes) for block, _ in every])
        )

    def scores(self) -> Doubles:
        rows = self.cells.rows
        return self._reduce(
            self._blocks(rows[self.cells.draw(FITTED_CELLS, "axes")]), self._blocks(rows)
        )

    def null_scores(self) -> Doubles:
        """Those of as many cells again, in which each gene is shuffled on its own."""
        rows = self.cells.rows
        pool = np.concatenate(
            [block() for block, _ in self._blocks(rows[self.cells.draw(_BLOCK, "null")])]
        )
        shared, seed = (
            self.run.engine.share({"x": pool.T.copy()}),
            self.run.settings.seed,
        )
        sizes = np.diff([*range(0, len(rows), _BLOCK), len(rows)]).tolist()
        blocks = [(partial(_shuffled, shared, size, seed, i), size) for i, size in enumerate(sizes)]
        return self._reduce(blocks[: -(-FITTED_CELLS // _BLOCK)], blocks)
