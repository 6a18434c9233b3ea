"""Loadings for new columns on a fixed basis, by iteratively reweighted NNLS.

With W's columns scaled to sum 1 and the column v to sum 1, minimising the Kullback-Leibler
divergence means minimising Σ p − Σ v log(Wp) over p ≥ 0. That is convex, and each Newton step on
it is a weighted non-negative least squares problem. Columns do not affect each other.
"""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ecotyper_dask.compiled import kernel, reordering_kernel
from ecotyper_dask.least_squares import nnls

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Loss = Literal["kl", "frobenius"]

#: Multiplicative steps before Newton's, which are cheaper and bring the start near the optimum.
_WARM_UP = 4
_MAX_STEPS = 100
#: Newton's method squares its error, so what remains after a step this small is negligible.
_LAST_STEP = 1e-3
#: Keeps the float32 Hessian positive definite. It damps steps, and does not move the optimum.
_RIDGE = 1e-5


@reordering_kernel
def _dot(rows: Floats, j: int, values: Floats) -> float:
    total = np.float32(0)
    for i in range(len(values)):
        total += rows[j, i] * values[i]
    return float(total)


@reordering_kernel
def _mix(rows: Floats, weights: Doubles, out: Floats) -> None:
    for i in range(len(out)):
        out[i] = 0
    for j in range(len(rows)):
        if weights[j] != 0:
            weight = np.float32(weights[j])
            for i in range(len(out)):
                out[i] += weight * rows[j, i]


@reordering_kernel
def _pull(v: Floats, fitted: Floats, change: Floats, step: np.float32) -> float:
    """The slope of Σ v log(fitted) along `change`, after `step` of it."""
    total = np.float32(0)
    for i in range(len(v)):
        total += v[i] * change[i] / max(fitted[i] + step * change[i], np.float32(1e-12))
    return float(total)


@reordering_kernel
def _curvature(
    rows: Floats, weights: Floats, p: Doubles, gradient: Doubles, scaled: Floats, hessian: Doubles
) -> None:
    """The Hessian, without the states at zero that the gradient holds there."""
    for j in range(len(rows)):
        moving = p[j] > 0 or gradient[j] < 0
        if moving:
            for i in range(len(scaled)):
                scaled[i] = rows[j, i] * weights[i]
        for other in range(j + 1):
            both = moving and (p[other] > 0 or gradient[other] < 0)
            hessian[j, other] = hessian[other, j] = _dot(rows, other, scaled) if both else 0
        hessian[j, j] = hessian[j, j] * (1 + _RIDGE) + 1e-12


@reordering_kernel
def _minimise(positive: Floats, negative: Floats, z: Floats) -> Doubles:
    k, genes = positive.shape
    found = np.zeros((len(z), k))
    # Genes of no weight round the length up to whole vectors, which spares the scalar remainders.
    length = -(-genes // 32) * 32
    rows, v = np.ones((k, length), np.float32), np.zeros(length, np.float32)
    fitted, ratio, scaled = v.copy(), v.copy(), v.copy()
    p, gradient, b, x = np.empty(k), np.empty(k), np.empty(k), np.empty(k)
    hessian, work, free = np.zeros((k, k)), np.empty((k + 1, k)), np.empty(k, np.intp)
    for column in range(len(z)):
        mass = np.float32(0)
        for i in range(genes):
            mass += abs(z[column, i])
        if mass == 0:
            continue
        for i in range(genes):
            v[i] = abs(z[column, i]) / mass
        for j in range(k):
            p[j] = 1 / k
            for i in range(genes):
                high, low = positive[j, i], negative[j, i]
                rows[j, i] = high if z[column, i] > 0 else low
        for step in range(_MAX_STEPS):
            _mix(rows, p, fitted)
            for i in range(length):
                ratio[i] = v[i] / fitted[i]
            for j in range(k):
                gradient[j] = 1 - _dot(rows, j, ratio)
            if step < _WARM_UP:
                for j in range(k):
                    p[j] *= max(1 - gradient[j], 1e-3) ** 2
                continue
            for i in range(length):
                ratio[i] /= fitted[i]
            _curvature(rows, ratio, p, gradient, scaled, hessian)
            for j in range(k):
                x[j], b[j] = p[j], -gradient[j]
                for other in range(k):
                    b[j] += hessian[j, other] * p[other]
            nnls(hessian, b, x, free, work)
            largest = descent = growth = steepest = 0.0
            for j in range(k):
                x[j] -= p[j]
                largest, steepest = max(largest, abs(x[j])), min(steepest, gradient[j])
                descent, growth = descent + gradient[j] * x[j], growth + x[j]
            _mix(rows, x, scaled)
            # The logarithm is a wall near zero: stop short of where the slope has turned steep.
            share, tolerated = 1.0, 1e-6 - descent / 2
            while share > 1e-3 and growth - _pull(v, fitted, scaled, np.float32(share)) > tolerated:
                share *= 0.7
            for j in range(k):
                p[j] = max(p[j] + share * x[j], 0)
            if share == 1 and largest < _LAST_STEP and steepest > -0.01:
                break
        for j in range(k):
            found[column, j] = p[j]
    return found


@kernel
def _least_squares(positive: Floats, negative: Floats, gram: Doubles, z: Floats) -> Doubles:
    k = len(gram)
    found, b = np.zeros((len(z), k)), np.empty(k)
    work, free = np.empty((k + 1, k)), np.empty(k, np.intp)
    up, down = np.empty(z.shape[1], np.float32), np.empty(z.shape[1], np.float32)
    for column in range(len(z)):
        for i in range(len(up)):
            up[i] = max(z[column, i], np.float32(0))
            down[i] = up[i] - z[column, i]
        for j in range(k):
            b[j] = _dot(positive, j, up) + _dot(negative, j, down)
        nnls(gram, b, found[column], free, work)
    return found


def project(basis: NDArray[np.floating], z: Floats, loss: Loss = "kl") -> Floats:
    """State abundances (columns × states) of standardised columns (columns × genes).

    `basis` has the genes' positive rows, then their negative ones. Each result sums to 1, except
    that a column of zeros, which says nothing about its state, gives zeros.
    """
    sums = np.maximum(basis.sum(axis=0, dtype=np.float64), 1e-30)
    w = basis / sums
    if loss == "kl":
        # Scaling a row only shifts the objective, and keeps its squares within float32.
        w = np.maximum(w / np.maximum(w.max(axis=1, keepdims=True), 1e-300), 1e-9)
    positive, negative = (np.ascontiguousarray(half.T, np.float32) for half in np.split(w, 2))
    z = np.ascontiguousarray(z, np.float32)
    if loss == "kl":
        loadings = _minimise(positive, negative, z) / sums
    else:
        loadings = _least_squares(positive, negative, w.T @ w, z) / sums
    return (loadings / np.maximum(loadings.sum(axis=1, keepdims=True), 1e-300)).astype(np.float32)
