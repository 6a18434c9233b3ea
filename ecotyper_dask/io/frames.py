"""Labelled matrices of numbers: DataFrames, Parquet files and xarray objects."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ecotyper_dask.errors import InputError, reading, some
from ecotyper_dask.io.digest import digest, file_digest
from ecotyper_dask.io.names import plain_spelling
from ecotyper_dask.io.source import BLOCK_VALUES, Rows, Source, Table, dense_rows, hash_rows


def _numbers(frame: pd.DataFrame, name: object) -> np.ndarray:
    text = [
        column for column, dtype in frame.dtypes.items() if not pd.api.types.is_numeric_dtype(dtype)
    ]
    if text:
        raise InputError(
            f"{name}: the columns {some(text)} do not hold numbers. "
            "Genes belong in the index, and cells or samples in the columns."
        )
    return np.asarray(frame.to_numpy(np.float32, na_value=np.nan))


def from_frame(frame: pd.DataFrame) -> Table:
    name, labels = "The DataFrame", [str(label) for label in frame.index]
    _numbers(frame.iloc[:0], name)

    def rows() -> Iterator[Rows]:
        step = BLOCK_VALUES // max(frame.shape[1], 1) + 1
        for start in range(0, len(frame), step):
            yield Rows(
                _numbers(frame.iloc[start : start + step], name), labels[start : start + step]
            )

    return Table(name, list(frame.columns), rows, lambda: digest(hash_rows(rows()), frame.columns))


def open_parquet(path: Path) -> Table:
    """Genes are in pandas' index, or else in the first column."""
    from pyarrow import parquet

    with reading(path, "Parquet"):
        schema = parquet.read_schema(path)
        index = [
            name
            for name in (schema.pandas_metadata or {}).get("index_columns", [])
            if isinstance(name, str)
        ]
        key = [*index, *schema.names][0]
        header = [name for name in schema.names if name not in (key, *index)]

    def rows() -> Iterator[Rows]:
        with reading(path, "Parquet"), parquet.ParquetFile(path) as file:
            for batch in file.iter_batches(BLOCK_VALUES // len(schema.names) + 1):
                frame = batch.to_pandas(ignore_metadata=True)
                if pd.api.types.is_float_dtype(frame[key]):
                    raise InputError(
                        f"{path}: its first column, {key!r}, holds numbers. It should name the"
                        " genes."
                    )
                yield Rows(_numbers(frame[header], path), frame[key].astype(str).tolist())

    return Table(str(path), header, rows, lambda: file_digest(path))


def from_xarray(given: Any) -> Source:
    """A DataArray, or a Dataset with `expression`, over NumPy or Dask. One dimension is genes."""
    name, array = (
        "The xarray object",
        given.get("expression") if hasattr(given, "data_vars") else given,
    )
    dimensions = list(getattr(array, "dims", ()))
    gene = next(
        (d for d in dimensions if plain_spelling(str(d)) in ("gene", "var", "feature")), None
    )
    if len(dimensions) != 2 or gene is None or not set(dimensions) <= set(array.coords):
        raise InputError(
            f"{name} needs two labelled dimensions, one of them 'gene', as in"
            " xarray.DataArray(values, coords={'gene': genes, 'sample': samples}). A Dataset"
            " holds that as 'expression'."
        )
    array = array.transpose(..., gene)
    column, genes = array.dims[0], [str(label) for label in array[gene].values]
    described = {**given.coords, **getattr(given, "data_vars", {})}
    about = {
        key: own.values for key, own in described.items() if own.dims == (column,) and key != column
    }
    columns = pd.DataFrame(about, index=array[column].values)
    return Source(
        name,
        columns,
        genes,
        lambda _: dense_rows(array.data),
        lambda: digest(hash_rows(dense_rows(array.data)), columns.index, np.array(genes)),
    )
