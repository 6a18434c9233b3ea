"""Discovery as users run it, on simulated cohorts."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import psutil
import pytest
import xarray as xr
from PIL import Image

import ecotyper_dask as ed
from ecotyper_dask.engine.local import local_client
from ecotyper_dask.workflows.demo import agreement
from ecotyper_dask.workflows.discover import fits

from helpers import QUICK, assert_same, output_of, process_cluster, read


@pytest.fixture
def rerun(found, tmp_path):
    """A copy of the finished run's folder."""
    return shutil.copytree(output_of(found), tmp_path / "run")


@pytest.mark.parametrize(
    "shape",
    [
        {"cells": 750, "cell_types": 3, "states": 2, "samples": 24},
        {"cells": 1400, "cell_types": 4, "states": 4, "samples": 40, "depth_spread": 0.7},
    ],
)
def test_default_settings_recover_what_was_planted(shape):
    atlas = ed.Atlas(genes=1000, seed=3, **shape)
    scores = agreement(ed.discover_scrna(atlas.to_anndata(), quiet=True), atlas.obs)
    assert (scores["Found"] == scores["Planted"]).all()
    assert (scores["ARI"] > 0.9).all()


def test_noise_of_uneven_depth_rarely_gives_states():
    atlas = ed.Atlas(cells=6000, genes=3000, cell_types=20, states=1, depth_spread=0.8)
    found = ed.discover_scrna(atlas.to_anndata(), **QUICK)
    assert list(found.skipped.values()).count("no structure stands out from noise") >= 18
    assert found.assignments["Reason"].notna().sum() >= 0.85 * atlas.cells


def test_cells_beyond_the_draw_are_labelled():
    atlas = ed.Atlas(cells=6000, genes=600, cell_types=3, seed=2)
    found = ed.discover_scrna(atlas.to_anndata(), max_cells=150, **QUICK)
    assert found.assignments["State"].notna().all()
    assert (agreement(found, atlas.obs)["ARI"] > 0.95).all()


def test_threads_chunks_and_input_form_do_not_matter(found, cells, tmp_path):
    assert_same(found, ed.discover_scrna(cells, threads=1, chunk_size=97, **QUICK))
    assert_same(found, ed.discover_scrna(cells.to_df().T.iloc[::-1], cells.obs.iloc[::-1], **QUICK))
    ed.ingest(cells, tmp_path / "store.zarr", quiet=True)
    assert_same(found, ed.discover_scrna(tmp_path / "store.zarr", output=tmp_path / "run", **QUICK))
    assert not (tmp_path / "run/checkpoints/stores").exists()


def test_the_callers_worker_processes_give_the_same_labels(found, cells):
    with process_cluster(2) as client:
        assert_same(found, ed.discover_scrna(cells, **QUICK))
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def fail_at_rank_two(matrix, restarts, seed, real=fits.factorise):
    if any(restart.rank == 2 for restart in restarts):
        raise ZeroDivisionError("the worker's own error")
    return real(matrix, restarts, seed)


def test_a_failed_run_resumes_to_the_same_labels(found, cells, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError, match="worker's own"):
        patch.setattr(fits, "_BATCH_COST", 1)
        patch.setattr(fits, "LANES", 4)
        patch.setattr(fits, "factorise", fail_at_rank_two)
        ed.discover_scrna(cells, output=tmp_path, threads=1, **QUICK)
    resumed = ed.discover_scrna(cells, output=tmp_path, **QUICK)
    assert min(resumed.provenance["fits"].values()) > 0
    assert_same(found, resumed)


