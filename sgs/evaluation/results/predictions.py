"""Fuse and grade a run's outputs, and arrange them as the columns of its predictions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from hammer.config import TYPES
from sgs.base.store import Row
from sgs.data.classes import GENERATED_IMAGE, SCENE_MISMATCH
from sgs.data.decoding import MISSING_IMAGE
from sgs.data.predictions import RESULT_FIELDS, VERSION
from sgs.evaluation.inference.head_stage import build_caption_notes
from sgs.evaluation.inference.items import Item
from sgs.evaluation.inference.labels import Labels
from sgs.evaluation.inference.run import Inference
from sgs.evaluation.inference.stacking import TEXT_TYPES
from sgs.evaluation.metrics.row_metrics import compute_row_metrics
from sgs.fusion.fuse import FusedOutputs, fuse_outputs
from sgs.fusion.outputs import (
    NEGATIVE_LOGIT,
    BoolArray,
    Detections,
    Float32Array,
    Float64Array,
    IndexArray,
    RawOutputs,
    convert_cxcywh_to_xyxy,
)
from sgs.fusion.rule import FULL_STRENGTH_WEIGHT
from sgs.fusion.setting import FusionSetting
from sgs.scoring.cue_specs import SIMILARITY_LABELS

SCENE_TYPES = (SCENE_MISMATCH, GENERATED_IMAGE)


def build_columns(inference: Inference, setting: FusionSetting | None) -> dict[str, list[Any]]:
    """Return the predictions by field, with the scene's cues fused under `setting`."""
    items, images, outputs = inference.items, inference.images, inference.outputs
    fused = fuse_outputs(outputs, setting) if setting and outputs.base else None
    results = _build_result_columns(inference, setting, fused)
    for row in inference.errors:
        for column in results.values():
            column[row] = None
    skipped = fused.skipped if fused else np.zeros(len(items), dtype=bool)
    for row in np.flatnonzero(skipped).tolist():
        for name in (name for name in results if name.startswith("hammer_")):
            results[name][row] = None
    records = [item.record for item in items]
    texts = [record.text for record in records]
    judged = set(compress(texts, (cue is not None for cue in results.get("cue_bg_text", ()))))
    head_notes = build_caption_notes(inference.pipeline.scorers, texts, judged)
    scene_index = RESULT_FIELDS.index("scene_score")
    fields = (
        *RESULT_FIELDS[:scene_index],
        *SIMILARITY_LABELS,
        *RESULT_FIELDS[scene_index:],
        "scene_types",
        "fused_types",
    )
    return {
        "version": [VERSION] * len(items),
        "row": [item.row for item in items],
        "id": [record.id for record in records],
        "image": [record.image for record in records],
        "text": texts,
        "fake_cls": [record.fake_cls for record in records],
        "fake_image_box": [record.box for record in records],
        "fake_text_pos": [record.word_positions for record in records],
        "dataset": [record.dataset for record in records],
        "image_sha256": [item.image_sha256 for item in items],
        **{name: [None] * len(items) for name in fields},
        **results,
        "news_item": [record.news_item for record in records],
        "tokenizer": [str(inference.pipeline.tokenizer_spec)] * len(items),
        "notes": [
            [*_list_notes(inference, item, is_skipped), *head_notes.get(item.record.text, ())]
            if image
            else []
            for item, image, is_skipped in zip(items, images, skipped.tolist(), strict=True)
        ],
        "error": [inference.errors.get(item.row) for item in items],
    }


def _list_notes(inference: Inference, item: Item, is_skipped: bool) -> list[str]:
    notes, image, detector = [], inference.images[item.row], inference.pipeline.detector
    if image and image.truncated:
        notes.append("The JPEG is truncated; its missing part was scored as flat colour.")
    if detector and is_skipped:
        notes.append(f"The cascade skipped {detector.name}.")
    elif detector and detector.runs_model and item.caption.cut:
        notes.append(f"The caption was cut; {detector.name} read only its start.")
    return notes


