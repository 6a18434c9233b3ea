"""The solver's agreement with plain updates, and discovery's error rates on simulated cohorts.

Name the parts to run: solver, planted, independent, noise. By default, all of them.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

import ecotyper_dask as ed
from ecotyper_dask.nmf.consensus import cophenetic
from ecotyper_dask.nmf.passes import accumulate
from ecotyper_dask.nmf.solver import LANES, Packed, Restart, aligned_zeros, factorise, random_start
from ecotyper_dask.statistics import adjusted_rand
from ecotyper_dask.workflows.demo import agreement

from harness import THREADS, data, run_parts

RESTARTS = 48


def plain_labels(matrix, restarts):
    """Brunet's updates with R's stopping rule, for one set of lanes."""
    (z,), (genes, columns), rank = matrix.blocks, matrix.shape, restarts[0].rank
    w, h = aligned_zeros(16 * len(z), rank, 2, LANES), aligned_zeros(columns, rank, 2, LANES)
    for lane, restart in enumerate(restarts):
        start, h[:, :, 0, lane] = random_start(matrix.shape, restart, 0)
        w[: 2 * genes, :, 0, lane] = start.reshape(-1, rank)
    last, unchanged, labels = -1, np.zeros(LANES), {}
    for check in range(200):
        for own, other in [(h, w), (w, h)] * 10:
            own[:, :, 1] = 0
            accumulate(z, w, h, False, np.zeros(LANES))
            own[:, :, 0] = np.maximum(
                own[:, :, 0] * own[:, :, 1] / other[:, :, 0].sum(axis=0), 1e-16
            )
        now = h[:, :, 0].argmax(axis=1)
        unchanged, last = (unchanged + 1) * (now == last).all(axis=0), now
        balanced = h[:, :, 0] * np.sqrt(w[:, :, 0].sum(axis=0) / h[:, :, 0].sum(axis=0))
        for lane in np.flatnonzero((unchanged > 40) | (check == 199)):
            labels.setdefault(lane, balanced[:, :, lane].argmax(axis=1))
        if len(labels) == LANES:
            break
    return list(labels.values())


def solver():
    folder = data() / "ecotyper"
    chosen = pd.read_csv(folder / "reference/presorted_fits/ranks.tsv", sep="\t").query("Chosen")

    def check(row):
        x = np.log2(
            pd.read_csv(
                folder / f"checkout/example_data/Tutorial_6/PresortedDiscovery/{row.CellType}.txt",
                sep="\t",
                index_col=0,
            )
        ).T
        matrix, gaps = Packed.of(((x - x.mean()) / x.std()).T), []
        for rank in range(2, 13):
            restarts = [Restart(rank, i) for i in range(RESTARTS)]
            plain = [
                own
                for at in range(0, RESTARTS, LANES)
                for own in plain_labels(matrix, restarts[at : at + LANES])
            ]
            ours = [fit.labels for fit in factorise(matrix, restarts, 0)]
            gaps.append(abs(cophenetic(np.array(ours)) - cophenetic(np.array(plain, np.uint8))))
        theirs = (
            pd.read_csv(folder / f"reference/presorted_fits/{row.CellType}/H.txt", sep="\t")
            .to_numpy()
            .argmax(axis=0)
        )
        restarts = [Restart(row.Rank, i) for i in range(RESTARTS)]
        best = [
            min(factorise(matrix, restarts, seed), key=lambda fit: fit.divergence)
            for seed in range(6)
        ]
        scores = {
            f"ARI, seed {seed}": adjusted_rand(theirs, fit.labels.astype(int))
            for seed, fit in enumerate(best)
        }
        return {
            "Cophenetic gap": np.mean(gaps),
            "Divergence, %": 100 * (best[0].divergence / row.Divergence - 1),
        } | scores

    with ThreadPoolExecutor(THREADS) as pool:
        table = pd.DataFrame(pool.map(check, chosen.itertuples()), chosen["CellType"])
    print(pd.concat([table, table.mean().to_frame("Mean").T]).round(4).to_string())


def planted():
    shapes = [
        {"cells": 900, "cell_types": 3, "states": 2, "samples": 24},
        {"cells": 2400, "cell_types": 6, "states": 3, "samples": 30, "fold_change": 2},
        {"cells": 2000, "cell_types": 4, "states": 4, "samples": 48, "depth_spread": 0.8},
        {"cells": 1800, "cell_types": 3, "states": 6, "samples": 60},
        {"cells": 1600, "cell_types": 4, "states": 3, "genes": 8000, "depth": 1000},
    ]
    for seed, shape in enumerate(shapes, start=100):
        atlas = ed.Atlas(seed=seed, **shape)
        scores = agreement(ed.discover_scrna(atlas.to_anndata(), quiet=True), atlas.obs)
        print(
            shape,
            "states",
            scores["Found"].tolist()[:-1],
            f"least ARI {scores['ARI'].iloc[:-1].min():.2f};",
            "ecotypes {Found:.0f}, ARI {ARI:.2f}".format(**scores.iloc[-1]),
            flush=True,
        )


def independent(cohorts=60):
    results = [
        ed.discover_scrna(
            ed.Atlas(480, 500, 4, 2 + seed % 2, 30, independent=True, seed=seed).to_anndata(),
            quiet=True,
        )
        for seed in range(cohorts)
    ]
    candidates, ecotypes = (
        sum(not getattr(r.model, name).empty for r in results)
        for name in ("candidates", "ecotypes")
    )
    print(
        f"Independent states, {cohorts} cohorts: {candidates} with a candidate, {ecotypes} with an"
        " ecotype"
    )


def noise():
    for cells, depth, spread in [
        (300, 2000, 0.4),
        (300, 2000, 1.0),
        (1000, 500, 0.8),
        (2500, 2000, 0.8),
    ]:
        atlas = ed.Atlas(20 * cells, 5000, 20, 1, depth=depth, depth_spread=spread, seed=cells)
        found = ed.discover_scrna(atlas.to_anndata(), quiet=True)
        tested = len(found.provenance["dimensions"])
        print(
            f"Noise, {cells} cells a type, depth {depth}, spread {spread}: states in"
            f" {len(found.states)} of {tested} types",
            flush=True,
        )


if __name__ == "__main__":
    run_parts(solver, planted, independent, noise)
