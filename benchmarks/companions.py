"""Clustering, scDEED and stabilised ICA, beside their peers."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import ecotyper_dask as ed
from ecotyper_dask import settings
from ecotyper_dask.workflows.companions.embedding import score_embeddings
from ecotyper_dask.workflows.run import start

from harness import THREADS, WORK, data, fresh, installed, ours, run_parts, timed, warm
from helpers import pbmc_counts, read
from plain import scdeed_scores

SICA = """
import sys, pandas as pd
from sica.base import StabilizedICA
for i, path in enumerate(sys.argv[3:]):
    x = pd.read_parquet(path)
    model = StabilizedICA(int(sys.argv[2]), 100, n_jobs=%d).fit(x.sub(x.mean(axis=1), axis=0).T)
    pd.DataFrame(model.S_.T, x.index).rename(columns=str).to_parquet(f"{sys.argv[1]}{i}")
    print(model.stability_indexes_.mean())
"""
SC3S = """
import sys, scanpy as sc, sc3s
cells = sc.read_h5ad(sys.argv[1])
sc.pp.filter_genes(cells, min_cells=3)
sc.pp.normalize_total(cells, target_sum=1e4)
sc.pp.log1p(cells)
sc.pp.highly_variable_genes(cells, n_top_genes=2000, subset=True)
sc.pp.scale(cells, max_value=10)
sc.tl.pca(cells)
sc3s.tl.consensus(cells, n_clusters=[int(sys.argv[2])], random_state=0)
cells.obs.iloc[:, -1].to_csv(sys.argv[3], sep="\\t")
"""


def labels(path):
    return read(path).iloc[:, 1].fillna(-1)


def ica():
    python, counts = (
        installed("stabilized-ica==2.0.0", "scikit-learn<1.4", "pandas<2.3", "pyarrow<18")
        / "python",
        pbmc_counts(data()),
    )
    blood = np.log1p(1e4 * counts / counts.sum())
    blood = blood.loc[blood.var(axis=1).nlargest(2000).index]
    tumours = read(data() / "public/bulk_crc_tcga/counts.tsv.gz", index_col=0)
    tumours = np.log2(1e6 * tumours / tumours.sum() + 1)
    for title, table, parts, k in [("Blood", blood, 4, 10), ("Tumours", tumours, 2, 15)]:
        paths = [WORK / f"part{i}.parquet" for i in range(parts)]
        for i, path in enumerate(paths):
            table.iloc[:, i::parts].to_parquet(path)
        own = warm(
            ours, "metagenes", *(word for path in paths for word in ("-m", path)), "--components", k
        )
        found = ed.load_result(WORK / "ours")
        theirs = timed(python, "-c", SICA % THREADS, WORK / "sica", k, *paths)
        stability = np.mean(
            [float(own) for own in re.findall(r"(?m)^0\.\d+$", (WORK / "last.log").read_text())]
        )
        r = found.components.iloc[:, :k].apply(pd.read_parquet(WORK / "sica0").corrwith).abs().max()
        print(
            f"{title}, {parts} datasets of {len(table):,} genes, {k} components:"
            f" {theirs.seconds / own.seconds:.1f}× (ours {own}; stabilized-ica {theirs}). Mean"
            f" stability {found.communities['Stability'].mean():.3f} against {stability:.3f};"
            f" median |r| {r.median():.3f}"
        )


def sc3():
    import anndata

    python = installed("sc3s==0.1.1") / "python"
    cells = anndata.read_h5ad(data() / "public/sc_pbmc_kang/kang_5donors.h5ad")
    for size in (500, 2000):
        drawn = cells[np.random.default_rng(0).permutation(cells.n_obs)[:size]].copy()
        drawn.write_h5ad(path := WORK / "cells.h5ad")
        own = warm(ours, "cluster", "-m", path, "--method", "sc3", "-k", 4)
        theirs = warm(timed, python, "-c", SC3S, path, 4, WORK / "sc3s.tsv")
        ari = [
            adjusted_rand_score(drawn.obs["cluster_id"], labels(WORK / file))
            for file in ("ours/clusters.tsv", "sc3s.tsv")
        ]
        print(
            f"SC3, {size:,} blood cells: {theirs.seconds / own.seconds:.1f}× (ours {own}; sc3s"
            f" {theirs}). ARI {ari[0]:.3f} against {ari[1]:.3f}"
        )


def scdeed():
    """The real and the null scores of 10,000 cells."""
    rng = np.random.default_rng(0)
    spaces = rng.normal(size=(2, 10_000, 10))
    flat = spaces[..., :2] + rng.normal(size=(2, 10_000, 2))
    for _ in range(2):
        began = time.perf_counter()
        with start("embed", settings.Embedding(quiet=True, threads=THREADS), None) as run:
            paths = [
                [run.engine.share({"x": x}) for x in pair]
                for pair in zip(spaces, flat, strict=True)
            ]
            own = [score_embeddings(run, space, [after], 10_000)[0] for space, after in paths]
        seconds = time.perf_counter() - began
    began = time.perf_counter()
    with ThreadPoolExecutor(THREADS) as pool:
        gap = np.abs(np.subtract(own, list(pool.map(scdeed_scores, spaces, flat)))).max()
    plain = time.perf_counter() - began
    print(
        f"scDEED: {plain / seconds:.1f}× (ours {seconds:.1f} s; a NumPy loop {plain:.1f} s), within"
        f" {gap:.0e}"
    )


def graph():
    atlas = ed.Atlas(cells=200_000, genes=20_000, cell_types=10, seed=5)
    timing = ours("cluster", "-m", atlas.write(fresh("cells.zarr")))
    found = labels(WORK / "ours/clusters.tsv")
    purity = pd.crosstab(found, atlas.obs["CellType"].to_numpy()).max(axis=1).sum() / len(found)
    print(
        f"Graph, 200,000 cells: {timing}; {found.nunique()} clusters, {purity:.1%} of one cell type"
    )


def yan():
    folder = data() / "companions/clustering"
    truth = read(folder / "yan_cells.tsv.gz")["label"]
    for method, k in {
        "sc3": 6,
        "graph": None,
        "pcareduce": 6,
        "sincera": None,
        "snn-cliq": None,
        "tsne-kmeans": 6,
    }.items():
        found = ed.cluster(folder / "yan_rpkm.tsv.gz", method=method, k=k, quiet=True).clusters[
            "Cluster"
        ]
        print(
            f"{method}: {found.nunique()} clusters, ARI"
            f" {adjusted_rand_score(truth, found.fillna(-1)):.3f}"
        )


if __name__ == "__main__":
    run_parts(ica, sc3, scdeed, graph, yan)
