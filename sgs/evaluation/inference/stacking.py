"""Stack the stages' per-row outputs into the arrays that fusion takes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sgs.base.errors import InputError
from sgs.base.limits import MAX_IMAGE_SIDE
from sgs.data.decoding import MISSING_IMAGE, ImageInfo
from sgs.detectors.base import BaseDetector, DetectorOutput
from sgs.detectors.detection import check_box_units
from sgs.detectors.predictions import RecordedOutput
from sgs.evaluation.inference.items import Item
from sgs.evaluation.inference.labels import get_piece_labels
from sgs.evaluation.inference.pipeline import Pipeline
from sgs.evaluation.inference.stores import RunStores
from sgs.fusion.outputs import (
    NEGATIVE_LOGIT,
    NO_BOX,
    Detections,
    Float32Array,
    Float64Array,
    IndexArray,
    OutputKind,
    RawOutputs,
    SceneOutputs,
    convert_xyxy_to_cxcywh,
)

IMAGE_TYPES, TEXT_TYPES = slice(0, 2), slice(2, 4)  # Of the type logits.


def stack_outputs(items: Sequence[Item], pipeline: Pipeline, stores: RunStores) -> RawOutputs:
    """Stack the stored outputs of `items` into arrays.

    A row with no output, because of an error or the cascade, has no detection and NaN cues.
    """
    piece_offsets = np.cumsum([0, *(len(item.caption.words) for item in items)])
    word_offsets = np.cumsum([0, *(len(item.record.text.split()) for item in items)])
    piece_rows = np.repeat(np.arange(len(items)), np.diff(piece_offsets))
    piece_words = np.concatenate([item.caption.words for item in items]) + word_offsets[piece_rows]
    base = scene = None
    if detector := pipeline.detector:
        stage = pipeline.detector_stage
        outputs = stores.get_outputs(stage, items) if stage else stores.tables.detections or ()
        if stage:  # `Pipeline.join_tables` checks a table before any model runs.
            check_box_units(detector, outputs)
        images = stores.get_outputs(pipeline.images, items)
        base = _stack_detections(items, images, detector, outputs, piece_offsets)
    if pipeline.fusion:
        scene = _stack_scene_outputs(items, pipeline, stores, word_offsets)
    return RawOutputs(piece_rows, piece_words, base, scene)


def stack_cues(
    items: Sequence[Item], pipeline: Pipeline, stores: RunStores
) -> dict[str, Float64Array]:
    """Return the values (N,) of each scorer's and table's cues, with NaN for an abstention."""
    cues: dict[str, Float64Array] = {}
    for stage in pipeline.scorers:
        values = [output.cues if output else {} for output in stores.get_outputs(stage, items)]
        cues |= {name: np.array([row.get(name) for row in values], float) for name in stage.cues}
    rows = [item.row for item in items]
    return cues | {name: values[rows] for name, values in stores.tables.cues.items()}


def _stack_scene_outputs(
    items: Sequence[Item],
    pipeline: Pipeline,
    stores: RunStores,
    word_offsets: IndexArray,
) -> SceneOutputs:
    conflicts = {}
    for stage in pipeline.scorers:
        for name in (name for name, kind in stage.cues.items() if kind == "caption"):
            values = conflicts[name] = np.zeros(word_offsets[-1], dtype=np.float32)
            for index, output in enumerate(stores.get_outputs(stage, items)):
                if output and name in output.words:
                    values[word_offsets[index] : word_offsets[index + 1]] = output.words[name]
    boxes = np.full((len(items), 4), np.nan, dtype=np.float32)
    provided: set[OutputKind] = {"tokens"} if conflicts else set()
    if pipeline.masks:
        provided.add("box")
        for index, output in enumerate(stores.get_outputs(pipeline.masks, items)):
            if output and output.subject:
                boxes[index] = output.subject.box
    cues = stack_cues(items, pipeline, stores)
    return SceneOutputs(cues, convert_xyxy_to_cxcywh(boxes), conflicts, frozenset(provided))


def _stack_detections(
    items: Sequence[Item],
    images: Sequence[ImageInfo | None],
    detector: BaseDetector,
    outputs: Sequence[DetectorOutput | None],
    offsets: IndexArray,
) -> Detections:
    stacked = Detections.create_empty(len(items), offsets[-1])
    token_logits = stacked.token_logits.reshape(-1)
    for index, (item, image, output) in enumerate(zip(items, images, outputs, strict=True)):
        if output is None:
            continue
        stacked.binary_logits[index] = output.binary_logits
        if output.box is not None:
            stacked.boxes[index] = output.box
        if output.corners and image:
            if image is MISSING_IMAGE and not detector.has_pixel_boxes:
                _check_box_without_size(item, output.corners)
            corners = np.array(output.corners) / (image.size * 2)
            stacked.boxes[index] = convert_xyxy_to_cxcywh(corners)
        if output.word_indices:
            pieces = np.flatnonzero(np.isin(item.caption.words, output.word_indices))
            if isinstance(output, RecordedOutput):
                labels = get_piece_labels(item, detector.tokenizer_spec.max_words)
                pieces = output.select_marked_pieces(pieces, item.caption.words, labels)
            stacked.token_logits[offsets[index] + pieces, 1] = -NEGATIVE_LOGIT
        if output.type_logits is not None:
            stacked.type_logits[index] = output.type_logits
        if output.token_logits is not None:  # A built-in network's output.
            token_logits[2 * offsets[index] : 2 * offsets[index + 1]] = output.token_logits
            if not item.record.text.strip() and item.record.dataset != "dgm4":
                _exclude_text_edits(stacked.binary_logits[index], stacked.type_logits[index])
    return replace(stacked, provided=detector.provided, ranks_by_logit=detector.ranks_by_logit)


def _check_box_without_size(item: Item, corners: Sequence[float]) -> None:
    """Raise InputError if deciding whether `corners` mean "no box" requires the image's size."""
    if NO_BOX <= max(corners) < NO_BOX * MAX_IMAGE_SIDE:
        raise InputError(
            f"The table's box {list(corners)} for row {item.row} is so near the origin that only "
            f"the size of the missing image {item.record.source!s} can tell whether it means "
            '"no box". Provide the images, or leave such boxes empty.'
        )


def _exclude_text_edits(binary_logits: Float32Array, type_logits: Float32Array) -> None:
    """Remove text edits from the logits of a row with no caption, in place.

    A detector can classify a missing caption as a swapped caption.
    """
    image_logit = type_logits[IMAGE_TYPES].max()
    if image_logit < 0 <= type_logits[TEXT_TYPES].max():
        binary_logits[1] = min(binary_logits[1], binary_logits[0] + image_logit)
    type_logits[TEXT_TYPES] = NEGATIVE_LOGIT
