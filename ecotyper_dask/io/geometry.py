"""Where a slide's spots lie, and the image of its tissue."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ecotyper_dask.errors import reading


@dataclass(frozen=True, eq=False)
class Geometry:
    #: By ID: `X` and `Y` (the array row and column), and `Across` and `Down` in the image.
    spots: pd.DataFrame
    image: NDArray[Any] | Path | None = None
    image_scale: float = 1  #: from `Across` and `Down` to the image's pixels
    square: bool = False  #: Visium HD's bins, which tile the slide

    def pitch(self) -> float:
        """The distance between adjacent spots."""
        from scipy.spatial import KDTree

        centres = self.spots[["Across", "Down"]].dropna().to_numpy()
        gaps = KDTree(centres).query(centres[:: len(centres) // 5000 + 1], [2])[0]
        gaps = gaps[(gaps > 0) & np.isfinite(gaps)]
        return float(np.percentile(gaps, 10)) if len(gaps) else 1.0

    def grey(self) -> NDArray[np.uint8] | None:
        """The image in grey, with its brightest pixel white."""
        from PIL import Image

        if (pixels := self.image) is None:
            return None
        if isinstance(pixels, Path):
            with reading(pixels, "an image"), Image.open(pixels) as picture:
                pixels = np.asarray(picture.convert("L"))
        grey = pixels[..., :3].mean(axis=2) if pixels.ndim == 3 else pixels
        return np.asarray(np.round(255.0 * grey / max(grey.max(), 1e-9)), np.uint8)
