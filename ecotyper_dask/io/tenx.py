"""10x Genomics matrices: Cell Ranger and Space Ranger's h5 files and mtx folders."""

from collections.abc import Iterable, Iterator
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv
from scipy import sparse

from ecotyper_dask.errors import InputError, nearest, reading
from ecotyper_dask.io.delimited import lines
from ecotyper_dask.io.digest import digest, file_digest
from ecotyper_dask.io.source import BLOCK_VALUES, Rows, Source, compressed_rows

_EXPRESSION = "Gene Expression"
_GENOME = r"^(.+?)_+ENS[A-Z]*G\d"
_ENTRY = np.dtype([("gene", np.int32), ("column", np.int32), ("value", np.float32)])


def _only_genes(blocks: Iterable[Rows], is_gene: np.ndarray) -> Iterator[Rows]:
    """Antibody and guide counts are on another scale, and stay out of the totals."""
    return (rows if is_gene.all() else Rows(rows.values[:, is_gene]) for rows in blocks)


def _chosen_genome(path: Path, genomes: list[str], layer: str | None) -> str:
    if len(genomes) == 1:
        return genomes[0]
    if layer not in genomes:
        raise InputError(
            f"{path}: holds several genomes. Name one with --layer. {nearest(layer or '', genomes)}"
        )
    return str(layer)


def _genes(
    path: Path, features: list[list[str]], layer: str | None
) -> tuple[np.ndarray, list[str]]:
    """Which features (an ID, and any name and type) are the chosen genome's genes, and their names.

    With several genomes, Cell Ranger starts IDs and names with theirs: `mm10___Xkr4`.
    """
    is_gene = np.array([row[2:3] in ([], [_EXPRESSION]) for row in features], bool)
    genomes = pd.Series([row[0] for row in features], dtype=object).str.extract(_GENOME)[0]
    prefix = ""
    if (found := genomes[is_gene].dropna().unique()).size:
        prefix = _chosen_genome(path, list(found), layer)
        is_gene &= np.array([row[0].startswith(prefix + "_") for row in features])
    names = [row[:2][-1] for row in compress(features, is_gene)]
    return is_gene, [own.removeprefix(prefix).lstrip("_") for own in names] if prefix else names


def open_h5(path: Path, layer: str | None) -> Source:
    import h5py

    with reading(path, "a 10x h5 matrix"), h5py.File(path, "r", locking=False) as root:
        genomes = [
            name
            for name, item in root.items()
            if isinstance(item, h5py.Group) and "barcodes" in item
        ]
        if not genomes:
            raise InputError(
                f"{path}: HDF5, but not a 10x matrix. If it is AnnData, name it .h5ad."
            )
        group = root[chosen := _chosen_genome(path, genomes, layer)]
        barcodes = group["barcodes"].asstr("utf-8")[:]
        fields = ["genes", "gene_names"]  # Of Cell Ranger 2.
        if "features" in group:
            fields = [f"features/{own}" for own in ("id", "name", "feature_type")]
        features = np.column_stack([group[own].asstr("utf-8")[:] for own in fields])
        is_gene, names = _genes(path, features.tolist(), layer)
        if len(group["indptr"]) != len(barcodes) + 1:
            raise ValueError("the barcodes do not match the matrix")

    def rows(_: Path) -> Iterator[Rows]:
        with reading(path, "a 10x h5 matrix"), h5py.File(path, "r", locking=False) as root:
            yield from _only_genes(compressed_rows(root[chosen], len(is_gene)), is_gene)

    return Source(
        str(path),
        pd.DataFrame(index=barcodes),
        names,
        rows,
        lambda: f"{file_digest(path)}:{layer}",
        True,
    )


def mtx_in(folder: Path) -> list[Path]:
    """The Matrix Market files in a folder. GEO puts a sample's name in front of theirs."""
    return sorted(
        path
        for pattern in ("*matrix.mtx", "*matrix.mtx.gz")
        for path in folder.glob(pattern)
        if path.name[0] != "."
    )


