"""AnnData: in memory, as h5ad, or as Zarr. Only `obs` and `var` are loaded whole."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import zarr
from numpy.typing import NDArray
from scipy import sparse

from ecotyper_dask.errors import InputError, nearest, reading, some
from ecotyper_dask.io.digest import digest, file_digest
from ecotyper_dask.io.names import ENSEMBL, SYMBOL_COLUMNS, plain_spelling
from ecotyper_dask.io.source import Rows, Source, compressed_rows, dense_rows, hash_rows
from ecotyper_dask.io.store import MARK, check_annotation

log = logging.getLogger(__name__)

Opener = Callable[[], AbstractContextManager[Any]]


def _gene_names(var: pd.DataFrame) -> list[str]:
    """The names, or the symbols beside them where they are Ensembl IDs."""
    names = [str(gene) for gene in var.index]
    column = next((c for c in var if plain_spelling(str(c)) in SYMBOL_COLUMNS), None)
    if column is None or sum(bool(ENSEMBL.match(name)) for name in names) <= len(names) / 2:
        return names
    log.info("The genes are Ensembl IDs, so their symbols are taken from %r", column)
    return [
        str(new) if pd.notna(new) and new else old
        for old, new in zip(names, var[column], strict=True)
    ]


def _first_values(matrix: Any) -> NDArray[Any]:
    if sparse.issparse(matrix) or not hasattr(matrix, "shape"):
        return np.asarray((matrix.data if sparse.issparse(matrix) else matrix["data"])[:100_000])
    values = next(dense_rows(matrix[:20])).values
    return np.asarray(values.data if sparse.issparse(values) else values)


def _choose_layer(name: object, layer: str | None, matrices: Mapping[str, Any]) -> str:
    """The layer asked for. Otherwise X, unless that is scaled and the counts were kept too."""
    if (layer or "X") not in matrices:
        advice = (
            f"Name one with --layer. {nearest(layer or 'X', matrices)}"
            if matrices
            else "It holds none."
        )
        raise InputError(f"{name}: has no matrix {layer or 'X'!r}. {advice}")
    chosen = layer or "X"
    kept = [key for key in matrices if plain_spelling(key) in ("count", "rawcount", "raw")]
    if layer is None and kept and (_first_values(matrices["X"]) < 0).any():
        for key in sorted(kept, key=lambda key: key == "raw", reverse=True):
            values = _first_values(matrices[key])
            chosen = key if ((values >= 0) & (values == np.floor(values))).all() else chosen
    if len(matrices) > 1:
        log.info("%s holds %s; reading %r (--layer chooses)", name, some(matrices, 10), chosen)
    return chosen


def _stream(matrix: Any, encoding: str, shape: tuple[int, int], genes: list[str]) -> Iterator[Rows]:
    if encoding == "csc":
        return compressed_rows(matrix, shape[0], genes)
    return compressed_rows(matrix, shape[1]) if encoding == "csr" else dense_rows(matrix)


def _check_shape(name: object, shape: Any, obs: pd.DataFrame, genes: list[str]) -> tuple[int, int]:
    if tuple(shape) != (len(obs), len(genes)):
        raise InputError(
            f"{name}: the matrix is {shape[0]} × {shape[1]}, but obs and var have {len(obs)} and "
            f"{len(genes)} rows. Write the file again."
        )
    return len(obs), len(genes)


def _legacy_tables(path: Path, raw: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    from anndata import read_h5ad

    backed = read_h5ad(path, backed="r")
    backed.file.close()
    return backed.obs, (backed.raw if raw else backed).var


def _open(
    path: Path, layer: str | None, opener: Opener, form: str, var: pd.DataFrame | None = None
) -> Source:
    from anndata.io import read_elem

    with reading(path, form), opener() as root, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # anndata warns of old layouts, which it reads.
        # Before AnnData 0.7, a table was a single dataset.
        legacy = hasattr(root["obs"], "dtype")
        places = {"X": "X", "raw": "raw.X" if legacy else "raw/X"} | {
            key: f"layers/{key}" for key in root.get("layers", ())
        }
        stored = {
            key: root[at]
            for key, at in places.items()
            if at in root and root[at].attrs.get("encoding-type") != "null"
        }
        chosen = _choose_layer(path, layer, stored)
        if MARK in root.attrs:
            check_annotation(path, root.attrs[MARK])
        if legacy:
            obs, own_var = _legacy_tables(path, chosen == "raw")
        else:
            obs, own_var = (
                read_elem(root["obs"]),
                read_elem(root["raw/var" if chosen == "raw" else "var"]),
            )
        genes = _gene_names(own_var if var is None or chosen == "raw" else var)
        about = dict(stored[chosen].attrs)
        encoding = about.get("h5sparse_format", about.get("encoding-type", "array")).removesuffix(
            "_matrix"
        )
        is_sparse = encoding in ("csr", "csc")
        shape = _check_shape(
            path,
            about.get("shape", about.get("h5sparse_shape")) if is_sparse else stored[chosen].shape,
            obs,
            genes,
        )
        in_place = chosen == "X" and path.is_dir() and MARK in root.attrs

    def rows(_: Path) -> Iterator[Rows]:
        with reading(path, form), opener() as root:
            yield from _stream(root[places[chosen]], encoding, shape, genes)

    def extra(group: str, key: str) -> Any:
        with reading(path, form), opener() as root:
            return read_elem(root[group][key]) if key in root.get(group, ()) else None

    return Source(
        str(path),
        obs,
        None if encoding == "csc" else genes,
        rows,
        lambda: file_digest(path) + ("" if chosen == "X" else f":{chosen}"),
        is_sparse,
        path if in_place else None,
        extra,
        lambda: genes,
    )


def open_h5ad(path: Path, layer: str | None, var: pd.DataFrame | None = None) -> Source:
    import h5py

    def opener() -> Any:
        try:
            return h5py.File(path, "r")
        except OSError:
            return h5py.File(path, "r", locking=False)  # NFS may have no locks.

    return _open(path, layer, opener, "h5ad", var)


def open_zarr(path: Path, layer: str | None) -> Source:
    @contextmanager
    def opener() -> Iterator[Any]:
        kind = zarr.storage.LocalStore if path.is_dir() else zarr.storage.ZipStore
        with kind(path, read_only=True) as files:
            yield zarr.open_group(files, mode="r")

    return _open(path, layer, opener, "AnnData Zarr")


def from_anndata(adata: Any, layer: str | None) -> Source:
    name = "The AnnData object"
    if adata.isbacked:
        if adata.is_view:
            raise InputError(f"{name} is a view of a file. Pass `adata.to_memory()` instead.")
        # The caller may have changed the labels since opening the file.
        source = open_h5ad(Path(adata.filename), layer, adata.var)
        return replace(
            source, columns=adata.obs, hash_content=lambda: digest(source.fingerprint, adata.var)
        )
    holders = {"X": adata, "raw": adata.raw}
    matrices = {key: own.X for key, own in holders.items() if own is not None and own.X is not None}
    # In newer releases of anndata, X is also the layer None.
    matrices |= {key: own for key, own in adata.layers.items() if key is not None}
    matrix = matrices[chosen := _choose_layer(name, layer, matrices)]
    genes = _gene_names(holders.get(chosen, adata).var)
    is_sparse = sparse.issparse(matrix)
    encoding = matrix.format if is_sparse else "array"
    parts = vars(matrix) if is_sparse else matrix
    return Source(
        name,
        adata.obs,
        None if encoding == "csc" else genes,
        lambda _: _stream(parts, encoding, matrix.shape, genes),
        lambda: digest(
            matrix if is_sparse else hash_rows(dense_rows(matrix)), adata.obs_names, np.array(genes)
        ),
        is_sparse,
        extra=lambda group, key: getattr(adata, group).get(key),
    )
