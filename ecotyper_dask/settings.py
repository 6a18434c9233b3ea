"""Every option, declared once for the Python API, the command line and the YAML file."""

import os
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import platformdirs
from pydantic import BeforeValidator, Field, SecretStr

from ecotyper_dask.options import Options, like, option, pairs, split

MAX_RANK = 100
MAX_CLUSTERS = 200
Values = Literal["counts", "linear", "log"]
Columns = Annotated[list[str], BeforeValidator(split)]
RankRule = Literal["bounded", "last", "first"]


def _gene_filter(value: Any) -> Any:
    if value not in ("cell type specific", "no filter") and not (
        str(value).isdecimal() and int(value) >= 50
    ):
        raise ValueError("expected 'cell type specific', 'no filter' or a number of genes from 50")
    return value


GeneFilter = Annotated[
    Literal["cell type specific", "no filter"] | int, BeforeValidator(_gene_filter)
]


def home() -> Path:
    """The folder of named models and of clusters' logs."""
    return Path(
        os.environ.get("ECOTYPER_DASK_HOME") or platformdirs.user_data_dir("ecotyper-dask")
    ).expanduser()


class Quiet(Options):
    quiet: bool = option(False, "Print nothing but errors.", "-q")


class Reading(Options):
    layer: str | None = option(None, "The AnnData layer to read, or 'raw'. By default, X.")
    transpose: bool = option(False, "The table has cells or samples in rows, and genes in columns.")


class Input(Reading, Quiet):
    matrix: Any = option(
        None,
        "Expression: h5ad, AnnData Zarr, 10x, or a table with genes in rows (text, xlsx, Parquet).",
        "-m",
        yaml=("Expression matrix", "Expression matrices"),
        metavar="PATH",
    )
    annotation: Any = option(
        None,
        "A table with a row for each cell or sample, keyed by ID. AnnData brings its own.",
        "-a",
        yaml=("Annotation file",),
        metavar="PATH",
    )
    output: Path | None = option(
        None, "Where to write.", "-o", yaml=("Output folder",), metavar="PATH"
    )


class Computing(Quiet):
    threads: int | None = option(
        None,
        "Cores of the local cluster. By default, all that the process may use.",
        "-t",
        yaml=("Number of threads",),
        metavar="N",
        ge=1,
    )
    memory: str | None = option(
        None,
        "Memory of the local cluster. By default, all that the process may use.",
        metavar="SIZE",
    )
    cluster: Any = option(
        None, "Run on queued jobs, as this cluster file describes.", metavar="FILE"
    )
    scheduler: str | None = option(
        None, "Run on the Dask cluster at this address.", metavar="ADDRESS"
    )
    seed: int = option(0, "Seed of every random choice.", metavar="N", ge=0)


class Drawing(Options):
    figures: bool = option(True, "Draw the figures.")


class Streaming(Computing, Input):
    values: Values | None = option(None, "The matrix's scale. By default, read from its values.")
    chunk_size: int | None = option(
        None,
        "Cells or samples in one streaming task. It never changes a result.",
        ge=1,
        metavar="N",
    )


class Analysis(Drawing, Streaming):
    config: Path | None = option(
        None, "A YAML file, such as the R program's. Other options override it.", "-c"
    )
    scale_by: str | None = option(
        None,
        "Standardise genes within the groups of this annotation column.",
        yaml=("Annotation file column to scale by",),
        metavar="COLUMN",
    )
    columns: Columns = option(
        [],
        "Annotation columns to draw as colour bars, separated by commas.",
        yaml=("Annotation file column(s) to plot",),
    )


class Cells(Options):
    cell_type: str | None = option(
        None, "The annotation's cell type column, if not found by name.", metavar="COLUMN"
    )
    sample: str | None = option(
        None, "The annotation's sample column, if not found by name.", metavar="COLUMN"
    )


