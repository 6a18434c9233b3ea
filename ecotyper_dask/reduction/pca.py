"""Principal components, by dask-ml."""

from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask_ml.decomposition import PCA
from numpy.typing import NDArray

from ecotyper_dask.statistics import Doubles

#: The most arithmetic for which the exact solver is used.
_EXACT = 2e10


class Axes(NamedTuple):
    mean: Doubles
    directions: Doubles  #: variables × components

    def scores(self, x: NDArray[np.floating]) -> Doubles:
        return np.asarray(x @ self.directions - self.mean @ self.directions)


def principal_axes(x: Any, count: int, scheduler: Any = "synchronous") -> Axes:
    """Of observations × variables: a NumPy array, or a Dask array in chunks of rows."""
    x = (x if isinstance(x, da.Array) else da.from_array(x, -1, name=False)).astype(np.float64)
    count = min(count, *x.shape)
    if x.size * min(x.shape) <= _EXACT or min(x.shape) <= 2 * count + 50:
        model, x = (
            PCA(count, svd_solver="full"),
            x.rechunk(-1) if x.shape[0] < 2 * x.shape[1] else x,
        )
    else:
        # The randomised solver's last components are poor, so it is asked for many more.
        model = PCA(2 * count + 40, svd_solver="randomized", iterated_power=4, random_state=0)
    with dask.config.set(scheduler=scheduler):
        model.fit(x)
        mean = np.asarray(model.mean_)
    directions = model.components_[:count].T
    # A direction's sign is arbitrary, so its largest entry is made positive.
    return Axes(
        mean, directions * np.sign(directions[np.abs(directions).argmax(axis=0), range(count)])
    )
