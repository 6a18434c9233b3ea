import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score

from ecotyper_dask import statistics


@pytest.fixture(params=range(4))
def rng(request):
    return np.random.default_rng(request.param)


def test_rank_sum(rng):
    values, groups = rng.poisson(1, (6, 90)).astype(np.float32), rng.integers(3, size=90)
    values[0, :20] = np.nan
    ours = statistics.RankSums.of(values, groups).p_values()
    for group in range(3):
        sides = values[:, groups == group], values[:, groups != group]
        expected = stats.mannwhitneyu(*sides, axis=1, method="asymptotic", nan_policy="omit")
        np.testing.assert_allclose(ours[:, group], expected.pvalue, rtol=1e-5)


def test_benjamini_hochberg(rng):
    p = rng.random(40) ** 3
    q = statistics.benjamini_hochberg(np.append(np.nan, p))
    assert np.isnan(q[0])
    np.testing.assert_allclose(q[1:], stats.false_discovery_control(p))


def test_welch(rng):
    values, first = rng.random((5, 14)), np.tile(np.arange(14) < 5, (5, 1))
    values[0, 2] = np.nan
    expected = stats.ttest_ind(
        values[:, :5], values[:, 5:], axis=1, equal_var=False, nan_policy="omit"
    )
    np.testing.assert_allclose(statistics.welch(values, first), expected.pvalue)


@pytest.mark.parametrize("p", [1e-4, 0.01, 0.6])
def test_least_overlaps(rng, p):
    sizes = np.array([0, 50, *rng.integers(50, size=12)])
    tails = stats.hypergeom.sf(np.arange(52) - 1, 50, sizes[:, None, None], sizes[:, None])
    np.testing.assert_array_equal(statistics.least_overlaps(50, sizes, p), (tails > p).sum(axis=2))


def test_adjusted_rand(rng):
    a = rng.integers(4, size=80)
    b = np.where(rng.random(80) < 0.5, a, rng.integers(6, size=80))
    assert statistics.adjusted_rand(a, b) == pytest.approx(adjusted_rand_score(a, b))
