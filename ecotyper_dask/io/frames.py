"""Matrices held in pandas, with genes in rows."""

import numpy as np
import pandas as pd

from ecotyper_dask.errors import InputError, some
from ecotyper_dask.io.digest import digest
from ecotyper_dask.io.source import Source, dense_rows


def from_frame(frame: pd.DataFrame, name: str = "The DataFrame") -> Source:
    text = [
        column for column, dtype in frame.dtypes.items() if not pd.api.types.is_numeric_dtype(dtype)
    ]
    if text:
        raise InputError(
            f"{name}: the columns {some(text)} do not hold numbers. "
            "Genes belong in the index, and cells or samples in the columns."
        )
    values = frame.to_numpy(np.float32, na_value=np.nan)
    genes = [str(gene) for gene in frame.index]
    return Source(
        name,
        pd.DataFrame(index=frame.columns),
        None,
        lambda _: dense_rows(values, genes),
        lambda: digest(values, frame.index, frame.columns),
    )
