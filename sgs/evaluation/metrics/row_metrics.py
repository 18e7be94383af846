"""Compare detections with labels row by row, so that metrics can be taken over any rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sgs.evaluation.inference.labels import Labels
from sgs.fusion.outputs import (
    ALL_OUTPUTS,
    BoolArray,
    Detections,
    Float32Array,
    Float64Array,
    IndexArray,
    OutputKind,
    convert_cxcywh_to_xyxy,
    find_given_boxes,
)


@dataclass(frozen=True)
class RowMetrics:
    """Each row's labels, a system's outputs and their agreement. The AUC ranks by `scores`."""

    fake: BoolArray
    scene: BoolArray
    types: BoolArray
    scores: NDArray[np.floating[Any]]
    flags: BoolArray
    type_logits: Float32Array
    iou: Float32Array  # With the original's empty-box rule; NaN where the box is not annotated.
    box_expected: BoolArray
    box_given: BoolArray
    pieces: IndexArray  # (N, 4): true negatives, false positives, false negatives, true positives
    provided: frozenset[OutputKind] = ALL_OUTPUTS  # The other outputs have no metrics.

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        arrays: dict[str, Any] = {
            name: np.concatenate([p.arrays[name] for p in parts]) for name in parts[0].arrays
        }
        return replace(parts[0], **arrays)

    @property
    def arrays(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "provided"}

    @property
    def is_typed(self) -> BoolArray:
        """Whether each row's manipulation types are known. A plain `fake` label gives none."""
        is_typed: BoolArray = ~self.fake | self.scene | self.types.any(axis=1)
        return is_typed

    def select(self, rows: BoolArray | IndexArray) -> Self:
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return replace(self, **{name: x.take(rows, axis=0) for name, x in self.arrays.items()})

    def rank_by_scene(self, scene_scores: Float64Array) -> Self:
        """Return a copy that ranks by `scene_scores`. With no detector, unflagged logits tie."""
        return replace(self, scores=scene_scores)

    def replace_rows(self, rows: IndexArray, others: Self) -> Self:
        """Return a copy in which `others` replaces `rows`."""
        arrays = {name: array.copy() for name, array in self.arrays.items()}
        for name, array in arrays.items():
            array[rows] = getattr(others, name)
        return replace(self, **arrays, provided=self.provided | others.provided)


def compute_row_metrics(detections: Detections, labels: Labels) -> RowMetrics:
    """Compare every row with its labels. Aggregate only the rows in `labels.known`."""
    given = detections.has_box
    # Most pieces are true negatives, so count the others.
    marked, count = detections.marked, len(given)
    others = np.flatnonzero(marked | labels.pieces)
    cells = 4 * labels.piece_rows[others] + 2 * labels.pieces[others] + marked[others]
    pieces = np.bincount(cells, minlength=4 * count).reshape(count, 4)
    pieces[:, 0] = labels.piece_counts - pieces[:, 1] - pieces[:, 2] - pieces[:, 3]
    pieces[~labels.words_known] = 0
    return RowMetrics(
        fake=labels.fake,
        scene=labels.scene,
        types=labels.types,
        scores=detections.ranking_scores,
        flags=detections.flags,
        type_logits=detections.type_logits,
        iou=compute_row_iou(detections.boxes, labels),
        box_expected=labels.boxes[:, 2] > 0,
        box_given=given,
        pieces=pieces,
        provided=detections.provided,
    )


def compute_row_iou(boxes: Float32Array, labels: Labels) -> Float32Array:
    """Return each row's IoU: 1 if rightly no box is given, and NaN if the box is not annotated."""
    target = convert_cxcywh_to_xyxy(labels.boxes)
    iou = compute_box_iou(convert_cxcywh_to_xyxy(boxes), target)
    # The original tests only the left edge, so a face that touches it counts as no box.
    is_empty = np.where(labels.dgm4, target[:, 0] == 0, labels.boxes[:, 2] == 0)
    iou[is_empty & ~find_given_boxes(boxes)] = 1
    iou[np.isnan(target[:, 0])] = np.nan
    return iou


def compute_box_iou(first: Float32Array, second: Float32Array) -> Float32Array:
    """Return the IoU of each pair of corner boxes; 0 where both are empty."""
    (ax0, ay0, ax1, ay1), (bx0, by0, bx1, by1) = first.T, second.T
    width = np.maximum(np.minimum(ax1, bx1) - np.maximum(ax0, bx0), 0)
    height = np.maximum(np.minimum(ay1, by1) - np.maximum(ay0, by0), 0)
    overlap = width * height
    union = (ax1 - ax0) * (ay1 - ay0) + (bx1 - bx0) * (by1 - by0) - overlap
    iou: Float32Array = np.divide(overlap, union, out=np.zeros_like(overlap), where=union > 0)
    return iou
