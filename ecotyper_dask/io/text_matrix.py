"""Delimited text with genes in rows, read to sparse blocks."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from ecotyper_dask.compiled import kernel
from ecotyper_dask.errors import InputError, reading, some
from ecotyper_dask.io.delimited import Layout, body, find_layout, wrong_width
from ecotyper_dask.io.digest import file_digest
from ecotyper_dask.io.numbers import NumberReader
from ecotyper_dask.io.source import Rows, Source

log = logging.getLogger(__name__)

#: Rows that spreadsheets, HTSeq and STAR add, which would distort each column's total.
_SUMMARY = re.compile(
    r'"?((?:grand'
    r" )?total|sum|__(?:no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
    r'|N_(?:unmapped|multimapping|noFeature|ambiguous))"?(?=.)',
    re.IGNORECASE,
)
#: Columns that describe the gene, in cBioPortal's, featureCounts' and other tables.
_NOT_SAMPLES = re.compile(
    r"entrez.?(gene)?.?(id)?|(gene|ensembl).?(id|name|symbol|type|biotype)s?|hugo.?symbol|symbol|name"
    r"|description|chr|chromosome|start|end|strand|(gene.?)?length|(grand )?total",
    re.IGNORECASE,
)
_BATCH_CHARACTERS = 16_000_000
_NEWLINE, _QUOTE, _ZERO, _POINT = b'\n"0.'
_Ints = NDArray[np.int32]


@kernel
def _nonzero_fields(
    text: NDArray[np.uint8], delimiter: int, n_lines: int, most: int
) -> tuple[NDArray[np.uint8], _Ints, _Ints, _Ints, _Ints]:
    """The fields other than `0` and `0.0`, which are most of a count matrix and need no parsing.

    Returns their characters and offsets, as Arrow holds strings; their columns and each line's
    first one, as CSR holds entries; and each line's number of fields.
    """
    characters = np.empty(len(text), np.uint8)
    offsets, columns = np.empty(most + 1, np.int32), np.empty(most, np.int32)
    starts, widths = np.zeros(n_lines + 1, np.int32), np.zeros(n_lines, np.int32)
    at = kept = used = 0
    offsets[0] = 0
    for line in range(n_lines):
        column = 0
        while True:
            while text[np.uintp(at)] == _ZERO and text[np.uintp(at + 1)] == delimiter:
                at += 2
                column += 1
            first, quoted = used, False
            while True:
                byte = text[np.uintp(at)]
                if byte == _NEWLINE or (byte == delimiter and not quoted):
                    break
                if byte == _QUOTE:
                    quoted = not quoted
                else:
                    characters[np.uintp(used)] = byte
                    used += 1
                at += 1
            if (
                used - first == 3
                and characters[first] == characters[first + 2] == _ZERO
                and characters[first + 1] == _POINT
            ):
                used = first
            elif kept < most:
                columns[kept], offsets[kept + 1] = column, used
                kept += 1
            at += 1
            column += 1
            if byte == _NEWLINE:
                break
        starts[line + 1], widths[line] = kept, column
    return characters[:used], offsets[: kept + 1], columns[:kept], starts, widths


def _parse(
    path: Path,
    layout: Layout,
    samples: NDArray[np.bool_],
    batch: list[tuple[int, str]],
    numbers: NumberReader,
) -> Rows:
    delimiter, width = layout.delimiter, len(layout.header) - 1
    label = re.compile(f'(?: *"((?:[^"]|"")*)" *?|([^{delimiter}]*))(?:[{delimiter}]|$)')
    genes, rests = [], []
    for _, line in batch:
        match = label.match(line)
        assert match is not None  # The pattern also matches nothing.
        genes.append((match[2] if match[1] is None else match[1].replace('""', '"')).strip())
        rest = line[match.end() :]
        if rest.endswith(delimiter) and (extra := rest.count(delimiter) + 1 - width) > 0:
            rest = rest.removesuffix(delimiter * extra)
        rests.append(rest)
    text = np.frombuffer("\n".join([*rests, ""]).encode(), np.uint8)
    most = min(len(text), len(batch) * width)
    characters, offsets, columns, starts, widths = _nonzero_fields(
        text, ord(delimiter), len(batch), most
    )
    for row in np.flatnonzero(widths != width):
        raise wrong_width(path, batch[row][0], widths[row] + bool(rests[row]), layout)

    def locate(entry: int) -> str:
        row = int(np.searchsorted(starts, entry, side="right")) - 1
        return (
            f"line {batch[row][0]} ({genes[row]!r}), column {layout.header[columns[entry] + 1]!r}"
        )

    texts = pa.StringArray.from_buffers(
        len(columns), pa.py_buffer(offsets), pa.py_buffer(characters)
    )
    if not samples.all():
        kept = np.flatnonzero(samples[columns])
        texts, columns, starts = (
            texts.take(kept),
            columns[kept],
            np.searchsorted(kept, starts).astype(np.int32),
        )
    parts = numbers.read(texts, locate), (samples.cumsum(dtype=np.int32) - 1)[columns], starts
    return Rows(sparse.csr_array(parts, (len(batch), samples.sum())), genes)


def _rows(path: Path, layout: Layout, samples: NDArray[np.bool_]) -> Iterator[Rows]:
    numbers, batch, size = NumberReader(path), [], 0
    with reading(path, "delimited text"):
        for number, line in body(path, layout):
            if (summary := _SUMMARY.match(line)) and line[summary.end()] == layout.delimiter:
                log.info(
                    "Line %s of %s is not a gene, and is left out: %r", number, path, summary[1]
                )
                continue
            batch.append((number, line))
            size += len(line)
            if size > _BATCH_CHARACTERS:
                yield _parse(path, layout, samples, batch, numbers)
                batch, size = [], 0
        if batch:
            yield _parse(path, layout, samples, batch, numbers)
    numbers.finish()


def open_text(path: Path) -> Source:
    with reading(path, "delimited text"):
        layout = find_layout(path)
    if not all(layout.header[1:]):
        raise InputError(
            f"{path}: column {layout.header.index('', 1) + 1} has no name in the header (line "
            f"{layout.header_line}). Name it, or remove it."
        )
    names = pd.Index(layout.header[1:])
    samples = np.array([not _NOT_SAMPLES.fullmatch(name) for name in names], bool)
    if not samples.all():
        log.info(
            "The columns %s of %s describe genes, and are left out", some(names[~samples]), path
        )
    columns = pd.DataFrame(index=names[samples])
    return Source(
        str(path), columns, None, lambda _: _rows(path, layout, samples), lambda: file_digest(path)
    )
