"""What the workflows return. Every table and figure is made from these objects alone."""

from ecotyper_dask.results.analyses import (
    Associations,
    Enrichment,
    Matches,
    SpatialPatterns,
    Survival,
    Trust,
)
from ecotyper_dask.results.companions import Clustering, Embedding, Metagenes
from ecotyper_dask.results.findings import Findings
from ecotyper_dask.results.parts import Layout, SampleEcotypes, States
from ecotyper_dask.results.purification import Purification
from ecotyper_dask.results.result import Discovery, LabelledEcotypes, Recovery, Result
from ecotyper_dask.results.spatial import SlideRecovery, SpatialRecovery
from ecotyper_dask.results.variability import Variability
