"""The loaded head: images and captions in, subject masks and scores out."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor, nn

from sgs.data.masks import Mask, resize_mask
from sgs.runtime.transfers import HostCopy, copy_to_device
from sgs.scoring.backbones.base import Backbone
from sgs.scoring.head.base import HeadOutputs, SceneHead
from sgs.scoring.head.cleaning import clean_caption
from sgs.scoring.head.format5 import Format5
from sgs.scoring.head.host_outputs import UNREAD_WORD_SCORES, CueArrays, SubjectArrays
from sgs.scoring.head.regions import MASK_SIZE, EncodedImages
from sgs.scoring.head.text import TextEncoder
from sgs.scoring.head.words import SelectedWords


class RegionHead(SceneHead):
    """`cue_model` maps `Regions` and `EncodedText` to `CueOutputs`, with cues in `cue_names`."""

    cue_names: tuple[str, ...] = Format5.cue_names

    def __init__(
        self,
        backbone: Backbone,
        region_encoder: Callable[[Tensor, Tensor | None], EncodedImages],
        cue_model: nn.Module,
    ) -> None:
        self.backbone, self.image_size = backbone, backbone.dimensions.image_size
        self.region_encoder, self.text_encoder = region_encoder, TextEncoder(backbone)
        self.cue_model = cue_model.to(backbone.runtime.device)

    @torch.inference_mode()
    def submit_batch(
        self,
        pixels: Tensor,
        image_index: Sequence[int],
        captions: Sequence[str],
        masks: Sequence[Mask | None] | None = None,
    ) -> Callable[[], HeadOutputs]:
        encoded = self.region_encoder(pixels, None if masks is None else _stack_masks(masks))
        index = copy_to_device(image_index, encoded.masks.device)
        selections = list(map(self._select_words, captions))
        words = [selection.words for selection in selections]
        regions, text = encoded.regions.select_rows(index), self.text_encoder(words)
        outputs = HostCopy(
            *self.cue_model(regions, text),
            torch.cat([regions.pooled, text.captions[:, None]], dim=1),
        )
        subject_copy = HostCopy(encoded.masks, encoded.is_blank)

        def wait_for_outputs() -> HeadOutputs:
            cues, details, word_scores, embeddings = outputs.wait_for_arrays()
            subjects = self._build_subjects(subject_copy, is_predicted=masks is None)
            bounds = pairwise(accumulate((len(s.words) for s in selections), initial=0))
            word_rows = [
                self._align_word_scores(caption, selection, word_scores[start:end])
                for caption, selection, (start, end) in zip(
                    captions, selections, bounds, strict=True
                )
            ]
            rows = CueArrays(
                self.cue_names, image_index, subjects, cues, details, word_rows, embeddings
            )
            return HeadOutputs(rows.build_scores(), subjects.build_masks())

        return wait_for_outputs

    @torch.inference_mode()
    def encode_scenes(
        self, images: Sequence[Image]
    ) -> tuple[list[Mask | None], NDArray[np.float32]]:
        encoded = self.region_encoder(self.stack_images(images), None)
        subject_copy = HostCopy(encoded.masks, encoded.is_blank)
        subjects = self._build_subjects(subject_copy, is_predicted=True).build_masks()
        masks = [
            resize_mask(mask, image.size) if mask.any() else None
            for mask, image in zip(subjects, images, strict=True)
        ]
        return masks, encoded.regions.pooled[:, 1].cpu().numpy()

    def _select_words(self, caption: str) -> SelectedWords:
        return clean_caption(caption)

    def _score_unread_word(self, word_scores: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the scores (4,) of a word that is not read, given those (M, 4) of the others."""
        return UNREAD_WORD_SCORES

    def _align_word_scores(
        self, caption: str, selection: SelectedWords, word_scores: NDArray[np.float32]
    ) -> NDArray[np.float32]:
        """Return a row of scores for each of `caption.split()`, or no rows if no word is read."""
        if not selection.words:
            return word_scores
        aligned = np.tile(self._score_unread_word(word_scores), (len(caption.split()), 1))
        aligned[selection.indices] = word_scores
        return aligned

    def _build_subjects(self, subject_copy: HostCopy, *, is_predicted: bool) -> SubjectArrays:
        masks, is_blank = subject_copy.wait_for_arrays()
        return SubjectArrays(masks, masks.any((1, 2)), ~is_blank, is_predicted)


def _stack_masks(masks: Sequence[Mask | None]) -> Tensor:
    size = (MASK_SIZE, MASK_SIZE)
    resized = [np.zeros(size, bool) if mask is None else resize_mask(mask, size) for mask in masks]
    return torch.from_numpy(np.stack(resized))
