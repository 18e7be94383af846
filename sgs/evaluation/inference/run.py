"""The test loop: run each stage on the items that its store has no output for."""

import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from sgs.base.errors import InputError
from sgs.base.progress import show_progress_bar
from sgs.data.decoding import MISSING_IMAGE, ImageInfo
from sgs.data.images import TRUNCATED, decode_record_image, format_image_error, read_image_size
from sgs.data.masks import PackedMask
from sgs.data.perturbations import transform_box
from sgs.data.record import ReadSummary, Record
from sgs.evaluation.inference.items import Item, group_into_batches
from sgs.evaluation.inference.labels import Labels, build_labels, get_piece_labels
from sgs.evaluation.inference.pipeline import Pipeline
from sgs.evaluation.inference.runner import StageRunner, find_pending_items
from sgs.evaluation.inference.stacking import stack_outputs
from sgs.evaluation.inference.stores import RunStores
from sgs.fusion.outputs import Float32Array, RawOutputs
from sgs.runtime.processes import SINGLE_PROCESS, ProcessGroup
from sgs.scoring.base import Scores

MIN_BOX_SHARE_INSIDE = 0.5  # Face detectors' boxes often extend a little past the image.
HEADER_BATCH_SIZE = 4096


@dataclass(frozen=True)
class Inference:
    pipeline: Pipeline
    stores: RunStores
    items: Sequence[Item]  # Their boxes are in the coordinates of the perturbed images.
    images: Sequence[ImageInfo | None]  # None for an error.
    errors: Mapping[int, str]  # By row.
    outputs: RawOutputs

    @property
    def read_summary(self) -> ReadSummary:
        """The files that the records came from; empty for records built in memory."""
        return self.items[0].record.read_summary or ReadSummary()

    @cached_property
    def labels(self) -> Labels:
        sizes = [image.size if image else None for image in self.images]
        max_words = self.pipeline.tokenizer_spec.max_words
        pieces = [get_piece_labels(item, max_words) for item in self.items]
        return build_labels([item.record for item in self.items], sizes, pieces)

    def list_subjects(self) -> list[PackedMask | None]:
        """Return each row's subject mask, or None where it has none."""
        masks = self.pipeline.masks
        outputs = self.stores.get_outputs(masks, self.items) if masks else [None] * len(self.items)
        return [output.subject if output else None for output in outputs]

    def list_embeddings(self) -> list[dict[str, Float32Array]]:
        """Return each row's embeddings, as copies: rows with equal inputs share an output."""
        rows = self._merge_scorer_outputs(lambda output: output.embeddings)
        return [{name: vector.copy() for name, vector in row.items()} for row in rows]

    def list_details(self) -> list[dict[str, Any]]:
        return self._merge_scorer_outputs(lambda output: output.details)

    def _merge_scorer_outputs[T](
        self, get_values: Callable[[Scores], Mapping[str, T]]
    ) -> list[dict[str, T]]:
        rows: list[dict[str, T]] = [{} for _ in self.items]
        for stage in self.pipeline.scorers:
            for row, output in zip(rows, self.stores.get_outputs(stage, self.items), strict=True):
                row.update(get_values(output) if output else {})
        return rows


def run_inference(
    items: Sequence[Item],
    pipeline: Pipeline,
    output_directory: Path | None = None,
    *,
    show_progress: bool = True,
    processes: ProcessGroup = SINGLE_PROCESS,
) -> Inference:
    """Compute the outputs that are not stored under `output_directory`, and return all outputs.

    Each of `processes` calls this with all the items, and computes a subset of them.
    """
    stores = RunStores(pipeline, items, output_directory)
    is_shown = show_progress and processes.is_main
    if is_shown and output_directory is not None:
        _print_reused_rows(pipeline, stores, len(items))
    if not pipeline.needs_images and all(isinstance(i.record.source, str) for i in items):
        _read_image_sizes(items, pipeline, stores, is_shown)
    pending = {s: find_pending_items(s, items, pipeline, stores) for s in pipeline.stages}
    if stages := [stage for stage in pending if pending[stage]]:
        from sgs.evaluation.inference.batches import decode_batches
        from sgs.runtime.device import Runtime, enforce_ieee_float32

        config, rows = pipeline.config, {item.row for stage in stages for item in pending[stage]}
        runtime = Runtime.select(config.device, config.precision)
        # Batches are formed before dropping stored rows, so a resumed run has the same batches.
        groups = group_into_batches(items, min(config.batch_size_val, runtime.batch_size))
        groups = [[i for i in g if i.row in rows] for g in groups[processes.rank :: processes.size]]
        with decode_batches(
            list(filter(None, groups)),
            {s.name: transform for s in stages if (transform := s.get_image_transform())},
            runtime.device,
            keep_images=any(stage.needs_images for stage in stages),
            workers=config.workers,
        ) as batches:
            with enforce_ieee_float32():
                pipeline.load_models(stages, runtime)
            row_count = sum(map(len, groups))
            with (
                show_progress_bar("Scoring", row_count, is_shown) as advance_progress,
                ThreadPoolExecutor(1) as writer,
            ):
                runner = StageRunner(pipeline, stores, runtime, writer)
                for batch in batches:
                    stores.decode_errors |= batch.decoded.errors
                    for stage in stages:
                        runner.run_stage(stage, batch)
                    advance_progress(len(batch.items))
                runner.wait_for_writes(stages)
    if processes.size > 1:
        stores.merge_processes(processes)
    # Added last and in memory only, since a placeholder must never be stored.
    stores.stores[pipeline.images].outputs |= dict.fromkeys(stores.missing_images, MISSING_IMAGE)
    images, errors = stores.get_outputs(pipeline.images, items), {}
    for item, image in zip(items, images, strict=True):
        if error := _find_decode_error(item, stores) or _find_image_error(item.record, image):
            errors[item.row], images[item.row] = error, None
    outputs = stack_outputs(items, pipeline, stores)
    for row in _find_rows_without_detection(pipeline, stores, outputs):
        images[row] = None
        errors.setdefault(row, "The run in `detector_table` has no detector score for this row.")
    items = list(map(_transform_item_box, items, images))
    return Inference(pipeline, stores, items, images, dict(sorted(errors.items())), outputs)


