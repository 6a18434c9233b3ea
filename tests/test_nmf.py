import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from numba.core.codegen import get_host_cpu_features
from scipy.cluster.hierarchy import cophenet, linkage
from scipy.optimize import nnls
from scipy.spatial.distance import pdist, squareform

from ecotyper_dask.linkage import average_linkage
from ecotyper_dask.nmf import solver
from ecotyper_dask.nmf.consensus import cophenetic
from ecotyper_dask.nmf.projection import project
from ecotyper_dask.nmf.solver import Packed, Restart, factorise

from helpers import divergence, posneg, standard_scores


def structured(seed, genes=45, columns=140, rank=4):
    rng = np.random.default_rng(seed)
    x = rng.gamma(0.5, size=(columns, rank)) @ rng.gamma(0.5, size=(rank, genes))
    return standard_scores(x + rng.normal(0, 0.3, x.shape)).T


def test_without_acceleration_the_solver_takes_em_steps(monkeypatch):
    monkeypatch.setattr(solver, "_PACES", 0 * solver._PACES)
    monkeypatch.setattr(solver, "MAX_ITERATIONS", 20)
    z, restart = structured(0), Restart(3, 0)
    (fit,) = factorise(Packed.of(z), [restart], seed=5)
    w, h = solver.random_start(z.shape, restart, 5)
    v, w, h = posneg(z).astype(float), np.concatenate([w[:, 0], w[:, 1]]), h.T
    w = w / w.sum(axis=0)
    for _ in range(19):
        ratio = v / (w @ h)
        w, h = w * (ratio @ h.T), h * (w.T @ ratio)
        w /= w.sum(axis=0)
    np.testing.assert_allclose(fit.basis @ fit.loadings, w @ h, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_a_fit_is_as_good_as_long_plain_updates_make_it(seed):
    z = structured(seed, genes=41 + seed)
    (fit,) = factorise(Packed.of(z), [Restart(4, 0)], seed)
    v, w, h = posneg(z).astype(float), fit.basis.astype(float), fit.loadings.astype(float)
    assert fit.divergence == pytest.approx(divergence(v, w @ h), rel=1e-5)
    np.testing.assert_allclose(w.sum(axis=0), h.sum(axis=1), rtol=1e-5)
    for _ in range(300):
        h *= w.T @ (v / (w @ h)) / w.sum(axis=0)[:, None]
        w *= (v / (w @ h)) @ h.T / h.sum(axis=1)
    assert fit.divergence < 1.002 * divergence(v, w @ h)


def test_a_fit_does_not_depend_on_its_batch():
    matrix = Packed.of(structured(1))
    restarts = [Restart(rank, i) for rank in (2, 3, 7) for i in range(7)]
    together = {fit.restart: fit for fit in factorise(matrix, restarts, seed=3)}
    assert sorted(together) == restarts
    for restart in restarts[::4]:
        (alone,) = factorise(matrix, [restart], seed=3)
        assert np.array_equal(alone.basis, together[restart].basis)
        assert alone.divergence == together[restart].divergence


def test_overshooting_momentum_is_reined_in(monkeypatch):
    matrix, restarts = Packed.of(structured(2)), [Restart(4, i) for i in range(8)]
    usual = min(fit.divergence for fit in factorise(matrix, restarts, 0))
    reckless = solver._PACES.copy()
    reckless[10:] = [4, 0.99]
    monkeypatch.setattr(solver, "_PACES", reckless)
    assert min(fit.divergence for fit in factorise(matrix, restarts, 0)) < 1.002 * usual


def test_empty_rows_and_columns_give_finite_fits():
    z = structured(3)
    z[5], z[:, 7], z[9] = 0, 0, np.abs(z[9])
    for fit in factorise(Packed.of(z), [Restart(2, 0), Restart(30, 0)], 0):
        assert np.isfinite(fit.basis).all() and np.isfinite(fit.loadings).all()


@pytest.mark.parametrize("seed", range(5))
def test_weighted_linkage_equals_scipys_on_repeated_points(seed):
    rng = np.random.default_rng(seed)
    points, sizes = rng.random((30, 3)), rng.integers(1, 4, 30)
    _, heights, _ = average_linkage(squareform(pdist(points)), sizes.astype(float))
    expected = linkage(np.repeat(points, sizes, axis=0), "average")[:, 2]
    np.testing.assert_allclose(heights, expected[expected > 0])


@pytest.mark.parametrize("seed", range(5))
def test_cophenetic_coefficient_equals_scipys(seed):
    rng = np.random.default_rng(seed)
    labels = np.where(
        rng.random((301, 25)) < 0.3, rng.integers(4, size=(301, 25)), rng.integers(4, size=25)
    )
    labels = labels[:, rng.integers(25, size=60)]
    distances = pdist(labels.T, "hamming")
    expected, _ = cophenet(linkage(distances, "average"), distances)
    # Equal distances can be merged in either order.
    assert cophenetic(labels.astype(np.uint8)) == pytest.approx(expected, abs=1e-4)


def test_restarts_that_agree_have_coefficient_one():
    assert cophenetic(np.zeros((3, 10), np.uint8)) == 1
    assert cophenetic(np.array([[0, 0, 1, 2], [2, 2, 0, 1]], np.uint8)) == pytest.approx(1)


def random_problem(seed):
    rng = np.random.default_rng(seed)
    genes, rank = rng.integers(20, 200), rng.integers(2, 15)
    basis = rng.gamma(0.4, 5, (2 * genes, rank)) * rng.uniform(0.1, 10, rank)
    basis[rng.random(basis.shape) < 0.1 * (seed % 6)] = 2.2e-16
    return basis, (rng.standard_normal((12, genes)) * rng.gamma(1, size=(12, genes))).astype(
        np.float32
    )


@pytest.mark.parametrize("seed", range(12))
def test_projection_reaches_the_optimum_of_plain_updates(seed):
    basis, z = random_problem(seed)
    v, h = posneg(z.T).astype(float), np.ones((basis.shape[1], len(z)))
    for _ in range(5000):
        h = np.maximum(h * (basis.T @ (v / (basis @ h))) / basis.sum(axis=0)[:, None], 1e-30)
    np.testing.assert_allclose(project(basis, z), (h / h.sum(axis=0)).T, atol=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_frobenius_projection_equals_scipys_nnls(seed):
    basis, z = random_problem(seed)
    h = np.array([nnls(basis, column)[0] for column in posneg(z.T).T])
    np.testing.assert_allclose(
        project(basis, z, "frobenius"), h / h.sum(axis=1, keepdims=True), atol=1e-4
    )


def test_projection_of_a_column_stands_alone():
    basis, z = random_problem(3)
    basis[:, 1] = basis[:, 0]
    z[4] = 0
    together = project(basis, z)
    assert not together[4].any()
    np.testing.assert_allclose(np.delete(together, 4, axis=0).sum(axis=1), 1, rtol=1e-6)
    assert np.array_equal(together, np.concatenate([project(basis, row[None]) for row in z]))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the two widths are those of x86")
def test_eight_and_sixteen_lanes_give_the_same_fits(tmp_path):
    code = (
        "import numpy as np; from ecotyper_dask.nmf.solver import *;"
        "z = Packed.of(np.random.default_rng(0).standard_normal((30, 50)));"
        "fits = factorise(z, [Restart(2 + i % 3, i) for i in range(20)], 0);"
        "print(LANES, sorted((fit.restart, fit.divergence) for fit in fits))"
    )
    narrow = get_host_cpu_features().replace("+avx512", "-avx512")
    # Named and then withdrawn, AVX-512 gives 16 lanes in instructions that any processor has.
    runs = [
        subprocess.check_output(
            [sys.executable, "-c", code],
            text=True,
            env=os.environ | {"NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)},
        ).split(" ", 1)
        for features in (narrow, narrow + ",+avx512f,-avx512f")
    ]
    assert [runs[0][0], runs[1][0]] == ["8", "16"] and runs[0][1] == runs[1][1]
