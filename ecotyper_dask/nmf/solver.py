"""Many NMF restarts at once, under the generalised Kullback-Leibler divergence.

Each restart has a vector lane. Lower ranks share a batch with higher ones by zero padding, and a
lane that finishes takes the next restart. A fit depends only on the matrix, its rank, its restart
number and the seed.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ecotyper_dask.nmf.lanes import LANES
from ecotyper_dask.nmf.passes import GROUP, Floats, iterate

#: Iterations between looks at the divergence.
WINDOW = 10
MAX_ITERATIONS = 1000
#: A restart ends with the first window that changes its divergence by less than this share.
TOLERANCE = 1e-4
#: No entry falls below this share of its factor's mean, which keeps denormal numbers out.
_FLOOR = 1e-8
#: Relaxation and momentum at each iteration: plain steps first, while the factors are still noise.
_PACES = np.stack(
    [
        np.interp(np.arange(MAX_ITERATIONS), [2, 7], [0, 1]),
        np.interp(np.arange(MAX_ITERATIONS), [2, 7, 30, 80], [0, 0.65, 0.75, 0.88]),
    ],
    axis=1,
    dtype=np.float32,
)


class Restart(NamedTuple):
    rank: int
    number: int


@dataclass(frozen=True)
class Fit:
    """V ≈ basis @ loadings, scaled so that each state has the same sum in both."""

    restart: Restart
    basis: Floats  #: positive rows, then negative rows × states
    loadings: Floats  #: states × columns
    divergence: float
    iterations: int

    @property
    def labels(self) -> NDArray[np.uint8]:
        return self.loadings.argmax(axis=0).astype(np.uint8)


@dataclass(frozen=True)
class Packed:
    """A signed matrix in the solver's layout, as blocks of rows."""

    #: A tuple of one block, or anything that reads the blocks afresh each time it is iterated.
    blocks: Iterable[Floats]
    shape: tuple[int, int]
    total: float  #: Σ |Z|

    @classmethod
    def of(cls, z: ArrayLike) -> "Packed":
        z = np.asarray(z, np.float32)
        return cls((pack_rows(z),), z.shape, float(np.abs(z).sum(dtype=np.float64)))


