"""Cell states and ecotypes, out of core on Dask."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ecotyper_dask.errors import InputError, RunError
from ecotyper_dask.version import __version__

if TYPE_CHECKING:
    from ecotyper_dask.model.model import Model as Model
    from ecotyper_dask.model.saved import load_model as load_model
    from ecotyper_dask.results import Discovery as Discovery
    from ecotyper_dask.simulate import Atlas as Atlas
    from ecotyper_dask.workflows.demo import demo as demo
    from ecotyper_dask.workflows.ingest import ingest as ingest
    from ecotyper_dask.workflows.ingest import open_store as open_store
    from ecotyper_dask.workflows.presorted import discover_presorted as discover_presorted
    from ecotyper_dask.workflows.scrna import discover_scrna as discover_scrna

#: Where each public name lives. It is imported on first use, so that `import` stays quick.
_MODULES = {
    "Atlas": "simulate",
    "Discovery": "results",
    "Model": "model.model",
    "demo": "workflows.demo",
    "discover_presorted": "workflows.presorted",
    "discover_scrna": "workflows.scrna",
    "ingest": "workflows.ingest",
    "load_model": "model.saved",
    "open_store": "workflows.ingest",
}
__all__ = ["InputError", "RunError", "__version__", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
