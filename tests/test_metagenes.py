from dataclasses import replace

import igraph
import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import FastICA
from sklearn.metrics import adjusted_rand_score

import ecotyper_dask as ed
from ecotyper_dask.ica import stabilised
from ecotyper_dask.workflows.companions.communities import find_communities

from helpers import QUICK, QUIET, command, pbmc_counts, read


@pytest.fixture(scope="module")
def reference(data):
    return read(data / "companions/ica/computed_pbmc_metagenes.tsv.gz", index_col=0)


def test_the_original_programs_best_hits_and_communities(data, reference):
    datasets = {name: [("", reference.filter(regex=f"^{name}"))] for name in "ABCD"}
    found, folder = find_communities(datasets, 3, signed=False), data / "companions/ica"
    hits = found["best_hits"].set_index(["Component", "OtherComponent"])["Correlation"].abs()
    theirs = read(folder / "computed_pbmc_rbh.tsv.gz", index_col=[0, 1])["weight"]
    assert len(hits) == 59 and hits.to_dict() == pytest.approx(theirs.to_dict())
    labels = read(folder / "computed_pbmc_communities.tsv.gz")["community"]
    assert len(found["overview"]) == 10
    assert adjusted_rand_score(found["communities"]["Community"], labels) == 1


def test_the_original_programs_metagenes_and_stabilities(data, reference):
    counts = pbmc_counts(data)
    logged = np.log1p(1e4 * counts.loc[reference.index] / counts.sum())
    found = ed.metagenes(
        {name: logged.iloc[:, i::4] for i, name in enumerate("AB")}, components=10, **QUIET
    )
    theirs = read(data / "companions/ica/computed_pbmc_communities.tsv.gz", index_col=0)[
        "stability"
    ]
    for name, own in found.communities.groupby("Dataset"):
        ours, others = (side.filter(regex=f"^{name}") for side in (found.components, reference))
        r = others.apply(ours.corrwith)
        # The starts are random, so only stable components repeat. All span the same space.
        stable = r.columns[theirs[r.columns] > 0.95]
        assert len(stable) >= 7 and r[stable].max().min() > 0.99
        assert np.linalg.lstsq(ours, others.loc[ours.index])[1].max() < 1e-4 * len(ours)
        np.testing.assert_allclose(
            own["Stability"].iloc[r[stable].to_numpy().argmax(axis=0)], theirs[stable], atol=0.03
        )


def test_fastica_equals_scikit_learns():
    rng = np.random.default_rng(0)
    white, starts = (
        stabilised.whitened(rng.laplace(size=(900, 4)) @ rng.normal(size=(4, 4))),
        rng.normal(size=(3, 4, 4)),
    )
    for ours, start in zip(stabilised.fastica(white, starts), starts, strict=True):
        theirs = FastICA(whiten=False, w_init=start, max_iter=2000).fit(white.astype(float))
        np.testing.assert_allclose(ours, theirs.components_, atol=1e-4)


@pytest.fixture(scope="module")
def cohorts():
    """Programs 0 to 3 are each in three of five cohorts, and the others in one."""
    rng, genes = np.random.default_rng(0), [f"G-{i}" for i in range(1500)]
    programs = pd.DataFrame(rng.normal(1, 0.3, (1500, 9)) * (rng.random((1500, 9)) < 0.04), genes)
    matrices, tables = {}, []
    for i in range(5):
        own = [*(p for p in range(4) if (i - p) % 5 < 3), 4 + i]
        activity = pd.DataFrame(rng.normal(size=(9, 45)), columns=[f"S{i}_{j}" for j in range(45)])
        x = programs[own] @ activity.loc[own] + rng.normal(8, 0.4, (1500, 45))
        matrices[f"cohort{i}"] = x.sample(frac=0.9, random_state=i)
        tables.append(activity.loc[0].to_frame("Activity"))
    matrices["cohort1"] = matrices["cohort1"].rename(lambda gene: gene.replace("-", "."))
    return matrices, programs, pd.concat(tables).rename_axis("ID")


