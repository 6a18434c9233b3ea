"""What clustering, embedding and metagenes return."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ecotyper_dask.results.analyses import Enrichment
from ecotyper_dask.results.findings import Findings, discoveries
from ecotyper_dask.results.result import annotate


@dataclass(frozen=True, eq=False, repr=False)
class Clustering(Findings):
    title = "Clusters"
    unshown = ("clusters", "cells", "marker_means")
    clusters: pd.DataFrame  #: by ID, with the column `Cluster`: an annotation for discovery
    markers: pd.DataFrame
    #: By ID: two principal components and, for SC3, each `Silhouette` and `OutlierScore`.
    cells: pd.DataFrame
    marker_means: pd.DataFrame  #: the best markers × clusters, as mean standard scores
    consensus: np.ndarray | None = None  #: SC3's, of a sample of the cells in order of cluster

    def summary(self) -> pd.DataFrame:
        table = self.clusters["Cluster"].value_counts().sort_index().to_frame("Cells")
        if "Silhouette" in self.cells:
            table["Silhouette"] = self.cells["Silhouette"].groupby(self.clusters["Cluster"]).mean()
        best = self.markers.groupby("Cluster")["Gene"].agg(lambda genes: ", ".join(genes[:5]))
        return table.assign(Markers=best).fillna({"Markers": ""}).reset_index()

    def remarks(self) -> list[str]:
        labels, estimate = self.clusters["Cluster"], self.provenance.get("estimated k")
        lines = [
            f"{labels.nunique()} clusters hold {labels.notna().sum():,} of {len(labels):,} cells."
        ]
        return lines + [f"SC3's estimate of their number is {estimate}."] * (estimate is not None)

    def annotate(self, adata: Any) -> None:
        """Add the column `ecotyper_cluster` to `adata.obs`."""
        annotate(adata, self.clusters["Cluster"].astype("category").to_frame("cluster"))


@dataclass(frozen=True, eq=False, repr=False)
class Embedding(Findings):
    title = "Embedding"
    unshown = ("embedding", "null_scores", "cell_states")
    search: pd.DataFrame  #: each setting, with its count of cells of each status
    embedding: pd.DataFrame  #: by ID, at the chosen setting: `X`, `Y`, `Score`, `Status`
    null_scores: pd.DataFrame
    cell_states: pd.DataFrame | None  #: by ID, from a run: `CellType`, `State`

    def remarks(self) -> list[str]:
        chosen = self.search[self.search["Chosen"]].iloc[0]
        setting = ", ".join(f"{name} {value:g}" for name, value in chosen[:-4].items())
        return [
            f"At {setting}, {chosen['Dubious']:,} of {len(self.embedding):,} cells are dubious."
        ]


@dataclass(frozen=True, eq=False, repr=False)
class Metagenes(Findings):
    title = "Metagenes"
    unshown = ("metagenes", "components", "metasamples", "sources")
    overview: pd.DataFrame  #: a row for each community
    communities: pd.DataFrame  #: a row for each component of each dataset
    best_hits: pd.DataFrame
    drivers: pd.DataFrame
    metagenes: pd.DataFrame  #: genes × communities
    components: pd.DataFrame  #: genes × `<dataset>:<component>`
    metasamples: pd.DataFrame | None = None  #: each sample's score on its dataset's components
    sources: pd.DataFrame | None = None  #: a map of the runs' sources
    sweep: pd.DataFrame | None = None  #: stabilities at other numbers of components
    associations: pd.DataFrame | None = None
    enrichment: Enrichment | None = None

    def tables(self) -> dict[str, pd.DataFrame]:
        return super().tables() | (self.enrichment.tables() if self.enrichment else {})

    def remarks(self) -> list[str]:
        table = self.communities
        lines = [
            f"{len(self.overview)} communities hold {table['Community'].notna().sum()} of"
            f" {len(table)} components, from {table['Dataset'].nunique()} datasets."
        ]
        if self.associations is not None:
            lines.append(discoveries(self.associations, "associations"))
        return lines + (self.enrichment.remarks() if self.enrichment else [])
