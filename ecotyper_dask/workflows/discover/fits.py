"""NMF restarts as Dask futures. Each batch saves its fits, and no saved fit is made again."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ecotyper_dask.engine import checkpoints
from ecotyper_dask.engine.capacity import Capacity
from ecotyper_dask.engine.checkpoints import Arrays
from ecotyper_dask.engine.tasks import stop_if_abandoned
from ecotyper_dask.errors import InputError
from ecotyper_dask.nmf.consensus import cophenetic
from ecotyper_dask.nmf.lanes import LANES
from ecotyper_dask.nmf.solver import Fit, Restart, factorise
from ecotyper_dask.statistics import best_jaccard
from ecotyper_dask.workflows.discover.matrices import SolverMatrix
from ecotyper_dask.workflows.discover.needs import Need, fit_bytes
from ecotyper_dask.workflows.run import Run

#: Core seconds for one unit of `cost`, on a core with AVX2, for estimates.
SECONDS = 1.3e-8
#: About a minute: the most that an interruption loses, unless one set of lanes takes longer.
_BATCH_COST = 60 / SECONDS


class _Saved(NamedTuple):
    path: Path
    divergence: float
    labels: NDArray[np.uint8]
    has_basis: bool


def cost(shape: tuple[int, int], restarts: Iterable[Restart]) -> float:
    return float(shape[0] * shape[1] * sum(restart.rank + 1 for restart in restarts))


def is_streamed(shape: tuple[int, int], rank: int, capacity: Capacity) -> bool:
    return fit_bytes(shape, rank, streamed=False) > capacity.task_bytes


def check_time(name: str, need: Need, capacity: Capacity) -> None:
    """A task that outlasts every worker would be started again for ever."""
    seconds = cost(need.shape, [Restart(need.rank, 0)] * LANES) * SECONDS
    seconds *= 3 + 3 * is_streamed(need.shape, need.rank, capacity)  # Some restarts are slow.
    if seconds > capacity.lifetime:
        raise InputError(
            f"{name}: one task may take {seconds / 60:.0f} minutes, and a worker retires sooner. "
            f"Raise walltime to {seconds / 50 + 2:.0f} minutes, or lower --max-cells."
        )


def _fitted(matrix: SolverMatrix, restarts: list[Restart], seed: int, streamed: bool) -> Arrays:
    """Every restart's divergence and labels, and the basis of the best at each rank."""
    summaries, best = [], dict[int, Fit]()
    for fit in factorise(matrix.stream() if streamed else matrix.load(), restarts, seed):
        stop_if_abandoned()
        summaries.append((fit.restart, fit.divergence, fit.labels))
        best[fit.restart.rank] = min(
            best.get(fit.restart.rank, fit), fit, key=lambda f: (f.divergence, f.restart)
        )
    done, divergence, labels = zip(*summaries, strict=True)
    return {
        "all.restarts": np.array(done),
        "all.divergence": np.array(divergence),
        "all.labels": np.array(labels),
        "all.has_basis": np.array([best[restart.rank].restart == restart for restart in done]),
    } | {f"basis.{rank}.": fit.basis for rank, fit in best.items()}


def _read(paths: Iterable[Path]) -> dict[Restart, _Saved]:
    saved: dict[Restart, _Saved] = {}
    for path in paths:
        arrays = checkpoints.load(path, "all.")
        for i, pair in enumerate(arrays["restarts"].tolist()):
            if Restart(*pair) not in saved or arrays["has_basis"][i]:
                saved[Restart(*pair)] = _Saved(
                    path, arrays["divergence"][i], arrays["labels"][i], arrays["has_basis"][i]
                )
    return saved


def batches(
    shapes: Mapping[str, tuple[int, int]], due: Mapping[str, list[Restart]], capacity: Capacity
) -> list[tuple[str, list[Restart]]]:
    """Neighbouring ranks together, in whole sets of lanes, at least two batches to a thread."""
    target = min(
        sum(cost(shapes[name], own) for name, own in due.items()) / (2 * capacity.threads),
        _BATCH_COST,
        capacity.lifetime / 8 / SECONDS,
    )
    made = []
    for name, own in due.items():
        waiting, batch = sorted(own, reverse=True), []
        for start in range(0, len(waiting), LANES):
            batch += waiting[start : start + LANES]
            left = len(waiting) - start - LANES
            if left <= 0 or (left >= LANES and cost(shapes[name], batch) >= target):
                made.append((name, batch))
                batch = []
    return made


