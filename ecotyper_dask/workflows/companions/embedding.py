"""The embedding settings that misplace the fewest cells, and each cell's verdict."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ecotyper_dask import settings
from ecotyper_dask.engine import checkpoints
from ecotyper_dask.engine.checkpoints import Arrays
from ecotyper_dask.errors import InputError
from ecotyper_dask.io.config import resolve
from ecotyper_dask.io.coordinates import read_coordinates
from ecotyper_dask.io.readers import open_matrix
from ecotyper_dask.options import takes
from ecotyper_dask.reduction import maps
from ecotyper_dask.results import Embedding
from ecotyper_dask.results.saved import cell_states
from ecotyper_dask.scdeed import scores
from ecotyper_dask.states.draw import generator
from ecotyper_dask.statistics import Doubles
from ecotyper_dask.workflows.companions.cells import MIN_CELLS, Cells, Components
from ecotyper_dask.workflows.run import Run, start

log = logging.getLogger(__name__)

_PERPLEXITIES = [*range(20, 411, 30), *range(450, 801, 50)]
_NEIGHBOURS, _MIN_DISTS = [5, 20, 30, 40, 50], [0.1, 0.4]
_NEIGHBOUR_BYTES = 100
#: Distances in one scoring task.
_TASK_VALUES = 50_000_000


def _grid(options: settings.Embedding, cells: int) -> pd.DataFrame:
    """A row for each setting that so many cells allow."""
    if options.perplexity if options.method == "umap" else options.neighbours or options.min_dist:
        raise InputError(
            "--perplexity is for --method tsne, and --neighbours and --min-dist for umap."
        )
    asked: Any
    if options.method == "tsne":
        grid = pd.DataFrame({"Perplexity": options.perplexity or _PERPLEXITIES})
        asked, allowed = options.perplexity, 3 * grid["Perplexity"] < cells
    else:
        sides = [options.min_dist or _MIN_DISTS, options.neighbours or _NEIGHBOURS]
        grid = (
            pd.MultiIndex.from_product(sides).swaplevel().to_frame(False, ["Neighbours", "MinDist"])
        )
        asked, allowed = options.neighbours, grid["Neighbours"] < cells
    if not allowed.any() or (asked and not allowed.all()):
        flag = "--" + grid.columns[0].lower()
        raise InputError(
            f"{flag}: {grid[~allowed].iloc[0, 0]:g} is too high for {cells:,} cells. Lower it."
        )
    if options.embedding is not None and len(grid) > 1:
        raise InputError(
            "--embedding is judged against a null that is embedded the same way. Give its --method,"
            " and its --perplexity or its --neighbours and --min-dist."
        )
    return grid[allowed].drop_duplicates(ignore_index=True)


def _check_memory(grid: pd.DataFrame, cells: int, task_bytes: float) -> None:
    """t-SNE holds three neighbours of each cell for each unit of perplexity."""
    most = int(task_bytes / (3 * cells * _NEIGHBOUR_BYTES))
    if "Perplexity" in grid and grid["Perplexity"].max() > most:
        raise InputError(
            f"With {cells:,} cells, a core's share of the memory allows a perplexity of {most}, and"
            f" not {grid['Perplexity'].max():g}. Name lower ones with --perplexity, or lower -t."
        )


def _embedded(shared: Path, method: str, setting: list[float], seed: int) -> Arrays:
    return {"x": getattr(maps, method)(checkpoints.load(shared)["x"], seed, *setting)}


def _scored(space: Path, embeddings: list[Path], start: int, stop: int) -> Arrays:
    before, *after = (checkpoints.load(path)["x"] for path in (space, *embeddings))
    return {"scores": scores.scores(before, after, start, stop)}


def score_embeddings(run: Run, space: Path, embeddings: list[Path], cells: int) -> Doubles:
    """Embeddings × cells. The order of the neighbours in `space` is found once for them all."""
    step = max(_TASK_VALUES // (cells * (1 + len(embeddings))), 200)
    jobs = [(space, embeddings, at, min(at + step, cells)) for at in range(0, cells, step)]
    return np.hstack(
        [checkpoints.load(path)["scores"] for path in run.engine.save("Scoring", _scored, jobs)]
    )


@takes(settings.Embedding)
def embed(matrix: Any = None, *, client: Any = None, **options: Any) -> Embedding:
    """Embed cells at the setting that leaves the fewest of them dubious, by scDEED.

    `matrix` is a path, AnnData, or a DataFrame with genes in rows. It is not needed if `space` is
    a table.
    """
    chosen = resolve(settings.Embedding, options | {"matrix": matrix})
    with start("embed", chosen, client) as run:
        maps.require(chosen.method)
        alone = chosen.matrix is None and chosen.space is not None
        source = None if alone else open_matrix(chosen.matrix, chosen)
        given = None if chosen.space is None else read_coordinates(chosen.space, "--space", source)
        ids = given.index if given is not None else source.columns.index  # type: ignore[union-attr]
        if not MIN_CELLS <= len(ids) <= scores.MAX_CELLS:
            raise InputError(
                f"There are {len(ids):,} cells, and scDEED takes {MIN_CELLS} to"
                f" {scores.MAX_CELLS:,}, as its time grows with their square. Embed a subset."
            )
        grid, theirs = _grid(chosen, len(ids)), None
        _check_memory(grid, len(ids), run.capacity.task_bytes)
        states = None if chosen.states is None else cell_states(chosen.states, ids)
        if chosen.embedding is not None:
            theirs = read_coordinates(chosen.embedding, "--embedding", source, ids, flat=True)
            if given is None:
                log.warning(
                    "The embedding is judged against %s uncorrected principal components. If it was"
                    " made from other coordinates, give those with --space",
                    chosen.components,
                )
        if given is not None:
            used, real = ids, given.to_numpy()
            null = generator(chosen.seed, "null").permuted(real, axis=0)
        else:
            cells = Cells.read(run, source)  # type: ignore[arg-type]
            components, used = Components(cells, chosen.genes, chosen.components), ids[cells.rows]
            real, null = components.scores(), components.null_scores()

        spaces = [run.engine.share({"x": own}) for own in (null, real)]
        embedded = spaces if theirs is None else spaces[:1]
        jobs = [
            (own, chosen.method, row, chosen.seed)
            for own in embedded
            for row in grid.to_numpy().tolist()
        ]
        paths = run.engine.save("Embedding", _embedded, jobs, [100 + job[2][0] for job in jobs])
        if theirs is not None:
            paths.append(run.engine.share({"x": theirs.loc[used].to_numpy()}))
        nulls = score_embeddings(run, spaces[0], paths[: len(grid)], len(used))
        found = score_embeddings(run, spaces[1], paths[len(grid) :], len(used))

        verdicts = np.array([scores.statuses(*own) for own in zip(found, nulls, strict=True)])
        counts = {
            name.capitalize(): (verdicts == i).sum(axis=1) for i, name in enumerate(scores.STATUSES)
        }
        best = int(np.lexsort([-counts["Trustworthy"], counts["Dubious"]])[0])
        table = pd.DataFrame(checkpoints.load(paths[len(grid) + best])["x"], used, ["X", "Y"])
        table = table.assign(
            Score=found[best], Status=np.array(scores.STATUSES, object)[verdicts[best]]
        )
        result = Embedding(
            grid.assign(**counts, Chosen=grid.index == best),
            table.reindex(ids),
            pd.DataFrame({"Score": nulls[best]}),
            states,
            provenance=run.record,
        )
        run.publish(result)
        return result
