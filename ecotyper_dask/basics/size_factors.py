"""Size factors from pools of cells (Lun et al. 2016), which zeros do not bias."""

import numpy as np
from scipy import sparse

from ecotyper_dask.statistics import Doubles

_WIDTHS = range(21, 102, 5)
_MOST_CELLS = 3000
_PRIOR = 1e-3


def _pooled(counts: sparse.csr_array, least: float) -> tuple[Doubles, Doubles]:
    """Some cells' factors, and the reference that they are relative to."""
    n, totals = counts.shape[0], counts.sum(axis=1)
    profiles = sparse.diags_array(1 / totals) @ counts
    reference = profiles.mean(axis=0) * totals.mean()
    used, order = np.flatnonzero(reference >= least), np.argsort(totals, kind="stable")
    ring, widths = np.append(order[::2], order[1::2][::-1]), [w for w in _WIDTHS if w <= n]
    by_totals = totals / reference.sum()
    if not widths or not len(used):
        return by_totals, reference
    sums = np.zeros((n + widths[-1] + 1, len(used)))
    sums[1:] = profiles[np.append(ring, ring[: widths[-1]])][:, used].toarray() / reference[used]
    np.cumsum(sums, axis=0, out=sums)
    # The windows are the same all round the ring, so their least squares is a circulant system.
    normal, right = _PRIOR**2, np.fft.rfft(np.full(n, _PRIOR**2 / reference.sum()))
    for width in widths:
        window = np.fft.rfft(np.ones(width), n)
        medians = np.median(sums[width : width + n] - sums[:n], axis=1, overwrite_input=True)
        normal, right = normal + np.abs(window) ** 2, right + window * np.fft.rfft(medians)
    factors = np.fft.irfft(right / normal, n)[np.argsort(ring)] * totals
    # A cell with very few counts can come out at or below 0.
    return np.where(
        factors > 0.05 * by_totals * np.median(factors / by_totals), factors, by_totals
    ), reference


def size_factors(counts: sparse.csr_array) -> Doubles:
    """For cells × genes, with a mean of 1."""
    counts, n = counts.astype(np.float64), counts.shape[0]
    least, groups = 1 if np.median(counts.sum(axis=1)) >= 1e5 else 0.1, -(-n // _MOST_CELLS)
    parts, factors = [_pooled(counts[i::groups], least) for i in range(groups)], np.empty(n)
    for i, (own, reference) in enumerate(parts):
        used = (reference + parts[0][1] >= 2 * least) & (parts[0][1] > 0)
        factors[i::groups] = own * (
            np.median(reference[used] / parts[0][1][used]) if used.any() else 1
        )
    return np.asarray(factors / factors.mean())