def _build_result_columns(
    inference: Inference, setting: FusionSetting | None, fused: FusedOutputs | None
) -> dict[str, list[Any]]:
    items, outputs, labels = inference.items, inference.outputs, inference.labels
    scales = np.tile([image.size if image else (0, 0) for image in inference.images], 2)
    sizes = [None if not i or i is MISSING_IMAGE else i.size for i in inference.images]
    columns: dict[str, list[Any]] = {
        "width": [size and size[0] for size in sizes],
        "height": [size and size[1] for size in sizes],
    }
    if outputs.base:
        columns |= _build_system_columns("hammer", outputs.base, items, labels, scales)
    if outputs.base and "types" in outputs.base.provided:
        present = (outputs.base.type_logits >= 0).tolist()
        columns["hammer_types"] = [list(compress(TYPES, row)) for row in present]
        columns["hammer_type_logits"] = outputs.base.type_logits.tolist()
    if setting and outputs.scene:
        scene = fuse_outputs(replace(outputs, base=None), setting)
        columns |= _build_system_columns("scene", scene.detections, items, labels, scales)
        columns["scene_score"] = _convert_to_optional(scene.scene_scores)
        columns |= {f"cue_{n}": _convert_to_optional(v) for n, v in outputs.scene.cues.items()}
        types = np.column_stack(setting.find_scene_types(outputs.scene.cues))
        columns["scene_types"] = [list(compress(SCENE_TYPES, row)) for row in types.tolist()]
        columns["subject_box"] = _convert_to_pixel_boxes(outputs.scene.subject_boxes, scales)
    if setting and fused:
        columns |= _build_system_columns("fused", fused.detections, items, labels, scales)
        columns["fused_types"] = _list_fused_types(fused, setting, columns["scene_types"])
    # The store may hold the detector's outputs for a row that the cascade skips.
    outputs = replace(outputs, base=fused.base) if fused else outputs
    columns["caption_score"] = _compute_caption_scores(outputs, setting, len(items)).tolist()
    details = inference.list_details()
    names = dict.fromkeys(name for row in details for name in row)
    return columns | {name: [row.get(name) for row in details] for name in names}


def _build_system_columns(
    system: str, detections: Detections, items: Sequence[Item], labels: Labels, scales: IndexArray
) -> dict[str, list[Any]]:
    row_metrics = compute_row_metrics(detections, labels)
    boxes = np.where(detections.has_box[:, None], detections.boxes, np.nan)
    columns: dict[str, list[Any]] = {
        "score": detections.scores.tolist(),
        "flag": detections.flags.tolist(),
        "box": _convert_to_pixel_boxes(boxes, scales),
    }
    if detections.ranks_by_logit:
        columns["logit"] = detections.ranking_scores.tolist()
    if "box" in detections.provided:
        columns["iou"] = _convert_to_optional(row_metrics.iou)
    if "tokens" in detections.provided:
        columns["token_counts"] = row_metrics.pieces.tolist()
        columns["tokens"] = _list_marked_pieces(labels, detections.marked)
        columns["words"] = list(map(_list_marked_words, items, columns["tokens"]))
    return {f"{system}_{name}": column for name, column in columns.items()}


def _list_fused_types(
    fused: FusedOutputs, setting: FusionSetting, scene_types: list[list[str]]
) -> list[list[str]]:
    """List the detector's types, and the scene's types where the scene's flag is fused."""
    is_target = "binary" in setting.config.targets and setting.config.binary_weight > 0
    present, flags = (fused.detections.type_logits >= 0).tolist(), fused.detections.flags.tolist()
    return [
        [*compress(TYPES, row), *(types if is_target and is_flagged else ())]
        for row, types, is_flagged in zip(present, scene_types, flags, strict=True)
    ]


def _compute_caption_scores(
    outputs: RawOutputs, setting: FusionSetting | None, row_count: int
) -> Float64Array:
    """Return the probability that the caption is manipulated, whatever the picture shows."""
    base, log_odds = outputs.base, np.full(row_count, NEGATIVE_LOGIT)
    if base and "types" in base.provided:
        log_odds[:] = base.type_logits[:, TEXT_TYPES].max(axis=1)
    elif base:
        log_odds[:] = base.binary_logits[:, 1] - base.binary_logits[:, 0]
    if outputs.scene and setting and (not base or "binary" in setting.config.targets):
        excess = setting.compute_excess(setting.compute_evidence(outputs.scene.cues), "caption")
        log_odds = np.fmax(log_odds, FULL_STRENGTH_WEIGHT * excess)
    scores: Float64Array = (1 + np.tanh(log_odds / 2)) / 2  # SciPy's `expit` is slow to import.
    return scores


def _convert_to_optional(values: Float32Array | Float64Array) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.tolist()]


def _convert_to_pixel_boxes(boxes: Float32Array, scales: IndexArray) -> list[list[float] | None]:
    pixels = (convert_cxcywh_to_xyxy(boxes) * scales).round(3).tolist()
    return [None if math.isnan(box[0]) else box for box in pixels]


def _list_marked_pieces(labels: Labels, marked: BoolArray) -> list[list[int]]:
    """List each row's marked pieces, by their index within the row."""
    indices: list[list[int]] = [[] for _ in labels.piece_counts]
    rows, starts = labels.piece_rows[marked], np.cumsum(labels.piece_counts) - labels.piece_counts
    pieces = np.flatnonzero(marked) - starts[rows]
    for row, piece in zip(rows.tolist(), pieces.tolist(), strict=True):
        indices[row].append(piece)
    return indices


def _list_marked_words(item: Item, pieces: list[int]) -> list[Row]:
    """List the words of the caption that contain any of `pieces`."""
    if not pieces:
        return []
    words, indices = item.record.text.split(), set(item.caption.words[pieces].tolist())
    return [{"index": index, "text": words[index]} for index in sorted(indices)]
