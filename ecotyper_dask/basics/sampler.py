"""A chain, a stretch of sweeps at a time."""

from collections.abc import Iterator

import numpy as np

from ecotyper_dask.basics.cell_steps import update_cells
from ecotyper_dask.basics.gene_steps import trends, update_genes
from ecotyper_dask.basics.model import Data, State
from ecotyper_dask.statistics import Doubles

DIMENSIONS = {
    **dict.fromkeys(("mu", "delta", "epsilon"), ("gene",)),
    **dict.fromkeys(("nu", "s", "phi"), ("cell",)),
    "theta": ("batch",),
    "beta": ("term",),
    "sigma2": (),
}


def scattered(state: State, rng: np.random.Generator) -> State:
    """A start of its own for a chain, so that chains that agree have shown something."""
    return state._replace(
        delta=state.delta + rng.normal(0, 0.5, len(state.delta)),
        theta=np.log(rng.uniform(0.2, 1, len(state.theta))),
    )


def _draw(data: Data, state: State) -> dict[str, Doubles]:
    logs = {
        "mu": state.mu,
        "delta": state.delta,
        "nu": state.size - state.phi,
        "s": state.s,
        "theta": state.theta,
    }
    draw = {
        name: np.exp(own)
        for name, own in (logs | ({"phi": state.phi} if data.spike_input else {})).items()
    }
    if data.regression:
        draw |= {
            "epsilon": state.delta - trends(state),
            "beta": state.beta.copy(),
            "sigma2": np.exp(2 * state.sigma[0]),
        }
    return draw


def sample(
    data: Data, state: State, sweeps: range, burn_in: int, thin: int, rng: np.random.Generator
) -> Iterator[dict[str, Doubles]]:
    """Advance the state in place, and yield the draws that are kept."""
    for sweep in sweeps:
        rate = 1 / np.sqrt(4 + sweep) if sweep < burn_in else 0.0
        update_genes(data, state, rate, rng)
        update_cells(data, state, rate, rng)
        if sweep >= burn_in and (sweep - burn_in) % thin == thin - 1:
            yield _draw(data, state)