def pack_rows(z: Floats) -> Floats:
    """Put each `GROUP` rows side by side, filling the last group with zeros."""
    packed = np.zeros((-(-len(z) // GROUP), z.shape[1], GROUP), np.float32)
    for offset in range(GROUP):
        rows = z[offset::GROUP]
        packed[: len(rows), :, offset] = rows
    return packed


def random_start(shape: tuple[int, int], restart: Restart, seed: int) -> tuple[Floats, Floats]:
    """Uniform W (rows × sign × states) and Hᵀ. Their scale is forgotten after one update."""
    rng = np.random.default_rng([seed, *restart])
    w = 1 - rng.random((shape[0], 2, restart.rank), np.float32)
    return w, 1 - rng.random((shape[1], restart.rank), np.float32)


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape))
    buffer = np.zeros(size + 16, np.float32)
    start = -buffer.ctypes.data % 64 // 4
    return buffer[start : start + size].reshape(shape)


class _Batch:
    """The restarts now in the lanes. W's rows and H's columns share each array, W's first."""

    def __init__(self, matrix: Packed, rank: int) -> None:
        self.matrix = matrix
        self.split = 2 * GROUP * -(-matrix.shape[0] // GROUP)
        length = self.split + matrix.shape[1]
        self.factors = aligned_zeros(length, rank, 2, LANES)
        self.last = aligned_zeros(length, rank, LANES)
        self.best = np.zeros_like(self.factors)
        self.floors = np.zeros((2, rank, LANES), np.float32)
        self.restarts: dict[int, Restart] = {}
        self.divergence = np.zeros(LANES)
        self.age = np.zeros(LANES, int)
        self.boldness = np.zeros(LANES, np.float32)

    def admit(self, lane: int, restart: Restart, seed: int) -> None:
        (rows, columns), rank = self.matrix.shape, restart.rank
        w, h = random_start(self.matrix.shape, restart, seed)
        self.factors[: 2 * rows, :rank, 0, lane] = w.reshape(-1, rank)
        self.factors[self.split :, :rank, 0, lane] = h
        self.factors[:, :rank, 1, lane] = 1  # Makes the first update a mere rescaling.
        self.last[..., lane] = self.factors[:, :, 0, lane]
        self.floors[0, :rank, lane] = _FLOOR / (2 * rows)
        self.floors[1, :rank, lane] = _FLOOR * self.matrix.total / (columns * rank)
        self.restarts[lane] = restart
        self.divergence[lane], self.boldness[lane], self.age[lane] = np.inf, 1, 0

    def release(self, lane: int) -> Fit:
        restart = self.restarts.pop(lane)
        factors = self.factors[:, : restart.rank, 0, lane].copy()
        self.factors[..., lane] = self.floors[..., lane] = 0
        w, h = factors[: 2 * self.matrix.shape[0]], factors[self.split :]
        balance = np.sqrt(h.sum(axis=0, dtype=np.float64) / w.sum(axis=0, dtype=np.float64))
        basis = (np.concatenate([w[0::2], w[1::2]]) * balance).astype(np.float32)
        loadings = (h / balance).T.astype(np.float32)
        return Fit(restart, basis, loadings, float(self.divergence[lane]), int(self.age[lane]))

    def narrow(self) -> None:
        """Drop the padding that no lane needs any more."""
        rank = max(restart.rank for restart in self.restarts.values())
        if rank < self.factors.shape[1]:
            for name in ("factors", "last", "best", "floors"):
                kept = getattr(self, name)[:, :rank]
                setattr(self, name, aligned_zeros(*kept.shape))
                getattr(self, name)[...] = kept

    def advance(self) -> list[int]:
        """Run one window, and return the lanes that have finished."""
        ages = np.minimum(self.age + np.arange(WINDOW)[:, None], MAX_ITERATIONS - 1)
        paces = np.ascontiguousarray(_PACES[ages].transpose(0, 2, 1) * self.boldness)
        w, h = self.factors[: self.split], self.factors[self.split :]
        last_w, last_h = self.last[: self.split], self.last[self.split :]
        # The same loop, run by Python where the blocks come from a file.
        loop = iterate if isinstance(self.matrix.blocks, tuple) else iterate.py_func  # type: ignore[attr-defined]
        reached = loop(self.matrix.blocks, w, h, last_w, last_h, self.floors, paces)
        reached -= self.matrix.total
        self.age += WINDOW
        finished = []
        for lane in self.restarts:
            gain = self.divergence[lane] - reached[lane]
            if gain >= 0:
                self.divergence[lane] = reached[lane]
            else:
                # Momentum overshot: go back, and move closer to plain steps, which always descend.
                self.factors[..., lane] = self.best[..., lane]
                self.last[..., lane] = self.best[:, :, 0, lane]
                self.boldness[lane] *= 0.8
            settled = abs(gain) <= TOLERANCE * abs(reached[lane])
            if settled or self.age[lane] >= MAX_ITERATIONS:
                finished.append(lane)
        np.copyto(self.best, self.factors)
        return finished


def factorise(matrix: Packed, restarts: Iterable[Restart], seed: int) -> Iterator[Fit]:
    """Fit each restart to the posneg form of `matrix`, yielding the fits as they finish."""
    waiting = sorted(restarts)
    if not waiting:
        return
    batch = _Batch(matrix, waiting[-1].rank)
    while waiting or batch.restarts:
        for lane in range(LANES):
            if waiting and lane not in batch.restarts:
                batch.admit(lane, waiting.pop(), seed)
        batch.narrow()
        for lane in batch.advance():
            yield batch.release(lane)
