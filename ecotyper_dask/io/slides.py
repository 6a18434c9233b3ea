"""Visium slides: Space Ranger folders and AnnData, with each spot's place."""

import json
import logging
import os
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ecotyper_dask.errors import InputError, reading, some
from ecotyper_dask.io.annotation import Annotation, join_by_id
from ecotyper_dask.io.geometry import Geometry
from ecotyper_dask.io.readers import absolute, existing, matrix_name, open_matrix, split_name
from ecotyper_dask.io.source import Source
from ecotyper_dask.io.tenx import mtx_in
from ecotyper_dask.settings import Reading

log = logging.getLogger(__name__)

_POSITION_COLUMNS = [
    "barcode",
    "in_tissue",
    "array_row",
    "array_col",
    "pxl_row_in_fullres",
    "pxl_col_in_fullres",
]
_POSITION_FILES = [
    f"tissue_positions{end}" for end in (".parquet", ".csv", "_list.csv", ".csv.gz", "_list.csv.gz")
]
_MATRICES = [
    f"{kind}_feature_bc_matrix{end}" for kind in ("filtered", "raw") for end in (".h5", "")
]
_RESOLUTIONS = ("lowres", "hires")


@dataclass(frozen=True, eq=False)
class Slide:
    name: str
    source: Source
    rows: NDArray[np.intp]  #: its spots among the source's columns
    in_tissue: NDArray[np.bool_]
    geometry: Geometry


def _outside(table: pd.DataFrame) -> NDArray[np.bool_]:
    return np.asarray(table["in_tissue"].astype(str).str.lower().isin(["0", "0.0", "false"]))


def _slide(
    name: str, source: Source, rows: NDArray[np.intp], table: pd.DataFrame, image: Any, scale: float
) -> Slide:
    """From a table with some of Space Ranger's position columns."""
    table = table.reindex(columns=_POSITION_COLUMNS[1:])
    with reading(source.name, "a slide with numbers for positions"):
        x, y, down, across = table.drop(columns="in_tissue").astype(float).to_numpy().T
    # Visium's spots fill every other place of the array, in hexagons. HD's bins fill them all.
    square = len(np.unique((x + y)[~np.isnan(x + y)] % 2)) > 1
    if np.isnan(down).all():
        down, across, image = x * (1 if square else np.sqrt(3)), y, None
    elif np.isnan(x).all():
        x, y = down, across
    if np.isnan(down).all():
        raise InputError(
            f"{source.name}: its spots have no positions. Give a Space Ranger folder, or AnnData "
            "with obsm['spatial'] or the obs columns array_row and array_col."
        )
    spots = pd.DataFrame(
        {"X": x, "Y": y, "Across": across, "Down": down}, source.columns.index[rows]
    )
    return Slide(name, source, rows, ~_outside(table), Geometry(spots, image, scale, square))


def _positions(path: Path) -> pd.DataFrame:
    with reading(path, "spot positions"):
        if path.suffix == ".parquet":
            return pd.read_parquet(path, columns=_POSITION_COLUMNS)
        # Space Ranger 1 writes no header, and later versions do.
        table = pd.read_csv(path, header=None, dtype=str, encoding="utf-8-sig").set_axis(
            _POSITION_COLUMNS, axis=1
        )
        return table[table["array_row"] != "array_row"].reset_index(drop=True)


def _first(folders: list[Path], names: list[str]) -> Path | None:
    """10x's downloads and GEO's files have the sample's name in front of the usual one."""
    for name, folder in product(names, folders):
        if (folder / name).exists():
            return folder / name
        found = sorted(own for own in folder.glob(f"*{name}") if own.name[0] != ".")
        if len(found) > 1:
            raise InputError(
                f"{folder}: holds {some(own.name for own in found)}. Give each slide a folder of"
                " its own."
            )
        if found:
            return found[0]
    return None


