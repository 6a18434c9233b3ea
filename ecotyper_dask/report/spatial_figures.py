"""Maps of states and ecotypes on a slide, in the spots' true geometry."""

from collections.abc import Mapping
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize, to_rgb
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ecotyper_dask.io.geometry import Geometry
from ecotyper_dask.report.heatmap import axes, image
from ecotyper_dask.report.style import (
    FONT,
    blank,
    ecotype_colours,
    figure,
    notice,
    short,
    state_colours,
)
from ecotyper_dask.results import SlideRecovery, SpatialRecovery
from ecotyper_dask.results.spatial import SPOT_COLUMNS, one_result

_PIXELS = 560
_PANEL = 2.0
_EMPTY = 0.93


def _tissue(geometry: Geometry, places: NDArray[np.float64]) -> NDArray[np.float32]:
    """The tissue image at each place, in pale grey so that the spots' colours carry the data."""
    if (grey := geometry.grey()) is None:
        return np.ones(places.shape[:2], np.float32)
    across, down = np.moveaxis((places * geometry.image_scale).astype(int), 2, 0)
    shade = grey[down.clip(0, grey.shape[0] - 1), across.clip(0, grey.shape[1] - 1)] / 255
    return np.asarray(0.45 + 0.55 * shade, np.float32)


@dataclass(frozen=True)
class Canvas:
    """Which spot covers each pixel. A map then costs the same for any number of spots."""

    spot: NDArray[np.intp]  #: one past the last spot where there is none
    tissue: NDArray[np.float32]
    has_image: bool

    @classmethod
    def of(cls, geometry: Geometry, ids: pd.Index) -> "Canvas":
        centres = geometry.spots.loc[ids, ["Across", "Down"]].to_numpy()
        tree, pitch = KDTree(centres), geometry.pitch()
        low, high = centres.min(axis=0) - 2 * pitch, centres.max(axis=0) + 2 * pitch
        step = (high - low).max() / _PIXELS
        places = np.stack(
            np.meshgrid(*(np.arange(a, b, step) for a, b in zip(low, high, strict=True))), axis=2
        )
        # Spots are discs that just touch, and HD's bins are squares that tile.
        reach = 0.75 * pitch if geometry.square else 0.52 * pitch
        _, spot = tree.query(places, distance_upper_bound=max(reach, 0.75 * step))
        return cls(spot, _tissue(geometry, places), geometry.image is not None)

    def paint(
        self, values: NDArray[np.float64], colour: str, shade: NDArray[np.float64]
    ) -> NDArray[np.uint8]:
        under = (
            self.tissue
            if self.has_image
            else np.append(_EMPTY - 0.17 * shade, 1).astype(np.float32)[self.spot]
        )
        cover = np.append(values, 0).astype(np.float32)[self.spot][..., None]
        return np.asarray(
            255 * (under[..., None] * (1 - cover) + np.array(to_rgb(colour), np.float32) * cover),
            np.uint8,
        )


#: A slide's maps are drawn one after another, and share their canvas.
_CANVASES: WeakKeyDictionary[SlideRecovery, Canvas] = WeakKeyDictionary()


def _maps(
    result: SlideRecovery, title: str, values: pd.DataFrame, colours: Mapping[str, str]
) -> Figure:
    canvas = _CANVASES.get(result) or _CANVASES.setdefault(
        result, Canvas.of(result.geometry, values.index)
    )
    shade = result.ecotype_abundances["Malignant"].fillna(0).to_numpy()
    across = (
        values.shape[1] if values.shape[1] <= 5 else -(-values.shape[1] // -(-values.shape[1] // 5))
    )
    down = -(-values.shape[1] // across)
    height, width = _PANEL * np.array(canvas.spot.shape) / max(canvas.spot.shape)
    made = blank(max(across * (width + 0.1) + 0.1, 4), down * (height + 0.25) + 0.75)
    for i, (name, own) in enumerate(values.items()):
        row, column = divmod(i, across)
        ax = axes(
            made,
            0.1 + column * (width + 0.1),
            0.55 + (down - 1 - row) * (height + 0.25),
            width,
            height,
        )
        image(ax, canvas.paint(own.to_numpy(), colours[str(name)], shade))
        ax.set_title(str(name), pad=3, y=1)
    made.suptitle(
        f"{short(title)} in {short(result.name)}",
        x=0.01,
        ha="left",
        size=FONT + 2,
        y=1 - 0.05 / made.get_figheight(),
    )
    ramp = LinearSegmentedColormap.from_list("ramp", ["white", next(iter(colours.values()))])
    bar = made.colorbar(
        ScalarMappable(Normalize(0, 1), ramp),
        axes(made, 0.15, 0.33, 1.1, 0.09),
        orientation="horizontal",
    )
    background = short(result.provenance["settings"]["background"])
    grey = (
        "tissue image"
        if canvas.has_image
        else f"fraction of {background}"
        if shade.any()
        else "spots"
    )
    bar.ax.text(
        1.1,
        0.4,
        f"Relative abundance, in each panel's colour\nGrey: {grey}",
        transform=bar.ax.transAxes,
        va="center",
    )
    return made


@figure
def plot_spatial_states(recovery: SlideRecovery | SpatialRecovery, cell_type: str) -> Figure:
    """Each state of one cell type on the slide."""
    result = one_result(recovery)
    states = result.of_type(cell_type).model.states.index
    values = result.state_abundances[f"{cell_type}_" + states].set_axis(states, axis=1)
    return _maps(result, cell_type, values, state_colours(states))


@figure
def plot_spatial_ecotypes(recovery: SlideRecovery | SpatialRecovery) -> Figure:
    """Each ecotype on the slide."""
    result = one_result(recovery)
    values = result.ecotype_abundances.drop(columns=SPOT_COLUMNS)
    if values.columns.empty:
        return notice("Ecotypes", result.ecotypes.note)
    return _maps(result, "Ecotypes", values, ecotype_colours(values.columns))
