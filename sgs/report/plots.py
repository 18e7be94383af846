"""Draw a sweep's curves and heat maps, as PNG and PDF."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, islice
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sgs.base.files import write_atomically
from sgs.base.text import escape_controls
from sgs.evaluation.ablation.choice import Ranking, get_metric_column
from sgs.evaluation.ablation.grid import WEIGHT
from sgs.evaluation.ablation.study import Study
from sgs.evaluation.metrics.specs import ORIGINAL_METRICS, SUMMARY_HEADINGS
from sgs.fusion.outputs import Float64Array
from sgs.report.chart_style import ROUND_STEPS, STYLE
from sgs.report.overlay import COLOURS

MAX_HEAT_MAPS = 15
MAX_LABELS = 8  # On one axis. Above this, a colour bar replaces the values in the cells.
# Not from COLOURS, whose entries identify the systems.
METRIC_COLOURS = ("#332288", "#44aa99", "#999933", "#882255")


def write_plots(directory: Path, study: Study) -> list[Path]:
    """Replace the directory's plots, and return the PNG files."""
    for kind in ("curve", "heatmap"):
        for stale in directory.glob(f"{kind}_*.p[nd][gf]"):
            stale.unlink()
    written: list[Path] = []
    with mpl.rc_context(STYLE):
        for name, figure in _draw_figures(study):
            path = directory / (re.sub(r"[^\w-]", "_", name)[:100] + ".png")
            if path in written:
                path = path.with_stem(f"{path.stem}_{len(written)}")
            for suffix in (".png", ".pdf"):
                with write_atomically(path.with_suffix(suffix)) as partial:
                    figure.savefig(partial)
            written.append(path)
    return written


def _draw_figures(study: Study) -> Iterator[tuple[str, Figure]]:
    """Yield named figures of the reported rows, each through the best point of the grid."""
    grid, start = study.grid, len(study.grid.names)
    keys = list(grid.axes)
    best = dict(
        zip(keys, np.unravel_index(study.ranking.find_best(start) - start, grid.shape), strict=True)
    )
    settings = start + np.arange(len(grid.settings) - start).reshape(grid.shape)
    series = {key: get_metric_column(study.tested, key) for key in SUMMARY_HEADINGS}
    series["objective"] = Ranking.build(study.tested, study.config).objective

    def select_settings(*free: str) -> Any:
        return settings[tuple(slice(None) if key in free else best[key] for key in keys)]

    best_label = f"Grid's best on the {'tuning' if study.tuned else 'plotted'} rows"
    swept = [key for key in keys if len(grid.axes[key]) > 1]
    for key in swept:
        yield (
            f"curve_{_strip_weight_prefix(key)}",
            _draw_curve(study, series, key, select_settings(key), int(best[key]), best_label),
        )
    weights = [key for key in swept if key.startswith(WEIGHT)]
    for pair in islice(combinations(weights if len(weights) > 1 else swept, 2), MAX_HEAT_MAPS):
        axes = {key: grid.axes[key] for key in pair}
        maps = {
            name: series[name][select_settings(*pair)] for name in ("objective", "false_alarm_rate")
        }
        name = "heatmap_" + "-".join(map(_strip_weight_prefix, pair))
        yield name, _draw_heat_map(axes, maps, [int(best[key]) for key in pair], best_label)


