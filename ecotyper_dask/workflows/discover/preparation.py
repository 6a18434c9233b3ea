"""From drawn columns to the standardised matrix in which each cell type's states are sought."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ecotyper_dask.engine import checkpoints
from ecotyper_dask.engine.checkpoints import Arrays
from ecotyper_dask.settings import Discovery
from ecotyper_dask.states import genes as gene_filters
from ecotyper_dask.states.draw import random_draw
from ecotyper_dask.states.quality import repeated_share
from ecotyper_dask.states.standardise import Floats, Moments, power_sums
from ecotyper_dask.workflows.discover.needs import Need, check_memory
from ecotyper_dask.workflows.inputs import Matrix, Rows
from ecotyper_dask.workflows.run import Run
from ecotyper_dask.workflows.streaming import Drawn, gather, gene_blocks

log = logging.getLogger(__name__)

Columns = Mapping[str, tuple[Matrix, Rows]]


@dataclass(frozen=True)
class Prepared:
    """One cell type's drawn columns, standardised over its kept genes."""

    drawn: Drawn
    genes: pd.Series  #: positions in the store, by name
    moments: Moments
    path: Path
    key: str  #: of the standardised values alone

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.drawn.groups), len(self.genes)


def standardised(path: Path) -> Floats:
    return checkpoints.load(path, "z")[""]


def _compared(tested: list[Drawn], genes: list[Rows]) -> Arrays:
    types = np.repeat(np.arange(len(tested)), [len(drawn.groups) for drawn in tested])
    x = np.concatenate(
        [drawn.scale.log2(drawn.read(), own) for drawn, own in zip(tested, genes, strict=True)]
    )
    varied = np.flatnonzero(x.any(axis=0))
    p, difference = np.full((2, x.shape[1], len(tested)), np.nan)
    groups = np.concatenate([drawn.groups for drawn in tested])
    p[varied], difference[varied] = gene_filters.compare_types(
        x.take(varied, axis=1), types, groups
    )
    return {"p": p, "difference": difference}


def _specific_genes(
    run: Run, columns: Columns, tested: Mapping[str, Drawn]
) -> dict[str, pd.Series]:
    table = pd.DataFrame({name: columns[name][0].genes for name in tested}).sort_index()
    positions = table.fillna(-1).to_numpy(np.intp)
    blocks = gene_blocks(len(table), sum(len(drawn.groups) for drawn in tested.values()))
    jobs = [(list(tested.values()), list(positions[block].T)) for block in blocks]
    parts = [checkpoints.load(path) for path in run.engine.save("Filtering genes", _compared, jobs)]
    p, difference = (np.concatenate([part[name] for part in parts]) for name in ("p", "difference"))
    return {
        name: table[name][gene_filters.specific_genes(p[:, i], difference[:, i])].astype(np.intp)
        for i, name in enumerate(tested)
    }


def _prepared(drawn: Drawn, genes: Rows, most: int | None, purified: bool) -> Arrays:
    block = drawn.read()
    sums = np.zeros((3, drawn.n_groups, len(genes)))
    for part in gene_blocks(len(genes), len(drawn.groups)):
        sums[..., part] = power_sums(
            drawn.scale.log2(block, genes[part]), drawn.groups, drawn.n_groups
        )
    moments, pooled = Moments.from_sums(sums), Moments.from_sums(sums.sum(axis=1, keepdims=True))
    kept = np.flatnonzero(moments.varies)
    if most is not None:
        kept = kept[gene_filters.highest(-pooled.inverse_sd[0, kept], most)]
    if purified and len(kept) > gene_filters.DISPERSED_GENES:
        scores = gene_filters.dispersion_scores(
            pooled.mean[0, kept], pooled.inverse_sd[0, kept] ** -2
        )
        kept = kept[gene_filters.highest(scores, gene_filters.DISPERSED_GENES)]
    x, moments = drawn.scale.log2(block, genes[kept]), moments.take(kept)
    usable = repeated_share(x) <= 0.5 if purified else np.ones(len(kept), bool)
    z = moments.standardise(x, drawn.groups)
    small = {"kept": kept, "key": np.array(checkpoints.key(z)), **vars(moments)}
    depth = {"depth.totals": block.totals, "depth.detected": (block.values != 0).sum(axis=1)}
    return {"z": z, "usable": usable} | depth | {f"about.{k}": v for k, v in small.items()}


class Copies(NamedTuple):
    drawn: dict[str, Drawn]  #: the columns to fit
    tested: dict[str, Drawn]  #: those in which to look for cell type specific genes


def copy_columns(
    run: Run, settings: Discovery, columns: Columns, drawn_rows: Mapping[str, Rows]
) -> Copies:
    """`columns` has every type, and `drawn_rows` those to fit."""
    to_test = {}
    if settings.filter_genes == "cell type specific":
        for name, (matrix, rows) in columns.items():
            if len(rows):
                tested = random_draw(
                    len(rows), gene_filters.TESTED_CELLS, settings.seed, "gene filter", name
                )
                to_test[name] = matrix, rows[tested]
        if len(to_test) == 1:
            log.info("With one cell type there is none to compare it with, so all genes are kept")
            to_test = {}
    copies = gather(
        run,
        [(columns[name][0], rows) for name, rows in drawn_rows.items()] + list(to_test.values()),
    )
    return Copies(
        dict(zip(drawn_rows, copies, strict=False)),
        dict(zip(to_test, copies[len(drawn_rows) :], strict=True)),
    )


def prepare(
    run: Run,
    settings: Discovery,
    columns: Columns,
    copies: Copies,
    skipped: dict[str, str],
    *,
    purified: bool,
) -> dict[str, Prepared]:
    """Filter genes and standardise."""
    drawn = copies.drawn
    genes = {name: columns[name][0].genes for name in drawn}
    if copies.tested and drawn:
        genes = _specific_genes(run, columns, copies.tested)

    most = settings.filter_genes if isinstance(settings.filter_genes, int) else None
    for name, own in drawn.items():
        count = min(len(genes[name]), most or len(genes[name]))
        # The purified profiles' many genes are looked at block by block, and few are kept.
        count = min(count, gene_filters.DISPERSED_GENES) if purified else count
        check_memory(
            name,
            Need(len(own.groups), count, 2, not purified, own.entries / len(own.groups)),
            run.capacity,
        )
    jobs = [(drawn[name], genes[name].to_numpy(), most, purified) for name in drawn]
    prepared = {}
    for name, path in zip(drawn, run.engine.save("Standardising", _prepared, jobs), strict=True):
        about = checkpoints.load(path, "about.")
        kept = genes[name].iloc[about["kept"]]
        if len(kept) < gene_filters.MIN_GENES:
            skipped[name] = (
                f"only {len(kept)} genes vary and pass the filter, and {gene_filters.MIN_GENES} are"
                " needed"
            )
            continue
        prepared[name] = Prepared(
            drawn[name], kept, Moments(about["mean"], about["inverse_sd"]), path, str(about["key"])
        )
        log.info("%s: %s columns and %s genes", name, *(f"{n:,}" for n in prepared[name].shape))
    return prepared
