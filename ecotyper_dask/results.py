"""What the workflows return. Every table and figure is made from these objects alone."""

import html
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ecotyper_dask.ecotypes.communities import Communities
from ecotyper_dask.ecotypes.profiles import Profiles
from ecotyper_dask.errors import InputError, some
from ecotyper_dask.io.names import match
from ecotyper_dask.model.model import CellTypeModel, Model
from ecotyper_dask.states.markers import top_states

_FILTERED = "its top state was filtered out"
_FLAT = "no gene of the model varies in it"


@dataclass(frozen=True, eq=False, repr=False)
class States:
    """One cell type's states in the data."""

    model: CellTypeModel
    rows: NDArray[np.intp]  #: where its cells or samples stand in `Result.annotation`
    initial_abundances: pd.DataFrame  #: those columns × initial states
    shown: pd.DataFrame  #: standardised genes × a sample of those columns

    @classmethod
    def of(
        cls,
        model: CellTypeModel,
        ids: pd.Index,
        rows: NDArray[np.intp],
        abundances: NDArray[np.float32],
        shown: pd.DataFrame,
    ) -> "States":
        """From all the input's IDs, by whose positions `rows` and the columns of `shown` go."""
        table = pd.DataFrame(abundances, ids[rows], model.basis.columns)
        return cls(model, rows, table, shown.set_axis(ids[shown.columns], axis=1))

    @cached_property
    def initial_codes(self) -> NDArray[np.intp]:
        return top_states(self.initial_abundances.to_numpy())

    @cached_property
    def labels(self) -> pd.DataFrame:
        """The `State` and `InitialState` of each column."""
        codes, abundances = self.initial_codes, self.initial_abundances
        return pd.DataFrame(
            {
                "State": pd.Categorical.from_codes(
                    self.model.kept_codes(codes), self.model.states.index
                ),
                "InitialState": pd.Categorical.from_codes(codes, abundances.columns),
            },
            abundances.index,
        )

    @property
    def abundances(self) -> pd.DataFrame:
        """Kept states × columns. What a column lacks to 1 is the filtered states' share."""
        states = self.model.states
        return self.initial_abundances[states.to_numpy()].set_axis(states.index, axis=1).T

    @cached_property
    def heatmap(self) -> pd.DataFrame:
        """Markers × the assigned columns of the sample, by state and then by its abundance."""
        sample = self.labels.loc[self.shown.columns].assign(
            Abundance=self.initial_abundances.loc[self.shown.columns].max(axis=1)
        )
        order = sample.dropna().sort_values(["State", "Abundance"], ascending=[True, False]).index
        return self.shown.loc[
            self.model.markers.index.intersection(self.shown.index, sort=False), order
        ]

    def __repr__(self) -> str:
        return f"States\n{self.labels['State'].value_counts(sort=False, dropna=False).to_string()}"


@dataclass(frozen=True, eq=False)
class SampleEcotypes:
    table: pd.DataFrame  #: a row for each sample: `Ecotype`, `Reason` and the evidence
    abundance: pd.DataFrame  #: ecotypes × samples
    profiles: Profiles | None = None
    note: str = ""  #: why there is no ecotype, if there is none


