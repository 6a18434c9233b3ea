"""Data with planted states and ecotypes."""

from ecotyper_dask.simulate.atlas import Atlas
from ecotyper_dask.simulate.cohort import Cohort

__all__ = ["Atlas", "Cohort"]
