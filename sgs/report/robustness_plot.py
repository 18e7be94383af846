"""Draw each metric against the strength of each kind of perturbation."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sgs.base.text import escape_controls
from sgs.config.perturbation import PERTURBATION_SPECS
from sgs.evaluation.ablation.robustness import RobustnessStudy
from sgs.evaluation.metrics.paired import Comparison
from sgs.evaluation.metrics.specs import HEADINGS, SUMMARY_HEADINGS, select_shown_metrics
from sgs.report.chart_style import STYLE
from sgs.report.figure_files import save_figure
from sgs.report.overlay import COLOURS

MARKERS = {"hammer": "s", "scene": "^", "fused": "o"}  # They identify the systems in greyscale.


def write_curves(stem: Path, study: RobustnessStudy) -> None:
    """Write `stem` with .png and .pdf appended."""
    with mpl.rc_context(STYLE):
        figure = draw_curves(study)
        for suffix in (".png", ".pdf"):
            save_figure(figure, Path(f"{stem}{suffix}"))


def draw_curves(study: RobustnessStudy) -> Figure:
    """Return a figure with one row a metric, and one column a kind of perturbation."""
    keys = select_shown_metrics(SUMMARY_HEADINGS, [r[0].metrics for r in study.results.values()])
    strengths: dict[str, dict[int, str]] = {}  # By kind, then by index in a system's results.
    for index, perturbation in enumerate(study.perturbations, 1):
        strengths.setdefault(perturbation.kind, {0: "none"})[index] = f"{perturbation.strength:g}"
    size = max(0.6 + 1.7 * len(strengths), 4), 0.8 + 1.2 * len(keys)
    figure = Figure(size, layout="constrained")
    grid = figure.subplots(len(keys), len(strengths), sharex="col", sharey="row", squeeze=False)
    for column, (kind, labels) in zip(grid.T, strengths.items(), strict=True):
        for axes, key in zip(column, keys, strict=True):
            for system, results in study.results.items():
                points = [results[index] for index in labels]
                _draw_curve(axes, points, key, system, escape_controls(study.titles[system]))
        column[0].set_title(kind)
        column[-1].set_xticks(range(len(labels)), list(labels.values()))
        column[-1].set_xlabel(PERTURBATION_SPECS[kind].parameter)
    for axes, key in zip(grid[:, 0], keys, strict=True):
        axes.set_ylabel(f"{HEADINGS[key]} (%)")
        axes.set_ylim(bottom=max(axes.get_ylim()[0], 0))
    figure.legend(handles=grid[0, 0].lines, loc="outside upper center", ncols=len(study.results))
    return figure


def _draw_curve(
    axes: Axes, points: Sequence[Comparison], key: str, system: str, title: str
) -> None:
    """Draw the metric `key`. The band is the paired interval, added to the first point's value."""
    values = np.array([point.metrics[key] for point in points], float)
    intervals = np.array([point.intervals[key] or (np.nan, np.nan) for point in points])
    low, high = (values[0] + intervals).clip(0, 100).T
    colour = COLOURS[system]
    axes.plot(
        values, marker=MARKERS[system], markersize=3, color=colour, label=title, clip_on=False
    )
    axes.fill_between(range(len(points)), low, high, color=colour, alpha=0.15, linewidth=0)
