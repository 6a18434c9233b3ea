"""Rank tests of features against annotations, over samples."""

import numpy as np
import pandas as pd
from scipy import stats

from ecotyper_dask.statistics import benjamini_hochberg

#: The fewest samples in a group, and in a correlation.
MIN_GROUP = 3
MIN_PAIRS = 8
COLUMNS = ["Feature", "Annotation", "Test", "Samples", "Highest", "Effect", "P"]


def _test(
    values: pd.Series, against: pd.Series
) -> tuple[str, int, str | None, float, float] | None:
    known = values.notna() & against.notna()
    values, against = values[known], against[known]
    numeric = pd.api.types.is_float_dtype(against)
    if not numeric:
        large = against.map(against.value_counts()) >= MIN_GROUP
        values, against = values[large], against[large]
    if values.nunique() < 2 or against.nunique() < 2 or (numeric and len(values) < MIN_PAIRS):
        return None
    if numeric:
        rho, p = stats.spearmanr(values, against)
        return "Spearman", len(values), None, rho, p
    highest = values.rank().groupby(against).mean().idxmax()
    top, rest = values[against == highest], values[against != highest]
    u, p = stats.mannwhitneyu(top, rest)
    effect = 2 * u / len(top) / len(rest) - 1
    if against.nunique() == 2:
        return "Mann-Whitney", len(values), highest, effect, p
    p = stats.kruskal(*(own for _, own in values.groupby(against))).pvalue
    return "Kruskal-Wallis", len(values), highest, effect, p


def associate(features: pd.DataFrame, annotation: pd.DataFrame) -> pd.DataFrame:
    """Every feature against every column, which holds floats or else the names of groups.

    `Effect` is Spearman's ρ, or the rank-biserial correlation of the `Highest` group against the
    rest. `Q` controls the false discovery rate over the whole table.
    """
    rows = [
        (feature, column, *found)
        for column, against in annotation.reindex(features.index).items()
        for feature, values in features.items()
        if (found := _test(values, against))
    ]
    table = pd.DataFrame(rows, columns=COLUMNS)
    table["Q"] = benjamini_hochberg(table["P"].to_numpy(np.float64))
    return table.sort_values("P", kind="stable", ignore_index=True)
