"""The options of fractions, signatures and purification."""

from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import SecretStr

from ecotyper_dask.options import like, option
from ecotyper_dask.settings.common import (
    Cells,
    GeneMap,
    Input,
    Streaming,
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


class PurifyingAlone(Purifying):
    annotation: ClassVar[None] = None  # type: ignore[misc]
