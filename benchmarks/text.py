"""Ingest of 2 GB text matrices beside `pandas.read_csv`."""

import sys

import numpy as np

from harness import OURS, WORK, describe_machine, fresh, timed

SIZE = 2 * 10**9
GENES = 20_000
#: pandas is stopped at this multiple of our time. On the counts it goes on to fill 20 GB.
PATIENCE = 6


def write(path, draw):
    """Rows are windows on one long run of random values, which is quick to write."""
    values = [str(value).encode() for value in draw(2_000_000).tolist()]
    starts = np.cumsum([0, *(len(value) + 1 for value in values)])
    text, columns = b"\t".join(values), int(SIZE / GENES / (starts[-1] / len(values))) + 1
    with path.open("wb") as file:
        file.write("\t".join(["Gene", *(f"C{i}" for i in range(columns))]).encode() + b"\n")
        for gene, at in enumerate(rng.integers(len(values) - columns, size=GENES)):
            file.write(b"G%d\t%s\n" % (gene, text[starts[at] : starts[at + columns] - 1]))
    return columns


describe_machine()
rng, matrix = np.random.default_rng(0), WORK / "large.txt"
kinds = {
    "Counts, 10% non-zero": lambda n: rng.geometric(0.4, n) * (rng.random(n) < 0.1),
    "Dense decimals": lambda n: rng.lognormal(2, 2, n).round(4),
}
for kind, draw in kinds.items():
    store = fresh("large.zarr")
    columns = write(matrix, draw)
    ours = timed(*OURS, "ingest", matrix, "-o", store)
    code = "import pandas, sys; pandas.read_csv(sys.argv[1], sep='\\t', index_col=0)"
    pandas = timed(sys.executable, "-c", code, matrix, limit=PATIENCE * ours.seconds)
    ratio = pandas.seconds / ours.seconds
    print(
        f"{kind}, {GENES:,} × {columns:,}, {matrix.stat().st_size / 1e9:.2f} GB:",
        f"{ratio:.1f}×" if ratio < PATIENCE else f"over {PATIENCE}×, when pandas was stopped",
        f"(ours {ours}; pandas {pandas})",
        flush=True,
    )
    matrix.unlink()
