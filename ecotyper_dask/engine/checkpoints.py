"""Checkpoints: named arrays in a zip file, which appears atomically and carries checksums."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ecotyper_dask.errors import RunError
from ecotyper_dask.io.atomic import atomically
from ecotyper_dask.io.digest import digest
from ecotyper_dask.version import __version__

Arrays = dict[str, NDArray[Any]]
_UNREADABLE = (OSError, EOFError, ValueError, zipfile.BadZipFile)


def key(*content: Any) -> str:
    """The name of whatever this release computes from `content`."""
    return digest(__version__, *content)


def save(path: Path, arrays: Mapping[str, Any]) -> None:
    with atomically(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)


def load(path: Path, prefix: str = "") -> Arrays:
    """The arrays whose names start with `prefix`, named without it."""
    try:
        with path.open("rb") as file, np.load(file) as saved:
            return {name[len(prefix) :]: saved[name] for name in saved if name.startswith(prefix)}
    except _UNREADABLE as error:
        raise RunError(
            f"{path}: a checkpoint was lost or damaged. Run again to redo it."
        ) from error


def intact(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as saved:
            return saved.testzip() is None
    except _UNREADABLE:
        return False


def csr_parts(matrix: sparse.csr_array) -> Arrays:
    return {
        name: np.asarray(getattr(matrix, name)) for name in ("data", "indices", "indptr", "shape")
    }


def csr_from(parts: Arrays) -> sparse.csr_array:
    return sparse.csr_array(
        (parts["data"], parts["indices"], parts["indptr"]), tuple(parts["shape"])
    )
