"""Linear ν-support-vector regression with C = 1, by an interior point method.

It minimises ½|w|² + ν n ε + Σ max(0, |y − Sw − b| − ε). With the tube's two walls as intercepts,
that is a quadratic programme in only k + 2 unknowns θ = (w, b + ε, ε − b), so a Newton step is one
small linear system where libsvm works on n × n kernels. Each gene gives a constraint
a·θ + excess − slack = c for either wall, with a dual variable between 0 and 1.
"""

import numpy as np

from ecotyper_dask.compiled import reordering_kernel
from ecotyper_dask.least_squares import Doubles, mix, solve_within, times, weighted_gram

_MAX_STEPS = 60
#: The mean complementarity at which to stop. The weights are then exact to about six digits.
_GAP = 1e-9


@reordering_kernel
def _pull(rows: Doubles, both: Doubles, scratch: Doubles, out: Doubles) -> None:
    """Aᵀ both, where the upper wall's constraints come first."""
    k, n = rows.shape
    upper = lower = 0.0
    for i in range(n):
        scratch[i] = both[i] - both[n + i]
        upper += both[i]
        lower += both[n + i]
    times(rows, scratch, out)
    out[k], out[k + 1] = upper, lower


@reordering_kernel
def _normal_matrix(rows: Doubles, d: Doubles, a: Doubles, b: Doubles, out: Doubles) -> None:
    """The objective's curvature plus Aᵀ diag(d) A. `a` and `b` are scratch space."""
    k, n = rows.shape
    for i in range(n):
        a[i] = d[i] + d[n + i]
    weighted_gram(rows, a, b, out)
    times(rows, d[:n], out[k])
    times(rows, d[n:], out[k + 1])
    for j in range(k):
        out[j, j] += 1
        out[k + 1, j] = -out[k + 1, j]
    upper = lower = 1e-12
    for i in range(n):
        upper += d[i]
        lower += d[n + i]
    out[k, k], out[k + 1, k], out[k + 1, k + 1] = upper, 0, lower


@reordering_kernel
def fit(rows: Doubles, y: Doubles, nu: float) -> Doubles:
    """The weights of the signature's `rows` (cell types × genes) in the mixture `y`."""
    k, n = rows.shape
    m, size = 2 * n, k + 2
    theta, rhs, every = np.zeros(size), np.zeros(size), np.arange(size)
    normal, work = np.zeros((size, size)), np.zeros((size + 1, size))
    dual, room, slack, excess = np.empty(m), np.empty(m), np.empty(m), np.empty(m)
    d, g, both, a, b = np.empty(m), np.empty(m), np.empty(m), np.empty(n), np.empty(n)
    d_dual, d_slack, d_excess = np.empty(m), np.empty(m), np.empty(m)
    # The start meets every equation, and each step keeps them.
    for i in range(m):
        c = y[i] if i < n else -y[i - n]
        dual[i], room[i] = nu / 2, 1 - nu / 2
        excess[i], slack[i] = max(c, 0) + 0.3, max(-c, 0) + 0.3
    for _ in range(_MAX_STEPS):
        gap = 0.0
        for i in range(m):
            gap += dual[i] * slack[i] + room[i] * excess[i]
            d[i] = dual[i] * room[i] / (excess[i] * dual[i] + slack[i] * room[i])
            d_slack[i], d_excess[i] = -slack[i], -excess[i]
        if not gap > 2 * m * _GAP:
            break
        _normal_matrix(rows, d, a, b, normal)
        for corrector in range(2):  # Mehrotra's: first straight for the optimum, then recentred.
            for i in range(m):
                g[i] = d_slack[i] - d_excess[i]
                both[i] = d[i] * g[i]
            _pull(rows, both, a, rhs)
            solve_within(normal, rhs, every, work)
            change, closest = work[-1], 1.0
            mix(rows, change, a)
            for i in range(n):
                both[i], both[n + i] = change[k] + a[i], change[k + 1] - a[i]
            for i in range(m):
                d_dual[i] = d[i] * (g[i] - both[i])
                up, down = d_dual[i] / dual[i], d_dual[i] / room[i]
                d_slack[i] -= slack[i] * up
                d_excess[i] += excess[i] * down
                g[i] = max(max(-up, down), max(-d_slack[i] / slack[i], -d_excess[i] / excess[i]))
            for i in range(m):
                closest = max(closest, g[i])
            step = 1 / closest
            if corrector:
                step *= 0.995
                for i in range(m):
                    dual[i] += step * d_dual[i]
                    room[i] -= step * d_dual[i]
                    slack[i] += step * d_slack[i]
                    excess[i] += step * d_excess[i]
                for j in range(size):
                    theta[j] += step * change[j]
                continue
            reached = 0.0
            for i in range(m):
                reached += (dual[i] + step * d_dual[i]) * (slack[i] + step * d_slack[i])
                reached += (room[i] - step * d_dual[i]) * (excess[i] + step * d_excess[i])
            target = (reached / gap) ** 3 * gap / (2 * m)
            for i in range(m):
                d_slack[i] = (target - d_dual[i] * d_slack[i]) / dual[i] - slack[i]
                d_excess[i] = (target + d_dual[i] * d_excess[i]) / room[i] - excess[i]
    return theta[:k]