@dataclass(frozen=True, eq=False)
class Layout:
    """What the input's columns are. Labels are missing where the annotation has none."""

    annotation: pd.DataFrame  #: a row for each cell or sample, indexed by ID
    #: For cells, each one's type. Other columns have a state in every cell type.
    cell_types: pd.Categorical | None = None
    samples: pd.Categorical | None = None  #: for cells, each one's sample
    excluded: pd.Categorical | None = None  #: why a column takes no part
    colour_bars: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    model: Model
    layout: Layout
    states: dict[str, States]
    skipped: dict[str, str]  #: the cell types with no states, and why
    ecotypes: SampleEcotypes
    provenance: dict[str, Any]

    @property
    def noun(self) -> str:
        return "samples" if self.layout.cell_types is None else "cells"

    @cached_property
    def assignments(self) -> pd.DataFrame:
        """A row for every cell, or every sample and cell type, with its state or the reason."""
        ids, types = self.layout.annotation.index, self.layout.cell_types
        names = sorted([*self.states, *self.skipped])
        repeats = len(names) if types is None else 1
        if types is None:
            types = pd.Categorical.from_codes(np.repeat(np.arange(repeats), len(ids)), names)
        state, initial = np.full((2, len(types)), None)
        abundance = np.full(len(types), np.nan, np.float32)
        reasons = [
            self.skipped.get(name, "not in this cell type's matrix") for name in types.categories
        ]
        reason = np.array([*reasons, "no cell type"], object)[types.codes]
        if self.layout.excluded is not None:
            excluded = np.tile(self.layout.excluded.to_numpy(object), repeats)
            reason = np.where(pd.isna(excluded), reason, excluded)
        for name, own in self.states.items():
            at = own.rows + (names.index(name) * len(ids) if self.layout.cell_types is None else 0)
            state[at], initial[at] = own.labels["State"], own.labels["InitialState"]
            found = own.initial_codes >= 0
            abundance[at[found]] = own.initial_abundances.to_numpy().max(axis=1)[found]
            reason[at] = np.array([_FLAT, _FILTERED, None])[
                found.astype(int) + own.labels["State"].notna()
            ]
        return pd.DataFrame(
            {
                "ID": np.tile(ids, repeats),
                "CellType": types,
                "State": pd.Categorical(state),
                "InitialState": pd.Categorical(initial),
                "Abundance": abundance,
                "Reason": pd.Categorical(reason),
            }
        )

    @property
    def samples(self) -> pd.DataFrame:
        """A row for every sample, with its ecotype or the reason that it has none."""
        return self.ecotypes.table[["Ecotype", "Reason"]].reset_index()

    def _per_column(self) -> pd.DataFrame:
        """What `annotate` adds, for each input column."""
        ids, ecotype = self.layout.annotation.index, self.ecotypes.table["Ecotype"]
        if self.layout.cell_types is None:
            table = {
                f"ecotyper_state_{name}": own.labels["State"] for name, own in self.states.items()
            }
            return pd.DataFrame(table | {"ecotyper_ecotype": ecotype.astype("category")}).reindex(
                ids
            )
        rows = self.assignments
        label = (rows["CellType"].astype(str) + "_" + rows["State"].astype(str)).where(
            rows["State"].notna()
        )
        samples = self.layout.samples if self.layout.samples is not None else [None] * len(ids)
        table = {
            "ecotyper_state": pd.Categorical(label),
            "ecotyper_abundance": rows["Abundance"].to_numpy(),
            "ecotyper_ecotype": pd.Categorical(ecotype.reindex(np.asarray(samples))),
        }
        return pd.DataFrame(table, ids)

    def annotate(self, adata: Any) -> None:
        """Add states and ecotypes to `adata.obs`, matched by ID, as columns named `ecotyper_*`."""
        table = self._per_column()
        found = match(adata.obs_names, table.index)
        if (found < 0).all():
            raise InputError(
                f"None of the AnnData object's names ({some(adata.obs_names, 3)}) is in the result "
                f"({some(table.index, 3)}). Annotate the data that the result came from."
            )
        for name, values in table.reset_index(drop=True).reindex(found).items():
            adata.obs[str(name).replace("/", "_")] = values.array

    def summary(self) -> pd.DataFrame:
        """For each cell type with states: its rank, its kept states, and how many got one."""
        rows = {
            name: (
                own.model.rank,
                len(own.model.states),
                len(own.rows),
                own.labels["State"].notna().sum(),
            )
            for name, own in self.states.items()
        }
        return pd.DataFrame.from_dict(
            rows, "index", columns=["Rank", "States", self.noun.capitalize(), "Assigned"]
        )

    def _remarks(self) -> list[str]:
        lines = [f"Skipped {name}: {reason}." for name, reason in self.skipped.items()]
        if self.ecotypes.note:
            return [*lines, f"No ecotypes: {self.ecotypes.note}."]
        ecotype, count = self.ecotypes.table["Ecotype"], len(self.ecotypes.abundance)
        return [
            *lines,
            (
                f"Ecotypes: {count}, with {ecotype.notna().sum():,} of {len(ecotype):,} samples"
                " assigned."
            ),
        ]

    def __repr__(self) -> str:
        table = [self.summary().to_string()] if self.states else []
        return "\n".join([*table, *self._remarks()])

    def _repr_html_(self) -> str:
        remarks = "".join(f"<p>{html.escape(line)}</p>" for line in self._remarks())
        return f"{self.summary().to_html()}{remarks}"


@dataclass(frozen=True, eq=False, repr=False)
class Discovery(Result):
    """A new model, with the states and ecotypes of the data that it was learnt from."""

    cophenetic: pd.DataFrame  #: `CellType`, `Rank`, `Cophenetic`
    quality: dict[str, pd.DataFrame]  #: each initial state's measures, and why it was dropped
    communities: Communities
    fixed_ranks: frozenset[str]  #: the cell types whose rank the user set
