"""Delimited text with genes in rows, read to sparse blocks."""

import logging
import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from ecotyper_dask.compiled import kernel
from ecotyper_dask.errors import InputError, reading, some
from ecotyper_dask.io.delimited import Layout, body, fields, find_layout, wrong_width
from ecotyper_dask.io.digest import file_digest
from ecotyper_dask.io.names import ENSEMBL, SYMBOL_COLUMNS, plain_spelling
from ecotyper_dask.io.numbers import NumberReader
from ecotyper_dask.io.source import Rows, Table

log = logging.getLogger(__name__)

#: Rows that spreadsheets, HTSeq, STAR and Firehose add, which would distort each column's total.
_NOT_GENES = re.compile(
    r"(grand )?total|sum|__(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
    r"|N_(unmapped|multimapping|noFeature|ambiguous)|Composite Element REF|gene_id",
    re.IGNORECASE,
)
#: What a spreadsheet makes of MARCH1, SEPT2 and DEC1.
_DATE = re.compile(
    r"\d{1,2}[-. ]+[A-Z][a-zä]{2}(-\d+)?|[A-Z][a-z]{2}[- ]\d\d|\d{1,4}([-./])\d\d?\2\d{1,4}("
    r" 00:00:00)?"
)
#: Columns that describe the gene, in cBioPortal's, featureCounts' and other tables.
_NOT_SAMPLES = re.compile(
    r"entrez.?(gene)?.?(id)?|(gene|ensembl).?(id|name|symbol|type|biotype)s?|hugo.?symbol|symbol|name"
    r"|description|chr|chromosome|strand|(gene.?)?length|(grand )?total",
    re.IGNORECASE,
)
_BATCH_CHARACTERS = 6_000_000
_AHEAD = 2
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


@dataclass(frozen=True)
class TextMatrix:
    path: Path
    layout: Layout
    is_sample: NDArray[np.bool_]  #: for each field after the first
    #: How formats that have a way to say so show that the file is whole.
    promised_genes: int | None = None
    last_line: str = ""

    def table(self, about: dict[str, list[str]]) -> Table:
        header = list(compress(self.layout.header[1:], self.is_sample))
        return Table(
            str(self.path), header, self._rows, lambda: file_digest(self.path), about, self._names
        )

    def _lines(self) -> Iterator[tuple[int, str, str]]:
        """Each gene's line number, name and values."""
        delimiter, header = self.layout.delimiter, self.layout.header
        label = re.compile(f'(?: *"((?:[^"]|"")*)" *?|([^{delimiter}]*))(?:[{delimiter}]|$)')
        symbols = next(
            (
                i
                for i, name in enumerate(header[:20])
                if i and plain_spelling(name) in SYMBOL_COLUMNS
            ),
            None,
        )
        for number, line in body(self.path, self.layout):
            match = label.match(line)
            assert match is not None  # The pattern also matches nothing.
            name = (match[2] if match[1] is None else match[1].replace('""', '"')).strip(
                " \t\xa0\0"
            )
            if symbols and ENSEMBL.match(name):
                name = "".join(fields(line[:5000], delimiter)[symbols : symbols + 1]) or name
            yield number, name, line[match.end() :]

    def _is_gene(self, name: str) -> bool:
        return not _NOT_GENES.fullmatch(name) and not (self.last_line and name == self.last_line)

    def _names(self) -> list[str]:
        with reading(self.path, "delimited text"):
            return [name for _, name, _ in self._lines() if self._is_gene(name)]

    def _rows(self) -> Iterator[Rows]:
        """Batches are parsed a little ahead, in threads, while the caller stores the last one."""
        numbers, ahead = NumberReader(self.path), deque[Future[Rows]]()
        with ThreadPoolExecutor(_AHEAD) as pool:
            for batch in self._batches():
                ahead.append(pool.submit(self._parse, batch, numbers))
                if len(ahead) > _AHEAD:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        numbers.finish()

    def _batches(self) -> Iterator[list[tuple[int, str, str]]]:
        batch, size, count, name, dates = [], 0, 0, "", []
        with reading(self.path, "delimited text"):
            for number, name, values in self._lines():
                count += 1
                if not self._is_gene(name):
                    if name != self.last_line:
                        log.info(
                            "Line %s of %s is not a gene, and is left out: %r",
                            number,
                            self.path,
                            name,
                        )
                    continue
                if _DATE.fullmatch(name):
                    dates.append(f"line {number} ({name!r})")
                batch.append((number, name, values))
                size += len(values)
                if size > _BATCH_CHARACTERS:
                    yield batch
                    batch, size = [], 0
            if batch:
                yield batch
        if self.promised_genes not in (None, count) or name != (self.last_line or name):
            whole = (
                f"has {count:,} of its {self.promised_genes:,} genes"
                if self.promised_genes
                else "lacks its last line"
            )
            raise InputError(f"{self.path}: {whole}, so it may be cut short. Copy it again.")
        if dates:
            log.warning(
                "%s has genes that a spreadsheet made into dates, which match no symbol: %s",
                self.path,
                ", ".join(dates[:40]),
            )

    def _parse(self, batch: list[tuple[int, str, str]], numbers: NumberReader) -> Rows:
        delimiter, width, rests = self.layout.delimiter, len(self.is_sample), []
        for _, _, rest in batch:
            extra = rest.count(delimiter) + 1 - width if rest.endswith(delimiter) else 0
            rests.append(rest.removesuffix(delimiter * max(extra, 0)))
        text = np.frombuffer("\n".join([*rests, ""]).encode(), np.uint8)
        most = min(len(text), len(batch) * width)
        characters, offsets, columns, starts, widths = _nonzero_fields(
            text, ord(delimiter), len(batch), most
        )
        for row in np.flatnonzero(widths != width):
            raise wrong_width(self.path, batch[row][0], widths[row] + bool(rests[row]), self.layout)

        def locate(entry: int) -> str:
            number, name, _ = batch[int(np.searchsorted(starts, entry, side="right")) - 1]
            return f"line {number} ({name!r}), column {self.layout.header[columns[entry] + 1]!r}"

        texts = pa.StringArray.from_buffers(
            len(columns), pa.py_buffer(offsets), pa.py_buffer(characters)
        )
        places = columns
        if not self.is_sample.all():
            kept = np.flatnonzero(self.is_sample[columns])
            texts, columns, starts = (
                texts.take(kept),
                columns[kept],
                np.searchsorted(kept, starts).astype(np.int32),
            )
            places = (self.is_sample.cumsum(dtype=np.int32) - 1)[columns]
        values = sparse.csr_array(
            (numbers.read(texts, locate), places, starts), (len(batch), self.is_sample.sum())
        )
        return Rows(values, [name for _, name, _ in batch])


def open_plain(path: Path) -> Table:
    layout = find_layout(path)
    if not all(layout.header[1:]):
        raise InputError(
            f"{path}: column {layout.header.index('', 1) + 1} has no name in the header (line "
            f"{layout.header_line}). Name it, or remove it."
        )
    is_sample = np.array([not _NOT_SAMPLES.fullmatch(name) for name in layout.header[1:]], bool)
    if {"chr", "chromosome"} & {name.lower() for name in layout.header}:
        # Elsewhere these could be the samples of a time course.
        is_sample &= [name.lower() not in ("start", "end") for name in layout.header[1:]]
    if not is_sample.all():
        log.info(
            "The columns %s of %s describe genes, and are left out",
            some(compress(layout.header[1:], ~is_sample)),
            path,
        )
    return TextMatrix(path, layout, is_sample).table({})
