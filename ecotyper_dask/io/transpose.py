"""Turn blocks of genes into blocks of columns, through the disk where they are large."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from ecotyper_dask.io.source import BLOCK_VALUES, slices

#: Entries gathered before they go to disk. Each spill keeps an offset for every column.
_SPILL_VALUES = 4 * BLOCK_VALUES
_ENTRY = np.dtype([("gene", np.int32), ("value", np.float32)])


class Transposer:
    def __init__(self, folder: Path, n_columns: int) -> None:
        self.folder, self.n_columns = folder, n_columns
        self.waiting: list[Any] = []
        self.widths: list[int] = []
        self.offsets = np.zeros(n_columns + 1, np.int64)

    def add(self, block: Any) -> None:
        """Take the next genes, as CSR."""
        self.waiting.append(block)
        if sum(part.nnz for part in self.waiting) >= _SPILL_VALUES:
            self._spill()

    def _take(self) -> Any:
        joined, self.waiting = sparse.vstack(self.waiting, format="csr"), []
        return joined.T.tocsr()

    def _spill(self) -> None:
        block = self._take()
        entries = np.empty(block.nnz, _ENTRY)
        entries["gene"], entries["value"] = block.indices, block.data
        with (self.folder / str(len(self.widths))).open("wb") as file:
            file.write(block.indptr.astype(np.int64))
            file.write(entries.data)
        self.widths.append(block.shape[1])
        self.offsets += block.indptr

    def _read(self, number: int, span: slice) -> Any:
        path, n = self.folder / str(number), span.stop - span.start
        offsets = np.fromfile(path, np.int64, n + 1, offset=8 * span.start)
        start = 8 * (self.n_columns + 1) + _ENTRY.itemsize * offsets[0]
        entries = np.fromfile(path, _ENTRY, offsets[-1] - offsets[0], offset=start)
        parts = (
            entries["value"].copy(),
            entries["gene"].copy(),
            (offsets - offsets[0]).astype(np.int32),
        )
        return sparse.csr_array(parts, (n, self.widths[number]))

    def __iter__(self) -> Iterator[Any]:
        """All the genes for successive columns, as CSR."""
        if not self.widths:
            whole = self._take()
            yield from (whole[span] for span in slices(whole.indptr))
            return
        if self.waiting:
            self._spill()
        for span in slices(self.offsets):
            parts = [self._read(number, span) for number in range(len(self.widths))]
            yield sparse.hstack(parts, format="csr")
