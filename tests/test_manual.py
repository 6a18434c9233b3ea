"""The manual's commands and Python, run as written and in order, on files of the names it uses."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import io

import ecotyper_dask as ed
from ecotyper_dask.workflows import run

from helpers import CARCINOMA, PRESORTED, command, read

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def write_slide(slide, folder):
    (folder / "spatial").mkdir(parents=True)
    (matrix := folder / "filtered_feature_bc_matrix").mkdir()
    io.mmwrite(matrix / "matrix.mtx", slide.X.T.astype(int))
    slide.obs_names.to_series().to_csv(matrix / "barcodes.tsv", header=False, index=False)
    slide.var_names.to_series().to_csv(matrix / "features.tsv", sep="\t", header=False)
    places = slide.obs[["array_row", "array_col"]]
    table = pd.concat([places.iloc[:, :1] * 0 + 1, places, places * [173, 100]], axis=1)
    table.to_csv(folder / "spatial/tissue_positions_list.csv", header=False)


def write_files(data):
    """Real bulk samples, and simulated cells that borrow their genes' names."""
    rng, counts = (
        np.random.default_rng(0),
        read(data / "public/bulk_crc_tcga/counts.tsv.gz", index_col=0),
    )
    counts = counts.iloc[:, :40]
    counts[::2].to_csv("tcga.tsv", sep="\t")
    (1e6 * counts / counts.sum())[::2].round(3).to_csv("tpm.txt", sep="\t")
    samples = pd.DataFrame({"Tissue": "Tumor", "Histology": ["A", "B"] * 20}, counts.columns)
    samples.assign(
        OS_Time=rng.integers(9, 999, 40), OS_Status=1, Age=rng.integers(40, 80, 40)
    ).to_csv("clinical.tsv", sep="\t")
    Path("profiles").mkdir()
    for name in ("PMNs", "CD8.T.cells"):
        (sorted_ := read(data / PRESORTED / f"{name}.txt", index_col=0).iloc[:, :40]).to_csv(
            f"profiles/{name}.txt", sep="\t"
        )
    pd.concat([samples, samples.set_axis(sorted_.columns)]).to_csv("samples.txt", sep="\t")
    shutil.copy(data / "public/genesets/h.all.v7.0.symbols.gmt", "hallmark.gmt")
    shutil.copy(ROOT / "deploy/slurm.yml", ".")

    atlas = ed.Atlas(cells=240, genes=400, cell_types=2, states=2, samples=12, depth=1500)
    cells, slide = atlas.to_anndata(), atlas.slide(8)[0]
    cells.var_names = slide.var_names = counts[::2].mean(axis=1).nlargest(400).index.rename(None)
    cells.obs["CellType"] = cells.obs["CellType"].cat.rename_categories(["Fibroblasts", "T cells"])
    cells.write_h5ad("atlas.h5ad")
    cells.to_df().T.astype(int).to_csv("counts.txt.gz", sep="\t")
    cells.obs.rename_axis("ID").to_csv("annotation.txt", sep="\t")
    cells.obs.rename(columns={"TrueState": "subtype"}).to_csv("cells.csv")
    write_slide(slide, Path("slide"))
    other = cells.copy()
    other.obs["CellType"] = other.obs["CellType"].cat.rename_categories(["CAFs", "T cells"])
    other.write_h5ad("new_cells.h5ad")


def test_the_manual_runs_as_written(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ECOTYPER_DASK_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(run, "write_figures_together", lambda *_: None)  # Other tests draw them.
    ed.import_model(data / CARCINOMA)
    ed.import_signatures(data / "ecotyper/checkout")
    write_files(data)
    names, ran = {}, set()
    for page in PAGES:
        for kind, block in re.findall(
            r"```(sh|python)\n(.*?)```", page.read_text("utf-8"), re.DOTALL
        ):
            # What submits jobs is run by the tests of SLURM.
            if kind == "python" and "job_cluster" not in block:
                exec(block, names)
            for words in (
                shlex.split(line, comments=True)
                for line in block.splitlines()
                if line.startswith("ecotyper-dask")
            ):
                if "--cluster" not in words or "--dry-run" in words:
                    assert command(*words[1:]) == 0, words
                    ran.add(" ".join(words[1:3]))
    six = [
        "discover scrna",
        "discover bulk",
        "discover presorted",
        "recover bulk",
        "recover scrna",
        "recover visium",
    ]
    assert ran >= set(six)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        assert (target := page.parent / file).exists()
        assert (
            not heading or f"# {heading.replace('-', ' ')}\n" in target.read_text("utf-8").lower()
        )
