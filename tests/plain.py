"""Slow, obvious versions of the companion methods. Benchmarks use them too."""

import numpy as np
import pandas as pd
from scipy import stats


def scdeed_scores(space, embedding):
    found, half = [], len(space) // 2
    for cell in range(len(space)):
        before, after = (
            np.delete(np.linalg.norm(own - own[cell], axis=1), cell) for own in (space, embedding)
        )
        nearest = np.argsort(before, kind="stable")[:half]
        found.append(np.corrcoef(after[nearest], np.sort(after)[:half])[0, 1])
    return np.array(found)


def basics_trend(mu, beta):
    """For draws × genes of log μ."""
    low, high = mu.min(axis=-1, keepdims=True), mu.max(axis=-1, keepdims=True)
    centres, width = low + (high - low) * np.linspace(0, 1, 10), 1.2 * (high - low) / 9
    bumps = np.exp(-((mu[..., None] - centres[..., None, :]) ** 2) / (2 * width[..., None] ** 2))
    return beta[..., :1] + beta[..., 1:2] * mu + (bumps * beta[..., None, 2:]).sum(axis=-1)


def basics_density(p, counts, batches, prior_means, spike_totals, spike_input):
    """The log posterior of each draw, whose parameters are logarithms but for β."""
    nu, s, theta = np.exp(p["nu"]), np.exp(p["s"]), np.exp(p["theta"])[:, batches]
    mean = (nu * np.exp(p.get("phi", 0)))[:, :, None] * np.exp(p["mu"])[:, None]
    size = np.exp(-p["delta"])[:, None]
    parts = [
        stats.nbinom.logpmf(counts, size, size / (size + mean)).sum(axis=2),
        stats.gamma.logpdf(nu, 1 / theta, scale=s * theta) + p["nu"] + p["s"] - s,
        p["theta"] - np.exp(p["theta"]),
        stats.norm.logpdf(p["mu"], prior_means, 0.5**0.5),
    ]
    if spike_input:
        parts.append(stats.poisson.logpmf(spike_totals, nu * spike_input) + p["phi"])
    if "beta" in p:
        sd = np.exp(p["sigma2"] / 2)
        parts += [
            stats.t.logpdf(p["delta"], 5, basics_trend(p["mu"], p["beta"]), sd),
            stats.norm.logpdf(p["beta"], 0, sd),
            stats.invgamma.logpdf(sd**2, 2, scale=2) + p["sigma2"],
        ]
    else:
        parts.append(stats.norm.logpdf(p["delta"], 0, 0.5**0.5))
    return sum(own.sum(axis=1) for own in parts)


def basics_counts(genes, cells, seed, groups=1, level=0.0):
    """Counts from the regression model (genes × cells of each group in turn), with μ and δ."""
    rng = np.random.default_rng(seed)
    mu = rng.normal(level, 1.2, genes)
    delta = np.exp(-0.5 - 0.4 * mu + 0.4 * rng.standard_t(5, genes))[:, None]
    mean = np.outer(np.exp(mu), rng.gamma(8, 1 / 8, cells * groups))
    counts = rng.poisson(mean * rng.gamma(1 / delta, delta, mean.shape))
    return pd.DataFrame(counts).add_prefix("C").add_prefix("G", axis=0), np.exp(mu), delta[:, 0]
