"""What each sample holds of each kept state."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray


@dataclass(frozen=True)
class Profiles:
    """Tables of (cell type, state) × samples."""

    abundance: pd.DataFrame  #: missing where the sample lacks the cell type
    top: pd.DataFrame  #: whether the state is the sample's top one; every tie counts
    first: pd.DataFrame  #: the same, with only the first of a tie

    @classmethod
    def of(cls, cell_type: str, abundance: pd.DataFrame, states: pd.Series) -> "Profiles":
        """From the abundances (samples × initial states), and the kept states' initial names."""
        rows = pd.MultiIndex(
            [[cell_type], states.index],
            [[0] * len(states), range(len(states))],
            names=["CellType", "State"],
        )
        values, at = abundance.to_numpy(np.float64), abundance.columns.get_indexer(states)
        known = np.nan_to_num(values, nan=-1)
        kept, first = values[:, at].T, at[:, None] == known.argmax(axis=1)
        top = kept == known.max(axis=1)
        return cls(*(pd.DataFrame(x, rows, abundance.index) for x in (kept, top, first)))

    @classmethod
    def join(cls, parts: Sequence["Profiles"], samples: pd.Index) -> "Profiles":
        def joined(name: str, fill: float) -> pd.DataFrame:
            return pd.concat(
                [getattr(p, name).reindex(columns=samples, fill_value=fill) for p in parts]
            )

        return cls(joined("abundance", np.nan), joined("top", False), joined("first", False))


def cell_shares(
    labels: NDArray[np.integer], samples: pd.Categorical, initial_states: pd.Index
) -> pd.DataFrame:
    """The share of each sample's cells (samples × initial states) in each state.

    Samples with no labelled cell have no row, and a state with no cell at all is missing.
    """
    known, rank = (labels >= 0) & (samples.codes >= 0), len(initial_states)
    cells = samples.codes[known].astype(np.intp) * rank + labels[known]
    counts = np.bincount(cells, minlength=len(samples.categories) * rank).reshape(-1, rank)
    table = pd.DataFrame(counts, samples.categories, initial_states, dtype=float)[
        counts.any(axis=1)
    ]
    table.loc[:, ~counts.any(axis=0)] = np.nan
    return table.div(table.sum(axis=1), axis=0)
