"""The contents of a run's metrics file: its figures, their slices and its provenance."""

from typing import Any

import numpy as np

from sgs.data.predictions import SYSTEMS
from sgs.data.slices import OUTLET, TYPE
from sgs.evaluation.metrics.values import (
    Metrics,
    compute_auc,
    compute_mean_percent,
    count_metric_rows,
)
from sgs.evaluation.results.evaluation import Evaluation
from sgs.evaluation.results.slices import compute_slice_metrics, find_slice_rows
from sgs.fusion.outputs import BoolArray

VERSION = 1


def summarize_evaluation(evaluation: Evaluation) -> dict[str, Any]:
    is_in_metrics, is_scored = evaluation.is_in_metrics, evaluation.is_scored
    provenance, scene = dict(vars(evaluation.provenance)), evaluation.row_metrics.get("scene")
    if (fusion := provenance["fusion"]) and not any(fusion["weights"].values()):
        scene = None  # With no weighted cue, there is no scene score that could abstain.
    counts = [
        count_metric_rows(row_metrics.select(is_in_metrics))
        for row_metrics in evaluation.row_metrics.values()
    ]
    return {
        "version": VERSION,
        "units": "percent",
        "detector": provenance.pop("detector"),
        "rows": {
            "total": len(is_in_metrics),
            "in_metrics": int(is_in_metrics.sum()),
            "errors": len(evaluation.errors),
            "unlabelled": int((is_scored & ~is_in_metrics).sum()),
            **provenance.pop("rows"),
            "by_metric": {name: max(each[name] for each in counts) for name in counts[0]},
        },
        **_compute_system_metrics(evaluation, is_in_metrics),
        "abstained": compute_mean_percent(np.isnan(scene.scores[is_scored])) if scene else None,
        "cues": _compute_cue_metrics(evaluation),
        "published": provenance.pop("published"),
        "slices": _compute_slices(evaluation),
        **provenance,
    }


def _compute_system_metrics(evaluation: Evaluation, rows: BoolArray) -> dict[str, Metrics | None]:
    metrics = {
        name: compute_slice_metrics(each, rows, evaluation.is_in_metrics & ~each.fake)
        for name, each in evaluation.row_metrics.items()
    }
    return {name: metrics.get(name) for name in SYSTEMS}


def _compute_slices(evaluation: Evaluation) -> dict[str, Any]:
    columns = dict.fromkeys([TYPE, OUTLET, *evaluation.provenance.config.get("slices", ())])
    return {
        column: {
            value: {"rows": int(rows.sum()), **_compute_system_metrics(evaluation, rows)}
            for value, rows in find_slice_rows(
                evaluation.records, column, evaluation.is_in_metrics
            ).items()
        }
        for column in columns
    }


def _compute_cue_metrics(evaluation: Evaluation) -> dict[str, Metrics]:
    rows, fake = evaluation.is_in_metrics, evaluation.row_metrics[evaluation.final_system].fake
    return {
        name: {
            "AUC_cls": compute_auc(cue[rows], fake[rows]),
            "abstained": compute_mean_percent(np.isnan(cue[rows])),
        }
        for name, cue in evaluation.cues.items()
    }
