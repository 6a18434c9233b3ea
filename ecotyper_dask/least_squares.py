"""Small linear systems and non-negative least squares, for use inside other kernels."""

import numpy as np
from numpy.typing import NDArray

from ecotyper_dask.compiled import kernel, reordering_kernel

Doubles = NDArray[np.float64]


@kernel
def solve_within(gram: Doubles, b: Doubles, free: NDArray[np.intp], work: Doubles) -> None:
    """Solve gram @ y = b on the `free` indices by Cholesky, leaving y in `work[-1]`."""
    y = work[-1]
    for i in range(len(free)):
        for j in range(i + 1):
            rest = gram[free[i], free[j]]
            for k in range(j):
                rest -= work[i, k] * work[j, k]
            work[i, j] = rest * work[j, j] if j < i else 1 / np.sqrt(max(rest, 1e-30))
        rest = b[free[i]]
        for k in range(i):
            rest -= work[i, k] * y[k]
        y[i] = rest * work[i, i]
    for i in range(len(free) - 1, -1, -1):
        for k in range(i + 1, len(free)):
            y[i] -= work[k, i] * y[k]
        y[i] *= work[i, i]


@kernel
def nnls(gram: Doubles, b: Doubles, x: Doubles, free: NDArray[np.intp], work: Doubles) -> None:
    """Minimise ½ xᵀ gram x − bᵀx over x ≥ 0 in place, by Lawson and Hanson's active sets.

    `free` (k) and `work` (k + 1 × k) are scratch space.
    """
    k, y, entering = len(b), work[-1], -1
    for _ in range(10 * k):
        n = 0
        for j in range(k):
            if x[j] > 0 or j == entering:
                free[n] = j
                n += 1
        solve_within(gram, b, free[:n], work)
        share, leaving = 1.0, -1
        for i in range(n):
            if y[i] < 0 and x[free[i]] / (x[free[i]] - y[i]) < share:
                share, leaving = x[free[i]] / (x[free[i]] - y[i]), free[i]
        for i in range(n):
            x[free[i]] = max(x[free[i]] + share * (y[i] - x[free[i]]), 0)
        entering = -1
        if leaving >= 0:
            x[leaving] = 0
            continue
        steepest = 1e-9
        for j in range(k):
            if x[j] == 0:
                slope = b[j]
                for i in range(n):
                    slope -= gram[j, free[i]] * x[free[i]]
                if slope > steepest:
                    steepest, entering = slope, j
        if entering < 0:
            return


@reordering_kernel
def weighted_gram(rows: Doubles, weights: Doubles, scaled: Doubles, out: Doubles) -> None:
    """rows @ diag(weights) @ rows.T, into the top left of `out`. `scaled` is scratch space."""
    for j in range(len(rows)):
        for i in range(len(weights)):
            scaled[i] = rows[j, i] * weights[i]
        for other in range(j + 1):
            total = 0.0
            for i in range(len(weights)):
                total += rows[other, i] * scaled[i]
            out[j, other] = out[other, j] = total


@reordering_kernel
def times(rows: Doubles, values: Doubles, out: Doubles) -> None:
    """rows @ values, into the start of `out`."""
    for j in range(len(rows)):
        total = 0.0
        for i in range(len(values)):
            total += rows[j, i] * values[i]
        out[j] = total


@reordering_kernel
def mix(rows: Doubles, weights: Doubles, out: Doubles) -> None:
    """The rows, each times its weight, summed into `out`."""
    for i in range(len(out)):
        out[i] = 0
    for j in range(len(rows)):
        for i in range(len(out)):
            out[i] += weights[j] * rows[j, i]


@kernel
def _nnls_rows(gram: Doubles, products: Doubles) -> Doubles:
    k = len(gram)
    found, free, work = np.zeros(products.shape), np.empty(k, np.intp), np.empty((k + 1, k))
    for i in range(len(products)):
        nnls(gram, products[i], found[i], free, work)
    return found


def nonnegative_fit(design: Doubles, targets: NDArray[np.floating]) -> Doubles:
    """For each row y of `targets`, the x ≥ 0 that minimises |design @ x − y|."""
    size = np.maximum(np.linalg.norm(design, axis=0), 1e-300)
    unit = design / size
    products = targets @ unit
    scale = np.maximum(np.abs(products).max(axis=1, keepdims=True), 1e-300)
    return _nnls_rows(unit.T @ unit + 1e-12 * np.eye(len(size)), products / scale) * scale / size
