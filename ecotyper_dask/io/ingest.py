"""Stream a source into a store, surveying its values on the way."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import zarr
from numpy.typing import NDArray
from scipy import sparse
from zarr.codecs import BloscCodec, Crc32cCodec

from ecotyper_dask.compiled import kernel
from ecotyper_dask.errors import InputError
from ecotyper_dask.io.atomic import atomically
from ecotyper_dask.io.source import Source, slices
from ecotyper_dask.io.store import FILL, FORMAT, MARK, TOTALS
from ecotyper_dask.io.transpose import Transposer
from ecotyper_dask.io.values import Facts

_CHUNK_VALUES = 2**20
_GLANCE_BLOCKS = 8
GeneChoice = Callable[[list[str]], NDArray[np.bool_]]


@kernel
def _survey(
    indptr: NDArray[np.int64],
    indices: NDArray[np.int32],
    data: NDArray[np.float32],
    row_totals: NDArray[np.float64],
    column_totals: NDArray[np.float64],
) -> tuple[float, float, bool, int, int]:
    """Add the positive values to the totals, and turn infinite ones into missing ones."""
    low, high, integers, negative, missing = np.inf, -np.inf, True, 0, 0
    for row in range(len(row_totals)):
        total = 0.0
        for entry in range(np.uintp(indptr[row]), np.uintp(indptr[row + 1])):
            value = np.float64(data[entry])
            if not np.isfinite(value):
                data[entry] = np.nan
                missing += 1
                continue
            low, high = min(low, value), max(high, value)
            integers &= value == np.floor(value)
            if value < 0:
                negative += 1
            else:
                total += value
                column_totals[np.uintp(indices[entry])] += value
        row_totals[row] += total
    return low, high, integers, negative, missing


class _Survey:
    """Reads a source once, as blocks of columns, and remembers what it saw."""

    def __init__(
        self, source: Source, keep: GeneChoice | None, advance: Callable[[int], None]
    ) -> None:
        self.source, self.advance = source, advance
        self.keep = keep or (lambda genes: np.ones(len(genes), bool))
        self.facts, self.totals = Facts(), np.zeros(len(source.columns))
        self.genes: list[str] = []
        self.gene_totals, self.seen = np.zeros(0), 0

    def look(self, values: Any, row_totals: NDArray[Any], column_totals: NDArray[Any]) -> Any:
        with np.errstate(over="ignore"):
            block = sparse.csr_array(values.astype(np.float32, copy=False))
        block.sum_duplicates()
        indptr, indices = block.indptr.astype(np.int64), block.indices.astype(np.int32, copy=False)
        self.facts += Facts(*_survey(indptr, indices, block.data, row_totals, column_totals))
        if block.nnz < block.shape[0] * block.shape[1]:
            self.facts += Facts(0.0, 0.0)
        self.advance(block.shape[0])
        return sparse.csr_array((block.data, indices, indptr.astype(np.int32)), block.shape)

    def _chosen(self, genes: list[str]) -> NDArray[np.intp]:
        chosen = np.flatnonzero(self.keep(genes) & (np.array(genes, object) != ""))
        self.seen += len(genes)
        self.source.check_genes(self.seen)
        self.genes += [genes[i] for i in chosen]
        return chosen

    def by_columns(self, folder: Path, genes: list[str]) -> Iterator[Any]:
        chosen, totals, done = self._chosen(genes), np.zeros(len(genes)), 0
        for rows in self.source.rows(folder):
            n = rows.values.shape[0]
            block = self.look(rows.values, self.totals[done : done + n], totals)
            done += n
            yield block if len(chosen) == len(genes) else block[:, chosen]
        self.gene_totals = totals[chosen]

    def by_genes(self, folder: Path) -> Iterator[Any]:
        transposer, gene_totals = Transposer(folder, len(self.totals)), []
        for values, genes in self.source.rows(folder):
            totals = np.zeros(values.shape[0])
            block, chosen = self.look(values, totals, self.totals), self._chosen(genes or [])
            transposer.add(block if len(chosen) == len(totals) else block[chosen])
            gene_totals.append(totals[chosen])
        if not gene_totals:
            raise InputError(f"{self.source.name}: the matrix has no genes.")
        self.gene_totals = np.concatenate(gene_totals)
        yield from transposer


class Glance(NamedTuple):
    genes: list[str]
    facts: Facts
    totals: NDArray[np.float64]
    whole: bool  #: whether the facts and totals are of every value


def glance(source: Source) -> Glance:
    """A source's genes, and the facts of its first blocks."""
    survey, totals, genes, whole = (
        _Survey(source, None, lambda _: None),
        [],
        list(source.genes or ()),
        True,
    )
    with tempfile.TemporaryDirectory() as folder:
        for number, (values, names) in enumerate(source.rows(Path(folder))):
            if number == _GLANCE_BLOCKS:
                whole = False
                if source.genes is not None or source.list_genes:
                    genes = source.list_genes() if source.list_genes else genes
                    break
            genes += names or []
            if whole:
                totals.append(np.zeros(values.shape[0]))
                survey.look(
                    values, totals[-1], survey.totals if names else np.zeros(values.shape[1])
                )
    if not totals:
        raise InputError(f"{source.name}: the matrix has no genes.")
    return Glance(
        genes,
        survey.facts,
        survey.totals if source.genes is None else np.concatenate(totals),
        whole,
    )