def test_fits_are_reused_for_a_new_cutoff_rank_or_number_of_restarts(found, cells, rerun):
    def again(**options):
        return ed.discover_scrna(cells, output=rerun, **QUICK | options)

    first = found.provenance["fits"]["computed"]
    assert again(cophenetic=0.97).provenance["fits"] == {"computed": 0, "reused": first}
    assert again(restarts=6).provenance["fits"] == {"computed": first // 2, "reused": first}
    assert_same(again(restarts=2), ed.discover_scrna(cells, **QUICK | {"restarts": 2}))
    fixed = again(ranks={"type 02": 4})
    assert fixed.provenance["fits"]["computed"] == QUICK["restarts"]
    assert read(rerun / "rank_data.txt").values.tolist() == [
        ["Type01", 3, False],
        ["Type02", 4, True],
        ["Type03", 3, False],
    ]


def test_changed_data_never_reuses_a_fit(cells, rerun):
    cells.X.data[::7] += 1
    assert ed.discover_scrna(cells, output=rerun, **QUICK).provenance["fits"]["reused"] == 0


def test_the_tables_agree_with_each_other(found, atlas):
    folder = output_of(found)
    assignments = read(folder / "assignments.tsv")
    assert list(assignments) == ["ID", "CellType", "State", "InitialState", "Abundance", "Reason"]
    assert assignments["ID"].tolist() == list(atlas.obs.index)
    for name, own in assignments.set_index("ID").groupby("CellType"):
        assert (
            read(folder / name / "state_assignment.txt")["State"].to_dict()
            == own["State"].to_dict()
        )
        assert (
            read(folder / name / "state_abundances.txt").idxmax().to_dict()
            == own["State"].to_dict()
        )
        heatmap = read(folder / name / "heatmap_data.txt")
        assert list(heatmap) == read(folder / name / "heatmap_top_ann.txt")["ID"].tolist()
        assert list(heatmap.index) == read(folder / name / "gene_info.txt")["Gene"].tolist()
    samples = read(folder / "samples.tsv", index_col="ID")["Ecotype"]
    assert read(folder / "Ecotypes/ecotype_abundance.txt").idxmax().to_dict() == samples.to_dict()
    assert (read(folder / "Ecotypes/ecotypes.txt")["PValue"] <= 0.05).sum() == 9


def test_the_record_and_the_figures(found):
    folder = output_of(found)
    record = json.loads((folder / "run.json").read_text())
    assert record["seed"] == 0 and record["settings"]["restarts"] == QUICK["restarts"]
    assert (
        record["versions"]["ecotyper-dask"] == ed.__version__
        and record["inputs"]["matrix"]["fingerprint"]
    )
    figures = [folder / name for name in record["files"] if name.endswith(".png")]
    assert len(figures) == 3 + 6
    for figure in figures:
        with Image.open(figure) as picture:
            assert np.asarray(picture.convert("L")).std() > 20
        assert figure.with_suffix(".pdf").read_bytes().startswith(b"%PDF")


def test_the_model_is_saved_whole(found):
    model = ed.load_model(output_of(found))
    pd.testing.assert_frame_equal(model.candidates, found.model.candidates)
    for name, own in found.model.cell_types.items():
        pd.testing.assert_frame_equal(model.cell_types[name].basis, own.basis, check_exact=True)
        pd.testing.assert_frame_equal(model.cell_types[name].markers, own.markers)
    assert (
        xr.open_zarr(output_of(found) / "model.zarr", consolidated=False)["basis"].sizes["sign"]
        == 2
    )


def test_annotate_matches_by_id_and_discovery_leaves_its_input_alone(found, cells, atlas):
    ed.discover_scrna(cells, **QUICK)
    assert cells.obs.equals(atlas.obs) and (cells.X != atlas.to_anndata().X).nnz == 0
    some = cells[::-3].copy()
    found.annotate(some)
    assert (
        some.obs.groupby(["CellType", "TrueState"], observed=True)["ecotyper_state"]
        .nunique()
        .eq(1)
        .all()
    )
    assert some.obs["ecotyper_state"].nunique() == 9 and some.obs["ecotyper_ecotype"].nunique() == 3


@pytest.mark.parametrize(("rule", "count"), [(120, 120), ("no filter", 600)])
def test_other_gene_filters(cells, atlas, rule, count):
    found = ed.discover_scrna(cells, filter_genes=rule, ranks="Type01=3,Type02=3,Type03=3", **QUICK)
    assert all(0.9 * count < len(own.genes) <= count for own in found.model.cell_types.values())
    assert (agreement(found, atlas.obs)["ARI"] > 0.9).all()


def test_awkward_labels_and_thin_types_are_results(cells, tmp_path):
    names = {"Type01": "Ecotypes", "Type02": "../$x^{<b>$", "Type03": "Mono/Macro"}
    labels = cells.obs["CellType"].map(names).astype(object)
    labels.iloc[:5], labels.iloc[5] = "rare", None
    cells.obs = pd.DataFrame({"cell_type": labels, "donor": "only"})
    cells.X = cells.X.multiply(np.arange(cells.n_obs)[:, None] != 6).tocsr()
    found = ed.discover_scrna(
        cells, output=tmp_path / "run", **QUICK | {"figures": True, "columns": "cell_type"}
    )
    table = read(tmp_path / "run/assignments.tsv")
    assert table["Reason"].tolist()[4:7] == [
        "only 5 cells, and 50 are needed",
        "no cell type",
        "no counts",
    ]
    assert set(table["CellType"][7:]) == set(names.values()) and table["State"][7:].notna().all()
    assert "too small to tell" in found.ecotypes.note and "<b>" not in found._repr_html_()
    assert read(tmp_path / "run/Ecotypes/ecotypes.txt").empty
    assert (
        len(list(tmp_path.glob("run/*/gene_info.txt"))) == 3 and len(list(tmp_path.iterdir())) == 1
    )


def test_one_cell_type_and_none_with_states(cells, tmp_path):
    one = ed.discover_scrna(cells[cells.obs["CellType"] == "Type01"], **QUICK)
    assert len(one.states["Type01"].model.states) == 3 and "fewer than two" in one.ecotypes.note
    none = ed.discover_scrna(cells[:60], output=tmp_path, **QUICK | {"figures": True})
    assert (
        none.assignments["Reason"].str.contains("cells").all()
        and not ed.load_model(tmp_path).cell_types
    )
    assert (tmp_path / "rank_plot.png").exists()


def planted_profiles(samples=48, genes=1100):
    rng, profiles = np.random.default_rng(0), {}
    truth, batch = np.arange(samples) % 3, np.arange(samples) < samples // 2
    for name in "ABC":
        raised = np.arange(genes)[:, None] // 60 == truth
        level = rng.uniform(5, 9, (genes, 1)) + 3 * raised + rng.normal(0, 0.5, (genes, samples))
        level += 2 * rng.standard_normal((genes, 1)) * batch * (np.arange(genes)[:, None] % 3 == 0)
        profiles[name] = pd.DataFrame(
            2**level, [f"{name}{i}" for i in range(genes)], [f"s{i}" for i in range(samples)]
        )
    return profiles, pd.DataFrame({"truth": truth, "batch": batch}, profiles["A"].columns)


def test_presorted_profiles_scaled_within_batches():
    profiles, annotation = planted_profiles()
    profiles["C"] = profiles["C"].iloc[:, :2:-1]
    found = ed.discover_presorted(
        profiles, annotation, scale_by="batch", dropout_filter=True, **QUICK
    )
    assert all(len(own.genes) == 1000 for own in found.model.cell_types.values())
    assert (
        pd.crosstab(found.ecotypes.table["Ecotype"], annotation["truth"]).max().tolist() == [16] * 3
    )
    assert found.assignments.dropna(subset="Reason")[["ID", "CellType"]].values.tolist() == [
        [f"s{i}", "C"] for i in range(3)
    ]
    unscaled = ed.discover_presorted(profiles, annotation, **QUICK)
    assert unscaled.provenance["dimensions"]["A"] == found.provenance["dimensions"]["A"] + 1


def test_fewer_samples_than_the_largest_rank():
    found = ed.discover_presorted(
        planted_profiles(6, 200)[0], rank_rule="last", **QUICK | {"max_states": 20}
    )
    assert found.cophenetic["Rank"].max() == 5 and len(found.states) == 3


def test_the_local_cluster_listens_on_loopback_only():
    before = set(psutil.Process().net_connections())
    with local_client(1):
        listening = [
            c for c in set(psutil.Process().net_connections()) - before if c.status == "LISTEN"
        ]
    assert {c.laddr.ip for c in listening} == {"127.0.0.1"}


def test_a_script_needs_no_main_guard_and_writes_nothing(tmp_path):
    (tmp_path / "script.py").write_text(
        "import ecotyper_dask as ed\n"
        "print(ed.discover_scrna(ed.Atlas(200, 400, 2).to_anndata(), restarts=2))\n"
    )
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert "Type02" in done.stdout and "Values are counts" in done.stderr
    assert all(line.startswith("[0:") for line in done.stderr.splitlines())
    assert [path.name for path in tmp_path.iterdir()] == ["script.py"]


def test_depth_is_not_structure_in_cells_scaled_to_one_total():
    cells = ed.Atlas(
        cells=3000, genes=2000, cell_types=10, states=1, depth=600, depth_spread=0.8
    ).to_anndata()
    cells.X = cells.X.multiply(1e4 / cells.X.sum(axis=1)).tocsr()
    assert list(ed.discover_scrna(cells, **QUICK).provenance["dimensions"].values()).count(0) >= 8


def test_scaling_within_groups_does_not_turn_noise_into_structure():
    rng = np.random.default_rng(0)
    noise = {
        name: pd.DataFrame(rng.normal(8, 1, (1000, 50))).add_prefix("s") for name in "ABCDEFGHIJ"
    }
    batches = pd.DataFrame({"batch": np.arange(50) % 5}, noise["A"].columns)
    assert len(ed.discover_presorted(noise, batches, scale_by="batch", **QUICK).states) <= 2


def test_scaling_groups_too_small_to_standardise(cells):
    cells.obs["Batch"] = np.where(np.arange(cells.n_obs) < 12, "tiny", "large")
    reasons = ed.discover_scrna(cells, scale_by="Batch", **QUICK).assignments["Reason"]
    assert reasons[:12].str.contains("under 10 cells").all() and reasons[12:].isna().all()
    with pytest.raises(ed.InputError, match="Raise --max-cells"):
        ed.discover_scrna(cells, scale_by="Sample", max_cells=50, **QUICK)


def test_presorted_matrices_on_two_scales_are_refused():
    profiles = planted_profiles(12, 200)[0]
    with pytest.raises(ed.InputError, match="looks logged"):
        ed.discover_presorted(profiles | {"B": np.log2(profiles["B"])}, **QUICK)


def test_a_restart_that_fails_once_is_tried_again(found, cells, monkeypatch):
    faults, real = [OSError("a passing fault")], fits.factorise

    def flaky(*arguments):
        if faults:
            raise faults.pop()
        return real(*arguments)

    monkeypatch.setattr(fits, "factorise", flaky)
    assert_same(ed.discover_scrna(cells, threads=1, **QUICK), found)
    assert not faults
