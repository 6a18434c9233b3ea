"""States and ecotypes against survival."""

import logging
from typing import Any

import pandas as pd

from ecotyper_dask import settings
from ecotyper_dask.analysis import survival
from ecotyper_dask.analysis.survival import Outcomes
from ecotyper_dask.errors import InputError, some
from ecotyper_dask.io import clinical
from ecotyper_dask.io.annotation import Annotation, has_role
from ecotyper_dask.io.config import resolve
from ecotyper_dask.io.names import plain_spelling
from ecotyper_dask.options import takes
from ecotyper_dask.results import Survival
from ecotyper_dask.statistics import benjamini_hochberg
from ecotyper_dask.workflows.analyze.cohorts import analysing, cohorts_of

log = logging.getLogger(__name__)

_CURVE_COLUMNS = ["Cohort", "Labels", "Group", "Time", "Survival", "AtRisk", "Censored"]


def _endpoint(table: Annotation, options: settings.SurvivalAnalysis) -> tuple[list[str], str]:
    """The columns of times and of events. Only those of overall survival are found by name."""
    times = [table.column(own, "--time") for own in options.time] or [table.require("time", None)]
    event = table.require("event", options.event)
    if options.time and options.event:
        return times, event
    # A plain `time` belongs with a plain `status`, if there is one, and not with `vital_status`.
    plain = [
        [own for own in table.table if plain_spelling(own) in names]
        for names in (("time",), ("event", "statu"))
    ]
    mixed = all(plain) and (times[0] in plain[0]) != (event in plain[1])
    if mixed or not (has_role(times[0], "time") and has_role(event, "event")):
        raise InputError(
            f"{times[0]!r} and {event!r} may be of different endpoints. Give both --time and"
            " --event."
        )
    return times, event


def _times(table: Annotation, columns: list[str], event: pd.Series) -> pd.Series:
    time = (
        pd.concat([clinical.numbers(table, own) for own in columns], axis=1)
        .bfill(axis=1)
        .iloc[:, 0]
    )
    if (time < 0).any():
        raise InputError(
            f"{table.name}: {some(time.index[time < 0])} have negative times. Mend them."
        )
    # With the days to death alone, the living would be left out, and with follow-up alone the dead.
    if (lacking := time.isna().groupby(event).mean()).max() - lacking.min() > 0.5:
        raise InputError(
            f"{table.name}: most of the samples {'with' if lacking.idxmax() else 'without'} an"
            f" event have no {some(columns)}. Name the columns of both, as in --time"
            " days_to_death,days_to_last_followup."
        )
    return time


def _outcomes(
    table: Annotation, times: list[str], events: str, options: settings.SurvivalAnalysis
) -> Outcomes:
    event = clinical.events(table, events, options.event_value)
    time, ids = _times(table, times, event), table.table.index
    covariates = pd.DataFrame(
        {
            own: clinical.typed(table, table.column(own, "--covariates"))
            for own in options.covariates
        },
        ids,
    )
    strata = pd.DataFrame(
        {own: clinical.groups(table, table.column(own, "--strata")) for own in options.strata}, ids
    )
    known = pd.concat([time, event, covariates, strata], axis=1).notna().all(axis=1)
    if not known.all():
        log.warning(
            "Left out %s samples with a missing value: %s", (~known).sum(), some(ids[~known])
        )
    for name, own in covariates.items():
        log.info(
            "%s counts as %s", name, "a number" if own.dtype == float else f"{own.nunique()} groups"
        )
    design = covariates[known]
    design = pd.get_dummies(design, drop_first=True, dtype=float) if design.size else design
    if (count := int(event[known].sum())) < (
        least := max(survival.MIN_EVENTS, 2 * design.shape[1])
    ):
        raise InputError(
            f"{table.name}: has {count} events among the samples with no missing value, and {least}"
            " are needed. Check --event and --covariates."
        )
    codes = strata[known].assign(All=0).groupby([*strata, "All"]).ngroup()
    return Outcomes(time[known], event[known], design, codes)


@takes(settings.SurvivalAnalysis)
def analyze_survival(runs: Any = None, annotation: Any = None, **options: Any) -> Survival:
    """Cox models on each state's and ecotype's abundance, and log-rank tests on the labels.

    `runs` is a result or its folder, or a list with one for each cohort. `annotation` has the
    samples' outcomes, unless the runs' own annotations do.
    """
    chosen = resolve(settings.SurvivalAnalysis, options | {"runs": runs, "annotation": annotation})
    with analysing("analyze survival", chosen) as work:
        cohorts, models, tests, curves = cohorts_of(work), [], [], []
        columns = {name: _endpoint(own.annotation, chosen) for name, own in cohorts.items()}
        work.run.record["endpoints"] = sorted(
            {", ".join([*own[0], own[1]]) for own in columns.values()}
        )
        every = {
            name: _outcomes(own.annotation, *columns[name], chosen) for name, own in cohorts.items()
        }
        for name, outcomes in every.items():
            rows = [
                {"Cohort": name, "Feature": feature, **survival.cox(values, outcomes)}
                for feature, values in cohorts[name].features.items()
            ]
            models.append(survival.with_p_values(pd.DataFrame(rows)))
            for title, column in cohorts[name].labels.items():
                labels, key = (
                    survival.groups_of(column, outcomes),
                    {"Cohort": name, "Labels": title},
                )
                tests.append(key | survival.log_rank(labels, outcomes))
                for group, samples in labels.groupby(labels).groups.items():
                    curve = survival.kaplan_meier(*outcomes.of(samples)[:2])
                    curves.append(curve.assign(**key, Group=group))
        cox = pd.concat(models, ignore_index=True)
        log_rank = pd.DataFrame(tests, columns=None if tests else ["Cohort", "Labels", "P"])
        log_rank["Q"] = benjamini_hochberg(log_rank["P"].to_numpy(float))
        found = Survival(
            cox,
            log_rank,
            pd.concat(curves or [pd.DataFrame()], ignore_index=True).reindex(
                columns=_CURVE_COLUMNS
            ),
            survival.combine_cohorts(cox) if len(cohorts) > 1 else None,
            provenance=work.run.record,
        )
        work.publish(found)
        return found
