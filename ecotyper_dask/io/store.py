"""The store: a matrix as chunked Zarr in AnnData's layout, with cells or samples in rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import zarr
from numpy.typing import NDArray
from scipy import sparse

from ecotyper_dask.errors import InputError
from ecotyper_dask.io.source import slices
from ecotyper_dask.io.values import Block, Facts

if TYPE_CHECKING:
    import xarray as xr

#: The root attribute that marks a store, with its format version and the facts of its values.
MARK = "ecotyper-dask"
FORMAT = 1
TOTALS = "uns/ecotyper_dask"
#: Zarr reads a lost chunk as the fill value, so these are values that no store holds.
FILL = {"f": -np.inf, "i": -1}
_TASK_VALUES = 8_000_000
_TASK_COLUMNS = 8192


@contextmanager
def _intact(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        if not path.exists():
            raise InputError(
                f"{path}: a worker cannot see it. Put it where all nodes can."
            ) from error
        if isinstance(error, OSError) and error.errno:
            raise  # A fault of the file system says nothing about the store.
        mend = (
            "Delete this checkpoint and run again"
            if "checkpoints" in path.parts[-3:]
            else "Ingest its source again"
        )
        raise InputError(f"{path}: the store is damaged ({error}). {mend}.") from error


def check_annotation(path: Path, mark: dict[str, Any]) -> None:
    """AnnData's columns have ordinary fill values, so the store lists their chunks."""
    with _intact(path):
        for chunk in (path / name for name in mark["obs_chunks"]):
            if not chunk.exists() and (chunk.parents[1] / "zarr.json").exists():
                raise ValueError(f"{chunk.relative_to(path)} is missing")


def read_checked(array: Any, selection: Any = ...) -> NDArray[Any]:
    values: NDArray[Any] = array[selection]
    if (values == FILL[values.dtype.kind]).any():
        raise ValueError(f"a chunk of {array.path or 'it'} is missing")
    return values


@dataclass(frozen=True)
class Store:
    """A handle that tasks can carry: it opens the files where it is used."""

    path: Path = field(compare=False)
    key: str  #: changes with the content

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.path, self.key)

    @cached_property
    def _root(self) -> Any:
        with _intact(self.path):
            root = zarr.open_group(self.path, mode="r")
            if MARK not in root.attrs:
                raise InputError(f"{self.path}: Zarr, but not a store. Make one with `ingest`.")
            version = root.attrs[MARK]["format"]
        if version > FORMAT:
            raise InputError(
                f"{self.path}: a store of format {version}, and this release reads up to {FORMAT}. "
                "Upgrade ecotyper-dask."
            )
        return root

    @property
    def facts(self) -> Facts:
        return Facts(**self._root.attrs[MARK]["facts"])

    @cached_property
    def genes(self) -> pd.Index:
        with _intact(self.path):
            genes = pd.Index(self._root["var/_index"][...].tolist(), dtype=object)
            if (genes == "").any():
                raise ValueError("gene names are missing")
            return genes

    @cached_property
    def totals(self) -> NDArray[np.float64]:
        """Each column's sum over all the input's genes, whether or not the store kept them."""
        with _intact(self.path):
            return read_checked(self._root[f"{TOTALS}/column_totals"])

    @cached_property
    def gene_totals(self) -> NDArray[np.float64]:
        with _intact(self.path):
            return read_checked(self._root[f"{TOTALS}/gene_totals"])

    @cached_property
    def offsets(self) -> NDArray[np.int64]:
        """The number of stored values before each column, and after the last."""
        with _intact(self.path):
            x = self._root["X"]
            return (
                np.arange(x.shape[0] + 1) * x.shape[1]
                if isinstance(x, zarr.Array)
                else read_checked(x["indptr"])
            )

    def spans(self, size: int | None = None, at_least: int = 1) -> list[slice]:
        """Runs of `size` columns, or else of a size that suits one task."""
        n, offsets = len(self.totals), self.offsets
        if size:
            return list(slices(np.arange(n + 1), size))
        # A column costs something even when it is empty.
        cost = offsets + np.arange(n + 1) * (_TASK_VALUES // _TASK_COLUMNS)
        return list(slices(cost, min(_TASK_VALUES, max(cost[-1] // at_least + 1, 10**6))))

    def read(self, span: slice) -> Block:
        with _intact(self.path):
            x = self._root["X"]
            totals = read_checked(self._root[f"{TOTALS}/column_totals"], span)
            if isinstance(x, zarr.Array):
                return Block(sparse.csr_array(read_checked(x, span)), totals)
            offsets = read_checked(x["indptr"], slice(span.start, span.stop + 1))
            entries = slice(int(offsets[0]), int(offsets[-1]))
            parts = [read_checked(x[name], entries) for name in ("data", "indices")]
            offsets = (offsets - offsets[0]).astype(np.int32)
            return Block(
                sparse.csr_array((*parts, offsets), (len(totals), x.attrs["shape"][1])), totals
            )

    def to_xarray(self) -> "xr.Dataset":
        import dask.array as da
        import xarray as xr

        width = len(self.genes)
        with _intact(self.path):
            group = self._root["obs"]
            if group.attrs["column-order"]:
                from anndata.io import read_elem  # Slow to import, and not needed for IDs alone.

                obs = read_elem(group)
            else:
                obs = pd.DataFrame(index=group[group.attrs["_index"]][...].tolist())
        # Chunks are dense once computed, as xarray and dask-ml need, so they are sized as dense.
        sizes = tuple(s.stop - s.start for s in self.spans(max(1, _TASK_VALUES // width)))
        meta = np.empty((0, 0), np.float32)
        values = da.map_blocks(
            _dense_chunk, self, chunks=(sizes, (width,)), dtype=np.float32, meta=meta
        )
        variables = {
            name: ("column", obs[name].to_numpy())
            for name in obs.columns.difference(["column", "gene"])
        }
        variables["total"] = ("column", self.totals)
        return xr.Dataset(
            variables | {"expression": (("column", "gene"), values)},
            coords={"column": obs.index.to_numpy(object), "gene": self.genes.to_numpy()},
        )


def _dense_chunk(store: Store, block_info: Any = None) -> NDArray[np.float32]:
    start, stop = block_info[None]["array-location"][0]
    dense: NDArray[np.float32] = store.read(slice(start, stop)).values.toarray()
    return dense
