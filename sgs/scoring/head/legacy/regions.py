"""Split an image into its subject and its background, and embed both."""

from copy import deepcopy
from math import isqrt

import torch
from torch import Tensor
from torch.nn import functional as F

from sgs.runtime.transfers import copy_to_device
from sgs.scoring.backbones.base import Backbone, ImageFeatures
from sgs.scoring.head.borders import ContentBoxes, detect_blank_images
from sgs.scoring.head.images import scale_pixels
from sgs.scoring.head.legacy.mask_head import MaskHead
from sgs.scoring.head.regions import MIN_SUBJECT_AREA, EncodedImages, Regions


def embed_regions(backbone: Backbone, features: ImageFeatures, masks: Tensor) -> Regions:
    """Pool the patch tokens inside and outside boolean masks (B, H, W)."""
    coverage = F.adaptive_avg_pool2d(masks.float(), isqrt(features.patches.shape[2])).flatten(1)
    # Patches on the outline get a low weight on both sides: they mix both, and hold any seam.
    weights = torch.stack([coverage**2, (1 - coverage) ** 4, torch.ones_like(coverage)], 1) + 1e-9
    shares = F.normalize(weights[:, :2], p=1, dim=-1)
    means = (shares[:, None] @ features.patches).transpose(1, 2)
    return Regions(backbone.pool_regions(features, weights), means, coverage.mean(1))


class RegionEncoder:
    """Runs the backbone's image pass and the mask head.

    It trims uniform borders, detects blank images, and treats a subject under MIN_SUBJECT_AREA as
    background, with an area of 0.
    """

    def __init__(self, backbone: Backbone, mask_head: MaskHead) -> None:
        self.backbone = backbone
        self.mask_head = backbone.runtime.optimize(deepcopy(mask_head))

    def __call__(self, pixels: Tensor, masks: Tensor | None = None) -> EncodedImages:
        """Encode uint8 pixels (B, S, S, 3). `masks` (B, 112, 112) replace the predicted ones."""
        pixels = copy_to_device(pixels, self.backbone.runtime.device)
        masks = None if masks is None else copy_to_device(masks, pixels.device)
        return self._encode_pixels(pixels, masks)

    def _encode_pixels(self, pixels: Tensor, masks: Tensor | None) -> EncodedImages:
        images = scale_pixels(pixels)
        boxes, is_blank = ContentBoxes.detect(pixels), detect_blank_images(images)
        cropped = None if masks is None else boxes.crop_masks(masks)
        features, content_masks = self._segment_images(boxes.crop_images(images), cropped)
        is_large = content_masks.float().mean((1, 2)) >= MIN_SUBJECT_AREA
        has_subject = (is_large & ~is_blank)[:, None, None]
        regions = embed_regions(self.backbone, features, content_masks & has_subject)
        subjects = boxes.restore_masks(content_masks) if masks is None else masks
        return EncodedImages(regions, subjects & has_subject, is_blank)

    def _segment_images(self, images: Tensor, masks: Tensor | None) -> tuple[ImageFeatures, Tensor]:
        features = self.backbone.encode_images(images)
        return features, self.mask_head(features.patches, images) > 0 if masks is None else masks
