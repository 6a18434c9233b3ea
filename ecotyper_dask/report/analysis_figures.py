"""Figures of the analyses. Each shows the strongest results, and the tables have all."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from ecotyper_dask.model.model import natural_order
from ecotyper_dask.report.style import (
    FONT,
    ecotype_colours,
    figure,
    grid,
    label_colours,
    logarithmic,
    notice,
    short,
    significance,
    state_colours,
)
from ecotyper_dask.results import (
    Associations,
    Enrichment,
    Matches,
    Metagenes,
    SpatialPatterns,
    Survival,
)

_ROWS = 25
_PANELS = 12
_UP, _DOWN, _WEAK = "#c0392b", "#2166ac", "#9a9a9a"


def _rows(ax: Axes, names: pd.Series, most: int = 40) -> np.ndarray:
    ax.set_yticks(range(len(names)), [short(name, most) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)
    return np.arange(len(names))


def _signs(effect: pd.Series, q: pd.Series) -> list[str]:
    return list(np.where(q <= 0.05, np.where(effect > 0, _UP, _DOWN), _WEAK))


@figure
def plot_hazards(found: Survival) -> Figure:
    """The strongest features' hazard ratios in each cohort, with their 95% intervals."""
    best = found.summary().dropna(subset="Z").head(_ROWS).sort_values("Z", ascending=False)
    if best.empty:
        return notice("Survival", "no Cox model could be fitted")
    cohorts = dict(list(found.cox.groupby("Cohort", sort=False))[:6])
    made, axes = grid(len(cohorts), 1.9 + 2 / len(cohorts), 0.9 + 0.14 * len(best), across=6)
    for i, (ax, (name, table)) in enumerate(zip(axes, cohorts.items(), strict=True)):
        own = table.set_index("Feature").reindex(best["Feature"])
        at, colours = _rows(ax, best["Feature"]), _signs(own["Z"], own["Q"])
        ax.axvline(1, color="black", lw=0.5)
        ax.hlines(at, own["Lower95"], own["Upper95"], colours, lw=1)
        ax.scatter(own["HazardRatio"], at, 10, colours)
        logarithmic(ax, "x")
        ax.set(title=short(name), xlabel="Hazard ratio per standard deviation")
        ax.xaxis.set_major_locator(LogLocator(2, (1, 1.5)))
        ax.tick_params(labelleft=not i)
    made.supxlabel("Coloured: Q ≤ 0.05", size=FONT)
    return made


@figure
def plot_kaplan_meier(found: Survival, labels: str | None = None) -> Figure:
    """Survival by `Ecotype`, by one cell type's states, or by default for the strongest tests."""
    tests = found.log_rank.dropna(subset="P")
    tests = tests if labels is None else tests[tests["Labels"] == labels]
    tests = tests.iloc[np.lexsort([tests["P"], tests["Labels"] != "Ecotype"])].head(6)
    if tests.empty:
        return notice("Survival by label", "no labels have two groups that are large enough")
    made, axes = grid(len(tests), 2.7, 2.2, across=3)
    curves = found.curves.groupby(["Cohort", "Labels"])
    for ax, test in zip(axes, tests.itertuples(), strict=True):
        groups = dict(list(curves.get_group((test.Cohort, test.Labels)).groupby("Group")))
        colours = (ecotype_colours if test.Labels == "Ecotype" else state_colours)(groups)
        for group in sorted(groups, key=natural_order):
            own, colour = groups[group], colours[group]
            name = f"{short(group, 16)} ({own['AtRisk'].iloc[0]})"
            ax.step("Time", "Survival", data=own, where="post", color=colour, lw=1, label=name)
            ax.plot(
                "Time",
                "Survival",
                "|",
                data=own[own["Censored"] > 0],
                color=colour,
                ms=3,
                mew=0.5,
                label="_",
            )
        cohort = f" in {short(test.Cohort, 16)}" if found.combined is not None else ""
        ax.set_title(f"{short(test.Labels, 28)}{cohort}\nlog-rank {significance(test.P, test.Q)}")
        ax.set(xlabel="Time", ylabel="Share without an event", ylim=(0, 1.03), xlim=(0, None))
        ax.legend(fontsize=FONT - 1.5, handlelength=1, loc="upper left", bbox_to_anchor=(0.98, 1))
    return made


