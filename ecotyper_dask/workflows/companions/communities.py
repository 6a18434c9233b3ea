"""From each dataset's components to their best hits, communities and metagenes."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from ecotyper_dask.analysis import matching
from ecotyper_dask.errors import InputError, some
from ecotyper_dask.ica import network
from ecotyper_dask.io.names import match

#: By dataset, tables of genes × components, each with its group. Like groups are compared,
#: and the group with no name is like any.
Datasets = Mapping[str, list[tuple[str, pd.DataFrame]]]
_KEYS = ["Dataset", "Component"]
#: Two matrices are compared if they share so many genes, or half of those of the smaller.
_SHARED_GENES = 300


def _one_spelling(datasets: Datasets) -> pd.DataFrame:
    """Genes × (dataset, component), in which `HLA.A` and `HLA-A` are one row."""
    genes, columns = pd.Index([], dtype=object), dict[tuple[str, str], pd.Series]()
    for name, groups in datasets.items():
        for _, table in groups:
            at = match(table.index, genes)
            table = table.set_axis(np.where(at >= 0, np.append(genes, "")[at], table.index))
            genes = genes.append(table.index[at < 0])
            columns |= {(name, component): own for component, own in table.items()}
    return pd.DataFrame(columns, genes.rename("Gene")).rename_axis(columns=_KEYS)


def _best_hits(datasets: Datasets, *, signed: bool) -> pd.DataFrame:
    parts = []
    for a, b in combinations(datasets, 2):
        tables = [
            matching.compare(x, y, signed=signed)
            for i, x in datasets[a]
            for j, y in datasets[b]
            if i == j or not (i and j)
        ]
        # Human and mouse symbols share a few dozen names, over which noise correlates well.
        least = (
            0 if signed else min(_SHARED_GENES, *(len(datasets[own][0][1]) / 2 for own in (a, b)))
        )
        if tables := [own for own in tables if len(own) and own["Genes"].iloc[0] >= least]:
            pairs = pd.concat(tables, ignore_index=True)
            parts.append(
                pairs[matching.best_hits(pairs, signed=signed)].assign(Dataset=a, OtherDataset=b)
            )
    if lone := [
        name for name in datasets if not any(name in own.iloc[:1, -2:].to_numpy() for own in parts)
    ]:
        raise InputError(
            f"{some(lone)} share too few genes with any other dataset."
            " Give their genes the same kind of names, with --gene-map, or pair cell types with"
            " --cell-type-map."
        )
    table = pd.concat(parts, ignore_index=True).rename(
        columns={"First": "Component", "Second": "OtherComponent"}
    )
    return table[[*_KEYS, "OtherDataset", "OtherComponent", "Genes", "Correlation"]]


def find_communities(datasets: Datasets, least: int, *, signed: bool) -> dict[str, pd.DataFrame]:
    """The tables of `Metagenes` that need nothing but the components."""
    components, hits = _one_spelling(datasets), _best_hits(datasets, signed=signed)
    nodes, weights = components.columns, np.zeros((components.shape[1],) * 2)
    ends = tuple(
        nodes.get_indexer(pd.MultiIndex.from_frame(hits.iloc[:, at : at + 2])) for at in (0, 2)
    )
    weights[ends] = hits["Correlation"].abs()
    labels = network.markov_clusters(weights + weights.T, least)
    table, metagenes = (
        pd.DataFrame({"Community": None, "Sign": 1}, nodes),
        components[[]].set_axis([], axis=1),
    )
    for label in range(labels.max() + 1):
        members, name = components.loc[:, labels == label], f"C{label + 1}"
        signs = (
            pd.Series(1, members.columns) if signed else network.aligning_signs(members).astype(int)
        )
        table.loc[members.columns, "Community"], table.loc[members.columns, "Sign"] = name, signs
        metagenes[name] = (members * signs).mean(axis=1)
    tails = network.tails(metagenes)
    drivers = [
        (name, gene, score)
        for name, own in metagenes.items()
        for gene, score in own[tails[name] != 0].sort_values(ascending=False).items()
    ]
    inside = labels[ends[0]] == labels[ends[1]]
    overview = [
        (
            name,
            (labels == i).sum(),
            nodes[labels == i].get_level_values(0).nunique(),
            hits["Correlation"][inside & (labels[ends[0]] == i)].abs().mean(),
            ", ".join(own.nlargest(8).index),
        )
        for i, (name, own) in enumerate(metagenes.items())
    ]
    return {
        "overview": pd.DataFrame(
            overview, columns=["Community", "Components", "Datasets", "MeanCorrelation", "TopGenes"]
        ),
        "communities": table.reset_index(),
        "best_hits": hits,
        "drivers": pd.DataFrame(drivers, columns=["Community", "Gene", "Score"]),
        "metagenes": metagenes,
        "components": components.set_axis(nodes.map(":".join), axis=1),
    }
