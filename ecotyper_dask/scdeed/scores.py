"""A cell's score compares its neighbours before and after the embedding.

Of the nearer half of the cells, a holds the embedded distances to those nearest before, in that
order, and b the smallest embedded distances. The score is the Pearson correlation of a and b.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from ecotyper_dask.compiled import kernel, reordering_kernel
from ecotyper_dask.statistics import Doubles

#: A cell's number takes the place of a distance's last bits, so that one plain sort orders the
#: cells by distance, and ties by number.
_BITS = 18
MAX_CELLS = 2**_BITS
_BLOCK_VALUES = 250_000
STATUSES = ["dubious", "intermediate", "trustworthy"]


@kernel
def _number(keys: NDArray[np.int64], first: int) -> None:
    for row in range(len(keys)):
        for cell in range(keys.shape[1]):
            keys[row, cell] = keys[row, cell] >> _BITS << _BITS | cell
        keys[row, first + row] = -1  # Before any cell in the same place.


@reordering_kernel
def _correlate(keys: NDArray[np.int64], distances: Doubles, ordered: Doubles, out: Doubles) -> None:
    m = keys.shape[1] // 2
    for row in range(len(keys)):
        sum_a = sum_b = aa = bb = ab = 0.0
        for i in range(1, m + 1):
            a, b = distances[row, np.uintp(keys[row, i] & (MAX_CELLS - 1))], ordered[row, i]
            sum_a, sum_b, aa, bb, ab = sum_a + a, sum_b + b, aa + a * a, bb + b * b, ab + a * b
        spread = (m * aa - sum_a**2) * (m * bb - sum_b**2)
        out[row] = (m * ab - sum_a * sum_b) / np.sqrt(spread) if spread > 0 else 0


def scores(space: Doubles, embeddings: list[Doubles], start: int, stop: int) -> Doubles:
    """Embeddings × the cells from `start` to `stop`, a few rows of distances at a time."""
    found, step = np.empty((len(embeddings), stop - start)), max(_BLOCK_VALUES // len(space), 1)
    for first in range(start, stop, step):
        rows = slice(first, min(first + step, stop))
        keys = cdist(space[rows], space, "sqeuclidean").view(np.int64)
        _number(keys, first)
        keys.sort()
        for own, embedding in zip(found, embeddings, strict=True):
            distances = cdist(embedding[rows], embedding)
            _correlate(keys, distances, np.sort(distances), own[first - start : rows.stop - start])
    return found


def statuses(real: Doubles, null: Doubles) -> NDArray[np.intp]:
    """Positions in `STATUSES`: below the null's 5% quantile, between, or above its 95% one."""
    low, high = np.quantile(null, [0.05, 0.95])
    return np.asarray(1 - (real < low) + (real > high))
