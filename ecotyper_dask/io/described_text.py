"""Text matrices that describe their samples above the table: GCT, and GEO's series matrices."""

from itertools import islice
from pathlib import Path

import numpy as np

from ecotyper_dask.errors import InputError, reading
from ecotyper_dask.io.delimited import Layout, fields, lines
from ecotyper_dask.io.source import Table
from ecotyper_dask.io.text_matrix import TextMatrix, open_plain


def _open_gct(path: Path) -> Table:
    stream = lines(path)
    (_, version), (_, sizes), (number, line) = islice(stream, 3)
    # Version 1.2 has one column about each gene and no row about the samples.
    genes, samples, about_genes, about_samples = [*map(int, sizes.split()), 1, 0][:4]
    header = fields(line, "\t")
    if len(header) != 1 + about_genes + samples:
        raise ValueError(f"{version.strip()} promises {samples} samples, which the header lacks")
    described = {}
    for number, line in islice(stream, about_samples):  # noqa: B007 (the last number is used below)
        row = fields(line, "\t")
        described[row[0]] = row[1 + about_genes :]
    is_sample = np.arange(len(header) - 1) >= about_genes
    return TextMatrix(path, Layout("\t", header, number), is_sample, genes).table(described)


def _open_series(path: Path) -> Table:
    stream, described = lines(path), dict[str, list[str]]()
    for _, line in stream:
        if line.startswith("!series_matrix_table_begin"):
            break
        key, *values = fields(line, "\t") if line.startswith("!Sample_") else [""]
        if key in ("!Sample_title", "!Sample_source_name_ch1"):
            described[key.removeprefix("!Sample_")] = values
        elif key.startswith("!Sample_characteristics"):
            # Each value names its own characteristic, which may differ along the line.
            for i, (name, _, value) in enumerate(item.partition(":") for item in values):
                if value:
                    described.setdefault(name.strip(), [""] * len(values))[i] = value.strip()
    table = list(islice(stream, 2))
    if len(table) < 2:
        raise ValueError("it ends before its table")
    if table[1][1].startswith("!"):
        raise InputError(
            f"{path}: its table is empty, as GEO's are for RNA-seq. Use the counts among the "
            "series' supplementary files."
        )
    header = fields(table[0][1], "\t")
    matrix = TextMatrix(
        path,
        Layout("\t", header, table[0][0]),
        np.ones(len(header) - 1, bool),
        last_line="!series_matrix_table_end",
    )
    return matrix.table(described)


def open_text(path: Path) -> Table:
    """Any text matrix. Its first line says which kind it is."""
    with reading(path, "delimited text"):
        _, first = next(lines(path), (0, ""))
        if first.startswith(("#1.2", "#1.3")):
            return _open_gct(path)
        return _open_series(path) if first.startswith("!Series_") else open_plain(path)
