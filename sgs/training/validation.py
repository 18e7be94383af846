"""Validate a model that is being trained, through the test loop."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import nn

from sgs.base.errors import raise_problems
from sgs.config import EvalConfig
from sgs.data.record import Record
from sgs.detectors.hammer.detector import HammerDetector
from sgs.evaluation.inference.pipeline import Pipeline
from sgs.evaluation.metrics.row_metrics import RowMetrics
from sgs.evaluation.metrics.values import Metrics, compute_metrics
from sgs.evaluation.results.evaluation import evaluate_records
from sgs.runtime.processes import ProcessGroup

TOP_THREE_METRICS = ("OP", "OR", "OF1", "CP", "CR", "CF1")


def validate_model(
    model: nn.Module, records: Sequence[Record], config: EvalConfig, processes: ProcessGroup
) -> Metrics:
    """Return the metrics of all `records` in every process. Each process evaluates one shard."""
    local_result = None
    if local_records := records[processes.rank :: processes.size]:
        pipeline = Pipeline(config, HammerDetector(config, model))
        evaluation = evaluate_records(local_records, pipeline, show_progress=processes.is_main)
        local_result = evaluation.row_metrics["hammer"], list(evaluation.errors.values())
    results = [result for result in processes.gather_objects(local_result) if result]
    raise_problems(list(dict.fromkeys(error for _, errors in results for error in errors)))
    row_metrics = RowMetrics.concatenate([row_metrics for row_metrics, _ in results])
    return compute_metrics(row_metrics) | _compute_top_three_metrics(row_metrics)


def _compute_top_three_metrics(row_metrics: RowMetrics) -> Metrics:
    """Return the original's `_k` metrics, which exclude each row's least likely type."""
    logits = row_metrics.type_logits.copy()
    logits[np.arange(len(logits)), logits.argmin(axis=1)] = -np.inf
    metrics = compute_metrics(replace(row_metrics, type_logits=logits), TOP_THREE_METRICS)
    return {f"{name}_k": metrics[name] for name in TOP_THREE_METRICS}
