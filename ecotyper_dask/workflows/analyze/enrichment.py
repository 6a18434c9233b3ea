"""Gene sets among the markers of states, or of any other programs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from ecotyper_dask import settings
from ecotyper_dask.analysis import enrichment
from ecotyper_dask.errors import InputError
from ecotyper_dask.io.config import resolve
from ecotyper_dask.io.digest import digest
from ecotyper_dask.io.gene_sets import read_gene_sets
from ecotyper_dask.io.renaming import why_genes_differ
from ecotyper_dask.options import takes
from ecotyper_dask.results import Enrichment
from ecotyper_dask.states.draw import generator
from ecotyper_dask.workflows.analyze.cohorts import analysing
from ecotyper_dask.workflows.run import Run


class Programs(NamedTuple):
    """Tables with a row for each gene of their backgrounds."""

    scores: pd.DataFrame  #: a column for each program
    chosen: pd.DataFrame  #: a column for each list of genes, true for its members


def _tested(
    programs: Programs, sets: list[Mapping[str, Any]], permutations: int, seed: int
) -> list[pd.DataFrame]:
    ranked = {
        name: enrichment.gsea(own, sets[0], permutations, generator(seed, "gsea", str(name)))
        for name, own in programs.scores.items()
    }
    lists = {
        name: enrichment.over_representation(own, sets[1]) for name, own in programs.chosen.items()
    }
    return [pd.concat(own, names=["Feature"]).reset_index(level=0) for own in (lists, ranked)]


def open_gene_sets(run: Run) -> dict[str, list[str]]:
    if run.settings.gene_sets is None:
        raise InputError("No gene sets were given. Name a GMT file with --gene-sets.")
    sets = read_gene_sets(run.settings.gene_sets)
    run.record["inputs"]["gene sets"] = {"fingerprint": digest(sets)}
    return sets


def enrich(run: Run, sets: Mapping[str, list[str]], every: list[Programs]) -> Enrichment:
    """`Q` controls the false discovery rate among each program's sets."""
    options: settings.GeneSets = run.settings
    found = (
        [enrichment.among(sets, table.index, options.min_size, options.max_size) for table in own]
        for own in every
    )
    jobs = [
        (own, kept, options.permutations, run.settings.seed)
        for own, kept in zip(every, found, strict=True)
        if kept[0]
    ]
    if not jobs:
        genes = pd.Index([gene for own in sets.values() for gene in own[:20]])
        raise InputError(
            f"--gene-sets: no set has {options.min_size} to {options.max_size} of the tested genes."
            f" {why_genes_differ(genes, every[0].scores.index).partition(' If they')[0]}"
        )
    parts = run.engine.map("Testing gene sets", _tested, jobs)
    tables = (
        pd.concat(own).sort_values("P", kind="stable", ignore_index=True)
        for own in zip(*parts, strict=True)
    )
    return Enrichment(*tables, provenance=run.record)


@takes(settings.Enriching)
def analyze_enrich(
    runs: Any = None, gene_sets: Any = None, *, client: Any = None, **options: Any
) -> Enrichment:
    """Over-representation of each state's markers in gene sets, and GSEA of its fold changes.

    `runs` is a result or its folder. `gene_sets` is a GMT file, a mapping from names to genes, or
    a list of those. A state's background is the genes of its cell type's model.
    """
    chosen = resolve(settings.Enriching, options | {"runs": runs, "gene_sets": gene_sets})
    with analysing("analyze enrich", chosen, client) as work:
        sets, every = open_gene_sets(work.run), []
        for name, own in next(iter(work.results.values())).model.cell_types.items():
            scores = own.changes[own.usable].dropna(axis=1, how="all").dropna()
            markers = own.markers.query("MaxFC > 0")["State"].reindex(scores.index)
            lists = pd.DataFrame({state: markers == state for state in scores})
            if not scores.empty:
                every.append(Programs(scores.add_prefix(f"{name}_"), lists.add_prefix(f"{name}_")))
        if not every:
            raise InputError(
                "The run's model has no states with markers, so there is nothing to test."
            )
        found = enrich(work.run, sets, every)
        work.publish(found)
        return found
