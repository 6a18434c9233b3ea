import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ecotyper_dask.states import genes, markers, quality
from ecotyper_dask.states.correlation import BLOCK, correlation_rows
from ecotyper_dask.states.dimension import dimension
from ecotyper_dask.states.draw import spread_draw
from ecotyper_dask.states.rank import choose_rank, ranks_to_fit
from ecotyper_dask.states.shuffle import shuffle_rows
from ecotyper_dask.states.standardise import Moments

from helpers import standard_scores


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_standardising_within_groups(rng):
    x, groups = rng.gamma(2, size=(60, 8)).astype(np.float32), rng.integers(3, size=60)
    x[3, 1], x[:, 2], x[groups == 1, 4] = np.nan, 7.3, 0.1
    expected = (
        pd.DataFrame(x, dtype=float)
        .groupby(groups)
        .transform(lambda g: (g - g.mean()) / g.std() * (g.nunique() > 1))
    )
    moments = Moments.of(x, groups)
    np.testing.assert_allclose(moments.standardise(x, groups), expected.fillna(0), atol=1e-5)
    assert moments.varies.tolist() == [gene != 2 for gene in range(8)]


def test_blockwise_correlations(rng):
    z = rng.standard_normal((BLOCK + 70, 30), np.float32)
    blocks = np.concatenate([correlation_rows(z, start) for start in (0, BLOCK)])
    np.testing.assert_allclose(blocks, np.corrcoef(z), atol=1e-6)


def test_the_draw_is_spread_over_samples(rng):
    samples = rng.permutation(np.repeat([0, 1, 2, 3], [1000, 5, 40, 300]))
    drawn = spread_draw(samples, 155, rng)
    assert np.bincount(samples[drawn]).tolist() == [55, 5, 40, 55]
    assert (np.diff(drawn) > 0).all()
    assert len(spread_draw(samples, 5000, rng)) == len(samples)


def test_shuffles_are_uniform_and_stay_within_their_groups():
    x = np.tile(np.arange(7, dtype=np.float32), (6000, 1))
    shuffle_rows(x, np.array([0, 3, 7]), np.uint64(1))
    assert (np.sort(x[:, :3]) == [0, 1, 2]).all() and (np.sort(x[:, 3:]) == [3, 4, 5, 6]).all()
    counts = np.unique(x[:, 3:], axis=0, return_counts=True)[1]
    assert len(counts) == 24 and stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize("planted", [0, 1, 4])
def test_dimension_counts_planted_directions(rng, planted):
    x = rng.standard_normal((300, 150)) + 0.5 * rng.standard_normal(
        (300, planted)
    ) @ rng.standard_normal((planted, 150))
    assert dimension(standard_scores(x), None, 20, rng) == planted


@pytest.mark.parametrize(
    ("curve", "rule", "d", "expected"),
    [
        ([1, 1, 0.94, 1, 0.96, 0.8, 0.8], "last", None, 6),
        ([1, 1, 0.94, 1, 0.96, 0.8, 0.8], "first", None, 4),
        ([1, 1, 0.94, 1, 0.96, 0.8, 0.8], "bounded", 4, 6),
        ([1, 0.9, 1, 0.7, 0.7], "last", None, 4),  # no crossing: before the largest drop
        ([1, 1, 1, 1, 1, 1], "bounded", 3, 4),  # stable throughout: d + 1
        ([0.8, 0.9, 0.93, 0.7], "bounded", 2, 4),  # never stable: the most stable
        ([0.9], "last", None, 2),
    ],
)
def test_rank_rules(curve, rule, d, expected):
    assert choose_rank(pd.Series(curve, range(2, len(curve) + 2)), 0.95, rule, d) == expected


def test_ranks_stay_within_the_matrix_and_the_dimension():
    assert ranks_to_fit(20, (8, 500), None) == range(2, 8)
    assert ranks_to_fit(20, (500, 500), 3) == range(2, 8)


def test_top_markers_take_turns_among_states():
    changes = np.array([[3, 0], [2, 0], [1, 0], [0, 0.5], [0, 0.1], [-1, -2]])
    assert markers.top_markers(changes, 4).tolist() == [0, 3, 1, 4]
    assert 5 not in markers.top_markers(changes)


def test_dispersion_scores_equal_a_plain_version(rng):
    table = pd.DataFrame({"mean": rng.uniform(1, 9, 1500), "variance": rng.gamma(2, size=1500)})
    bins = pd.cut(table["mean"], [-np.inf, *table["mean"].quantile(np.arange(10, 101, 5) / 100)])
    expected = (
        (table["variance"] / table["mean"])
        .groupby(bins, observed=True)
        .transform(lambda d: (d - d.median()).abs() / stats.median_abs_deviation(d, scale="normal"))
    )
    np.testing.assert_allclose(genes.dispersion_scores(*table.to_numpy().T), expected, rtol=1e-4)


def test_a_gene_measured_in_one_type_alone_is_specific_to_it(rng):
    x, types = rng.standard_normal((90, 3), np.float32), np.repeat([0, 1, 2], 30)
    x[types != 1, 0] = np.nan
    x[types == 2, 1] += 3
    x[:, 2] = np.tile(x[:30, 2], 3)
    p, difference = genes.compare_types(x, types, np.zeros(90, int))
    kept = [
        np.flatnonzero(genes.specific_genes(p[:, i], difference[:, i])).tolist() for i in range(3)
    ]
    assert kept == [[], [0], [1]]


def test_quality_filter():
    def dropped(counts, indices, ratios):
        measures = pd.DataFrame(
            {"Markers": counts, "FalsePositiveIndex": indices, "MarkerRatio": ratios}
        )
        return np.flatnonzero(quality.quality_filter(measures, 1.5) != "").tolist()

    assert dropped([10, 11, 50, 50, 50], [0.5, 0.5, 0.5, 1, 2], [1, 1, 1, 1, 1.6]) == [0, 3]
    assert dropped([5, 5, 50], [0.5, 2, 0.5], [1, 1, 1]) == [
        1
    ]  # One state would be left by the first.
    assert dropped([50, 50, 50], [0.5, 2, 2], [1, 1, 1]) == []


def test_dropout_filter_drops_the_outlying_state_unless_it_is_needed(rng):
    def dropped(states):
        measures = {name: pd.DataFrame(rng.random((n, 2))) for name, n in (("A", states), ("B", 9))}
        measures["A"].iloc[1] = 9
        reasons = quality.dropout_filter(
            {name: pd.Series("", own.index) for name, own in measures.items()}, measures
        )
        return [
            (name, state) for name, own in reasons.items() for state in own.index[own == "dropout"]
        ]

    assert dropped(4) == [("A", 1)]
    assert dropped(2) == []
