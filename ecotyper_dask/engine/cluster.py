"""The Dask client that a run uses: the caller's, a job cluster's, or a local one's."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import dask
from distributed import Client, Scheduler, SpecCluster, Worker, default_client
from distributed.comm import inproc

from ecotyper_dask.engine.capacity import Capacity
from ecotyper_dask.engine.job_file import LOOPBACK
from ecotyper_dask.errors import InputError
from ecotyper_dask.settings import Computing

_LOCAL_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.worker-ttl": None,  # A laptop may sleep.
}


@contextmanager
def local_client(threads: int) -> Iterator[Client]:
    """A cluster inside this process.

    The kernels release the GIL, so threads use every core. They start at once, share one copy of
    the compiled code, need no `__main__` guard, and open no socket that accepts tasks.
    """
    # Dask would name its in-process addresses after the route to the internet, and warn if none.
    names = vars(inproc.global_manager)
    names["_ip"] = names.get("_ip") or "127.0.0.1"
    private = {"protocol": "inproc://", "dashboard": False, "dashboard_address": LOOPBACK}
    size = {"nthreads": threads, "memory_limit": 0}
    with (
        dask.config.set(_LOCAL_CONFIG),
        SpecCluster(
            scheduler={"cls": Scheduler, "options": private},
            workers={0: {"cls": Worker, "options": private | size}},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


class Connection:
    """The cluster of one command, which starts on first use and ends with `stack`."""

    def __init__(self, settings: Computing, client: Any, stack: ExitStack) -> None:
        self._settings, self._given, self._stack = settings, client, stack

    @cached_property
    def _remote(self) -> Client | None:
        address = self._settings.scheduler
        if sum(way is not None for way in (self._given, self._settings.cluster, address)) > 1:
            raise InputError("--cluster, --scheduler and a client each say where to run. Give one.")
        if self._settings.cluster is not None:
            from ecotyper_dask.engine.jobs import job_cluster

            return self._stack.enter_context(job_cluster(self._settings.cluster))
        if address is not None:
            try:
                return self._stack.enter_context(Client(address, timeout=15, set_as_default=False))
            except (OSError, ValueError, TypeError, RuntimeError) as error:
                raise InputError(
                    f"--scheduler: cannot join {address} ({str(error).splitlines()[0]}). Check the "
                    "address and, for TLS, the keys in Dask's configuration."
                ) from error
        try:
            return default_client(self._given)
        except ValueError:
            return None

    @cached_property
    def capacity(self) -> Capacity:
        if self._remote is None:
            return Capacity.local(self._settings.threads, self._settings.memory)
        return Capacity.of_client(self._remote)

    @cached_property
    def client(self) -> Client:
        return self._remote or self._stack.enter_context(local_client(self.capacity.threads))