def _encoded(kind: str, version: str = "0.1.0", **more: Any) -> dict[str, Any]:
    return {"encoding-type": kind, "encoding-version": version, **more}


class _Appender:
    """Grows an array by whole chunks, so that no chunk is written twice."""

    def __init__(self, group: Any, name: str) -> None:
        self.group, self.name = group, name
        self.array: Any = None
        self.waiting: list[NDArray[Any]] = []

    def add(self, values: NDArray[Any], last: bool = False) -> None:
        self.waiting.append(values)
        if not last and sum(part.size for part in self.waiting) < 4 * _CHUNK_VALUES:
            return
        values = np.concatenate(self.waiting)
        rest = tuple(max(n, 1) for n in values.shape[1:])
        rows = (
            self.array.chunks[0]
            if self.array is not None
            else max(1, min(len(values), _CHUNK_VALUES // int(np.prod(rest))))
        )
        whole = len(values) if last else len(values) // rows * rows
        if self.array is None:
            self.array = self.group.create_array(
                self.name,
                shape=(whole, *values.shape[1:]),
                dtype=values.dtype,
                chunks=(rows, *rest),
                fill_value=FILL[values.dtype.kind],
                compressors=[BloscCodec(cname="lz4", clevel=3, shuffle="shuffle"), Crc32cCodec()],
                attributes=_encoded("array", "0.2.0"),
                config={"write_empty_chunks": True},
            )
            self.array[...] = values[:whole]
        else:
            self.array.append(values[:whole])
        self.waiting = [values[whole:].copy()]


def _write_matrix(root: Any, blocks: Iterable[Any], n_columns: int, keep_sparse: bool) -> None:
    blocks = iter(blocks)
    first = next(blocks)
    width = first.shape[1]
    if not keep_sparse and first.nnz > first.shape[0] * width / 2:
        x = _Appender(root, "X")
        for block in chain([first], blocks):
            for span in slices(np.arange(block.shape[0] + 1) * width):
                x.add(block[span].toarray())
        x.add(np.empty((0, width), np.float32), last=True)
        return
    group = root.create_group("X", attributes=_encoded("csr_matrix", shape=[n_columns, width]))
    data, indices, lengths = (
        _Appender(group, "data"),
        _Appender(group, "indices"),
        [np.zeros(1, int)],
    )
    for block in chain([first], blocks):
        data.add(block.data)
        indices.add(block.indices.astype(np.int32, copy=False))
        lengths.append(np.diff(block.indptr))
    data.add(np.empty(0, np.float32), last=True)
    indices.add(np.empty(0, np.int32), last=True)
    _Appender(group, "indptr").add(np.cumsum(np.concatenate(lengths), dtype=np.int64), last=True)


def _write_names(root: Any, axis: str, names: Iterable[str]) -> None:
    frame = _encoded("dataframe", "0.2.0", **{"_index": "_index", "column-order": []})
    values = np.array(list(names), np.dtypes.StringDType())
    group = root.create_group(axis, attributes=frame)
    chunks = (max(len(values), 1),)
    group.create_array(
        "_index", data=values, chunks=chunks, attributes=_encoded("string-array", "0.2.0")
    )


def _write_annotation(root: Any, table: pd.DataFrame) -> None:
    import anndata

    text = [name for name in table if table[name].dtype == object or table[name].dtype == "string"]
    table = table.assign(
        **{
            name: table[name].map(str, na_action="ignore").astype(object).astype("category")
            for name in text
        }
    )
    table = table.rename_axis(None).rename(columns=lambda name: str(name).replace("/", "_"))
    with anndata.settings.override(auto_shard_zarr_v3=False):
        anndata.io.write_elem(root, "obs", table)


def write_store(
    source: Source,
    path: Path,
    *,
    annotation: pd.DataFrame | None = None,
    keep: GeneChoice | None = None,
    advance: Callable[[int], None] = lambda rows: None,
) -> None:
    """Write the genes that `keep` chooses. Totals and facts describe all the genes even so."""
    survey = _Survey(source, keep, advance)
    with atomically(path) as partial:
        root = zarr.create_group(partial, zarr_format=3)
        blocks = (
            survey.by_genes(partial.parent)
            if source.genes is None
            else survey.by_columns(partial.parent, source.genes)
        )
        _write_matrix(root, blocks, len(source.columns), source.sparse)
        _write_names(root, "var", survey.genes)
        if annotation is None or annotation.columns.empty:
            _write_names(root, "obs", source.columns.index)
        else:
            _write_annotation(root, annotation)
        root.create_group("uns", attributes=_encoded("dict"))
        group = root.create_group(TOTALS, attributes=_encoded("dict"))
        _Appender(group, "column_totals").add(survey.totals, last=True)
        _Appender(group, "gene_totals").add(survey.gene_totals, last=True)
        facts = (
            survey.facts if np.isfinite(survey.facts.maximum) else survey.facts + Facts(0.0, 0.0)
        )
        labels = [p.relative_to(partial).as_posix() for p in sorted(partial.glob("obs/**/c/*"))]
        mark = {"format": FORMAT, "facts": asdict(facts), "obs_chunks": labels}
        root.update_attributes(_encoded("anndata") | {MARK: mark})