def draw_association(ax: Axes, values: pd.Series, against: pd.Series, title: str) -> None:
    known = values.notna() & against.notna()
    values, against = values[known], against[known]
    ax.set(title=title, xlabel=short(against.name))
    if pd.api.types.is_float_dtype(against):
        ax.scatter(against, values, 5, "#444444", linewidths=0, rasterized=True)
        return
    names = sorted(against.value_counts().index[:12], key=natural_order)
    for i, (name, colour) in enumerate(label_colours(names, 1).items()):
        own = values[against == name]
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(own))
        ax.scatter(
            i + jitter, own, 6, colour, edgecolors="#555555", linewidths=0.2, rasterized=True
        )
        ax.hlines(own.median(), i - 0.35, i + 0.35, "black", lw=1)
    ax.set_xticks(range(len(names)), [short(name, 14) for name in names], rotation=30, ha="right")


@figure
def plot_associations(found: Associations) -> Figure:
    """The samples behind the strongest associations, three at most for each annotation column."""
    best = found.associations.groupby("Annotation").head(3).head(_PANELS)
    made, axes = grid(len(best), 2.1, 2.1)
    for ax, row in zip(axes, best.itertuples(), strict=True):
        title = f"{short(row.Feature, 32)}\n{significance(row.P, row.Q)}"
        draw_association(
            ax, found.values[row.Feature], found.tested_annotation[row.Annotation], title
        )
        ax.set_ylabel("Abundance")
    return made


@figure
def plot_enrichment(found: Enrichment | Metagenes) -> Figure:
    """Each feature's most over-represented gene set, where its Q is 0.05 or less."""
    if (table := found.tables().get("over_representation")) is None:
        return notice("Gene sets", "none were tested")
    best = table.query("Q <= 0.05").drop_duplicates("Feature").head(2 * _ROWS)
    if best.empty:
        return notice("Gene sets", "no set is over-represented at Q ≤ 0.05")
    best = best.iloc[sorted(range(len(best)), key=lambda i: natural_order(best["Feature"].iloc[i]))]
    made, (ax,) = grid(1, 7, 0.7 + 0.15 * len(best))
    strength = -np.log10(best["Q"].clip(lower=1e-300))
    bars = ax.barh(_rows(ax, best["Feature"]), strength, color="#7aa6c2")
    sets = zip(best["GeneSet"], best["Overlap"], best["Size"], strict=True)
    ax.bar_label(
        bars,
        [f"{short(name, 48)} ({hits}/{size})" for name, hits, size in sets],
        padding=3,
        size=FONT - 1,
    )
    ax.set(
        xlabel="−log₁₀ Q", title="The most over-represented gene set", xlim=(0, 2 * strength.max())
    )
    return made


@figure
def plot_patterns(found: SpatialPatterns) -> Figure:
    """The patchiest features and the most co-localised states, with a dot for each slide."""
    made, axes = grid(
        2, 4.2, 0.9 + 0.14 * min(_ROWS, max(len(found.moran), len(found.colocalisation)))
    )
    sides = [
        ("Patchiness", found.moran, found.moran_by_slide, ["Feature"]),
        (
            "Co-localisation",
            found.colocalisation,
            found.colocalisation_by_slide,
            ["First", "Second"],
        ),
    ]
    for ax, (title, table, slides, keys) in zip(axes, sides, strict=True):
        best = table.head(_ROWS).sort_values("I", ascending=False, ignore_index=True)
        names = pd.Series(
            [" + ".join(short(own, 30) for own in row) for row in best[keys].to_numpy()]
        )
        ax.barh(_rows(ax, names, 70), best["I"], color=_signs(best["I"], best["Q"]))
        dots = best[keys].reset_index().merge(slides)
        ax.plot(dots["I"], dots["index"], "k.", ms=2)
        ax.set(title=title, xlabel="Moran's I")
    made.supxlabel("Coloured: Q ≤ 0.05", size=FONT)
    return made


@figure
def plot_matches(found: Matches) -> Figure:
    """For each cell type, the correlations of the two models' states. A dot is a best hit."""
    types = list(found.pairs.groupby("CellType"))[: 2 * _PANELS]
    made, axes = grid(len(types), 2, 2)
    for ax, (name, pairs) in zip(axes, types, strict=True):
        table = pairs.pivot(index="State", columns="OtherState", values="Correlation")
        shown = ax.imshow(table, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
        hits = pairs[pairs["BestHit"]]
        ax.plot(
            table.columns.get_indexer(hits["OtherState"]),
            table.index.get_indexer(hits["State"]),
            "k.",
            ms=3,
        )
        ax.set_xticks(range(table.shape[1]), table.columns, rotation=90)
        ax.set_yticks(range(len(table)), table.index)
        ax.set(title=short(name, 28), xlabel=short(found.provenance["inputs"]["model"]["name"], 28))
    made.colorbar(shown, ax=axes, label="Correlation of fold changes", shrink=0.6, aspect=30)
    return made
