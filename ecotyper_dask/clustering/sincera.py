"""SINCERA (Guo et al. 2015): average linkage on the correlation of standardised cells."""

import numpy as np
from numpy.typing import NDArray

from ecotyper_dask.clustering.sc3 import unit_rows
from ecotyper_dask.states.standardise import Floats
from ecotyper_dask.trees import cut, tree_of


def sincera(x: Floats, k: int | None) -> NDArray[np.intp]:
    """With no k, the most clusters before one of them is a single cell."""
    z = unit_rows(unit_rows(x.T).T)
    tree = tree_of((1 - z @ z.T) / 2, "average")
    last_alone = np.flatnonzero((tree[:, :2] < len(x)).any(axis=1))[-1]
    return cut(tree, k or len(tree) - int(last_alone))
