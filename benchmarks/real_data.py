"""Real cells' states against the study's own labels, and survival in two real cohorts."""

import anndata
import pandas as pd
from sklearn.metrics import adjusted_mutual_info_score

import ecotyper_dask as ed

from harness import OURS, THREADS, WORK, data, fresh, run_parts, timed


def cells():
    colorectal = data() / "ecotyper/inputs/crc.h5ad"
    runs = {
        "colorectal": [
            "-m",
            colorectal,
            "--values",
            "linear",
            "--marker-ratio",
            1.5,
            "--columns",
            "Tissue,Cell_subtype",
        ],
        "blood": ["-m", data() / "public/sc_pbmc_kang/kang_5donors.h5ad", "--restarts", 16],
    }
    for name, words in runs.items():
        print(name, timed(*OURS, "discover", "scrna", *words, "-o", fresh(name), "-t", THREADS))
        print((WORK / "last.log").read_text().rpartition(str(WORK / name))[2], flush=True)

    found = pd.read_csv(WORK / "colorectal/assignments.tsv", sep="\t", index_col="ID")
    found["Subtype"] = anndata.read_h5ad(colorectal).obs["Cell_subtype"].astype(str)
    for name, own in found.dropna(subset="State").groupby("CellType"):
        shares = pd.crosstab(own["State"], own["Subtype"], normalize="index")
        score = adjusted_mutual_info_score(own["State"], own["Subtype"])
        leading = (f"{state} {row.idxmax()} {row.max():.0%}" for state, row in shares.iterrows())
        print(f"{name}: {shares.shape[1]} subtypes, AMI {score:.2f};", ", ".join(leading))


def survival():
    ecotyper, ovarian = data() / "ecotyper", data() / "public/bulk_ovarian_gse51088"
    lung = ecotyper / "checkout/example_data/bulk_lung_annotation.txt"
    for matrix, table, where in [
        (ecotyper / "inputs/lung_bulk.txt.gz", lung, "Tissue=Tumor"),
        (ovarian / "logratio.tsv.gz", ovarian / "clinical.tsv", "sample_type=tumor"),
    ]:
        cohort = ed.recover_bulk(matrix, ecotyper / "checkout/EcoTyper/Carcinoma", quiet=True)
        print(ed.analyze_survival(cohort, table, where=where, quiet=True))


if __name__ == "__main__":
    run_parts(cells, survival)