def _read_image_sizes(
    items: Sequence[Item], pipeline: Pipeline, stores: RunStores, show_progress: bool
) -> None:
    """Store the sizes that are missing, for a run in which no model reads the pixels."""
    pending = find_pending_items(pipeline.images, items, pipeline, stores)
    records = {item.image_key: item.record for item in pending}
    is_shown = show_progress and len(records) > HEADER_BATCH_SIZE
    with show_progress_bar("Reading sizes", len(records), is_shown, "images") as advance_progress:
        for keys in batched(records, HEADER_BATCH_SIZE):
            sizes = {}
            for key in keys:
                try:
                    sizes[key] = ImageInfo(read_image_size(records[key]), truncated=False)
                except InputError as error:
                    stores.decode_errors[key] = str(error)
            stores.stores[pipeline.images].add_outputs(sizes, "cpu")
            advance_progress(len(keys))


def _transform_item_box(item: Item, image: ImageInfo | None) -> Item:
    record = item.record
    if record.perturbation is None or image is None:
        return item
    box = transform_box(record.box, image.size, record.perturbation)
    return replace(item, record=replace(record, box=box))


def _find_rows_without_detection(
    pipeline: Pipeline, stores: RunStores, outputs: RawOutputs
) -> list[int]:
    """Return the rows with no output in the detector's table, except those the cascade skips."""
    is_missing = np.array([output is None for output in stores.tables.detections or ()], dtype=bool)
    fusion = pipeline.fusion
    if is_missing.any() and fusion and outputs.scene and fusion.config.cascade == "skip":
        is_missing &= ~(fusion.compute_excess(fusion.compute_evidence(outputs.scene.cues)) > 0)
    rows: list[int] = np.flatnonzero(is_missing).tolist()
    return rows


def _print_reused_rows(pipeline: Pipeline, stores: RunStores, row_count: int) -> None:
    """Print each model's number of stored rows, if any stage has a stored row."""
    counts = {stage: stores.count_stored_rows(stage) for stage in pipeline.stages}
    parts = [
        f"{count:,} of {row_count:,} rows for {stage.display_name}"
        for stage, count in counts.items()
        if stage is not pipeline.images
    ]
    if parts and any(counts.values()):
        print(f"Reused stored outputs: {', '.join(parts)}.", file=sys.stderr)


def _find_decode_error(item: Item, stores: RunStores) -> str | None:
    """Return why the item's image cannot be decoded, with the name of the item's own file."""
    error = stores.decode_errors.get(item.image_key)
    # Files with equal content share an image key, and so the first file's message.
    if error and isinstance(source := item.record.source, str) and source not in error:
        try:
            decode_record_image(item.record)
        except InputError as own_error:
            return str(own_error)
    return error


def _find_image_error(record: Record, image: ImageInfo | None) -> str | None:
    if image and image.truncated and not record.has_dgm4_labels:
        return format_image_error(record.source, TRUNCATED)
    if record.box and image and image is not MISSING_IMAGE:
        (xmin, ymin, xmax, ymax), (width, height) = record.box, image.size
        overlap = max(min(xmax, width) - max(xmin, 0), 0) * max(min(ymax, height) - max(ymin, 0), 0)
        if xmax > xmin and overlap < MIN_BOX_SHARE_INSIDE * (xmax - xmin) * (ymax - ymin):
            return (
                f"fake_image_box {list(record.box)} lies outside the {width}×{height} image by "
                "more than half its area."
            )
    return None
