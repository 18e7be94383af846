"""The table of metrics: how each is computed and shown. A new metric is one entry here."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from sgs.evaluation.metrics import statistics
from sgs.evaluation.metrics.row_metrics import RowMetrics
from sgs.evaluation.metrics.statistics import RankStatistic, SumStatistic
from sgs.fusion.outputs import BoolArray, Float64Array

type Output = Literal["binary", "types", "box", "tokens"]
type RowFilter = Callable[[RowMetrics], BoolArray]


@dataclass(frozen=True)
class MetricSpec:
    output: Output  # The detector's output that the metric measures.
    statistic: SumStatistic | RankStatistic  # From 0 to 1; NaN where the metric is undefined.
    rows: RowFilter  # The rows that the metric is computed from.
    label: str | None = None  # Its row in a run's summary; None omits it there.
    heading: str | None = None  # Its column in a paper's tables; None leaves it untested.
    summary_heading: str | None = None  # Its column in the short tables; None omits it there.
    higher_is_better: bool = True
    shown_with: str | None = None  # A metric that must stand beside this one.
    needs_baseline: bool = False  # Whether it is defined only in a comparison.


def _select_all(row_metrics: RowMetrics) -> BoolArray:
    return np.ones_like(row_metrics.fake)


def _select_annotated(row_metrics: RowMetrics) -> BoolArray:
    return ~np.isnan(row_metrics.iou)


def _build_mean_spec(
    output: Output, values: Callable[[RowMetrics], NDArray[Any]], rows: RowFilter, **fields: Any
) -> MetricSpec:
    """Return a metric that is the mean of `values` over `rows`."""

    def list_terms(row_metrics: RowMetrics) -> list[NDArray[Any]]:
        row_values, selected = values(row_metrics), rows(row_metrics)
        # `np.fmax` turns the NaN of an unannotated row into 0.
        is_flag = row_values.dtype == bool
        return [row_values & selected if is_flag else np.fmax(row_values * selected, 0), selected]

    return MetricSpec(output, SumStatistic(list_terms), rows, **fields)


def _build_iou_spec(threshold: float, **fields: Any) -> MetricSpec:
    return _build_mean_spec("box", lambda r: r.iou > threshold, _select_annotated, **fields)


def _build_token_spec(formula: Callable[..., Float64Array], **fields: Any) -> MetricSpec:
    """`formula` takes the true negatives, false positives, false negatives and true positives."""
    statistic = SumStatistic(_list_token_terms, formula)
    return MetricSpec("tokens", statistic, lambda r: r.pieces.any(axis=1), **fields)


def _list_token_terms(row_metrics: RowMetrics) -> list[NDArray[Any]]:
    return list(row_metrics.pieces.T)


def _build_type_spec(formula: Callable[..., Float64Array], **fields: Any) -> MetricSpec:
    """`formula` takes each type's (4, B) true positives, predictions and labels."""
    statistic = SumStatistic(_list_type_terms, lambda *sums: formula(*np.split(np.array(sums), 3)))
    return MetricSpec("types", statistic, lambda r: r.is_typed, **fields)


def _list_type_terms(row_metrics: RowMetrics) -> list[NDArray[Any]]:
    predicted = (row_metrics.type_logits >= 0) & row_metrics.is_typed[:, None]
    return [*(predicted & row_metrics.types).T, *predicted.T, *row_metrics.types.T]


def _compute_overall_rates(
    hits: Float64Array, predicted: Float64Array, actual: Float64Array
) -> Float64Array:
    """Return the precision and recall (2, B) over the predictions of all types together."""
    # The original counts one prediction for a type that has none. Absent types are exempt.
    predicted_count = np.maximum(predicted, actual > 0).sum(axis=0)
    recall = hits.sum(axis=0) / actual.sum(axis=0)
    return np.stack([hits.sum(axis=0) / predicted_count + 0 * recall, recall])


def _compute_class_rates(
    hits: Float64Array, predicted: Float64Array, actual: Float64Array
) -> Float64Array:
    """Return the precision and recall (2, B), each averaged over the types that occur."""
    sums = (hits / np.maximum([predicted, actual], 1)).sum(axis=1)
    rates: Float64Array = sums / (actual > 0).sum(axis=0)
    return rates


def _compute_harmonic_mean(rates: Float64Array) -> Float64Array:
    mean: Float64Array = 2 * rates.prod(axis=0) / np.maximum(rates.sum(axis=0), 1e-300)
    return mean


def _compute_f1(hits: Float64Array, predicted: Float64Array, actual: Float64Array) -> Float64Array:
    return np.where(actual > 0, 2 * hits / (predicted + actual), np.nan)


def _build_type_f1_spec(index: int) -> MetricSpec:
    return _build_type_spec(lambda *counts: _compute_f1(*counts)[index])


