"""Ingest, discovery and recovery of simulated atlases of 100,000 and 1,000,000 cells.

Needs about 20 GB of disk.
"""

import h5py
import pandas as pd
from anndata.io import sparse_dataset, write_elem

import ecotyper_dask as ed
from ecotyper_dask.statistics import adjusted_rand

from harness import OURS, THREADS, WORK, describe_machine, fresh, timed

RESTARTS = 8


def write_h5ad(atlas, path):
    with h5py.File(path, "w") as file:
        write_elem(file, "obs", atlas.obs)
        write_elem(file, "var", pd.DataFrame(index=atlas.gene_names))
        for block in atlas.blocks():
            if "X" in file:
                sparse_dataset(file["X"]).append(block)
            else:
                write_elem(
                    file,
                    "X",
                    block,
                    dataset_kwargs={
                        "indptr_dtype": "int64",
                        "chunks": (2**20,),
                    },
                )
        return file["X/data"].size / atlas.cells


def least_agreement(atlas, folder):
    labels = pd.read_csv(folder / "assignments.tsv", sep="\t")["State"].fillna("").to_numpy()
    types = atlas.obs.assign(State=labels).groupby("CellType", observed=True)
    return min(
        adjusted_rand(*(pd.factorize(own[c])[0] for c in ("State", "TrueState")))
        for _, own in types
    )


def measure(cells, restarts=RESTARTS):
    atlas = ed.Atlas(cells, 20_000, cell_types=10, samples=100, depth=1500)
    store, run, recovered = fresh("atlas.zarr"), fresh("run"), fresh("recovered")
    entries = write_h5ad(atlas, WORK / "atlas.h5ad")
    steps = {
        "ingest": ["ingest", WORK / "atlas.h5ad", "-o", store],
        "discover": [
            "discover",
            "scrna",
            "-m",
            store,
            "-o",
            run,
            "--restarts",
            restarts,
            "-t",
            THREADS,
        ],
        "recover": [
            "recover",
            "scrna",
            "-m",
            WORK / "atlas.h5ad",
            "-d",
            run,
            "-o",
            recovered,
            "-t",
            THREADS,
        ],
    }
    timings = {name: timed(*OURS, *words) for name, words in steps.items()}
    (WORK / "atlas.h5ad").unlink()
    print(f"{cells:,} cells, {entries:,.0f} non-zeros each, {restarts} restarts, with figures:")
    print("", *(f"{name} {timing};" for name, timing in timings.items()))
    print(
        f" least ARI with the planted states: {least_agreement(atlas, run):.3f} discovered,"
        f" {least_agreement(atlas, recovered / 'atlas'):.3f} recovered",
        flush=True,
    )
    return timings


describe_machine()
small, large = measure(100_000), measure(1_000_000)
for step in small:
    print(
        f"{step}: {large[step].seconds / small[step].seconds:.1f}× the time,"
        f" {large[step].gigabytes / small[step].gigabytes:.1f}× the memory"
    )
