"""Discovery in real single cells, with figures, and its states against the study's own labels."""

import anndata
import pandas as pd
from sklearn.metrics import adjusted_mutual_info_score

from harness import OURS, THREADS, WORK, data, describe_machine, fresh, timed

describe_machine()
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

cells = pd.read_csv(WORK / "colorectal/assignments.tsv", sep="\t", index_col="ID")
cells["Subtype"] = anndata.read_h5ad(colorectal).obs["Cell_subtype"].astype(str)
for name, own in cells.dropna(subset="State").groupby("CellType"):
    shares = pd.crosstab(own["State"], own["Subtype"], normalize="index")
    score = adjusted_mutual_info_score(own["State"], own["Subtype"])
    leading = (f"{state} {row.idxmax()} {row.max():.0%}" for state, row in shares.iterrows())
    print(f"{name}: {shares.shape[1]} subtypes, AMI {score:.2f};", ", ".join(leading))