# fmt: off
METRIC_SPECS: Mapping[str, MetricSpec] = {
    "AUC_cls": MetricSpec(
        "binary", statistics.AREA_UNDER_CURVE, _select_all,
        label="AUC", heading="AUC", summary_heading="AUC"),
    "EER_cls": MetricSpec(
        "binary", statistics.EQUAL_ERROR_RATE, _select_all,
        label="EER", heading="EER", higher_is_better=False),
    "ACC_cls": _build_mean_spec(
        "binary", lambda r: r.flags == r.fake, _select_all,
        label="Accuracy", heading="ACC", summary_heading="Acc.", shown_with="false_alarm_rate"),
    "scene_recall": _build_mean_spec(
        "binary", lambda r: r.flags, lambda r: r.scene,
        label="Scene mismatches caught", heading="Scenes caught", summary_heading="Scenes caught",
        shown_with="false_alarm_rate"),
    "false_alarm_rate": _build_mean_spec(
        "binary", lambda r: r.flags, lambda r: ~r.fake,
        label="False alarms on pristine", heading="False alarms", summary_heading="False alarms",
        higher_is_better=False),
    # The share of fakes caught at the baseline's false-alarm rate.
    "matched_recall": MetricSpec(
        "binary", statistics.MATCHED_RECALL, _select_all,
        heading="Matched recall", needs_baseline=True),

    "MAP": MetricSpec(
        "types", statistics.MEAN_AVERAGE_PRECISION, lambda r: r.is_typed,
        label="Types: mAP", heading="mAP"),
    "CP": _build_type_spec(lambda *counts: _compute_class_rates(*counts)[0]),
    "CR": _build_type_spec(lambda *counts: _compute_class_rates(*counts)[1]),
    "CF1": _build_type_spec(
        lambda *counts: _compute_harmonic_mean(_compute_class_rates(*counts)),
        label="Types: CF1", heading="CF1"),
    "OP": _build_type_spec(lambda *counts: _compute_overall_rates(*counts)[0]),
    "OR": _build_type_spec(lambda *counts: _compute_overall_rates(*counts)[1]),
    "OF1": _build_type_spec(
        lambda *counts: _compute_harmonic_mean(_compute_overall_rates(*counts)),
        label="Types: OF1", heading="OF1"),
    "F1_FS": _build_type_f1_spec(0),
    "F1_FA": _build_type_f1_spec(1),
    "F1_TS": _build_type_f1_spec(2),
    "F1_TA": _build_type_f1_spec(3),

    "IOU_score": _build_mean_spec(
        "box", lambda r: r.iou, _select_annotated,
        label="Box: mean IoU", heading="IoU mean", summary_heading="Mean IoU"),
    "IOU_ACC_50": _build_iou_spec(0.5, label="Box: IoU above 0.5", heading="IoU50"),
    "IOU_ACC_75": _build_iou_spec(0.75, label="Box: IoU above 0.75", heading="IoU75"),
    "IOU_ACC_95": _build_iou_spec(0.95),
    # These two are free of the original's empty-box rule: giving no box for an edit scores 0.
    "IOU_boxed": _build_mean_spec(
        "box", lambda r: r.iou * r.box_given, lambda r: r.box_expected,
        label="Box: IoU on rows with one"),
    "ACC_no_box": _build_mean_spec(
        "box", lambda r: ~r.box_given, lambda r: _select_annotated(r) & ~r.box_expected,
        label="Box: rightly none"),

    "ACC_tok": _build_token_spec(lambda tn, fp, fn, tp: (tn + tp) / (tn + fp + fn + tp)),
    "Precision_tok": _build_token_spec(
        lambda tn, fp, fn, tp: tp / (tp + fp),
        label="Tokens: precision", heading="Token P"),
    "Recall_tok": _build_token_spec(
        lambda tn, fp, fn, tp: tp / (tp + fn),
        label="Tokens: recall", heading="Token R"),
    "F1_tok": _build_token_spec(
        lambda tn, fp, fn, tp: _compute_f1(tp, tp + fp, tp + fn),
        label="Tokens: F1", heading="Token F1", summary_heading="Token F1"),
}
# fmt: on

ORIGINAL_METRICS = (
    *("AUC_cls", "ACC_cls", "EER_cls", "MAP", "OP", "OR", "OF1", "CP", "CR", "CF1"),
    *("F1_FS", "F1_FA", "F1_TS", "F1_TA", "IOU_score", "IOU_ACC_50", "IOU_ACC_75", "IOU_ACC_95"),
    *("ACC_tok", "Precision_tok", "Recall_tok", "F1_tok"),
)
"""The original HAMMER's 22 metrics, in the order of its results file."""
RUN_METRICS = tuple(
    name
    for name in dict.fromkeys([*ORIGINAL_METRICS, *METRIC_SPECS])
    if not METRIC_SPECS[name].needs_baseline
)
"""The metrics of a run's metrics file."""
HEADINGS = {name: spec.heading for name, spec in METRIC_SPECS.items() if spec.heading}
"""The metrics that a comparison tests."""
SUMMARY_HEADINGS = {n: s.summary_heading for n, s in METRIC_SPECS.items() if s.summary_heading}
STANDARD_METRICS = tuple(name for name in HEADINGS if name in ORIGINAL_METRICS)
"""The 12 columns of DGM4's tables, in the published order."""


def select_shown_metrics(
    names: Iterable[str], systems: Sequence[Mapping[str, float | None]]
) -> list[str]:
    """Return the `names` that any system defines, and those that must be shown with them."""
    names = list(names)
    defined = {name for name in names if any(metrics.get(name) is not None for metrics in systems)}
    companions = {METRIC_SPECS[name].shown_with for name in defined}
    return [name for name in names if name in defined or name in companions]
