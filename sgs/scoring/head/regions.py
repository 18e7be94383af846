"""Split an image into its subject and its background, and embed both."""

from copy import deepcopy
from math import isqrt
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from sgs.runtime.transfers import copy_to_device
from sgs.scoring.backbones.base import Backbone
from sgs.scoring.backbones.dinov2 import PatchEncoder
from sgs.scoring.head.borders import ContentBoxes, detect_blank_images
from sgs.scoring.head.images import scale_pixels
from sgs.scoring.head.mask_decoder import MaskDecoder, downscale_images

MASK_SIZE = 112
MIN_SUBJECT_AREA = 0.015
MIN_TEXT_AREA = 0.02


class Regions(NamedTuple):
    """pooled: embeddings (B, 3, E) of the subject, the background and the whole image.

    means: each layer's mean token (B, 2, layers, W) over the subject and over the background.
    area: the fraction (B,) of the image that the subject fills.
    """

    pooled: Tensor
    means: Tensor
    area: Tensor

    def select_rows(self, rows: Tensor) -> Self:
        return type(self)(*(part[rows] for part in self))


class EncodedImages(NamedTuple):
    """masks: the subjects (B, 112, 112), in the coordinates of the untrimmed images."""

    regions: Regions
    masks: Tensor
    is_blank: Tensor


def compute_patch_weights(subjects: Tensor, excluded: Tensor, token_count: int) -> Tensor:
    """Return the positive weights (B, 3, T) of the subject, the background and the whole image.

    `subjects` and `excluded` are boolean masks (B, H, W); the second belongs to neither region.
    """
    masks = torch.stack([subjects, ~(subjects | excluded)], dim=1).float()
    subject, background = F.adaptive_avg_pool2d(masks, isqrt(token_count)).flatten(2).unbind(1)
    # Patches on the outline get a low weight on both sides: they mix both, and contain any seam.
    return torch.stack([subject**2, background**4, torch.ones_like(subject)], dim=1) + 1e-9


class RegionEncoder:
    """Trims uniform borders, segments the image, hides overlaid text, and embeds the regions.

    A subject under MIN_SUBJECT_AREA counts as background, with an area of 0.
    """

    def __init__(
        self, backbone: Backbone, patch_encoder: PatchEncoder, mask_decoder: MaskDecoder
    ) -> None:
        self.backbone, self.patch_encoder = backbone, patch_encoder
        self.mask_decoder = deepcopy(mask_decoder).to(backbone.runtime.device)

    def __call__(self, pixels: Tensor, masks: Tensor | None = None) -> EncodedImages:
        """Encode uint8 pixels (B, S, S, 3). `masks` (B, 112, 112) replace the predicted ones."""
        pixels = copy_to_device(pixels, self.backbone.runtime.device)
        images = scale_pixels(pixels)
        boxes, is_blank = ContentBoxes.detect(pixels), detect_blank_images(images)
        # Bicubic enlargement sharpens edges, which `fg_bg` takes for the seams of a composite.
        images = boxes.crop_images(images, "bilinear")
        tokens = self.patch_encoder.encode_images(images)
        logits = self.mask_decoder(tokens, downscale_images(images))
        subjects, text = (F.interpolate(logits, MASK_SIZE, mode="bilinear") > 0).unbind(1)
        if masks is not None:
            masks = copy_to_device(masks, pixels.device)
            subjects = boxes.crop_masks(masks)
        has_subject = _has_min_area(subjects, MIN_SUBJECT_AREA) & ~is_blank[:, None, None]
        subjects, text = subjects & has_subject, text & _has_min_area(text, MIN_TEXT_AREA)

        # The backbone reads text, so a caption that is printed on the image would match it.
        hidden = F.interpolate(F.max_pool2d(text[:, None].float(), 3, 1, 1), images.shape[2:]) > 0
        features = self.backbone.encode_images(images.masked_fill(hidden, 0))
        weights = compute_patch_weights(subjects, text, features.patches.shape[2])
        token_weights = compute_patch_weights(subjects, text, tokens.shape[2])[:, None, :2]
        regions = Regions(
            self.backbone.pool_regions(features, weights),
            (F.normalize(token_weights, p=1, dim=-1) @ tokens).transpose(1, 2),
            subjects.float().mean((1, 2)),
        )
        masks = boxes.restore_masks(subjects) if masks is None else masks & has_subject
        return EncodedImages(regions, masks, is_blank)


def _has_min_area(masks: Tensor, min_area: float) -> Tensor:
    return masks.float().mean((1, 2), keepdim=True) >= min_area
