"""Content hashes, which key the checkpoints and fingerprint the inputs."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse


def _feed(hasher: Any, item: Any) -> None:
    if isinstance(item, pd.DataFrame):
        item = [item.index, item.columns, *(item.iloc[:, i] for i in range(item.shape[1]))]
    elif isinstance(item, pd.Index | pd.Series):
        item = item.to_numpy()
    elif sparse.issparse(item):
        item = item if item.format in ("csr", "csc") else item.tocsr()
        item = [item.format, item.shape, item.indptr, item.indices, item.data]
    elif dataclasses.is_dataclass(item):
        item = [getattr(item, field.name) for field in dataclasses.fields(item) if field.compare]
    elif isinstance(item, dict):
        item = list(item.items())
    elif isinstance(item, Path):
        item = item.name  # Checkpoints are named by their content, and their folder may move.

    if isinstance(item, list | tuple):
        hasher.update(f"[{len(item)}".encode())
        for part in item:
            _feed(hasher, part)
    elif isinstance(item, np.ndarray) and item.dtype.kind in "biuf":
        hasher.update(f"{item.dtype}{item.shape}".encode())
        for row in [item] if item.flags.c_contiguous or item.ndim < 2 else item:
            hasher.update(np.ascontiguousarray(row))
    elif isinstance(item, np.ndarray | np.generic):
        hasher.update(repr(item.tolist()).encode())
    elif item is None or isinstance(item, str | int | float):
        hasher.update(f"{item!r};".encode())
    else:
        raise TypeError(f"cannot hash the content of {type(item).__name__}")


def digest(*items: Any) -> str:
    """A short hash of arrays, tables, plain values, and containers and dataclasses of them."""
    hasher = hashlib.sha256()
    _feed(hasher, items)
    return hasher.hexdigest()[:32]


def file_digest(path: Path) -> str:
    """The SHA-256 of a file, or a hash of the names and SHA-256s of a folder's files."""
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file())
        return digest([(file.relative_to(path).as_posix(), file_digest(file)) for file in files])
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
