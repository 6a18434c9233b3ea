"""Updates of μ, δ and the trend between them."""

import numpy as np

from ecotyper_dask.basics.likelihood import gene_weights, of_dispersion, of_gene
from ecotyper_dask.basics.metropolis import accepts, jump, tuned
from ecotyper_dask.basics.model import TERMS, Data, State
from ecotyper_dask.compiled import kernel
from ecotyper_dask.least_squares import mix, solve_within, times, weighted_gram
from ecotyper_dask.statistics import Doubles

_ROUNDS = 2
_FREEDOM = 5
_BUMP = 1 / 1.2**2


@kernel
def _terms(mu: float, low: float, high: float, out: Doubles) -> None:
    """The bumps' centres run from the lowest log μ to the highest. Each follows from the last."""
    place = (mu - low) / (high - low + 1e-12) * (TERMS - 3)
    out[0], out[1], out[2] = 1, mu, np.exp(-_BUMP * place**2 / 2)
    ratio = np.exp(_BUMP * (place - 0.5))
    for term in range(3, TERMS):
        out[term], ratio = out[term - 1] * ratio, ratio * np.exp(-_BUMP)


@kernel
def _trend(beta: Doubles, mu: float, low: float, high: float, scratch: Doubles) -> float:
    _terms(mu, low, high, scratch)
    total = 0.0
    for term in range(TERMS):
        total += beta[term] * scratch[term]
    return total


@kernel
def trends(state: State) -> Doubles:
    """Each gene's expected log δ, which without regression is 0."""
    low, high, scratch = state.mu.min(), state.mu.max(), np.empty(TERMS)
    return np.array([_trend(state.beta, mu, low, high, scratch) for mu in state.mu])


@kernel
def _prior(residual: float, variance: float, regression: bool) -> float:
    if not regression:
        return -(residual**2)
    return float(-(_FREEDOM + 1) / 2 * np.log(1 + residual**2 / (_FREEDOM * variance)))


@kernel
def _shift_gain(data: Data, state: State, sums: Doubles, shift: float) -> float:
    """Of lowering every log μ and raising every log ν and log s, with each residual kept.

    `sums` are those of log μ − m, of s and of ν. No gene's likelihood changes.
    """
    gain = shift * (2 * sums[0] - len(state.mu) * shift + len(state.s) + sums[3])
    gain -= np.exp(shift) * (sums[1] + data.spike_input * sums[2])
    return float(
        gain - (state.beta[0] + state.beta[1] * shift) ** 2 / (2 * np.exp(2 * state.sigma[0]))
    )


