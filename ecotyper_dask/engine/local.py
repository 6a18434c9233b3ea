"""The cluster that a run starts for itself on one machine."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import dask
from distributed import Client, Scheduler, SpecCluster, Worker
from distributed.comm import inproc

from ecotyper_dask.engine.job_file import LOOPBACK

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
