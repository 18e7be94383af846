"""The loaded head of format 4: images and captions in, subject masks and scores out."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor

from sgs.data.masks import Mask, resize_mask
from sgs.runtime.transfers import HostCopy, copy_to_device
from sgs.scoring.backbones.base import Backbone
from sgs.scoring.head.base import HeadOutputs, SceneHead
from sgs.scoring.head.host_outputs import CueArrays, SubjectArrays
from sgs.scoring.head.mask_head import MASK_SIZE
from sgs.scoring.head.regions import RegionEncoder
from sgs.scoring.head.text import TextEncoder
from sgs.scoring.head.weights import HeadWeights
from sgs.scoring.head.words import split_words


class Format4Head(SceneHead):
    region_encoder_class = RegionEncoder

    def __init__(self, weights: HeadWeights, backbone: Backbone) -> None:
        weights.check_backbone(backbone)
        self.weights, self.backbone = weights, backbone
        self.image_size = backbone.dimensions.image_size
        self.cue_model = weights.cue_model.to(backbone.runtime.device)
        self.region_encoder = self.region_encoder_class(backbone, weights.mask_head)
        self.text_encoder = TextEncoder(backbone)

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
        words = [split_words(caption) for caption in captions]
        regions, text = encoded.regions.select_rows(index), self.text_encoder(words)
        outputs = HostCopy(
            *self.cue_model(regions, text),
            torch.cat([regions.pooled, text.captions[:, None]], dim=1),
        )
        subject_copy = HostCopy(encoded.masks, encoded.is_blank)

        def wait_for_outputs() -> HeadOutputs:
            cues, details, word_scores, embeddings = outputs.wait_for_arrays()
            subjects = self._build_subjects(subject_copy, is_predicted=masks is None)
            bounds = pairwise(accumulate(map(len, words), initial=0))
            word_rows = [word_scores[start:end] for start, end in bounds]
            rows = CueArrays(captions, image_index, subjects, cues, details, word_rows, embeddings)
            return HeadOutputs(rows.build_scores(), subjects.build_masks())

        return wait_for_outputs

    @torch.inference_mode()
    def encode_scenes(
        self, images: Sequence[Image]
    ) -> tuple[list[Mask | None], NDArray[np.float32]]:
        encoded = self.region_encoder(self.stack_images(images))
        subject_copy = HostCopy(encoded.masks, encoded.is_blank)
        subjects = self._build_subjects(subject_copy, is_predicted=True).build_masks()
        masks = [
            resize_mask(mask, image.size) if mask.any() else None
            for mask, image in zip(subjects, images, strict=True)
        ]
        return masks, encoded.regions.pooled[:, 1].cpu().numpy()

    def _build_subjects(self, subject_copy: HostCopy, *, is_predicted: bool) -> SubjectArrays:
        masks, is_blank = subject_copy.wait_for_arrays()
        return SubjectArrays(masks, masks.any((1, 2)), ~is_blank, is_predicted)


def _stack_masks(masks: Sequence[Mask | None]) -> Tensor:
    size = (MASK_SIZE, MASK_SIZE)
    resized = [np.zeros(size, bool) if mask is None else resize_mask(mask, size) for mask in masks]
    return torch.from_numpy(np.stack(resized))
