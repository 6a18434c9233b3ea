"""Recovery in Visium spots."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ecotyper_dask.ecotypes import spots
from ecotyper_dask.errors import InputError, nearest, some
from ecotyper_dask.io.config import resolve
from ecotyper_dask.io.fractions import read_fractions
from ecotyper_dask.io.names import match, plain_spelling
from ecotyper_dask.io.output import safe_name
from ecotyper_dask.io.renaming import match_cell_types
from ecotyper_dask.io.slides import Slide, open_slides
from ecotyper_dask.model.model import Model
from ecotyper_dask.options import takes
from ecotyper_dask.results import Layout, SampleEcotypes, SlideRecovery, SpatialRecovery, States
from ecotyper_dask.results.spatial import SPOT_COLUMNS
from ecotyper_dask.settings import VisiumRecovery
from ecotyper_dask.workflows import inputs
from ecotyper_dask.workflows.recovery import Projection, open_model
from ecotyper_dask.workflows.run import Run, start
from ecotyper_dask.workflows.samples import recoverable_members, without_ecotypes

log = logging.getLogger(__name__)


@takes(VisiumRecovery)
def recover_visium(
    matrix: Any = None,
    model: Any = None,
    fractions: Any = None,
    *,
    client: Any = None,
    **options: Any,
) -> SpatialRecovery:
    """Map a model's states and ecotypes on Visium slides.

    `matrix` is a Space Ranger folder or AnnData, or a list of them. `fractions` is a path or a
    DataFrame with each spot's cell type fractions, or a list with one for each slide.
    """
    settings = resolve(
        VisiumRecovery, options | {"matrix": matrix, "model": model, "fractions": fractions}
    )
    with start("recover visium", settings, client) as whole:
        slides, found = (
            _named(open_slides(settings.matrix, settings, settings.sample), settings),
            open_model(settings),
        )
        given = _fractions_for(slides, settings)
        shared = (
            len(set(map(id, given))) < len(given)
            and pd.Index(
                np.concatenate([own.geometry.spots.index for own in slides])
            ).has_duplicates
        )
        tables = [
            _by_cell_type(
                read_fractions(
                    table,
                    slide.geometry.spots.index,
                    slide.name,
                    [own.name for own in slides],
                    shared=shared,
                ),
                found,
                settings,
            )
            for slide, table in zip(slides, given, strict=True)
        ]
        results = {}
        for slide, table, file in zip(slides, tables, given, strict=True):
            run = whole.within(slide.name)
            run.note_input("fractions", file)
            results[slide.name] = _recover_slide(run, settings, found, slide, table)
        return SpatialRecovery(results)


def _named(slides: list[Slide], settings: VisiumRecovery) -> list[Slide]:
    if len(slides) == 1:
        return [replace(slides[0], name=settings.name or slides[0].name)]
    names = pd.Index([safe_name(slide.name).casefold() for slide in slides])
    if names.has_duplicates:
        raise InputError(
            f"Several slides are named {some(names[names.duplicated()], 1)}. Rename their folders,"
            " or join them in one AnnData with a sample column."
        )
    return slides


def _fractions_for(slides: list[Slide], settings: VisiumRecovery) -> list[Any]:
    given = (
        settings.fractions if isinstance(settings.fractions, list | tuple) else [settings.fractions]
    )
    if given[0] is None:
        raise InputError("Spots need cell type fractions. Give a table of them with --fractions.")
    if len(given) not in (1, len(slides)):
        raise InputError(
            f"There are {len(given)} --fractions for {len(slides)} slides. Give one, or one for"
            " each."
        )
    return list(given) * (len(slides) // len(given))


def _by_cell_type(table: pd.DataFrame, model: Model, settings: VisiumRecovery) -> pd.DataFrame:
    """Under the model's names, with the background cell type as `Malignant`."""
    types = match_cell_types(table.columns, model.cell_types, settings.cell_type_map)
    fractions = pd.DataFrame(
        {
            name: table[[c for c in types if types[c] == name]].sum(axis=1, min_count=1)
            for name in dict.fromkeys(types.values())
        }
    )
    known = fractions.join(table.drop(columns=fractions.columns, errors="ignore"))
    (at,) = match([settings.background], known.columns, plain_spelling)
    if at < 0 and "background" in settings.model_fields_set:
        raise InputError(
            f"--background: the fractions have no {settings.background!r}."
            f" {nearest(settings.background, known)}"
        )
    if at < 0:
        log.info(
            "The fractions have no %s, so Malignant is missing (--background)", settings.background
        )
    # None is no cell type's name, so the column cannot clash with one.
    fractions[None] = known.iloc[:, at] if at >= 0 else np.nan
    return fractions


