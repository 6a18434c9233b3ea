"""SC3's differential genes and markers, for any clusters."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import chdtrc

from ecotyper_dask.states.standardise import Floats
from ecotyper_dask.statistics import Doubles, RankSums, holm


def gene_tests(x: Floats, labels: NDArray[np.intp]) -> Doubles:
    """For each gene of cells × genes: its cluster of highest mean rank, that cluster's AUROC and
    Wilcoxon p-value against the rest, and the Kruskal–Wallis p-value. A tie has no cluster.
    """
    ranks, n = RankSums.of(x.T, labels), len(x)
    means = ranks.sums / ranks.counts
    at = np.arange(len(means)), means.argmax(axis=1)
    tied, size = (means == means[at][:, None]).sum(axis=1) > 1, ranks.counts[at]
    spread = (ranks.counts * (means - (n + 1) / 2) ** 2).sum(axis=1) * 12 / (n * (n + 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        overall = chdtrc(labels.max(), spread / (1 - ranks.ties / (n**3 - n)))
    best = [at[1], (means[at] - (size + 1) / 2) / (n - size), ranks.p_values()[at]]
    return np.column_stack([*np.where(tied, np.nan, best), overall])


def marker_table(tests: Doubles, genes: pd.Index) -> pd.DataFrame:
    """The genes that differ at a Holm-adjusted p below 0.01, by cluster and best first."""
    cluster, auroc, p, overall = tests.T
    table = pd.DataFrame(
        {
            "Gene": genes,
            "Cluster": cluster,
            "AUROC": auroc,
            "P": holm(p),
            "KruskalWallisP": holm(overall),
        }
    )
    table["Marker"] = (table["AUROC"] > 0.85) & (table["P"] < 0.01)
    table = table[table[["P", "KruskalWallisP"]].min(axis=1) < 0.01].astype({"Cluster": "Int64"})
    return table.sort_values(["Cluster", "AUROC"], ascending=[True, False], ignore_index=True)
