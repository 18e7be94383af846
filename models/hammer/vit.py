"""HAMMER's vision transformer, whose layer CLIP and SigLIP use too.

The parameters have timm's names and order. Importing timm itself takes 2 s and 0.2 GB.
"""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hammer.config import HammerConfig

VIT_EPSILON = 1e-6
VIT_MLP_RATIO = 4


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)

    def forward(self, x: Tensor, start: int) -> Tensor:
        query, key, value = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query[:, :, start:], key, value)
        output: Tensor = self.proj(attended.transpose(1, 2).flatten(2))
        return output


def build_feed_forward(width: int, mlp_width: int, activation: nn.Module) -> nn.Sequential:
    return nn.Sequential(
        OrderedDict(
            fc1=nn.Linear(width, mlp_width), act=activation, fc2=nn.Linear(mlp_width, width)
        )
    )


class PreNormLayer(nn.Module):
    def __init__(
        self, width: int, heads: int, mlp_width: int, activation: nn.Module, epsilon: float
    ) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width, epsilon)
        self.attn = SelfAttention(width, heads)
        self.norm2 = nn.LayerNorm(width, epsilon)
        self.mlp = build_feed_forward(width, mlp_width, activation)

    def forward(self, x: Tensor, start: int = 0) -> Tensor:
        """Return the next state of the tokens `x[:, start:]`, which attend to all (B, T, D)."""
        x = x[:, start:] + self.attn(self.norm1(x), start)
        output: Tensor = x + self.mlp(self.norm2(x))
        return output


class VisionTransformer(nn.Module):
    """Maps normalized pixels (B, 3, R, R) to `[CLS]` and the patches (B, 1 + P, D)."""

    def __init__(self, config: HammerConfig) -> None:
        super().__init__()
        width, patch_size = config.width, config.patch_size
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.pos_embed = nn.Parameter(torch.empty(1, 1 + config.grid_size**2, width))
        self.patch_embed = nn.Sequential(
            OrderedDict(proj=nn.Conv2d(3, width, patch_size, patch_size))
        )
        self.blocks = nn.Sequential(
            *(
                PreNormLayer(width, config.heads, VIT_MLP_RATIO * width, nn.GELU(), VIT_EPSILON)
                for _ in range(config.image_layers)
            )
        )
        self.norm = nn.LayerNorm(width, VIT_EPSILON)
        nn.init.normal_(self.pos_embed, std=0.02)
        for linear in self.blocks.modules():
            if isinstance(linear, nn.Linear):
                nn.init.normal_(linear.weight, std=0.02)
                nn.init.zeros_(linear.bias)

    def forward(self, pixels: Tensor) -> Tensor:
        patches = self.patch_embed(pixels).flatten(2).mT
        x = torch.cat([self.cls_token.expand(len(patches), -1, -1), patches], dim=1)
        output: Tensor = self.norm(self.blocks(x + self.pos_embed))
        return output