def _recover_slide(
    run: Run, settings: VisiumRecovery, model: Model, slide: Slide, fractions: pd.DataFrame
) -> SlideRecovery:
    source, projection = slide.source, Projection(run, settings, model, "spots")
    _, layout, own_groups = inputs.describe_columns(
        run, source.columns.iloc[slide.rows], source.name
    )
    groups = np.full(len(source.columns), -1)
    groups[slide.rows] = own_groups
    data = projection.read(source, groups, cells=True)
    layout = inputs.exclude(
        replace(layout, noun="spots"), data.store.totals[slide.rows] == 0, "no counts"
    )
    layout = inputs.exclude(layout, ~slide.in_tissue, "outside the tissue")
    layout = inputs.exclude(
        layout, slide.geometry.spots.isna().any(axis=1).to_numpy(), "no position"
    )
    every = [np.flatnonzero(inputs.usable(layout))]
    layout = inputs.exclude_small_groups(
        layout, own_groups, every, settings.min_columns, settings.scale_by
    )

    projection.skipped |= {
        name: "the fractions lack it" for name in model.cell_types if name not in fractions
    }
    rows = {
        name: slide.rows[inputs.usable(layout)] for name in model.cell_types if name in fractions
    }
    states = projection.label(source.name, data, rows, layout.annotation.index, slide.rows)
    state_table = _state_table(slide, layout, states, fractions)
    ecotype_table, ecotypes = _ecotypes(state_table, layout, *recoverable_members(model, states))
    result = SlideRecovery(
        model,
        layout,
        states,
        projection.skipped,
        ecotypes,
        run.record,
        slide.name,
        projection.final_coverage(states),
        projection.z_scores,
        slide.geometry,
        state_table,
        ecotype_table,
    )
    run.publish(result)
    return result


def _state_table(
    slide: Slide, layout: Layout, states: Mapping[str, States], fractions: pd.DataFrame
) -> pd.DataFrame:
    usable = inputs.usable(layout)
    known = fractions[list(states)].notna().all(axis=1).to_numpy()[usable]
    if not known.any():
        raise InputError(
            f"{slide.source.name}: none of its usable spots has fractions. Check --fractions."
        )
    places, shares = slide.geometry.spots[usable][known], fractions[usable][known]
    columns = {
        "ID": places.index,
        "X": places["X"],
        "Y": places["Y"],
        "Sample": slide.name,
        "Malignant": shares[None],
    }
    for name, own in states.items():
        values = spots.spot_states(
            own.model.kept_codes(own.initial_codes)[known],
            len(own.model.states),
            shares[name].to_numpy(),
        )
        columns |= dict(zip(f"{name}_" + own.model.states.index, values.T, strict=True))
    return pd.DataFrame(columns, places.index.rename(None))


def _ecotypes(
    states: pd.DataFrame, layout: Layout, members: pd.Series, note: str
) -> tuple[pd.DataFrame, SampleEcotypes]:
    abundance = spots.spot_ecotypes(states, members)
    table = (
        states[SPOT_COLUMNS]
        .assign(Malignant=spots.background(states["Malignant"].to_numpy()))
        .join(abundance)
    )
    if note:
        return table, without_ecotypes(layout, note)
    ids, present = layout.annotation.index, abundance.max(axis=1) > 0
    reason = pd.Series("no state of an ecotype", abundance.index).mask(present)
    reason = reason.reindex(ids, fill_value="no fractions")
    labels = pd.DataFrame(
        {"Ecotype": abundance.idxmax(axis=1).where(present).reindex(ids), "Reason": reason}
    )
    return table, SampleEcotypes(inputs.with_exclusions(labels, layout), abundance.T)
