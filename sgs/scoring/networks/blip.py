"""Fused attention for BLIP's image encoder, which transformers computes unfused."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F


class FusedAttention(nn.Module):
    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.qkv, self.projection = attention.qkv, attention.projection
        self.heads = attention.num_heads

    def forward(self, hidden_states: Tensor, **_: Any) -> tuple[Tensor, None]:
        parts = self.qkv(hidden_states).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*parts)
        return self.projection(mixed.transpose(1, 2).flatten(2)), None


def fuse_attention(blip: Any) -> None:
    for layer in blip.vision_model.encoder.layers:
        layer.self_attn = FusedAttention(layer.self_attn)
