"""A small decoder from DINOv2's patch tokens to masks of the people and of overlaid text."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sgs.scoring.backbones.base import FEATURE_LAYER_COUNT
from sgs.scoring.backbones.dinov2 import GRID_SIZE

UPSAMPLING_FACTOR = 4
LOGIT_SIZE = UPSAMPLING_FACTOR * GRID_SIZE
GRID_CHANNELS, DETAIL_CHANNELS = 96, 16
MASK_COUNT = 2


def build_conv_block(input_count: int, output_count: int, dilation: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(input_count, output_count, 3, padding=dilation, dilation=dilation, bias=False),
        nn.BatchNorm2d(output_count),
        nn.ReLU(),
    )


def downscale_images(images: Tensor) -> Tensor:
    """Resample images (B, 3, S, S) to the size that `MaskDecoder` takes."""
    return F.interpolate(images, 2 * LOGIT_SIZE, mode="bilinear", antialias=True)


class MaskDecoder(nn.Module):
    """The tokens locate people and text; the pixels refine the outline within each patch."""

    def __init__(self, token_width: int) -> None:
        super().__init__()
        self.projection = nn.Linear(FEATURE_LAYER_COUNT * token_width, GRID_CHANNELS, bias=False)
        self.norm = nn.BatchNorm2d(GRID_CHANNELS)
        self.context = build_conv_block(GRID_CHANNELS, GRID_CHANNELS)
        self.coarse = nn.Conv2d(GRID_CHANNELS, MASK_COUNT, 1)
        self.upsampling = nn.Sequential(
            nn.Conv2d(GRID_CHANNELS, DETAIL_CHANNELS * UPSAMPLING_FACTOR**2, 1),
            nn.PixelShuffle(UPSAMPLING_FACTOR),
        )
        self.edges = nn.Sequential(nn.PixelUnshuffle(2), build_conv_block(12, DETAIL_CHANNELS))
        self.refinement = nn.Sequential(
            build_conv_block(2 * DETAIL_CHANNELS, DETAIL_CHANNELS),
            build_conv_block(DETAIL_CHANNELS, DETAIL_CHANNELS, 2),
            nn.Conv2d(DETAIL_CHANNELS, MASK_COUNT, 1),
        )

    def forward(self, tokens: Tensor, images: Tensor) -> Tensor:
        """Map tokens (B, 4, T, W) and `downscale_images` to logits (B, 2, 48, 48): people, text."""
        hidden = self.projection(tokens.transpose(1, 2).flatten(2))
        hidden = F.relu(self.norm(hidden.mT.unflatten(2, (GRID_SIZE, GRID_SIZE))))
        hidden = hidden + self.context(F.dropout2d(hidden, 0.1, self.training))
        detail = self.refinement(torch.cat([self.upsampling(hidden), self.edges(images)], dim=1))
        logits: Tensor = detail + F.interpolate(self.coarse(hidden), LOGIT_SIZE, mode="bilinear")
        return logits
