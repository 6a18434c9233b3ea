import shutil
from dataclasses import replace
from pathlib import Path

import nbformat
import numpy as np
import pytest
from matplotlib.figure import Figure
from nbclient import NotebookClient
from playwright.sync_api import sync_playwright

import ecotyper_dask as ed
from ecotyper_dask.report.page import render

from helpers import QUICK, QUIET, command, output_of, unavailable

HOSTILE = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"


def test_the_report_works_offline_and_keeps_text_as_text(cells, tmp_path):
    if (chromium := shutil.which("chromium")) is None:
        unavailable("install chromium")
    cells.obs["CellType"] = cells.obs["CellType"].cat.rename_categories(["<script>", HOSTILE, "T"])
    cells.obs[HOSTILE] = cells.obs["TrueEcotype"].cat.rename_categories(
        [HOSTILE, "$x", "{{ 7*7 }}"]
    )
    cells.var_names = [f"</script>{name}" for name in cells.var_names]
    found = ed.discover_scrna(cells, output=tmp_path, **QUICK | {"figures": True})
    assert command("analyze", "associate", tmp_path, "-q") == 0
    gene, faults, requests = found.states["<script>"].model.markers.index[0], [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        page = browser.new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := (tmp_path / "report.html").as_uri())
        assert page.locator("h2").all_inner_texts() == [
            "What was found",
            "Ranks",
            "States",
            "Markers",
            "Ecotypes",
            "Samples",
            "Associations",
            "Methods",
        ]
        assert page.locator("#markers tr").count() == 200
        page.fill("#search", f"{gene.lower()} <script>")
        assert page.locator("#markers td").all_inner_texts()[:2] == [gene, "<script>"]
        assert page.locator("#markers tr").count() <= 2
        assert {"<script>", HOSTILE} <= set(page.locator("summary").all_inner_texts())
        assert page.evaluate("[window.ran, document.scripts.length]") == [None, 1]
        assert page.evaluate("[...document.images].filter(own => own.naturalWidth).length") == 10
        assert "with 4 restarts at each rank up to 5" in page.inner_text("#methods")
        browser.close()
    assert not faults and [url for url in requests if not url.startswith("data:")] == [address]


def test_the_report_of_a_million_cells_stays_small(found):
    copies = 1_000_000 // 720 + 1
    rows = np.tile(np.arange(720), copies)
    layout = replace(
        found.layout,
        annotation=found.layout.annotation.iloc[rows],
        cell_types=found.layout.cell_types[rows],
        samples=found.layout.samples[rows],
    )
    states = {
        name: replace(
            own,
            rows=(own.rows + 720 * np.arange(copies)[:, None]).ravel(),
            initial_abundances=own.initial_abundances.iloc[np.tile(range(len(own.rows)), copies)],
        )
        for name, own in found.states.items()
    }
    large = render(replace(found, layout=layout, states=states), output_of(found), {})
    assert len(large) < 1.01 * len(render(found, output_of(found), {})) < 15e6


def test_figures_are_functions_of_a_saved_run(found, atlas, tmp_path):
    counts, patients = atlas.bulk(90)
    run = ed.load_result(output_of(found))
    survival = ed.analyze_survival(ed.recover_bulk(counts, run, patients, **QUIET), **QUIET)
    sets = {"top": list(run.states["Type01"].model.markers.index[:15])}
    drawn = [
        ed.plots.plot_states(run, "Type01"),
        ed.plots.plot_hazards(survival),
        ed.plots.plot_kaplan_meier(survival, "Type02"),
        ed.plots.plot_enrichment(ed.analyze_enrich(run, sets, permutations=100, **QUIET)),
        ed.plots.plot_matches(ed.analyze_match(run, run, **QUIET)),
    ]
    assert all(isinstance(own, Figure) and own.axes and own._repr_png_() for own in drawn)
    assert ed.write_report(survival, tmp_path / "r.html").read_text().count("<img") == 2
    with pytest.raises(ed.InputError, match="Did you mean 'Type01'"):
        ed.plots.plot_states(run, "Type_01")


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("examples/*.ipynb")), ids=lambda path: path.stem
)
def test_the_notebooks_run_as_written(path, tmp_path):
    notebook = nbformat.read(path, 4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [own for cell in notebook.cells for own in cell.get("outputs", [])]
    assert any("image/png" in own.get("data", {}) for own in outputs)
    assert not any("Warning" in own.get("text", "") for own in outputs)
