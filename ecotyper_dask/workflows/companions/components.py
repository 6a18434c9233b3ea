"""Stabilised ICA of one dataset, with its runs as Dask futures."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ecotyper_dask import settings
from ecotyper_dask.engine import checkpoints
from ecotyper_dask.engine.checkpoints import Arrays
from ecotyper_dask.errors import InputError
from ecotyper_dask.ica import stabilised
from ecotyper_dask.io.source import Source
from ecotyper_dask.reduction.pca import principal_axes
from ecotyper_dask.states.draw import generator, random_draw
from ecotyper_dask.states.genes import highest
from ecotyper_dask.states.standardise import Floats
from ecotyper_dask.statistics import Doubles
from ecotyper_dask.workflows import inputs
from ecotyper_dask.workflows.run import Run
from ecotyper_dask.workflows.streaming import gather, gene_moments

log = logging.getLogger(__name__)

_RUNS_A_TASK = 10
_SWEEP_RUNS = 20
_MAPPED_RUNS = 30


class Decomposition(NamedTuple):
    metagenes: pd.DataFrame  #: genes × components
    stability: pd.Series
    metasamples: pd.DataFrame  #: samples × components
    sources: pd.DataFrame
    sweep: pd.DataFrame | None


def component_count(source: Source, options: settings.Metagenes) -> int:
    n = min(len(source.columns), options.max_columns)
    k = options.components or min(50, n // 3)
    if not 2 <= k < n:
        raise InputError(f"{source.name}: {n} samples are too few for {max(k, 2)} components.")
    return k


def _centred(run: Run, name: str, source: Source) -> pd.DataFrame:
    """Genes × samples on the log scale, each gene with a mean of 0."""
    options: settings.Metagenes = run.settings
    groups = np.zeros(len(source.columns), np.intp)
    data = inputs.read_matrix(run, source, groups, cells=None, role=f"matrix of {name}")
    rows = np.flatnonzero(data.store.totals != 0)
    rows = rows[random_draw(len(rows), options.max_columns, options.seed, "ica")]
    moments = gene_moments(run, data, {"": rows}, {"": data.genes.to_numpy()})[""]
    kept = np.flatnonzero(moments.varies)
    kept = kept[highest(-moments.inverse_sd[0, kept], options.genes)]
    (drawn,) = gather(run, [(data, rows)])
    x = drawn.scale.log2(drawn.read(), data.genes.to_numpy()[kept]) - moments.mean[:, kept]
    return pd.DataFrame(
        np.nan_to_num(x, copy=False).T, data.genes.index[kept], source.columns.index[rows]
    )


def _unmixed(shared: Path, numbers: list[int], seed: int) -> Arrays:
    white = checkpoints.load(shared)["white"]
    starts = [np.random.default_rng([seed, i]).normal(size=(white.shape[1],) * 2) for i in numbers]
    return {
        "unmixing": (
            stabilised.fastica(white, np.array(starts))
            .reshape(-1, white.shape[1])
            .astype(np.float32)
        )
    }


def _scores(x: Floats, k: int) -> Doubles:
    return principal_axes(x, k).scores(x)


def _stable(
    run: Run, bases: list[Floats], runs: int
) -> tuple[Doubles, stabilised.Agreement, Floats]:
    """The metagenes, the runs' agreement and their similarities, from one basis or one a run."""
    shared, seed = [run.engine.share({"white": own}) for own in bases], run.settings.seed
    step = _RUNS_A_TASK if len(bases) == 1 else 1
    jobs = [
        (shared[at % len(shared)], list(range(at, min(at + step, runs))), seed)
        for at in range(0, runs, step)
    ]
    parts = [
        checkpoints.load(path)["unmixing"] for path in run.engine.save("FastICA", _unmixed, jobs)
    ]
    if len(bases) > 1:
        parts = [
            own @ basis.T / np.float32(len(basis) ** 0.5)
            for own, basis in zip(parts, bases, strict=True)
        ]
    # In one white basis, two sources' correlation is the product of their unmixing rows.
    vectors = np.concatenate(parts)
    similarity = np.abs(vectors @ vectors.T)
    found = stabilised.agree(similarity, bases[0].shape[1])
    central = vectors[found.central].T.astype(np.float64)
    return stabilised.oriented(central if len(bases) > 1 else bases[0] @ central), found, similarity


def decompose(run: Run, name: str, source: Source) -> Decomposition:
    options: settings.Metagenes = run.settings
    table, k = _centred(run, name, source), component_count(source, options)
    x, sizes = (
        table.to_numpy(),
        range(2, min(100, *(n - 1 for n in table.shape)) + 1, 10) if options.sweep else [],
    )
    if k >= min(x.shape):
        raise InputError(
            f"{source.name}: has {x.shape[0]} genes that vary in {x.shape[1]} samples, too few for"
            f" {k} components."
        )
    log.info("%s: %s components of %s genes in %s samples", name, k, *(f"{n:,}" for n in x.shape))
    scores, rng = _scores(x, max([k, *sizes])), generator(options.seed, "bootstrap")
    draws = (
        rng.integers(x.shape[1], size=x.shape[1])
        for _ in range(options.restarts * options.bootstrap)
    )
    bases = [stabilised.whitened(_scores(x[:, own], k)) for own in draws]
    metagenes, found, similarity = _stable(
        run, bases or [stabilised.whitened(scores[:, :k])], options.restarts
    )

    names, shown = pd.Index([f"IC{i + 1}" for i in range(k)]), slice(k * _MAPPED_RUNS)
    sources = pd.DataFrame(stabilised.flat_map(similarity[shown, shown]), columns=["X", "Y"])
    sweep = [
        (size, i + 1, value)
        for size in sizes
        for i, value in enumerate(
            _stable(run, [stabilised.whitened(scores[:, :size])], _SWEEP_RUNS)[1].stability
        )
    ]
    return Decomposition(
        pd.DataFrame(metagenes, table.index, names),
        pd.Series(found.stability, names),
        pd.DataFrame(x.T @ np.linalg.pinv(metagenes.T), table.columns, names),
        sources.assign(Component=names[found.labels[shown]]),
        pd.DataFrame(sweep, columns=["Components", "Rank", "Stability"]) if sweep else None,
    )
