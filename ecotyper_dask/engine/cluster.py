"""The Dask client that a run uses: the caller's, or that of a local cluster."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, Scheduler, SpecCluster, Worker, default_client
from distributed.comm import inproc

#: Dask serves HTTP even with no dashboard, and on every interface unless it is told otherwise.
LOOPBACK = "127.0.0.1:0"
_LOCAL_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.worker-ttl": None,  # A laptop may sleep.
}


@contextmanager
def local_client(threads: int | None) -> Iterator[Client]:
    """A cluster inside this process.

    The kernels release the GIL, so threads use every core. They start at once, share one copy of
    the compiled code, need no `__main__` guard, and open no socket that accepts tasks.
    """
    # Dask would name its in-process addresses after the route to the internet, and warn if none.
    names = vars(inproc.global_manager)
    names["_ip"] = names.get("_ip") or "127.0.0.1"
    private = {"protocol": "inproc://", "dashboard": False, "dashboard_address": LOOPBACK}
    size = {"nthreads": min(threads or CPU_COUNT, CPU_COUNT), "memory_limit": 0}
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


def callers_client(given: Any) -> Client | None:
    """The client given, or else the one that the caller has made current."""
    try:
        return default_client(given)
    except ValueError:
        return None