def _beside(matrix: Path, *kinds: str) -> Path:
    prefix = matrix.name.rpartition("matrix.mtx")[0]
    paths = [matrix.with_name(f"{prefix}{kind}.tsv{end}") for kind in kinds for end in (".gz", "")]
    for path in filter(Path.exists, paths):
        return path
    raise InputError(f"{matrix}: has no {paths[0].name} beside it. Keep the three files together.")


def _header(path: Path) -> tuple[int, list[int]]:
    """The line of the sizes, and the genes, columns and entries that it gives."""
    number, line = next(item for item in lines(path) if not item[1].startswith("%"))
    genes, columns, entries = map(int, line.split())
    return number, [genes, columns, entries]


def _entries(path: Path, skip: int) -> Iterator[np.ndarray]:
    types = {"gene": pa.int32(), "column": pa.int32(), "value": pa.float32()}
    with csv.open_csv(
        pa.input_stream(path),
        csv.ReadOptions(skip_rows=skip, column_names=list(types)),
        csv.ParseOptions(delimiter=" "),
        csv.ConvertOptions(column_types=types, null_values=[]),
    ) as batches:
        for batch in batches:
            yield np.rec.fromarrays([np.asarray(column) for column in batch], dtype=_ENTRY)


def _mtx_rows(path: Path, scratch: Path) -> Iterator[Rows]:
    """Entries may come in any order, so they are dealt into files by column first."""
    with reading(path, "Matrix Market"):
        skip, (genes, columns, promised) = _header(path)
    step, count = max(columns * BLOCK_VALUES // max(promised, 1), 1), 0

    def checked() -> Iterator[Any]:
        with reading(path, "Matrix Market"):
            for entries in _entries(path, skip) if promised else ():
                for axis, size in (("gene", genes), ("column", columns)):
                    if len(entries) and not 1 <= entries[axis].min() <= entries[axis].max() <= size:
                        raise ValueError(f"an entry lies outside the {size} {axis}s")
                yield entries

    for entries in checked():
        count, bucket = count + len(entries), (entries["column"] - 1) // min(step, columns)
        for number in np.unique(bucket):
            with (scratch / f"entries{number}").open("ab") as file:
                file.write(entries[bucket == number].tobytes())
    if count != promised:
        raise InputError(
            f"{path}: has {count:,} of its {promised:,} entries, so it is cut short. Copy it again."
        )
    for number, start in enumerate(range(0, columns, step)):
        file_path = scratch / f"entries{number}"
        entries = np.fromfile(file_path, _ENTRY) if file_path.exists() else np.empty(0, _ENTRY)
        places = entries["column"] - 1 - start, entries["gene"] - 1
        yield Rows(
            sparse.csr_array((entries["value"], places), (min(step, columns - start), genes))
        )


def open_mtx(path: Path, layer: str | None) -> Source:
    """Open `matrix.mtx`, with the barcodes and features beside it."""
    files = path, _beside(path, "barcodes"), _beside(path, "features", "genes")
    with reading(files[1], "10x barcodes"):
        barcodes = [line.split("\t")[0].strip() for _, line in lines(files[1])]
    with reading(files[2], "10x features"):
        features = [line.split("\t") for _, line in lines(files[2])]
    with reading(path, "Matrix Market"):
        _, (genes, columns, _) = _header(path)
    if (genes, columns) != (len(features), len(barcodes)):
        raise InputError(
            f"{path}: is {genes:,} × {columns:,}, beside {len(features):,} features and "
            f"{len(barcodes):,} barcodes. Use the three files of one run."
        )
    is_gene, names = _genes(path, features, layer)
    return Source(
        str(path),
        pd.DataFrame(index=barcodes),
        names,
        lambda scratch: _only_genes(_mtx_rows(path, scratch), is_gene),
        lambda: digest([file_digest(file) for file in files], layer),
        True,
    )
