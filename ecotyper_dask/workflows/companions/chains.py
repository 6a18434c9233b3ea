"""BASiCS chains as Dask futures. Each stretch of sweeps is a checkpoint, which the next resumes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ecotyper_dask import settings
from ecotyper_dask.basics import model, sampler
from ecotyper_dask.basics.model import Data, State
from ecotyper_dask.engine import checkpoints
from ecotyper_dask.engine.checkpoints import Arrays, csr_from
from ecotyper_dask.states.draw import generator
from ecotyper_dask.workflows.run import Run

_STRETCH = 250


def _named(prefix: str, parts: Any) -> Arrays:
    return {f"{prefix}.{name}": np.asarray(own) for name, own in parts._asdict().items()}


def _started(shared: Path, regression: bool, empirical: bool) -> Arrays:
    own = checkpoints.load(shared)
    data, state = model.prepare(
        csr_from(own),
        own["batches"],
        own["spike_totals"],
        float(own["spike_input"]),
        regression=regression,
        empirical=empirical,
    )
    return _named("data", data) | _named("state", state)


def _swept(
    start: Path, last: Path, name: str, seed: int, first: int, stop: int, burn_in: int, thin: int
) -> Arrays:
    saved: dict[str, Any] = checkpoints.load(start, "data.")
    data = Data(**{key: own if own.ndim else own.item() for key, own in saved.items()})
    state, rng = (
        State(**checkpoints.load(last, "state.")),
        generator(seed, "chain", name, str(first)),
    )
    state = state if first else sampler.scattered(state, rng)
    draws = list(sampler.sample(data, state, range(first, stop), burn_in, thin, rng))
    kept = {
        f"draws.{key}": np.array([own[key] for own in draws], np.float32)
        for key in (draws[0] if draws else ())
    }
    return _named("state", state) | kept


def run_chains(run: Run, groups: Mapping[str, Arrays]) -> dict[str, Arrays]:
    """For each group, each parameter's chains × draws × genes, cells or batches."""
    options: settings.Variability = run.settings
    jobs = [
        (run.engine.share(own), options.regression, options.empirical_bayes)
        for own in groups.values()
    ]
    starts = dict(zip(groups, run.engine.save("Pooling cells", _started, jobs), strict=True))
    chains = {(name, i): [start] for name, start in starts.items() for i in range(options.chains)}
    for first in range(0, options.sweeps, _STRETCH):
        stretch = first, min(first + _STRETCH, options.sweeps), options.burn_in, options.thin
        paths = run.engine.save(
            f"Sweeps {first + 1:,} to {stretch[1]:,} of {options.sweeps:,}",
            _swept,
            [
                (own[0], own[-1], f"{name} {i}", options.seed, *stretch)
                for (name, i), own in chains.items()
            ],
            [float(len(groups[name]["data"])) for name, _ in chains],
        )
        for own, path in zip(chains.values(), paths, strict=True):
            own.append(path)
    found = {}
    for name in groups:
        parts = [
            checkpoints.load(path, "draws.")
            for i in range(options.chains)
            for path in chains[name, i]
        ]
        parts = [own for own in parts if own]
        joined = {key: np.concatenate([own.pop(key) for own in parts]) for key in list(parts[0])}
        found[name] = {
            key: own.reshape(options.chains, -1, *own.shape[1:]) for key, own in joined.items()
        }
    return found
