"""Figures of cell states: the choice of rank, and the markers' heatmap."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from ecotyper_dask.report.heatmap import Bar, Panel, annotation_bars
from ecotyper_dask.report.style import EXPRESSION, FONT, blank, figure, notice, short, state_colours
from ecotyper_dask.results import Discovery, Recovery, Result

_NAMED_MARKERS = 45
#: Cells averaged for each column drawn, so that dropout does not hide the pattern.
_NEIGHBOURS = 9
_CHOSEN = {"color": "#d62728", "ls": "--", "lw": 0.8}
_CUTOFF = {"color": "0.4", "ls": ":", "lw": 0.8}


@figure
def plot_ranks(found: Discovery) -> Figure:
    """Each cell type's cophenetic coefficient by rank, with the cutoff and the rank chosen."""
    curves = list(found.cophenetic.groupby("CellType", sort=False))
    if not curves:
        return notice("Number of states", "no cell type could be fitted")
    across = min(len(curves), 4)
    down = -(-len(curves) // across)
    width, height = 1.85 * across + 0.4, 1.6 * down + 0.5
    made = blank(width, height)
    grid = made.add_gridspec(
        down,
        across,
        left=0.6 / width,
        right=0.99,
        bottom=0.65 / height,
        top=1 - 0.2 / height,
        wspace=0.4,
        hspace=0.42,
    )
    cutoff = found.provenance["settings"]["cophenetic"]
    for i, (name, curve) in enumerate(curves):
        ax = made.add_subplot(grid[divmod(i, across)])
        ax.axhline(cutoff, **_CUTOFF)  # type: ignore[arg-type]
        ax.axvline(found.states[name].model.rank, **_CHOSEN)  # type: ignore[arg-type]
        ax.plot(curve["Rank"], curve["Cophenetic"], "o-", color="black", ms=2.5, lw=0.8)
        ax.set_title(short(name, 28))
        ax.set_xlim(curve["Rank"].min() - 0.7, curve["Rank"].max() + 0.7)
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        ax.ticklabel_format(useOffset=False)
    made.text(
        0.5 + 0.3 / width, 0.27 / height, "Number of states (rank)", ha="center", size=FONT + 1
    )
    made.text(
        0.03 / width,
        0.5 + 0.22 / height,
        "Cophenetic coefficient",
        rotation=90,
        va="center",
        size=FONT + 1,
    )
    lines = [Line2D([], [], **_CUTOFF), Line2D([], [], **_CHOSEN)]  # type: ignore[arg-type]
    made.legend(
        lines,
        [f"Cutoff ({cutoff:g})", "Rank chosen"],
        ncols=2,
        loc="lower center",
        bbox_to_anchor=(0.5 + 0.3 / width, 0),
        borderaxespad=0,
    )
    return made


def _name_markers(ax: Axes, states: pd.Series, width: float) -> None:
    """Name each state's best markers, spread out evenly and tied to their rows."""
    rows = np.flatnonzero(
        states.groupby(states).cumcount() < min(5, max(_NAMED_MARKERS // states.nunique(), 1))
    )
    gaps = np.append(
        0, np.where(states.iloc[rows[1:]].to_numpy() == states.iloc[rows[:-1]].to_numpy(), 1, 1.5)
    ).cumsum()
    line = len(states) / max(gaps[-1] + 1, 36)
    # As near its row as the names above and below allow.
    slack = np.maximum.accumulate(np.maximum(rows - gaps * line, 0.5 * line - 0.5))
    places = np.minimum(slack, len(states) - 0.5 - (gaps[-1] + 0.5) * line) + gaps * line
    along, size = ax.get_yaxis_transform(), min(FONT - 1, 230 * line / len(states))
    for row, place in zip(rows, places, strict=True):
        ax.text(
            -0.3 / width,
            place,
            short(states.index[row], 20),
            transform=along,
            ha="right",
            va="center",
            style="italic",
            size=size,
        )
    across = np.tile(np.array([-0.28, -0.22, -0.08, -0.02, np.nan]) / width, len(rows))
    down = np.stack([places, places, rows, rows, rows], axis=1).ravel()
    ax.plot(
        across,
        down,
        transform=along,
        color="black",
        lw=0.35,
        clip_on=False,
        scalex=False,
        scaley=False,
    )


def _smoothed(values: pd.DataFrame, states: pd.Series) -> NDArray[np.float64]:
    parts = (values.loc[:, (states == state).to_numpy()].T for state in states.unique())
    return np.concatenate([part.rolling(_NEIGHBOURS, 1, center=True).mean() for part in parts]).T


@figure
def plot_states(result: Result, cell_type: str) -> Figure:
    """A cell type's markers in the cells or samples assigned to its states.

    For a recovery, the model's own fold changes stand beside them.
    """
    own = result.of_type(cell_type)
    values, colours = own.heatmap, state_colours(own.model.states.index)
    if values.empty:
        return notice(cell_type, f"no {result.noun} were assigned to a state with markers")
    rows = own.model.markers["State"].loc[values.index]
    columns = own.labels["State"].loc[values.columns].astype(str)
    cells, assigned = result.noun != "samples", own.labels["State"].notna().sum()
    caption = f"{assigned:,} of {len(own.rows):,} {result.noun} assigned"
    caption += f"; {len(columns):,} shown" if len(columns) < assigned else ""
    caption += f", averaged over {_NEIGHBOURS} neighbours" if cells else ""

    beside_model = isinstance(result, Recovery)
    made, limit = blank(7 + 1.35 * beside_model, 6.5), 1 if cells else 2
    panel = first = Panel(made, 1.3 + 1.35 * beside_model, 1.8, 4.4, 3.6)
    shown = _smoothed(values, columns) if cells else values.to_numpy()
    ax = named = panel.draw(shown, rows, columns, cmap=EXPRESSION, vmin=-limit, vmax=limit)
    annotation = result.layout.annotation[result.layout.colour_bars]
    bars = [Bar("State", columns, colours), *annotation_bars(annotation, values.columns)]
    panel.top_bars(bars, f"{short(cell_type)}\n{caption}")
    scales = {"Relative expression": ax.images[0]}
    if beside_model:
        first, states = Panel(made, 1.3, 1.8, 1.25, 3.6), own.model.states
        changes = own.model.changes.loc[values.index].to_numpy()
        named = first.draw(changes, rows, states.index, cmap=EXPRESSION, vmin=-1.5, vmax=1.5)
        bars[0] = Bar("State", states.index.to_series(), colours)
        first.top_bars(bars[:1], f"Model\n{short(result.model.name, 20)}", named=False)
        scales = {"Fold change in the model": named.images[0]} | scales
    _name_markers(named, rows, first.width)
    first.legends(scales, bars, 5 + 1.35 * beside_model)
    return made
