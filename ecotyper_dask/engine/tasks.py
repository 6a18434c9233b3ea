"""Run a step's tasks as Dask futures, with progress and checkpoints."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from distributed import Client, KilledWorker

from ecotyper_dask.engine import checkpoints
from ecotyper_dask.engine.checkpoints import Arrays
from ecotyper_dask.engine.progress import Progress
from ecotyper_dask.errors import RunError

T = TypeVar("T")
Jobs = Sequence[tuple[Any, ...]]
_RETRIES = 2


def _save_result(function: Callable[..., Arrays], path: Path, *args: Any) -> None:
    checkpoints.save(path, function(*args))


class Engine:
    """A client, and a folder for checkpoints that its workers can reach."""

    def __init__(self, client: Client, folder: Path) -> None:
        self.client, self.folder = client, folder.resolve()

    @property
    def threads(self) -> int:
        return max(sum(self.client.nthreads().values()), 1)

    def completed(
        self,
        label: str,
        function: Callable[..., T],
        jobs: Jobs,
        costs: Sequence[float] | None = None,
    ) -> Iterator[tuple[int, T]]:
        """Yield each job's number and result as it finishes. The costliest jobs start first."""
        weights = [1.0] * len(jobs) if costs is None else list(costs)
        progress, step = Progress(label, sum(weights)), uuid.uuid4().hex
        finished: SimpleQueue[Any] = SimpleQueue()
        futures = {}
        try:
            for i in sorted(range(len(jobs)), key=lambda i: -weights[i]):
                # Binding the arguments keeps Dask from reading users' text as task names.
                future = self.client.submit(
                    partial(function, *jobs[i]),
                    key=f"{label.replace(' ', '_')}-{step}{i}",
                    priority=weights[i],
                    retries=_RETRIES,
                )
                futures[future.key] = i, future
                future.add_done_callback(finished.put)
            while futures:
                try:
                    i, future = futures.pop(finished.get(timeout=1).key)
                except Empty:
                    progress.advance(0)
                    continue
                result = future.result()
                future.release()
                progress.advance(weights[i])
                yield i, result
        except KilledWorker as error:
            raise RunError(
                f"{label}: one task kept killing its worker, most likely for lack of memory. Give "
                "the workers more and run again; finished work is kept."
            ) from error
        finally:
            if futures:
                self.client.cancel([future for _, future in futures.values()])

    def map(
        self,
        label: str,
        function: Callable[..., T],
        jobs: Jobs,
        costs: Sequence[float] | None = None,
    ) -> list[T]:
        results = dict(self.completed(label, function, jobs, costs))
        return [results[i] for i in range(len(jobs))]

    def save(
        self,
        label: str,
        function: Callable[..., Arrays],
        jobs: Jobs,
        costs: Sequence[float] | None = None,
        folders: Sequence[Path] | None = None,
    ) -> list[Path]:
        """Each job's checkpoint, computed unless the same arguments have produced it before."""
        folders = folders or [self.folder / function.__name__.strip("_")] * len(jobs)
        paths = [
            folder / f"{checkpoints.key(job)}.npz"
            for folder, job in zip(folders, jobs, strict=True)
        ]
        first = {path: i for i, path in reversed(list(enumerate(paths)))}
        due = [i for path, i in first.items() if not checkpoints.intact(path)]
        due_costs = None if costs is None else [costs[i] for i in due]
        self.map(label, _save_result, [(function, paths[i], *jobs[i]) for i in due], due_costs)
        return paths

    def share(self, arrays: Arrays) -> Path:
        """Put arrays where tasks can read them, so that the task graph stays small."""
        path = self.folder / "shared" / f"{checkpoints.key(arrays)}.npz"
        if not checkpoints.intact(path):
            checkpoints.save(path, arrays)
        return path