@kernel
def _each_gene(
    data: Data,
    state: State,
    sizes: Doubles,
    weights: Doubles,
    rate: float,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """Returns the shift that is now due, and the log likelihood after it.

    Without spike-ins, a step in one log μ comes with the shift that restores their sum.
    """
    mu, delta, regression = state.mu, state.delta, data.regression
    variance, fitted, scratch = np.exp(2 * state.sigma[0]), trends(state), np.empty(TERMS)
    nu = np.exp(state.size - state.phi)
    sums = np.array(
        [(mu - data.prior_means).sum(), np.exp(state.s).sum(), nu.sum(), data.spike_totals.sum()]
    )
    share = 0.0 if data.spike_input else 1 / (data.gene_totals > 0).sum()
    low, high, shift, total = mu.min(), mu.max(), 0.0, 0.0
    for gene in range(len(mu)):
        own = of_gene(data, sizes, weights, gene, mu[gene], delta[gene])
        other = of_dispersion(data, gene, delta[gene])
        for _ in range(_ROUNDS):
            old, step = mu[gene], state.mu_widths[gene] * jump(rng)
            moved = shift + step * share * (data.gene_totals[gene] > 0)
            new_own = of_gene(data, sizes, weights, gene, old + step, delta[gene])
            gain = new_own - own - step * (2 * (old - data.prior_means[gene] - moved) + step)
            gain += _shift_gain(data, state, sums, moved) - _shift_gain(data, state, sums, shift)
            if regression and not (low < min(old, old + step) and max(old, old + step) < high):
                # The bumps move, and every trend with them. That is dear, so it is a second test.
                accepted = accepts(gain, rng)
                if accepted:
                    mu[gene], gain = old + step, 0.0
                    refitted = trends(state)
                    for i in range(len(mu)):
                        gain += _prior(delta[i] - refitted[i], variance, True)
                        gain -= _prior(delta[i] - fitted[i], variance, True)
                    accepted = accepts(gain, rng)
                    if accepted:
                        fitted, low, high = refitted, mu.min(), mu.max()
            else:
                trend = _trend(state.beta, old + step, low, high, scratch) if regression else 0.0
                gain += _prior(delta[gene] - trend, variance, regression)
                gain -= _prior(delta[gene] - fitted[gene], variance, regression)
                accepted = accepts(gain, rng)
                if accepted:
                    fitted[gene] = trend
            mu[gene] = old + step * accepted
            if accepted:
                own, shift, sums[0] = new_own, moved, sums[0] + step
            state.mu_widths[gene] = tuned(state.mu_widths[gene], accepted, rate)

            new = delta[gene] + state.delta_widths[gene] * jump(rng)
            new_own = of_gene(data, sizes, weights, gene, mu[gene], new)
            new_other = of_dispersion(data, gene, new)
            gain = new_own + new_other + _prior(new - fitted[gene], variance, regression)
            gain -= own + other + _prior(delta[gene] - fitted[gene], variance, regression)
            accepted = accepts(gain, rng)
            if accepted:
                delta[gene], own, other = new, new_own, new_other
            state.delta_widths[gene] = tuned(state.delta_widths[gene], accepted, rate)
        total += own + other
    for _ in range(3 if data.spike_input else 0):
        moved = shift + 2 * jump(rng) / np.sqrt(2 * len(mu) + len(nu) + sums[3])
        if accepts(
            _shift_gain(data, state, sums, moved) - _shift_gain(data, state, sums, shift), rng
        ):
            shift = moved
    return shift, total - shift * data.gene_totals.sum()


@kernel
def _the_trend(
    data: Data,
    state: State,
    sizes: Doubles,
    weights: Doubles,
    likelihood: float,
    rate: float,
    rng: np.random.Generator,
) -> None:
    """Gibbs steps for β and σ, and then a step in each that carries every δ along.

    Where counts say little about δ, it follows the trend, which Gibbs steps alone hardly move.
    """
    q, beta, sigma = len(state.mu), state.beta, np.exp(state.sigma[0])
    design, low, high = np.empty((TERMS, q)), state.mu.min(), state.mu.max()
    scratch, precisions, fitted, b = np.empty(q), np.empty(q), np.empty(q), np.empty(TERMS)
    for gene in range(q):
        _terms(state.mu[gene], low, high, b)
        for term in range(TERMS):
            design[term, gene] = b[term]
    mix(design, beta, fitted)
    for gene in range(q):
        spread = _FREEDOM + ((state.delta[gene] - fitted[gene]) / sigma) ** 2
        precisions[gene] = rng.standard_gamma((_FREEDOM + 1) / 2) * 2 / spread
    gram, work, drawn = np.empty((TERMS, TERMS)), np.empty((TERMS + 1, TERMS)), np.empty((2, TERMS))
    weighted_gram(design, precisions, scratch, gram)
    for term in range(TERMS):
        gram[term, term] += 1
    for centred in range(2):  # A draw from β's conditional, and one from its spread alone.
        for gene in range(q):
            scratch[gene] = sigma * np.sqrt(precisions[gene]) * rng.standard_normal()
            scratch[gene] += (1 - centred) * precisions[gene] * state.delta[gene]
        times(design, scratch, b)
        for term in range(TERMS):
            b[term] += sigma * rng.standard_normal()
        solve_within(gram, b, np.arange(TERMS), work)
        for term in range(TERMS):
            drawn[centred, term] = work[-1, term] / (sigma if centred else 1)
    for term in range(TERMS):
        beta[term] = drawn[0, term]
    mix(design, beta, fitted)
    residuals = state.delta - fitted
    squares = (beta**2).sum() + (precisions * residuals**2).sum()
    state.sigma[0] = np.log((2 + squares / 2) / rng.standard_gamma(2 + (q + TERMS) / 2)) / 2

    for move in range(2):
        step = state.joint_widths[move] * jump(rng)
        new_beta, scale = beta + drawn[1] * (step * (1 - move)), step * move
        mix(design, new_beta, fitted)
        new, new_likelihood = fitted + np.exp(scale) * residuals, 0.0
        for gene in range(q):
            new_likelihood += of_dispersion(data, gene, new[gene])
            new_likelihood += of_gene(data, sizes, weights, gene, state.mu[gene], new[gene])
        gain = (2 + (beta**2).sum() / 2) - (2 + (new_beta**2).sum() / 2) * np.exp(-2 * scale)
        gain = gain * np.exp(-2 * state.sigma[0]) - (4 + TERMS) * scale
        accepted = accepts(gain + new_likelihood - likelihood, rng)
        if accepted:
            likelihood, state.sigma[0] = new_likelihood, state.sigma[0] + scale
            for term in range(TERMS):
                beta[term] = new_beta[term]
            for gene in range(q):
                state.delta[gene] = new[gene]
        state.joint_widths[move] = tuned(state.joint_widths[move], accepted, rate)


def update_genes(data: Data, state: State, rate: float, rng: np.random.Generator) -> None:
    sizes, weights = gene_weights(data, state)
    shift, likelihood = _each_gene(data, state, sizes, weights, rate, rng)
    state.mu[:] -= shift
    state.size[:] += shift
    state.s[:] += shift
    state.beta[0] += state.beta[1] * shift
    if data.regression:
        _the_trend(data, state, sizes * np.exp(shift), weights, likelihood, rate, rng)
