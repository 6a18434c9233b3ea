import gzip
import tracemalloc

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import ecotyper_dask as ed
from ecotyper_dask.io import ingest, text_matrix, transpose
from ecotyper_dask.io.store import Store
from ecotyper_dask.io.values import Block, Facts, Scale, choose_scale

pytestmark = pytest.mark.filterwarnings("ignore:Writing zarr v2 data")


def save_as(form, adata, folder):
    adata = adata.copy()
    layout, _, container = form.partition(" ")
    adata.X = {"csr": sparse.csr_matrix, "csc": sparse.csc_matrix}.get(
        layout, lambda x: x.toarray()
    )(adata.X)
    if container == "h5ad":
        adata.write_h5ad(folder / "in.h5ad")
    elif container == "zarr":
        adata.write_zarr(folder / "in.zarr")
    elif container in ("txt", "csv.gz"):
        adata.to_df().T.to_csv(folder / f"in.{container}", sep="\t" if container == "txt" else ",")
    else:
        return adata if container == "memory" else adata.to_df().T
    return folder / f"in.{container}"


FORMS = [
    f"{layout} {kind}" for layout in ("csr", "csc", "dense") for kind in ("h5ad", "zarr", "memory")
]


@pytest.mark.parametrize("form", [*FORMS, "dense txt", "dense csv.gz", "dense frame"])
def test_every_form_gives_the_same_store(form, tmp_path, monkeypatch):
    monkeypatch.setattr(ingest, "_CHUNK_VALUES", 300)
    monkeypatch.setattr(transpose, "_SPILL_VALUES", 500)
    monkeypatch.setattr(text_matrix, "_BATCH_CHARACTERS", 3000)
    adata = ed.Atlas(cells=90, genes=200, depth=80).to_anndata()
    dataset = ed.ingest(
        save_as(form, adata, tmp_path), tmp_path / "store", annotation=adata.obs, quiet=True
    )
    assert dataset["expression"].chunks is not None
    np.testing.assert_array_equal(dataset["expression"], adata.X.toarray())
    np.testing.assert_array_equal(dataset["total"], adata.X.sum(axis=1).A1)
    again = anndata.read_zarr(tmp_path / "store")
    assert sparse.issparse(again.X) and (again.X != adata.X).nnz == 0
    assert list(again.var_names) == list(adata.var_names)
    assert again.obs.astype(str).equals(adata.obs.astype(str))


def test_dense_values_stay_dense_and_gaps_stay_gaps(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 5)), columns=list("abcde"))
    frame.iloc[2, 3], frame.iloc[4, 0] = np.nan, -np.inf
    ed.ingest(frame, tmp_path / "store", quiet=True)
    np.testing.assert_array_equal(
        anndata.read_zarr(tmp_path / "store").X, frame.replace(-np.inf, np.nan).T.astype("f4")
    )
    assert Store(tmp_path / "store", "").facts.missing == 2
    assert np.isinf(frame.iloc[4, 0])


def test_layers_and_raw(cells, tmp_path):
    cells.raw, cells.layers["double"] = cells.copy(), 2 * cells.X
    cells[:, :100].copy().write_h5ad(tmp_path / "in.h5ad")
    for layer, expected in (("raw", cells.X), ("double", 2 * cells.X[:, :100])):
        dataset = ed.ingest(tmp_path / "in.h5ad", tmp_path / layer, layer=layer, quiet=True)
        np.testing.assert_array_equal(dataset["expression"], expected.toarray())
    with pytest.raises(ed.InputError, match="Did you mean 'double'"):
        ed.ingest(tmp_path / "in.h5ad", tmp_path / "other", layer="duble")


def test_memory_hardly_grows_with_the_atlas_written(tmp_path):
    def peak(cells):
        tracemalloc.start()
        ed.Atlas(cells, genes=3000, depth=1500).write(tmp_path / str(cells))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(10)
    assert peak(60_000) < 1.4 * peak(15_000)


