import igraph
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial import KDTree
from sklearn.cluster import KMeans
from sklearn.covariance import MinCovDet
from sklearn.metrics import adjusted_rand_score, silhouette_samples
from skmisc.loess import loess

import ecotyper_dask as ed
from ecotyper_dask.clustering import graph, markers, outliers, sc3, snn_cliq
from ecotyper_dask.clustering.eigenvectors import leading
from ecotyper_dask.clustering.kmeans import kmeans
from ecotyper_dask.reduction import variable_genes
from ecotyper_dask.reduction.pca import principal_axes
from ecotyper_dask.statistics import holm
from ecotyper_dask.trees import cut

from helpers import QUIET, command, dense, pbmc_counts, read

PUBLISHED = {
    "yan": ("yan_rpkm", 6, 6, 0.6584, 8),
    "treutlein": ("treutlein_fpkm", 3, 5, 0.6099, 6),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_original_programs_results(data, name):
    (file, estimate, k, ari, sincera_k), folder = PUBLISHED[name], data / "companions/clustering"
    matrix, cells = (
        read(folder / f"{file}.tsv.gz", index_col=0),
        read(folder / f"{name}_cells.tsv.gz"),
    )
    found = ed.cluster(matrix, method="sc3", k=k, **QUIET)
    labels = found.clusters["Cluster"]
    assert found.provenance["estimated k"] == estimate
    assert adjusted_rand_score(cells["label"], labels) == pytest.approx(ari, abs=1e-4)
    order = np.argsort(labels.to_numpy(int), kind="stable")
    theirs = read(folder / f"computed_{name}_sc3_consensus.tsv.gz").to_numpy()[np.ix_(order, order)]
    assert np.abs(found.consensus - theirs).mean() < 0.01
    np.testing.assert_allclose(
        found.cells["Silhouette"].iloc[order],
        silhouette_samples(found.consensus, labels.iloc[order]),
        atol=1e-6,
    )

    labels = ed.cluster(matrix, method="sincera", **QUIET).clusters["Cluster"]
    assert (
        labels.nunique() == sincera_k
        and adjusted_rand_score(cells["computed_sincera"], labels) == 1
    )

    detected = (matrix > 0).mean(axis=1)
    x = np.log2(matrix[(detected > 0.1) & (detected < 0.9)] + 1).to_numpy(np.float32).T
    edges, weights = (
        read(folder / f"computed_{name}_snn_edges.tsv.gz"),
        np.triu(snn_cliq.shared_neighbours(x)),
    )
    assert np.count_nonzero(weights) == len(edges)
    np.testing.assert_array_equal(
        weights[edges["cell_a"] - 1, edges["cell_b"] - 1], edges["weight"]
    )


@pytest.fixture(scope="module")
def planted():
    return ed.Atlas(cells=240, genes=800, cell_types=4, states=1, seed=3).to_anndata()


@pytest.mark.parametrize(
    "options",
    [
        {"method": "graph"},
        {"method": "sc3"},
        {"method": "sc3", "max_cells": 100},
        {"method": "pcareduce", "k": 4},
        {"method": "pcareduce", "k": 4, "merge": "sampled"},
        {"method": "sincera", "k": 4},
        {"method": "snn-cliq", "neighbours": 8},
        {"method": "tsne-kmeans"},
    ],
    ids=lambda options: " ".join(map(str, options.values())),
)
def test_every_method_recovers_planted_clusters(planted, options):
    found = ed.cluster(planted, **options, **QUIET)
    assert adjusted_rand_score(planted.obs["CellType"], found.clusters["Cluster"].fillna(-1)) > 0.95
    assert found.markers.groupby("Cluster")["Marker"].sum().min() > 20


def test_the_graph_gives_k_clusters_and_empty_cells_none(cells):
    cells.X = sparse.diags_array(1.0 * (np.arange(cells.n_obs) != 7)) @ cells.X
    for k in (3, 12):
        labels = ed.cluster(cells, k=k, **QUIET).clusters["Cluster"]
        assert labels.value_counts(sort=False).sort_index().is_monotonic_decreasing
        assert labels.nunique() == k and np.flatnonzero(labels.isna()).tolist() == [7]


def test_unlabelled_blood_goes_through_clustering_to_discovery(data, tmp_path):
    pbmc_counts(data).to_parquet(matrix := tmp_path / "pbmc.parquet")
    assert command("cluster", "-m", matrix, "-o", tmp_path / "clusters", "-q") == 0
    found = read(tmp_path / "clusters/markers.tsv", index_col="Gene")["Cluster"]
    assert found[["CD79A", "S100A8", "GNLY", "FCGR3A", "PPBP"]].nunique() == 5
    words = ["-a", tmp_path / "clusters/clusters.tsv", "-o", tmp_path / "run", "--no-figures", "-q"]
    assert (
        command(
            "discover",
            "scrna",
            "-m",
            matrix,
            "--restarts",
            4,
            "--max-states",
            4,
            "--max-cells",
            300,
            *words,
        )
        == 0
    )
    table = read(tmp_path / "run/assignments.tsv")
    assert table["CellType"].equals(read(tmp_path / "clusters/clusters.tsv")["Cluster"])
    assert table.dropna(subset="State")["CellType"].nunique() >= 3


def test_clusters_come_before_the_matrixs_own_cell_types(cells):
    clusters = ed.cluster(cells, cells.obs, k=2, **QUIET).clusters
    assert list(clusters) == ["Cluster", "Sample"]
    assert list(ed.plan_scrna(cells, clusters, quiet=True).table.index) == ["0", "1"]


def test_loess_equals_that_of_r():
    rng = np.random.default_rng(0)
    y = np.sin(x := rng.normal(size=3000)) + x**2 / 4 + rng.normal(0, 0.2, 3000)
    theirs = loess(x, y, span=0.3, degree=2, surface="direct")
    theirs.fit()
    np.testing.assert_allclose(variable_genes.loess(x, y), theirs.outputs.fitted_values, atol=2e-3)


@pytest.mark.parametrize("shape", [(300, 40), (40, 300), (6000, 1900)])
def test_principal_axes_equal_those_of_the_covariance(shape):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(shape[0], 8)) * np.geomspace(3, 0.2, 8) @ rng.normal(
        size=(8, shape[1])
    ) + rng.normal(5, 1, shape)
    values, vectors = np.linalg.eigh(np.cov(x.T))
    axes = principal_axes(x, 6)
    np.testing.assert_allclose(
        np.abs((axes.directions * vectors[:, :-7:-1]).sum(axis=0)), 1, atol=1e-5
    )
    np.testing.assert_allclose(
        (axes.scores(x) ** 2).sum(axis=0) / (len(x) - 1), values[:-7:-1], rtol=1e-5
    )


