"""The Dask client that a run uses: the caller's, a job cluster's, or a local one's.

Dask's distributed scheduler takes longer to import than a small recovery takes to run, so it is
imported only when a cluster is needed.
"""

import sys
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from ecotyper_dask.engine.capacity import Capacity
from ecotyper_dask.errors import InputError
from ecotyper_dask.settings import Computing


class Connection:
    """The cluster of one command, which starts on first use and ends with `stack`."""

    def __init__(self, settings: Computing, client: Any, stack: ExitStack) -> None:
        self._settings, self._given, self._stack = settings, client, stack

    @cached_property
    def remote(self) -> Any:
        """The client, unless it is that of a local cluster of our own."""
        address = self._settings.scheduler
        if sum(way is not None for way in (self._given, self._settings.cluster, address)) > 1:
            raise InputError("--cluster, --scheduler and a client each say where to run. Give one.")
        if self._settings.cluster is not None:
            from ecotyper_dask.engine.jobs import job_cluster

            return self._stack.enter_context(job_cluster(self._settings.cluster))
        if address is None and "distributed" not in sys.modules:
            return None
        from distributed import Client, default_client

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
        if self.remote is None:
            return Capacity.local(self._settings.threads, self._settings.memory)
        return Capacity.of_client(self.remote)

    @cached_property
    def client(self) -> Any:
        from ecotyper_dask.engine.local import local_client

        return self.remote or self._stack.enter_context(local_client(self.capacity.threads))