@pytest.mark.parametrize("array", ["X/data", "X/indices", "X/indptr"])
@pytest.mark.parametrize(
    "damage", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:-9])]
)
def test_a_lost_or_cut_chunk_is_an_error_on_reading(atlas, tmp_path, array, damage):
    atlas.write(tmp_path / "store")
    damage(tmp_path / "store" / array / "c/0")
    with pytest.raises(ed.InputError, match="damaged"):
        ed.open_store(tmp_path / "store")["expression"].compute()


def test_a_failed_ingest_leaves_nothing_and_none_overwrites(tmp_path):
    (tmp_path / "cut.txt.gz").write_bytes(
        gzip.compress(b"g\ta\tb\n" + b"".join(b"G%d\t1\t2\n" % i for i in range(99999)))[:-999]
    )
    with pytest.raises(ed.InputError, match=r"cut\.txt\.gz"):
        ed.ingest(tmp_path / "cut.txt.gz", tmp_path / "store", quiet=True)
    assert [path.name for path in tmp_path.iterdir()] == ["cut.txt.gz"]
    with pytest.raises(ed.InputError, match="exists already"):
        ed.ingest(pd.DataFrame([[1.0]]), tmp_path)


@pytest.mark.parametrize(
    ("facts", "totals", "cells", "expected"),
    [
        (Facts(0, 20, True), [1, 1], True, Scale("counts", 1e4)),
        (Facts(0, 900, True), [1, 1], False, Scale("counts", 1e6)),
        (Facts(-3, 25, False), [1, 9], True, Scale("log", offset=0)),
        (Facts(0, 900, False), [1, 9], True, Scale("counts", 1e4)),
        (Facts(0, 900, False), [1, 9], False, Scale("linear")),
        (Facts(-5, 900, True), [1, 1], True, Scale("linear")),
        (Facts(0, 9e5, False), [2e7, 8e7], False, Scale("counts", 1e6)),  # RSEM's expected counts
        (Facts(0, 9e5, False), [2e7, 3e7], False, Scale("linear")),
        (Facts(-3, 900, False, 30_000), [6e3, 9e3], True, Scale("log", offset=0)),  # Residuals
        (Facts(-3, 900, False, 3_000), [1e6, 1e6], False, Scale("linear")),
    ],
)
def test_the_scale_rule(facts, totals, cells, expected):
    assert choose_scale("m", facts, np.array(totals), None, cells=cells) == expected


def test_an_ambiguous_scale_is_refused_unless_given():
    with pytest.raises(ed.InputError, match="--values"):
        choose_scale("m", Facts(0, 40, False), np.ones(2), None, cells=False)
    assert (
        choose_scale(
            "m", Facts(1, 40, False), np.ones(2), "linear", cells=False, purified=True
        ).offset
        == 0
    )


def test_counts_are_scaled_by_their_total_over_all_genes():
    block = Block(
        sparse.csr_array(np.array([[1, 0, 3], [0, 2, -2]], np.float32)), np.array([4.0, 2.0])
    )
    logged = Scale("counts", 100).log2(block, np.array([2, -1, 0]))
    np.testing.assert_allclose(
        logged, [[np.log2(76), np.nan, np.log2(26)], [0, np.nan, 0]], rtol=1e-6
    )


def test_scaled_cells_with_rare_genes_are_not_logged_again():
    assert choose_scale("m", Facts(-2, 90, False), np.arange(10_000.0), None, cells=True) == Scale(
        "log", offset=0
    )


def test_backed_anndata_with_changed_names(cells, tmp_path):
    cells.write_h5ad(tmp_path / "in.h5ad")
    backed = anndata.read_h5ad(tmp_path / "in.h5ad", backed="r")
    backed.var_names = backed.var_names.str.lower()
    dataset = ed.ingest(backed, tmp_path / "store", quiet=True)
    backed.file.close()
    np.testing.assert_array_equal(dataset["expression"], cells.X.toarray())
    assert dataset["gene"][0] == "g00001"
