"""A small decoder from a backbone's patch tokens to a mask of the people in an image."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sgs.scoring.backbones.base import FEATURE_LAYER_COUNT
from sgs.scoring.head.legacy.pixel_features import COARSE_CHANNELS, FINE_CHANNELS, PixelFeatures
from sgs.scoring.head.regions import MASK_SIZE

PATCH_SIZE = 16
"""The decoder resamples an image to this many pixels per token, whatever the backbone's are."""
GRID_CHANNELS, MIDDLE_CHANNELS, DETAIL_CHANNELS = 112, 48, 16


def _build_conv_block(inputs: int, outputs: int, dilation: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=dilation, dilation=dilation, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
    )


def _build_upsampling(inputs: int, outputs: int, factor: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs * factor**2, 1), nn.PixelShuffle(factor))


def _build_projection(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs))


class MaskUpsampler(nn.Module):
    """Upsamples the decoder's token grid by 4, guided by ResNet's features."""

    def __init__(self) -> None:
        super().__init__()
        self.pixels = PixelFeatures()
        self.grid, self.coarse = (
            _build_upsampling(GRID_CHANNELS, MIDDLE_CHANNELS, 2),
            _build_projection(COARSE_CHANNELS, MIDDLE_CHANNELS),
        )
        self.blocks = nn.ModuleList(
            [_build_conv_block(MIDDLE_CHANNELS, MIDDLE_CHANNELS, d) for d in (1, 2)]
        )
        self.people, self.fine = (
            _build_upsampling(MIDDLE_CHANNELS, DETAIL_CHANNELS, 2),
            _build_projection(FINE_CHANNELS, DETAIL_CHANNELS),
        )

    def forward(self, grid: Tensor, images: Tensor) -> Tensor:
        fine, coarse = self.pixels(images)
        hidden = F.relu(self.grid(grid) + self.coarse(coarse))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return torch.cat([self.people(hidden), self.fine(fine)], dim=1)


class MaskHead(nn.Module):
    """Predicts person masks from patch tokens, and refines their outlines from the pixels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Parameter(
            torch.randn(FEATURE_LAYER_COUNT, width, GRID_CHANNELS) * width**-0.5
        )
        self.norm = nn.BatchNorm2d(GRID_CHANNELS)
        self.context = nn.ModuleList(
            [_build_conv_block(GRID_CHANNELS, GRID_CHANNELS, d) for d in (1, 2)]
        )
        self.expand = _build_upsampling(GRID_CHANNELS, DETAIL_CHANNELS, 4)
        self.edges = nn.Sequential(nn.PixelUnshuffle(2), _build_conv_block(12, DETAIL_CHANNELS))
        self.upsampler = MaskUpsampler()
        self.refine = nn.Sequential(
            _build_conv_block(2 * DETAIL_CHANNELS, DETAIL_CHANNELS),
            _build_conv_block(DETAIL_CHANNELS, DETAIL_CHANNELS, 2),
            nn.Conv2d(DETAIL_CHANNELS, 1, 1),
        )
        self.coarse = nn.Conv2d(GRID_CHANNELS, 1, 1)

    def forward(self, tokens: Tensor, images: Tensor) -> Tensor:
        """Map tokens (B, layers, T, W) and scaled images (B, 3, S, S) to logits (B, 112, 112)."""
        hidden = tokens.transpose(1, 2).flatten(2) @ self.project.flatten(0, 1)
        side = round(tokens.shape[2] ** 0.5)
        hidden = F.relu(self.norm(hidden.mT.unflatten(2, (side, side))))
        if images.shape[-1] != side * PATCH_SIZE:
            images = F.interpolate(images, side * PATCH_SIZE, mode="bilinear")
        hidden = F.dropout2d(hidden, 0.1, self.training)
        for block in self.context:
            hidden = hidden + block(hidden)
        edges = self.edges(F.avg_pool2d(images, 2))
        plain = torch.cat([self.expand(hidden), edges], dim=1)
        detail = self.refine(plain + self.upsampler(hidden, images)).float()
        coarse = F.interpolate(self.coarse(hidden).float(), detail.shape[2:], mode="bilinear")
        return F.interpolate(detail + coarse, MASK_SIZE, mode="bilinear")[:, 0]
