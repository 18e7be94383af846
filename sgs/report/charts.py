"""Draw the report's ROC curves and histograms, as inline SVG that follows the page's theme."""

import io
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sgs.evaluation.metrics.curves import RocRanking, ScoreArray
from sgs.evaluation.metrics.row_metrics import RowMetrics
from sgs.fusion.outputs import BoolArray
from sgs.report.chart_style import ROUND_STEPS, STYLE

BIN_COUNT = 40
MAX_MAGNITUDE = 1e300  # An axis's length and its ticks must not overflow.
CURVE_RESOLUTION = 0.2  # In percent.
# Matplotlib needs real colours. In the SVG, each is replaced by one of the page's CSS variables.
THEME_COLOURS = {"text": "#000001", "muted": "#000002", "border": "#000003", "mark": "#000004"}
SVG_STYLE: Any = {
    **STYLE,
    **dict.fromkeys(
        ["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"],
        THEME_COLOURS["text"],
    ),
    "grid.color": THEME_COLOURS["border"],
    "font.size": 9,
    "axes.titlesize": 10,
    "svg.fonttype": "none",
    "svg.hashsalt": "sgs",  # The same run gives the same file.
}


def draw_roc_curves(title: str, systems: Mapping[str, RowMetrics]) -> Markup:
    """Draw each system's ROC curve and operating point. The rows must include both classes."""
    with _create_axes(title, "False alarms (%)", "Fakes caught (%)", height=3.9) as axes:
        axes.plot([0, 100], [0, 100], "--", color=THEME_COLOURS["muted"], linewidth=0.8)
        for system, row_metrics in systems.items():
            vertices = RocRanking(row_metrics.scores, row_metrics.fake).vertices
            rates = (100 * vertices / vertices[:, -1:] / CURVE_RESOLUTION).round()
            style: dict[str, Any] = {"color": THEME_COLOURS["mark"], "clip_on": False}
            width = 2.6 if system == "hammer" else 1.4  # The fused curve can coincide with it.
            axes.plot(*rates * CURVE_RESOLUTION, gid=f"class:curve {system}", lw=width, **style)
            point = [
                100 * row_metrics.flags[rows].mean()
                for rows in (~row_metrics.fake, row_metrics.fake)
            ]
            axes.plot(*point, "o", gid=f"class:{system}", **style)
        axes.set(xlim=(0, 100), ylim=(0, 100))
        return _render_svg(axes)


def draw_histogram(
    title: str,
    scores: ScoreArray,
    classes: Mapping[str, BoolArray],
    x_label: str,
    threshold: float,
    span: tuple[float, float] | None = None,
) -> Markup:
    """Draw each class's scores as shares of its rows. `classes` is keyed by CSS class.

    Without a `span`, the top and bottom 0.5% of the scores go into the outermost bins. At least
    one score must be finite.
    """
    is_scored = np.isfinite(scores)
    values = scores.astype(np.float64).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    thresholds = [min(max(threshold, -MAX_MAGNITUDE), MAX_MAGNITUDE)] * math.isfinite(threshold)
    extremes = span or [*np.quantile(values[is_scored], [0.005, 0.995]).tolist(), *thresholds]
    low, high = min(extremes), max(extremes)
    if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-9):  # Too close to bin or to label.
        high = low + max(1, abs(low))
    ticks = MaxNLocator(5, steps=ROUND_STEPS).tick_values(low, high)
    edges = np.linspace(ticks[0], ticks[-1], BIN_COUNT + 1)
    with _create_axes(title, x_label, "Share of the class (%)", height=2.8) as axes:
        for css_class, rows in classes.items():
            counts, _ = np.histogram(values[rows & is_scored].clip(edges[0], edges[-1]), edges)
            colour = THEME_COLOURS["mark"]
            style: dict[str, Any] = {"edgecolor": colour, "facecolor": (colour, 0.08), "lw": 1.2}
            shares = 100 * counts / rows.sum()
            axes.stairs(shares, edges, fill=True, gid=f"class:{css_class}", **style)
        for x in thresholds:
            axes.axvline(x, linestyle="--", color=THEME_COLOURS["muted"], gid="class:threshold")
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.set_xlim(edges[0], edges[-1])
        return _render_svg(axes)


@contextmanager
def _create_axes(title: str, x_label: str, y_label: str, height: float) -> Iterator[Axes]:
    """Yield the axes of a new figure, 4.2 inches by `height`, with SVG_STYLE applied."""
    with mpl.rc_context(SVG_STYLE):
        figure = Figure(figsize=(4.2, height))
        axes = figure.add_axes((0.15, 0.5 / height, 0.8, 1 - 0.8 / height))
        axes.set(title=title, xlabel=x_label, ylabel=y_label)
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=ROUND_STEPS))
        axes.grid(axis="y", linewidth=0.5)
        yield axes


def _render_svg(axes: Axes) -> Markup:
    """Return the figure as an `svg` element, in which a `gid` of `class:NAME` is a CSS class."""
    file, metadata = io.StringIO(), dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(file, format="svg", transparent=True, metadata=metadata)
    # A page has several charts, so ids would repeat, and a style element would apply to all of it.
    svg = file.getvalue().replace('<g id="class:', '<g class="')
    svg = re.sub(r'(?s)^.*?(?=<svg)|<style.*?</style>|(?<=<g) id=".*?"', "", svg)
    for name, colour in THEME_COLOURS.items():
        svg = svg.replace(f": {colour}", f": var(--{name})")
    return Markup(svg)
