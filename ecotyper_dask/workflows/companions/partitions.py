"""The clustering methods as Dask tasks. Each gives a label from 0, or −1, to each of its cells."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ecotyper_dask import settings
from ecotyper_dask.clustering import graph, outliers, pcareduce, sc3, sincera, snn_cliq
from ecotyper_dask.clustering.kmeans import kmeans
from ecotyper_dask.engine import checkpoints
from ecotyper_dask.engine.checkpoints import Arrays, csr_from, csr_parts
from ecotyper_dask.errors import InputError
from ecotyper_dask.reduction import maps
from ecotyper_dask.states.draw import generator, random_draw
from ecotyper_dask.states.standardise import Floats
from ecotyper_dask.statistics import Doubles, by_size
from ecotyper_dask.trees import cut, tree_of
from ecotyper_dask.workflows.inputs import Rows
from ecotyper_dask.workflows.run import Run

log = logging.getLogger(__name__)

_QUERIES = 20_000
_SHOWN = 600


class Partition(NamedTuple):
    labels: Rows
    measures: dict[str, Doubles]
    consensus: Doubles | None = None


def _nearest(shared: Path, start: int, count: int) -> Arrays:
    space = checkpoints.load(shared)["space"]
    return {
        "nearest": KDTree(space, 32)
        .query(space[start : start + _QUERIES], count)[1]
        .astype(np.int32)
    }


def _louvain(shared: Path, resolution: float, seed: int, number: int) -> Arrays:
    links = csr_from(checkpoints.load(shared))
    labels, quality = graph.louvain(links, resolution, np.random.default_rng([seed, number]))
    return {"labels": labels, "quality": np.array(quality)}


def by_graph(run: Run, space: Doubles) -> Partition:
    options: settings.Clustering = run.settings
    # Nearly empty droplets share a place, and every two of them would be linked.
    space, places = np.unique(space.round(8), axis=0, return_inverse=True)
    if len(space) < 10:
        raise InputError(f"Only {len(space)} of the cells differ in their variable genes.")
    # Cells that lie together in memory too make the tree and the graph several times quicker.
    order = KDTree(space).indices
    shared, count = (
        run.engine.share({"space": space[order]}),
        min(options.neighbours or graph.NEIGHBOURS, len(space) // 2),
    )
    paths = run.engine.save(
        "Finding neighbours",
        _nearest,
        [(shared, at, count) for at in range(0, len(space), _QUERIES)],
    )
    nearest = np.concatenate([checkpoints.load(path)["nearest"] for path in paths])
    links = graph.jaccard_graph(nearest)
    shared = run.engine.share(csr_parts(links))

    def best(resolution: float, starts: int) -> Rows:
        jobs = [(shared, resolution, options.seed, i) for i in range(starts)]
        found = map(checkpoints.load, run.engine.save("Louvain", _louvain, jobs))
        return graph.tidied(
            max(found, key=lambda own: float(own["quality"]))["labels"], links, nearest
        )

    labels = best(options.resolution, graph.STARTS)
    if options.k:
        labels, run.record["resolution"] = _at_least(options.k, labels, options.resolution, best)
        run.record["merged"] = bool(labels.max() >= options.k)
        centres = np.array(
            [space[order][labels == i].mean(axis=0) for i in range(labels.max() + 1)]
        )
        labels = cut(tree_of(sc3.euclidean(centres), "average"), options.k)[labels]
    return Partition(by_size(labels[np.argsort(order)][places]), {})


def _at_least(
    k: int, labels: Rows, resolution: float, best: Callable[[float, int], Rows]
) -> tuple[Rows, float]:
    """Bisect the resolution for k clusters or, where none gives k, for a few more."""
    low, high, finer = 1e-4, 100.0, None
    for _ in range(12):
        if labels.max() + 1 == k:
            return labels, resolution
        low, high, finer = (
            (resolution, high, finer) if labels.max() < k else (low, resolution, labels)
        )
        labels = best(resolution := float(np.sqrt(low * high)), 4)
    if finer is None:
        raise InputError(f"-k: the graph has no more than {labels.max() + 1} clusters. Lower it.")
    return finer, high


def _view(shared: Path, metric: str, transform: str, count: int) -> Arrays:
    return {"vectors": sc3.view(checkpoints.load(shared)["x"], metric, transform, count)}


def _partitions(view: Path, dimensions: list[int], k: int, seed: int, name: str) -> Arrays:
    vectors = checkpoints.load(view)["vectors"]
    return {
        "labels": kmeans(vectors, dimensions, k, sc3.starts(len(vectors)), generator(seed, name))
    }


def _outliers(shared: Path, cells: Rows, seed: int) -> Doubles:
    return outliers.outlier_scores(
        checkpoints.load(shared)["x"][cells], generator(seed, "outliers")
    )


def _by_sc3(run: Run, x: Floats, k: int) -> Partition:
    seed, shared = run.settings.seed, run.engine.share({"x": x})
    dimensions = sc3.dimensions(len(x), generator(seed, "dimensions"))
    views = run.engine.save(
        "Transforming distances", _view, [(shared, *own, dimensions[-1]) for own in sc3.VIEWS]
    )
    jobs = [
        (path, dimensions, k, seed, " ".join(own))
        for path, own in zip(views, sc3.VIEWS, strict=True)
    ]
    partitions = [
        checkpoints.load(path)["labels"] for path in run.engine.save("k-means", _partitions, jobs)
    ]
    labels, silhouettes, together = sc3.agree(np.concatenate(partitions), k)
    order, scores = np.argsort(labels, kind="stable"), np.empty(len(x))
    members = [(shared, np.flatnonzero(labels == i), seed) for i in range(k)]
    scores[order] = np.concatenate(run.engine.map("Scoring outliers", _outliers, members))
    shown = order[random_draw(len(x), _SHOWN, seed, "consensus")]
    return Partition(
        labels, {"Silhouette": silhouettes, "OutlierScore": scores}, together[np.ix_(shown, shown)]
    )


def _components(x: Floats, count: int) -> Doubles:
    from ecotyper_dask.reduction.pca import principal_axes

    return principal_axes(x, min(count, len(x) - 2)).scores(x)


def _labels(method: Callable[..., Rows], shared: Path, *arguments: Any) -> Rows:
    return method(checkpoints.load(shared)["x"], *arguments)


def _pcareduce(scores: Doubles, seed: int, sampled: bool) -> Rows:
    return pcareduce.pcareduce(scores, generator(seed, "pcareduce"), sampled=sampled)


def _tsne_kmeans(scores: Doubles, k: int, seed: int) -> Rows:
    places = maps.tsne(scores, seed, min(10, (len(scores) - 1) / 3))
    return kmeans(places, [2], k, sc3.starts(len(scores)), generator(seed, "tsne-kmeans"))[0]


def by_expression(run: Run, x: Floats) -> Partition:
    """Every method but `graph`, on log values (cells × genes)."""
    options: settings.Clustering = run.settings
    k, method = options.k, options.method
    if method in ("sc3", "pcareduce", "tsne-kmeans"):
        run.record["estimated k"] = estimate = sc3.estimate_k(x)
        k = k or int(np.clip(estimate, 2, min(settings.MAX_CLUSTERS, len(x) // 2)))
        log.info("SC3's estimate of the number of clusters is %s, and %s are sought", estimate, k)
        if method == "sc3":
            return _by_sc3(run, x, k)
    task: tuple[Any, ...]
    if method == "pcareduce":
        task = (
            _pcareduce,
            _components(x, max(pcareduce.COMPONENTS, k or 0)),
            options.seed,
            options.merge == "sampled",
        )
    elif method == "tsne-kmeans":
        task = _tsne_kmeans, _components(x, 50), k, options.seed
    elif method == "sincera":
        task = sincera.sincera, x, k
    else:
        task = snn_cliq.snn_cliq, x, options.neighbours or 3
    (labels,) = run.engine.map(
        "Clustering", _labels, [(task[0], run.engine.share({"x": task[1]}), *task[2:])]
    )
    if method == "pcareduce":
        every = {f"K{i + 2}": own + 1 for i, own in enumerate(labels)}
        return Partition(labels[min((k or 2) - 2, len(labels) - 1)], every)
    return Partition(labels, {})
