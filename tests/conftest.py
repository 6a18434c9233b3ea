import os
from pathlib import Path

import pytest

import ecotyper_dask as ed

from helpers import LONGER, QUICK, unavailable


@pytest.fixture(scope="session")
def data():
    """The folder of real data and outside results, which the project does not hold."""
    folder = os.environ.get("ECOTYPER_DASK_DATA")
    if folder and Path(folder, "ecotyper").is_dir():
        return Path(folder)
    unavailable("set ECOTYPER_DASK_DATA to the folder of reference data")


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ECOTYPER_DASK_HOME", str(tmp_path_factory.mktemp("home")))
        # No test may reach the real download site.
        patch.setenv("ECOTYPER_DASK_MIRROR", "unreachable:")
        yield


@pytest.fixture(scope="session")
def atlas():
    return ed.Atlas(cells=720, genes=600, cell_types=3, samples=24, depth=1000, seed=1)


@pytest.fixture
def cells(atlas):
    return atlas.to_anndata()


@pytest.fixture(scope="session")
def found(atlas, tmp_path_factory):
    """A small discovery, saved with its figures."""
    output = tmp_path_factory.mktemp("found")
    options = QUICK | {"figures": True, "columns": ["TrueEcotype"]}
    return ed.discover_scrna(atlas.to_anndata(), output=output, **options)


@pytest.fixture(scope="session")
def longer(tmp_path_factory):
    """A store whose discovery lasts long enough to be interrupted, and its undisturbed result."""
    store = ed.Atlas(cells=2400, genes=600, cell_types=4).write(
        tmp_path_factory.mktemp("longer") / "atlas.zarr"
    )
    return store, ed.discover_scrna(store, **LONGER)


@pytest.fixture(scope="session")
def signatures(data, private_home):
    ed.import_signatures(data / "ecotyper/checkout")
