"""The compiled loops of the NMF solver.

V is the posneg form of a signed matrix Z, so each entry of Z is one non-zero of V, and its sign
says in which row. The loops read Z itself: they visit non-zeros only, and need no indices.

    z   (rows / GROUP, columns, GROUP)   Z, with `GROUP` rows side by side
    w   (2 * rows, rank, 2, LANES)       each row's positive weights, then its negative ones
    h   (columns, rank, 2, LANES)

In `w` and `h`, slot 0 of the third axis is the factor and slot 1 the numerator of its update. The
rank is a loop bound, not a constant, so one compilation serves every rank.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ecotyper_dask.compiled import kernel
from ecotyper_dask.nmf.lanes import LANES, fma, load, splat, split_binary, store

Floats = NDArray[np.float32]

#: Rows handled together: enough independent sums to hide the latency of a multiply-add, and few
#: enough that their weights stay in the L1 cache.
GROUP = 8
#: Columns handled together, so that their part of `h` stays in the L2 cache.
_TILE = 128
_TINY = 1e-20


@kernel
def _times_log(value: float, ratio: Any) -> Any:
    """|value| * log(ratio), by the series of 2 * atanh; 0 where the value is."""
    mantissa, exponent = split_binary(ratio)
    s = (mantissa - splat(1)) / (mantissa + splat(1))
    s2 = s * s
    series = fma(fma(fma(splat(2 / 7), s2, splat(2 / 5)), s2, splat(2 / 3)), s2, splat(2))
    return splat(abs(value)) * fma(exponent, splat(np.log(2)), series * s)


@kernel
def _spread(w: Floats, at: int, ratio: Any, loading: Any, total: Any) -> Any:
    """Add one entry's share to a numerator of W, and return that of H."""
    store(w, at + 1, fma(loading, ratio, load(w, at + 1)))
    return fma(load(w, at), ratio, total)


@kernel
def accumulate(z: Floats, w: Floats, h: Floats, measure: bool, log_sums: NDArray[Any]) -> None:
    """Add (V ⊘ WH)Hᵀ and Wᵀ(V ⊘ WH) to the numerators, and Σ V log(V ⊘ WH) to `log_sums`."""
    step = 2 * w.shape[1]
    bits = z.view(np.int32)
    partial = np.empty(LANES, np.float32)
    for start in range(0, z.shape[1], _TILE):
        for group in range(z.shape[0]):
            first = 2 * GROUP * step * group
            logs = splat(0)
            for column in range(start, min(start + _TILE, z.shape[1])):
                # Unsigned indices spare Numba's test for negative ones.
                g, c = np.uintp(group), np.uintp(column)
                # The sign bit picks the positive or the negative row, with no branch.
                p0 = first + (bits[g, c, 0] >> 31 & step)
                p1 = first + (bits[g, c, 1] >> 31 & step) + 2 * step
                p2 = first + (bits[g, c, 2] >> 31 & step) + 4 * step
                p3 = first + (bits[g, c, 3] >> 31 & step) + 6 * step
                p4 = first + (bits[g, c, 4] >> 31 & step) + 8 * step
                p5 = first + (bits[g, c, 5] >> 31 & step) + 10 * step
                p6 = first + (bits[g, c, 6] >> 31 & step) + 12 * step
                p7 = first + (bits[g, c, 7] >> 31 & step) + 14 * step
                q = column * step
                r0 = r1 = r2 = r3 = r4 = r5 = r6 = r7 = splat(_TINY)
                for j in range(0, step, 2):
                    x = load(h, q + j)
                    r0, r1 = fma(load(w, p0 + j), x, r0), fma(load(w, p1 + j), x, r1)
                    r2, r3 = fma(load(w, p2 + j), x, r2), fma(load(w, p3 + j), x, r3)
                    r4, r5 = fma(load(w, p4 + j), x, r4), fma(load(w, p5 + j), x, r5)
                    r6, r7 = fma(load(w, p6 + j), x, r6), fma(load(w, p7 + j), x, r7)
                r0, r1 = splat(abs(z[g, c, 0])) / r0, splat(abs(z[g, c, 1])) / r1
                r2, r3 = splat(abs(z[g, c, 2])) / r2, splat(abs(z[g, c, 3])) / r3
                r4, r5 = splat(abs(z[g, c, 4])) / r4, splat(abs(z[g, c, 5])) / r5
                r6, r7 = splat(abs(z[g, c, 6])) / r6, splat(abs(z[g, c, 7])) / r7
                for j in range(0, step, 2):
                    x, total = load(h, q + j), load(h, q + j + 1)
                    total = _spread(w, p1 + j, r1, x, _spread(w, p0 + j, r0, x, total))
                    total = _spread(w, p3 + j, r3, x, _spread(w, p2 + j, r2, x, total))
                    total = _spread(w, p5 + j, r5, x, _spread(w, p4 + j, r4, x, total))
                    total = _spread(w, p7 + j, r7, x, _spread(w, p6 + j, r6, x, total))
                    store(h, q + j + 1, total)
                if measure:
                    logs = logs + _times_log(z[g, c, 0], r0) + _times_log(z[g, c, 1], r1)
                    logs = logs + _times_log(z[g, c, 2], r2) + _times_log(z[g, c, 3], r3)
                    logs = logs + _times_log(z[g, c, 4], r4) + _times_log(z[g, c, 5], r5)
                    logs = logs + _times_log(z[g, c, 6], r6) + _times_log(z[g, c, 7], r7)
            store(partial, 0, logs)
            for lane in range(LANES):
                log_sums[lane] += partial[lane]


