import warnings

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse, stats

import ecotyper_dask as ed
from ecotyper_dask.basics import decisions, diagnostics, likelihood, model, sampler
from ecotyper_dask.basics.size_factors import size_factors
from ecotyper_dask.io.gene_sets import read_gene_sets

from helpers import QUIET, command, dense, output_of, pbmc_counts, read, refusal
from plain import basics_counts, basics_density

SHORT = {"sweeps": 1000, "burn_in": 200, "thin": 2} | QUIET


@pytest.fixture(scope="module")
def given(data):
    def chain(name):
        table = read(data / f"companions/basics/Chain{name}.tsv.gz")
        kinds = table.columns.str.partition(":").get_level_values(0)
        return {kind: table.loc[:, kinds == kind].to_numpy() for kind in kinds.unique()}

    return {name: chain(name) for name in ("SC", "RNA", "SCReg", "RNAReg")}


@pytest.mark.parametrize(
    ("kind", "fold", "expected"),
    [
        ("", 1.5, [[0, 335, 8, 7], [15, 295, 1, 39]]),
        ("", 1, [[0, 180, 98, 72], [170, 147, 0, 33]]),
        ("Reg", 1.5, [[0, 333, 8, 9], [17, 233, 0, 100], [0, 338, 4, 8]]),
        ("Reg", 1, [[0, 150, 119, 81], [200, 98, 0, 52], [0, 333, 6, 11]]),
    ],
)
def test_the_published_differences(given, kind, fold, expected):
    found = decisions.compare(
        {"SC": given[f"SC{kind}"], "P&S": given[f"RNA{kind}"]}, fold, 0.05, {}
    )
    labels = ["ExcludedFromTesting", "NoDiff", "P&S+", "SC+"]
    counts = [
        [(own[f"ResultDiff{test}"] == label).sum() for label in labels]
        for test, own in found.tables.items()
    ]
    assert counts == expected


def test_the_original_programs_tables(given, data):
    found = decisions.compare({"SC": given["SCReg"], "P&S": given["RNAReg"]}, 1.5, 0.05, {})
    assert found.offset == pytest.approx(0.6786506892)
    assert [own.cutoff for own in found.calibrations.values()] == pytest.approx(
        [0.84675, 0.87325, 0.87325]
    )
    for test, own in found.tables.items():
        theirs = read(data / f"companions/basics/computed_testde_reg_{test}.tsv.gz").drop(
            columns="GeneName"
        )
        pd.testing.assert_frame_equal(own, theirs, atol=5.1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "percentile", "expected"),
    [("SCReg", None, [12, 8]), ("SCReg", 0.9, [18, 10]), ("SC", None, [3, 204])],
)
def test_the_published_variable_genes(given, name, percentile, expected):
    tails = decisions.tail_probabilities(given[name], percentile, 0.6).values()
    assert [(own > decisions.calibrate(own, 0.1).cutoff).sum() for own in tails] == expected


def test_the_diagnostics_equal_codas(given, data):
    theirs, mu = (
        read(data / "companions/basics/computed_ChainSCReg_mu_diagnostics.tsv.gz"),
        given["SCReg"]["mu"],
    )
    ours = [
        diagnostics.effective_size(mu[None]),
        diagnostics.geweke(mu[None]),
        *diagnostics.intervals(mu),
    ]
    np.testing.assert_allclose(np.transpose(ours), theirs.iloc[:, 1:].astype(float), rtol=1e-9)


@pytest.fixture(scope="module")
def t_cells(data):
    folder = data / "companions/basics"
    return tuple(
        read(folder / f"pbmc_t_{name}.tsv.gz", index_col=0) for name in ("counts", "cells")
    )


def test_size_factors_equal_scrans(t_cells):
    counts, cells = t_cells
    np.testing.assert_allclose(
        size_factors(sparse.csr_array(counts.T)), cells["pooled_size_factor"], rtol=1e-9
    )


def test_size_factors_of_many_cells_and_of_few():
    rng = np.random.default_rng(0)
    for cells in (3100, 12):
        sizes = rng.lognormal(0, 0.4, cells)
        found = size_factors(
            sparse.csr_array(rng.poisson(np.outer(sizes, rng.lognormal(1, 1, 200))))
        )
        assert np.abs(np.log(found / sizes * sizes.mean())).mean() < 0.05


