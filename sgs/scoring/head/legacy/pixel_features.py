"""The first two stages of ResNet-18, which resolve the outlines that 16-pixel patches blur.

timm has them too, but importing it would slow the start of every command that uses the head alone.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

FINE_CHANNELS, COARSE_CHANNELS = 64, 128
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class _ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1)
        self.downsample = nn.Sequential(*[nn.Conv2d(inputs, outputs, 1, stride)] * (stride > 1))

    def forward(self, x: Tensor) -> Tensor:
        return F.relu_(self.conv2(F.relu_(self.conv1(x))).add_(self.downsample(x)))


class PixelFeatures(nn.Module):
    """Runs the two frozen stages, with each batch norm folded into its convolution."""

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", 2 * torch.tensor(MEAN)[:, None, None] - 1, persistent=False)
        self.register_buffer("std", 2 * torch.tensor(STD)[:, None, None], persistent=False)
        self.conv1 = nn.Conv2d(3, FINE_CHANNELS, 7, 2, padding=3)
        self.layer1 = nn.Sequential(
            _ResidualBlock(FINE_CHANNELS, FINE_CHANNELS),
            _ResidualBlock(FINE_CHANNELS, FINE_CHANNELS),
        )
        self.layer2 = nn.Sequential(
            _ResidualBlock(FINE_CHANNELS, COARSE_CHANNELS),
            _ResidualBlock(COARSE_CHANNELS, COARSE_CHANNELS),
        )
        self.requires_grad_(False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Map images (B, 3, S, S), from -1 to 1, to features at a quarter and an eighth of S."""
        stem = F.max_pool2d(self.conv1((images - self.mean) / self.std), 3, 2, padding=1)
        fine = self.layer1(F.relu_(stem))
        return fine, self.layer2(fine)
