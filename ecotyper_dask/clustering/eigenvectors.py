"""The leading eigenvectors of a symmetric matrix, by block Lanczos.

SciPy's `eigh` holds the GIL, so that only one core would work, and NumPy's finds all the vectors.
"""

import numpy as np

from ecotyper_dask.states.standardise import Floats

_BLOCK = 16


def leading(matrix: Floats, count: int) -> Floats:
    """Those of the highest eigenvalues, as columns."""
    n, size, done = len(matrix), 3 * count + 6 * _BLOCK, 0
    basis, images = np.empty((2, n // 2, n), np.float32)
    block = np.random.default_rng(0).standard_normal((_BLOCK, n), np.float32)
    while size + _BLOCK < n // 2:
        while done < size:
            for _ in range(2):  # The second round mends the first one's rounding.
                block = block - block @ basis[:done].T @ basis[:done]
                block = np.linalg.qr(block.T)[0].T
            basis[done : done + _BLOCK] = block
            images[done : done + _BLOCK] = block = block @ matrix
            done += _BLOCK
        values, mixes = np.linalg.eigh(basis[:done] @ images[:done].T)
        values, mixes = values[: -count - 1 : -1], mixes[:, : -count - 1 : -1].T.copy()
        vectors = mixes @ basis[:done]
        errors = np.linalg.norm(mixes @ images[:done] - values[:, None] * vectors, axis=1)
        if (errors < 1e-3 * np.abs(values) + 1e-6 * values[0]).all():
            return np.asarray(vectors.T)
        size = done + count
    return np.asarray(np.linalg.eigh(matrix)[1][:, : -count - 1 : -1], np.float32)
