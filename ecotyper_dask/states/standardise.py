"""Each gene to mean 0 and variance 1, within groups of columns."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ecotyper_dask.compiled import kernel

Floats = NDArray[np.float32]
Codes = NDArray[np.intp]


@kernel
def _add_powers(x: Floats, groups: Codes, sums: NDArray[np.float64]) -> None:
    for i in range(len(x)):
        row, count, first, second = x[i], sums[0, groups[i]], sums[1, groups[i]], sums[2, groups[i]]
        for gene in range(len(row)):
            known = not np.isnan(row[gene])
            value = np.float64(row[gene]) if known else 0.0
            count[gene] += known
            first[gene] += value
            second[gene] += value * value


@kernel
def _rescale(x: Floats, groups: Codes, mean: Floats, inverse_sd: Floats) -> None:
    for i in range(len(x)):
        row, centre, factor = x[i], mean[groups[i]], inverse_sd[groups[i]]
        for gene in range(len(row)):
            z = (row[gene] - centre[gene]) * factor[gene]
            row[gene] = 0 if np.isnan(z) else z


def power_sums(x: Floats, groups: Codes, n_groups: int) -> NDArray[np.float64]:
    """Count, sum and sum of squares (3 × groups × genes). They add up over chunks of columns."""
    sums = np.zeros((3, n_groups, x.shape[1]))
    _add_powers(np.ascontiguousarray(x), groups.astype(np.intp), sums)
    return sums


@dataclass(frozen=True)
class Moments:
    mean: Floats  #: groups × genes
    inverse_sd: Floats  #: 0 where the gene is constant

    @classmethod
    def from_sums(cls, sums: NDArray[np.float64]) -> "Moments":
        count, first, second = sums
        mean = first / np.maximum(count, 1)
        variance = (second - first * mean) / np.maximum(count - 1, 1)
        varies = variance > 1e-11 * mean**2  # Less than that is rounding.
        inverse_sd = np.where(varies, np.where(varies, variance, 1) ** -0.5, 0)
        return cls(mean.astype(np.float32), inverse_sd.astype(np.float32))

    @classmethod
    def of(cls, x: Floats, groups: Codes, n_groups: int | None = None) -> "Moments":
        return cls.from_sums(power_sums(x, groups, n_groups or int(groups.max()) + 1))

    @property
    def varies(self) -> NDArray[np.bool_]:
        return np.asarray(self.inverse_sd.any(axis=0))

    def take(self, genes: NDArray[np.intp] | NDArray[np.bool_]) -> "Moments":
        return Moments(self.mean[:, genes], self.inverse_sd[:, genes])

    def standardise(self, x: Floats, groups: Codes) -> Floats:
        """Overwrite `x` with its standard scores. Missing values and constant genes become 0."""
        x = np.ascontiguousarray(x)
        _rescale(
            x,
            groups.astype(np.intp),
            np.ascontiguousarray(self.mean),
            np.ascontiguousarray(self.inverse_sd),
        )
        return x
