"""The stages of detectors that take whole images, or whose outputs depend on the batch."""

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from sgs.base.errors import InputError
from sgs.base.store import hash_values
from sgs.data.images import decode_record_image
from sgs.detectors.base import BaseDetector, DetectorOutput
from sgs.detectors.plugin import PluginDetector
from sgs.evaluation.inference.items import FixedBatch, Item
from sgs.evaluation.inference.stages import DetectorStage, Model, Stage
from sgs.scoring.base import Sample

if TYPE_CHECKING:
    from sgs.evaluation.inference.batches import Batch
    from sgs.runtime.device import Runtime


def build_detector_stage(detector: BaseDetector) -> Stage[DetectorOutput]:
    if isinstance(detector, PluginDetector):
        return PluginDetectorStage(detector)
    return FixedBatchStage(detector) if detector.fixed_batch_size else DetectorStage(detector)


class PluginDetectorStage(Stage[DetectorOutput]):
    name = "detector"
    parse_output = DetectorOutput.parse
    needs_images = True

    def __init__(self, detector: PluginDetector) -> None:
        self.detector = detector

    @property
    def display_name(self) -> str:
        return self.detector.name

    def get_settings(self) -> dict[str, object]:
        return self.detector.get_settings()

    def describe_runtime(self, runtime: "Runtime") -> str:
        return runtime.device.type  # The plugin selects its dtype.

    def load_model(self, runtime: "Runtime") -> Model[DetectorOutput]:
        model = self.detector.plugin.build(runtime)

        def run_batch(batch: "Batch") -> list[DetectorOutput]:
            samples = [
                Sample(image.copy(), item.record.text, None)
                for item, image in zip(batch.items, batch.images, strict=True)
            ]
            return self.detector.convert_results(model(list(samples)), samples)

        return run_batch


class FixedBatchStage(DetectorStage):
    """Computes an item's whole `FixedBatch`, whichever of its rows the test loop requests.

    As a result, resuming, the cascade and the loop's batch size cannot change an output.
    """

    def get_key(self, item: Item) -> str:
        return hash_values(_get_fixed_batch(item).key, item.batch_index)

    def load_model(self, runtime: "Runtime") -> Model[DetectorOutput]:
        import torch

        model, transform = self.detector.load_model(runtime), self.get_image_transform()
        batch_outputs: dict[str, DetectorOutput] = {}  # The outputs of one fixed batch, by key.

        def run_fixed_batch(batch: FixedBatch) -> None:
            pixels, keys, captions = [], [], []
            for index, (record, caption) in enumerate(batch.pairs):
                with suppress(InputError):  # The test loop reports an unreadable image.
                    pixels.append(transform(decode_record_image(record).image))
                    keys.append(hash_values(batch.key, index))
                    captions.append(caption)
            images = torch.from_numpy(np.stack(pixels)).to(runtime.device)
            outputs = list(self._validate_outputs(model(images, range(len(keys)), captions)))
            batch_outputs.clear()
            batch_outputs.update(zip(keys, outputs, strict=True))

        def get_output(item: Item) -> DetectorOutput:
            if (key := self.get_key(item)) not in batch_outputs:
                run_fixed_batch(_get_fixed_batch(item))
            return batch_outputs[key]

        return lambda batch: list(map(get_output, batch.items))


def _get_fixed_batch(item: Item) -> FixedBatch:
    assert item.fixed_batch is not None, "The items must come from `Pipeline.create_items`."
    return item.fixed_batch
