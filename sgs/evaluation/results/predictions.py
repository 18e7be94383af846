"""One row a record, as the predictions file and `predict` give them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from hammer.config import TYPES
from sgs.base.store import Row
from sgs.data.record import FAKE_CLASSES
from sgs.evaluation.inference.arrays import TEXT_TYPES
from sgs.evaluation.inference.items import Item
from sgs.evaluation.metrics.grades import grade_detections
from sgs.evaluation.results.evaluation import Evaluation
from sgs.fusion.arrays import (
    NEGATIVE_LOGIT,
    BoolArray,
    Detections,
    Float32Array,
    Float64Array,
    IndexArray,
    convert_cxcywh_to_xyxy,
    select_pieces,
)
from sgs.fusion.fuse import FusedOutputs
from sgs.fusion.rule import FULL_STRENGTH_WEIGHT
from sgs.scoring.base import HEAD_CUES

VERSION = 1
RECORD_FIELDS = ("id", "image", "text", "fake_cls", "fake_image_box", "fake_text_pos")
RESULT_FIELDS = (
    *("width", "height"),
    *("hammer_score", "hammer_flag", "hammer_types", "hammer_box", "hammer_words"),
    *(f"sim_{cue}" for cue in HEAD_CUES),
    *("scene_score", "scene_flag", "subject_box", "scene_box", "scene_words"),
    *("fused_score", "fused_flag", "fused_box", "fused_words"),
)


def build_prediction_rows(
    evaluation: Evaluation, rows: Sequence[int] | None = None
) -> Iterator[Row]:
    """Yield the predictions of `rows`, by default of every row."""
    indices = np.arange(len(evaluation.items)) if rows is None else np.array(rows, dtype=np.intp)
    columns, detector = _build_columns(evaluation, indices), evaluation.inference.pipeline.detector
    name = detector and detector.name
    skipped = evaluation.fused.skipped if evaluation.fused else None
    for position, index in enumerate(indices.tolist()):
        item, image = evaluation.items[index], evaluation.inference.images[index]
        record = item.record
        row: Row = {
            "version": VERSION,
            "row": item.row,
            "id": record.id,
            "image": record.image,
            "text": record.text,
            "fake_cls": record.fake_cls,
            "fake_image_box": record.box,
            "fake_text_pos": record.word_positions,
            "dataset": record.dataset,
            "image_sha256": item.image_sha256,
            **dict.fromkeys([*RESULT_FIELDS, "fused_types", *columns]),
        }
        notes = []
        if image is not None:
            row["width"], row["height"] = image.size
            row |= {name: column[position] for name, column in columns.items()}
            row |= evaluation.inference.get_details(item)
            if image.truncated:
                notes.append("The JPEG is truncated; its missing part was scored as flat colour.")
            if skipped is not None and skipped[item.row]:
                row |= {name: None for name in row if name.startswith("hammer_")}
                notes.append(f"The cascade skipped {name}.")
            elif item.caption.cut and evaluation.inference.pipeline.detector_stage:
                notes.append(f"The caption was cut; {name} read only its start.")
        yield {**row, "notes": notes, "error": evaluation.errors.get(item.row)}


def get_final_system(row: Mapping[str, Any]) -> str:
    """Return the most complete result that the row has: fused, the detector's or the scene's."""
    return next(name for name in ("fused", "hammer", "scene") if row[f"{name}_flag"] is not None)


def _build_columns(evaluation: Evaluation, rows: IndexArray) -> dict[str, list[Any]]:
    images, outputs = evaluation.inference.images, evaluation.outputs
    sizes = np.array([image.size * 2 if image else [0] * 4 for image in images])[rows]
    items = [evaluation.items[row] for row in rows.tolist()]
    pieces, piece_rows = select_pieces(rows, evaluation.labels.piece_counts)
    selection = rows, pieces, piece_rows
    columns: dict[str, list[Any]] = {}

    def add_columns(prefix: str, detections: Detections) -> None:
        detections = detections.select(rows, pieces)
        boxes = np.where(detections.has_box[:, None], detections.boxes, np.nan)
        columns[f"{prefix}_score"] = detections.scores.tolist()
        columns[f"{prefix}_flag"] = detections.flags.tolist()
        columns[f"{prefix}_box"] = _convert_to_pixel_boxes(boxes, sizes)
        if detections.ranks_by_logit:
            columns[f"{prefix}_logit"] = detections.ranking_scores.tolist()
        if "tokens" in detections.provided:
            counts = grade_detections(detections, evaluation.labels.select(*selection)).pieces
            columns[f"{prefix}_token_counts"] = counts.tolist()
            columns[f"{prefix}_words"] = _list_marked_words(items, piece_rows, detections.marked)

    if outputs.base:
        add_columns("hammer", outputs.base)
    if outputs.base and "types" in outputs.base.provided:
        present = (outputs.base.type_logits[rows] >= 0).tolist()
        columns["hammer_types"] = [list(compress(TYPES, row)) for row in present]
        columns["hammer_type_logits"] = outputs.base.type_logits[rows].tolist()
    if evaluation.scene and outputs.scene:
        add_columns("scene", evaluation.scene.detections)
        scores = {"scene_score": evaluation.scene.scene_scores}
        scores |= {f"cue_{name}": values for name, values in outputs.scene.cues.items()}
        for name, values in scores.items():
            columns[name] = [None if math.isnan(v) else v for v in values[rows].tolist()]
        columns["subject_box"] = _convert_to_pixel_boxes(outputs.scene.subject_boxes[rows], sizes)
    if evaluation.fused:
        add_columns("fused", evaluation.fused.detections)
        columns["fused_types"] = _list_fused_types(evaluation, evaluation.fused, rows)
    columns["caption_score"] = _compute_caption_scores(evaluation, rows).tolist()
    return columns


def _list_fused_types(
    evaluation: Evaluation, fused: FusedOutputs, rows: IndexArray
) -> list[list[str]]:
    """The detector's types, and `scene_mismatch` where the scene's flag reaches the verdict."""
    is_target = (
        "binary" in evaluation.config.fusion.targets and evaluation.config.fusion.binary_weight > 0
    )
    is_mismatch = fused.scene_flags & fused.detections.flags & is_target
    present = np.column_stack([fused.detections.type_logits >= 0, is_mismatch])[rows]
    return [list(compress(FAKE_CLASSES, row)) for row in present.tolist()]


def _compute_caption_scores(evaluation: Evaluation, rows: IndexArray) -> Float64Array:
    """Return the probability that the caption is manipulated, whatever the picture shows."""
    outputs, setting = evaluation.outputs, evaluation.fusion
    # The store may hold the detector's outputs for a skipped row.
    base = evaluation.fused.base if evaluation.fused else outputs.base
    log_odds = np.full(len(rows), NEGATIVE_LOGIT)
    if base and "types" in base.provided:
        log_odds[:] = base.type_logits[rows, TEXT_TYPES].max(axis=1)
    elif base:
        log_odds[:] = base.binary_logits[rows, 1] - base.binary_logits[rows, 0]
    if outputs.scene and setting and (not base or "binary" in setting.config.targets):
        cues = {name: values[rows] for name, values in outputs.scene.cues.items()}
        excess = setting.compute_excess(setting.compute_evidence(cues), "caption")
        log_odds = np.fmax(log_odds, FULL_STRENGTH_WEIGHT * excess)
    scores: Float64Array = (1 + np.tanh(log_odds / 2)) / 2  # SciPy's `expit` is slow to import.
    return scores


def _convert_to_pixel_boxes(boxes: Float32Array, sizes: IndexArray) -> list[list[float] | None]:
    pixels = (convert_cxcywh_to_xyxy(boxes) * sizes).round(3).tolist()
    return [None if math.isnan(box[0]) else box for box in pixels]


def _list_marked_words(
    items: Sequence[Item], piece_rows: IndexArray, marked: BoolArray
) -> list[list[Row]]:
    """A word is marked if any of its pieces is."""
    indices: list[set[int]] = [set() for _ in items]
    words = np.concatenate([item.caption.words for item in items])[marked]
    rows = piece_rows[marked]
    for row, word in zip(rows.tolist(), words.tolist(), strict=True):
        indices[row].add(word)
    return [
        _format_words(item, found) if found else []
        for item, found in zip(items, indices, strict=True)
    ]


def _format_words(item: Item, indices: set[int]) -> list[Row]:
    words = item.record.text.split()
    return [{"index": index, "text": words[index]} for index in sorted(indices)]
