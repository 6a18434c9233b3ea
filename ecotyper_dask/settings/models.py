"""The options of the commands that manage models and signatures."""

from pathlib import Path
from typing import Any

from ecotyper_dask.options import like, option
from ecotyper_dask.settings.common import Input, Quiet
from ecotyper_dask.settings.discovery import (
    Discovery,
)
from ecotyper_dask.settings.recovery import Recovery


class Fetch(Quiet):
    name: str = option("", "Carcinoma or Lymphoma.")


class Import(Quiet):
    model: Any = option(None, "An R model folder, a discovery's output folder or a saved model.")
    name: str | None = option(None, "Its name. By default, the one that it has.")
    replace: bool = like(Discovery, "replace")


class SignatureImport(Quiet):
    folder: Path = option(Path(), "A copy of the authors' utils/signature_matrices.")


class Export(Quiet):
    model: Any = like(Recovery, "model", default=None, flags=())
    output: Path | None = like(
        Input, "output", text="The folder to hold it, such as R's EcoTyper folder."
    )
