"""The matrices that NMF factorises, kept in Zarr in the solver's layout."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec

from ecotyper_dask.engine import checkpoints
from ecotyper_dask.errors import RunError
from ecotyper_dask.io.store import FILL, read_checked
from ecotyper_dask.nmf.passes import GROUP, Floats
from ecotyper_dask.nmf.solver import Packed, pack_rows
from ecotyper_dask.states.correlation import BLOCK, correlation_rows
from ecotyper_dask.workflows.discover.preparation import Prepared, standardised
from ecotyper_dask.workflows.inputs import Rows
from ecotyper_dask.workflows.run import Run

_UNREADABLE = (OSError, ValueError, RuntimeError)


@dataclass(frozen=True)
class SolverMatrix:
    path: Path  #: named by its content
    shape: tuple[int, int]

    @property
    def starts(self) -> range:
        return range(0, self.shape[0], BLOCK)

    def __iter__(self) -> Iterator[Floats]:
        """The blocks of rows, each checked as it is read."""
        try:
            array = zarr.open_array(self.path, mode="r")
            for start in self.starts:
                yield read_checked(array, _chunk(start))
        except _UNREADABLE as error:
            raise RunError(
                f"{self.path}: a checkpoint was lost or damaged. Run again to redo it."
            ) from error

    def load(self) -> Packed:
        whole, total = np.empty((-(-self.shape[0] // GROUP), self.shape[1], GROUP), np.float32), 0.0
        for start, block in zip(self.starts, self, strict=True):
            whole[_chunk(start)] = block
            total += _mass(block)
        return Packed((whole,), self.shape, total)

    def stream(self) -> Packed:
        """The same matrix, read again for every iteration."""
        return Packed(self, self.shape, sum(map(_mass, self)))


def _mass(block: Floats) -> float:
    return float(np.abs(block).sum(dtype=np.float64))


def _chunk(start: int) -> slice:
    return slice(start // GROUP, (start + BLOCK) // GROUP)


def _write_block(path: Path, start: int, prepared: Path, genes: Rows | None) -> None:
    array: Any = zarr.open_array(path, mode="r+")
    try:
        read_checked(array, _chunk(start))
    except _UNREADABLE:
        z = standardised(prepared)
        rows = correlation_rows(z, start) if genes is None else z[:, genes[start : start + BLOCK]].T
        array[_chunk(start)] = pack_rows(rows)


def _declare(matrix: SolverMatrix) -> None:
    groups = -(-matrix.shape[0] // GROUP)
    try:
        zarr.open_array(matrix.path, mode="r")
    except _UNREADABLE:
        zarr.create_array(
            matrix.path,
            shape=(groups, matrix.shape[1], GROUP),
            chunks=(min(groups, BLOCK // GROUP), matrix.shape[1], GROUP),
            dtype=np.float32,
            fill_value=FILL["f"],
            compressors=[Crc32cCodec()],
            overwrite=True,
        )


def _build(
    run: Run, label: str, prepared: Mapping[str, Prepared], genes: Mapping[str, Rows | None]
) -> dict[str, SolverMatrix]:
    matrices, jobs = {}, []
    for name, own in genes.items():
        n = prepared[name].shape[0]
        path = run.engine.folder / "matrices" / f"{checkpoints.key(prepared[name].key, own)}.zarr"
        matrices[name] = SolverMatrix(path, (n if own is None else len(own), n))
        _declare(matrices[name])
        jobs += [(path, start, prepared[name].path, own) for start in matrices[name].starts]
    run.engine.map(label, _write_block, jobs)
    return matrices


def correlations(run: Run, prepared: Mapping[str, Prepared]) -> dict[str, SolverMatrix]:
    """Cells × cells, block by block."""
    return _build(run, "Correlating cells", prepared, dict.fromkeys(prepared))


def expression(
    run: Run, prepared: Mapping[str, Prepared], genes: Mapping[str, Rows]
) -> dict[str, SolverMatrix]:
    """Some of the prepared genes × columns."""
    return _build(run, "Arranging expression", prepared, genes)
