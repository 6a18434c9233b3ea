"""The output folder, where nothing is overwritten and nothing stale is left."""

import filecmp
import json
import logging
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ecotyper_dask.errors import InputError
from ecotyper_dask.io.atomic import atomically, scratch
from ecotyper_dask.options import as_list

log = logging.getLogger(__name__)

RECORD, CHECKPOINTS, PREVIOUS = "run.json", "checkpoints", "previous"
PURIFIED, ANALYSES, RESULT, REPORT = "purified", "analyses", "result.npz", "report.html"
_OURS = re.compile(
    rf"({CHECKPOINTS}|{PREVIOUS}|{PURIFIED}|{ANALYSES}|result\.npz|Ecotypes|model\.zarr|run\.json|report\.html|rank_data\.txt|rank_plot\.\w+"
    r"|(cophenetic|assignments|samples|states|coverage|(state_)?fractions|purified_genes)\.tsv|(state|ecotype)_abundances\.txt|Ecotype"
    r"|(clusters|cells|markers|embedding|communities|metagenes|components|genes|tested_annotation|values)\.tsv)",
    re.IGNORECASE,
)
_SAME_KIND = re.compile("discover (?!ecotypes)")


def safe_name(name: str) -> str:
    """A name that any file system takes as one folder: the name itself, wherever that will do."""
    text = re.sub(r'[\x00-\x1f/\\:*?"<>|]|^[. ]|[. ]$', "_", name)
    return text.encode(errors="replace")[:120].decode(errors="ignore") or "_"


def folder_names(names: Iterable[str]) -> dict[str, str]:
    """A safe and distinct folder for each cell type."""
    safe = {name: safe_name(name) for name in names}
    taken: set[str] = set()
    for name in sorted(safe, key=lambda name: (safe[name] != name, name)):
        while safe[name].casefold() in taken or _OURS.fullmatch(safe[name]):
            safe[name] += "_"
        taken.add(safe[name].casefold())
    return safe


def _earlier_record(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / RECORD).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def refuse_clashes(folder: Path, command: str, inputs: Iterable[Any]) -> None:
    """Refuse to displace a result by one of another kind, or an input by a result."""
    earlier = _earlier_record(folder).get("command", command)
    if earlier != command and not all(_SAME_KIND.match(str(own)) for own in (earlier, command)):
        what = (
            "a discovery" if str(earlier).startswith("discover") else f"the results of `{earlier}`"
        )
        raise InputError(f"{folder}: holds {what}. Choose another --output or --name.")
    for item in (own for given in inputs for own in as_list(given)):
        if isinstance(item, str | os.PathLike):
            path = Path(item).resolve()
            if path == folder.resolve():
                raise InputError(
                    f"{item}: is both the input and the output. Choose another --output."
                )
            if path.parent == folder.resolve() and path.exists() and _OURS.fullmatch(path.name):
                raise InputError(
                    f"{item}: a result of that name goes in {folder}. Choose another --output."
                )


def check_file(path: Path, inputs: Iterable[Any]) -> None:
    """Refuse an output file that could not be written, or that is one of the inputs."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder, and --output names a file here, such as out.tsv.")
    if any(isinstance(own, str | os.PathLike) and _same(own, path) for own in inputs):
        raise InputError(f"{path}: is an input. Choose another --output.")
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{path}: cannot write there. Choose another --output.")


def _same(one: Any, other: Path) -> bool:
    return Path(one).expanduser().resolve() == other.resolve()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write. A file in its way that differs is kept under a dated name."""
    with atomically(path) as new:
        yield new
        if path.exists() and path.stat().st_size and not filecmp.cmp(path, new, shallow=False):
            aside = path.rename(path.with_name(f"{path.name}.{PREVIOUS}-{_now()}"))
            log.info("The earlier file moves to %s", aside)


def _now() -> str:
    return datetime.now().strftime("%Y-%m-%d_%H-%M-%S.%f")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder for one run. The lock dies with its process, so it never goes stale."""
    try:
        (folder / CHECKPOINTS).mkdir(parents=True, exist_ok=True)
        held = FileLock(folder / CHECKPOINTS / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"{folder}: another run is using it. Wait, or choose another --output."
        ) from None
    except OSError as error:
        raise InputError(
            f"{folder}: cannot write there ({error.strerror}). Choose another --output."
        ) from error
    with held:
        for left in (folder / CHECKPOINTS).glob("**/.partial-*/"):
            shutil.rmtree(left, ignore_errors=True)
        yield


class OutputFolder:
    """Publishes one run's files. Whatever is in their way moves to `previous/<time>/`."""

    def __init__(self, path: Path, record: dict[str, Any]) -> None:
        self.path, self.record = path, record
        self.aside = path / PREVIOUS / _now()
        self.files: list[str] = []

    def _earlier_files(self) -> list[str]:
        listed = [Path(str(name)) for name in _earlier_record(self.path).get("files") or []]
        inside = [p for p in listed if p.parts and not p.is_absolute() and ".." not in p.parts]
        return [str(path) for path in inside if path.parts[0] != PREVIOUS]

    def _stale_analyses(self) -> list[str]:
        """Those of the earlier result, in its folder or in the one above."""
        earlier = _earlier_record(self.path).get("id")
        found = (
            own.parent
            for up in (".", "..")
            for own in (self.path / up).glob(f"{ANALYSES}/*/{RECORD}")
        )
        return [
            os.path.relpath(own, self.path)
            for own in found
            if earlier in _earlier_record(own).get("runs", ())
        ]

    def _set_aside(self, name: str | Path) -> None:
        old = self.path / name
        if os.path.lexists(old):
            if not self.aside.exists():
                log.info("Earlier files move to %s", self.aside)
            new = self.aside.joinpath(
                *("above" if own == ".." else own for own in Path(name).parts)
            )
            new.parent.mkdir(parents=True, exist_ok=True)
            old.rename(new)
            with suppress(OSError):
                old.parent.rmdir()  # A cell type's folder, if it is now empty.

    @contextmanager
    def adding(self) -> Iterator[Path]:
        """Yield a folder to write in. Its files are published once all have been written."""
        with scratch(self.path / CHECKPOINTS) as stage:
            yield stage
            files = (path.relative_to(stage) for path in sorted(stage.rglob("*")) if path.is_file())
            # A Zarr store moves as one.
            new = list(
                dict.fromkeys(
                    next(
                        (
                            p
                            for p in own.parents
                            if (stage / p / "zarr.json").exists() and p.suffix == ".zarr"
                        ),
                        own,
                    )
                    for own in files
                )
            )
            record = self.record | {"files": self.files + [path.as_posix() for path in new]}
            (stage / RECORD).write_text(json.dumps(record, indent=2, default=str) + "\n")
            if not self.files:
                for name in [*self._earlier_files(), RECORD, *self._stale_analyses()]:
                    self._set_aside(name)
            (stage / RECORD).replace(self.path / RECORD)
            self.files = record["files"]
            for path in new:
                parent = self.path / path.parent
                if parent != self.path and (parent.is_symlink() or parent.is_file()):
                    self._set_aside(path.parent)
                self._set_aside(path)
                parent.mkdir(exist_ok=True)
                (stage / path).rename(self.path / path)