@pytest.mark.parametrize("seed", range(4))
def test_kmeans_is_as_good_as_lloyds_and_no_move_improves_it(seed):
    rng = np.random.default_rng(seed)
    x, k = rng.normal(size=(60, seed + 2)), seed + 3

    def squares(labels):
        return sum(((x[labels == i] - x[labels == i].mean(axis=0)) ** 2).sum() for i in set(labels))

    (labels,) = kmeans(x, [x.shape[1]], k, 50, rng)
    assert squares(labels) <= KMeans(k, n_init=10, random_state=0).fit(x).inertia_ + 1e-4
    moved = (np.where(np.arange(60) == i, c, labels) for i in range(60) for c in range(k))
    assert min(map(squares, moved)) > squares(labels) - 1e-4


@pytest.mark.parametrize("seed", range(3))
def test_louvain_is_as_good_as_igraphs(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(1500, 4)) + 2 * rng.normal(size=(6, 4))[rng.integers(6, size=1500)]
    nearest = KDTree(points).query(points, 20)[1]
    links = graph.jaccard_graph(nearest)
    for other, weight in enumerate(links[[0]].toarray()[0]):
        shared = len(set(nearest[0]) & set(nearest[other]))
        assert weight == pytest.approx(shared / (40 - shared) * (shared >= 3) * (other > 0))
    labels, quality = max(
        (graph.louvain(links, 0.8, rng) for _ in range(10)), key=lambda own: own[1]
    )
    upper = sparse.triu(links)
    theirs, options = (
        igraph.Graph(1500, np.column_stack(upper.coords)),
        {"weights": upper.data.tolist(), "resolution": 0.8},
    )
    assert quality == pytest.approx(theirs.modularity(labels, **options), abs=1e-4)
    assert quality > theirs.modularity(theirs.community_multilevel(**options), **options) - 0.002


def test_cuts_equal_scipys():
    tree = linkage(np.random.default_rng(0).random((30, 3)), "complete")
    for count in (1, 2, 7, 30):
        assert adjusted_rand_score(cut(tree, count), cut_tree(tree, count)[:, 0]) == 1


