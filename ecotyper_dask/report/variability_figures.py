"""Figures of BASiCS's chains, calls and comparisons. Each shows the first groups, if many."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from ecotyper_dask.report.style import (
    FONT,
    blank,
    figure,
    grid,
    logarithmic,
    notice,
    numbered_colours,
    short,
)
from ecotyper_dask.results import Variability

_MOST = 8
_UP, _DOWN, _REST = "#c0392b", "#2166ac", "#b5b5b5"


def _dots(ax: Axes, x: pd.Series, y: pd.Series, marked: Mapping[str, pd.Series]) -> None:
    """Every gene, with two kinds picked out."""
    size = float(np.clip(4000 / len(x), 1, 7))
    ax.scatter(x, y, size, _REST, linewidths=0, rasterized=True)
    for (name, own), colour in zip(marked.items(), (_UP, _DOWN), strict=True):
        ax.scatter(
            x[own],
            y[own],
            1.5 * size,
            colour,
            linewidths=0,
            rasterized=True,
            label=f"{short(name, 20)} ({own.sum():,})",
        )
    ax.legend(
        fontsize=FONT - 1.5,
        handletextpad=0,
        loc="lower center",
        bbox_to_anchor=(0.5, 0.97),
        ncols=2,
        columnspacing=0.3,
    )


@figure
def plot_traces(found: Variability) -> Figure:
    """The chains of the genes that mixed worst, of a typical gene, and of the shared parameters."""
    panels = list(found.traces.groupby(["Group", "Parameter"], sort=False))
    across = len(panels) // len(found.genes)
    made, axes = grid(min(len(panels), _MOST * across), 1.9, 1.4, across)
    for ax, ((group, name), own) in zip(axes, panels, strict=False):
        for _, chain in own.groupby("Chain"):
            ax.plot(chain["Draw"], chain["Value"], lw=0.3, alpha=0.8)
        ax.set_title(f"{short(group, 24)}\n{short(name, 24)}", size=FONT)
    made.supxlabel("Draw", size=FONT)
    return made


@figure
def plot_diagnostics(found: Variability) -> Figure:
    """The genes' effective sample sizes, Geweke z-scores and R-hats."""
    table, (made, axes) = pd.concat(found.genes), grid(3, 2.7, 2)
    limits: dict[str, tuple[str, list[float]]] = {
        "ESS": ("Effective sample size", [100]),
        "Geweke": ("Geweke z of the worst chain", [-3, 3]),
        "Rhat": ("R-hat", [1.1]),
    }
    for ax, (measure, (title, lines)) in zip(axes, limits.items(), strict=True):
        for column, own in table.filter(regex=f"{measure}$").items():
            ax.hist(own[np.isfinite(own)], 50, histtype="step", label=column.removesuffix(measure))
        for line in lines:
            ax.axvline(line, color="black", ls=":", lw=0.7)
        ax.set(xlabel=title, ylabel="Genes")
    axes[-1].legend()
    return made


@figure
def plot_trend(found: Variability) -> Figure:
    """Over-dispersion against mean, with the trend and the highly and lowly variable genes."""
    made, axes = grid(min(len(found.genes), 2 * _MOST), 2.9, 2.5)
    for ax, (name, own) in zip(axes, found.genes.items(), strict=False):
        _dots(ax, own["Mu"], own["Delta"], {call: own[call] for call in ("HVG", "LVG")})
        if "Epsilon" in own:
            ordered = own.dropna(subset="Delta").sort_values("Mu")
            trend = (
                (ordered["Delta"] / np.exp(ordered["Epsilon"])).rolling(9, 1, center=True).median()
            )
            ax.plot(ordered["Mu"], trend, color="black", lw=0.8)
        logarithmic(ax, "xy")
        ax.set(xlabel="Mean (μ)", ylabel="Over-dispersion (δ)")
        ax.set_title(short(name), pad=14)
    return made