@pytest.mark.parametrize("bootstrap", [False, True])
def test_only_recurring_programs_become_communities(cohorts, bootstrap):
    matrices, programs, _ = cohorts
    found = ed.metagenes(
        matrices, components=6, restarts=6 if bootstrap else 20, bootstrap=bootstrap, **QUIET
    )
    best = found.metagenes.apply(programs.corrwith)
    assert sorted(best.idxmax()) == [0, 1, 2, 3] and best.max().min() > 0.9
    assert found.overview["Datasets"].tolist() == [3] * 4 and len(found.metagenes) <= 1500
    drivers = found.drivers.groupby("Community")["Gene"]
    assert all(
        (programs.loc[genes.str.replace(".", "-"), best[name].idxmax()] > 0).all()
        for name, genes in drivers
    )


def test_the_command_writes_a_network_enrichment_and_associations(cohorts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (matrices, programs, table), words = cohorts, []
    for name in ("cohort0", "cohort1", "cohort2"):
        matrices[name].to_csv(f"{name}<&>.csv")
        words += ["-m", f"{name}<&>.csv"]
    table.to_csv("samples.csv")
    (tmp_path / "kinds.csv").write_text(
        "ID,Kind\ncohort0<&>,bulk\ncohort1<&>,bulk\ncohort2<&>,cells\n"
    )
    sets = ["\t".join([f"P{p}", "", *programs.index[programs[p] > 0]]) for p in programs]
    (tmp_path / "sets.gmt").write_text("\n".join(sets))
    words += ["-a", "samples.csv", "-g", "sets.gmt", "--datasets", "kinds.csv", "--sweep"]
    assert (
        command(
            "metagenes",
            *words,
            "--components",
            5,
            "--restarts",
            10,
            "--max-columns",
            21,
            "-o",
            "out",
            "-q",
        )
        == 0
    )
    assert list(read("out/communities.tsv"))[:3] == ["Dataset", "Component", "Community"]
    assert read("out/overview.tsv").loc[0, ["Kind: bulk", "Kind: cells"]].tolist() == [2, 1]
    assert read("out/over_representation.tsv").iloc[0, :2].tolist() == ["C1 high", "P0"]
    assert read("out/associations.tsv")["Community"][:3].tolist() == ["C1"] * 3
    assert read("out/sweep.tsv")["Components"].unique().tolist() == [2, 12]
    network = igraph.Graph.Read_GraphML("out/network.graphml")
    assert network.vs[0]["name"] == "cohort0<&>:IC1" and network.ecount() == len(
        read("out/best_hits.tsv")
    )
    assert (tmp_path / "out/report.html").read_text().count("<img") == 3


def test_the_states_of_models_recur_across_cohorts(found, atlas):
    others = [
        ed.discover_scrna(replace(atlas, **own).to_anndata(), quality_filter=False, **QUICK)
        for own in ({"cohort": 1}, {"cohort": 2})
    ]
    table = ed.metagenes(models=[found, *others], **QUIET).communities
    groups = table.assign(Type=table["Component"].str[:6]).groupby("Community")
    assert groups["Dataset"].nunique().tolist() == [3] * 9 and (groups["Type"].nunique() == 1).all()


def test_a_few_names_in_common_link_nothing():
    rng = np.random.default_rng(0)
    genes = {own: [f"{own}{i}" if i > 13 else f"C{i}" for i in range(900)] for own in ("HS", "Mm")}
    noise = {own: [("", pd.DataFrame(rng.normal(size=(900, 9)), genes[own]))] for own in genes}
    with pytest.raises(ed.InputError, match="too few genes"):
        find_communities(noise, 2, signed=False)


def test_what_describes_samples_is_tested_over_samples(atlas):
    cells = [replace(atlas, cohort=i).to_anndata() for i in range(2)]
    options = {"components": 3, "restarts": 4, "columns": "TrueEcotype,CellType"}
    table = ed.metagenes(cells, **options, **QUIET).associations
    assert table.groupby("Annotation")["Samples"].max().to_dict() == {
        "TrueEcotype": 24,
        "CellType": 720,
    }


def test_singular_starts_still_give_uncorrelated_sources():
    rng = np.random.default_rng(0)
    starts = rng.normal(size=(20, 6, 2)) @ rng.normal(size=(2, 6))
    found = stabilised.fastica(stabilised.whitened(rng.laplace(size=(300, 6))), starts)
    np.testing.assert_allclose(found @ found.mT - np.eye(6), 0, atol=1e-9)
