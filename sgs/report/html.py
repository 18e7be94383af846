"""The report: one HTML file that opens offline."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson
from markupsafe import Markup

from sgs.base.files import write_text
from sgs.evaluation.metrics.paired import CONFIDENCE, Comparison
from sgs.evaluation.metrics.specs import HEADINGS, SUMMARY_HEADINGS
from sgs.evaluation.metrics.values import Metrics, compute_auc
from sgs.evaluation.results.evaluation import Evaluation
from sgs.fusion.outputs import BoolArray
from sgs.report import charts, tables, terminal
from sgs.report.explanation import PROBABILITY_THRESHOLD
from sgs.report.gallery import build_gallery
from sgs.report.outcomes import DEFINITIONS
from sgs.report.overlay import encode_data_url
from sgs.report.tables import RULE_METRICS
from sgs.report.templating import get_environment, load_script

if TYPE_CHECKING:
    from sgs.evaluation.ablation.study import Study

VERSION = 1
MAX_SLICES = 40


def write_report(
    path: Path,
    evaluation: Evaluation,
    summary: Mapping[str, Any],
    *,
    study: "Study | None" = None,
    plots: Sequence[Path] = (),
) -> None:
    """`summary` is from `summarize_evaluation`. An ablation adds its `study` and PNG `plots`."""
    template = get_environment().get_template("report.html")
    names = terminal.get_system_names(summary)
    page = template.render(
        version=VERSION,
        summary=summary,
        names=names,
        systems=list(evaluation.row_metrics),
        sections=terminal.group_summary_metrics(summary),
        headings=HEADINGS | SUMMARY_HEADINGS,
        confidence=CONFIDENCE,
        definitions=DEFINITIONS,
        max_slices=MAX_SLICES,
        paired=_get_fused_comparison(evaluation, study),
        rocs=_draw_roc_charts(evaluation),
        histograms=_draw_histograms(evaluation, names),
        histogram_classes=list(_group_histogram_rows(evaluation)),
        gallery=build_gallery(evaluation),
        setting=summary["fusion"] and _describe_fusion(summary),
        study=study,
        study_keys=study and tables.select_defined_metrics(study.results),
        study_tables=study and _build_study_tables(study),
        changes=study and _group_metrics_by_change(study.headline),
        plots={plot.stem: encode_data_url("image/png", plot.read_bytes()) for plot in plots},
        provenance=_format_provenance(summary),
        **load_script("report.js"),
    )
    write_text(path, page)


def _build_study_tables(study: "Study") -> dict[str, tuple[Sequence[Comparison], Sequence[str]]]:
    """Return the rows and the columns of each table that has more than its baseline."""
    return {
        name: (rows, RULE_METRICS if name == "rules" else tables.select_defined_metrics(rows))
        for name, rows in study.tables.items()
        if len(rows) > 1
    }


def _group_metrics_by_change(result: Comparison) -> dict[str, list[str]]:
    keys = [key for key in SUMMARY_HEADINGS if result.differences[key] is not None]
    return {
        change: [key for key in keys if tables.classify_change(result, key) == change]
        for change in tables.MARKS
    }


def _get_fused_comparison(evaluation: Evaluation, study: "Study | None") -> Comparison | None:
    if not (
        evaluation.is_in_metrics.any() and {"hammer", "fused"} <= evaluation.row_metrics.keys()
    ):
        return None
    return (study.results if study else evaluation.comparisons)[-1]


def _draw_roc_charts(evaluation: Evaluation) -> dict[str, tuple[Markup, Metrics]]:
    """Return each chart and its systems' AUCs, by title. A chart needs rows of both classes."""
    labels, is_in_metrics = (
        evaluation.row_metrics[evaluation.final_system],
        evaluation.is_in_metrics,
    )
    views = {"All fakes against pristine": is_in_metrics}
    if (is_in_metrics & labels.fake & ~labels.scene).any():
        views["Scene mismatches against pristine"] = is_in_metrics & (labels.scene | ~labels.fake)
    drawn = {}
    for title, rows in views.items():
        systems = {
            name: row_metrics.select(rows) for name, row_metrics in evaluation.row_metrics.items()
        }
        areas = {
            name: compute_auc(row_metrics.scores, row_metrics.fake)
            for name, row_metrics in systems.items()
        }
        if None not in areas.values():
            drawn[title] = charts.draw_roc_curves(title, systems), areas
    return drawn


def _group_histogram_rows(evaluation: Evaluation) -> dict[str, BoolArray]:
    """Return the rows of each class that occurs, by its CSS class."""
    labels, is_in_metrics = (
        evaluation.row_metrics[evaluation.final_system],
        evaluation.is_in_metrics,
    )
    classes = {
        "pristine": is_in_metrics & ~labels.fake,
        "face-or-text-edit": is_in_metrics & labels.fake & ~labels.scene,
        "scene-mismatch": is_in_metrics & labels.scene,
        "unlabelled": evaluation.is_scored & ~is_in_metrics,
    }
    return {name: rows for name, rows in classes.items() if rows.any()}


def _draw_histograms(evaluation: Evaluation, names: Mapping[str, str]) -> dict[str, Markup]:
    classes, histograms = _group_histogram_rows(evaluation), {}
    for system in evaluation.row_metrics:
        scores = np.array(evaluation.columns[f"{system}_score"], dtype=float)
        axis: tuple[str, float, tuple[float, float] | None]
        axis = "Probability of a fake", PROBABILITY_THRESHOLD, (0, 1)
        if system == "scene" and (fusion := evaluation.provenance.fusion):
            axis = "Scene score", fusion["threshold"], None
        if np.isfinite(scores).any():
            histograms[system] = charts.draw_histogram(names[system], scores, classes, *axis)
    return histograms


def _describe_fusion(summary: Mapping[str, Any]) -> str:
    """List the `fusion` keys that are set, with the weights and the rate that are in force."""
    in_force = {key: summary["fusion"][key] for key in ("weights", "false_alarm_rate")}
    keys = {**summary["config"]["fusion"], **in_force, "rule_file": None}
    return tables.describe_setting({key: value for key, value in keys.items() if value is not None})


def _format_provenance(summary: Mapping[str, Any]) -> str:
    provenance = {key: summary[key] for key in ("config", "hashes", "runtimes", "versions")}
    return orjson.dumps(provenance, default=str, option=orjson.OPT_INDENT_2).decode()
