"""Whether new data holds a state's markers together more than shuffled data does."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ecotyper_dask.nmf.projection import Loss, project
from ecotyper_dask.states.markers import fold_changes, top_states
from ecotyper_dask.states.shuffle import shuffle_rows
from ecotyper_dask.states.standardise import Floats

SHUFFLES = 30


def marker_contrast(
    basis: NDArray[np.floating], z: Floats, marker_of: NDArray[np.intp], loss: Loss
) -> NDArray[np.float64]:
    """For each initial state, its markers' mean fold change in the columns that it labels.

    `marker_of` has each gene's state. A state with no column or under two markers has none.
    """
    rank = basis.shape[1]
    changes = fold_changes(z, top_states(project(basis, z, loss)), rank)
    own = (changes[marker_of == state, state] for state in range(rank))
    return np.array([markers.mean() if len(markers) > 1 else np.nan for markers in own])


def shuffled(z: Floats, rng: np.random.Generator) -> Floats:
    by_gene = z.T.copy()
    shuffle_rows(by_gene, np.array([0, len(z)]), rng.integers(2**63, dtype=np.uint64))
    return np.ascontiguousarray(by_gene.T)


def z_scores(observed: NDArray[np.float64], null: NDArray[np.float64]) -> pd.DataFrame:
    """From each state's contrast, and those of the shuffles (shuffles × states)."""
    mean, sd = pd.DataFrame(null).mean(), pd.DataFrame(null).std()
    z = (observed - mean) / sd.where(sd > 0)
    return pd.DataFrame({"Z": z, "RefMean": observed, "BootstrapMean": mean, "BootstrapSD": sd})
