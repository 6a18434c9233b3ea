"""Which programs of one dataset correspond to which of another."""

import numpy as np
import pandas as pd
from scipy.special import stdtr

from ecotyper_dask.io.names import match

MIN_SHARED_GENES = 10
COLUMNS = ["First", "Second", "Genes", "Correlation", "P"]


def compare(first: pd.DataFrame, second: pd.DataFrame, *, signed: bool) -> pd.DataFrame:
    """Every pair of columns (genes × programs), correlated over the genes that both have."""
    at = match(first.index, second.index)
    a, b = first[at >= 0].dropna(axis=1), second.iloc[at[at >= 0]].dropna(axis=1)
    a, b = (own.loc[:, own.std() > 0] for own in (a, b))
    if len(a) < MIN_SHARED_GENES or a.empty or b.empty:
        return pd.DataFrame(columns=COLUMNS)
    r = np.corrcoef(a.T, b.T)[: a.shape[1], a.shape[1] :]
    strength = r if signed else np.abs(r)
    t = strength * np.sqrt((len(a) - 2) / np.maximum(1 - r**2, 1e-300))
    table = pd.MultiIndex.from_product([a.columns, b.columns], names=COLUMNS[:2]).to_frame(False)
    return table.assign(
        Genes=len(a),
        Correlation=r.ravel(),
        P=(1 if signed else 2) * stdtr(len(a) - 2, -t).ravel(),
    )


def best_hits(pairs: pd.DataFrame, *, signed: bool) -> pd.Series:
    """Whether each of a pair is the other's best: by |r|, or if `signed` by r."""
    strength = pairs["Correlation"] if signed else pairs["Correlation"].abs()
    first, second = (strength.groupby(pairs[own]).transform("max") for own in COLUMNS[:2])
    return (strength == first) & (strength == second) & (strength > 0)
