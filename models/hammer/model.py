"""HAMMER, without the parts that only training needs."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from hammer.config import TYPES, HammerConfig
from hammer.encoders import FusionEncoder, TextEncoder
from hammer.layers import Attention, build_output_head
from hammer.vit import VisionTransformer


class HammerOutput(NamedTuple):
    binary_logits: Tensor  # (B, 2): pristine, fake
    type_logits: Tensor  # (B, 4), in the order of TYPES
    boxes: Tensor  # (B, 4): normalized (cx, cy, w, h); near zero means no box
    token_logits: Tensor  # (B, L - 1, 2): every piece after [CLS]


class BoxPooler(nn.Module):
    """Attends from the patches to the caption, then pools them into one vector (B, D)."""

    def __init__(self, config: HammerConfig) -> None:
        super().__init__()
        self.text_norm = nn.LayerNorm(config.width)
        self.text_attention = Attention(config)
        self.token = nn.Parameter(nn.init.normal_(torch.empty(1, 1, config.width), std=0.02))
        self.pool_norm = nn.LayerNorm(config.width)
        self.pool_attention = Attention(config)

    def forward(self, image: Tensor, text: Tensor, mask: Tensor) -> Tensor:
        patches = image[:, 1:]
        patches = patches + self.text_attention(self.text_norm(patches), self.text_norm(text), mask)
        query = self.pool_norm(self.token).expand(len(patches), -1, -1)
        pooled: Tensor = self.pool_attention(query, self.pool_norm(patches))
        return pooled[:, 0]


class Hammer(nn.Module):
    """Detects, classifies and grounds edits. Other encoders of the same width may be passed in."""

    def __init__(
        self,
        config: HammerConfig,
        image_encoder: nn.Module | None = None,
        text_encoder: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.config = config
        self.image_encoder = image_encoder or VisionTransformer(config)
        self.text_encoder = text_encoder or TextEncoder(config)
        self.fusion_encoder = FusionEncoder(config)
        self.box_pooler = BoxPooler(config)
        self.binary_head = build_output_head(config.width, 2)
        self.type_head = build_output_head(config.width, len(TYPES))
        self.box_head = build_output_head(config.width, 4)
        self.token_head = build_output_head(config.width, 2)
        self.token_dropout = nn.Dropout(config.dropout)

    def forward(
        self,
        pixels: Tensor,
        ids: Tensor,
        mask: Tensor,
        image_index: Tensor | None = None,
        caption_index: Tensor | None = None,
    ) -> HammerOutput:
        """Score captions `ids` (B, L), padded where `mask` is false, with their images.

        `pixels` is (B, 3, R, R), normalized. With `image_index` (B,) it holds each image once,
        and with `caption_index` (B,), `ids` and `mask` hold each caption once.
        """
        image, text = self.image_encoder(pixels), self.text_encoder(ids, mask)
        if image_index is not None:
            image = image[image_index]
        if caption_index is not None:
            text, mask = text[caption_index], mask[caption_index]
        return self.predict_from_features(image, text, mask)

    def predict_from_features(self, image: Tensor, text: Tensor, mask: Tensor) -> HammerOutput:
        """Finish the pass from encoded images (B, 1 + P, D) and captions (B, L, D)."""
        fused = self.fusion_encoder(text, mask, image)
        return HammerOutput(
            binary_logits=self.binary_head(fused[:, 0]),
            type_logits=self.type_head(fused[:, 0]),
            boxes=self.box_head(self.box_pooler(image, text, mask)).float().sigmoid(),
            token_logits=self.token_head(self.token_dropout(fused[:, 1:])),
        )
