import json

import pytest

import ecotyper_dask as ed
from ecotyper_dask.io.output import OutputFolder, folder_names, locked
from ecotyper_dask.report import plots

from helpers import QUICK


def publish(folder, files):
    with OutputFolder(folder, {}).adding() as stage:
        for name, text in files.items():
            (stage / name).parent.mkdir(exist_ok=True)
            (stage / name).write_text(text)


def texts(folder):
    return {p.relative_to(folder).as_posix(): p.read_text() for p in folder.rglob("*.txt")}


def test_nothing_is_lost_and_nothing_stale_stays(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "a.txt").write_text("also mine")
    publish(tmp_path, {"a.txt": "first", "Old/b.txt": "first"})
    publish(tmp_path, {"a.txt": "second"})
    now = {name: text for name, text in texts(tmp_path).items() if not name.startswith("previous")}
    assert now == {"notes.txt": "mine", "a.txt": "second"} and not (tmp_path / "Old").exists()
    assert sorted(texts(tmp_path / "previous").values()) == ["also mine", "first", "first"]


def test_a_record_cannot_move_files_outside_the_folder(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "keep.txt").write_text("mine")
    (tmp_path / "out/run.json").write_text(
        json.dumps({"files": ["../keep.txt", str(tmp_path / "keep.txt"), "."]})
    )
    publish(tmp_path / "out", {"a.txt": "new"})
    assert (tmp_path / "keep.txt").read_text() == "mine"


def test_folder_names_are_safe_and_distinct():
    names = folder_names(
        ["a/b", "a_b", "A_B", "..", "ecotypes", "run.json", "CD14+ Mono", "x" * 300]
    )
    assert names["CD14+ Mono"] == "CD14+ Mono"
    folded = {name.casefold() for name in names.values()}
    assert len(folded) == 8 and not folded & {"..", "ecotypes", "run.json"}
    assert all("/" not in name and len(name) < 200 for name in folded)


def test_two_runs_cannot_share_a_folder(cells, tmp_path):
    with locked(tmp_path), pytest.raises(ed.InputError, match="another run"):
        ed.discover_scrna(cells, output=tmp_path, **QUICK)


def test_a_failed_figure_leaves_the_tables_and_the_model(cells, tmp_path, monkeypatch):
    monkeypatch.setattr(plots, "plot_states", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ed.discover_scrna(cells, output=tmp_path, **QUICK | {"figures": True})
    assert len(ed.load_model(tmp_path).cell_types) == 3 and (tmp_path / "assignments.tsv").exists()