def _curves(paths: list[Path], ranks: list[int], restarts: int) -> Arrays:
    saved = _read(paths)
    labels = (np.array([saved[Restart(rank, i)].labels for i in range(restarts)]) for rank in ranks)
    return {"cophenetic": np.array([cophenetic(own) for own in labels])}


@dataclass
class Fits:
    """The restarts of one matrix for each cell type."""

    run: Run
    matrices: Mapping[str, SolverMatrix]
    restarts: int

    def __post_init__(self) -> None:
        root, seed = self.run.engine.folder / "fits", self.run.settings.seed
        self._folders = {
            name: root / checkpoints.key(matrix, seed) for name, matrix in self.matrices.items()
        }
        self._saved = {
            name: _read(filter(checkpoints.intact, sorted(folder.glob("*.npz"))))
            for name, folder in self._folders.items()
        }

    def _at(self, rank: int) -> list[Restart]:
        return [Restart(rank, number) for number in range(self.restarts)]

    def _run(self, label: str, due: Mapping[str, list[Restart]]) -> None:
        shapes, capacity = (
            {name: own.shape for name, own in self.matrices.items()},
            self.run.capacity,
        )
        tasks = batches(shapes, due, capacity)
        paths = self.run.engine.save(
            label,
            _fitted,
            [
                (
                    self.matrices[name],
                    batch,
                    self.run.settings.seed,
                    is_streamed(shapes[name], batch[0].rank, capacity),
                )
                for name, batch in tasks
            ],
            [cost(shapes[name], batch) for name, batch in tasks],
            [self._folders[name] for name, _ in tasks],
        )
        for (name, _), path in zip(tasks, paths, strict=True):
            self._saved[name] |= _read([path])
        self.run.record["fits"]["computed"] += sum(map(len, due.values()))

    def fit(self, label: str, ranks: Mapping[str, Iterable[int]]) -> None:
        wanted = {name: [r for rank in own for r in self._at(rank)] for name, own in ranks.items()}
        due = {name: [r for r in own if r not in self._saved[name]] for name, own in wanted.items()}
        counts = self.run.record.setdefault("fits", {"computed": 0, "reused": 0})
        counts["reused"] += sum(map(len, wanted.values())) - sum(map(len, due.values()))
        self._run(label, due)

    def complete_ranks(self, name: str) -> list[int]:
        saved = self._saved[name]
        return [
            rank
            for rank in sorted({r.rank for r in saved})
            if all(r in saved for r in self._at(rank))
        ]

    def curves(self, ranks: Mapping[str, Iterable[int]]) -> dict[str, pd.Series]:
        """Each cell type's cophenetic coefficients, by rank."""
        jobs = [
            (
                sorted({self._saved[name][r].path for rank in own for r in self._at(rank)}),
                list(own),
                self.restarts,
            )
            for name, own in ranks.items()
        ]
        paths = self.run.engine.save("Comparing restarts", _curves, jobs)
        return {
            name: pd.Series(checkpoints.load(path)["cophenetic"], list(own))
            for (name, own), path in zip(ranks.items(), paths, strict=True)
        }

    def _best(self, name: str, rank: int) -> Restart:
        return min(self._at(rank), key=lambda restart: self._saved[name][restart].divergence)

    def labels(self, name: str, rank: int) -> NDArray[np.uint8]:
        return self._saved[name][self._best(name, rank)].labels

    def stability(self, name: str, rank: int, labels: NDArray[np.intp]) -> NDArray[np.float64]:
        """Each state's mean Jaccard index with its best match in each restart but the best."""
        others = sorted(set(self._at(rank)) - {self._best(name, rank)})
        return np.mean(
            [best_jaccard(labels, self._saved[name][r].labels, rank) for r in others], axis=0
        )

    def bases(self, ranks: Mapping[str, int]) -> dict[str, NDArray[np.float32]]:
        best = {name: self._best(name, rank) for name, rank in ranks.items()}
        # With fewer restarts than an earlier run had, the best may be one whose basis was not kept.
        self._run(
            "Refitting",
            {name: [r] for name, r in best.items() if not self._saved[name][r].has_basis},
        )
        return {
            name: checkpoints.load(self._saved[name][r].path, f"basis.{r.rank}.")[""]
            for name, r in best.items()
        }
