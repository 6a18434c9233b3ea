"""How far to trust states: within their run, and against another model."""

from typing import Any

import pandas as pd

from ecotyper_dask import settings
from ecotyper_dask.analysis import matching
from ecotyper_dask.errors import InputError
from ecotyper_dask.io.config import resolve
from ecotyper_dask.io.renaming import match_cell_types
from ecotyper_dask.model.library import load_model
from ecotyper_dask.options import takes
from ecotyper_dask.results import Matches, Trust
from ecotyper_dask.results.trust import ecotype_table, state_table
from ecotyper_dask.statistics import benjamini_hochberg
from ecotyper_dask.workflows.analyze.cohorts import analysing


@takes(settings.Analysing)
def analyze_trust(runs: Any = None, **options: Any) -> Trust:
    """Each state's stability and samples, and each ecotype's p-value and bootstrap stability."""
    with analysing("analyze trust", resolve(settings.Analysing, options | {"runs": runs})) as work:
        found = Trust(state_table(work.only), ecotype_table(work.only), provenance=work.run.record)
        work.publish(found)
        return found


@takes(settings.Matching)
def analyze_match(runs: Any = None, model: Any = None, **options: Any) -> Matches:
    """Correlate the fold changes of a run's states with those of another model's, type by type."""
    chosen = resolve(settings.Matching, options | {"runs": runs, "model": model})
    with analysing("analyze match", chosen) as work:
        ours, other = next(iter(work.results.values())).model, load_model(chosen.model)
        work.run.record["inputs"]["model"] = {"name": other.name, "fingerprint": other.fingerprint}
        parts = {
            name: matching.compare(
                ours.cell_types[name].changes, other.cell_types[own].changes, signed=True
            )
            for name, own in match_cell_types(
                ours.cell_types, other.cell_types, chosen.cell_type_map
            ).items()
        }
        if not (
            parts := {
                name: own.assign(BestHit=matching.best_hits(own, signed=True))
                for name, own in parts.items()
                if len(own)
            }
        ):
            raise InputError(
                f"The two models share under {matching.MIN_SHARED_GENES} genes in every cell type."
                " Check that their genes have the same kind of names."
            )
        table = pd.concat(parts, names=["CellType"]).reset_index(level=0)
        table = table.rename(columns={"First": "State", "Second": "OtherState"})
        table.insert(table.shape[1] - 1, "Q", benjamini_hochberg(table["P"].to_numpy()))
        found = Matches(
            table.sort_values("Correlation", ascending=False, ignore_index=True),
            provenance=work.run.record,
        )
        work.publish(found)
        return found