class Ecotypes(Options):
    jaccard_p: float = option(
        0.01,
        "Overlaps of two states with a larger p-value count as none.",
        yaml=("Jaccard matrix p-value cutoff",),
        metavar="X",
        gt=0,
        le=1,
    )
    min_ecotype_states: int = option(
        3,
        "The fewest states in an ecotype.",
        yaml=("Minimum number of states in ecotypes",),
        metavar="N",
        ge=2,
    )
    ecotype_p: float = option(
        0.05, "Family-wise p-value an ecotype must reach; 1 keeps all.", metavar="X", gt=0, le=1
    )


class Discovery(Ecotypes, Analysis):
    name: str | None = option(
        None, "A name by which later commands find the model.", yaml=("Discovery dataset name",)
    )
    replace: bool = option(False, "Take the name even if another model has it.")
    filter_genes: GeneFilter = option(
        "cell type specific",
        "'cell type specific', 'no filter', or N for the genes of highest variance.",
        yaml=("Filter genes",),
        metavar="RULE",
    )
    restarts: int = option(
        50,
        "NMF restarts at each rank.",
        yaml=("Number of NMF restarts",),
        metavar="N",
        ge=2,
        le=10_000,
    )
    max_states: int = option(
        20,
        "The highest rank to try.",
        yaml=("Maximum number of states per cell type",),
        metavar="N",
        ge=2,
        le=MAX_RANK,
    )
    cophenetic: float = option(
        0.95,
        "The cophenetic coefficient below which a rank is unstable.",
        yaml=("Cophenetic coefficient cutoff",),
        metavar="X",
        ge=0,
        le=1,
    )
    rank_rule: RankRule = option(
        "bounded", "How to choose a rank: within what the data supports, or as in R ('last')."
    )
    ranks: Annotated[
        dict[str, Annotated[int, Field(ge=2, le=MAX_RANK)]], BeforeValidator(pairs)
    ] = option({}, "Fix the rank of some cell types.", metavar="TYPE=K,...")
    quality_filter: bool = option(True, "Drop states with few markers or mostly negative weights.")
    marker_ratio: float = option(
        1.5,
        "Keep a state, whatever its weights, if its best markers rise this many times more than "
        "its worst genes fall.",
        metavar="X",
        gt=0,
    )


class ScrnaDiscovery(Cells, Discovery):
    #: The R program's step numbers for the quality filter and the dropout filter.
    filter_steps: ClassVar = (7, 0)
    cophenetic: float = like(Discovery, "cophenetic", default=0.975)
    jaccard_p: float = like(Discovery, "jaccard_p", default=1.0)
    max_cells: int = option(
        2500, "Cells of each type drawn to find its states. All are labelled.", metavar="N", ge=50
    )


class PresortedDiscovery(Discovery):
    filter_steps: ClassVar = (5, 6)
    filter_genes: GeneFilter = like(Discovery, "filter_genes", default="no filter")
    dropout_filter: bool = option(False, "Drop states whose markers look like dropout.")


class GeneMap(Options):
    gene_map: Any = option(
        None, "A table of your gene names and those of the model or signature.", metavar="PATH"
    )


class Estimating(GeneMap):
    signature: Any = option(
        None,
        "What to estimate fractions with: a table of genes × cell types, a model, LM22, TR4, "
        "Carcinoma_Fractions or Lymphoma_Fractions.",
        metavar="PATH|NAME",
    )
    method: Literal["svr", "nnls"] = option(
        "svr", "The regression for fractions. 'nnls' is far quicker, and less accurate."
    )
    batch_correction: Literal["none", "B", "S"] | None = option(
        None,
        "Adjust the mixtures (B) or the signature (S). By default: B for spots, S for a single-cell"
        " model, by --expression-type for the two tiers, and otherwise none.",
    )
    expression_type: Literal["RNA-seq", "Affymetrix", "Other"] = option(
        "RNA-seq", "The platform of bulk samples.", yaml=("Expression type",)
    )
    cibersortx: Literal["docker", "singularity", "apptainer"] | None = option(
        None, "Run CIBERSORTx's own images, in place of the built-in methods."
    )
    cibersortx_username: str | None = option(
        None, "Your CIBERSORTx account.", yaml=("CIBERSORTx username",), metavar="EMAIL"
    )
    cibersortx_token: SecretStr | None = option(
        None,
        "Its token. $CIBERSORTX_TOKEN keeps it out of your shell's history.",
        yaml=("CIBERSORTx token",),
        metavar="TOKEN",
    )
    cibersortx_fractions_image: Path | None = option(
        None,
        "The Singularity image of CIBERSORTx Fractions.",
        yaml=("CIBERSORTx fractions Singularity path",),
        metavar="PATH",
    )


