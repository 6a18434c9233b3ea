"""What every reader returns: a matrix that has been opened, and not yet read."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ecotyper_dask.errors import InputError, some

#: Values in one block while streaming.
BLOCK_VALUES = 4_000_000


class Rows(NamedTuple):
    """The next rows of the file: cells or samples, or genes, in which case they are named."""

    values: Any  #: a NumPy array or a SciPy sparse matrix
    genes: list[str] | None = None


@dataclass
class Source:
    name: str  #: for messages
    columns: pd.DataFrame  #: a row for each cell or sample, indexed by ID
    #: None where the file has genes in rows, which are then named as they stream past.
    genes: list[str] | None
    rows: Callable[[Path], Iterable[Rows]]  #: given a folder for any temporary files
    hash_content: Callable[[], str]
    sparse: bool = False
    #: Set where the file is a store already, which is read in place.
    store: Path | None = None
    #: An element of AnnData's `obsm` or `uns`, or None.
    extra: Callable[[str, str], Any] = lambda group, key: None

    def __post_init__(self) -> None:
        self.columns = self.columns.set_axis(unique_ids(self.columns.index, self.name))
        if self.columns.index.empty or self.genes == []:
            raise InputError(f"{self.name}: the matrix is empty.")

    @cached_property
    def fingerprint(self) -> str:
        return self.hash_content()


def unique_ids(ids: Iterable[object], name: str) -> pd.Index:
    index = pd.Index([str(item) for item in ids], dtype=object, name="ID")
    if not index.is_unique:
        raise InputError(
            f"{name}: the IDs {some(index[index.duplicated()].unique())} are repeated. "
            "Give each cell or sample its own ID."
        )
    return index


def slices(offsets: np.ndarray, values: int = BLOCK_VALUES) -> Iterator[slice]:
    """Runs of rows with about so many values each, given the offset at which each row starts."""
    starts = np.searchsorted(offsets, np.arange(0, max(offsets[-1], 1), values))
    bounds = np.unique([*starts, len(offsets) - 1]).tolist()
    return map(slice, bounds[:-1], bounds[1:])


def compressed_rows(parts: Any, width: int, genes: list[str] | None = None) -> Iterator[Rows]:
    """Stream a CSR matrix from anything with sliceable `data`, `indices` and `indptr`."""
    offsets = np.asarray(parts["indptr"][:], np.int64)
    for rows in slices(offsets):
        local = offsets[rows.start : rows.stop + 1]
        entries = slice(int(local[0]), int(local[-1]))
        block = sparse.csr_array(
            (
                np.array(parts["data"][entries], np.float32),
                np.array(parts["indices"][entries]),
                local - local[0],
            ),
            shape=(len(local) - 1, width),
        )
        block.check_format(full_check=True)
        yield Rows(block, None if genes is None else genes[rows])


def dense_rows(matrix: Any, genes: list[str] | None = None) -> Iterator[Rows]:
    """Stream anything that slices by rows."""
    for rows in slices(np.arange(matrix.shape[0] + 1) * matrix.shape[1]):
        yield Rows(matrix[rows], None if genes is None else genes[rows])
