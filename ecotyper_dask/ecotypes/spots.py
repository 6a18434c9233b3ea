"""States and ecotypes in spots, weighted by how much of each cell type a spot holds."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray


def _capped(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Divided by their 99th percentile, and capped at 1."""
    top = np.percentile(values, 99) if values.size else 0
    return np.minimum(values / top, 1) if top > 0 else (values > 0).astype(float)


def spot_states(
    labels: NDArray[np.intp], n_states: int, fraction: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Spots × kept states: the cell type's fraction for a spot's own state, and 0 for the rest."""
    return _capped((labels[:, None] == np.arange(n_states)) * fraction[:, None])


def spot_ecotypes(states: pd.DataFrame, members: pd.Series) -> pd.DataFrame:
    """Spots × ecotypes, from spots × `<cell type>_<state>`. A missing state counts as 0."""
    means = pd.DataFrame(index=states.index)
    for ecotype, own in members.groupby(members, sort=False):
        means[ecotype] = states.reindex(
            columns=[f"{name}_{state}" for name, state in own.index], fill_value=0
        ).mean(axis=1)
    return pd.DataFrame(_capped(means.to_numpy(float)), means.index, means.columns)


def background(fraction: NDArray[np.float64]) -> NDArray[np.float64]:
    """The background cell type's fraction, stretched between its 1st and 99th percentiles."""
    if np.isnan(fraction).any():
        return fraction
    return _capped(np.maximum(fraction - np.percentile(fraction, 1), 0))