class FractionEstimate(Estimating, Streaming):
    annotation: ClassVar[None] = None  # type: ignore[misc]
    signature: Any = like(Estimating, "signature", flags=("--fractions",))
    output: Path | None = like(Input, "output", text="The table to write.")
    permutations: int = option(
        100, "Random mixtures behind each p-value.", metavar="N", ge=0, le=100_000
    )
    spots: bool = option(False, "The mixtures are spatial spots, and not bulk samples.")


class SignatureBuilding(Cells, Streaming):
    method: ClassVar = "svr"
    output: Path | None = like(Input, "output", text="The table to write.")
    mixtures: Any = option(
        None, "Bulk samples to whose platform the signature is adjusted (S-mode).", metavar="PATH"
    )


class Purifying(Estimating, Streaming):
    fractions: Any = option(
        None,
        "A table of samples × cell types, a CIBERSORTx output folder, Lymphoma_Fractions, or by "
        "default Carcinoma_Fractions.",
        yaml=("Cell type fractions",),
        metavar="PATH|NAME",
    )
    cibersortx_hires_image: Path | None = option(
        None,
        "The Singularity image of CIBERSORTx HiRes.",
        yaml=("CIBERSORTx hires Singularity path",),
        metavar="PATH",
    )


class BulkDiscovery(Purifying, PresortedDiscovery):
    filter_steps: ClassVar = (6, 7)


class PurifyingAlone(Purifying):
    annotation: ClassVar[None] = None  # type: ignore[misc]


class Recovery(GeneMap, Analysis):
    model: Any = option(
        "Carcinoma",
        "A discovery's output folder, a saved model, an R model folder, or a model's name.",
        "-d",
        "--discovery",
        yaml=("Discovery dataset name",),
    )
    name: str | None = option(
        None,
        "The results' folder within the output. By default, the matrix's name.",
        yaml=("Recovery dataset name",),
    )
    z_score: bool = option(
        False, "Test each state against shuffled genes.", "-z", metavar="TRUE|FALSE"
    )
    z_columns: int = option(
        2500, "The most columns of a cell type in that test.", metavar="N", ge=600
    )
    loss: Literal["kl", "frobenius"] = option(
        "kl", "'frobenius' is one unweighted NNLS, which gives other labels than R's."
    )
    candidates: bool = option(False, "Also recover the model's candidate ecotypes.")
    min_columns: int = option(
        10, "The fewest columns in which to recover a cell type.", metavar="N", ge=2
    )
    min_genes: float = option(
        0.25, "The least share of a cell type's genes.", metavar="X", ge=0, le=1
    )


class CellTypeMap(Options):
    cell_type_map: Any = option(
        None,
        "Your cell types and the model's, as a table or as pairs.",
        metavar="PATH|YOURS=MODELS,...",
    )


class ProfileRecovery(CellTypeMap, Recovery):
    # In the R program's recovery of samples and cells, -c names columns.
    config: Path | None = like(Analysis, "config", flags=())
    columns: Columns = like(Analysis, "columns", flags=("-c",))
    subsample: int = option(
        0, "Recover only so many columns of each cell type; under 50, all.", "-s", metavar="N"
    )


class BulkRecovery(Estimating, ProfileRecovery):
    fractions: Any = option(
        None,
        "Also give fractions, and fraction × state: 'model' estimates those of the model's cell "
        "types. Or a table, Carcinoma_Fractions or Lymphoma_Fractions.",
        metavar="PATH|NAME",
    )


class ScrnaRecovery(Cells, ProfileRecovery):
    pass


