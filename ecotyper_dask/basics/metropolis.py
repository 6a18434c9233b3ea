"""The pieces of a Metropolis step."""

import numpy as np

from ecotyper_dask.compiled import kernel

#: The longest jump, in widths.
REACH = 1.5
_TARGET = 0.3


@kernel
def jump(rng: np.random.Generator) -> float:
    """From 0.5 to 1.5 either way. With no short jumps, these mix better than Gaussian ones."""
    value = 2 * rng.random() - 1
    return value + np.sign(value) / 2


@kernel
def accepts(gain: float, rng: np.random.Generator) -> bool:
    """For a gain in log density. One that is not a number is refused."""
    return gain > 0 or -rng.standard_exponential() < gain


@kernel
def tuned(width: float, accepted: bool, rate: float) -> float:
    """Nearer the width at which three in ten are accepted. The rate is 0 after the burn-in."""
    return width * (1 + rate * (accepted - _TARGET))
