"""Which programs of one dataset correspond to which of another."""

import numpy as np
import pandas as pd
from scipy.special import stdtr

from ecotyper_dask.io.names import match

MIN_SHARED_GENES = 10
COLUMNS = ["First", "Second", "Genes", "Correlation", "P", "BestHit"]


def compare(first: pd.DataFrame, second: pd.DataFrame, *, signed: bool) -> pd.DataFrame:
    """Every pair of columns (genes × programs), correlated over the genes that both have.

    A `BestHit` is a pair of which each is the other's best: by |r|, or if `signed` by r.
    """
    at = match(first.index, second.index)
    a, b = first[at >= 0].dropna(axis=1), second.iloc[at[at >= 0]].dropna(axis=1)
    a, b = (own.loc[:, own.std() > 0] for own in (a, b))
    if len(a) < MIN_SHARED_GENES or a.empty or b.empty:
        return pd.DataFrame(columns=COLUMNS).astype(
            {"Correlation": float, "P": float, "BestHit": bool}
        )
    r = np.corrcoef(a.T, b.T)[: a.shape[1], a.shape[1] :]
    strength = r if signed else np.abs(r)
    best = (strength == strength.max(axis=0)) & (strength == strength.max(axis=1, keepdims=True))
    t = strength * np.sqrt((len(a) - 2) / np.maximum(1 - r**2, 1e-300))
    table = pd.MultiIndex.from_product([a.columns, b.columns], names=COLUMNS[:2]).to_frame(False)
    return table.assign(
        Genes=len(a),
        Correlation=r.ravel(),
        P=(1 if signed else 2) * stdtr(len(a) - 2, -t).ravel(),
        BestHit=(best & (strength > 0)).ravel(),
    )
