"""Files and folders that appear whole or not at all."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    """A folder that is removed afterwards. Unlike `tempfile`'s, it has the user's permissions."""
    folder = parent / f".partial-{uuid.uuid4().hex}"
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a path to write, which becomes `path` once the writing has succeeded."""
    with scratch(path.parent) as folder:
        yield folder / "new"
        if path.is_dir():
            path.rename(folder / "old")
        (folder / "new").replace(path)
