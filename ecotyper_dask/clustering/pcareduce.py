"""pcaReduce (Žurauskienė and Yau 2016): merge two clusters, drop a component, and repeat."""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from ecotyper_dask.clustering.kmeans import kmeans
from ecotyper_dask.statistics import Doubles

COMPONENTS = 30


def _joint_density(a: tuple[int, Doubles, Doubles], b: tuple[int, Doubles, Doubles]) -> float:
    """The log density of two clusters' cells under one Gaussian, from size, mean and scatter."""
    n, identity = a[0] + b[0], np.eye(len(a[1]))
    covariance = 0.05 * identity
    for size, _, scatter in (a, b):
        covariance = covariance + size / n * (scatter / (size - 1) if size > 1 else identity)
    scatter = a[2] + b[2] + a[0] * b[0] / n * np.outer(a[1] - b[1], a[1] - b[1])
    constant = np.linalg.slogdet(2 * np.pi * covariance)[1]
    return float(-(n * constant + np.trace(np.linalg.solve(covariance, scatter))) / 2)


def pcareduce(scores: Doubles, rng: np.random.Generator, *, sampled: bool) -> NDArray[np.intp]:
    """The partitions into 2, 3... clusters, up to one more than there are components.

    The likeliest pair merges, or else one that is `sampled` in proportion to its likelihood.
    """
    (labels,) = kmeans(scores, [scores.shape[1]], scores.shape[1] + 1, 1, rng)
    every = [labels]
    for width in range(scores.shape[1], 1, -1):
        clusters = []
        for own in (scores[labels == i, :width] for i in range(width + 1)):
            centred = own - own.mean(axis=0)
            clusters.append((len(own), own.mean(axis=0), centred.T @ centred))
        pairs = list(combinations(range(width + 1), 2))
        densities = np.array([_joint_density(clusters[i], clusters[j]) for i, j in pairs])
        kept, gone = pairs[np.argmax(densities + sampled * rng.gumbel(size=len(pairs)))]
        labels = np.where(labels == gone, kept, labels - (labels > gone))
        every.append(labels)
    return np.array(every[::-1])
