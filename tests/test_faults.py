"""Each fault ends in the right result or a clear error."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

import ecotyper_dask as ed
from ecotyper_dask.engine.cluster import Connection
from ecotyper_dask.engine.tasks import Engine
from ecotyper_dask.settings import Computing

from helpers import (
    LONGER,
    QUICK,
    assert_same,
    flags,
    output_of,
    process_cluster,
    refusal,
    saved_fits,
    wait_until,
)


def discover(store, output, options):
    return ["discover", "scrna", "-m", store, "-o", output, *flags(options)]


def launch(words, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "ecotyper_dask", *words],
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def test_a_killed_worker_changes_nothing(longer, tmp_path):
    with process_cluster(2) as client, ThreadPoolExecutor(1) as pool:
        pids = client.run(os.getpid)
        running = pool.submit(
            ed.discover_scrna,
            longer[0],
            output=tmp_path,
            scheduler=client.scheduler.address,
            **LONGER,
        )
        wait_until(lambda: saved_fits(tmp_path) and all(client.processing().values()))
        os.kill(min(pids.values()), signal.SIGKILL)
        assert not running.done()
        assert_same(running.result(), longer[1])


def test_after_kill_9_a_rerun_reuses_the_fits_and_a_second_run_is_refused(longer, tmp_path, capsys):
    words = discover(longer[0], tmp_path, LONGER)
    with launch(words) as driver:
        wait_until(lambda: saved_fits(tmp_path))
        assert "another run is using it" in refusal(capsys, *words)
        driver.kill()
    assert driver.returncode == -signal.SIGKILL and not (tmp_path / "assignments.tsv").exists()
    resumed = ed.discover_scrna(longer[0], output=tmp_path, **LONGER)
    assert min(resumed.provenance["fits"].values()) > 0
    assert_same(resumed, longer[1])


@pytest.mark.parametrize("largest_file", [100_000, 1_000_000])
def test_a_disk_that_fills_is_one_message_and_the_run_resumes(found, cells, tmp_path, largest_file):
    cells.write_h5ad(tmp_path / "cells.h5ad")
    words = discover(tmp_path / "cells.h5ad", tmp_path / "run", QUICK)
    # Past this limit a write fails partway, as it does on a full disk.
    with launch(
        words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file,) * 2)
    ) as driver:
        (line,) = driver.communicate()[1].splitlines()
    assert driver.returncode == 1 and "Free some space" in line
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["checkpoints"]
    assert_same(ed.discover_scrna(tmp_path / "cells.h5ad", output=tmp_path / "run", **QUICK), found)


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [Path.unlink, halve, flip_a_bit])
def test_damaged_checkpoints_are_made_again(found, cells, tmp_path, damage):
    run = shutil.copytree(output_of(found), tmp_path / "run")
    files = [*run.glob("checkpoints/**/*.npz"), *run.glob("checkpoints/matrices/*/c/*/0/0")]
    assert len(files) > 20
    for path in files:
        damage(path)
    again = ed.discover_scrna(cells, output=run, **QUICK)
    assert again.provenance["fits"]["reused"] == 0
    assert_same(again, found)


@pytest.mark.parametrize("damage", [Path.unlink, halve])
@pytest.mark.parametrize(
    "chunk",
    ["X/data", "X/indices", "obs/Sample/codes", "var/_index", "uns/ecotyper_dask/column_totals"],
)
def test_a_damaged_store_is_a_clear_error(atlas, tmp_path, chunk, damage):
    damage(atlas.write(tmp_path / "atlas.zarr") / chunk / "c/0")
    with pytest.raises(ed.InputError, match=r"atlas\.zarr: (the store is damaged|cannot be read)"):
        ed.discover_scrna(tmp_path / "atlas.zarr", **QUICK)


def test_workers_that_cannot_see_the_folder_say_so(tmp_path):
    with process_cluster(1, processes=False) as client:
        engine = Engine(Connection(Computing(), client, ExitStack()), tmp_path / "only here")
        with pytest.raises(ed.RunError, match="all nodes share"):
            engine.map("Step", abs, [(1,)])


def test_a_read_only_install_compiles_into_the_users_cache(tmp_path):
    package = shutil.copytree(
        Path(ed.__file__).parent,
        tmp_path / "site/ecotyper_dask",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    # Root ignores permissions, but nobody can make a folder where a file stands.
    for folder in [package, *filter(Path.is_dir, list(package.iterdir()))]:
        (folder / "__pycache__").touch()
    code = (
        "import numpy, json; from ecotyper_dask.nmf import consensus as c;"
        " print(json.dumps([c.cophenetic(numpy.eye(3, dtype='u1')),"
        " len(c._disagreements.stats.cache_hits)]))"
    )

    def run(cache):
        environment = os.environ | {"XDG_CACHE_HOME": str(cache), "NUMBA_CACHE_DIR": ""}
        return json.loads(
            subprocess.check_output(
                [sys.executable, "-c", code], cwd=package.parent, env=environment
            )
        )

    with ThreadPoolExecutor(2) as pool:
        at_once = list(pool.map(run, [tmp_path / "cache"] * 2))
    assert [own[0] for own in at_once] == [1, 1] and run(tmp_path / "cache") == [1, 1]
    assert run(package / "__pycache__/nowhere") == [1, 0]
