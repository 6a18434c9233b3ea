"""Updates of ν, φ, s and θ. A step in ν carries s along, since θ can tie them tightly."""

import math

import numpy as np

from ecotyper_dask.basics.likelihood import cell_values, nodes_for, weights_at
from ecotyper_dask.basics.metropolis import REACH, accepts, jump, tuned
from ecotyper_dask.basics.model import Data, State
from ecotyper_dask.compiled import kernel
from ecotyper_dask.statistics import Doubles

_ROUNDS = 2
_WIDEST = 0.5


@kernel
def _capture_gain(data: Data, state: State, cell: int, step: float) -> float:
    """Of a step in a cell's log ν and log s, for the spike-ins and the prior."""
    expected = np.exp(state.s[cell]) + data.spike_input * np.exp(state.size[cell] - state.phi[cell])
    return float(step * (1 + data.spike_totals[cell]) - np.expm1(step) * expected)


@kernel
def _sizes(
    data: Data, state: State, nodes: Doubles, values: Doubles, rate: float, rng: np.random.Generator
) -> None:
    weights = np.empty(len(nodes))
    for cell in range(len(values)):
        now, width = 0.0, state.size_widths[cell]
        for turn in range(_ROUNDS + 1):
            step, new = width * jump(rng) if turn else 0.0, 0.0
            weights_at(nodes, state.size[cell] + step, weights)
            for m in range(len(nodes)):
                new += weights[m] * values[cell, m]
            accepted = not turn or accepts(new - now + _capture_gain(data, state, cell, step), rng)
            if accepted:
                now, state.size[cell], state.s[cell] = (
                    new,
                    state.size[cell] + step,
                    state.s[cell] + step,
                )
        state.size_widths[cell] = min(tuned(width, accepted, rate), _WIDEST)


@kernel
def _contents(data: Data, state: State, rng: np.random.Generator) -> None:
    """Two cells trade φ, each keeping its size φν."""
    n, phi = len(state.phi), state.phi
    for _ in range(2 * n):
        a, b = int(rng.random() * n), int(rng.random() * n)
        both = np.exp(phi[a]) + np.exp(phi[b])
        odds = (
            phi[a]
            - phi[b]
            + 3 * jump(rng) / np.sqrt(2 + min(data.spike_totals[a], data.spike_totals[b]))
        )
        fall_a = phi[a] - np.log(both / (1 + np.exp(-odds)))
        fall_b = phi[b] - np.log(both / (1 + np.exp(odds)))
        gain = _capture_gain(data, state, a, fall_a) + _capture_gain(data, state, b, fall_b)
        if a != b and accepts(gain - fall_a - fall_b, rng):
            phi[a], state.s[a] = phi[a] - fall_a, state.s[a] + fall_a
            phi[b], state.s[b] = phi[b] - fall_b, state.s[b] + fall_b


@kernel
def _noise(excess: float, nu: float, shape: float) -> float:
    """The log density of a cell's log s = `nu` + `excess` and of its log ν, less a term in θ."""
    return float(excess - np.exp(nu + excess) - shape * (excess + np.exp(-excess)))


@kernel
def _technical(data: Data, state: State, rng: np.random.Generator) -> None:
    """Each s, and each θ: alone, and then with the gaps between s and ν scaled to match."""
    nu = state.size - state.phi
    for cell in range(len(nu)):
        shape, old = np.exp(-state.theta[data.batches[cell]]), state.s[cell] - nu[cell]
        new = old + 2 * jump(rng) / np.sqrt(1 + shape)
        if accepts(_noise(new, nu[cell], shape) - _noise(old, nu[cell], shape), rng):
            state.s[cell] = nu[cell] + new
    for batch in range(len(state.theta)):
        cells = np.flatnonzero(data.batches == batch)
        for power in (0.0, 0.5, 0.5):
            step = jump(rng) * (3 / np.sqrt(len(cells)) if not power else 2 * rng.random())
            gain = len(cells) * power * step
            for sign, theta, scale in (
                (-1, state.theta[batch], 1.0),
                (1, state.theta[batch] + step, np.exp(power * step)),
            ):
                shape = np.exp(-theta)
                gain += sign * (
                    theta - np.exp(theta) - len(cells) * (shape * theta + math.lgamma(shape))
                )
                for i in cells:
                    gain += sign * _noise(scale * (state.s[i] - nu[i]), nu[i], shape)
            if state.theta[batch] + step > -15 and accepts(gain, rng):
                state.theta[batch] += step
                for i in cells:
                    state.s[i] = nu[i] + np.exp(power * step) * (state.s[i] - nu[i])


def update_cells(data: Data, state: State, rate: float, rng: np.random.Generator) -> None:
    nodes = nodes_for(state.size, _ROUNDS * REACH * state.size_widths.max())
    _sizes(data, state, nodes, cell_values(data, state, nodes), rate, rng)
    if data.spike_input:
        _contents(data, state, rng)
    _technical(data, state, rng)
