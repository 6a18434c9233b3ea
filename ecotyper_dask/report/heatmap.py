"""A heatmap with colour bars, blocks and legends, laid out in inches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from numpy.typing import NDArray

from ecotyper_dask.model.model import natural_order
from ecotyper_dask.report.style import FONT, MISSING, label_colours, short

BAR = 0.13
_GAP = 0.025
_MOST_IN_LEGEND = 36


def _at(figure: Figure, x: float, y: float) -> tuple[float, float]:
    """Inches as shares of the figure, which stay true when it is cropped."""
    across, up = figure.get_size_inches()
    return x / across, y / up


def axes(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    return figure.add_axes((*_at(figure, left, bottom), *_at(figure, width, height)))


def image(ax: Axes, values: NDArray[Any], **options: Any) -> Any:
    ax.set_axis_off()
    ax.add_patch(Rectangle((0, 0), 1, 1, transform=ax.transAxes, fill=False, lw=0.5, clip_on=False))
    return ax.imshow(values, aspect="auto", interpolation="none", **options)


@dataclass(frozen=True)
class Bar:
    """A colour for each row or column: by label, or by value where `colours` is None."""

    title: str
    values: pd.Series
    colours: Mapping[str, str] | None

    def scale(self) -> ScalarMappable:
        return ScalarMappable(
            Normalize(self.values.min(), self.values.max()),
            colormaps["Purples"].with_extremes(bad="#bbbbbb"),
        )

    def pixels(self) -> NDArray[np.float64]:
        if self.colours is None:
            return np.asarray(self.scale().to_rgba(self.values.to_numpy()))
        return np.array([to_rgb(self.colours.get(label, MISSING)) for label in self.values])


def annotation_bars(annotation: pd.DataFrame, ids: pd.Index) -> list[Bar]:
    """A bar for each annotation column. Colours come from all rows, so that figures agree."""
    bars = []
    for i, (title, column) in enumerate(annotation.items()):
        known = pd.Series(column.dropna().unique(), dtype=object).map(str)
        known = known[~known.isin(["", "NA"])]
        if len(known) > 12 and pd.to_numeric(known, errors="coerce").notna().all():
            bars.append(
                Bar(
                    str(title), pd.to_numeric(column.loc[ids].astype(object), errors="coerce"), None
                )
            )
        else:
            colours = label_colours(sorted(known, key=natural_order), i + 1)
            bars.append(Bar(str(title), column.loc[ids].astype(object).map(str), colours))
    return bars


def _runs(labels: Sequence[Any]) -> dict[Any, tuple[int, int]]:
    positions = pd.Series(range(len(labels))).groupby(list(labels)).agg(["min", "size"])
    return {label: (start, size) for label, start, size in positions.itertuples()}


@dataclass
class Panel:
    """A heatmap's place in its figure."""

    figure: Figure
    left: float
    bottom: float
    width: float
    height: float

    def draw(
        self, values: NDArray[Any], rows: Sequence[Any], columns: Sequence[Any], **options: Any
    ) -> Axes:
        """Draw the values, and outline the blocks where rows and columns have the same label."""
        ax = axes(self.figure, self.left, self.bottom, self.width, self.height)
        image(ax, values, **options)
        across = _runs(columns)
        for label, (top, height) in _runs(rows).items():
            if label in across:
                start, width = across[label]
                ax.add_patch(
                    Rectangle(
                        (start - 0.5, top - 0.5), width, height, fill=False, ec="white", lw=0.9
                    )
                )
        return ax

    def top_bars(self, bars: Sequence[Bar], title: str, named: bool = True) -> None:
        level = self.bottom + self.height + 2 * _GAP
        for bar in bars:
            ax = axes(self.figure, self.left, level, self.width, BAR)
            image(ax, bar.pixels()[None])
            if named:
                ax.text(
                    1 + 0.05 / self.width,
                    0.45,
                    short(bar.title),
                    transform=ax.transAxes,
                    va="center",
                )
            level += BAR + _GAP
        where = _at(self.figure, self.left + self.width / 2, level + 0.04)
        self.figure.text(
            *where,
            title,
            ha="center",
            va="bottom",
            size=FONT + 1,
        )

    def left_bar(self, bar: Bar, names: Sequence[str]) -> None:
        """One colour bar beside the rows, and beyond it their names."""
        ax = axes(self.figure, self.left - BAR - 2 * _GAP, self.bottom, BAR, self.height)
        image(ax, bar.pixels()[:, None])
        size = min(FONT - 1, 64 * self.height / len(names))
        for i, name in enumerate(names):
            ax.text(-0.8, i, name, ha="right", va="center", size=size)

    def legends(
        self, scales: Mapping[str, ScalarMappable], bars: Sequence[Bar], width: float
    ) -> None:
        """Below the panel: the colour scales, then a legend for each bar, wrapped at `width`."""
        x, y = self.left, self.bottom - 0.15
        for title, scale in {
            **scales,
            **{bar.title: bar.scale() for bar in bars if bar.colours is None},
        }.items():
            self.figure.text(*_at(self.figure, x, y), short(title), va="top")
            self.figure.colorbar(
                scale, axes(self.figure, x, y - 0.23, 1.1, 0.09), orientation="horizontal"
            )
            x += 1.4
        tallest = 0.45
        for bar in bars:
            present = set(bar.values)
            shown = {
                label: colour for label, colour in (bar.colours or {}).items() if label in present
            }
            if not 0 < len(shown) <= _MOST_IN_LEGEND:
                continue
            legend = self.figure.legend(
                [Patch(color=colour) for colour in shown.values()],
                [short(label) for label in shown],
                title=short(bar.title),
                ncols=min(
                    -(-len(shown) // 4),
                    max(1, 70 // (5 + max(len(short(label)) for label in shown))),
                ),
                loc="upper left",
                alignment="left",
                borderpad=0,
                borderaxespad=0,
                handlelength=0.8,
                handletextpad=0.4,
                labelspacing=0.3,
                columnspacing=0.9,
            )
            across, down = np.array(legend.get_window_extent().size) / self.figure.dpi
            if x + across > self.left + width:
                x, y, tallest = self.left, y - tallest - 0.1, 0
            legend.set_bbox_to_anchor(_at(self.figure, x, y), self.figure.transFigure)
            x, tallest = x + across + 0.25, max(tallest, down)
