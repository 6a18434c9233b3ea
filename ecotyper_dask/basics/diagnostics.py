"""Summaries of draws × parameters, and of chains × draws × parameters, as in R's coda."""

import numpy as np

from ecotyper_dask.statistics import Doubles

MIN_ESS = 100
MAX_RHAT = 1.1


def intervals(draws: Doubles) -> Doubles:
    """The narrowest 95% intervals: their lower ends, and their upper ends."""
    ordered = np.sort(draws, axis=0)
    gap = min(round(0.95 * len(draws)), len(draws) - 1)
    first = (ordered[gap:] - ordered[:-gap]).argmin(axis=0)
    return np.take_along_axis(ordered, np.array([first, first + gap]), axis=0)


def _long_run_variance(draws: Doubles) -> Doubles:
    """The spectral density at 0, from the Yule–Walker autoregression that Akaike's rule picks."""
    n, x = len(draws), draws - draws.mean(axis=0, dtype=np.float64)
    most = min(n - 2, int(10 * np.log10(n)))
    covariances = np.array(
        [np.einsum("dp,dp->p", x[lag:], x[: n - lag]) / n for lag in range(most + 1)]
    )
    a, variance = np.zeros((0, x.shape[1])), covariances[0]
    best, found = np.full(x.shape[1], np.inf), np.zeros(x.shape[1])
    with np.errstate(divide="ignore", invalid="ignore"):
        for order in range(most + 1):
            if order:
                last = (
                    covariances[order] - (a * covariances[order - 1 : 0 : -1]).sum(axis=0)
                ) / variance
                a, variance = np.vstack([a - last * a[::-1], last]), variance * (1 - last**2)
            better = (score := n * np.log(variance) + 2 * order) < best
            density = variance * n / (n - order - 1) / (1 - a.sum(axis=0)) ** 2
            best[better], found[better] = score[better], density[better]
    return found


def effective_size(chains: Doubles) -> Doubles:
    """Summed over the chains. It is 0 for a constant or missing one."""
    with np.errstate(divide="ignore", invalid="ignore"):
        sizes = [len(own) * own.var(axis=0, ddof=1) / _long_run_variance(own) for own in chains]
    return np.asarray(np.nan_to_num(sizes, posinf=0).sum(axis=0))


def geweke(chains: Doubles) -> Doubles:
    """The z-score of the first tenth against the last half, in the chain where it is worst."""
    n, scores = chains.shape[1], []
    for own in chains:
        early, late = own[: int(np.ceil(1 + 0.1 * (n - 1)))], own[(n + 1) // 2 - 1 :]
        error = np.sqrt(sum(_long_run_variance(part) / len(part) for part in (early, late)))
        with np.errstate(divide="ignore", invalid="ignore"):
            scores.append((early.mean(axis=0) - late.mean(axis=0)) / error)
    return np.take_along_axis(np.array(scores), np.abs(scores).argmax(axis=0)[None], axis=0)[0]


def rhat(chains: Doubles) -> Doubles:
    """Gelman and Rubin's, over the halves of the chains."""
    n = chains.shape[1] // 2
    halves = np.concatenate([chains[:, :n], chains[:, -n:]])
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = halves.mean(axis=1).var(axis=0, ddof=1) / halves.var(axis=1, ddof=1).mean(axis=0)
    return np.asarray(np.sqrt((n - 1) / n + ratio))
