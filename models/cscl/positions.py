"""The sinusoidal position codes of the consistency branches."""

import math

import torch
from torch import Tensor, nn

from cscl.config import CsclConfig

MAX_TOKENS = 128


class PositionCode(nn.Module):
    """Projects a constant table of sinusoids (L, C) to the model's width."""

    table: Tensor

    def __init__(self, table: Tensor, width: int) -> None:
        super().__init__()
        self.register_buffer("table", table, persistent=False)
        self.projection = nn.Sequential(nn.Linear(table.shape[1], width), nn.LayerNorm(width))

    def forward(self, length: int) -> Tensor:
        code: Tensor = self.projection(self.table[:length])
        return code


def build_patch_code(config: CsclConfig) -> PositionCode:
    size = config.grid_size
    sinusoids = _compute_sinusoids((torch.arange(size, device="cpu") + 0.5) / size, config.width)
    table = torch.cat([sinusoids.repeat_interleave(size, dim=0), sinusoids.repeat(size, 1)], dim=1)
    return PositionCode(table, config.width)


def build_token_code(config: CsclConfig) -> PositionCode:
    positions = torch.arange(MAX_TOKENS, device="cpu")
    return PositionCode(_compute_sinusoids(positions, config.width), config.width)


def _compute_sinusoids(positions: Tensor, width: int) -> Tensor:
    """Return interleaved sines and cosines (L, width)."""
    periods = 10000 ** (torch.arange(0, width, 2, device=positions.device) / width)
    angles = 2 * math.pi * positions[:, None] / periods
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
