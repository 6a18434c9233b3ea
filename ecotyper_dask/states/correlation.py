"""Pearson correlations between cells, one block of rows at a time."""

import numpy as np

from ecotyper_dask.states.standardise import Floats

#: Fixed, so that rounding cannot depend on how the work is shared out.
BLOCK = 512


def _unit_rows(z: Floats) -> np.ndarray:
    centred = z.astype(np.float64)
    centred -= centred.mean(axis=1, keepdims=True)
    centred /= np.maximum(np.sqrt(np.einsum("ij,ij->i", centred, centred)), 1e-30)[:, None]
    return centred


def correlation_rows(z: Floats, start: int) -> Floats:
    """The correlations of the `BLOCK` cells from `start` with every cell."""
    own = _unit_rows(z[start : start + BLOCK])
    tiles = [own @ _unit_rows(z[at : at + BLOCK]).T for at in range(0, len(z), BLOCK)]
    return np.concatenate(tiles, axis=1, dtype=np.float32)
