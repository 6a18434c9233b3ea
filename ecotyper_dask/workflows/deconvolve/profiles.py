"""Each cell type's expression in each sample, purified in chunks of genes."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ecotyper_dask.deconvolution import ownership, purification
from ecotyper_dask.deconvolution.ownership import GeneFits
from ecotyper_dask.deconvolution.purification import Tissue
from ecotyper_dask.engine import checkpoints
from ecotyper_dask.engine.checkpoints import Arrays
from ecotyper_dask.errors import InputError
from ecotyper_dask.least_squares import Doubles
from ecotyper_dask.results import Purification
from ecotyper_dask.states.standardise import Floats
from ecotyper_dask.workflows.deconvolve.mixtures import Mixtures, Piece
from ecotyper_dask.workflows.inputs import Rows

log = logging.getLogger(__name__)

#: Values in one chunk of genes, of which a task holds several copies in double precision.
_CHUNK_VALUES = 2_000_000
_MIN_SAMPLES = 20


def check_samples(name: str, samples: int, cell_types: int) -> None:
    if samples < (least := max(_MIN_SAMPLES, 3 * cell_types)):
        raise InputError(
            f"{name}: purifying {cell_types} cell types needs {least} samples with fractions, and"
            f" there are {samples}. Add samples, or merge cell types."
        )


def _transposed(piece: Piece, size: int) -> Arrays:
    x = piece.read()
    return {f"{at // size}.": x[:, at : at + size].T.copy() for at in range(0, x.shape[1], size)}


@dataclass(frozen=True)
class _Chunk:
    """Some genes in all the samples."""

    files: tuple[Path, ...]
    number: int
    start: int
    stop: int

    def read(self) -> Floats:
        return np.hstack([checkpoints.load(file, f"{self.number}.")[""] for file in self.files])

    def among(self, genes: Rows) -> Rows:
        return genes[(genes >= self.start) & (genes < self.stop)]


def _gene_fits(chunk: _Chunk, shared: Path) -> Arrays:
    return ownership.fit_genes(checkpoints.load(shared)["fractions"], chunk.read())._asdict()


def _picked(chunk: _Chunk, genes: Rows) -> Floats:
    return chunk.read()[genes - chunk.start]


def _purified(chunk: _Chunk, genes: Rows, means: Doubles, owners: Rows, shared: Path) -> Arrays:
    tissue = Tissue(**checkpoints.load(shared))
    return {"z": purification.purify(_picked(chunk, genes), means, owners, tissue)}


class _ByGene:
    """The mixtures, laid out again so that a task can read its genes alone."""

    def __init__(self, mixtures: Mixtures) -> None:
        self.engine, genes = mixtures.run.engine, mixtures.data.genes.to_numpy()
        size = int(np.clip(_CHUNK_VALUES // len(mixtures.rows), 16, 2000))
        jobs = [(piece, size) for piece in mixtures.pieces(genes)]
        files = tuple(self.engine.save("Chunking genes", _transposed, jobs))
        self.chunks = [
            _Chunk(files, at // size, at, at + size) for at in range(0, len(genes), size)
        ]

    def holding(self, genes: Rows) -> list[tuple[_Chunk, Rows]]:
        return [(chunk, own) for chunk in self.chunks if len(own := chunk.among(genes))]

    def fit(self, fractions: Doubles) -> GeneFits:
        shared = self.engine.share({"fractions": fractions})
        paths = self.engine.save("Fitting genes", _gene_fits, [(c, shared) for c in self.chunks])
        parts = [checkpoints.load(path) for path in paths]
        return GeneFits(*(np.concatenate([own[key] for own in parts]) for key in GeneFits._fields))

    def read(self, genes: Rows, samples: int) -> Floats:
        """The values of genes that are given in order."""
        parts = self.engine.map("Reading genes", _picked, self.holding(genes))
        return np.concatenate([np.empty((0, samples), np.float32), *parts])


def _fit(chunks: _ByGene, fractions: Doubles) -> tuple[Doubles, GeneFits]:
    """The genes' fits, made again if some rare types' fractions need their markers' help."""
    fits = chunks.fit(fractions)
    markers = ownership.markers_of_rare_types(fits, fractions)
    if not markers:
        return fractions, fits
    every, fractions = np.sort(np.concatenate(list(markers.values()))), fractions.copy()
    x = chunks.read(every, fractions.shape[1])
    for i, own in markers.items():
        fractions[i] = ownership.calibrated(fractions[i], x[np.searchsorted(every, own)])
    return fractions, chunks.fit(fractions)


def _whole_tissue(name: str, given: Doubles) -> Doubles:
    """Types × samples that sum to 1. What shares or percentages leave over is one more type."""
    sums = given.sum(axis=1)
    whole = 1 if sums.max() < 5 else 100
    rest = np.maximum(whole - sums, 0)
    if (
        sums.max() < 1.05 * whole
        and rest.mean() > 0.05 * sums.mean()
        and sums.std() > 0.01 * sums.mean()
    ):
        log.warning(
            "The fractions leave some of the tissue over, which counts as another cell type"
        )
        given = np.column_stack([given, rest])
    if given.shape[1] < 2:
        raise InputError(f"{name}: purification needs the fractions of two cell types or more.")
    return np.asarray(given.T / given.sum(axis=1))


def purify_profiles(mixtures: Mixtures, table: pd.DataFrame) -> Purification:
    """From the mixtures' fractions (samples × cell types), of which none is missing."""
    names, chunks = table.columns[table.any()], _ByGene(mixtures)
    fractions, fits = _fit(chunks, _whole_tissue(mixtures.name, table[names].to_numpy(np.float64)))
    owners, anchors = fits.owners, purification.anchor_genes(fits)
    tissue = purification.learn_tissue(
        fractions, chunks.read(anchors, len(table)), GeneFits(*(own[anchors] for own in fits))
    )
    shared, owned = (
        chunks.engine.share(tissue._asdict()),
        np.flatnonzero((owners >= 0) & (owners < len(names))),
    )
    jobs = [(c, own, fits.means[own], owners[own], shared) for c, own in chunks.holding(owned)]
    values = [
        np.empty(((owners == i).sum(), own.sum()), np.float32)
        for i, own in enumerate(tissue.present[: len(names)])
    ]
    for job, path in zip(jobs, chunks.engine.save("Purifying", _purified, jobs), strict=True):
        z = checkpoints.load(path)["z"]
        for i in np.unique(job[3]):
            at = np.searchsorted(np.flatnonzero(owners == i), job[1][job[3] == i])
            values[i][at] = z[job[3] == i][:, tissue.present[i]]
    genes = mixtures.data.genes.index
    profiles = {
        name: pd.DataFrame(own, genes[owners == i], mixtures.ids[tissue.present[i]], copy=False)
        for i, (name, own) in enumerate(zip(names, values, strict=True))
        if own.size
    }
    evidence = {
        "CellType": names[owners[owned]],
        **{
            key: own[owned, owners[owned]]
            for key, own in zip(("Mean", "Share", "Z"), fits, strict=True)
        },
    }
    return Purification(profiles, table, pd.DataFrame(evidence, genes[owned]))
