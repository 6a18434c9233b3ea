"""Passes over a store, one task for each span of columns. No task holds more than its span."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ecotyper_dask.engine import checkpoints
from ecotyper_dask.engine.checkpoints import Arrays, csr_from, csr_parts
from ecotyper_dask.io.store import Store
from ecotyper_dask.io.values import Block, Scale
from ecotyper_dask.nmf.projection import Loss, project
from ecotyper_dask.states.standardise import Floats, Moments, power_sums
from ecotyper_dask.workflows.inputs import Matrix, Rows
from ecotyper_dask.workflows.run import Run

#: Dense values that a task holds at once while it looks at every gene.
_DENSE_VALUES = 8_000_000


@dataclass(frozen=True)
class Span:
    """One task's columns. `rows` has, for each set of columns, those that fall within it."""

    store: Store
    scale: Scale
    start: int
    groups: Rows
    rows: tuple[Rows, ...]

    def read(self) -> Block:
        return self.store.read(slice(self.start, self.start + len(self.groups)))

    def columns(self, number: int) -> Rows:
        """The positions in the store of one set's columns."""
        return self.start + self.rows[number]


def spans(run: Run, matrix: Matrix, sets: Sequence[Rows]) -> Iterator[Span]:
    for span in matrix.store.spans(run.settings.chunk_size, run.capacity.threads):
        rows = tuple(
            own[slice(*np.searchsorted(own, [span.start, span.stop]))] - span.start for own in sets
        )
        if any(map(len, rows)):
            yield Span(matrix.store, matrix.scale, span.start, matrix.groups[span], rows)


@dataclass(frozen=True)
class Drawn:
    """Some columns with all their genes, copied out of the store for quick reading."""

    pieces: tuple[Path, ...]
    number: int
    scale: Scale
    groups: Rows
    n_groups: int
    entries: int

    def read(self) -> Block:
        blocks = []
        for piece in self.pieces:
            saved = checkpoints.load(piece, f"{self.number}.")
            blocks.append(Block(csr_from(saved), saved["totals"]))
        return Block.join(blocks)


def gene_blocks(n_genes: int, n_columns: int) -> list[slice]:
    step = max(_DENSE_VALUES // n_columns, 1)
    return [slice(start, start + step) for start in range(0, n_genes, step)]


def _drawn(span: Span) -> Arrays:
    block, arrays = span.read(), Arrays()
    for number, rows in enumerate(span.rows):
        if len(rows):
            parts = csr_parts(block.values[rows]) | {"totals": block.totals[rows]}
            arrays |= {f"{number}.{name}": values for name, values in parts.items()}
    return arrays


def gather(run: Run, wanted: Sequence[tuple[Matrix, Rows]]) -> list[Drawn]:
    """Copy out sets of columns, reading each store once."""
    every: list[Span] = []
    places = {}
    for matrix in {id(matrix): matrix for matrix, _ in wanted}.values():
        own = [i for i, (other, _) in enumerate(wanted) if other is matrix]
        new = list(spans(run, matrix, [wanted[i][1] for i in own]))
        for number, i in enumerate(own):
            places[i] = (
                number,
                [len(every) + at for at, span in enumerate(new) if len(span.rows[number])],
            )
        every += new
    pieces = run.engine.save("Drawing columns", _drawn, [(span,) for span in every])
    return [
        Drawn(
            tuple(pieces[at] for at in places[i][1]),
            places[i][0],
            matrix.scale,
            matrix.groups[rows],
            int(matrix.groups.max()) + 1,
            int(np.diff(matrix.store.offsets)[rows].sum()),
        )
        for i, (matrix, rows) in enumerate(wanted)
    ]


def _summed(span: Span, shared: Path) -> Arrays:
    block, found = span.read(), Arrays()
    for number, rows in enumerate(span.rows):
        if len(rows):
            x = span.scale.log2(block, checkpoints.load(shared, f"{number}.")["genes"], rows)
            present, groups = np.unique(span.groups[rows], return_inverse=True)
            found |= {
                f"{number}.groups": present,
                f"{number}.sums": power_sums(x, groups, len(present)),
            }
    return found


def gene_moments(
    run: Run, matrix: Matrix, rows: Mapping[str, Rows], genes: Mapping[str, Rows]
) -> dict[str, Moments]:
    """For each cell type, the moments of its genes over its columns."""
    shared = run.engine.share({f"{number}.genes": genes[name] for number, name in enumerate(rows)})
    jobs = [(span, shared) for span in spans(run, matrix, list(rows.values()))]
    sums = [np.zeros((3, matrix.groups.max() + 1, len(genes[name]))) for name in rows]
    for piece in map(checkpoints.load, run.engine.save("Measuring genes", _summed, jobs)):
        for number, own in enumerate(sums):
            if f"{number}.sums" in piece:
                own[:, piece[f"{number}.groups"]] += piece[f"{number}.sums"]
    return {name: Moments.from_sums(own) for name, own in zip(rows, sums, strict=True)}


@dataclass(frozen=True)
class Target:
    """Columns to project, and what to project them on."""

    rows: Rows
    genes: Rows  #: positions in the store
    basis: NDArray[np.floating]
    moments: Moments
    #: Those of the columns whose standardised values are wanted too.
    shown: Rows = field(default_factory=lambda: np.empty(0, np.intp))


class Projected(NamedTuple):
    abundances: Floats  #: columns × initial states
    shown: Floats  #: columns × genes


def _projected(span: Span, shared: Path, loss: Loss) -> Arrays:
    block, found = span.read(), Arrays()
    for number, rows in enumerate(span.rows):
        if len(rows):
            own = checkpoints.load(shared, f"{number}.")
            x = span.scale.log2(block, own["genes"], rows)
            z = Moments(own["mean"], own["inverse_sd"]).standardise(x, span.groups[rows])
            found[f"{number}.abundances"] = project(own["basis"], z, loss)
            found[f"{number}.shown"] = z[np.isin(span.columns(number), own["shown"])]
    return found


def project_columns(
    run: Run, matrix: Matrix, targets: Mapping[str, Target], loss: Loss = "kl"
) -> dict[str, Projected]:
    arrays: Arrays = {}
    for number, target in enumerate(targets.values()):
        parts = {
            "genes": target.genes,
            "basis": target.basis,
            "shown": target.shown,
            **vars(target.moments),
        }
        arrays |= {f"{number}.{name}": values for name, values in parts.items()}
    shared = run.engine.share(arrays)
    jobs = [(span, shared, loss) for span in spans(run, matrix, [t.rows for t in targets.values()])]
    pieces = [checkpoints.load(path) for path in run.engine.save("Labelling", _projected, jobs)]

    def joined(key: str) -> Floats:
        return np.concatenate([piece.pop(key) for piece in pieces if key in piece])

    return {
        name: Projected(joined(f"{i}.abundances"), joined(f"{i}.shown"))
        for i, name in enumerate(targets)
    }
