"""GMT files: on each line a set's name, a description and its genes, separated by tabs."""

from collections.abc import Mapping
from typing import Any

from ecotyper_dask.errors import InputError, reading
from ecotyper_dask.io.delimited import lines
from ecotyper_dask.io.readers import existing
from ecotyper_dask.options import as_list


def read_gene_sets(given: Any) -> dict[str, list[str]]:
    """From a mapping of names to genes, a GMT file, or a list of those."""
    sets: dict[str, list[str]] = {}

    def add(origin: Any, name: str, genes: list[str]) -> None:
        if set(sets.setdefault(name, genes)) != set(genes):
            raise InputError(f"{origin}: two different gene sets are named {name!r}. Rename one.")

    for own in as_list(given):
        if isinstance(own, Mapping):
            for name, genes in own.items():
                add("The gene sets", str(name), list(map(str, genes)))
            continue
        with reading(path := existing(own), "GMT"):
            for number, line in lines(path):
                # GMT has no quoting, though R's `write.table` adds some.
                name, *rest = (own.strip(' "\xa0') for own in line.split("\t"))
                if not rest:
                    raise InputError(
                        f"{path}: line {number} has no tab. In GMT, tabs separate a set's name, its"
                        " description and its genes."
                    )
                add(path, name, [gene for gene in rest[1:] if gene])
    if not any(sets.values()):
        raise InputError("--gene-sets: there is no set with a gene in it. Name a GMT file.")
    return sets
