import json
import os
import sys

import numpy as np
import pandas as pd
import pytest

import ecotyper_dask as ed

import mixing
from helpers import QUICK, QUIET, assert_same, command, read, refusal

TOKEN = "5ec2e7-t0k3n"
STAND_IN = """#!{python}
import json, os, sys
import pandas as pd
words = sys.argv[1:]
with open(os.environ["CALLS"], "a") as file:
    print(json.dumps(words), file=file)
mounts = dict(word.split(":")[::-1] for word in words if ":/src/" in word)
flags = {{word[2:]: words[i + 1] for i, word in enumerate(words) if word.startswith("--")}}
def table(flag):
    path = flags[flag].replace("/src/data", mounts["/src/data"])
    return pd.read_csv(path, sep="\\t", index_col=0)
out, x = mounts["/src/outdir"], table("mixture")
print(">Options: [token]", flags["token"])
open(out + "/log.txt", "w").write(flags["token"])
if os.environ.get("EXPIRED"):
    sys.exit("token " + flags["token"] + " has expired")
if "cibresults" in flags:
    for name in table("cibresults"):
        path = f"{{out}}/CIBERSORTxHiRes_NA_{{name}}_Window12.txt"
        x.mask(x < 5).to_csv(path, sep="\\t", na_rep="NA")
else:
    s = table("sigmatrix")
    f = x.loc[s.index].T @ s
    f = f.div(f.sum(axis=1), axis=0).assign(**{{"P-value": 9999, "Correlation": 1, "RMSE": 0}})
    ending = "Adjusted" if flags["rmbatchBmode"] == "TRUE" else "Results"
    f.rename_axis("Mixture").to_csv(f"{{out}}/CIBERSORTx_{{ending}}.txt", sep="\\t")
"""


@pytest.mark.parametrize("types", [6, 12])
def test_planted_states_and_ecotypes_come_back(types, request):
    shape = {}
    if types == 12:
        real = read(request.getfixturevalue("data") / mixing.LUNG_FRACTIONS, index_col=0)
        shape = {"given_fractions": real, "genes": 6000}
    cohort = ed.Cohort(**shape)
    found = ed.discover_bulk(cohort.expression, signature=cohort.signature, restarts=8, **QUIET)
    assert mixing.state_agreement(found, cohort)[cohort.fractions.mean() > 0.05].min() >= 0.85
    table = pd.crosstab(found.ecotypes.table["Ecotype"], cohort.truth["TrueEcotype"])
    assert table.shape == (4, 4) and table.max(axis=1).sum() > 0.95 * len(cohort.truth)


def test_independent_states_give_no_ecotype():
    cohort = ed.Cohort(independent=True)
    found = ed.discover_bulk(cohort.expression, signature=cohort.signature, restarts=8, **QUIET)
    assert len(found.states) == 6 and found.model.ecotypes.empty


def test_rs_configuration_runs_on_the_colorectal_cohort(data, signatures, tmp_path):
    folder = data / "public/bulk_crc_tcga"
    words = ["-c", data / "ecotyper/checkout/config_discovery_bulk.yml", "-o", tmp_path]
    words += ["-m", folder / "counts.tsv.gz", "-a", folder / "clinical.tsv"]
    words += ["--scale-by", "platform", "--columns", "CMS.Syn", "--max-states", 6]
    assert command("discover", "bulk", *words, "--no-figures", "-q") == 0
    owners = read(tmp_path / "purified_genes.tsv", index_col=0)["CellType"]
    expected = ["Fibroblasts", "Epithelial.cells", "Monocytes.and.Macrophages"]
    assert owners[["COL1A1", "EPCAM", "C1QA"]].tolist() == expected
    assert set(expected) <= set(ed.load_model(tmp_path).cell_types)
    purity = read(folder / "clinical.tsv", index_col=0)["absolute"]
    assert read(tmp_path / "fractions.tsv", index_col=0)["Epithelial.cells"].corr(purity) > 0.5


@pytest.fixture(scope="module")
def small():
    return ed.Cohort(samples=60, genes=1200, cell_types=3, states=2)


