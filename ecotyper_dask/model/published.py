"""The authors' published files. They are Stanford's, so they are downloaded and never shipped."""

import logging
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

from ecotyper_dask.errors import RunError

log = logging.getLogger(__name__)

NAMES = ("Carcinoma", "Lymphoma")
_COMMIT = "83f2ced58642090f80fba2969c464a5fba8691f4"
_ORIGIN = f"https://raw.githubusercontent.com/digitalcytometry/ecotyper/{_COMMIT}"
MIRROR = "ECOTYPER_DASK_MIRROR"
TERMS = (
    "EcoTyper's models and signatures belong to Stanford University, and are for non-commercial"
    " use only: a commercial entity may not use them, even for research, and using them means"
    " accepting the terms at"
    f" https://github.com/digitalcytometry/ecotyper/blob/{_COMMIT}/LICENSE.md"
)


def checksums(prefix: str) -> dict[str, str]:
    """The SHA-256 of each needed file, by its path in the authors' repository."""
    rows = (
        line.split()
        for line in files(__package__).joinpath("published.sha256").read_text().splitlines()
    )
    return {path: checksum for checksum, path in rows if path.startswith(prefix)}


def download(prefix: str, folder: Path, offline_advice: str) -> None:
    """Fetch the files under `prefix` into `folder`, keeping those that an earlier try completed."""
    import pooch

    print(TERMS, file=sys.stderr)  # Licence terms are shown even to a quiet run.
    origin, wanted = os.environ.get(MIRROR, _ORIGIN).rstrip("/"), checksums(prefix)
    log.info("Downloading %s files from %s", len(wanted), origin)
    pooch.get_logger().setLevel(logging.WARNING)

    def fetch(path: str) -> None:
        target = folder / path
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            pooch.retrieve(
                f"{origin}/{path}",
                wanted[path],
                target.name,
                target.parent,
                downloader=pooch.HTTPDownloader(timeout=20),
            )
        except ValueError as error:
            raise RunError(
                f"{origin}/{path}: the download does not match its checksum, so it was discarded."
                " Try again."
            ) from error
        except OSError as error:
            raise RunError(
                f"{origin}/{path}: the download failed ({type(error).__name__}). {offline_advice}"
            ) from error

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fetch, wanted))
