"""From labelled columns to samples and their ecotypes."""

from collections.abc import Mapping

import pandas as pd

from ecotyper_dask.ecotypes.assignment import assign_samples, ecotype_abundance
from ecotyper_dask.ecotypes.communities import SMALL_COHORT, Communities, find_communities
from ecotyper_dask.ecotypes.profiles import Profiles, cell_shares
from ecotyper_dask.model.model import Model
from ecotyper_dask.results import Layout, SampleEcotypes, States
from ecotyper_dask.settings import Ecotypes
from ecotyper_dask.states.draw import generator
from ecotyper_dask.workflows.inputs import with_exclusions


def sample_ids(layout: Layout) -> pd.Index:
    if layout.cell_types is None:
        return layout.annotation.index
    return pd.Index(
        [] if layout.samples is None else layout.samples.categories, dtype=object, name="ID"
    )


def sample_profiles(states: Mapping[str, States], layout: Layout) -> Profiles:
    parts = []
    for name, own in states.items():
        if layout.samples is None:
            abundance = own.initial_abundances[own.initial_codes >= 0]
        else:
            abundance = cell_shares(
                own.initial_codes, layout.samples[own.rows], own.initial_abundances.columns
            )
        parts.append(Profiles.of(name, abundance, own.model.states))
    return Profiles.join(parts, sample_ids(layout))


def without_ecotypes(layout: Layout, note: str, profiles: Profiles | None = None) -> SampleEcotypes:
    ids = sample_ids(layout)
    table = pd.DataFrame({"Ecotype": None, "Reason": note}, index=ids)
    return SampleEcotypes(table, pd.DataFrame(columns=ids, dtype=float), profiles, note)


def with_ecotypes(layout: Layout, profiles: Profiles, members: pd.Series) -> SampleEcotypes:
    table = assign_samples(profiles, members, test=layout.cell_types is None)
    table.loc[profiles.abundance.isna().all(), "Reason"] = "it has no state in any cell type"
    if layout.cell_types is None:
        table = with_exclusions(table, layout)
    return SampleEcotypes(table, ecotype_abundance(profiles.abundance, members), profiles)


def ecotypes_of(
    profiles: Profiles | None, layout: Layout, settings: Ecotypes, seed: int
) -> tuple[Communities, SampleEcotypes]:
    """Discover ecotypes. There are no profiles if no cell type has states."""
    if profiles is None or profiles.top.index.get_level_values("CellType").nunique() < 2:
        note = "fewer than two cell types have states"
        return Communities.none(), without_ecotypes(layout, note, profiles)
    communities = find_communities(
        profiles,
        jaccard_p=settings.jaccard_p,
        min_states=settings.min_ecotype_states,
        ecotype_p=settings.ecotype_p,
        rng=generator(seed, "ecotypes"),
    )
    members = communities.candidates.set_index(["CellType", "State"])["Ecotype"].dropna()
    if len(members):
        return communities, with_ecotypes(layout, profiles, members)
    samples = profiles.abundance.notna().any().sum()
    if samples < SMALL_COHORT:
        note = (
            f"a cohort of {samples} is too small to tell (about {SMALL_COHORT} samples are needed)"
        )
    elif communities.candidates.empty:
        note = f"no cluster has {settings.min_ecotype_states} states"
    else:
        note = (
            f"no cluster of states reached p ≤ {settings.ecotype_p:g} (see Ecotypes/candidates.tsv)"
        )
    return communities, without_ecotypes(layout, note, profiles)


def recoverable_members(model: Model, states: Mapping[str, States]) -> tuple[pd.Series, str]:
    """The states of the ecotypes that can be recovered, or the reason that none can.

    Half of the cell types must have been recovered: of all the ecotypes', and of each one's own.
    """
    table, members = model.ecotypes, model.members
    if members.empty:
        hint = "; --candidates recovers its candidates" if len(model.candidates) else ""
        return members, "the model has none" + hint
    types = table.assign(Found=table["CellType"].isin(list(states))).drop_duplicates(
        ["Ecotype", "CellType"]
    )
    overall, each = (
        types.drop_duplicates("CellType")["Found"],
        types.groupby("Ecotype")["Found"].mean(),
    )
    if overall.mean() < 0.5 or (each < 0.5).all():
        return (
            members.iloc[:0],
            (
                f"only {overall.sum()} of their {len(overall)} cell types were recovered, and half"
                " are needed"
            ),
        )
    return members[members.map(each) >= 0.5], ""


def recover_ecotypes(states: Mapping[str, States], layout: Layout, model: Model) -> SampleEcotypes:
    if layout.cell_types is not None and layout.samples is None:
        return without_ecotypes(layout, "the annotation has no sample column (--sample)")
    profiles, (members, note) = sample_profiles(states, layout), recoverable_members(model, states)
    return (
        without_ecotypes(layout, note, profiles)
        if note
        else with_ecotypes(layout, profiles, members)
    )
