"""Which figures a result has, and where they go."""

from pathlib import Path

from ecotyper_dask.io.output import folder_names
from ecotyper_dask.report.ecotype_figures import plot_ecotypes, plot_jaccard, plot_silhouettes
from ecotyper_dask.report.state_figures import plot_ranks, plot_states
from ecotyper_dask.report.style import save
from ecotyper_dask.results import Discovery, LabelledEcotypes, Result, SlideRecovery


def _write_maps(result: SlideRecovery, folder: Path) -> None:
    from ecotyper_dask.report import spatial_figures as maps

    canvas = maps.Canvas.of(result.geometry, result.state_abundances.index)
    for name, own in folder_names(result.states).items():
        save(maps.plot_spatial_states(result, name, canvas), folder / f"{own}_spatial_heatmaps")
    save(maps.plot_spatial_ecotypes(result, canvas), folder / "Ecotype_spatial_heatmaps")


def write_figures(result: Result, folder: Path) -> None:
    if isinstance(result, SlideRecovery):
        return _write_maps(result, folder)
    for name, own in folder_names(result.states).items():
        save(plot_states(result, name), folder / own / "state_assignment_heatmap")
    save(plot_ecotypes(result), folder / "Ecotypes" / "heatmap_assigned_samples_viridis")
    if isinstance(result, Discovery):
        save(plot_ranks(result), folder / "rank_plot")
    if isinstance(result, Discovery | LabelledEcotypes):
        save(plot_jaccard(result), folder / "Ecotypes" / "jaccard_matrix")
        save(plot_silhouettes(result), folder / "Ecotypes" / "nclusters_jaccard")
