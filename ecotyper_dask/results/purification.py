"""Bulk samples, taken apart into their cell types."""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Purification:
    #: For each cell type, its genes × the samples that hold enough of it, on a linear scale.
    profiles: dict[str, pd.DataFrame]
    fractions: pd.DataFrame  #: samples × cell types
    #: Each purified gene's `CellType`, its `Mean` there, its `Share` of the variance, and its `Z`.
    genes: pd.DataFrame | None = None

    def summary(self) -> pd.DataFrame:
        """Each cell type's mean fraction, and the size of its profiles."""
        rows = {
            name: (share, *(self.profiles[name].shape if name in self.profiles else (0, 0)))
            for name, share in self.fractions.mean().items()
        }
        return pd.DataFrame.from_dict(rows, "index", columns=["Fraction", "Genes", "Samples"])

    def __repr__(self) -> str:
        return str(self.summary().round(3).to_string())

    def _repr_html_(self) -> str:
        return str(self.summary().round(3).to_html())
