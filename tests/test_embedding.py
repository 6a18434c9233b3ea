import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import silhouette_score

import ecotyper_dask as ed
from ecotyper_dask.scdeed import scores
from ecotyper_dask.workflows.companions import cells as companions_cells

from helpers import QUIET, command, output_of, read
from plain import scdeed_scores


def test_the_original_programs_scores_and_classes(data):
    table, found = read(data / "companions/scdeed/computed_pbmc500_scores.tsv.gz"), []
    for prefix in ("", "null_"):
        space, flat = (table.filter(regex=f"^{prefix}{own}").to_numpy() for own in ("pc", "tsne"))
        found += list(scores.scores(space, [flat], 0, 500))
        np.testing.assert_allclose(found[-1], table[f"{prefix}score"], atol=1e-10)
    assert np.array(scores.STATUSES)[scores.statuses(*found)].tolist() == table["class"].tolist()


@pytest.mark.parametrize("seed", range(3))
def test_scores_equal_the_plain_ones_even_with_ties(seed):
    rng = np.random.default_rng(seed)
    space, flat = (
        rng.integers(4, size=(61 + seed, 3)).astype(float),
        rng.normal(size=(61 + seed, 2)),
    )
    np.testing.assert_allclose(
        scores.scores(space, [flat], 9, 40)[0], scdeed_scores(space, flat)[9:40], atol=1e-10
    )


def test_the_search_keeps_the_best_setting_and_draws_a_runs_states(found, cells, tmp_path):
    cells[::3].copy().write_h5ad(tmp_path / "cells.h5ad")
    words = ["-m", tmp_path / "cells.h5ad", "--perplexity", "2,30", "--states", output_of(found)]
    assert command("embed", *words, "-o", tmp_path / "out", "-q") == 0
    table, search = read(tmp_path / "out/embedding.tsv"), read(tmp_path / "out/search.tsv")
    assert list(table) == ["ID", "X", "Y", "Score", "Status"] and len(search) == 2
    assert (table["Status"] == "dubious").sum() == search["Dubious"].min()
    assert silhouette_score(table[["X", "Y"]], cells.obs["CellType"][::3]) > 0.4
    assert (tmp_path / "out/cell_states.png").exists()


@pytest.mark.parametrize(
    "options",
    [{"perplexity": 20}, {"method": "umap", "neighbours": 15, "min_dist": 0.1}],
    ids=["tsne", "umap"],
)
def test_misplaced_cells_of_your_own_embedding_are_dubious(cells, options):
    cells, rng = cells[:200].copy(), np.random.default_rng(0)
    cells.obsm["X_pca"] = rng.normal(size=(200, 5)) * [9, 5, 1, 1, 1]
    flat = pd.DataFrame(cells.obsm["X_pca"][:, :2].copy(), cells.obs_names)
    moved = flat[0].nlargest(4).index
    flat.loc[moved, 0] *= -1
    table = ed.embed(cells, space="X_pca", embedding=flat[::-1], **options, **QUIET).embedding
    assert set(table["Score"].nsmallest(4).index) == set(moved)
    assert (table["Status"][moved] == "dubious").all() and (
        table["Status"] == "dubious"
    ).mean() < 0.05


def test_noise_is_judged_like_its_null(monkeypatch):
    monkeypatch.setattr(companions_cells, "_BLOCK", 150)  # So that the null is made in blocks.
    noise = pd.DataFrame(np.random.default_rng(0).poisson(2, (300, 400))).rename(
        index=str, columns=str
    )
    shares = (
        ed.embed(noise, perplexity=20, **QUIET).embedding["Status"].value_counts(normalize=True)
    )
    assert shares["intermediate"] > 0.8 and 0.01 < shares["dubious"] < 0.12


def test_a_umap_search_has_a_row_for_each_pair_of_settings(cells, tmp_path):
    options = {"method": "umap", "neighbours": "5,15", "min_dist": "0.1,0.4"}
    search = ed.embed(cells[::6], output=tmp_path, quiet=True, **options).search
    assert search.iloc[:, :2].to_numpy().tolist() == [[5, 0.1], [15, 0.1], [5, 0.4], [15, 0.4]]
    assert search["Chosen"].sum() == 1 and (tmp_path / "embedding.png").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"perplexity": 500}, "too high for 720 cells"),
        ({"memory": "0.501GB", "threads": 1, "perplexity": 30}, "lower -t"),
        ({"space": pd.DataFrame(np.full((720, 3), 0.5))}, "first column holds coordinates"),
        ({"space": "X_pca"}, "neither a file nor in the obsm"),
        ({"embedding": np.zeros((720, 2))}, "embedded the same way"),
        ({"embedding": np.zeros((720, 3)), "perplexity": 30}, "two of numbers"),
    ],
)
def test_bad_input_is_refused(cells, options, message):
    with pytest.raises(ed.InputError, match=message):
        ed.embed(cells, **options, **QUIET)
