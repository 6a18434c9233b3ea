"""How variable each gene is within groups of cells, and how the groups differ."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ecotyper_dask.errors import InputError, nearest
from ecotyper_dask.io.archive import UNSAVED
from ecotyper_dask.io.output import folder_names
from ecotyper_dask.results.findings import Findings

#: The name of the only group, where the cells were not divided.
ALL = "all"
_RATE_DRAWS = 100


def _leading_first(test: str, table: pd.DataFrame) -> pd.DataFrame:
    """The genes that were called, by the size of their change, and then the others."""
    change = table["ResDispDistance" if test == "ResDisp" else f"{test}Log2FC"]
    return table.iloc[np.lexsort([-change.abs(), ~table[f"ResultDiff{test}"].str.endswith("+")])]


@dataclass(frozen=True, eq=False, repr=False)
class Variability(Findings):
    title = "Variability"
    unshown = ("efdr", "traces", "examples")
    genes: dict[str, pd.DataFrame]  #: by group
    #: By `<group> vs <group>`, and then by test: `Mean`, `Disp` and `ResDisp`.
    comparisons: dict[str, dict[str, pd.DataFrame]]
    calls: pd.DataFrame  #: a row for each test: its cutoff, its EFDR, and the genes called
    efdr: pd.DataFrame  #: the error rates at each cutoff
    traces: pd.DataFrame  #: the draws of a few parameters
    examples: pd.DataFrame  #: denoised counts of the leading genes, in a sample of the cells
    #: By group, xarray datasets of chains × draws. `load_result` leaves these two empty.
    chains: dict[str, Any] = field(default_factory=dict, metadata=UNSAVED)
    counts: dict[str, Any] = field(default_factory=dict, metadata=UNSAVED)  #: cells × genes

    def folders(self) -> dict[str, str]:
        """Where each group's and each comparison's files go."""
        if list(self.genes) == [ALL]:
            return {ALL: ""}
        return {
            name: f"{own}/" for name, own in folder_names([*self.genes, *self.comparisons]).items()
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        folders = self.folders()
        tests = {
            folders[name] + test: _leading_first(test, table).round(3)
            for name, own in self.comparisons.items()
            for test, table in own.items()
        }
        return (
            super().tables()
            | tests
            | {f"{folders[name]}genes": own for name, own in self.genes.items()}
        )

    def remarks(self) -> list[str]:
        options, calls = self.provenance["settings"], self.calls
        variable = calls["Test"].isin(["HVG", "LVG"])
        targets = np.where(variable, options["variable_efdr"], options["efdr"])
        missed = [
            f"{own.Groups}: the {own.Called:,} calls of {own.Test} have an EFDR of {own.EFDR:.0%},"
            " as no cutoff meets the target."
            for own in calls[calls["EFDR"] > targets + 0.025].itertuples()
        ]
        return missed + [
            f"{name}: the chains mixed for {own['Mixed'].sum():,} of {len(own):,} genes, with a"
            f" median effective sample size of {own['MuESS'].median():,.0f} for μ and"
            f" {own['DeltaESS'].median():,.0f} for δ."
            + " Raise --sweeps."
            * bool(own["Mixed"].sum() < 0.9 * own["Delta"].notna().sum())
            for name, own in self.genes.items()
        ]

    def _draws(self, group: str) -> tuple[Any, np.ndarray]:
        """A group's draws, and those of its cells' sizes."""
        if group not in self.chains:
            hint = nearest(group, self.chains) if self.chains else "They are in its chains.zarr."
            raise InputError(f"There are no chains of the group {group!r} here. {hint}")
        draws = self.chains[group]
        return draws, np.concatenate((draws["nu"] * draws.get("phi", 1)).to_numpy())

    def denoised_counts(self, group: str = ALL) -> Any:
        """AnnData of the counts over each cell's size."""
        from anndata import AnnData

        draws, sizes = self._draws(group)
        values = self.counts[group].multiply(1 / np.median(sizes, axis=0)[:, None]).tocsr()
        return AnnData(
            values,
            *(pd.DataFrame(index=draws.indexes[own].rename(None)) for own in ("cell", "gene")),
        )

    def denoised_rates(self, group: str = ALL) -> pd.DataFrame:
        """Genes × cells: the expected expression given each count, over 100 of the draws."""
        draws, sizes = self._draws(group)
        mu, delta = (np.concatenate(draws[name].to_numpy()) for name in ("mu", "delta"))
        x, used = self.counts[group].T.toarray(), range(0, len(mu), -(-len(mu) // _RATE_DRAWS))
        total = sum(
            (x + 1 / delta[i, :, None]) / (np.outer(mu[i], sizes[i]) + 1 / delta[i, :, None])
            for i in used
        )
        return pd.DataFrame(
            np.median(mu, axis=0)[:, None] * total / len(used),
            draws.indexes["gene"],
            draws.indexes["cell"],
        )
