"""One NMF iteration beside a float32 matrix product, on one core."""

import timeit

import numpy as np
from threadpoolctl import threadpool_limits

from ecotyper_dask.nmf.solver import LANES, WINDOW, Packed, Restart, _Batch

from harness import describe_machine

describe_machine()
rng = np.random.default_rng(0)
a, b = rng.random((2, 2500, 2500), np.float32)
with threadpool_limits(1):
    product = 2 * 2500**3 / min(timeit.repeat(lambda: a @ b, number=1, repeat=5))
print(f"Matrix product: {product / 1e9:.0f} GFLOP/s. Shares of it, by rank:")
print("  nominal counts 8 × rank operations for each non-zero, as a Brunet iteration has;")
print("  executed counts the 6 × rank that an iteration here needs.")

for genes, columns in [(440, 250), (857, 857), (2500, 2500)]:
    matrix, shares = Packed.of(rng.standard_normal((genes, columns))), {}
    for rank in range(4, 21):
        batch = _Batch(matrix, rank)
        for lane in range(LANES):
            batch.admit(lane, Restart(rank, lane), seed=0)
        seconds = min(timeit.repeat(batch.advance, number=1, repeat=2 if genes > 1000 else 5))
        shares[rank] = 8 * rank * genes * columns * LANES * WINDOW / seconds / product
    low, high = min(shares.values()), max(shares.values())
    print(
        f"{2 * genes} × {columns}: nominal {low:.0%}-{high:.0%}, executed"
        f" {0.75 * low:.0%}-{0.75 * high:.0%}"
    )
    print("  nominal:", *(f"{rank}={share:.0%}" for rank, share in shares.items()))
