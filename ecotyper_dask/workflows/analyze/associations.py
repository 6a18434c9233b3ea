"""States and ecotypes against the samples' annotation."""

import logging
from collections.abc import Sequence
from typing import Any

import pandas as pd

from ecotyper_dask import settings
from ecotyper_dask.analysis import association
from ecotyper_dask.errors import InputError, some
from ecotyper_dask.io import clinical
from ecotyper_dask.io.annotation import Annotation
from ecotyper_dask.io.config import resolve
from ecotyper_dask.options import takes
from ecotyper_dask.results import Associations
from ecotyper_dask.workflows.analyze.cohorts import analysing, cohorts_of

log = logging.getLogger(__name__)


def tested_columns(table: Annotation, wanted: Sequence[str]) -> pd.DataFrame:
    """The columns wanted, or else all that can be read, as numbers or groups."""
    columns = {}
    for name in [table.column(own, "--columns") for own in wanted] or table.table.columns:
        try:
            columns[name] = clinical.typed(table, name)
        except InputError as error:
            if wanted:
                raise
            log.warning("Left out a column. %s", error)
    return pd.DataFrame(columns, table.table.index)


@takes(settings.Associating)
def analyze_associate(runs: Any = None, annotation: Any = None, **options: Any) -> Associations:
    """Test each state's and ecotype's abundance against the annotation, with samples as the unit.

    `runs` is a result or its folder. For Visium it is several slides, each of which is one sample.
    """
    chosen = resolve(settings.Associating, options | {"runs": runs, "annotation": annotation})
    with analysing("analyze associate", chosen) as work:
        cohorts = cohorts_of(work)
        if len(cohorts) > 1:
            raise InputError(f"This takes one cohort, and there are {some(cohorts)}. Name one.")
        (cohort,) = cohorts.values()
        columns = tested_columns(cohort.annotation, chosen.columns)
        table = association.associate(cohort.features, columns)
        if table.empty or (chosen.columns and table["Annotation"].nunique() < columns.shape[1]):
            lost = columns.columns.difference(table["Annotation"])
            raise InputError(
                f"{cohort.annotation.name}: cannot test {some(lost) if len(lost) else 'a column'}."
                f" That needs two groups of {association.MIN_GROUP} samples, or numbers for"
                f" {association.MIN_PAIRS}."
            )
        found = Associations(
            table,
            cohort.features.rename_axis("ID"),
            columns[table["Annotation"].unique()].rename_axis("ID"),
            provenance=work.run.record,
        )
        work.publish(found)
        return found
