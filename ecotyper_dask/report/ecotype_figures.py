"""Figures of ecotypes: the states' overlap, the number of clusters, and the samples."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ecotyper_dask.report.heatmap import Bar, Panel, annotation_bars
from ecotyper_dask.report.style import blank, ecotype_colours, figure, notice, short
from ecotyper_dask.results import Discovery, LabelledEcotypes, Result

_VIRIDIS = colormaps["viridis"].with_extremes(bad="#cccccc")
_CANDIDATE = "Not significant"
_MOST_SAMPLES = 2000


def _names(states: pd.Index) -> list[str]:
    return [f"{short(cell_type, 30)} {state}" for cell_type, state in states]


def _ceiling(values: np.ndarray) -> float:
    """The top of a colour scale: a round number that only the highest values pass."""
    return max(float(np.ceil(10 * np.nanpercentile(values, 95))) / 10, 0.1)


@figure
def plot_jaccard(found: Discovery | LabelledEcotypes) -> Figure:
    """The Jaccard index between the states of the ecotypes, and of the other candidates."""
    table = found.model.candidates.sort_values("Ecotype", key=pd.isna, kind="stable")
    if table.empty:
        return notice("Overlap between states", found.ecotypes.note)
    states = pd.MultiIndex.from_frame(table[["CellType", "State"]])
    values = found.communities.jaccard.loc[states, states].to_numpy()
    side = float(np.clip(0.1 * len(states), 2.4, 7))
    made = blank(side + 3, side + 2)
    panel, clusters = Panel(made, 2, 1.2, side, side), table["InitialEcotype"]
    ceiling = _ceiling(values[~np.eye(len(values), dtype=bool)])
    ax = panel.draw(values, clusters, clusters, cmap=_VIRIDIS, vmin=0, vmax=ceiling)
    colours = ecotype_colours(found.model.members.unique()) | {_CANDIDATE: "#dddddd"}
    bar = Bar(
        "Ecotype",
        table["Ecotype"].astype(object).where(table["Ecotype"].notna(), _CANDIDATE),
        colours,
    )
    panel.top_bars([bar], "Overlap between states")
    panel.left_bar(bar, _names(states))
    panel.legends({"Jaccard index": ax.images[0]}, [bar], side + 0.8)
    return made


@figure
def plot_silhouettes(found: Discovery | LabelledEcotypes) -> Figure:
    """The mean silhouette width for each number of clusters of states."""
    widths = found.communities.silhouettes
    if widths.empty:
        return notice("Clusters of states", found.ecotypes.note)
    made = blank(3.4, 2.4)
    ax = made.add_subplot()
    best = widths.round(12).idxmax()
    ax.axvline(best, color="#d62728", ls="--", lw=0.8)
    ax.plot(widths.index, widths, "o-", color="black", ms=2.5, lw=0.8)
    ax.set(
        xlabel="Number of clusters",
        ylabel="Mean silhouette width",
        title=f"{best} clusters of states",
    )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return made


@figure
def plot_ecotypes(result: Result) -> Figure:
    """The abundance of each ecotype's states in the samples assigned to an ecotype."""
    ecotypes, members, layout = result.ecotypes, result.model.members, result.layout
    assigned = ecotypes.table["Ecotype"].dropna()
    if assigned.empty or ecotypes.profiles is None:
        return notice("Ecotypes", ecotypes.note or "no sample was assigned to an ecotype")
    members = members[members.index.isin(ecotypes.profiles.abundance.index)]
    order = list(ecotypes.abundance.index)
    members = members[members.isin(order)]
    shown = assigned.sort_values(key=lambda e: e.map(order.index), kind="stable")
    shown = shown.iloc[:: -(-len(shown) // _MOST_SAMPLES)]
    values = ecotypes.profiles.abundance.loc[members.index, shown.index].to_numpy()
    height = float(np.clip(0.1 * len(members), 1.2, 7))
    made = blank(7.5, height + 3)
    panel = Panel(made, 2, 1.8, 4.4, height)
    ax = panel.draw(values, members, shown, cmap=_VIRIDIS, vmin=0, vmax=_ceiling(values))
    colours = ecotype_colours(order)
    bars = [
        Bar("Ecotype", shown, colours),
        *annotation_bars(layout.by_sample(layout.annotation[layout.colour_bars]), shown.index),
    ]
    caption = f"{len(assigned):,} of {len(ecotypes.table):,} samples assigned to an ecotype"
    caption += f"; {len(shown):,} shown" if len(shown) < len(assigned) else ""
    panel.top_bars(
        bars, caption + ("\nGrey: the sample lacks the cell type" if np.isnan(values).any() else "")
    )
    panel.left_bar(rows := Bar("Ecotype", members, colours), _names(members.index))
    panel.legends({"State abundance": ax.images[0]}, [rows, *bars[1:]], 5)
    return made