class VisiumRecovery(Estimating, CellTypeMap, Recovery):
    expression_type: ClassVar[str] = "Other"  # type: ignore[misc, assignment]
    repeatable: ClassVar = ("matrix", "fractions")
    columns: ClassVar[list[str]] = []  # type: ignore[misc]  # A map has no colour bars.
    matrix: Any = like(
        Input,
        "matrix",
        text="A Space Ranger folder or AnnData. Repeat it for several slides.",
        yaml=("Input Visium directory",),
    )
    fractions: Any = option(
        None,
        "Each spot's cell type fractions: one table, or one for each slide. By default, estimated.",
        yaml=("Recovery cell type fractions",),
        metavar="PATH",
    )
    background: str = option(
        "Epithelial.cells",
        "The cell type reported as Malignant.",
        yaml=("Background cell type",),
        metavar="TYPE",
    )
    sample: str | None = like(
        Cells, "sample", text="The AnnData column of slides, if not found by name."
    )


class EcotypeDiscovery(Ecotypes, Cells, Quiet):
    annotation: Any = like(
        Input, "annotation", text="A table or AnnData with each cell's type, state and sample."
    )
    state: str | None = option(
        None, "The column of states, if not found by name.", metavar="COLUMN"
    )
    output: Path | None = like(Input, "output")
    jaccard_p: float = like(Ecotypes, "jaccard_p", default=1.0)
    columns: Columns = like(Analysis, "columns")
    figures: bool = like(Drawing, "figures")
    seed: int = like(Computing, "seed")


class Check(CellTypeMap, Cells, Reading, Quiet):
    matrix: Any = like(Input, "matrix")
    annotation: Any = like(Input, "annotation")
    values: Values | None = like(Analysis, "values")
    model: Any = like(
        Recovery, "model", default=None, text="Also check a recovery with this model."
    )
    gene_map: Any = like(Recovery, "gene_map")
    min_columns: int = like(Recovery, "min_columns")
    min_genes: float = like(Recovery, "min_genes")


class Fetch(Quiet):
    name: str = option("", "Carcinoma or Lymphoma.")


class Import(Quiet):
    model: Any = option(None, "An R model folder, a discovery's output folder or a saved model.")
    name: str | None = option(None, "Its name. By default, the one that it has.")
    replace: bool = like(Discovery, "replace")


class SignatureImport(Quiet):
    folder: Path = option(Path(), "A copy of the authors' utils/signature_matrices.")


class Export(Quiet):
    model: Any = like(Recovery, "model", default=None, flags=())
    output: Path | None = like(
        Input, "output", text="The folder to hold it, such as R's EcoTyper folder."
    )


class Demo(Drawing, Computing):
    output: Path | None = like(Input, "output")


class Analysing(Drawing, Quiet):
    repeatable: ClassVar[tuple[str, ...]] = ("runs", "annotation", "gene_sets")
    runs: Any = option(None, "The output folder of a discovery or a recovery.")
    output: Path | None = like(
        Input, "output", text="Where to write. What is in RUN/analyses joins the run's report."
    )
    seed: int = like(Computing, "seed")


class BySample(Analysing):
    annotation: Any = like(
        Input,
        "annotation",
        text="A table with a row for each sample: one, or one for each run. By default, the run's.",
    )
    where: Annotated[dict[str, str], BeforeValidator(pairs)] = option(
        {}, "Only the samples with these values; | separates choices.", metavar="COLUMN=VALUE,..."
    )


class SurvivalAnalysis(BySample):
    time: Columns = option(
        [],
        "The column of times, if not found by name. Of several, the first with a value counts.",
        metavar="COLUMNS",
    )
    event: str | None = option(
        None, "The column of events, if not found by name.", metavar="COLUMN"
    )
    event_value: str | None = option(
        None, "The value that is an event, unless it is 1, TRUE, dead or deceased.", metavar="TEXT"
    )
    covariates: Columns = option([], "Columns that the Cox models adjust for.", metavar="COLUMNS")
    strata: Columns = option(
        [], "Columns whose groups have their own baseline hazard.", metavar="COLUMNS"
    )


