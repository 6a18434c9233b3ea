"""Hartigan's k-means.

A point moves whenever that lowers the sum of squares, which finds better optima than Lloyd's steps.
Between passes over all the points, those that came nearest to moving are visited until they settle.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ecotyper_dask.compiled import reordering_kernel
from ecotyper_dask.states.standardise import Floats
from ecotyper_dask.statistics import Doubles

Labels = NDArray[np.intp]
_MAX_PASSES = 100
#: The best partitions that go on from one number of dimensions to the next.
_CARRIED = 2
#: The points that are visited again are those within this share of the mean margin.
_NEAR = 0.3
#: Dimensions and clusters are padded with zeros to multiples of these, for the vector loops.
_DIMENSIONS, _CLUSTERS = 16, 4


@reordering_kernel
def _visit(
    x: Floats, order: Labels, labels: Labels, sums: Floats, sizes: Floats, margins: Floats
) -> int:
    """Move each point of `order` to its best cluster, and count the moves.

    `margins` gets what its best other move would cost. A label of −1 is no cluster yet.
    """
    k, moves, zero, one = len(sizes), 0, np.float32(0), np.float32(1)
    products, norms = np.empty(len(sums), np.float32), np.zeros(k, np.float32)
    for c in range(k):
        for j in range(x.shape[1]):
            norms[c] += sums[c, j] * sums[c, j]
    inverse, joined = one / sizes, one / (sizes + one)
    for point in order:
        i, own = np.uintp(point), zero
        for c in range(0, len(sums), _CLUSTERS):
            own = p0 = p1 = p2 = p3 = zero
            for j in range(x.shape[1]):
                value = x[i, j]
                own += value * value
                p0, p1 = p0 + value * sums[c, j], p1 + value * sums[c + 1, j]
                p2, p3 = p2 + value * sums[c + 2, j], p3 + value * sums[c + 3, j]
            products[c], products[c + 1], products[c + 2], products[c + 3] = p0, p1, p2, p3
        old, new, best = labels[i], 0, np.float32(-np.inf)
        for c in range(k):
            gain = (products[c] + products[c] + own - norms[c] * inverse[c]) * joined[c]
            better = (gain > best) & (c != old)
            best, new = gain if better else best, c if better else new
        if old < 0:
            labels[i] = new
            continue
        left = norms[old] - products[old] - products[old] + own
        margin = norms[old] * inverse[old] - left / max(sizes[old] - one, one) - best
        margins[i] = abs(margin)
        if margin < np.float32(-1e-6) * own and sizes[old] > 1:
            norms[old], norms[new] = left, norms[new] + products[new] + products[new] + own
            labels[i], moves = new, moves + 1
            for c, sign in ((old, -one), (new, one)):
                sizes[c] += sign
                inverse[c], joined[c] = one / sizes[c], one / (sizes[c] + one)
                for j in range(x.shape[1]):
                    sums[c, j] += sign * x[i, j]
    return moves


@reordering_kernel
def _total(x: Floats, labels: Labels, sums: Floats, sizes: Floats) -> None:
    sums[:], sizes[:] = 0, 0
    for i, c in enumerate(labels):
        if c >= 0:
            sizes[c] += 1
            for j in range(x.shape[1]):
                sums[np.uintp(c), j] += x[i, j]


@reordering_kernel
def _improve(x: Floats, partitions: Labels, k: int) -> Doubles:
    """Take each partition to an optimum in place, and give the sum of squares that it accounts for.

    In a fresh start, k of the points have a label and the rest have −1.
    """
    n, explained = len(x), np.zeros(len(partitions))
    sums = np.zeros((-(-k // _CLUSTERS) * _CLUSTERS, x.shape[1]), np.float32)
    every, sizes, margins = np.arange(n), np.zeros(k, np.float32), np.zeros(n, np.float32)
    for number, labels in enumerate(partitions):
        _total(x, labels, sums, sizes)
        if sizes.sum() < n:
            _visit(x, np.flatnonzero(labels < 0), labels, sums, sizes, margins)
            _total(x, labels, sums, sizes)
        for _ in range(_MAX_PASSES):
            if not _visit(x, every, labels, sums, sizes, margins):
                break
            near = np.flatnonzero(margins < _NEAR * margins.mean())
            for _ in range(_MAX_PASSES):
                if not _visit(x, near, labels, sums, sizes, margins):
                    break
        for c in range(k):
            for j in range(x.shape[1]):
                explained[number] += sums[c, j] ** 2 / sizes[c]
    return explained


def kmeans(
    points: NDArray[np.floating],
    dimensions: Sequence[int],
    k: int,
    starts: int,
    rng: np.random.Generator,
) -> Labels:
    """The best partition in each number of leading dimensions, which share the random starts.

    Neighbouring numbers have nearly the same optima, so each also starts from the last one's best,
    on the way up and again on the way down.
    """
    centred, n = (points - points.mean(axis=0)).astype(np.float32), len(points)
    carried, best = np.empty((0, n), np.intp), dict[int, Labels]()
    for d in [*dimensions, *dimensions[-2::-1]]:
        if d in best:
            own = best[d][None]
        else:
            own = np.full((-(-starts // len(dimensions)), n), -1, np.intp)
            for labels in own:
                labels[rng.choice(n, k, replace=False)] = np.arange(k)
        x, partitions = np.zeros((n, d + -d % _DIMENSIONS), np.float32), np.vstack([own, carried])
        x[:, :d] = centred[:, :d]
        _, distinct = np.unique(-_improve(x, partitions, k).round(5), return_index=True)
        carried = partitions[distinct[:_CARRIED]]
        best[d] = carried[0]
    return np.array([best[d] for d in dimensions])
