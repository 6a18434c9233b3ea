"""Platform differences between a signature and the mixtures, removed with ComBat.

ComBat (Johnson et al. 2007) needs only each batch's moments, so the mixtures can stream.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ecotyper_dask.least_squares import Doubles, nonnegative_fit
from ecotyper_dask.states.standardise import power_sums

#: The fewest mixtures from which to learn a platform's effect.
MIN_MIXTURES = 3
_PSEUDO_BULKS = 500


class Adjustment(NamedTuple):
    """A line for each gene, on the scale of log2(x + 1)."""

    slope: Doubles
    intercept: Doubles

    def apply(self, x: NDArray[np.floating]) -> Doubles:
        return np.maximum(np.exp2(self.slope * np.log2(x + 1.0) + self.intercept) - 1, 0)


def log_sums(x: NDArray[np.floating]) -> Doubles:
    """What ComBat needs of some columns × genes (3 × genes). It adds up over chunks."""
    return power_sums(np.log2(x + 1).astype(np.float32), np.zeros(len(x), np.intp), 1)[:, 0]


def _shrunk(n: Doubles, shift: Doubles, spread: Doubles) -> tuple[Doubles, Doubles]:
    """A batch's standardised means and variances, drawn towards those of the other genes."""
    centre, width = shift.mean(), max(shift.var(ddof=1), 1e-12)
    mean, variance = spread.mean(), max(spread.var(ddof=1), 1e-12)
    shape, rate = 2 + mean**2 / variance, mean + mean**3 / variance
    scale = spread
    for _ in range(50):
        location = (width * n * shift + scale * centre) / (width * n + scale)
        squares = (n - 1) * spread + n * (shift - location) ** 2
        scale = (squares / 2 + rate) / (n / 2 + shape - 1)
    return location, scale


def combat(own: Doubles, other: Doubles) -> Adjustment:
    """What takes one batch to the common ground of two. A gene constant in either stays."""
    n, first, second = np.stack([own, other], axis=1)
    mean = first / n
    squares = second - first * mean
    used = (squares > 1e-11 * second).all(axis=0)
    slope, intercept = np.ones(len(used)), np.zeros(len(used))
    if used.sum() > 1:
        n, mean, squares = n[:, used], mean[:, used], squares[:, used]
        grand = (n * mean).sum(axis=0) / n.sum(axis=0)
        sd = np.sqrt(squares.sum(axis=0) / n.sum(axis=0))
        location, scale = _shrunk(n[0], (mean[0] - grand) / sd, squares[0] / (n[0] - 1) / sd**2)
        slope[used] = scale**-0.5
        intercept[used] = grand - (grand + location * sd) * slope[used]
    # Rounding hides the order in which the chunks were summed.
    return Adjustment(*np.array([slope, intercept], np.float32).astype(np.float64))


def adjusted_signature(
    signature: Doubles, shares: Doubles, mixtures: Doubles, rng: np.random.Generator
) -> Doubles:
    """S-mode: the signature as the mixtures' platform would measure it.

    Pseudo-bulks with fractions around `shares` are adjusted towards the mixtures, whose `log_sums`
    are given, and each gene is regressed on their known fractions.
    """
    drawn = np.maximum(rng.normal(shares, 2 * shares, (_PSEUDO_BULKS, len(shares))), 0)
    drawn = drawn[drawn.any(axis=1)]
    drawn /= drawn.sum(axis=1, keepdims=True)
    pseudo = drawn @ signature.T
    # The two batches weigh the same, however many columns each has.
    own = log_sums(pseudo) * (mixtures[0] / len(pseudo))
    return nonnegative_fit(drawn, combat(own, mixtures).apply(pseudo).T)