class Associating(BySample):
    columns: Columns = option([], "The columns to test. By default, all.", "-c")


class GeneSets(Options):
    gene_sets: Any = option(
        None, "A GMT file. Repeat it for several.", "-g", "--gmt", metavar="PATH"
    )
    min_size: int = option(5, "The fewest tested genes in a set.", metavar="N", ge=1)
    max_size: int = option(900, "The most tested genes in a set.", metavar="N", ge=1)
    permutations: int = option(
        10_000, "Random sets behind each GSEA p-value.", metavar="N", ge=100, le=100_000
    )


class Enriching(GeneSets, Analysing, Computing):
    pass


class SpatialAnalysis(Analysing, Computing):
    permutations: int = option(
        999, "Shuffles and shifts behind each p-value.", metavar="N", ge=19, le=100_000
    )


class Matching(CellTypeMap, Analysing):
    model: Any = like(Recovery, "model", text="The other model, by its folder or name.")


class Reduction(Drawing, Streaming):
    chunk_size: ClassVar[None] = None  # type: ignore[misc]
    genes: int = option(2000, "The most variable genes to use.", metavar="N", ge=3, le=10_000)
    components: int = option(10, "Their principal components to use.", metavar="N", ge=2, le=200)


class Clustering(Reduction):
    method: Literal["graph", "sc3", "pcareduce", "sincera", "snn-cliq", "tsne-kmeans"] = option(
        "graph", "'graph' is Seurat's method, and alone uses --genes and --components."
    )
    k: int | None = option(
        None, "The number of clusters. By default, estimated.", "-k", ge=2, le=MAX_CLUSTERS
    )
    resolution: float = option(
        0.8, "For 'graph': a higher one gives more clusters.", metavar="X", gt=0
    )
    neighbours: int | None = option(
        None,
        "Of each cell. By default, 20 for 'graph' and 3 for 'snn-cliq'.",
        metavar="N",
        ge=2,
        le=200,
    )
    merge: Literal["best", "sampled"] = option("best", "The pair that 'pcareduce' merges.")
    max_cells: int = option(
        5000,
        "Cells drawn to find markers and, except by 'graph', to cluster. All are labelled.",
        metavar="N",
        ge=50,
        le=20_000,
    )
    sample: str | None = like(Cells, "sample")


class Embedding(Reduction):
    annotation: ClassVar[None] = None  # type: ignore[misc]
    method: Literal["tsne", "umap"] = option("tsne", "The embedding.")
    perplexity: Annotated[list[Annotated[float, Field(ge=2)]], BeforeValidator(split)] = option(
        [], "Those of t-SNE to try. By default, 22 from 20 to 800.", metavar="X,..."
    )
    neighbours: Annotated[list[Annotated[int, Field(ge=2)]], BeforeValidator(split)] = option(
        [], "Those of UMAP to try. By default, 5,20,30,40,50.", metavar="N,..."
    )
    min_dist: Annotated[list[Annotated[float, Field(ge=0, le=1)]], BeforeValidator(split)] = option(
        [], "Those of UMAP to try. By default, 0.1,0.4.", metavar="X,..."
    )
    space: Any = option(
        None,
        "Coordinates to embed in place of the principal components: a table, or a key of obsm.",
        metavar="PATH|KEY",
    )
    embedding: Any = option(
        None, "An embedding of yours to score: a table, or a key of obsm.", metavar="PATH|KEY"
    )
    states: Any = option(None, "A run whose cell states to draw on the embedding.", metavar="RUN")