@figure
def plot_efdr(found: Variability) -> Figure:
    """Each test's expected false discovery and false negative rates, and its cutoff."""
    tests = found.calls.tail(3 * _MOST)
    made, axes = grid(len(tests), 2, 1.7)
    curves = found.efdr.groupby(["Groups", "Test"])
    for ax, test in zip(axes, tests.itertuples(), strict=True):
        for rate, colour in (("EFDR", _UP), ("EFNR", _DOWN)):
            ax.plot(
                "Cutoff",
                rate,
                data=curves.get_group((test.Groups, test.Test)),
                color=colour,
                lw=0.9,
            )
        ax.axvline(test.Cutoff, color="black", ls=":", lw=0.7)
        ax.set(
            title=f"{test.Test}: {short(test.Groups, 24)}",
            xlabel="Probability cutoff",
            xlim=(0.5, 1),
        )
    axes[0].legend()
    return made


def _name_apart(axis: Axes, x: pd.Series, y: pd.Series, names: pd.Series) -> None:
    """Name each point, unless that would cover an earlier name."""
    axis.margins(y=0.1)
    axis.autoscale_view()
    taken: list[Bbox] = []
    for point, name in zip(zip(x, y, strict=True), names, strict=True):
        text = axis.annotate(
            short(name, 14), point, (2, 1), textcoords="offset points", size=FONT - 2
        )
        if (box := text.get_window_extent().expanded(1.3, 1.3)).count_overlaps(taken):
            text.remove()
        else:
            taken.append(box)


@figure
def plot_differences(found: Variability) -> Figure:
    """An MA plot and a volcano plot of each test of each comparison."""
    if not found.comparisons:
        return notice("Differences", "there are no two groups to compare")
    shown = [
        (name, *own)
        for name, tests in islice(found.comparisons.items(), 4)
        for own in tests.items()
    ]
    made, axes = grid(2 * len(shown), 3.3, 2.2, across=2)
    for ma, volcano, (name, test, own) in zip(axes[::2], axes[1::2], shown, strict=True):
        change = own["ResDispDistance" if test == "ResDisp" else f"{test}Log2FC"]
        called = own[f"ResultDiff{test}"].str.endswith("+")
        marked = {"Higher": called & (change > 0), "Lower": called & (change < 0)}
        label = {"Mean": "log₂ change in μ", "Disp": "log₂ change in δ", "ResDisp": "Change in ε"}[
            test
        ]
        _dots(ma, means := found.comparisons[name]["Mean"]["MeanOverall"], change, marked)
        logarithmic(ma, "x")
        leading = change[called].abs().nlargest(8).index
        _name_apart(ma, means[leading], change[leading], own["GeneName"][leading])
        ma.set(xlabel="Mean", ylabel=label)
        ma.set_title(f"{test}: {short(name)}", pad=14)
        _dots(volcano, change, own[f"ProbDiff{test}"], marked)
        volcano.set(xlabel=label, ylabel="Posterior probability")
    return made


@figure
def plot_leading_genes(found: Variability) -> Figure:
    """Denoised counts of the leading genes: a heatmap of cells, and violins of the first six."""
    values = np.log2(found.examples + 1)
    colours = numbered_colours(found.genes)
    made = blank(8, 5.5, layout="constrained")
    layout = made.add_gridspec(2, 6, height_ratios=[2.6, 1])
    ax, sizes = made.add_subplot(layout[0, :]), values.groupby(level=0, sort=False).size()
    shown = ax.imshow(values.T, aspect="auto", cmap="magma", interpolation="none")
    ax.vlines(sizes.cumsum()[:-1] - 0.5, -0.5, values.shape[1] - 0.5, "white", lw=1)
    ax.set_xticks(
        sizes.cumsum() - sizes / 2,
        [short(name, 20) for name in sizes.index],
        rotation=90 * (len(sizes) > 5),
    )
    ax.set_yticks(
        range(values.shape[1]), [short(gene, 20) for gene in values], size=FONT - 1, style="italic"
    )
    made.colorbar(shown, ax=ax, label="log₂(denoised count + 1)", shrink=0.6, pad=0.01)
    for i, (gene, own) in enumerate(islice(values.items(), 6)):
        ax = made.add_subplot(layout[1, i], title=short(gene, 14))
        for at, (name, colour) in enumerate(colours.items()):
            if own[name].std():
                violin: Any = ax.violinplot([own[name]], [at], widths=0.9, showextrema=False)
                violin["bodies"][0].set(color=colour, alpha=0.8)
            ax.plot(at, own[name].median(), "k_")
        ax.set_xticks(
            range(len(colours)),
            [short(name, 12) for name in colours],
            rotation=90,
            size=min(FONT, 60 / len(colours)),
        )
    return made
