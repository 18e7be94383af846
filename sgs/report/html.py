"""Write the report: one HTML file that opens offline."""

import os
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
from sgs.report.gallery import CONFIDENT_CARD_COUNT, build_gallery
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
    """Write the report of `evaluation` to `path`.

    `summary` is from `summarize_evaluation`. An ablation adds its `study` and its PNG `plots`.
    """
    template = get_environment().get_template("report.html")
    names = terminal.get_system_names(summary)
    page = template.render(
        version=VERSION,
        summary=summary,
        source=_describe_source(evaluation),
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
        confident_card_count=CONFIDENT_CARD_COUNT,
        is_scene_off=bool(summary["fusion"]) and not any(summary["fusion"]["weights"].values()),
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


def _describe_source(evaluation: Evaluation) -> str:
    """Return the run's data files or, if it read none, the common directory of its images."""
    if files := evaluation.provenance.hashes.get("data"):
        return ", ".join(files)
    paths = {record.source for record in evaluation.records if isinstance(record.source, str)}
    return os.path.commonpath([Path(path).absolute().parent for path in paths]) if paths else ""


def _build_study_tables(study: "Study") -> dict[str, tuple[Sequence[Comparison], Sequence[str]]]:
    """Return the rows and the columns of each table that has more than its baseline row."""
    return {
        name: (
            rows,
            RULE_METRICS if name.startswith("rules") else tables.select_defined_metrics(rows),
        )
        for name, rows in study.tables.items()
        if len(rows) > 1
    }


def _group_metrics_by_change(result: Comparison) -> dict[str, list[str]]:
    """Return the keys of the summary metrics under `gain`, `loss`, `none` and `untested`."""
    groups: dict[str, list[str]] = {change: [] for change in (*tables.MARKS, "untested")}
    for key in SUMMARY_HEADINGS:
        if result.differences[key] is not None:
            is_tested = result.p_values.get(key) is not None
            groups[tables.classify_change(result, key) if is_tested else "untested"].append(key)
    return groups


def _get_fused_comparison(evaluation: Evaluation, study: "Study | None") -> Comparison | None:
    has_both_systems = {"hammer", "fused"} <= evaluation.row_metrics.keys()
    if not (has_both_systems and evaluation.is_in_metrics.any()):
        return None
    return (study.results if study else evaluation.comparisons)[-1]


def _draw_roc_charts(evaluation: Evaluation) -> dict[str, tuple[Markup, Metrics]]:
    """Return each chart and its systems' AUCs, by title. A chart needs rows of both classes."""
    labels = evaluation.row_metrics[evaluation.final_system]
    is_in_metrics = evaluation.is_in_metrics
    views = {"All fakes against pristine": is_in_metrics}
    if (is_in_metrics & labels.fake & ~labels.scene).any():
        views["Scene mismatches against pristine"] = is_in_metrics & (labels.scene | ~labels.fake)
    charts_by_title = {}
    for title, rows in views.items():
        systems = {
            name: row_metrics.select(rows) for name, row_metrics in evaluation.row_metrics.items()
        }
        areas = {
            name: compute_auc(row_metrics.scores, row_metrics.fake)
            for name, row_metrics in systems.items()
        }
        if None not in areas.values():
            charts_by_title[title] = charts.draw_roc_curves(title, systems), areas
    return charts_by_title


def _group_histogram_rows(evaluation: Evaluation) -> dict[str, BoolArray]:
    """Return a row mask for each class that occurs, keyed by its CSS class."""
    labels = evaluation.row_metrics[evaluation.final_system]
    is_in_metrics = evaluation.is_in_metrics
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
    """List the `fusion` keys that are set, with the effective weights and false-alarm rate."""
    effective = {key: summary["fusion"][key] for key in ("weights", "false_alarm_rate")}
    keys = {**summary["config"]["fusion"], **effective, "rule_file": None}
    return tables.describe_setting({key: value for key, value in keys.items() if value is not None})


def _format_provenance(summary: Mapping[str, Any]) -> str:
    provenance = {key: summary[key] for key in ("config", "hashes", "runtimes", "versions")}
    return orjson.dumps(provenance, default=str, option=orjson.OPT_INDENT_2).decode()
