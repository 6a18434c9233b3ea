"""The one place that chooses a reader. A new format is one more entry in `_READERS`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from ecotyper_dask.errors import InputError
from ecotyper_dask.io import annotated, frames, tenx
from ecotyper_dask.io.source import Source
from ecotyper_dask.io.text_matrix import open_text

_COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")
_TEXT = (".txt", ".tsv", ".csv", ".tab")

#: Readers by extension. Any other file is read as delimited text.
_READERS: dict[str, Callable[[Path, str | None], Source]] = {
    ".h5ad": annotated.open_h5ad,
    ".zarr": annotated.open_zarr,
    ".h5": tenx.open_h5,
    ".mtx": tenx.open_mtx,
}


def absolute(path: Path) -> Path:
    """Without `.` and `..`, though a link keeps its own name."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def split_name(path: Path) -> tuple[str, str]:
    """The name of a matrix and its format: `a.b.TXT.gz` gives `a.b` and `.txt`."""
    path = absolute(path)
    bare = path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path
    if bare.suffix.lower() in (*_TEXT, *_READERS):
        return bare.stem, bare.suffix.lower()
    is_zarr = (path / "zarr.json").is_file() or (path / ".zgroup").is_file()
    return bare.name, ".zarr" if is_zarr else ""


def matrix_name(matrix: Any) -> str:
    """What to call a matrix's results."""
    return split_name(Path(matrix))[0] if isinstance(matrix, str | os.PathLike) else "matrix"


def existing(path: str | os.PathLike[str]) -> Path:
    found = Path(path).expanduser()
    if not found.exists():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    return found


def open_matrix(matrix: Any, layer: str | None = None) -> Source:
    """Open a path, an AnnData object, or a DataFrame with genes in rows."""
    if matrix is None:
        raise InputError("No expression matrix was given. Name one with --matrix.")
    if isinstance(matrix, pd.DataFrame):
        return frames.from_frame(matrix)
    if hasattr(matrix, "obs_names"):
        return annotated.from_anndata(matrix, layer)
    if not isinstance(matrix, str | os.PathLike):
        raise InputError(
            f"The matrix is a {type(matrix).__name__}. Pass a path, AnnData or a DataFrame."
        )
    path = existing(matrix)
    reader = _READERS.get(split_name(path)[1])
    if reader is None and path.is_dir():
        if len(found := tenx.mtx_in(path)) != 1:
            raise InputError(
                f"{path}: a folder, but neither Zarr nor one 10x matrix. Name the matrix file"
                " in it."
            )
        return tenx.open_mtx(found[0])
    return reader(path, layer) if reader else open_text(path)


def matrices_in(folder: Any) -> dict[str, Any]:
    """A matrix for each cell type, from a mapping or from a folder of `<cell type>.<format>`."""
    if hasattr(folder, "items") and not isinstance(folder, pd.DataFrame) and len(folder):
        return {str(name): matrix for name, matrix in folder.items()}
    if not isinstance(folder, str | os.PathLike) or not existing(folder).is_dir():
        given = (
            f"{folder}: not a folder."
            if isinstance(folder, str | os.PathLike)
            else "No folder was given."
        )
        raise InputError(f"{given} Point --matrix at a folder with one matrix for each cell type.")
    found: dict[str, Path] = {}
    for path in sorted(existing(folder).iterdir()):
        name, form = split_name(path)
        if form and not name.startswith((".", "~$")) and found.setdefault(name, path) != path:
            raise InputError(
                f"{found[name]} and {path} are both the cell type {name!r}. Remove one."
            )
    if not found:
        raise InputError(f"{folder}: holds no matrix. Expected files such as B.cells.txt.")
    return found
