"""Cluster states by the samples that they share, and test each cluster by permutation."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ecotyper_dask.compiled import kernel
from ecotyper_dask.ecotypes.profiles import Profiles
from ecotyper_dask.linkage import average_linkage
from ecotyper_dask.model.model import CANDIDATE_COLUMNS
from ecotyper_dask.statistics import Doubles, best_jaccard, least_overlaps

SHUFFLES = 1000
BOOTSTRAPS = 200
#: With fewer samples than this the permutation test has little power.
SMALL_COHORT = 20


@kernel
def _best_cut(
    distances: Doubles, merges: NDArray[np.int64], heights: Doubles
) -> tuple[NDArray[np.int64], Doubles]:
    """The clusters with the best mean silhouette, and that of each count from 2 to n − 1.

    Clusters with no overlap at all are never joined, so counts that would need it have none.
    """
    n = len(distances)
    cluster, sizes, sums = np.arange(n), np.ones(n), distances.copy()
    best, highest, widths = np.arange(n), -np.inf, np.full(n - 2, np.nan)
    for step in range(n - 2):
        if heights[step] >= 1:
            break
        a, b = merges[step, 0], merges[step, 1]
        sizes[a], sizes[b] = sizes[a] + sizes[b], 0
        for i in range(n):
            sums[i, a] += sums[i, b]
            cluster[i] = a if cluster[i] == b else cluster[i]
        width = 0.0
        for i in range(n):
            if sizes[cluster[i]] > 1:
                within, between = sums[i, cluster[i]] / (sizes[cluster[i]] - 1), np.inf
                for other in range(n):
                    if sizes[other] > 0 and other != cluster[i]:
                        between = min(between, sums[i, other] / sizes[other])
                width += (between - within) / max(between, within, 1e-300) / n
        widths[n - 3 - step] = width
        if width >= highest - 1e-12:  # The fewest clusters win a tie.
            best, highest = cluster.copy(), max(width, highest)
    return best, widths


class _Clustering:
    """Clusters 0/1 matrices of states × samples whose rows have the given sums."""

    def __init__(
        self, sums: NDArray[np.int64], n_samples: int, jaccard_p: float, min_states: int
    ) -> None:
        self.sums, self.n, self.min_states = sums, n_samples, min_states
        spread = np.sqrt(sums * (n_samples - sums))
        self.inverse_spread = np.where(spread > 0, 1 / np.maximum(spread, 1), 0)
        self.least_overlap = np.ones((len(sums), len(sums)))
        if jaccard_p < 1:
            self.least_overlap = least_overlaps(n_samples, sums, jaccard_p)

    def __call__(
        self, top: NDArray[np.float32]
    ) -> tuple[Doubles, NDArray[np.intp], Doubles, Doubles]:
        """Jaccard indices, each state's cluster, each cluster's score, and the silhouettes."""
        overlap = (top @ top.T).astype(np.float64)
        union = np.maximum(np.add.outer(self.sums, self.sums) - overlap, 1)
        jaccard = np.where(overlap >= self.least_overlap, overlap / union, 0)
        np.fill_diagonal(jaccard, 1)
        merges, heights, _ = average_linkage(1 - jaccard, np.ones(len(top)))
        firsts, widths = _best_cut(1 - jaccard, merges, heights)
        _, cluster, sizes = np.unique(firsts, return_inverse=True, return_counts=True)
        covariance = self.n * overlap - np.outer(self.sums, self.sums)
        correlation = covariance * np.outer(self.inverse_spread, self.inverse_spread)
        np.fill_diagonal(correlation, 0)
        totals = np.bincount(cluster, (correlation * (cluster[:, None] == cluster)).sum(axis=1)) / 2
        scores = totals * np.sqrt(self.n / np.maximum(sizes * (sizes - 1) / 2, 1))
        return jaccard, cluster, np.where(sizes >= self.min_states, scores, -np.inf), widths


@dataclass(frozen=True)
class Communities:
    candidates: pd.DataFrame  #: a row for each state of each cluster that is large enough
    jaccard: pd.DataFrame  #: states × states
    silhouettes: pd.Series  #: mean width by number of clusters
    #: Each cluster's mean Jaccard index with its best match in bootstraps of the samples, scaled
    #: so that 0 is what shuffled samples give.
    stability: pd.Series

    @classmethod
    def none(cls) -> "Communities":
        return cls(
            pd.DataFrame(columns=CANDIDATE_COLUMNS), pd.DataFrame(), *[pd.Series(dtype=float)] * 2
        )


def find_communities(
    profiles: Profiles,
    *,
    jaccard_p: float,
    min_states: int,
    ecotype_p: float,
    rng: np.random.Generator,
) -> Communities:
    """Candidate ecotypes, of which those at a family-wise p ≤ `ecotype_p` are named E1, E2...

    The null shuffles each cell type's samples, clusters again, and keeps the best score.
    """
    states, top = profiles.top.index, profiles.top.to_numpy(np.float32)
    types = states.get_level_values("CellType")
    if len(states) < 3:
        return Communities.none()
    clustering = _Clustering(top.sum(axis=1).astype(np.int64), top.shape[1], jaccard_p, min_states)
    jaccard, cluster, scores, widths = clustering(top)

    present = profiles.abundance.notna().groupby(level="CellType", sort=False).any()
    blocks = [
        np.ix_(types == name, has)
        for name, has in zip(present.index, present.to_numpy(), strict=True)
    ]
    originals = [top[block] for block in blocks]
    null, shuffled = np.empty(SHUFFLES if np.isfinite(scores).any() else 0), top.copy()
    chance, stability = np.zeros((2, len(scores)))
    for i in range(len(null)):
        for block, original in zip(blocks, originals, strict=True):
            shuffled[block] = original[:, rng.permutation(original.shape[1])]
        _, by_chance, null_scores, _ = clustering(shuffled)
        null[i] = null_scores.max()
        chance += best_jaccard(cluster, by_chance, len(scores)) / len(null)
    p = (1 + (null >= scores[:, None] - 1e-9).sum(axis=1)) / (1 + len(null))
    for _ in range(BOOTSTRAPS if len(null) else 0):
        drawn = top[:, rng.integers(top.shape[1], size=top.shape[1])]
        again = _Clustering(drawn.sum(axis=1).astype(np.int64), top.shape[1], jaccard_p, min_states)
        stability += best_jaccard(cluster, again(drawn)[1], len(scores)) / BOOTSTRAPS
    stability = np.clip((stability - chance) / np.maximum(1 - chance, 0.1), 0, 1)
    passed = np.isfinite(scores) & (p <= ecotype_p)
    names = np.array(
        [f"E{n}" if ok else None for n, ok in zip(passed.cumsum(), passed, strict=True)], object
    )

    table = states.to_frame(index=False).assign(
        InitialEcotype=[f"IE{i + 1:02d}" for i in cluster],
        ID=[f"{name}_{state}" for name, state in states],
        Ecotype=names[cluster],
        Score=scores[cluster],
        PValue=p[cluster],
    )
    table = table.iloc[np.argsort(cluster, kind="stable")]
    return Communities(
        table[np.isfinite(table["Score"])].reset_index(drop=True)[CANDIDATE_COLUMNS],
        pd.DataFrame(jaccard, states, states),
        pd.Series(widths, index=range(2, len(states))).dropna(),
        pd.Series(stability, [f"IE{i + 1:02d}" for i in range(len(scores))]),
    )