@kernel
def _step(x: Floats, last: Floats, scale: Floats, floor: Floats, pace: Floats) -> Floats:
    """Multiply a factor by its update, clear its numerators, and return each state's sum.

    With f = numerator * scale, the plain update is x * f. Full relaxation makes it x * f³, and
    momentum β multiplies it by (x / last)^β, in a Padé form that also bounds the step.
    """
    rank = x.shape[1]
    relaxation, momentum = load(pace, 0), load(pace, 1)
    more, less = splat(1) + momentum, splat(1) - momentum
    sums = np.zeros((rank, LANES), np.float32)
    for row in range(x.shape[0]):
        for j in range(rank):
            at = row * rank + j
            now, before = load(x, 2 * at), load(last, at)
            f = load(x, 2 * at + 1) * load(scale, j)
            capped = min(f, splat(1.5))
            f = f * fma(relaxation, capped * capped - splat(1), splat(1))
            carry = fma(more, now, less * before) / max(fma(less, now, more * before), splat(_TINY))
            moved = max(now * f * carry, load(floor, j))
            store(last, at, now)
            store(x, 2 * at, moved)
            store(x, 2 * at + 1, splat(0))
            store(sums, j, load(sums, j) + moved)
    return sums


@kernel
def update(
    w: Floats, h: Floats, last_w: Floats, last_h: Floats, floors: Floats, pace: Floats
) -> Floats:
    """Update both factors from one set of numerators, and return H's sums. W's columns sum to 1.

    Without relaxation or momentum this is an EM step, which cannot raise the divergence.
    """
    rank = w.shape[1]
    scale = np.zeros((rank, LANES), np.float32)
    for column in range(h.shape[0]):
        for j in range(rank):
            at = 2 * (column * rank + j)
            store(scale, j, fma(load(h, at), load(h, at + 1), load(scale, j)))
    for j in range(rank):
        store(scale, j, splat(1) / max(load(scale, j), splat(_TINY)))
    sums = _step(w, last_w, scale, floors[0], pace)
    for j in range(rank):
        store(sums, j, splat(1) / max(load(sums, j), splat(_TINY)))
        store(scale, j, splat(1))
    for row in range(w.shape[0]):
        for j in range(rank):
            at = 2 * (row * rank + j)
            store(w, at, load(w, at) * load(sums, j))
    return _step(h, last_h, scale, floors[1], pace)


@kernel
def iterate(
    blocks: Iterable[Floats],
    w: Floats,
    h: Floats,
    last_w: Floats,
    last_h: Floats,
    floors: Floats,
    paces: Floats,
) -> NDArray[np.float64]:
    """Run one iteration for each pace, and return each lane's divergence, less Σ V."""
    divergence = np.zeros(LANES)
    for i in range(len(paces)):
        sums = update(w, h, last_w, last_h, floors, paces[i])
        measure = i == len(paces) - 1
        row = 0
        for z in blocks:
            accumulate(z, w[row:], h, measure, divergence)
            row += 2 * GROUP * len(z)
    for j in range(len(sums)):
        for lane in range(LANES):
            divergence[lane] += sums[j, lane]
    return divergence
