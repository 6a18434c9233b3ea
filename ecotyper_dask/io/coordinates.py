"""Cells' coordinates: a table by ID, or an entry of AnnData's `obsm`."""

import logging
import os
from typing import Any

import numpy as np
import pandas as pd

from ecotyper_dask.errors import InputError, some
from ecotyper_dask.io.annotation import id_column, join_by_id, load_table
from ecotyper_dask.io.numbers import NumberReader
from ecotyper_dask.io.source import Source

log = logging.getLogger(__name__)


def read_coordinates(
    given: Any,
    option: str,
    source: Source | None,
    ids: pd.Index | None = None,
    *,
    flat: bool = False,
) -> pd.DataFrame:
    """A row for each of `ids`, or else of the source's cells. `flat` ones have two dimensions."""
    ids = source.columns.index if ids is None and source else ids
    if isinstance(given, str) and source and not os.path.lexists(given):
        if (stored := source.extra("obsm", given)) is None:
            raise InputError(
                f"{option}: {given!r} is neither a file nor in the obsm of {source.name}."
            )
        given = np.asarray(stored)
    if isinstance(given, np.ndarray):
        if ids is None or given.ndim != 2 or len(given) != len(ids):
            raise InputError(f"{option}: an array needs a row for each cell of the matrix.")
        name, table = option, pd.DataFrame(given, ids)
    else:
        whole, name = load_table(given, option)
        first = pd.to_numeric(whole[id_column(whole, ids)], errors="coerce")
        if first.notna().all() and (first % 1).any():
            raise InputError(
                f"{name}: its first column holds coordinates. Put the cells' IDs there."
            )
        table = join_by_id(whole, name, ids)
    table = table[["X", "Y"]] if flat and {"X", "Y"} <= set(table) else table
    if table.shape[1] < 2 or (flat and table.shape[1] > 2):
        raise InputError(
            f"{name}: needs a column of IDs and {'two' if flat else 'two or more'} of numbers."
        )
    log.info("%s has %s dimensions: %s", name, table.shape[1], some(table, 60))
    numbers = NumberReader(name)
    values = np.column_stack([numbers.read_column(column) for _, column in table.items()])
    numbers.finish()
    if len(lost := table.index[~np.isfinite(values).all(axis=1)]):
        raise InputError(f"{name}: has no coordinates for the cells {some(lost)}. Add them.")
    return pd.DataFrame(values, table.index)
