"""The number of states, from the cophenetic coefficient at each rank."""

import pandas as pd

from ecotyper_dask.settings import RankRule


def ranks_to_fit(max_states: int, shape: tuple[int, int], dimension: int | None) -> range:
    """From 2 up, within the matrix's shape and, where it is known, twice its dimension."""
    highest = min(max_states, shape[0] - 1, shape[1])
    return range(2, (highest if dimension is None else min(highest, 2 * dimension + 1)) + 1)


def choose_rank(
    curve: pd.Series, cutoff: float, rule: RankRule, dimension: int | None = None
) -> int:
    """Choose from `curve`, the coefficients by rank.

    A crossing is a rank below the cutoff whose two predecessors are not. The choice is the last
    crossing (or the first), or the rank before it if that is at least as near the cutoff.
    """
    stable = curve >= cutoff
    crossings = [r for r in curve.index[2:] if not stable[r] and stable[r - 1] and stable[r - 2]]
    if crossings:
        rank = crossings[0 if rule == "first" else -1]
        return int((curve.loc[[rank - 1, rank]] - cutoff).abs().idxmin())
    if rule == "bounded" and dimension is not None:
        supported = curve.index[stable & (curve.index <= dimension + 1)]
        return int(supported.max() if len(supported) else curve.idxmax())
    return int(curve.diff(-1).fillna(-2).idxmax())
