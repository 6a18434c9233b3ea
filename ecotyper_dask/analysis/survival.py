"""Cox models, log-rank tests and Kaplan–Meier curves, on statsmodels."""

import warnings
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight

from ecotyper_dask.statistics import benjamini_hochberg

MIN_EVENTS = 5
#: The fewest samples with a label for it to be a group, and that differ from the commonest value.
MIN_GROUP = 5


class Outcomes(NamedTuple):
    """By sample, with nothing missing."""

    time: pd.Series
    event: pd.Series
    covariates: pd.DataFrame  #: numbers
    strata: pd.Series  #: codes

    def of(self, samples: pd.Index) -> "Outcomes":
        return Outcomes(*(own.loc[samples] for own in self))


def _independent(design: pd.DataFrame, strata: pd.Series) -> pd.DataFrame:
    """Standardised, and without the columns that the strata and the earlier ones determine."""
    x = design - design.groupby(strata).transform("mean")
    x /= design.std().replace(0, 1)
    kept: list[int] = []
    for i in range(x.shape[1]):
        if np.linalg.matrix_rank(x.iloc[:, [*kept, i]], tol=1e-7) > len(kept):
            kept.append(i)
    return x.iloc[:, kept]


def cox(values: pd.Series, outcomes: Outcomes) -> dict[str, float]:
    """The hazard ratio for one standard deviation of `values`, with Efron's ties and Wald's test.

    It is missing with too few events or differing samples, or where the likelihood has no maximum.
    """
    values = values.reindex(outcomes.time.index).dropna()
    time, event, covariates, strata = outcomes.of(values.index)
    effect = error = np.nan
    # The values come last, so that it is they that go if the covariates determine them.
    design = pd.DataFrame(np.column_stack([covariates, values]), values.index)
    varied = len(values) - values.value_counts().max() >= MIN_GROUP
    if (
        varied
        and event.sum() >= MIN_EVENTS
        and covariates.shape[1] in (x := _independent(design, strata))
    ):
        model = PHReg(
            time.to_numpy(), x.to_numpy(), event.to_numpy(), strata=strata.to_numpy(), ties="efron"
        )
        with warnings.catch_warnings(), np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            warnings.simplefilter("ignore")
            fit = model.fit(method="newton")
            if not np.abs(model.score(fit.params)).max() < 1e-4:  # Newton's steps overshot.
                fit = model.fit(method="bfgs", gtol=1e-7, maxiter=500)
            if fit.bse[-1] < 100 and np.abs(model.score(fit.params)).max() < 1e-3:
                effect, error = fit.params[-1], fit.bse[-1]
    return {
        "Samples": len(values),
        "Events": int(event.sum()),
        "HazardRatio": np.exp(effect),
        "Lower95": np.exp(effect - 1.959964 * error),
        "Upper95": np.exp(effect + 1.959964 * error),
        "Z": effect / error,
    }


def with_p_values(table: pd.DataFrame) -> pd.DataFrame:
    """From the column `Z`, and with the strongest first."""
    p = 2 * ndtr(-table["Z"].abs().to_numpy(float))
    return table.assign(P=p, Q=benjamini_hochberg(p)).sort_values("P", kind="stable")


def combine_cohorts(table: pd.DataFrame) -> pd.DataFrame:
    """Lipták's weighted z-score, in which a cohort weighs as the root of its events."""
    known = table.dropna(subset="Z")
    sums = (
        known.assign(Cohorts=1, Z=known["Z"] * np.sqrt(known["Events"]))
        .groupby("Feature", sort=False)[["Cohorts", "Samples", "Events", "Z"]]
        .sum()
    )
    return with_p_values(sums.assign(Z=sums["Z"] / np.sqrt(sums["Events"]))).reset_index()


def groups_of(labels: pd.Series, outcomes: Outcomes) -> pd.Series:
    labels = labels.reindex(outcomes.time.index).dropna().astype(str)
    return labels[labels.map(labels.value_counts()) >= MIN_GROUP]


def log_rank(labels: pd.Series, outcomes: Outcomes) -> dict[str, float]:
    """Whether survival differs among the groups, within the strata."""
    time, event, _, strata = outcomes.of(labels.index)
    members = pd.get_dummies(labels).to_numpy(float)
    excess, covariance = np.zeros(members.shape[1]), np.zeros((members.shape[1],) * 2)
    for rows in (np.flatnonzero(strata == own) for own in strata.unique()):
        times, at = np.unique(time.iloc[rows], return_inverse=True)
        leaving, dying = np.zeros((2, len(times), members.shape[1]))
        np.add.at(leaving, at, members[rows])
        np.add.at(dying, at, members[rows] * event.to_numpy()[rows, None])
        risk = leaving[::-1].cumsum(axis=0)[::-1]
        n, deaths = risk.sum(axis=1, keepdims=True), dying.sum(axis=1, keepdims=True)
        weighted = deaths * (n - deaths) / np.maximum(n - 1, 1) * risk / n
        excess += (dying - deaths * risk / n).sum(axis=0)
        covariance += np.diag(weighted.sum(axis=0)) - weighted.T @ (risk / n)
    # statsmodels' test fails where some groups never share a stratum, and so cannot be compared.
    values, vectors = np.linalg.eigh(covariance)
    free = values > 1e-9
    testable = free.any() and event.sum() >= MIN_EVENTS
    statistic = ((excess @ vectors)[free] ** 2 / values[free]).sum() if testable else np.nan
    return {
        "Groups": labels.nunique(),
        "Samples": len(labels),
        "Events": int(event.sum()),
        "ChiSquared": statistic,
        "P": chdtrc(free.sum(), statistic),
    }


def kaplan_meier(time: pd.Series, event: pd.Series) -> pd.DataFrame:
    """The curve at 0 and at each time of an event or a censoring."""
    times, curve = np.unique([0, *time]), np.ones(len(np.unique([0, *time])))
    if event.any():
        with np.errstate(all="ignore"):
            fit = SurvfuncRight(time.to_numpy(), event.to_numpy())
        curve = np.append(1, fit.surv_prob)[np.searchsorted(fit.surv_times, times, "right")]
    return pd.DataFrame(
        {
            "Time": times,
            "Survival": curve,
            "AtRisk": len(time) - np.searchsorted(np.sort(time), times),
            "Censored": time[event == 0].value_counts().reindex(times, fill_value=0).to_numpy(),
        }
    )
