"""The original's 22 metrics and our four, in percent. An undefined one is None."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgs.evaluation.metrics.grades import Grades
from sgs.fusion.arrays import BoolArray, Float32Array, Float64Array

Metrics = dict[str, float | None]

TYPE_F1 = ("F1_FS", "F1_FA", "F1_TS", "F1_TA")
TYPE_METRICS = ("MAP", "OP", "OR", "OF1", "CP", "CR", "CF1", *TYPE_F1)
ORIGINAL_METRICS = (
    *("AUC_cls", "ACC_cls", "EER_cls", *TYPE_METRICS),
    *("IOU_score", "IOU_ACC_50", "IOU_ACC_75", "IOU_ACC_95"),
    *("ACC_tok", "Precision_tok", "Recall_tok", "F1_tok"),
)
EXTRA_METRICS = ("IOU_boxed", "ACC_no_box", "scene_recall", "false_alarm_rate")


STANDARD_METRICS = (
    *("AUC_cls", "EER_cls", "ACC_cls", "MAP", "CF1", "OF1"),
    *("IOU_score", "IOU_ACC_50", "IOU_ACC_75", "Precision_tok", "Recall_tok", "F1_tok"),
)
"""The 12 columns of DGM4's tables, in the published order."""
LOWER_IS_BETTER = ("EER_cls", "false_alarm_rate")


def compute_metrics(grades: Grades) -> Metrics:
    parts = (
        compute_binary_metrics,
        compute_type_metrics,
        compute_box_metrics,
        compute_token_metrics,
    )
    found = {name: value for part in parts for name, value in part(grades).items()}
    return {name: found[name] for name in (*ORIGINAL_METRICS, *EXTRA_METRICS)}


def count_metric_rows(grades: Grades) -> dict[str, int]:
    """Return the number of rows that each metric is computed from."""
    annotated = ~np.isnan(grades.iou)
    metrics = (*ORIGINAL_METRICS, *EXTRA_METRICS)
    rows = {name: annotated for name in metrics if name.startswith("IOU")}
    rows |= {name: grades.pieces.any(axis=1) for name in metrics if name.endswith("_tok")}
    rows |= {"IOU_boxed": grades.box_expected, "ACC_no_box": annotated & ~grades.box_expected}
    rows |= {"scene_recall": grades.scene, "false_alarm_rate": ~grades.fake}
    return {name: int(rows[name].sum()) if name in rows else len(annotated) for name in metrics}


def compute_binary_metrics(grades: Grades) -> Metrics:
    area = eer = None
    if curve := compute_roc_curve(grades.scores, grades.fake):
        false_rate, true_rate = curve
        area = _integrate_curve(*curve)
        eer = 100 * float(np.interp(1, false_rate + true_rate, false_rate))
    return {
        "AUC_cls": area,
        "ACC_cls": compute_mean_percent(grades.flags == grades.fake),
        "EER_cls": eer,
        "scene_recall": _compute_rate(grades.flags, grades.scene),
        "false_alarm_rate": _compute_rate(grades.flags, ~grades.fake),
    }


def compute_type_metrics(grades: Grades) -> Metrics:
    if not (is_typed := grades.is_typed).all():
        grades = grades.select(is_typed)
    found = grades.type_logits >= 0
    hits, predicted, actual = (x.sum(axis=0) for x in (found & grades.types, found, grades.types))
    if not actual.any() or "types" not in grades.provided:
        return dict.fromkeys(TYPE_METRICS)
    every_type = actual.all()
    precisions = map(compute_average_precision, grades.type_logits.T, grades.types.T)
    hit_count, predicted_count = int(hits.sum()), int(np.maximum(predicted, 1).sum())
    overall = (
        _compute_percent(hit_count, predicted_count),
        _compute_percent(hit_count, int(actual.sum())),
    )
    per_type = (
        compute_mean_percent(hits / np.maximum(predicted, 1)),
        compute_mean_percent(hits / actual) if every_type else None,
    )
    return {
        "MAP": compute_mean_percent(np.array(list(precisions))) if every_type else None,
        **dict(zip(("OP", "OR", "OF1"), (*overall, _compute_harmonic_mean(*overall)), strict=True)),
        **dict(
            zip(("CP", "CR", "CF1"), (*per_type, _compute_harmonic_mean(*per_type)), strict=True)
        ),
        **{name: _compute_f1(hits[k], predicted[k], actual[k]) for k, name in enumerate(TYPE_F1)},
    }


