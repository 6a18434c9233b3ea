"""Each command as a user runs it, with figures: first with nothing compiled, and then again."""

import os

import ecotyper_dask as ed

from harness import OURS, WORK, data, fresh, ours, run_parts, timed


def first_and_again():
    public, models = data() / "public", data() / "ecotyper/checkout/EcoTyper"
    cells, bulk = public / "sc_breast_wu/wu_CID4465.h5ad", public / "bulk_ovarian_gse51088"
    symbols, tcga = (
        public / "genesets/ensembl_grch38_to_symbol.tsv.gz",
        public / "bulk_crc_tcga/counts.tsv.gz",
    )
    ed.import_signatures(data() / "ecotyper/checkout")
    ed.Atlas(seed=3).slide(60)[0].write_h5ad(WORK / "sectors.h5ad")
    carcinoma, blood = ["-d", models / "Carcinoma"], public / "sc_pbmc_kang/kang_stim_ctrl.h5ad"
    runs = {
        "demo": ["--seed", 3],
        "recover bulk": [*carcinoma, "-m", bulk / "logratio.tsv.gz", "-a", bulk / "clinical.tsv"],
        "recover scrna": [
            *carcinoma,
            "-m",
            cells,
            "--cell-type-map",
            "CAFs=Fibroblasts,Endothelial=Endothelial.cells",
        ],
        "recover visium": [
            *carcinoma,
            "-m",
            public / "spatial_human/breast_visium_90spots.h5ad",
            "--gene-map",
            symbols,
        ],
        "discover bulk": ["-m", tcga],
        "deconvolve signature": ["-m", cells],
        "analyze survival": [WORK / "recover bulk/out"],
        "analyze associate": [WORK / "recover bulk/out"],
        "analyze enrich": [
            WORK / "recover bulk/out",
            "-g",
            public / "genesets/ReactomePathways.gmt",
        ],
        "cluster": ["-m", cells],
        "embed": ["-m", blood, "--perplexity", 30],
        "variability": ["-m", blood, "--where", "cluster_id=B cells", "--groups", "group_id"],
    }
    for name, words in runs.items():
        cache = {"NUMBA_CACHE_DIR": os.fspath(fresh("compiled"))}
        first, again = (
            timed(*OURS, *name.split(), *words, "-o", fresh(name) / "out", more=cache)
            for _ in range(2)
        )
        print(f"{name}: first {first.seconds:.1f} s, again {again}", flush=True)


def _tutorial(restarts, *words):
    """The size of the R program's single-cell tutorial."""
    store = ed.Atlas(
        cells=13_780, genes=20_000, cell_types=11, states=6, samples=33, fold_change=3
    ).write(fresh("tutorial.zarr"))
    timing = ours("discover", "scrna", "-m", store, "--restarts", restarts, *words)
    found = ed.load_result(WORK / "ours")
    print(
        f"13,780 cells, {restarts} restarts {' '.join(words)}: {timing};"
        f" {found.provenance['fits']['computed']:,} fits, up to rank"
        f" {found.cophenetic['Rank'].max()}; ranks {found.summary()['Rank'].tolist()}",
        flush=True,
    )


def tutorial():
    _tutorial(5)
    _tutorial(5, "--rank-rule", "last")


def tutorial_50():
    _tutorial(50)


if __name__ == "__main__":
    run_parts(first_and_again, tutorial, tutorial_50)
