"""Discovery on worker processes. Name the parts to run: memory, streaming, scaling."""

import heapq
import resource
import time
from collections import defaultdict
from contextlib import contextmanager

from distributed import Client, LocalCluster, get_task_stream

import ecotyper_dask as ed
from ecotyper_dask.engine.job_file import LOOPBACK
from ecotyper_dask.workflows.demo import agreement
from ecotyper_dask.workflows.discover import fits

from harness import fresh, run_parts


@contextmanager
def workers(count, memory):
    addresses = {
        "host": "127.0.0.1",
        "dashboard_address": LOOPBACK,
        "worker_dashboard_address": LOOPBACK,
    }
    with (
        LocalCluster(
            n_workers=count, threads_per_worker=1, memory_limit=memory, **addresses
        ) as cluster,
        Client(cluster) as client,
    ):
        ed.discover_scrna(
            ed.Atlas(400, 400, 2).to_anndata(), restarts=2, quiet=True
        )  # Imports and loads the code.
        yield client


def peak(client):
    return (
        max(client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss).values())
        * 1024
        / 1e9
    )


def timed_discovery(atlas, **options):
    store, start = atlas.write(fresh("atlas.zarr")), time.perf_counter()
    found = ed.discover_scrna(store, output=fresh("run"), quiet=True, figures=False, **options)
    return found, time.perf_counter() - start


def memory():
    atlas = ed.Atlas(2500, 20_000, cell_types=1, depth=5000)
    for rule in (2000, "no filter"):
        with workers(1, "4GB") as client:
            timed_discovery(atlas, filter_genes=rule, restarts=8, max_states=4)
            timed_discovery(atlas, filter_genes=rule, restarts=2, ranks={"Type01": 20})
            print(
                f"2,500 cells, --filter-genes {rule!r}, ranks up to 20: peak {peak(client):.2f} GB"
                " a worker",
                flush=True,
            )


def streaming():
    atlas = ed.Atlas(20_000, 800, cell_types=1)
    with workers(1, "1.2GB") as client:
        before = client.run(lambda dask_worker: dask_worker.id)
        found, seconds = timed_discovery(atlas, max_cells=20_000, ranks={"Type01": 3}, restarts=8)
        assert client.run(lambda dask_worker: dask_worker.id) == before, "the worker was restarted"
        score = agreement(found, atlas.obs)["ARI"].iloc[0]
        print(
            "20,000 cells (1.6 GB of correlations), rank 3, 8 restarts, limit 1.2 GB:"
            f" {seconds:.0f} s, peak {peak(client):.2f} GB, ARI {score:.3f}",
            flush=True,
        )


def makespan(durations, count):
    """Of the tasks taken longest first."""
    ends = [0.0] * count
    for duration in sorted(durations, reverse=True):
        heapq.heapreplace(ends, ends[0] + duration)
    return max(ends)


def scaling():
    atlas, options = ed.Atlas(4000, 4000, cell_types=10), {"rank_rule": "last", "max_states": 10}
    fits._BATCH_COST = 0  # The smallest batches, as a large cluster gets them.
    with workers(1, "4GB"), get_task_stream() as stream:
        began = time.time()
        _, one = timed_discovery(atlas, **options)
    with workers(2, "4GB"):
        _, two = timed_discovery(atlas, **options)
    steps = defaultdict(list)
    for task in stream.data:
        steps[task["key"].partition("-")[0]] += [
            part["stop"] - part["start"] for part in task["startstops"] if part["start"] > began
        ]
    serial = one - sum(map(sum, steps.values()))
    print(
        f"10 types of 400 cells, ranks 2-10, 50 restarts: {sum(map(len, steps.values()))} tasks,"
        f" {serial:.1f} s outside them"
    )
    print(f"Measured: 1 worker {one:.0f} s, 2 workers {two:.0f} s, {one / two:.2f}×")
    for count in (2, 64, 512):
        seconds = serial + sum(makespan(durations, count) for durations in steps.values())
        print(f"Projected: {count} workers {seconds:.1f} s, {one / seconds:.1f}×")


if __name__ == "__main__":
    run_parts(memory, streaming, scaling)
