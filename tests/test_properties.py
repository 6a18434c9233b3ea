"""Seeded random tests: what must not change a result, and what must not escape as a traceback."""

import contextlib
import gzip

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

import ecotyper_dask as ed
from ecotyper_dask import settings
from ecotyper_dask.engine.job_file import JobFile
from ecotyper_dask.io.config import resolve
from ecotyper_dask.io.fractions import read_fractions

from helpers import QUIET, dense


@pytest.mark.parametrize("seed", range(8))
def test_order_chunks_and_storage_do_not_change_a_recovery(found, cells, tmp_path, seed):
    rng = np.random.default_rng(seed)
    extra = cells[:, :20].copy()  # Repeated genes, of lower totals.
    extra.X = extra.X.multiply(rng.random(extra.shape) < 0.3).tocsr()
    with pytest.warns(UserWarning, match="not unique"):
        cells = anndata.concat([cells, extra], axis=1, merge="first")
        mixed = cells[rng.permutation(cells.n_obs), rng.permutation(cells.n_vars)].copy()
    mixed.X = [sparse.csr_matrix, sparse.csc_matrix, lambda x: x.toarray()][seed % 3](mixed.X)
    matrix = mixed
    if seed % 2:
        dense(mixed).T.to_csv(matrix := tmp_path / "m.csv")
    one = ed.recover_scrna(cells, found.model, **QUIET)
    other = ed.recover_scrna(
        matrix, found.model, cells.obs, chunk_size=int(rng.integers(30, 700)), **QUIET
    )
    a, b = (result.assignments.set_index("ID").sort_index() for result in (one, other))
    pd.testing.assert_frame_equal(a, b, atol=1e-5)
    pd.testing.assert_frame_equal(one.ecotypes.abundance, other.ecotypes.abundance)


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        at, length = int(rng.integers(len(content) + 1)), int(rng.integers(1, 12))
        pieces = [
            b"",
            b"\t",
            b"\n",
            b'"',
            b",",
            b"-",
            b"\x00",
            b"1e99",
            b"NA",
            b":",
            b"9" * 30,
            b"\xff",
        ]
        change = rng.integers(4)
        if change == 0:
            del content[at:]
        elif change == 1:
            content[at:at] = content[at : at + 5 * length]
        elif change == 2:
            content[at : at + length] = pieces[rng.integers(len(pieces))]
        else:
            content[at : at + 1] = rng.bytes(1)
    return bytes(content)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder, cells = tmp_path_factory.mktemp("clean"), ed.Atlas(5, 8, 1, 2, depth=30).to_anndata()
    frame = dense(cells).T.rename_axis("Gene")
    table = frame.to_csv(sep="\t")
    (folder / "m.txt").write_text(table)
    (folder / "m.csv.gz").write_bytes(gzip.compress(frame.to_csv(sep=";", decimal=",").encode()))
    (folder / "m.gct").write_text("#1.3\n8\t5\t0\t0\n" + table)
    (folder / "series.txt").write_text(
        f"!Series_title\tx\n!Sample_title\ta\tb\tc\td\te\n!series_matrix_table_begin\n{table}!series_matrix_table_end\n"
    )
    frame.to_excel(folder / "m.xlsx")
    frame.to_parquet(folder / "m.parquet")
    cells.write_h5ad(folder / "m.h5ad")
    io.mmwrite(folder / "matrix.mtx", cells.X.T)
    (folder / "barcodes.tsv").write_text("\n".join(cells.obs_names))
    (folder / "genes.tsv").write_text("\n".join(f"{gene}\t{gene}" for gene in cells.var_names))
    cells.obs.rename_axis("ID").to_csv(folder / "annotation.csv")
    frame.T.to_csv(folder / "fractions.csv")
    (folder / "config.yml").write_text(
        'default :\n  Input :\n    Annotation file column(s) to plot : ["a", "b"]\n  Pipeline'
        " settings :\n    Pipeline steps to skip : [7,]\n    Number of threads : 10\n    Filter"
        ' genes : "no filter"\n    ranks: {A: 3}\n'
    )
    (folder / "cluster.yml").write_text(
        "scheduler: slurm\nmemory: 4GB\nwalltime: 01:00:00\nsetup: [a, b]\nfolder: /shared\n"
    )
    return folder


READERS = {
    "annotation.csv": lambda path: ed.check(path.with_name("m.txt"), path, quiet=True),
    "fractions.csv": lambda path: read_fractions(path, pd.Index(["Cell0000001", "Cell0000002"])),
    "config.yml": lambda path: resolve(settings.ScrnaDiscovery, {"config": path}),
    "cluster.yml": JobFile.read,
}


@pytest.mark.parametrize(
    "name",
    [
        "m.txt",
        "m.csv.gz",
        "m.gct",
        "series.txt",
        "m.xlsx",
        "m.parquet",
        "m.h5ad",
        "matrix.mtx",
        *READERS,
    ],
)
def test_a_mutated_file_is_read_or_refused(clean, name, tmp_path):
    rng, path, refused = np.random.default_rng(0), clean / name, 0
    content = path.read_bytes()

    def load(number):
        return (
            READERS[name](path)
            if name in READERS
            else ed.ingest(path, tmp_path / str(number), quiet=True)
        )

    load("clean")
    with contextlib.ExitStack() as stack:
        stack.callback(path.write_bytes, content)
        for number in range(120):
            path.write_bytes(mutated(content, rng))
            try:
                load(number)
            except ed.InputError as error:
                refused += 1
                assert "\n" not in str(error)
    assert refused > 20