def test_the_posterior_agrees_with_the_original_programs(t_cells, data):
    (draws,) = ed.variability(*t_cells, batch="batch", **QUIET).chains.values()
    theirs = read(data / "companions/basics/computed_pbmc_t_posterior.tsv.gz", index_col=0)[
        "median_run1"
    ]
    np.testing.assert_allclose(np.log(draws["mu"]).mean("gene"), -0.8966809, atol=1e-6)
    for name, between_seeds in {"mu": 0.006, "delta": 0.042, "epsilon": 0.070, "nu": 0.004}.items():
        sides = np.array([draws[name].median(["chain", "draw"]), theirs[name]])
        gap = np.median(np.abs(np.diff(sides if name == "epsilon" else np.log(sides), axis=0)))
        assert gap < 2 * between_seeds, name


def test_likelihoods_from_nodes_equal_scipys():
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.outer(rng.lognormal(0, 1.5, 60), rng.lognormal(1, 2, 30))) + np.eye(
        60, 30, dtype=int
    )
    data, state = model.prepare(
        sparse.csr_array(counts),
        np.zeros(60, np.intp),
        np.zeros(60),
        0,
        regression=True,
        empirical=True,
    )

    data = data._replace(least_delta=-15.0)

    def plain(size, mu, delta):
        return stats.nbinom.logpmf(
            counts, np.exp(-delta), 1 / (1 + np.exp(size[:, None] + mu + delta))
        )

    def ours(mu, delta):
        nodes = likelihood.gene_weights(data, state)
        return np.array(
            [
                likelihood.of_gene(data, *nodes, i, mu[i], delta[i])
                + likelihood.of_dispersion(data, i, delta[i])
                for i in range(30)
            ]
        )

    now, moved = (state.mu, state.delta), (state.mu + rng.normal(size=30), rng.normal(0, 2, 30))
    expected = (plain(state.size, *moved) - plain(state.size, *now)).sum(axis=0)
    np.testing.assert_allclose(ours(*moved) - ours(*now), expected, atol=1e-5)


@pytest.mark.parametrize("spike_input", [0, 12])
@pytest.mark.parametrize("regression", [True, False])
def test_the_sampler_is_exact(regression, spike_input):
    """Stein's identity: in any direction, the score has mean 0 and a covariance of −1 with it."""
    rng, batches = np.random.default_rng(1), np.arange(6) % 2
    counts = rng.poisson(rng.gamma(2, 2, (6, 5)) * [0, 0.3, 1, 2, 5])
    spikes = (1 + rng.poisson(5, 6)) * (spike_input > 0)
    data, state = model.prepare(
        sparse.csr_array(counts),
        batches,
        spikes,
        spike_input,
        regression=regression,
        empirical=True,
    )
    data = data._replace(least_delta=-15.0)  # The identity holds only far from a bound.
    draws = list(sampler.sample(data, state, range(30_500), 500, 6, rng))
    p = {
        name: np.array([own[name] for own in draws]).reshape(len(draws), -1)
        for name in draws[0]
        if name != "epsilon"
    }
    p = {name: own if name == "beta" else np.log(own) for name, own in p.items()}

    def density(name, step):
        moved = p | {name: p[name] + step}
        if "phi" in p:
            moved["phi"] = moved["phi"] - np.log(np.exp(moved["phi"]).mean(axis=1, keepdims=True))
        return basics_density(moved, counts, batches, data.prior_means, spikes, spike_input)

    scores = {}
    for name, own in p.items():
        for i, direction in enumerate(np.eye(own.shape[1])):
            if name == "phi" or (name == "mu" and i and not spike_input):  # These sums are fixed.
                direction = direction - np.eye(own.shape[1])[1 + i % 4]
            score = (density(name, 1e-5 * direction) - density(name, -1e-5 * direction)) / 2e-5
            along = own @ direction / (direction @ direction)
            for moment, values in enumerate([score, score * (along - along.mean()) + 1]):
                size = diagnostics.effective_size(values[None, :, None])[0]
                scores[name, i, moment] = values.mean() / values.std() * np.sqrt(size)
    scores = pd.Series(scores)
    assert scores.abs().max() < 4 and (scores**2).mean() < 1.6, scores.abs().nlargest(5)


