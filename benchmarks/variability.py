"""The BASiCS sampler's effective samples per second, and its agreement with the original."""

import time

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

import ecotyper_dask as ed

from harness import WORK, data, ours, run_parts
from helpers import read
from plain import basics_counts

QUIET = {"quiet": True, "figures": False}


def t_cells():
    folder = data() / "companions/basics"
    counts, cells = (
        read(folder / f"pbmc_t_{name}.tsv.gz", index_col=0) for name in ("counts", "cells")
    )
    theirs = read(folder / "computed_pbmc_t_posterior.tsv.gz", index_col=0)
    for _ in range(2):
        began = time.perf_counter()
        found = ed.variability(counts, cells, batch="batch", chains=1, threads=1, thin=1, **QUIET)
        seconds = time.perf_counter() - began
    print(f"200 genes × 150 cells, one chain on one thread: {seconds:.1f} s")
    for name in ("Mu", "Delta", "Epsilon"):
        own, other = (
            found.genes["all"][f"{name}ESS"].median(),
            theirs.loc[name.lower(), "ess_run1"].median(),
        )
        print(
            f"  {name}: median ESS {own:.0f} ({own / seconds:.0f} a second); the original's"
            f" {other:.0f}"
        )
    (draws,) = ed.variability(counts, cells, batch="batch", **QUIET).chains.values()
    for name in ("mu", "delta", "epsilon", "nu"):
        sides = np.array(
            [
                draws[name].median(["chain", "draw"]),
                theirs.loc[name, "median_run1"],
                theirs.loc[name, "median_run2"],
            ]
        )
        gaps = np.median(
            np.abs(np.diff(sides if name == "epsilon" else np.log(sides), axis=0)), axis=1
        )
        print(f"  {name}: {gaps[0]:.3f} from the original, whose two seeds differ by {gaps[1]:.3f}")


def large():
    counts = basics_counts(10_000, 1000, seed=0, level=-1.5)[0].T
    anndata.AnnData(
        sparse.csr_matrix(counts), *(pd.DataFrame(index=own) for own in counts.axes)
    ).write_h5ad(WORK / "counts.h5ad")
    timing = ours("variability", "-m", WORK / "counts.h5ad", "--chains", 1, "--thin", 2)
    table = read(WORK / "ours/genes.tsv")
    print(
        f"10,000 genes × 1,000 cells ({(counts > 0).mean(axis=None):.0%} non-zero), one chain:"
        f" {timing}; median ESS {table.filter(like='ESS').median().round().to_dict()};"
        f" {table['Mixed'].mean():.1%} mixed"
    )


def calibration():
    for seed in range(10, 14):
        counts, mu, delta = basics_counts(400, 200, seed, groups=2)
        halves = pd.DataFrame({"Half": np.repeat(["a", "b"], 200)}, counts.columns)
        found = ed.variability(counts, halves, groups="Half", min_cells=0, **QUIET)
        table, covered = found.genes["a"], []
        for name, truth in {
            "Mu": mu * np.exp(np.log(table["Mu"] / mu).mean()),
            "Delta": delta,
        }.items():
            covered.append(
                ((table[f"{name}Lower"] < truth) & (truth < table[f"{name}Upper"])).mean()
            )
        calls = found.calls.query("Groups == 'a vs b'")["Called"].tolist()
        print(
            f"Intervals cover {covered[0]:.1%} of μ and {covered[1]:.1%} of δ; equal groups give"
            f" {calls} calls of 400"
        )


def real_halves():
    cells = anndata.read_h5ad(data() / "public/sc_pbmc_kang/kang_5donors.h5ad")
    cells = cells[cells.obs["cluster_id"] == "CD14+ Monocytes"][:600].copy()
    cells.obs["Half"] = np.random.default_rng(0).permutation(["a", "b"] * 300)
    for guards in ({}, {"min_counts": 0, "keep_outliers": True}):
        found = ed.variability(cells, groups="Half", chains=1, **guards, **QUIET)
        calls = found.calls.query("Groups == 'a vs b'")["Called"].tolist()
        print(
            f"Random halves of 600 monocytes {guards}: {calls} calls of {len(found.genes['a']):,}"
        )


if __name__ == "__main__":
    run_parts(t_cells, large, calibration, real_halves)
