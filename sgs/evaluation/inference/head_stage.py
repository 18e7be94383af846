"""The scene head in the test loop."""

import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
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
from sgs.evaluation.inference.stages import Model, Stage
from sgs.scoring.base import Scores
from sgs.scoring.cue_specs import CUE_SPECS
from sgs.scoring.head.base import HeadOutputs, SceneHead
from sgs.scoring.head_file import read_head_info

if TYPE_CHECKING:
    from sgs.evaluation.inference.batches import Batch
    from sgs.runtime.device import Runtime


class HeadStage(Stage[Scores]):
    """Finds the subject and scores the regions in one pass, unless `masks` supplies the subject."""

    name = "head"
    parse_output = Scores.parse

    def __init__(self, config: HeadConfig, masks: Stage[Scores] | None) -> None:
        self.config, self.masks = config, masks
        self.info = read_head_info(config.weights_file)
        self.format, self.model = self.info.format, config.model or self.info.model
        self.cues = {name: CUE_SPECS[name].kind for name in self.format.cue_names}

    def get_settings(self) -> dict[str, Any]:
        # Checked here too, because a run whose outputs are all stored never loads the model.
        patch_model = self.info.replace_models(self.model, self.config.patch_model).patch_model
        scoring_version = self.format.scoring_version
        return {
            "model": self.model,
            "revision": hub.get_revision(self.model),
            "weights": hash_file(self.config.weights_file),
            "masks": self.masks and self.masks.settings,
            **({"scoring": scoring_version} if scoring_version else {}),
            **({"patch_revision": hub.get_revision(patch_model)} if patch_model else {}),
        }

    def get_key(self, item: Item) -> str:
        return hash_values(item.key, self.masks.get_key(item)) if self.masks else item.key

    def get_image_transform(self) -> ImageTransform:
        return partial(resize_image, size=self.format.read_image_size(self.model))

    def describe_runtime(self, runtime: "Runtime") -> str:
        return super().describe_runtime(self.format.select_runtime(runtime))

    def load_model(self, runtime: "Runtime") -> Model[Scores]:
        head = SceneHead.load(
            self.config.weights_file, runtime, self.model, self.config.patch_model
        )

        def run_batch(batch: "Batch") -> Iterator[Scores]:
            pixels, index = batch.get_pixels(self.name, runtime.device)
            masks = None
            if self.masks:
                # Two rows of one image may have been given different masks.
                pixels, index = pixels[index], list(range(len(index)))
                masks = list(map(unpack_mask, batch.subjects))
            captions = [item.record.text for item in batch.items]
            return self._convert_outputs(head.submit_batch(pixels, index, captions, masks), index)

        return run_batch

    def _convert_outputs(
        self, wait_for_outputs: Callable[[], HeadOutputs], image_index: Sequence[int]
    ) -> Iterator[Scores]:
        scores, masks = wait_for_outputs()
        if not all(math.isfinite(cue) for score in scores for cue in score.cues.values()):
            raise InputError(
                f"The scene head's cues are not finite: the weights of {self.model} are damaged."
            )
        subjects = pack_masks(masks)
        for score, image in zip(scores, image_index, strict=True):
            embeddings = score.embeddings if self.keeps_embeddings else {}
            yield replace(score, embeddings=embeddings, subject=subjects[image])


def build_caption_notes(
    scorers: Iterable[Stage[Scores]], captions: Iterable[str], judged: Container[str] = ()
) -> dict[str, list[str]]:
    """Return the scene head's notes by caption, such as that it cut the caption.

    Captions without notes are omitted. The notes are computed from the text, so stored outputs
    need not contain them. Returns {} if `scorers` has no scene head. `judged` contains
    captions that are known to have a caption cue, whose language need not be detected again.
    """
    head = next((stage for stage in scorers if isinstance(stage, HeadStage)), None)
    return head.format.build_caption_notes(head.model, list(set(captions)), judged) if head else {}
