"""Fold changes, and the markers that they give each state."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ecotyper_dask.states.standardise import Floats

TOP_MARKERS = 1000


def initial_states(rank: int) -> list[str]:
    return [f"IS{i + 1:02d}" for i in range(rank)]


def top_states(abundances: Floats) -> NDArray[np.intp]:
    """Each column's most abundant state, or −1 where it has none."""
    return np.where(abundances.any(axis=1), abundances.argmax(axis=1), -1)


def state_sums(z: Floats, labels: NDArray[np.integer], rank: int) -> NDArray[np.float64]:
    """Each gene's sum (genes × states) over the columns of each state."""
    return np.stack([z[labels == i].sum(axis=0, dtype=np.float64) for i in range(rank)], axis=1)


def fold_changes(z: Floats, labels: NDArray[np.integer], rank: int) -> NDArray[np.float64]:
    """A gene's mean in a state minus its mean elsewhere; missing if either has no column."""
    sums, counts = state_sums(z, labels, rank), np.bincount(labels[labels >= 0], minlength=rank)
    with np.errstate(divide="ignore", invalid="ignore"):
        rest = (sums.sum(axis=1, keepdims=True) - sums) / (counts.sum() - counts)
        return np.asarray(sums / counts - rest)


def top_markers(changes: NDArray[np.float64], n: int = TOP_MARKERS) -> NDArray[np.intp]:
    """The genes that are each state's best markers, then its second best, and so on up to `n`."""
    known = np.nan_to_num(changes, nan=-np.inf)
    genes = pd.DataFrame({"State": known.argmax(axis=1), "MaxFC": known.max(axis=1)})
    genes = genes[genes["MaxFC"] > 0].sort_values("MaxFC", ascending=False, kind="stable")
    places = genes["MaxFC"].round(9).groupby(genes["State"]).rank(ascending=False)
    return np.asarray(places.sort_values(kind="stable").index[:n])
