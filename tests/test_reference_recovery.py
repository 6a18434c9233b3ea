"""Recovery against the R program's results, and on real data of each kind."""

import anndata
import numpy as np
import pandas as pd
import pytest

import ecotyper_dask as ed
from ecotyper_dask.ecotypes import spots

from helpers import CARCINOMA, QUIET, check_samples, command, published_profiles, read, refusal

pytestmark = pytest.mark.filterwarnings("ignore:Writing zarr v2 data")


@pytest.fixture(scope="module")
def carcinoma(data):
    return ed.load_model(data / CARCINOMA)


@pytest.fixture(scope="module")
def lung(data):
    return read(data / "ecotyper/inputs/lung_bulk.txt.gz", index_col=0)


def compare(ours, theirs):
    """The largest difference in each column's abundances, and whether its label is the same."""
    gaps, same = [], []
    for path in theirs.glob("*/state_abundances.txt"):
        folders = ours / path.parent.name, path.parent
        a, b = (read(folder / path.name) for folder in folders)
        assert a.shape == b.shape
        gaps += (a - b).abs().max(skipna=False).tolist()
        a, b = (
            read(f / "state_assignment.txt")
            .set_index("ID")["State"]
            .reindex(b.columns, fill_value="")
            for f in folders
        )
        same += (a == b).tolist()
    a, b = (
        read(f / "Ecotypes/ecotype_assignment.txt").set_index("ID")["Ecotype"]
        for f in (ours, theirs)
    )
    assert a.to_dict() == b.to_dict()
    print(
        f"largest gap {max(gaps):.4f}, within 0.005 {np.mean(np.array(gaps) <= 0.005):.4f}, same"
        f" label {np.mean(same):.4f}"
    )
    return np.array(gaps), np.mean(same)


def test_lung_recovery_equals_rs(data, tmp_path):
    matrix = data / "ecotyper/inputs/lung_bulk.txt.gz"
    assert (
        command(
            "recover",
            "bulk",
            "-d",
            data / CARCINOMA,
            "-m",
            matrix,
            "-o",
            tmp_path,
            "-z",
            "FALSE",
            "-s",
            -1,
            "--no-figures",
        )
        == 0
    )
    gaps, same = compare(tmp_path / "lung_bulk", data / "ecotyper/reference/lung_recovery")
    assert len(gaps) == 12 * 185 and gaps.max() <= 0.003 and same == 1


def test_colorectal_recovery_equals_rs(data, carcinoma, tmp_path):
    inputs = data / "ecotyper/inputs"
    ed.recover_scrna(
        inputs / "crc_counts.txt.gz",
        carcinoma,
        inputs / "crc_annotation.txt",
        values="linear",
        output=tmp_path,
        **QUIET,
    )
    gaps, same = compare(tmp_path / "crc_counts", data / "ecotyper/reference/crc_recovery")
    assert len(gaps) == 6203 and (gaps <= 0.005).mean() >= 0.995 and same == 1


def test_published_bulk_ecotypes_follow_from_the_states(data, carcinoma):
    folder = data / "ecotyper/published/bulk_recovery"
    assert check_samples(published_profiles(folder), carcinoma.members, folder, test=True) == 203


def test_published_spot_tables_follow_from_the_states(data, carcinoma):
    folder = data / "ecotyper/published/visium_recovery"
    states, expected = (
        read(folder / "state_abundances.txt"),
        read(folder / "ecotype_abundances.txt"),
    )
    np.testing.assert_allclose(
        spots.spot_ecotypes(states, carcinoma.members), expected.iloc[:, 5:], atol=1e-12
    )
    np.testing.assert_allclose(
        spots.background(states["Malignant"].to_numpy()), expected["Malignant"], atol=1e-12
    )
    fractions = read(
        data / "ecotyper/checkout/example_data/visium_fractions_example.txt", index_col=0
    ).loc[states["ID"]]
    for name in carcinoma.cell_types:
        own = states.loc[:, states.columns.str.startswith(name + "_")].to_numpy()
        labels = np.where(own.any(axis=1), own.argmax(axis=1), -1)
        np.testing.assert_allclose(
            spots.spot_states(labels, own.shape[1], fractions[name].to_numpy()), own, atol=1e-12
        )


@pytest.mark.parametrize(
    ("name", "types", "ecotypes"), [("Carcinoma", 12, 10), ("Lymphoma", 13, 9)]
)
def test_published_models_are_read_whole(data, name, types, ecotypes):
    folder = data / "ecotyper/checkout/EcoTyper" / name
    model = ed.load_model(folder)
    assert (model.name, len(model.cell_types), model.members.nunique()) == (name, types, ecotypes)
    for cell_type, own in model.cell_types.items():
        (path,) = folder.glob(f"*/Cell_States/discovery/{cell_type}/*/gene_info.txt")
        assert own.markers["State"].to_dict() == read(path).set_index("Gene")["State"].to_dict()


def test_gene_spelling_file_format_and_chunks_do_not_matter(data, carcinoma, tmp_path):
    dashed = read(data / "public/bulk_crc_tcga/counts.tsv.gz", index_col=0)
    dotted = dashed.rename(lambda gene: gene.replace("-", "."))
    result = ed.recover_bulk(dashed, carcinoma, **QUIET)
    assert "HLA-DOB" in dashed.index and "HLA.DOB" in result.states["B.cells"].shown.index
    expected = result.assignments
    dashed.to_csv(tmp_path / "m.csv")
    anndata.AnnData(dotted.T).write_h5ad(tmp_path / "m.h5ad")
    anndata.AnnData(dashed.T).write_zarr(tmp_path / "m.zarr")
    ed.ingest(dashed, tmp_path / "store", quiet=True)
    for name, chunk in [("m.csv", None), ("m.h5ad", 7), ("m.zarr", 100), ("store", 33)]:
        again = ed.recover_bulk(tmp_path / name, carcinoma, chunk_size=chunk, **QUIET)
        pd.testing.assert_frame_equal(again.assignments, expected)


