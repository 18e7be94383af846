"""The scene head in the test loop."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from sgs.base import hub
from sgs.base.errors import InputError
from sgs.base.files import hash_file
from sgs.base.store import hash_values
from sgs.config.head import HeadConfig
from sgs.data.masks import pack_masks, unpack_mask
from sgs.data.pixels import ImageTransform, resize_image
from sgs.evaluation.inference.items import Item
from sgs.evaluation.inference.stages import Model, SceneOutput, Stage
from sgs.scoring.base import HEAD_CUES
from sgs.scoring.head_file import read_head_info

if TYPE_CHECKING:
    from sgs.evaluation.inference.batches import Batch
    from sgs.runtime.device import Runtime
    from sgs.scoring.head.arrays import HeadArrays

SCORING_VERSION = 2
"""Increment this when a change to the code alters the outputs of a head of format 3 or later."""


class HeadStage(Stage[SceneOutput]):
    """Finds the subject and scores the regions in one pass, unless `masks` supplies the subject."""

    name = "head"
    parse_output = SceneOutput.parse
    cues = HEAD_CUES

    def __init__(self, config: HeadConfig, masks: Stage[SceneOutput] | None) -> None:
        self.config, self.masks = config, masks
        info = read_head_info(config.weights_file)
        self.model, self.version = config.model or info.model, info.version

    def get_settings(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "revision": hub.get_revision(self.model),
            "weights": hash_file(self.config.weights_file),
            "masks": self.masks and self.masks.settings,
            **({} if self.version < 3 else {"scoring": SCORING_VERSION}),
        }

    def get_key(self, item: Item) -> str:
        return hash_values(item.key, self.masks.get_key(item)) if self.masks else item.key

    def get_image_transform(self) -> ImageTransform:
        from sgs.scoring.backbones import read_dimensions

        return partial(resize_image, size=read_dimensions(self.model).image_size)

    def describe_runtime(self, runtime: "Runtime") -> str:
        from sgs.scoring.head.weights import select_head_runtime

        return super().describe_runtime(select_head_runtime(runtime, self.version))

    def load_model(self, runtime: "Runtime") -> Model[SceneOutput]:
        from sgs.scoring.head import SceneHead

        head = SceneHead.load(self.config.weights_file, runtime, self.model)

        def run_batch(batch: "Batch") -> Iterator[SceneOutput]:
            pixels, index = batch.get_pixels(self.name, runtime.device)
            masks = None
            if self.masks:
                # Two rows of one image may have been given different masks.
                pixels, index = pixels[index], list(range(len(index)))
                masks = list(map(unpack_mask, batch.subjects))
            captions = [item.record.text for item in batch.items]
            return self._convert_outputs(head.submit_batch(pixels, index, captions, masks))

        return run_batch

    def _convert_outputs(
        self, wait_for_arrays: Callable[[], "HeadArrays"]
    ) -> Iterator[SceneOutput]:
        arrays = wait_for_arrays()
        scores = arrays.build_scores()
        if not all(math.isfinite(cue) for score in scores for cue in score.cues.values()):
            raise InputError(
                f"The scene head's cues are not finite: the weights of {self.model} are damaged."
            )
        subjects = pack_masks(arrays.subjects.build_masks())
        for score, image in zip(scores, arrays.image_index, strict=True):
            embeddings = score.embeddings if self.keeps_embeddings else {}
            yield SceneOutput(score.cues, score.details, score.words, subjects[image], embeddings)