def _open_folder(given: Path, how: Reading | None) -> Slide:
    from PIL import Image

    folder = given / "outs" if (given / "outs").is_dir() else given
    if bins := sorted([*folder.glob("binned_outputs/square_*um"), *folder.glob("square_*um")]):
        folder = bins[-1]
        log.info("Using the largest bins, %s; name another bin's folder to use that", folder.name)
    matrix = _first([folder], _MATRICES) or (folder if mtx_in(folder) else None)
    places = [folder / "spatial", folder]
    positions = _first(places, _POSITION_FILES)
    if matrix is None or positions is None:
        lacking = _MATRICES[0] if matrix is None else "spatial/tissue_positions.csv"
        raise InputError(
            f"{given}: has no {lacking} or the like. Name Space Ranger's output folder."
        )
    source = open_matrix(matrix, how)
    every_spot = _positions(positions)
    table = join_by_id(every_spot, str(positions), source.columns.index, spare_rows_expected=True)
    # A filtered matrix lacks most spots outside the tissue, and may follow a better outline than
    # the positions do. A raw one lacks only those with no reads.
    if 2 * _outside(table).sum() < _outside(every_spot).sum() and "raw_" not in matrix.name:
        table["in_tissue"] = 1
    image, scale = None, 1.0
    factors = _first(places, ["scalefactors_json.json"])
    for resolution in _RESOLUTIONS:
        if (
            image is None
            and factors
            and (image := _first(places, [f"tissue_{resolution}_image.png"]))
        ):
            with reading(image, "an image"), Image.open(image) as picture:
                picture.verify()
            with reading(factors, "scale factors"):
                scale = float(json.loads(factors.read_bytes())[f"tissue_{resolution}_scalef"])
    # `outs` and the bins have the same names on every slide.
    path = absolute(given)
    parts = [part for part in path.parts if part not in ("outs", "binned_outputs")]
    name = "_".join(parts[-2:]) if path.parent.name == "binned_outputs" else parts[-1]
    return _slide(name, source, np.arange(len(table)), table, image, scale)


def _library_image(library: Any) -> tuple[Any, float]:
    for resolution in _RESOLUTIONS:
        scale = library.get("scalefactors", {}).get(f"tissue_{resolution}_scalef")
        if scale is not None and resolution in library.get("images", {}):
            return np.asarray(library["images"][resolution]), float(scale)
    return None, 1.0


def _open_annotated(matrix: Any, how: Reading | None, sample: str | None) -> list[Slide]:
    source = open_matrix(matrix, how)
    table, places = source.columns.copy(), source.extra("obsm", "spatial")
    if places is not None:
        table[["pxl_col_in_fullres", "pxl_row_in_fullres"]] = np.asarray(places)[:, :2]
    libraries = {
        key: own
        for key, own in dict(source.extra("uns", "spatial") or {}).items()
        if isinstance(own, dict)
    }
    annotation = Annotation(source.name, table)
    labels = annotation.labels(annotation.find("slide", sample, "--sample"))
    if labels.isna().any():
        raise InputError(
            f"{source.name}: the spots {some(table.index[labels.isna()])} have no slide. Label or"
            " remove them."
        )
    slides = []
    for code, label in enumerate(labels.categories):
        rows, alone = np.flatnonzero(labels.codes == code), len(labels.categories) == 1
        library = (
            next(iter(libraries.values()))
            if alone and len(libraries) == 1
            else libraries.get(label, {})
        )
        slides.append(
            _slide(
                matrix_name(matrix) if alone else label,
                source,
                rows,
                table.iloc[rows],
                *_library_image(library),
            )
        )
        if slides[-1].geometry.spots.dropna().duplicated(["Across", "Down"]).mean() > 0.1:
            raise InputError(
                f"{source.name}: spots share places, as on several slides. Name the slide column"
                " with --sample."
            )
    return slides


def open_slides(given: Any, how: Reading | None, sample: str | None) -> list[Slide]:
    """Open one or more Space Ranger folders, AnnData files or AnnData objects."""
    slides = []
    for item in given if isinstance(given, list | tuple) else [given]:
        is_folder = (
            isinstance(item, str | os.PathLike)
            and existing(item).is_dir()
            and split_name(existing(item))[1] != ".zarr"
        )
        slides += (
            [_open_folder(existing(item), how)] if is_folder else _open_annotated(item, how, sample)
        )
    return slides
