"""AnnData: in memory, as h5ad, or as Zarr. Only `obs` and `var` are loaded whole."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ecotyper_dask.errors import InputError, nearest, reading
from ecotyper_dask.io.digest import digest, file_digest
from ecotyper_dask.io.names import ENSEMBL, plain_spelling
from ecotyper_dask.io.source import Rows, Source, compressed_rows, dense_rows
from ecotyper_dask.io.store import MARK, check_annotation

log = logging.getLogger(__name__)

Opener = Callable[[], AbstractContextManager[Any]]
_SYMBOL_COLUMNS = ("genesymbol", "symbol", "featurename", "genename", "hgncsymbol")


def _gene_names(var: pd.DataFrame) -> list[str]:
    """The names, or the symbols beside them where they are Ensembl IDs."""
    names = [str(gene) for gene in var.index]
    column = next((c for c in var if plain_spelling(str(c)) in _SYMBOL_COLUMNS), None)
    if column is None or sum(bool(ENSEMBL.match(name)) for name in names) <= len(names) / 2:
        return names
    log.info("The genes are Ensembl IDs, so their symbols are taken from %r", column)
    return [
        str(new) if pd.notna(new) and new else old
        for old, new in zip(names, var[column], strict=True)
    ]


def _require_layer(name: object, layer: str | None, available: list[str]) -> str:
    if (layer or "X") not in available:
        raise InputError(
            f"{name}: has no matrix {layer or 'X'!r}. "
            + (
                f"Name one with --layer. {nearest(layer or 'X', available)}"
                if available
                else "It holds none."
            )
        )
    return layer or "X"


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


def _open(
    path: Path, layer: str | None, opener: Opener, form: str, var: pd.DataFrame | None = None
) -> Source:
    from anndata.io import read_elem

    with reading(path, form), opener() as root, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # anndata warns of old layouts, which it reads.
        places = {"X": "X", "raw": "raw/X"} | {
            key: f"layers/{key}" for key in root.get("layers", ())
        }
        chosen = _require_layer(path, layer, [key for key, at in places.items() if at in root])
        if MARK in root.attrs:
            check_annotation(path, root.attrs[MARK])
        obs = read_elem(root["obs"])
        genes = _gene_names(
            read_elem(root["raw/var" if chosen == "raw" else "var"])
            if var is None or chosen == "raw"
            else var
        )
        matrix = root[places[chosen]]
        encoding = matrix.attrs.get("encoding-type", "array").removesuffix("_matrix")
        is_sparse = encoding in ("csr", "csc")
        shape = _check_shape(path, matrix.attrs["shape"] if is_sparse else matrix.shape, obs, genes)
        in_place = chosen == "X" and MARK in root.attrs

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
    )


def open_h5ad(path: Path, layer: str | None, var: pd.DataFrame | None = None) -> Source:
    import h5py

    def opener() -> Any:
        try:
            return h5py.File(path, "r", locking=False)  # NFS may have no locks.
        except OSError:
            return h5py.File(path, "r")  # HDF5 wants the locking of any backed AnnData open on it.

    return _open(path, layer, opener, "h5ad", var)


def open_zarr(path: Path, layer: str | None) -> Source:
    import zarr

    return _open(path, layer, lambda: nullcontext(zarr.open_group(path, mode="r")), "AnnData Zarr")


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
    available = [
        key for key, holder in holders.items() if holder is not None and holder.X is not None
    ]
    chosen = _require_layer(name, layer, [*available, *adata.layers])
    matrix = holders[chosen].X if chosen in holders else adata.layers[chosen]
    genes = _gene_names(holders.get(chosen, adata).var)
    is_sparse = sparse.issparse(matrix)
    encoding = matrix.format if is_sparse else "array"
    parts = vars(matrix) if is_sparse else np.asarray(matrix)
    return Source(
        name,
        adata.obs,
        None if encoding == "csc" else genes,
        lambda _: _stream(parts, encoding, matrix.shape, genes),
        lambda: digest(matrix if is_sparse else parts, adata.obs_names, np.array(genes)),
        is_sparse,
        extra=lambda group, key: getattr(adata, group).get(key),
    )