def test_marker_tests_equal_scipys_and_statsmodels():
    from statsmodels.stats.multitest import multipletests

    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=80)
    x = rng.poisson(1 + labels[:, None] * rng.random(12)).astype(np.float32)
    tests = markers.gene_tests(x, labels)
    for values, (best, auroc, p, overall) in zip(x.T.astype(float), tests, strict=True):
        own, rest = values[labels == best], values[labels != best]
        assert best == pd.Series(values).rank().groupby(labels).mean().idxmax()
        assert (auroc * len(own) * len(rest), p) == pytest.approx(
            tuple(stats.mannwhitneyu(own, rest))
        )
        assert overall == pytest.approx(
            stats.kruskal(*(values[labels == i] for i in range(3))).pvalue
        )
    np.testing.assert_allclose(holm(tests[:, 2]), multipletests(tests[:, 2], method="holm")[1])


def test_a_stranger_in_a_cluster_is_its_outlier(planted):
    x = np.log1p(planted.X.toarray())
    own = planted.obs["CellType"] == "Type01"
    scores = outliers.outlier_scores(np.vstack([x[own], x[~own][:1]]), np.random.default_rng(0))
    assert scores.argmax() == own.sum() and scores.max() > 1 and (scores == 0).mean() > 0.85


@pytest.mark.parametrize("seed", range(3))
def test_robust_distances_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(400, 3)) @ rng.normal(size=(3, 3))
    points[:80] += 12
    ratio = outliers.robust_squares(points, rng) / MinCovDet(random_state=0).fit(points).dist_
    # Its releases differ in a constant, which makes the distances those of a normal sample.
    np.testing.assert_allclose(np.percentile(ratio, [5, 95]), np.median(ratio), rtol=0.1)
    normal = outliers.robust_squares(rng.normal(size=(2000, 3)), rng)
    assert normal.mean() == pytest.approx(3, rel=0.05)
    assert not outliers.robust_squares(np.repeat(points[:10], [31] + [1] * 9, 0), rng).any()


@pytest.mark.parametrize(("cells", "distinct"), [(60, 60), (700, 700), (700, 5)])
def test_leading_eigenvectors_equal_numpys(cells, distinct):
    x = np.random.default_rng(0).normal(size=(distinct, 50))[np.arange(cells) % distinct]
    matrix = np.exp(-sc3.euclidean(x) / 10)
    ours, values = leading(matrix.astype(np.float32), 30), np.linalg.eigvalsh(matrix)[:-31:-1]
    np.testing.assert_allclose(ours.T @ ours, np.eye(30), atol=1e-5)
    np.testing.assert_allclose(matrix @ ours, ours * values, atol=1e-3)


def test_shared_starts_fit_each_dimension_as_well_as_its_own_starts():
    rng, dimensions = np.random.default_rng(0), list(range(8, 20))
    x = rng.normal(size=(300, 20)) + rng.normal(size=(5, 20))[rng.integers(5, size=300)] / 2

    def squares(labels, d):
        own = pd.DataFrame(x[:, :d])
        return (own - own.groupby(labels).transform("mean")).pow(2).to_numpy().sum()

    shared = sum(map(squares, kmeans(x, dimensions, 5, 50, rng), dimensions))
    assert shared < 1.001 * sum(squares(kmeans(x, [d], 5, 50, rng)[0], d) for d in dimensions)


def test_identical_cells_are_one_node(planted):
    copies = dense(planted).iloc[np.r_[0:240, [0] * 3000]].reset_index(drop=True).rename(str).T
    labels = ed.cluster(copies, **QUIET).clusters["Cluster"]
    assert adjusted_rand_score(planted.obs["CellType"], labels[:240]) > 0.95
    assert (labels[240:] == 0).all() and labels.iloc[0] == 0


def test_estimated_counts_are_scaled_and_fpkm_is_not(planted):
    rng, counts = np.random.default_rng(0), dense(planted).T
    counts = counts * rng.integers(100, 900, counts.shape[1])
    estimated = counts * np.where(rng.random(counts.shape) < 0.3, 1.0137, 1)
    for table, kind in ((estimated, "counts"), (counts * 1.0137123, "linear")):
        found = ed.cluster(table, method="sincera", k=4, **QUIET)
        assert found.provenance["values"].startswith(kind)


def test_noise_has_one_eigenvalue_at_most():
    assert sc3.estimate_k(np.random.default_rng(0).normal(size=(100, 900))) == 0
