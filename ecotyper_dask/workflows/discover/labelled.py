"""Ecotypes of states that were labelled elsewhere."""

from typing import Any

import numpy as np
import pandas as pd

from ecotyper_dask.ecotypes.profiles import Profiles, cell_shares
from ecotyper_dask.errors import InputError
from ecotyper_dask.io.annotation import Annotation
from ecotyper_dask.io.config import resolve
from ecotyper_dask.model.model import Model
from ecotyper_dask.options import takes
from ecotyper_dask.results import LabelledEcotypes, Layout
from ecotyper_dask.settings import EcotypeDiscovery
from ecotyper_dask.workflows import inputs
from ecotyper_dask.workflows.run import start
from ecotyper_dask.workflows.samples import ecotypes_of, sample_ids

#: The permutation test's time grows with the cube of the number of states.
MAX_STATES = 500


@takes(EcotypeDiscovery)
def discover_ecotypes(annotation: Any = None, **options: Any) -> LabelledEcotypes:
    """Find the ecotypes of your own states, from each cell's type, state and sample.

    `annotation` is a table, a DataFrame or AnnData. No expression is read, so there is no model.
    """
    settings = resolve(EcotypeDiscovery, options | {"annotation": annotation})
    with start("discover ecotypes", settings, None) as run:
        table = Annotation.alone(settings.annotation)
        run.note_input("annotation", table.table)
        bars = [table.column(column, "--columns") for column in settings.columns]
        layout = inputs.describe_cells(
            table, Layout(table.table, colour_bars=bars), settings, need_samples=True
        )
        labels = table.labels(column := table.require("state", settings.state))
        assert layout.samples is not None
        cells = {
            name: (labels[rows].remove_unused_categories(), layout.samples[rows])
            for name, rows in inputs.cells_by_type(layout).items()
        }
        if (count := sum(len(own.categories) for own, _ in cells.values())) > MAX_STATES:
            raise InputError(
                f"{table.name}: {column!r} has {count:,} states, and up to {MAX_STATES} are"
                " supported. Check --state."
            )
        parts, skipped = [], {}
        for name, (own, samples) in cells.items():
            if len(own.categories) < 2:
                # A lone state is on top wherever its type is, and so says nothing of its own.
                skipped[name] = "fewer than two states"
                continue
            shares = cell_shares(own.codes.astype(np.intp), samples, own.categories)
            parts.append(Profiles.of(name, shares, pd.Series(own.categories, own.categories)))
        profiles = Profiles.join(parts, sample_ids(layout)) if parts else None
        communities, ecotypes = ecotypes_of(profiles, layout, settings, settings.seed)
        model = Model("Ecotypes", {}, communities.candidates, run.record)
        result = LabelledEcotypes(
            model, layout, {}, skipped, ecotypes, run.record, communities, labels
        )
        run.publish(result)
        return result
