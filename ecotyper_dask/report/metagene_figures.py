"""Figures of independent components and their communities."""

import numpy as np
from matplotlib.collections import LineCollection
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
from ecotyper_dask.results import Metagenes

_MOST_PANELS = 30


@figure
def plot_communities(found: Metagenes) -> Figure:
    """Each community's components, coloured by dataset and linked by their best hits."""
    overview, nodes = found.overview.head(_MOST_PANELS), found.communities
    if overview.empty:
        return notice("Communities", "no component recurs across the datasets")
    names = nodes["Dataset"].unique()
    colours = numbered_colours(names)
    made, axes = grid(len(overview), 1.7, 1.75, across=5)
    for ax, row in zip(axes, overview.itertuples(), strict=True):
        own = nodes[nodes["Community"] == row.Community]
        turn = 2 * np.pi * np.arange(len(own)) / len(own)
        places = dict(
            zip(
                zip(own["Dataset"], own["Component"], strict=True),
                np.column_stack([np.sin(turn), np.cos(turn)]),
                strict=True,
            )
        )
        hits = [
            hit
            for hit in found.best_hits.to_numpy()
            if {tuple(hit[:2]), tuple(hit[2:4])} <= places.keys()
        ]
        links = [[places[tuple(hit[:2])], places[tuple(hit[2:4])]] for hit in hits]
        ax.add_collection(
            LineCollection(links, linewidths=[2 * abs(hit[-1]) for hit in hits], color="0.65")
        )
        for (dataset, component), (x, y) in places.items():
            ax.plot(x, y, "o", ms=6, color=colours[dataset])
            ax.text(
                x,
                y + (0.3 if y > -0.01 else -0.35),
                short(component, 18),
                ha="center",
                va="center",
                size=FONT - 2,
            )
        ax.set(xlim=(-1.7, 1.7), ylim=(-1.6, 1.6), aspect=1)
        ax.set_title(
            f"{row.Community}\n{short(', '.join(row.TopGenes.split(', ')[:3]), 28)}", size=FONT - 1
        )
        ax.set_axis_off()
    handles = [Patch(color=colour, label=short(name, 24)) for name, colour in colours.items()]
    made.legend(
        handles=handles, loc="outside lower center", ncols=min(len(names), 2 + len(overview), 6)
    )
    return made


@figure
def plot_stability(found: Metagenes) -> Figure:
    """For each dataset, its components' stability, and a map of the runs' sources.

    Tight, separate groups of sources are stable components. Grey curves are those of a sweep.
    """
    if found.sources is None:
        return notice("Stability", "the states of models have no ICA runs")
    datasets = list(found.communities.groupby("Dataset", sort=False))[:_MOST_PANELS]
    made, axes = grid(2 * len(datasets), 2.1, 1.9)
    for curve, places, (name, own) in zip(axes[::2], axes[1::2], datasets, strict=True):
        for _, swept in (
            ()
            if found.sweep is None
            else found.sweep[found.sweep["Dataset"] == name].groupby("Components")
        ):
            curve.plot(swept["Rank"], swept["Stability"], color="0.7", lw=0.6)
        curve.plot(np.arange(len(own)) + 1, own["Stability"], "ko-", ms=2, lw=0.8)
        curve.set(title=short(name, 28), xlabel="Component", ylabel="Stability", ylim=(0, 1.03))
        sources = found.sources[found.sources["Dataset"] == name]
        paint = list(sources["Component"].map(state_colours(own["Component"])))
        places.scatter(sources["X"], sources["Y"], 5, paint, linewidths=0, rasterized=True)
        places.set(title="Sources of the runs", xticks=[], yticks=[])
    return made
