"""The scene head: images and captions in, subject masks and scores out."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor

from sgs.data.masks import Mask, resize_mask
from sgs.runtime.device import Runtime
from sgs.runtime.transfers import HostCopy, copy_to_device
from sgs.scoring.backbones import load_backbone
from sgs.scoring.backbones.base import Backbone
from sgs.scoring.head.arrays import HeadArrays, SubjectArrays
from sgs.scoring.head.images import stack_images
from sgs.scoring.head.mask_head import MASK_SIZE
from sgs.scoring.head.regions import MIN_SUBJECT_AREA, RegionEncoder
from sgs.scoring.head.text import TextEncoder, split_words
from sgs.scoring.head.weights import HeadWeights, select_head_runtime


class SceneHead:
    def __init__(self, weights: HeadWeights, backbone: Backbone) -> None:
        weights.check_backbone(backbone)
        self.weights, self.backbone = weights, backbone
        self.cue_model = weights.cue_model.to(backbone.runtime.device)
        self.region_encoder = RegionEncoder(
            backbone, weights.mask_head, is_legacy=self.cue_model.is_legacy
        )
        self.text_encoder = TextEncoder(backbone)

    @classmethod
    def load(cls, path: Path, runtime: Runtime, model: str | None = None) -> Self:
        """`model` replaces the backbone that the file names, for example with a local copy."""
        weights = HeadWeights.load(path)
        runtime = select_head_runtime(runtime, weights.version)
        return cls(weights, load_backbone(model or weights.model, runtime))

    def stack_images(self, images: Sequence[Image]) -> Tensor:
        """Return RGB images as the uint8 pixels (B, S, S, 3) that `submit_batch` takes."""
        return stack_images(images, self.backbone.dimensions.image_size)

    @torch.inference_mode()
    def submit_batch(
        self,
        pixels: Tensor,
        image_index: Sequence[int],
        captions: Sequence[str],
        masks: Sequence[Mask | None] | None = None,
    ) -> Callable[[], HeadArrays]:
        """Score N captions against U images (U, S, S, 3); `image_index` gives each one's image.

        `masks`, at any resolution, replace the predicted ones. The device may still be running
        when this returns: calling the result waits for it.
        """
        encoded = self.region_encoder(pixels, None if masks is None else _stack_masks(masks))
        index = copy_to_device(image_index, encoded.masks.device)
        words = [split_words(caption) for caption in captions]
        regions, text = encoded.regions.select_rows(index), self.text_encoder(words)
        outputs = HostCopy(
            *self.cue_model(regions, text),
            torch.cat([regions.pooled, text.captions[:, None]], dim=1),
        )
        subject_copy = HostCopy(encoded.masks, encoded.is_blank)

        def wait_for_arrays() -> HeadArrays:
            cues, details, word_scores, embeddings = outputs.wait_for_arrays()
            subjects = self._build_subjects(subject_copy, is_predicted=masks is None)
            bounds = pairwise(accumulate(map(len, words), initial=0))
            word_rows = [word_scores[start:end] for start, end in bounds]
            return HeadArrays(captions, image_index, subjects, cues, details, word_rows, embeddings)

        return wait_for_arrays

    def segment_images(self, images: Sequence[Image]) -> list[Mask | None]:
        """Return each RGB image's subject mask (H, W), or None where it has no subject."""
        return self.encode_scenes(images)[0] if images else []

    @torch.inference_mode()
    def encode_scenes(
        self, images: Sequence[Image]
    ) -> tuple[list[Mask | None], NDArray[np.float32]]:
        """Return the subject masks (H, W), and the embeddings (B, E) of the backgrounds."""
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
        has_subject, is_scored = masks.any((1, 2)), ~is_blank
        if self.cue_model.is_legacy:  # For other heads, the encoder has emptied the small masks.
            has_subject = is_scored = masks.mean((1, 2)) >= MIN_SUBJECT_AREA
        return SubjectArrays(masks, has_subject, is_scored, is_predicted)


def _stack_masks(masks: Sequence[Mask | None]) -> Tensor:
    size = (MASK_SIZE, MASK_SIZE)
    resized = [np.zeros(size, bool) if mask is None else resize_mask(mask, size) for mask in masks]
    return torch.from_numpy(np.stack(resized))
