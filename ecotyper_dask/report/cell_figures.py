"""Figures of clusters and embeddings."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ecotyper_dask.report.style import (
    FONT,
    figure,
    grid,
    notice,
    numbered_colours,
    short,
    state_colours,
)
from ecotyper_dask.results import Clustering, Embedding

_MOST_CELLS = 30_000
_GREY = "#dcdcdc"
_STATUS = {"trustworthy": "#4a90c4", "intermediate": "#bdbdbd", "dubious": "#d62728"}


def _cluster_colours(found: Clustering) -> dict[int, str]:
    labels = sorted(found.clusters["Cluster"].dropna().unique())
    return numbered_colours(labels)


def _scatter(
    ax: Axes, places: pd.DataFrame, labels: pd.Series, colours: Mapping[Any, str], top: Any = None
) -> None:
    """A sample of the cells. Those with no label lie below, and those labelled `top` above."""
    drawn = np.random.default_rng(0).permutation(len(places))[:_MOST_CELLS]
    own = labels.astype(object).iloc[drawn]
    drawn = drawn[np.argsort(own.notna().to_numpy(int) + own.isin([top]).to_numpy(), kind="stable")]
    paint = [colours.get(label, _GREY) for label in labels.iloc[drawn]]
    x, y = places.to_numpy()[drawn].T
    ax.scatter(
        x, y, float(np.clip(8000 / len(drawn), 0.6, 14)), paint, linewidths=0, rasterized=True
    )
    ax.set(xlabel=places.columns[0], ylabel=places.columns[1], xticks=[], yticks=[])
    if len(colours) <= 42:
        handles = [Patch(color=colour, label=short(label, 20)) for label, colour in colours.items()]
        ax.legend(
            handles=handles,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            ncols=-(-len(handles) // 14) or 1,
            handlelength=0.8,
            columnspacing=0.7,
            fontsize=FONT - 1,
        )


@figure
def plot_clusters(found: Clustering) -> Figure:
    """The clusters on two principal components, and their best markers' means."""
    means, placed = found.marker_means, "PC1" in found.cells
    made, axes = grid(1 + placed, 4.2, max(3.4, 0.8 + 0.085 * len(means)))
    if placed:
        _scatter(
            axes[0], found.cells[["PC1", "PC2"]], found.clusters["Cluster"], _cluster_colours(found)
        )
        axes[0].set(title="Clusters", box_aspect=1)
    ax = axes[-1]
    ax.set(title="Best markers" if len(means) else "No gene marks a cluster", xlabel="Cluster")
    if len(means):
        shown = ax.imshow(means, cmap="RdBu_r", vmin=-2, vmax=2, aspect="auto")
        ax.set_xticks(range(means.shape[1]), means.columns, size=min(FONT, 130 / means.shape[1]))
        ax.set_yticks(
            range(len(means)),
            [short(gene, 20) for gene in means.index],
            size=FONT - 2,
            style="italic",
        )
        made.colorbar(shown, ax=ax, label="Mean standard score", shrink=0.4)
    return made


@figure
def plot_consensus(found: Clustering) -> Figure:
    """SC3's consensus matrix, and the cells' silhouettes and outlier scores."""
    if found.consensus is None:
        return notice("Consensus", "only SC3 has one")
    made, (ax, *others) = grid(3, 3, 2.6)
    shown = ax.imshow(found.consensus, vmin=0, vmax=1, cmap="Blues", interpolation="none")
    ax.set(title="Consensus", xlabel="Cells, by cluster", xticks=[], yticks=[])
    made.colorbar(shown, ax=ax, label="Share of partitions", shrink=0.7)
    table, colours = (
        found.cells.join(found.clusters).dropna(subset="Silhouette"),
        _cluster_colours(found),
    )
    for ax, (column, title) in zip(
        others, {"Silhouette": "Silhouette", "OutlierScore": "Outlier score"}.items(), strict=True
    ):
        start = 0
        for label, own in table.groupby("Cluster")[column]:
            ax.stairs(
                np.sort(own)[::-1],
                np.arange(start, start + len(own) + 1),
                fill=True,
                color=colours[label],
            )
            start += len(own)
        ax.set(title=title, xlabel="Cells, by cluster", xlim=(0, start))
    return made


@figure
def plot_embedding(found: Embedding) -> Figure:
    """Each cell's verdict, the scores beside the null's, and the dubious cells at each setting."""
    table, search = found.embedding, found.search
    made, (ax, scores, settings) = grid(3, 3.1, 2.7)
    _scatter(ax, table[["X", "Y"]], table["Status"], _STATUS, top="dubious")
    bins = list(np.linspace(min(found.null_scores["Score"].min(), table["Score"].min()), 1, 50))
    scores.hist(found.null_scores["Score"], bins, color=_STATUS["intermediate"], label="Shuffled")
    scores.hist(
        table["Score"].dropna(), bins, color=_STATUS["trustworthy"], alpha=0.7, label="Real"
    )
    for cutoff in found.null_scores["Score"].quantile([0.05, 0.95]):
        scores.axvline(cutoff, color="black", ls=":", lw=0.7)
    scores.set(xlabel="Score", ylabel="Cells")
    scores.legend()
    across = search.columns[0]
    for name, own in search.groupby("MinDist") if "MinDist" in search else [(None, search)]:
        settings.plot(
            own[across],
            own["Dubious"],
            "o-",
            ms=2.5,
            lw=0.8,
            label=None if name is None else f"MinDist {name:g}",
        )
    chosen = search[search["Chosen"]]
    settings.plot(
        chosen[across],
        chosen["Dubious"],
        "o",
        mfc="none",
        mec=_STATUS["dubious"],
        ms=8,
        label="Chosen",
    )
    settings.set(xlabel=across, ylabel="Dubious cells")
    settings.legend()
    return made


@figure
def plot_embedded_states(found: Embedding) -> Figure:
    """A run's cell types on the embedding, and then each type's states."""
    if found.cell_states is None:
        return notice("Cell states", "no run was given with --states")
    places, (types, states) = (
        found.embedding[["X", "Y"]],
        (own for _, own in found.cell_states.items()),
    )
    names = list(types[states.notna()].dropna().unique().sort_values())[:23]
    made, (ax, *others) = grid(1 + len(names), 3, 2.3, across=3)
    every = types.cat.categories
    _scatter(
        ax,
        places,
        types,
        numbered_colours(every),
    )
    ax.set_title("Cell types")
    for ax, name in zip(others, names, strict=True):
        own = states.where(types == name)
        _scatter(ax, places, own, state_colours(sorted(own.dropna().unique())))
        ax.set_title(short(name))
    return made