def test_z_scores_are_high_in_tumours_and_near_zero_once_shuffled(lung, carcinoma):
    def scores(matrix):
        return pd.concat(ed.recover_bulk(matrix, carcinoma, z_score=True, **QUIET).z_scores)[
            "Z"
        ].dropna()

    shuffled = scores(
        pd.DataFrame(np.random.default_rng(0).permuted(lung, axis=1), lung.index, lung.columns)
    )
    assert abs(shuffled.mean()) < 0.4 and 0.7 < shuffled.std() < 1.4
    assert (scores(lung) > 3).mean() > 0.9


def test_breast_tumour_cells(data, carcinoma):
    pairs = (
        "CAFs=Fibroblasts,Endothelial=Endothelial.cells,Myeloid=Monocytes.and.Macrophages,Cancer"
        " Epithelial=Epithelial.cells,Normal Epithelial=Epithelial.cells,Plasmablasts=PCs"
    )
    found = ed.recover_scrna(
        data / "public/sc_breast_wu/wu_CID4465.h5ad", carcinoma, cell_type_map=pairs, **QUIET
    )
    assert len(found.states["Epithelial.cells"].rows) == 124 + 10
    assert found.skipped["PVL"] == "not a cell type of the model"
    assert "present and vary" in found.skipped["B-cells"]
    assert len(found.assignments) == 1564 and "only 5 of their 12" in found.ecotypes.note


@pytest.mark.parametrize(
    ("path", "scale", "samples"),
    [
        ("bulk_crc_tcga/counts.tsv.gz", "counts", 92),
        ("bulk_ovarian_gse51088/logratio.tsv.gz", "log", 172),
    ],
)
def test_real_bulk_cohorts(data, carcinoma, path, scale, samples):
    found = ed.recover_bulk(data / "public" / path, carcinoma, **QUIET)
    assert found.provenance["values"].startswith(scale) and len(found.assignments) == 12 * samples
    assert (
        found.ecotypes.abundance.notna().all(axis=None) and found.samples["Ecotype"].nunique() >= 8
    )


def uniform(ids, model):
    return pd.DataFrame(1 / len(model.cell_types), pd.Index(ids, name="ID"), list(model.cell_types))


def test_human_spots_with_ensembl_ids(data, carcinoma):
    path = data / "public/spatial_human/breast_visium_90spots.h5ad"
    fractions = uniform(anndata.read_h5ad(path).obs_names, carcinoma)
    with pytest.raises(ed.InputError, match=r"are Ensembl IDs.*--gene-map"):
        ed.recover_visium(path, carcinoma, fractions, **QUIET)
    found = ed.recover_visium(
        path,
        carcinoma,
        fractions,
        gene_map=data / "public/genesets/ensembl_grch38_to_symbol.tsv.gz",
        **QUIET,
    )
    assert found.ecotype_abundances.shape == (90, 15) and found.state_abundances[["X", "Y"]].iloc[
        0
    ].tolist() == [3, 43]


def test_the_mouse_slide_needs_a_gene_map(data, carcinoma, tmp_path, capsys):
    slide = data / "public/visium_mouse_full"
    barcodes, features = (
        read(slide / f"filtered_feature_bc_matrix/{name}.tsv.gz", header=None)
        for name in ("barcodes", "features")
    )
    uniform(barcodes[0], carcinoma).to_csv(tmp_path / "fractions.csv")
    pd.DataFrame({"mouse": features[1], "human": features[1].str.upper()}).to_csv(
        tmp_path / "map.csv", index=False
    )
    words = [
        "recover",
        "visium",
        "-d",
        data / CARCINOMA,
        "-m",
        slide,
        "--fractions",
        tmp_path / "fractions.csv",
        "-o",
        tmp_path,
        "--no-figures",
    ]
    assert "mouse symbols" in refusal(capsys, *words)
    assert command(*words, "--gene-map", tmp_path / "map.csv") == 0
    coverage = read(tmp_path / "visium_mouse_full/coverage.tsv", index_col=0)
    skipped = tuple(coverage.index[coverage["Coverage"] < 0.25])
    assert len(skipped) <= 3
    for name in ("state_abundances.txt", "ecotype_abundances.txt"):
        ours = read(tmp_path / "visium_mouse_full" / name)
        theirs = read(data / "ecotyper/published/visium_recovery" / name)
        assert list(ours) == [column for column in theirs if not column.startswith(skipped)]
        assert len(ours) == 2898 and ours.notna().all(axis=None)


def test_rs_visium_configuration_and_folder_layout(data, carcinoma, tmp_path):
    from scipy import io, sparse

    example, slide = data / "ecotyper/checkout/example_data", tmp_path / "slide"
    slide.mkdir()
    for path in (example / "VisiumBreast").iterdir():
        (slide / path.name).symlink_to(path)
    io.mmwrite(
        slide / "matrix.mtx", sparse.random(33538, 3813, 0.004, rng=0).ceil(), field="integer"
    )
    config = data / "ecotyper/checkout/config_recovery_visium.yml"
    ed.recover_visium(
        slide,
        carcinoma,
        example / "visium_fractions_example.txt",
        config=config,
        output=tmp_path,
        **QUIET,
    )
    ours, theirs = (
        read(folder / "state_abundances.txt")
        for folder in (tmp_path / "VisiumBreast", data / "ecotyper/published/visium_recovery")
    )
    columns = ["X", "Y", "Sample", "Malignant"]
    pd.testing.assert_frame_equal(ours[columns], theirs[columns])