def compute_box_metrics(grades: Grades) -> Metrics:
    annotated = ~np.isnan(grades.iou) & ("box" in grades.provided)
    return {
        "IOU_score": compute_mean_percent(grades.iou.compress(annotated)),
        **{f"IOU_ACC_{at}": _compute_rate(grades.iou > at / 100, annotated) for at in (50, 75, 95)},
        # Free of the empty-box rule: giving no box for an edit scores 0.
        "IOU_boxed": compute_mean_percent(
            (grades.iou * grades.box_given).compress(annotated & grades.box_expected)
        ),
        "ACC_no_box": _compute_rate(~grades.box_given, annotated & ~grades.box_expected),
    }


def compute_token_metrics(grades: Grades) -> Metrics:
    pieces = grades.pieces if "tokens" in grades.provided else grades.pieces[:0]
    passed, false_marks, missed, hits = (int(column.sum()) for column in pieces.T)
    return {
        "ACC_tok": _compute_percent(passed + hits, passed + false_marks + missed + hits),
        "Precision_tok": _compute_percent(hits, hits + false_marks),
        "Recall_tok": _compute_percent(hits, hits + missed),
        "F1_tok": _compute_f1(hits, hits + false_marks, hits + missed),
    }


def compute_roc_curve(
    scores: NDArray[np.floating[Any]], fake: BoolArray
) -> tuple[Float64Array, Float64Array] | None:
    """Return false- and true-positive rates, or None for one class. NaN scores rank lowest."""
    if fake.all() or not fake.any():
        return None
    order = np.argsort(ranked := np.where(np.isnan(scores), np.inf, -scores))
    ranked = ranked.take(order)
    ends = np.flatnonzero(np.append(ranked[1:] != ranked[:-1], True))
    caught = np.cumsum(fake.take(order)).take(ends)
    alarms = ends + 1 - caught
    return np.append(0, alarms / alarms[-1]), np.append(0, caught / caught[-1])


def compute_auc(scores: NDArray[np.floating[Any]], fake: BoolArray) -> float | None:
    curve = compute_roc_curve(scores, fake)
    return None if curve is None else _integrate_curve(*curve)


def compute_average_precision(logits: Float32Array, positive: BoolArray) -> float:
    # Ties rank negatives first, so that the order of the records cannot matter.
    ranks = np.flatnonzero(positive[np.lexsort((positive, -logits))]) + 1
    return float(np.mean(np.arange(1, len(ranks) + 1) / ranks))


def compute_mean_percent(values: NDArray[Any]) -> float | None:
    return 100 * float(values.mean(dtype=np.float64)) if len(values) else None


def _integrate_curve(false_rate: Float64Array, true_rate: Float64Array) -> float:
    return 100 * float(np.trapezoid(true_rate, false_rate))


def _compute_rate(flags: BoolArray, among: BoolArray) -> float | None:
    # Counting is many times faster than `flags[among]`, and a sweep does it for every setting.
    return _compute_percent(int(np.count_nonzero(flags & among)), int(np.count_nonzero(among)))


def _compute_percent(part: float, whole: float) -> float | None:
    return 100 * float(part / whole) if whole else None


def _compute_f1(hits: int, predicted: int, actual: int) -> float | None:
    return _compute_percent(2 * hits, predicted + actual) if actual else None


def _compute_harmonic_mean(first: float | None, second: float | None) -> float | None:
    if first is None or second is None:
        return None
    return 2 * first * second / (first + second) if first + second else 0.0
