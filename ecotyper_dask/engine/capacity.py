"""What a cluster can take: how many tasks at once, and how much memory for each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from ecotyper_dask.errors import InputError

#: What a worker holds before any task: Python, the libraries and the compiled code.
_IDLE_BYTES = 400e6
#: Dask pauses a worker at this share of its limit.
_USABLE = 0.8


@dataclass(frozen=True)
class Capacity:
    threads: int  #: when the cluster is at its largest
    cores: int  #: of one worker
    memory: float | None  #: of one worker; None is all that this process may use
    lifetime: float = float("inf")  #: of a worker, in seconds
    shared_folder: Path | None = None
    #: Raises if the cluster has no hope of finishing.
    check: Callable[[], None] = lambda: None

    @classmethod
    def local(cls, threads: int | None, memory: str | None) -> "Capacity":
        cores = min(threads or CPU_COUNT, CPU_COUNT)
        try:
            return cls(cores, cores, None if memory is None else parse_bytes(memory))
        except ValueError:
            raise InputError(f"--memory is {memory!r}: expected a size such as 16GB.") from None

    @classmethod
    def of_client(cls, client: Any) -> "Capacity":
        if known := getattr(client.cluster, "capacity", None):
            return known
        # Some releases' `scheduler_info` lists only five workers.
        workers = client.sync(client.scheduler.identity)["workers"].values()
        each = [cls(0, own["nthreads"], own["memory_limit"] or None) for own in workers]
        # A cluster with no worker yet is taken to have workers like this machine.
        least = min(each or [cls.local(None, None)], key=lambda own: own.task_bytes)
        return replace(least, threads=max(sum(client.nthreads().values()), least.cores))

    @property
    def task_bytes(self) -> float:
        from distributed.system import MEMORY_LIMIT

        memory = MEMORY_LIMIT if self.memory is None else self.memory
        return max(_USABLE * memory - _IDLE_BYTES, 0) / self.cores

    def worker_bytes_for(self, task_bytes: float) -> float:
        """The memory limit that a worker needs to run such a task on each of its cores."""
        return (task_bytes * self.cores + _IDLE_BYTES) / _USABLE
