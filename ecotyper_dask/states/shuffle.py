"""Null matrices, in which genes keep their values and lose their relations."""

import numpy as np
from numpy.typing import NDArray

from ecotyper_dask.compiled import kernel
from ecotyper_dask.states.standardise import Floats


@kernel
def shuffle_rows(x: Floats, bounds: NDArray[np.intp], seed: np.uint64) -> None:
    """Shuffle each row on its own, between each two bounds."""
    state = seed
    for row in x:
        for group in range(len(bounds) - 1):
            start = bounds[group]
            for n in range(bounds[group + 1] - start, 1, -1):
                # The high half of Knuth's 64-bit congruential generator, scaled to [0, n).
                state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                pick = np.uintp(start) + ((state >> np.uint64(32)) * np.uint64(n) >> np.uint64(32))
                last = np.uintp(start + n - 1)
                row[pick], row[last] = row[last], row[pick]
