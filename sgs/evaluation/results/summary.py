"""The contents of a run's metrics file: its figures, their slices and its provenance."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from sgs.data.predictions import SYSTEMS
from sgs.data.record import PRISTINE, Record
from sgs.evaluation.metrics.values import (
    Metrics,
    compute_auc,
    compute_mean_percent,
    compute_metrics,
    count_metric_rows,
)
from sgs.evaluation.results.evaluation import Evaluation
from sgs.fusion.outputs import BoolArray

VERSION = 1


def summarize_evaluation(evaluation: Evaluation) -> dict[str, Any]:
    is_in_metrics, is_scored = evaluation.is_in_metrics, evaluation.is_scored
    provenance, scene = dict(vars(evaluation.provenance)), evaluation.row_metrics.get("scene")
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


def find_outlets(records: Sequence[Record]) -> list[str]:
    """Return each row's news outlet, or "": DGM4 names it in the path of the item's original."""
    keys = [record.news_item or index for index, record in enumerate(records)]
    found = {
        key: match[1]
        for key, record in zip(keys, records, strict=True)
        if record.dataset != "dgm4plus"  # Its `origin` directory names a class.
        and (match := re.search(r"(?:^|[/\\])origin[/\\]([^/\\]+)[/\\]", record.image))
    }
    return [found.get(key, "") for key in keys]


def _compute_system_metrics(evaluation: Evaluation, rows: BoolArray) -> dict[str, Metrics | None]:
    found = {
        name: compute_metrics(each.select(rows)) for name, each in evaluation.row_metrics.items()
    }
    return {name: found.get(name) for name in SYSTEMS}


def _compute_slices(evaluation: Evaluation) -> dict[str, Any]:
    is_in_metrics = evaluation.is_in_metrics
    classes = np.array([record.fake_cls or "" for record in evaluation.records])
    slices: dict[str, Any] = {}
    for kind, values in (("type", classes), ("outlet", np.array(find_outlets(evaluation.records)))):
        slices[kind] = {
            name: {"rows": int(rows.sum()), **_compute_system_metrics(evaluation, rows)}
            for name in sorted(set(values[is_in_metrics].tolist()) - {""})
            for rows in [is_in_metrics & (values == name)]
        }
    # One class has no ROC curve, so it is ranked against the pristine rows.
    for name, metrics in slices["type"].items():
        rows = is_in_metrics & ((classes == name) | (classes == PRISTINE))
        for system, row_metrics in evaluation.row_metrics.items():
            metrics[system]["AUC_cls"] = compute_auc(
                row_metrics.scores[rows], row_metrics.fake[rows]
            )
    return slices


def _compute_cue_metrics(evaluation: Evaluation) -> dict[str, Metrics]:
    rows, fake = evaluation.is_in_metrics, evaluation.row_metrics[evaluation.final_system].fake
    return {
        name: {
            "AUC_cls": compute_auc(cue[rows], fake[rows]),
            "abstained": compute_mean_percent(np.isnan(cue[rows])),
        }
        for name, cue in evaluation.cues.items()
    }
