"""Cluster files, dry runs, and requests against the memory that there is."""

import os
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import ecotyper_dask as ed
from ecotyper_dask.engine import jobs
from ecotyper_dask.engine.capacity import Capacity
from ecotyper_dask.engine.job_file import JobFile
from ecotyper_dask.engine.jobs import job_script
from ecotyper_dask.nmf import consensus
from ecotyper_dask.nmf.solver import Restart
from ecotyper_dask.workflows.discover import fits, matrices

from helpers import QUICK, assert_same, command, refusal

DEPLOY = Path(__file__).parents[1] / "deploy"


@pytest.mark.parametrize(
    "given",
    [*sorted(DEPLOY.glob("*.yml")), *({"scheduler": name} for name in ("moab", "oar", "htcondor"))],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*memory_per_core_property_name")
def test_each_scheduler_gets_a_private_worker_that_retires_in_time(given):
    script = job_script(JobFile.read(given))
    assert (
        "--tls-key" in script
        and "--dashboard-address 127.0.0.1:0" in script
        and "--nthreads 8" in script
    )
    lifetime, stagger = map(
        int, re.search(r"--lifetime (\d+)s --lifetime-stagger (\d+)s", script).groups()
    )
    assert 3.5 * 3600 < lifetime + stagger < 4 * 3600 - 60


@pytest.mark.parametrize(
    "key",
    ["queue", "account", "memory", "walltime", "interface", "host", "folder", "resource_spec"],
)
@pytest.mark.parametrize("text", ["a\ntouch x", "a; touch x", "$(touch x)", "`x`", "a b", "a\n"])
def test_no_setting_can_become_a_command(key, text):
    with pytest.raises(ed.InputError, match=key):
        JobFile.read({"scheduler": "pbs", key: text})


def test_directives_stay_comments_and_the_interpreter_stays_one_word(monkeypatch):
    for text in ("--qos=a\ntouch x", "--qos=a\\", "--qos=a\rtouch x"):
        with pytest.raises(ed.InputError, match="directives"):
            JobFile.read({"directives": [text]})
    monkeypatch.setattr(sys, "executable", "/my env/$(x)/python")
    script = job_script(
        JobFile.read({"directives": ["--comment=$(x); y"], "walltime": "1-02:00:00"})
    )
    exports, line = [line for line in script.splitlines() if line and not line.startswith("#")]
    assert exports.startswith("export OMP_NUM_THREADS=1")
    assert shlex.split(line)[:2] == ["exec", sys.executable] and "#SBATCH -t 26:00:00" in script


def test_a_dry_run_prints_the_script_and_the_plan_and_writes_nothing(atlas, tmp_path, capsys):
    words = [
        "discover",
        "scrna",
        "-m",
        atlas.write(tmp_path / "atlas.zarr"),
        "-o",
        tmp_path / "run",
        "--ranks",
        "Type01=4",
    ]
    assert command(*words, "--cluster", DEPLOY / "slurm.yml", "--dry-run") == 0
    text = capsys.readouterr().out
    assert "#SBATCH --cpus-per-task=8" in text and "core-hours, on up to 64 cores" in text
    assert re.search(r"Type01 +\d+ +50 ", text) and re.search(r"Type02 +\d+ +950 ", text)
    assert not (tmp_path / "run").exists()


def test_an_atlas_has_tasks_for_hundreds_of_workers():
    due = {
        name: [Restart(rank, i) for rank in range(2, 21) for i in range(50)]
        for name in "ABCDEFGHIJ"
    }
    batches = fits.batches(dict.fromkeys(due, (2500, 2500)), due, Capacity(512, 8, 16e9))
    assert 512 <= len(batches) <= 1200
    assert sorted((name, own) for name, batch in batches for own in batch) == [
        (name, own) for name in due for own in due[name]
    ]


def test_a_request_that_cannot_fit_is_refused_with_figures_that_do(tmp_path, capsys):
    store = ed.Atlas(cells=30_000, genes=50, cell_types=1, depth=5).write(tmp_path / "atlas.zarr")
    words = [
        "discover",
        "scrna",
        "-m",
        store,
        "-o",
        tmp_path / "run",
        "-t",
        1,
        "--max-cells",
        30_000,
        "--memory",
        "0.9GB",
    ]
    memory, cells = re.search(
        r"cores ([\d.]+ [MG]B).*--max-cells to (\d+)", refusal(capsys, *words)
    ).groups()
    assert not (tmp_path / "run").exists()
    assert (
        command(*words, "--memory", memory, "--dry-run")
        == command(*words, "--max-cells", cells, "--dry-run")
        == 0
    )
    assert command(*words, "--max-cells", int(cells) + 1, "--dry-run") == 2


def test_too_little_disk_is_refused(cells, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 1e6}))
    with pytest.raises(ed.InputError, match=r"of disk.*--max-cells to \d+"):
        ed.discover_scrna(cells, **QUICK)


def test_streamed_matrices_give_the_same_result(monkeypatch):
    cells = ed.Atlas(cells=1100, genes=300, cell_types=1).to_anndata()
    options = QUICK | {"ranks": {"Type01": 3}}
    held = ed.discover_scrna(cells, **options)
    monkeypatch.setattr(fits, "is_streamed", lambda *_: True)
    monkeypatch.setattr(matrices.SolverMatrix, "load", lambda _: 1 / 0)
    assert_same(ed.discover_scrna(cells, **options), held)


def test_the_consensus_of_a_sample_is_close_to_that_of_all(monkeypatch):
    rng = np.random.default_rng(0)
    labels = np.where(
        rng.random((20, 2000)) < 0.3, rng.integers(4, size=(20, 2000)), rng.integers(4, size=2000)
    ).astype("u1")
    whole = consensus.cophenetic(labels)
    monkeypatch.setattr(consensus, "MAX_COLUMNS", 500)
    assert 0 < abs(consensus.cophenetic(labels) - whole) < 0.01


def test_a_task_that_would_outlast_its_worker_is_refused(tmp_path):
    store = ed.Atlas(cells=20_000, genes=50, cell_types=1, depth=5).write(tmp_path / "atlas.zarr")
    with pytest.raises(ed.InputError, match=r"Raise walltime to \d+") as error:
        ed.plan_scrna(store, max_cells=20_000, cluster={"walltime": "00:30:00"}, quiet=True)
    hours, minutes = divmod(int(re.search(r"walltime to (\d+)", str(error.value))[1]), 60)
    plan = ed.plan_scrna(
        store, max_cells=20_000, cluster={"walltime": f"{hours}:{minutes:02d}:00"}, quiet=True
    )
    assert plan.table["Streamed"].all()


@pytest.fixture
def pbs(tmp_path, monkeypatch):
    """A cluster file, with stand-ins for PBS that run a job here to its end."""
    (tmp_path / "qsub").write_text('#!/bin/sh\nbash "$1" >/dev/null 2>&1\necho $$\n')
    (tmp_path / "qdel").write_text("#!/bin/sh\n")
    for name in ("qsub", "qdel"):
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(jobs, "POLL", 0.5)
    return {"scheduler": "pbs", "host": "127.0.0.1", "folder": str(tmp_path), "max_jobs": 1}


def test_jobs_of_other_schedulers_that_never_connect_are_an_error(pbs, cells):
    with pytest.raises(ed.RunError, match="before they connect"):
        ed.discover_scrna(cells, cluster=pbs | {"setup": ["exit 3"]}, **QUICK)
