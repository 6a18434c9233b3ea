"""Cell type fractions in mixtures, as in CIBERSORT (Newman et al. 2015)."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ecotyper_dask.deconvolution import svr
from ecotyper_dask.least_squares import Doubles, nonnegative_fit

Method = Literal["svr", "nnls"]
NU = (0.25, 0.5, 0.75)
FIT_COLUMNS = ["P-value", "Correlation", "RMSE"]
#: What CIBERSORT writes for a p-value when it has made no permutations.
UNTESTED = 9999.0


def estimate(signature: Doubles, mixtures: NDArray[np.floating], method: Method) -> Doubles:
    """For each mixture (columns × genes): its fractions, then the fit's correlation and RMSE.

    The signature (genes × types) is standardised as a whole, and each mixture on its own. Of the
    three regressions, that with the least RMSE counts. A mixture that is constant, or in which no
    type has a positive weight, has missing values.
    """
    s = (signature - signature.mean()) / signature.std(ddof=1)
    x = np.asarray(mixtures, np.float64)
    found = np.full((len(x), s.shape[1] + 2), np.nan)
    varied = np.flatnonzero(x.max(axis=1) > x.min(axis=1))
    y = x[varied] - x[varied].mean(axis=1, keepdims=True)
    y /= y.std(axis=1, ddof=1, keepdims=True)
    if method == "svr":
        rows = np.ascontiguousarray(s.T)
        fits = [np.array([svr.fit(rows, own, nu) for own in y]) for nu in NU]
    else:
        fits = [nonnegative_fit(s - s.mean(axis=0), y)]
    least = np.full(len(y), np.inf)
    for weights in fits:
        weights = np.maximum(weights.reshape(len(y), s.shape[1]), 0)
        with np.errstate(invalid="ignore", divide="ignore"):
            shares = weights / weights.sum(axis=1, keepdims=True)
            fitted = shares @ s.T
            error = np.sqrt(((fitted - y) ** 2).mean(axis=1))
            r = (fitted * y).sum(axis=1) / (len(s) - 1) / fitted.std(axis=1, ddof=1)
        better = error < least
        least[better] = error[better]
        found[varied[better]] = np.column_stack([shares, r, error])[better]
    return found


def p_values(observed: Doubles, null: Doubles) -> Doubles:
    """One minus the rank of the null correlation nearest to each observed one, as a share."""
    if not len(null):
        return np.full(len(observed), UNTESTED)
    null = np.sort(np.nan_to_num(null))
    rank = 1 + np.searchsorted((null[1:] + null[:-1]) / 2, observed)
    return np.where(np.isnan(observed), np.nan, 1 - rank / len(null))
