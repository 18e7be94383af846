"""The report: one HTML file that opens offline."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson

from sgs.base.files import write_text
from sgs.evaluation.ablation.grid import export_setting
from sgs.evaluation.metrics.paired import CONFIDENCE, Comparison
from sgs.evaluation.metrics.specs import HEADINGS, SUMMARY_HEADINGS
from sgs.evaluation.results.evaluation import Evaluation
from sgs.evaluation.results.summary import get_outlets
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
    page = template.render(
        version=VERSION,
        summary=summary,
        names=terminal.get_system_names(summary),
        systems=list(evaluation.grades),
        sections=terminal.group_summary_metrics(summary),
        headings=HEADINGS | SUMMARY_HEADINGS,
        confidence=CONFIDENCE,
        definitions=DEFINITIONS,
        max_slices=MAX_SLICES,
        paired=_get_fused_comparison(evaluation, study),
        rocs=_build_roc_charts(evaluation),
        histograms=_build_histograms(evaluation),
        gallery=build_gallery(evaluation, get_outlets(evaluation)),
        setting=evaluation.fusion and export_setting(evaluation.fusion),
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
    if not (evaluation.labels.known.any() and {"hammer", "fused"} <= evaluation.grades.keys()):
        return None
    return (study.results if study else evaluation.comparisons)[-1]


def _build_roc_charts(evaluation: Evaluation) -> dict[str, list[charts.Curve]]:
    labels = evaluation.labels
    views = {"All fakes against pristine": labels.known}
    if (labels.known & labels.fake & ~labels.scene).any():
        views["Scene mismatches against pristine"] = labels.known & (labels.scene | ~labels.fake)
    curves_by_title = {
        title: charts.build_roc_curves(
            {name: g.select(rows) for name, g in evaluation.grades.items()}
        )
        for title, rows in views.items()
    }
    return {title: curves for title, curves in curves_by_title.items() if curves}


def _build_histograms(evaluation: Evaluation) -> dict[str, charts.Histogram]:
    labels, setting, fused = evaluation.labels, evaluation.fusion, evaluation.fused
    scored = np.array([image is not None for image in evaluation.inference.images])
    classes = {
        "Pristine": labels.known & ~labels.fake,
        "Face or text edit": labels.known & labels.fake & ~labels.scene,
        "Scene mismatch": labels.known & labels.scene,
        "Unlabelled": scored & ~labels.known,
    }
    histograms = {}
    for name, grades in evaluation.grades.items():
        detections = {"hammer": evaluation.base, "fused": fused and fused.detections}.get(name)
        scores = np.where(scored, (detections or grades).scores, np.nan)
        scale: tuple[float, tuple[float, float] | None] = PROBABILITY_THRESHOLD, (0, 1)
        if setting and name == "scene":
            scale = setting.compute_threshold(), None
        if histogram := charts.build_histogram(scores, classes, *scale):
            histograms[name] = histogram
    return histograms


def _format_provenance(summary: Mapping[str, Any]) -> str:
    provenance = {key: summary[key] for key in ("config", "hashes", "runtimes", "versions")}
    return orjson.dumps(provenance, default=str, option=orjson.OPT_INDENT_2).decode()
