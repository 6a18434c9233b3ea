"""Slow, obvious versions of the companion methods. Benchmarks use them too."""

import numpy as np


def scdeed_scores(space, embedding):
    found, half = [], len(space) // 2
    for cell in range(len(space)):
        before, after = (
            np.delete(np.linalg.norm(own - own[cell], axis=1), cell) for own in (space, embedding)
        )
        nearest = np.argsort(before, kind="stable")[:half]
        found.append(np.corrcoef(after[nearest], np.sort(after)[:half])[0, 1])
    return np.array(found)
