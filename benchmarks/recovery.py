"""Recovery of the Carcinoma model beside ecotyper-py, as whole commands on the same text files.

The argument `small` leaves out the 100,000 cells, for which the peer needs 11 GB.
"""

import gzip
import sys

import anndata
import numpy as np

import ecotyper_dask as ed

from harness import WORK, compare, data, describe_machine, fresh, peer, timed, write_text

describe_machine()
inputs, models = data() / "ecotyper/inputs", data() / "ecotyper/checkout/EcoTyper"
# Each program reads the model in its own format, as it does after a first download.
ed.load_model(models / "Carcinoma").save(saved := fresh("Carcinoma.zarr"))


def unpacked(name):
    """The peer reads no gzip."""
    fresh(name).write_bytes(gzip.decompress((inputs / f"{name}.gz").read_bytes()))
    return WORK / name


def both(title, kind, *same):
    compare(
        title,
        ["recover", kind, *same, "-d", saved, "--values", "linear"],
        [f"recover-{kind}", *same, "-d", "Carcinoma", "--models", models],
    )


lung = ["-m", unpacked("lung_bulk.txt")]
# The peer compiles its kernels on first use, which is not to be timed.
timed(*peer(), "recover-bulk", *lung, "--models", models, "-o", fresh("theirs"))
both("Bulk, 185 lung samples", "bulk", *lung)
both(
    "6,203 colorectal cells",
    "scrna",
    "-m",
    unpacked("crc_counts.txt"),
    "-a",
    inputs / "crc_annotation.txt",
)

if "small" in sys.argv:
    sys.exit()

matrix, annotation = WORK / "many.txt", WORK / "many_annotation.txt"
if not annotation.exists():
    # The real cells drawn again and again, each copy with a random 80% of its molecules.
    rng, cells = np.random.default_rng(0), anndata.read_h5ad(inputs / "crc.h5ad")
    picks, names = rng.integers(cells.n_obs, size=100_000), [f"C{i}" for i in range(100_000)]
    counts = cells.X[picks]
    counts.data = rng.binomial(counts.data.astype(int), 0.8)
    write_text(anndata.AnnData(counts, cells.obs.iloc[picks].set_axis(names), cells.var), "many")
both("100,000 cells", "scrna", "-m", matrix, "-a", annotation)
