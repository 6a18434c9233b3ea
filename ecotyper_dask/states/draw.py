"""Which cells stand for their type."""

import zlib

import numpy as np
from numpy.typing import NDArray

#: The fewest cells in which to look for a type's states.
MIN_CELLS = 50
HEATMAP_COLUMNS = 600


def generator(seed: int, *purpose: str) -> np.random.Generator:
    """Random numbers for one purpose, unaffected by what else the run draws."""
    return np.random.default_rng([seed, *(zlib.crc32(word.encode()) for word in purpose)])


def spread_draw(
    strata: NDArray[np.integer], size: int, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Up to `size` positions, in order, spread as evenly over the strata as their sizes allow."""
    shuffled = rng.permutation(len(strata))
    order = np.argsort(strata[shuffled], kind="stable")
    ordered = strata[shuffled][order]
    turn = np.empty(len(strata), int)
    turn[order] = np.arange(len(strata)) - np.searchsorted(ordered, ordered)
    return np.sort(shuffled[np.argsort(turn, kind="stable")[:size]])


def random_draw(n: int, size: int, seed: int, *purpose: str) -> NDArray[np.intp]:
    """Up to `size` of `n` positions, in order."""
    return np.sort(generator(seed, *purpose).permutation(n)[:size])
