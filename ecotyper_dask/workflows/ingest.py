"""Stream a matrix into a store, and open a store."""

import logging
import os
from typing import TYPE_CHECKING, Any

from ecotyper_dask.engine.progress import Progress, reporting
from ecotyper_dask.errors import InputError
from ecotyper_dask.io.annotation import Annotation
from ecotyper_dask.io.config import resolve
from ecotyper_dask.io.ingest import write_store
from ecotyper_dask.io.readers import existing, open_matrix
from ecotyper_dask.io.store import Store
from ecotyper_dask.options import takes
from ecotyper_dask.settings import Input

if TYPE_CHECKING:
    import xarray as xr

log = logging.getLogger(__name__)


@takes(Input)
def ingest(matrix: Any, output: Any = None, annotation: Any = None, **options: Any) -> "xr.Dataset":
    """Stream a matrix into chunked Zarr, which every command reads in place, and open it."""
    settings = resolve(
        Input, options | {"matrix": matrix, "output": output, "annotation": annotation}
    )
    if settings.output is None:
        raise InputError("No store was named. Name a new one with --output.")
    path = settings.output.expanduser()
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise InputError(f"{path}: exists already. Remove it, or choose another --output.")
    with reporting(settings.quiet):
        source = open_matrix(settings.matrix, settings)
        table = Annotation.of(source.columns, source.name, settings.annotation).table
        progress = Progress(f"Reading {source.name}", None if source.genes is None else len(table))
        write_store(source, path, annotation=table, advance=progress.advance)
    return open_store(path)


def open_store(path: str | os.PathLike[str]) -> "xr.Dataset":
    """A store as a lazy dataset: `expression` (column × gene) over Dask, and the annotation."""
    return Store(existing(path).resolve(), "").to_xarray()
