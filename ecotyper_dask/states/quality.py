"""Which initial states to keep, and the names of those that are kept."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ecotyper_dask.model.model import CellTypeModel
from ecotyper_dask.states.standardise import Floats

MIN_MARKERS = 11
_BEST = 10
_DROPOUT_Z = 1.96


def repeated_share(x: Floats) -> NDArray[np.float64]:
    """For each gene, the largest share of columns that have one and the same value."""
    if not len(x):
        return np.zeros(x.shape[1])
    ordered, position = np.sort(x, axis=0), np.arange(len(x), dtype=np.int32)[:, None]
    starts = np.ones(x.shape, bool)
    starts[1:] = ordered[1:] != ordered[:-1]
    run_start = np.maximum.accumulate(np.where(starts, position, 0), axis=0)
    return np.asarray(((position - run_start).max(axis=0) + 1) / len(x))


def measure_states(model: CellTypeModel) -> pd.DataFrame:
    """For each initial state: its markers, its false-positive index, and its marker ratio."""
    changes, markers = model.fold_changes, model.initial_markers
    markers = markers[model.usable.loc[markers.index].to_numpy()]
    positive, negative = np.split(model.basis.to_numpy(np.float64), 2)
    best = {
        state: genes.nlargest(_BEST).mean() for state, genes in markers.groupby("State")["MaxFC"]
    }
    worst = changes.apply(lambda state: state.nsmallest(_BEST).mean())
    return pd.DataFrame(
        {
            "Markers": markers["State"].value_counts().reindex(changes.columns, fill_value=0),
            "FalsePositiveIndex": negative.sum(axis=0) / positive.sum(axis=0),
            "MarkerRatio": pd.Series(best, dtype=float).reindex(changes.columns) / worst.abs(),
        },
        index=changes.columns,
    )


def _apply(reasons: pd.Series, failing: pd.Series, reason: str) -> pd.Series:
    """Give the reason to the failing states, unless fewer than two would then be left."""
    kept = reasons == ""
    return reasons.mask(kept & failing, reason) if (kept & ~failing).sum() >= 2 else reasons


def quality_filter(measures: pd.DataFrame, marker_ratio: float) -> pd.Series:
    """Why each initial state is dropped: an empty text for those that are kept."""
    reasons = pd.Series("", index=measures.index)
    reasons = _apply(reasons, measures["Markers"] < MIN_MARKERS, "too few markers")
    negative = (measures["FalsePositiveIndex"] >= 1) & ~(measures["MarkerRatio"] > marker_ratio)
    return _apply(reasons, negative, "mostly negative weights")


def dropout_measures(x: Floats, markers: pd.Series) -> pd.DataFrame:
    """Each state's mean, over its markers, of their log2 value and their repeated share.

    `x` has the assigned samples and the markers, and `markers` each one's initial state.
    """
    genes = pd.DataFrame({"Level": pd.DataFrame(x).mean().to_numpy(), "Repeats": repeated_share(x)})
    return genes.groupby(markers.to_numpy()).mean()


def dropout_filter(
    reasons: Mapping[str, pd.Series], measures: Mapping[str, pd.DataFrame]
) -> dict[str, pd.Series]:
    """Drop the states whose two dropout measures are, together, high among all cell types."""

    def scores(values: pd.DataFrame) -> pd.DataFrame:
        return ((values - values.mean()) / values.std()).fillna(0)

    outlying = scores(scores(pd.concat(measures)).sum(axis=1)) >= _DROPOUT_Z
    failing = set(outlying.index[outlying])
    return {
        name: _apply(
            own, pd.Series([(name, s) in failing for s in own.index], own.index), "dropout"
        )
        for name, own in reasons.items()
    }


def name_states(profiles: pd.DataFrame) -> pd.Series:
    """S01, S02... for the columns of `profiles`, in leaf order of their complete-linkage tree."""
    from scipy.cluster.hierarchy import leaves_list, linkage

    order = (
        leaves_list(linkage(profiles.T.fillna(0), "complete"))
        if profiles.shape[1] > 1 and len(profiles)
        else range(profiles.shape[1])
    )
    names = pd.Index([f"S{i + 1:02d}" for i in range(len(order))], name="State")
    return pd.Series(profiles.columns[list(order)], index=names, name="InitialState")
