"""Mixtures with known answers, and the plain way to take them apart. Benchmarks use them too."""

from typing import NamedTuple

import anndata
import numpy as np
import pandas as pd
from sklearn.svm import NuSVR

from ecotyper_dask.statistics import adjusted_rand

#: For each file of real cells, its columns of cell types and of the groups that serve as states.
REAL_CELLS = {
    "sc_pbmc_kang/kang_5donors.h5ad": ("cluster_id", "sample_id"),
    "sc_pbmc_kang/kang_stim_ctrl.h5ad": ("cluster_id", "sample_id"),
    "sc_breast_wu/wu_CID4465.h5ad": ("celltype_major", "celltype_subset"),
}
LUNG_FRACTIONS = "ecotyper/checkout/example_data/bulk_fractions_example.txt"
LM22 = "ecotyper/checkout/utils/signature_matrices/LM22/LM22"


class PseudoBulks(NamedTuple):
    expression: pd.DataFrame
    fractions: pd.DataFrame
    profiles: dict

    def accuracy(self, purified):
        """Each type's median correlation with its true log expression: purified, and bulk."""
        rows = {}
        for name, own in purified.profiles.items():
            truth = np.log1p(self.profiles[name].reindex_like(own))
            sides = (np.log1p(side.reindex_like(own)) for side in (own, self.expression))
            rows[name] = *own.shape, *(side.corrwith(truth, axis=1).median() for side in sides)
        return pd.DataFrame(rows, ["Genes", "Samples", "Purified", "Bulk"]).T


def pseudo_bulks(data, file, samples=200, seed=0):
    """In each sample, each type is 40 cells of one of its groups, chosen independently."""
    cells, rng = anndata.read_h5ad(data / "public" / file), np.random.default_rng(seed)
    types, groups = (cells.obs[column].astype(str).to_numpy() for column in REAL_CELLS[file])
    sizes = pd.Series(types).value_counts().loc[lambda n: n >= 40] ** 0.75
    ids, profiles = [f"S{i}" for i in range(samples)], {}
    fractions = pd.DataFrame(
        rng.dirichlet(12 * sizes / sizes.sum() + 0.5, samples), ids, sizes.index
    )
    for name in fractions:
        pools = [np.flatnonzero((types == name) & (groups == own)) for own in np.unique(groups)]
        pools = [pool for pool in pools if len(pool) >= 10]
        drawn = [rng.choice(pools[i], 40) for i in rng.integers(len(pools), size=samples)]
        counts = np.array([np.bincount(own, minlength=len(types)) for own in drawn]) @ cells.X
        profiles[name] = pd.DataFrame(1e6 * counts.T / counts.sum(axis=1), cells.var_names, ids)
    return PseudoBulks(
        sum(profiles[name] * fractions[name] for name in fractions), fractions, profiles
    )


def plain_fractions(signature, mixture, tolerance=1e-3):
    s = (signature - signature.mean()) / signature.std(ddof=1)
    y = (mixture - mixture.mean()) / mixture.std(ddof=1)
    fits = [NuSVR(kernel="linear", nu=nu, tol=tolerance).fit(s, y) for nu in (0.25, 0.5, 0.75)]
    weights = [np.maximum(fit.coef_[0], 0) for fit in fits]
    return min((w / w.sum() for w in weights), key=lambda f: ((s @ f - y) ** 2).mean())


def state_agreement(found, cohort):
    """Each type's ARI over all the samples, in which having no state is one more label."""
    labels = found.assignments.pivot(index="ID", columns="CellType", values="State")
    return pd.Series(
        {
            name: adjusted_rand(
                cohort.truth[name].to_numpy(),
                pd.factorize(labels[name][cohort.truth.index], use_na_sentinel=False)[0],
            )
            for name in cohort.fractions
        }
    )


def blood_lineages(fractions):
    """Summed into the five lineages that flow cytometry counted."""
    words = {"T cells": "T", "B cells": "B", "Plasma": "B", "NK": "NK", "Dendritic": "DC"}
    words |= {"Monocytes": "Mono", "Macrophages": "Mono"}
    lineage = {name: words[word] for name in fractions for word in words if word in name}
    return fractions.T.groupby(lineage).sum().T
