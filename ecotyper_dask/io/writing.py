"""Tables as text: as R's `write.table` writes them, and as plain TSV."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

#: Values turned into text at a time.
_VALUES = 500_000


def _texts(values: Any, r_style: bool) -> pa.Array:
    series = pd.Series(values)
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes = pa.array(series.cat.codes.to_numpy(), mask=series.isna().to_numpy())
        texts = _texts(series.cat.categories, r_style).take(codes)
    elif pd.api.types.is_bool_dtype(series):
        texts = pc.if_else(pa.array(series), "TRUE", "FALSE")
    elif pd.api.types.is_numeric_dtype(series):
        texts = pc.cast(pa.array(series, from_pandas=True), pa.string())
    else:
        texts = pa.array(list(map(str, series)), pa.string(), mask=series.isna().to_numpy())
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
        texts = (
            quoted
            if r_style
            else pc.if_else(pc.match_substring_regex(texts, '["\t\r\n]'), quoted, texts)
        )
    return texts.fill_null("NA" if r_style else "")


def _joined(texts: pa.Array, separator: str) -> bytes:
    whole = pa.ListArray.from_arrays([0, len(texts)], texts)
    return bytes(pc.binary_join(whole, separator)[0].as_buffer())


@contextmanager
def _started(path: Path, header: pd.Index, r_style: bool) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(_joined(_texts(header.astype(object), r_style), "\t") + b"\n")
        yield file


def write_table(
    table: pd.DataFrame, path: Path, *, r_style: bool = True, index: bool = False, key: str = ""
) -> None:
    """R's style quotes text, writes NA for gaps, and gives row names no field in the header.

    `key` writes the row names, and repeats them as a first column of that name.
    """
    if key:
        table, index = pd.concat([table.index.to_series(name=key), table], axis=1), True
    step = _VALUES // table.shape[1] + 1
    with _started(path, table.columns, r_style) as file:
        for start in range(0, len(table), step):
            part = table.iloc[start : start + step]
            columns = [part.index] * index + [part.iloc[:, i] for i in range(part.shape[1])]
            rows = pc.binary_join_element_wise(*(_texts(c, r_style) for c in columns), "\t")
            file.write(_joined(rows, "\n") + b"\n")


def write_matrix(matrix: pd.DataFrame, path: Path) -> None:
    """A wide table of numbers with row names, in R's style."""
    width = matrix.shape[1]
    step = max(_VALUES // max(width, 1), 1)
    with _started(path, matrix.columns, True) as file:
        for start in range(0, len(matrix), step):
            part = matrix.iloc[start : start + step]
            offsets = np.arange(len(part) + 1) * width
            rows = pa.ListArray.from_arrays(offsets, _texts(part.to_numpy().ravel(), True))
            names = _texts(part.index, True)
            lines = pc.binary_join_element_wise(names, pc.binary_join(rows, "\t"), "\t")
            file.write(_joined(lines if width else names, "\n") + b"\n")
