"""EcoTyper's two tiers: TR4 parts the tissue in four, and LM22 parts its immune cells further."""

import pandas as pd

_TISSUE = {"CD10": "Fibroblasts", "CD31": "Endothelial.cells", "EPCAM": "Epithelial.cells"}
#: For each scheme, the lineage of the LM22 subsets whose names start so. The first match counts.
_SHARED = {
    "B cells": "B.cells",
    "NK cells": "NK.cells",
    "Monocytes": "Monocytes.and.Macrophages",
    "Macrophages": "Monocytes.and.Macrophages",
    "Dendritic": "Dendritic.cells",
    "Mast": "Mast.cells",
}
_LINEAGES = {
    "Carcinoma_Fractions": _SHARED
    | {
        "T cells CD8": "CD8.T.cells",
        "T cells gamma": "CD8.T.cells",
        "T cells": "CD4.T.cells",
        "Plasma": "PCs",
        "Neutrophils": "PMNs",
    },
    "Lymphoma_Fractions": _SHARED
    | {
        "T cells CD8": "T.cells.CD8",
        "T cells gamma": "T.cells.CD8",
        "T cells CD4": "T.cells.CD4",
        "T cells follicular": "T.cells.follicular.helper",
        "T cells regulatory": "Tregs",
        "Plasma": "Plasma.cells",
        "Neutrophils": "Neutrophils",
    },
}
SCHEMES = tuple(_LINEAGES)
#: The batch correction of TR4 and of LM22: none on the platform that a signature was made on.
CORRECTIONS = {"RNA-seq": ("none", "B"), "Affymetrix": ("B", "none"), "Other": ("B", "B")}


def cell_types(scheme: str) -> list[str]:
    tissue = [name for name in _TISSUE.values() if "Lymphoma" not in scheme or "Epi" not in name]
    return tissue + sorted(set(_LINEAGES[scheme].values()))


def combine(scheme: str, tr4: pd.DataFrame, lm22: pd.DataFrame) -> pd.DataFrame:
    """The scheme's fractions from those of the two signatures, all samples × cell types."""
    table = tr4.rename(columns=_TISSUE).reindex(columns=cell_types(scheme), fill_value=0.0)
    for subset, share in lm22.items():
        starts = (start for start in _LINEAGES[scheme] if str(subset).startswith(start))
        if start := next(starts, None):
            table[_LINEAGES[scheme][start]] += share * tr4["CD45"]
    return table.div(table.sum(axis=1, skipna=False), axis=0)
