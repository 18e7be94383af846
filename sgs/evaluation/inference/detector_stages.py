"""The stages that run the base detector."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from sgs.base.errors import InputError
from sgs.base.store import hash_values
from sgs.data.images import decode_record_image
from sgs.data.pixels import ImageTransform
from sgs.detectors.base import BaseDetector, DetectorOutput
from sgs.detectors.plugin import PluginDetector
from sgs.evaluation.inference.items import FixedBatch, Item
from sgs.evaluation.inference.stages import Model, Stage

if TYPE_CHECKING:
    from sgs.evaluation.inference.batches import Batch
    from sgs.runtime.device import Runtime


def build_detector_stage(detector: BaseDetector) -> Stage[DetectorOutput]:
    return FixedBatchStage(detector) if detector.fixed_batch_size else DetectorStage(detector)


class DetectorStage(Stage[DetectorOutput]):
    parse_output = DetectorOutput.parse
    exact = True

    def __init__(self, detector: BaseDetector) -> None:
        self.name, self.detector = detector.store_name, detector
        self.needs_images = isinstance(detector, PluginDetector)

    @property
    def display_name(self) -> str:
        return self.detector.name

    def get_settings(self) -> dict[str, Any]:
        return self.detector.get_settings()

    def get_image_transform(self) -> ImageTransform | None:
        return None if self.needs_images else self.detector.get_image_transform()

    def describe_runtime(self, runtime: "Runtime") -> str:
        # A user's class selects its own dtype.
        return runtime.device.type if self.needs_images else super().describe_runtime(runtime)

    def load_model(self, runtime: "Runtime") -> Model[DetectorOutput]:
        if isinstance(self.detector, PluginDetector):
            detect = self.detector.load_class(runtime)
            return lambda batch: detect(batch.images, [item.record.text for item in batch.items])
        model = self.detector.load_model(runtime)

        def run_batch(batch: "Batch") -> Iterator[DetectorOutput]:
            captions = [item.caption for item in batch.items]
            outputs = model(*batch.get_pixels(self.name, runtime.device), captions)
            return self._validate_outputs(outputs)

        return run_batch

    def _validate_outputs(self, outputs: Iterable[DetectorOutput]) -> Iterator[DetectorOutput]:
        """Yield `outputs`, or raise InputError if any value in them is not finite."""
        outputs = list(outputs)
        arrays = [
            array for output in outputs for array in vars(output).values() if array is not None
        ]
        if not np.isfinite(np.concatenate(arrays)).all():
            raise InputError(
                f"{self.detector.name}'s outputs are not finite: its weights are damaged or, "
                "under `precision=fast`, too large for 16 bits."
            )
        yield from outputs


class FixedBatchStage(DetectorStage):
    """Computes an item's whole `FixedBatch`, whichever of its rows the test loop requests.

    As a result, resuming, the cascade and the loop's batch size cannot change an output.
    """

    def get_key(self, item: Item) -> str:
        return hash_values(_get_fixed_batch(item).key, item.batch_index)

    def load_model(self, runtime: "Runtime") -> Model[DetectorOutput]:
        import torch

        model, transform = self.detector.load_model(runtime), self.detector.get_image_transform()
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
