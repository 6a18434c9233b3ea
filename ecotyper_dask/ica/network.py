"""Communities of components, by Markov clustering of their reciprocal best hits."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ecotyper_dask.errors import RunError
from ecotyper_dask.statistics import Doubles, by_size

_ROUNDS = 100
DRIVER_SD = 3


def markov_clusters(weights: Doubles, least: int) -> NDArray[np.intp]:
    """Each node's community, by falling size from 0, or −1 in one of under `least` nodes."""
    flow = weights + np.eye(len(weights))
    flow /= flow.sum(axis=0)
    for _ in range(_ROUNDS):
        before, flow = flow, (flow @ flow) ** 2
        flow /= flow.sum(axis=0)
        flow[flow < 1e-30] = 0
        if np.abs(flow - before).max() < 1e-14:
            break
    else:
        raise RunError(f"Markov clustering did not settle in {_ROUNDS} rounds. Try another --seed.")
    labels = by_size((flow > 1e-9).argmax(axis=0))
    return np.where(np.bincount(labels)[labels] >= least, labels, -1)


def aligning_signs(members: pd.DataFrame) -> pd.Series:
    """What turns each member (a column of genes) the way that most of them point."""
    r = members.corrwith(members.iloc[:, 0])
    return (1 if (r > 0).sum() >= (r < 0).sum() else -1) * np.sign(r).replace(0, 1).fillna(1)


def tails(metagenes: pd.DataFrame) -> pd.DataFrame:
    """Genes × communities: 1 or −1 for a driver gene, beyond three standard deviations, or 0."""
    z = (metagenes - metagenes.mean()) / metagenes.std()
    return (z > DRIVER_SD).astype(int) - (z < -DRIVER_SD)
