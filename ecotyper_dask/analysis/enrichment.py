"""Over-representation and preranked GSEA (Subramanian et al. 2005) of gene sets."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from ecotyper_dask.compiled import kernel
from ecotyper_dask.io.names import r_spelling
from ecotyper_dask.statistics import Doubles, benjamini_hochberg

Positions = NDArray[np.intp]
ORA_COLUMNS = ["GeneSet", "Size", "Overlap", "FoldEnrichment", "P", "Q", "Genes"]
GSEA_COLUMNS = ["GeneSet", "Size", "ES", "NES", "P", "Q", "LeadingEdge"]


def among(
    sets: Mapping[str, Sequence[str]], background: pd.Index, least: int, most: int
) -> dict[str, Positions]:
    """The sets with so many genes in the background, as positions in it."""
    at = {r_spelling(gene): i for i, gene in enumerate(background)}
    found = {
        name: {at.get(r_spelling(gene), -1) for gene in own} - {-1} for name, own in sets.items()
    }
    return {
        name: np.array(sorted(own), np.intp)
        for name, own in found.items()
        if least <= len(own) <= min(most, len(background) - 1)
    }


def over_representation(chosen: pd.Series, sets: Mapping[str, Positions]) -> pd.DataFrame:
    """The upper hypergeometric tail of each set's overlap with the `chosen` genes."""
    mask, genes = chosen.to_numpy(bool), chosen.index.to_numpy()
    hits = [own[mask[own]] for own in sets.values()]
    size, overlap = (np.array([len(own) for own in side], int) for side in (sets.values(), hits))
    # Few of the pairs differ, and SciPy's tail is slow.
    pairs, back = np.unique(np.column_stack([overlap, size]), axis=0, return_inverse=True)
    p = stats.hypergeom.sf(pairs[:, 0] - 1, len(mask), pairs[:, 1], mask.sum())[back.ravel()]
    fold = overlap / size * len(mask) / max(mask.sum(), 1)
    names = [",".join(genes[own]) for own in hits]
    columns = [list(sets), size, overlap, fold, p, benjamini_hochberg(p), names]
    return pd.DataFrame(dict(zip(ORA_COLUMNS, columns, strict=True))).sort_values(
        "P", kind="stable"
    )


@kernel
def _score(weights: Doubles, ranks: Positions) -> tuple[float, int]:
    """The running sum's furthest point from 0, and the hit at which it lies. `ranks` ascend."""
    total = 0.0
    for rank in ranks:
        total += weights[rank]
    gain, loss = 1 / total, 1 / (len(weights) - len(ranks))
    climbed, high, low, peak, trough = 0.0, 0.0, 0.0, 0, 0
    for i, rank in enumerate(ranks):
        fallen = (rank - i) * loss
        if climbed - fallen < low:
            low, trough = climbed - fallen, i
        climbed += weights[rank] * gain
        if climbed - fallen > high:
            high, peak = climbed - fallen, i
    return (high, peak) if high > -low else (low, trough)


@kernel
def _null(weights: Doubles, sizes: Positions, count: int, rng: np.random.Generator) -> Doubles:
    """Scores of random sets (sizes × count). One growing set serves all the ascending sizes."""
    null, order = np.empty((len(sizes), count)), np.arange(len(weights))
    ranks = np.empty(sizes[-1], np.intp)
    for turn in range(count):
        wanted = 0
        for size in range(sizes[-1]):
            other, at = size + int(rng.random() * (len(order) - size)), size
            order[size], order[other] = order[other], order[size]
            while at and ranks[at - 1] > order[size]:
                ranks[at] = ranks[at - 1]
                at -= 1
            ranks[at] = order[size]
            if size + 1 == sizes[wanted]:
                null[wanted, turn] = _score(weights, ranks[: size + 1])[0]
                wanted += 1
    return null


def gsea(
    scores: pd.Series, sets: Mapping[str, Positions], permutations: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Each set's enrichment towards the high or low scores, against random sets of its size."""
    order = np.argsort(-scores.to_numpy(), kind="stable")
    weights, genes = (
        np.abs(scores.to_numpy(np.float64))[order] + 1e-12,
        scores.index.to_numpy()[order],
    )
    sizes, place, rows = np.unique([len(own) for own in sets.values()]), np.argsort(order), []
    nulls = dict(zip(sizes, _null(weights, sizes, permutations, rng), strict=True)) if sets else {}
    for name, own in sets.items():
        ranks = np.sort(place[own])
        score, turn = _score(weights, ranks)
        null = np.abs(nulls[len(own)][(nulls[len(own)] > 0) == (score > 0)])
        p = (1 + (null >= abs(score)).sum()) / (1 + len(null))
        edge = ranks[: turn + 1] if score > 0 else ranks[turn:][::-1]
        normalised = score / null.mean() if len(null) else np.nan
        rows.append((name, len(own), score, normalised, p, np.nan, ",".join(genes[edge])))
    table = pd.DataFrame(rows, columns=GSEA_COLUMNS)
    table["Q"] = benjamini_hochberg(table["P"].to_numpy(np.float64))
    return table.iloc[np.lexsort([-table["NES"].abs(), table["P"]])]
