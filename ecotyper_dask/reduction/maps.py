"""Two-dimensional embeddings, by openTSNE and umap-learn."""

import threading
import warnings
from importlib.util import find_spec

import numpy as np

from ecotyper_dask.errors import InputError
from ecotyper_dask.statistics import Doubles

_LIBRARIES = {"tsne": "openTSNE", "umap": "umap"}
#: Numba's default thread pool ends the process if two threads use it at once.
_ONE_UMAP = threading.Lock()


def require(method: str) -> None:
    if find_spec(_LIBRARIES[method]) is None:
        raise InputError(f"This needs {_LIBRARIES[method]}. Install 'ecotyper-dask[embed]'.")


def tsne(space: Doubles, seed: int, perplexity: float) -> Doubles:
    from openTSNE import TSNE

    return np.asarray(TSNE(perplexity=perplexity, neighbors="exact", random_state=seed).fit(space))


def umap(space: Doubles, seed: int, neighbours: int, min_dist: float) -> Doubles:
    with _ONE_UMAP, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It warns of its optional parts, and of a fixed seed.
        from umap import UMAP

        model = UMAP(
            int(neighbours), metric="cosine", min_dist=min_dist, random_state=seed, n_jobs=1
        )
        return np.asarray(model.fit_transform(space), np.float64)
