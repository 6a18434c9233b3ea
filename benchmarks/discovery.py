"""Discovery beside ecotyper-py, as whole commands with the same ranks and restarts."""

import ecotyper_dask as ed

from harness import compare, data, describe_machine, fresh, peer, timed, write_text

describe_machine()

# The peer compiles its kernels on first use, which is not to be timed.
matrix, annotation = write_text(ed.Atlas(300, 500, cell_types=2).to_anndata(), "warm")
for mode in (["--fast"], []):
    small = ["-m", matrix, "-a", annotation, "--restarts", 2, "--max-states", 4]
    timed(*peer(), "discover-scrna", *small, "-n", "Warm", "-o", fresh("theirs"), *mode)

atlas = ed.Atlas(cells=2400, cell_types=3, states=4, fold_change=2, seed=11)
matrix, annotation = write_text(atlas.to_anndata(), "cells")
same = ["-m", matrix, "-a", annotation, "--restarts", 5, "--max-states", 8]
compare(
    "Single cells, 2,400 simulated, ranks 2-8, 5 restarts",
    ["discover", "scrna", *same, "--rank-rule", "last", "--values", "linear"],
    ["discover-scrna", *same, "-n", "Cells"],
)

folder = data() / "ecotyper/checkout/example_data/Tutorial_6/PresortedDiscovery"
same = ["-a", f"{folder}_annotation.txt", "--restarts", 5, "--max-states", 20]
compare(
    "Pre-sorted, 8 cell types, ranks 2-20, 5 restarts",
    ["discover", "presorted", "-m", folder, *same, "--rank-rule", "last"],
    ["discover", "-i", folder, *same, "-n", "Presorted"],
)