def test_intervals_cover_the_truth_and_equal_groups_do_not_differ():
    counts, mu, delta = basics_counts(400, 200, seed=0, groups=2)
    found = ed.variability(
        counts,
        pd.DataFrame({"Half": np.repeat(["a", "b"], 200)}, counts.columns),
        groups="Half",
        min_cells=0,
        **SHORT,
    )
    for table in found.genes.values():
        # Only the ratios of the means are identified.
        for name, truth in {
            "Mu": mu * np.exp(np.log(table["Mu"] / mu).mean()),
            "Delta": delta,
        }.items():
            assert (
                0.92
                < ((table[f"{name}Lower"] < truth) & (truth < table[f"{name}Upper"])).mean()
                < 0.98
            )
    assert found.calls.query("Groups == 'a vs b'")["Called"].max() <= 4


def test_random_halves_of_real_sparse_counts_hardly_differ(data):
    counts, rng = pbmc_counts(data), np.random.default_rng(0)
    counts = counts.loc[::5, (counts.loc["CD3D"] > 0) & (counts.loc["NKG7"] == 0)].iloc[:, :600]
    halves = pd.DataFrame({"Half": rng.permutation(["a"] * 150 + ["b"] * 450)}, counts.columns)
    found = ed.variability(counts, halves, groups="Half", chains=1, **SHORT)
    results = found.comparisons["a vs b"]["Mean"]["ResultDiffMean"]
    assert results.str.endswith("+").sum() <= 2 and (results == "NoDiff").sum() > 150


def test_planted_changes_are_called_despite_an_offset():
    rng, counts = np.random.default_rng(0), basics_counts(200, 200, seed=1, groups=2, level=2)[0]
    counts.iloc[:8, 200:] *= 4
    counts.iloc[8:16, 200:] = rng.poisson(
        counts.iloc[8:16, 200:] * rng.gamma(0.3, 1 / 0.3, (8, 200))
    )
    counts.iloc[:, 200:] = rng.binomial(counts.iloc[:, 200:], 0.5)
    found = ed.variability(
        counts,
        pd.DataFrame({"Half": np.repeat(["a", "b"], 200)}, counts.columns),
        groups="Half",
        keep_outliers=True,
        **SHORT,
    )
    tests = found.comparisons["a vs b"]
    assert found.calls["Offset"].max() == pytest.approx(2, rel=0.1)
    assert (tests["Mean"]["ResultDiffMean"][:8] == "b+").all() and (
        tests["ResDisp"]["ResultDiffResDisp"][8:16] == "b+"
    ).all()
    assert (tests["Mean"]["ResultDiffMean"][16:] != "NoDiff").sum() <= 3 and found.genes["b"][
        "HVG"
    ][8:16].all()


@pytest.mark.parametrize("regression", [True, False])
def test_spike_ins_give_means_in_molecules(regression):
    rng, (counts, mu, _) = np.random.default_rng(0), basics_counts(100, 120, seed=2, level=3)
    molecules, capture = (
        pd.Series([50, 200, 750], ["ERCC-1", "ERCC-2", "ERCC-3"]),
        rng.beta(20, 80, 120),
    )
    counts = pd.concat(
        [
            counts * 0 + rng.binomial(counts, capture),
            pd.DataFrame(
                rng.poisson(np.outer(molecules, capture)), molecules.index, counts.columns
            ),
        ]
    )
    (table,) = ed.variability(
        counts, spikes=molecules.to_frame("Molecules"), regression=regression, **SHORT
    ).genes.values()
    assert len(table) == 100 and np.median(table["Mu"] / mu) == pytest.approx(1, rel=0.1)
    assert ("Epsilon" in table) == regression and table["Mixed"].mean() > 0.9


def test_interferon_genes_lead_in_stimulated_monocytes(data, tmp_path):
    words = [
        "-m",
        data / "public/sc_pbmc_kang/kang_stim_ctrl.h5ad",
        "--where",
        "cluster_id=CD14+ Monocytes",
    ]
    words += ["--groups", "group_id", "--reference", "ctrl", "--batch", "sample_id", "--chains", 1]
    assert (
        command(
            "variability",
            *words,
            "--sweeps",
            800,
            "--burn-in",
            200,
            "--thin",
            2,
            "-o",
            tmp_path,
            "-q",
        )
        == 0
    )
    table = read(tmp_path / "stim vs ctrl/Mean.tsv", index_col=0).query("ResultDiffMean == 'stim+'")
    sets = read_gene_sets(data / "public/genesets/h.all.v7.0.symbols.gmt")
    interferon = [gene for name, own in sets.items() if "INTERFERON" in name for gene in own]
    leading = table.index[:25]
    assert "ISG15" in leading and leading.isin(interferon).mean() > 0.6
    assert list(read(tmp_path / "ctrl/genes.tsv"))[:4] == ["GeneName", "Mu", "Delta", "Epsilon"]
    assert (tmp_path / "report.html").read_text().count("<img") == 6


