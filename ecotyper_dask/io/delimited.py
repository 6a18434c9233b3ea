"""Delimited text: its lines, its layout, and small tables."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import pandas as pd
import pyarrow as pa

from ecotyper_dask.errors import InputError, reading, some
from ecotyper_dask.io.spreadsheet import sheet_lines

#: Characters in one line: a header of ten million cell barcodes fits.
MAX_LINE = 500_000_000
MAX_COLUMNS = 20_000_000
MISSING = ("", "NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "NULL", "null", "#N/A", "<NA>")
_DELIMITERS = "\t;,| "
_PEEK = 200


def _text_lines(path: Path) -> Iterator[str]:
    with io.TextIOWrapper(pa.input_stream(path), encoding="utf-8-sig") as stream:
        # Decoding 8 kB at a time, the default, is slow for a matrix's long lines.
        stream._CHUNK_SIZE = 2**18  # type: ignore[attr-defined]
        yield from iter(lambda: stream.readline(MAX_LINE + 1), "")


def lines(path: Path) -> Iterator[tuple[int, str]]:
    """The numbered lines that hold anything. The extension tells compressed files and workbooks."""
    for number, line in enumerate(
        (sheet_lines if path.suffix.lower() == ".xlsx" else _text_lines)(path), start=1
    ):
        if len(line) > MAX_LINE:
            raise InputError(f"{path}: line {number} has over {MAX_LINE:,} characters.")
        if line.lstrip(_DELIMITERS + '\n"\xa0\x1a'):
            yield number, line.rstrip("\n")


def fields(line: str, delimiter: str) -> list[str]:
    if '"' not in line:
        return [field.strip() for field in line.split(delimiter)]
    reader = csv.reader([line], delimiter=delimiter, skipinitialspace=delimiter != " ")
    return [field.strip() for field in next(reader)]


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header: list[str]  #: a name for each field; the first is empty where R's header lacks it
    header_line: int


def _head(path: Path) -> list[tuple[int, str]]:
    head, size = [], 0
    for number, line in islice(lines(path), _PEEK):
        head.append((number, line))
        size += len(line)
        if size > 200_000 and len(head) >= 7:
            break
    if len(head) < 2:
        raise InputError(f"{path}: expected a header with rows below it, and found none.")
    return head


def find_layout(path: Path) -> Layout:
    """The delimiter that splits most of the first lines, and the header below any title."""
    head = _head(path)
    counts = {mark: sum(mark in line for _, line in head) for mark in _DELIMITERS}
    # A value may hold commas or semicolons, but the delimiter is in the header too.
    choices = "\t", max(";,|", key=counts.__getitem__), " "
    delimiter = next((mark for mark in choices if 2 * counts[mark] >= len(head)), None)
    if delimiter is None:
        raise InputError(f"{path}: found no columns. Separate them by tabs, commas or semicolons.")
    if max(line.count(delimiter) for _, line in head) > MAX_COLUMNS:
        raise InputError(f"{path}: has over {MAX_COLUMNS:,} columns. Split it.")
    rows = [fields(line, delimiter) for _, line in head]
    full = max(
        reversed([len(row) for row in rows if len(row) > 1]),
        key=[len(row) for row in rows].count,
        default=1,
    )
    # A delimiter at the end of every line is not a column.
    width = max(_filled(row) for row in rows if len(row) == full)
    for (number, line), row in zip(head[:-1], rows, strict=False):
        title = _filled(row) < max(2, width / 2) and not (width == 2 and line.startswith('"'))
        if not title and len(row) >= width - 1:
            header = (
                row[: max(_filled(row), width)]
                if len(row) >= full or _filled(row) >= width
                else ["", *row[: width - 1]]
            )
            return Layout(delimiter, header, number)
    raise InputError(f"{path}: found no header that names the {width} columns.")


def _filled(row: list[str]) -> int:
    return next((i for i in range(len(row), 0, -1) if row[i - 1]), 0)


def body(path: Path, layout: Layout) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in lines(path) if number > layout.header_line)


def wrong_width(path: Path, number: int, found: int, layout: Layout) -> InputError:
    return InputError(
        f"{path}: line {number} has {found} fields, but the header (line {layout.header_line}) "
        f"calls for {len(layout.header)}. Mend or remove that line; the file may be cut short."
    )


def read_table(path: Path, *, headed: bool = True) -> pd.DataFrame:
    """A table with every value as text, so that `007` and `NA` stay as they are."""

    def rows() -> Iterator[list[str]]:
        for number, line in body(path, layout):
            row = fields(line, layout.delimiter)
            if len(row) < width or any(row[width:]):
                raise wrong_width(path, number, len(row), layout)
            yield row

    with reading(path, "a delimited table"):
        layout = find_layout(path)
        width, parts = len(layout.header), []
        stream = chain([] if headed else [layout.header], rows())
        # Arrow holds a million rows in far less memory than Python's strings.
        while batch := list(islice(stream, 20_000)):
            parts.append(pa.table({str(i): [row[i] for row in batch] for i in range(width)}))
        table = pa.concat_tables(parts).to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow"))
    if not headed:
        return table
    table.columns = layout.header
    table = table.loc[
        :, [bool(name) or (table.iloc[:, i] != "").any() for i, name in enumerate(table)]
    ]
    if table.columns.has_duplicates:
        repeated = some(table.columns[table.columns.duplicated()])
        raise InputError(f"{path}: the column names {repeated} are repeated. Rename them.")
    return table
