"""A workbook's sheet as lines of text, so that it is read as any delimited table is."""

import warnings
import zipfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from ecotyper_dask.errors import InputError, some

MAX_UNPACKED = 4 * 10**9


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return value.date().isoformat()
    text = "" if value is None else " ".join(str(value).splitlines()).replace("\t", " ")
    return '"' + text.replace('"', '""') + '"' if '"' in text else text


def sheet_lines(path: Path) -> Iterator[str]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED:
            raise InputError(
                f"{path}: unpacks to over {MAX_UNPACKED // 10**9} GB. Save it as text."
            )
    with path.open("rb") as file:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of styles and extensions, which hold no data.
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        for sheet in book:
            sheet.reset_dimensions()  # Programs record them wrongly, which would cut the table.
        filled = [
            s
            for s in book
            if any(
                any(v is not None for v in row) for row in s.iter_rows(max_row=50, values_only=True)
            )
        ]
        if len(filled) > 1:
            raise InputError(
                f"{path}: has the sheets {some(s.title for s in filled)}. Save the one you mean in"
                " a file of its own."
            )
        width = 0
        for row in filled[0].values if filled else ():
            cells = list(map(_cell, row))
            width = max(width, len(cells))
            yield "\t".join(cells + [""] * (width - len(cells)))