def test_chains_resume_and_open_in_arviz(tmp_path):
    counts, options = basics_counts(40, 50, seed=3, level=1)[0], SHORT | {"output": tmp_path}
    ed.variability(counts, **options | {"sweeps": 500})
    before = {path: path.stat().st_mtime_ns for path in tmp_path.glob("checkpoints/swept/*")}
    found = ed.variability(counts, **options)
    assert len(before) == 4 and all(
        path.stat().st_mtime_ns == time for path, time in before.items()
    )
    xr.testing.assert_equal(
        found.chains["all"], ed.variability(counts, threads=1, **SHORT).chains["all"]
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import arviz

        posterior = arviz.convert_to_dataset(
            xr.open_datatree(tmp_path / "chains.zarr", engine="zarr", consolidated=False)[
                "posterior"
            ].to_dataset()
        )
        theirs = arviz.rhat(posterior, var_names=["epsilon"], method="split")["epsilon"]
    np.testing.assert_allclose(read(tmp_path / "genes.tsv")["EpsilonRhat"], theirs, rtol=1e-5)
    denoised = dense(anndata.read_h5ad(tmp_path / "denoised_counts.h5ad")).T
    np.testing.assert_allclose(
        denoised,
        counts.loc[denoised.index] / posterior["nu"].median(["chain", "draw"]).to_numpy(),
        rtol=1e-5,
    )
    rates = found.denoised_rates()
    assert (rates.std(axis=1) < denoised.std(axis=1)).all() and rates.corrwith(
        denoised, axis=1
    ).min() > 0.8


def test_genes_whose_chains_did_not_mix_are_excluded(found, cells):
    options = {
        "states": output_of(found),
        "where": "CellType=Type01",
        "sweeps": 100,
        "burn_in": 50,
        "thin": 1,
        "chains": 1,
    }
    result = ed.variability(cells, **options, **QUIET)
    assert list(result.comparisons) == [
        "Type01_S01 vs Type01_S02",
        "Type01_S01 vs Type01_S03",
        "Type01_S02 vs Type01_S03",
    ]
    labels = pd.concat([own["Mean"]["ResultDiffMean"] for own in result.comparisons.values()])
    assert (labels == "ExcludedLowESS").mean() > 0.99 and "Raise --sweeps" in repr(result)
    assert not any((own["HVG"] | own["LVG"])[~own["Mixed"]].any() for own in result.genes.values())
    assert (
        ed.variability(cells, keep_unmixed=True, **options, **QUIET)
        .calls.query("Test == 'Mean'")["Called"]
        .min()
        > 30
    )


def test_anything_but_raw_counts_is_refused(tmp_path, capsys):
    np.log1p(basics_counts(30, 30, seed=0)[0]).to_csv(tmp_path / "logged.csv")
    assert "not raw counts" in refusal(
        capsys, "variability", "-m", tmp_path / "logged.csv", "-o", tmp_path / "out"
    )


def draws_of(means, cells):
    noise = np.random.default_rng(cells).normal(0, 0.02, (200, len(means)))
    return {"mu": np.exp(noise) * means, "nu": np.ones((200, cells))}


def test_a_marker_of_a_small_group_is_tested():
    groups = {"few": draws_of([7, *[2] * 99], 100), "many": draws_of([0.002, *[2] * 99], 2500)}
    labels = decisions.compare(groups, 1.5, 0.05, {}, 30).tables["Mean"]["ResultDiffMean"]
    assert labels.tolist() == ["few+"] + ["NoDiff"] * 99


def test_one_gene_cannot_set_the_offset_of_shallow_counts():
    a, b = (draws_of([20, own, 1.5, *[0.3] * 200], 100)["mu"] for own in (3, 6))
    assert decisions.offset(a, b) == pytest.approx(1, abs=0.05)
