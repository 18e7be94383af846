"""Compute per-row results from predictions alone, so that a loaded run has the same metrics."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hammer.config import TYPES
from sgs.data.predictions import SYSTEMS, Columns, find_provided_outputs
from sgs.data.record import Record
from sgs.evaluation.inference.labels import build_labels, parse_class_labels
from sgs.evaluation.metrics.row_metrics import RowMetrics, compute_row_iou
from sgs.fusion.outputs import NEGATIVE_LOGIT, Float32Array, IndexArray, convert_xyxy_to_cxcywh


def read_row_metrics(columns: Columns, records: Sequence[Record]) -> dict[str, RowMetrics]:
    """Return the per-row results of each of SYSTEMS that has a verdict on all scored rows.

    The detector alone therefore has no results if the cascade has skipped a row.
    """
    is_scored = [error is None for error in columns["error"]]
    systems = [
        system
        for system in SYSTEMS
        if any(is_scored) and None not in compress(columns[f"{system}_flag"], is_scored)
    ]
    fake, scene, types = parse_class_labels(records)
    box_expected = np.array([bool(r.box and r.box[2] - r.box[0] >= 1) for r in records])
    type_logits = _stack_column(columns, "hammer_type_logits", [NEGATIVE_LOGIT] * len(TYPES))
    return {
        system: RowMetrics(
            fake=fake,
            scene=scene,
            types=types,
            scores=np.array(columns.get(f"{system}_logit", columns[f"{system}_score"]), float),
            flags=np.array(columns[f"{system}_flag"], dtype=bool),
            type_logits=type_logits.astype(np.float32),
            iou=_get_iou(columns, records, system),
            box_expected=box_expected,
            box_given=np.array([box is not None for box in columns[f"{system}_box"]]),
            pieces=_stack_column(columns, f"{system}_token_counts", [0] * 4),
            provided=find_provided_outputs(columns, system),
        )
        for system in systems or ["hammer"]
    }


def count_word_outcomes(columns: Columns, records: Sequence[Record], system: str) -> IndexArray:
    """Return counts (N, 4) like `RowMetrics.pieces`, over whitespace words in place of tokens."""
    counts = np.zeros((len(records), 4), dtype=np.intp)
    for row, (record, words) in enumerate(zip(records, columns[f"{system}_words"], strict=True)):
        if record.word_positions is not None:
            indices = set(range(len(record.text.split())))
            edited = indices.intersection(record.edited_word_indices or ())
            marked = {word["index"] for word in words or ()}
            groups = indices - edited - marked, marked - edited, edited - marked, edited & marked
            counts[row] = list(map(len, groups))
    return counts


def _get_iou(columns: Columns, records: Sequence[Record], system: str) -> Float32Array:
    """Return each row's IoU. A file without that field has it computed from its pixel boxes."""
    if f"{system}_iou" in columns or "box" not in find_provided_outputs(columns, system):
        return np.array(columns.get(f"{system}_iou", [None] * len(records)), dtype=np.float32)
    sizes = [(w or 1, h or 1) for w, h in zip(columns["width"], columns["height"], strict=True)]
    corners = _stack_column(columns, f"{system}_box", [0] * 4) / np.tile(sizes, 2)
    labels = build_labels(records, sizes, [np.zeros(0, dtype=bool)] * len(records))
    return compute_row_iou(convert_xyxy_to_cxcywh(corners.astype(np.float32)), labels)


def _stack_column(columns: Columns, name: str, default: Sequence[float]) -> NDArray[Any]:
    """Stack a column of lists into an array, with `default` for a null or an absent field."""
    if name not in columns:
        return np.tile(default, (len(columns["error"]), 1))
    return np.array([values or default for values in columns[name]])
