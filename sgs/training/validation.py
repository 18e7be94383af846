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
    """Each process scores its share, and all return the metrics of the whole split."""
    own = None
    if share := records[processes.rank :: processes.size]:
        pipeline = Pipeline(config, HammerDetector(config, model))
        evaluation = evaluate_records(share, pipeline, show_progress=processes.is_main)
        own = evaluation.row_metrics["hammer"], list(evaluation.errors.values())
    shares = [found for found in processes.gather_objects(own) if found]
    raise_problems(list(dict.fromkeys(error for _, errors in shares for error in errors)))
    row_metrics = RowMetrics.concatenate([row_metrics for row_metrics, _ in shares])
    return compute_metrics(row_metrics) | _compute_top_three_metrics(row_metrics)


def _compute_top_three_metrics(row_metrics: RowMetrics) -> Metrics:
    """The original's log also scores the types with each row's least likely one ruled out."""
    logits = row_metrics.type_logits.copy()
    logits[np.arange(len(logits)), logits.argmin(axis=1)] = -np.inf
    metrics = compute_metrics(replace(row_metrics, type_logits=logits), TOP_THREE_METRICS)
    return {f"{name}_k": metrics[name] for name in TOP_THREE_METRICS}