class Variability(Drawing, Streaming):
    values: ClassVar[None] = None  # type: ignore[misc]
    matrix: Any = like(
        Input, "matrix", text="Raw counts: h5ad, AnnData Zarr, 10x, or a table with genes in rows."
    )
    groups: str | None = option(None, "The column of groups to fit and compare.", metavar="COLUMN")
    states: Any = option(None, "A run whose cell states are the groups.", metavar="RUN")
    where: Annotated[dict[str, str], BeforeValidator(pairs)] = like(
        BySample, "where", text="Only the cells with these values; | separates choices."
    )
    reference: str | None = option(
        None, "Compare each group with this one, and not with every other.", metavar="GROUP"
    )
    batch: str | None = option(None, "The column of batches.", metavar="COLUMN")
    spikes: Any = option(
        None, "A table of spike-ins, and the molecules of each in a cell.", metavar="PATH"
    )
    regression: bool = option(True, "Fit the trend of over-dispersion in the mean.")
    empirical_bayes: bool = option(True, "Centre each gene's prior on its own mean.")
    min_cells: int = option(5, "The fewest cells that a gene is seen in.", metavar="N", ge=0)
    max_cells: int = option(5000, "Cells drawn from each group.", metavar="N", ge=20)
    chains: int = option(2, "Chains for each group.", metavar="N", ge=1, le=32)
    sweeps: int = option(2500, "Sweeps in a chain, with the burn-in.", metavar="N", ge=100)
    burn_in: int = option(500, "Sweeps that tune the sampler, and are dropped.", metavar="N", ge=50)
    thin: int = option(4, "Sweeps for each draw that is kept.", metavar="N", ge=1)
    keep_unmixed: bool = option(
        False, "Also test genes with an ESS up to 100 or an R-hat from 1.1."
    )
    keep_outliers: bool = option(False, "Also call differences that rest on one cell.")
    variable_efdr: float = option(
        0.1, "The target EFDR of highly and lowly variable genes.", metavar="X", gt=0, lt=1
    )
    percentile: float | None = option(
        None,
        "Call those beyond this quantile of the genes' ε, and not beyond ±log 2.",
        metavar="X",
        gt=0.5,
        lt=1,
    )
    variance_share: float = option(
        0.6,
        "Without regression, the biological share of a highly variable gene's variance.",
        metavar="X",
        ge=0.5,
        lt=1,
    )
    efdr: float = option(
        0.05, "The target EFDR of differences between groups.", metavar="X", gt=0, lt=1
    )
    min_counts: float = option(
        30,
        "The fewest expected counts in either group for a test of a gene's mean.",
        metavar="N",
        ge=0,
    )
    fold_change: float = option(
        1.5, "The least difference of interest; 1 is any.", metavar="X", ge=1
    )


class Metagenes(GeneSets, CellTypeMap, GeneMap, Drawing, Streaming):
    repeatable: ClassVar = ("matrix", "annotation", "models", "gene_sets")
    matrix: Any = like(Input, "matrix", text="One dataset's expression. Repeat it for each.")
    annotation: Any = like(
        Input,
        "annotation",
        text="What to test the components against: one table, or one for each matrix.",
    )
    models: Any = option(
        None, "A model, in place of a matrix. Repeat it for each.", "-d", metavar="MODEL"
    )
    components: int | None = option(
        None,
        "Of each dataset. By default, a third of its samples, up to 50.",
        metavar="K",
        ge=2,
        le=100,
    )
    runs: int = option(100, "FastICA runs on each dataset.", metavar="N", ge=2, le=200)
    values: Annotated[list[Values], BeforeValidator(split)] = option(  # type: ignore[assignment]
        [],
        "The matrices' scale: one, or one for each. By default, read from their values.",
        metavar="counts|linear|log,...",
    )
    bootstrap: bool = option(False, "Resample the samples before each run.")
    sweep: bool = option(False, "Also find the stability at 2, 12, 22... components.")
    genes: int = option(20_000, "The genes of highest variance to use.", metavar="N", ge=50)
    max_columns: int = option(5000, "Samples or cells drawn from each dataset.", metavar="N", ge=6)
    min_members: int | None = option(
        None,
        "The fewest components in a community. By default 3, or 2 for two datasets.",
        metavar="N",
        ge=2,
    )
    columns: Columns = like(Associating, "columns")
    datasets: Any = option(
        None, "A table that describes the datasets, whose kinds are then counted.", metavar="PATH"
    )
    min_size: int = like(GeneSets, "min_size", default=10)
