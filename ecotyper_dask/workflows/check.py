"""A quick look at the inputs: what they are taken to be, and what would be left out."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ecotyper_dask.engine.progress import reporting
from ecotyper_dask.errors import InputError
from ecotyper_dask.io.annotation import Annotation
from ecotyper_dask.io.config import resolve
from ecotyper_dask.io.ingest import glance
from ecotyper_dask.io.names import gene_kind, match, r_spelling
from ecotyper_dask.io.readers import open_matrix
from ecotyper_dask.io.renaming import GeneNames, match_cell_types, read_map, why_genes_differ
from ecotyper_dask.io.values import choose_scale
from ecotyper_dask.model.library import load_model
from ecotyper_dask.options import takes
from ecotyper_dask.settings import Check
from ecotyper_dask.states.draw import MIN_CELLS

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Checked:
    findings: dict[str, str]
    #: By cell type: its cells, the model's genes found, and what would happen to it.
    cell_types: pd.DataFrame

    def __repr__(self) -> str:
        lines = [f"{topic + ':':<13}{finding}" for topic, finding in self.findings.items()]
        return "\n".join(
            lines + ([] if self.cell_types.empty else ["", self.cell_types.to_string()])
        )


def _coverage(
    settings: Check, genes: pd.Index, cells: pd.Series | None, samples: int
) -> Iterator[tuple[str, dict[str, str]]]:
    """What a recovery would make of each label, or for samples, of each of the model's types."""
    model = load_model(settings.model)
    wanted = pd.Index([gene for own in model.cell_types.values() for gene in own.genes])
    renamed = (
        GeneNames(read_map(settings.gene_map, "--gene-map")[0], frozenset(map(r_spelling, wanted)))
        .rename(genes)
        .unique()
    )
    shares = {
        name: (match(own.genes, renamed) >= 0).mean() for name, own in model.cell_types.items()
    }
    if shares and max(shares.values()) < settings.min_genes:
        log.warning("%s", why_genes_differ(renamed, wanted))
    types = (
        dict(zip(shares, shares, strict=True))
        if cells is None
        else match_cell_types(cells.index, shares, settings.cell_type_map)
    )
    for label in shares if cells is None else cells.index:
        if label not in types:
            yield label, {"Recovery": "skipped: not a cell type of the model"}
            continue
        name = types[label]
        columns = (
            samples
            if cells is None
            else sum(cells[other] for other in types if types[other] == name)
        )
        lacking = (
            "columns"
            if columns < settings.min_columns
            else "genes"
            if shares[name] < settings.min_genes
            else ""
        )
        yield (
            label,
            {
                "Model's type": name,
                "Its genes found": f"{shares[name]:.0%}",
                "Recovery": f"skipped: too few {lacking}" if lacking else "yes",
            },
        )


@takes(Check)
def check(matrix: Any = None, annotation: Any = None, **options: Any) -> Checked:
    """Say what the inputs are taken to be, and what a discovery or a recovery would skip.

    Of a large matrix only the first values are read. Whether genes vary shows only in a run.
    """
    settings = resolve(Check, options | {"matrix": matrix, "annotation": annotation})
    with reporting(settings.quiet):
        source = open_matrix(settings.matrix, settings)
        table = Annotation.of(source.columns, source.name, settings.annotation)
        types, samples = (
            table.find("cell type", settings.cell_type),
            table.find("sample", settings.sample),
        )
        seen, n = glance(source), len(source.columns)
        genes = pd.Index(seen.genes)
        try:
            scale = str(
                choose_scale(
                    source.name, seen.facts, seen.totals, settings.values, cells=types is not None
                )
            )
        except InputError as error:
            scale = f"would be refused. {error}"
        findings = {
            "Matrix": f"{len(genes):,} genes × {n:,} {'cells' if types else 'columns'}",
            "Orientation": "genes in rows" if source.genes is None else "cells or samples in rows",
            "Values": (
                f"{seen.facts.minimum:g} to"
                f" {seen.facts.maximum:g}{'' if seen.whole else ' in the first part'}; {scale}"
            ),
            "Missing": f"{seen.facts.missing:,} values",
            "Genes": f"{gene_kind(genes)}; {genes.duplicated().sum():,} repeats",
        }
        for topic, column in (("Cell types", types), ("Samples", samples)):
            labels = table.labels(column)
            findings[topic] = (
                "no such column"
                if column is None
                else f"{len(labels.categories):,} in {column!r}; {labels.isna().sum():,} unlabelled"
            )
        if types and not samples and not table.holds_only(types):
            findings["Samples"] += "; a discovery needs one, so name it with --sample"
        cells = table.labels(types).value_counts() if types else None
        rows = {
            name: {
                "Cells": f"{count:,}",
                "Discovery": "yes" if count >= MIN_CELLS else f"skipped: under {MIN_CELLS} cells",
            }
            for name, count in ({} if cells is None else cells).items()
        }
        for name, row in _coverage(settings, genes, cells, n) if settings.model is not None else ():
            rows[name] = rows.get(name, {}) | row
    return Checked(findings, pd.DataFrame.from_dict(rows, "index").fillna(""))