def _draw_curve(
    study: Study,
    series: Mapping[str, Float64Array],
    key: str,
    settings: Any,
    best: int,
    best_label: str,
) -> Figure:
    values = study.grid.axes[key]
    numeric = all(isinstance(value, int | float) for value in values)
    x = np.array(values, dtype=float) if numeric else np.arange(len(values))
    order = np.argsort(x)
    figure = Figure(figsize=(7, 2.3))
    figure.subplots_adjust(left=0.06, right=0.99, bottom=0.19, top=0.78, wspace=0.27)
    changes = [name for name in SUMMARY_HEADINGS if name in ORIGINAL_METRICS]
    panels = {
        f"Change from {study.grid.names[0]} (points)": {
            name: series[name] - series[name][0] for name in changes
        },
        **{f"{h} (%)": {n: series[n]} for n, h in SUMMARY_HEADINGS.items() if n not in changes},
    }
    colours = iter(METRIC_COLOURS)
    for axes, (title, lines) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        for (name, y), marker in zip(lines.items(), "os^D", strict=False):
            colour = next(colours, COLOURS["fused"])
            if np.isnan(y).all():
                continue
            style = {"marker": marker, "markersize": 3, "linestyle": "-" if numeric else ":"}
            label = SUMMARY_HEADINGS[name] if name in changes else None
            axes.plot(x[order], y[settings][order], color=colour, label=label, **style)
            baseline = axes.axhline(y[0], color="0.45", linewidth=0.7, linestyle="--", zorder=1)
        if not axes.lines:
            axes.text(0.5, 0.5, "No such rows", ha="center", transform=axes.transAxes)
        band = axes.axvline(x[best], color="0.9", linewidth=7, zorder=0)
        axes.set(title=title, xlabel=_format_title(key), xmargin=0.08)
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=ROUND_STEPS))
        if not numeric:
            axes.set_xticks(x, map(_format_label, values))
        else:
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=ROUND_STEPS))
    baseline.set_label(study.grid.names[0])
    band.set_label(best_label)
    figure.legend(loc="upper center", ncols=6, borderaxespad=0.1, columnspacing=1.1)
    return figure


def _draw_heat_map(
    axes: Mapping[str, Sequence[Any]],
    maps: Mapping[str, Float64Array],
    best: Sequence[int],
    best_label: str,
) -> Figure:
    (row_key, rows), (column_key, columns) = axes.items()
    figure = Figure(figsize=(7, 2.8))
    figure.subplots_adjust(left=0.09, right=0.96, bottom=0.16, top=0.83, wspace=0.3)
    titles, palettes = ("Objective (%)", "False alarms (%)"), ("Blues", "Oranges")
    for panel, values, title, palette in zip(
        figure.subplots(1, 2), maps.values(), titles, palettes, strict=True
    ):
        edges = [np.arange(size + 1) - 0.5 for size in reversed(values.shape)]
        mesh = panel.pcolormesh(*edges, values, cmap=_truncate_colormap(palette))
        if max(values.shape) <= MAX_LABELS:
            _annotate_cells(panel, values)
        else:
            figure.colorbar(mesh, ax=panel)
        outline = np.array([[-1, 1, 1, -1, -1], [-1, -1, 1, 1, -1]]) / 2
        (line,) = panel.plot(best[1] + outline[0], best[0] + outline[1], "k", clip_on=False)
        for axis, ticks in ((panel.xaxis, columns), (panel.yaxis, rows)):
            step = -(-len(ticks) // MAX_LABELS)
            axis.set_ticks(range(0, len(ticks), step), map(_format_label, ticks[::step]))
        panel.set(
            title=title,
            xlabel=_format_title(column_key),
            ylabel=_format_title(row_key),
            frame_on=False,
        )
        panel.tick_params(length=0)
    figure.legend([line], [best_label], loc="upper center", borderaxespad=0.1)
    return figure


def _truncate_colormap(palette: str) -> ListedColormap:
    """Return `palette` without its dark end, on which black text has too little contrast."""
    return ListedColormap(mpl.colormaps[palette](np.linspace(0.03, 0.62, 128)))


def _annotate_cells(panel: Axes, values: Float64Array) -> None:
    for (y, x), value in np.ndenumerate(values):
        text = "–" if np.isnan(value) else f"{value:.2f}"
        panel.text(x, y, text, ha="center", va="center", fontsize=6.5)


def _strip_weight_prefix(key: str) -> str:
    return key.removeprefix(WEIGHT)


def _format_title(key: str) -> str:
    return escape_controls(key.replace(WEIGHT, "Weight of ", 1))


def _format_label(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else escape_controls(str(value))