def test_the_steps_alone_give_what_discovery_does(small, tmp_path):
    f = tmp_path / "f.tsv"
    ed.deconvolve_fractions(small.expression, small.signature, output=f, quiet=True)
    ed.deconvolve_purify(small.expression, f, output=tmp_path / "purified", quiet=True)
    whole = ed.discover_bulk(small.expression, signature=small.signature, **QUICK)
    steps = ed.discover_presorted(tmp_path / "purified", **QUICK)
    for name, own in whole.states.items():
        pd.testing.assert_frame_equal(steps.states[name].labels, own.labels)
    assert len(whole.states) == 3 and whole.model.signature.equals(
        small.signature.rename_axis("Gene")
    )


def test_cibersortx_output_folders_are_read(small, tmp_path):
    table = small.fractions.assign(**{"P-value": 0, "Correlation": 1, "RMSE": 0})
    table.rename_axis("Mixture").to_csv(tmp_path / "CIBERSORTx_my_job_Adjusted.txt", sep="\t")
    for decoy in ("my_job_Results", "my_job_Mixtures_Adjusted"):
        (tmp_path / f"CIBERSORTx_{decoy}.txt").write_text("Mixture\tA\nx\t1\n")
    purified = ed.deconvolve_purify(small.expression, tmp_path, quiet=True)
    np.testing.assert_allclose(purified.fractions, small.fractions)
    profiles = {
        name: own.clip(lower=1).mask(own < 50, 1) for name, own in purified.profiles.items()
    }
    for name, own in profiles.items():
        path = tmp_path / f"CIBERSORTxHiRes_my_job_{name}_Window12.txt"
        own.mask(own == 1).to_csv(path, sep="\t", na_rep="NA")
    assert_same(ed.discover_presorted(tmp_path, **QUICK), ed.discover_presorted(profiles, **QUICK))


@pytest.fixture
def containers(small, tmp_path, monkeypatch):
    """The words of a discovery with a token, where the container programs are stand-ins."""
    monkeypatch.chdir(tmp_path)
    for name in ("docker", "singularity", "fractions.sif", "hires.sif"):
        (tmp_path / name).write_text(STAND_IN.format(python=sys.executable))
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    small.expression.to_csv("bulk.tsv", sep="\t")
    small.signature.to_csv("signature.tsv", sep="\t")
    (tmp_path / "c.yml").write_text(
        f"CIBERSORTx username: me@example.org\nCIBERSORTx token: {TOKEN}\n"
        "CIBERSORTx fractions Singularity path: fractions.sif\n"
        "CIBERSORTx hires Singularity path: hires.sif\n"
    )
    return [
        "discover",
        "bulk",
        "-c",
        "c.yml",
        "-m",
        "bulk.tsv",
        "--signature",
        "signature.tsv",
        "--batch-correction",
        "B",
        "-o",
        "out",
        "--restarts",
        "2",
        "--max-states",
        "3",
        "--no-figures",
    ]


@pytest.mark.parametrize(
    ("program", "images"),
    [
        ("docker", ["cibersortx/fractions", "cibersortx/hires"]),
        ("singularity", ["/src/CIBERSORTxFractions", "/src/CIBERSORTxHiRes"]),
    ],
)
def test_the_images_get_the_token_and_nothing_else_does(
    containers, program, images, tmp_path, capsys
):
    for _ in range(2):
        assert command(*containers, "--cibersortx", program) == 0
    calls = [json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()]
    assert all(image in call and TOKEN in call for image, call in zip(images, calls, strict=True))
    assert TOKEN not in "".join(capsys.readouterr())
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert not any(TOKEN.encode() in path.read_bytes() for path in files)
    bulk, got = read("bulk.tsv", index_col=0), read("out/purified/Type02.txt")
    np.testing.assert_allclose(got, bulk.mask(bulk < 5, 1).loc[got.index], rtol=1e-4)


def test_a_token_alone_starts_no_container(containers, tmp_path):
    assert command(*containers) == 0 and not (tmp_path / "calls").exists()


def test_errors_do_not_show_the_token(containers, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("EXPIRED", "1")
    assert command(*containers, "--cibersortx", "docker") == 1
    assert "token <token> has expired" in (said := capsys.readouterr().err) and TOKEN not in said
    for line in (f'"{TOKEN}', f"[{TOKEN}]", f"{TOKEN}: x"):
        (tmp_path / "c.yml").write_text(f"CIBERSORTx token: {line}\n")
        assert TOKEN not in refusal(capsys, *containers)
    (tmp_path / "c.yml").write_text('CIBERSORTx token: "<Please obtain a token>"\n')
    assert "a token in" in refusal(capsys, *containers, "--cibersortx", "docker")
