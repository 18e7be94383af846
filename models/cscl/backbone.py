"""METER: CLIP's ViT, RoBERTa, and cross-attention layers in both directions."""

import torch
from torch import Tensor, nn

from cscl.config import CsclConfig
from hammer.layers import TextLayer
from hammer.vit import PreNormLayer

CLIP_EPSILON = ROBERTA_EPSILON = 1e-5
ROBERTA_PADDING_ID = 1


class QuickGelu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mul_(x.mul(1.702).sigmoid_())


class ImageEncoder(nn.Module):
    """Maps normalized pixels (B, 3, R, R) to the class token and the patches (B, 1 + P, D)."""

    def __init__(self, config: CsclConfig) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, config.width, config.patch_size, config.patch_size, bias=False)
        self.token = nn.Parameter(nn.init.normal_(torch.empty(config.width)))
        self.positions = nn.Parameter(
            nn.init.normal_(torch.empty(1 + config.grid_size**2, config.width))
        )
        self.input_norm = nn.LayerNorm(config.width)
        self.layers = nn.Sequential(
            *(
                PreNormLayer(
                    config.width, config.heads, config.mlp_width, QuickGelu(), CLIP_EPSILON
                )
                for _ in range(config.image_layers)
            )
        )
        self.output_norm = nn.LayerNorm(config.width)

    def forward(self, pixels: Tensor) -> Tensor:
        patches = self.patches(pixels).flatten(2).mT
        x = torch.cat([self.token.expand(len(patches), 1, -1), patches], dim=1) + self.positions
        output: Tensor = self.output_norm(self.layers(self.input_norm(x)))
        return output


class TextEncoder(nn.Module):
    def __init__(self, config: CsclConfig) -> None:
        super().__init__()
        self.words = nn.Embedding(config.vocab_size, config.width)
        self.positions = nn.Embedding(config.max_positions, config.width)
        self.token_types = nn.Embedding(1, config.width)
        self.norm = nn.LayerNorm(config.width, eps=ROBERTA_EPSILON)
        self.layers = nn.ModuleList(
            TextLayer(config, has_cross_attention=False, epsilon=ROBERTA_EPSILON)
            for _ in range(config.text_layers)
        )

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        # CSCL pads with id 0, so the positions continue through the padding.
        is_counted = ids != ROBERTA_PADDING_ID
        positions = self.positions(is_counted.cumsum(1) * is_counted + ROBERTA_PADDING_ID)
        x: Tensor = self.norm(self.words(ids) + self.token_types.weight[0] + positions)
        for layer in self.layers:
            x = layer(x, mask)
        return x


class FusionEncoder(nn.Module):
    def __init__(self, config: CsclConfig) -> None:
        super().__init__()
        self.image_projection = nn.Linear(config.width, config.width)
        self.text_projection = nn.Linear(config.width, config.width)
        self.modalities = nn.Embedding(2, config.width)
        self.image_layers, self.text_layers = (
            nn.ModuleList(
                TextLayer(config, has_cross_attention=True) for _ in range(config.fusion_layers)
            )
            for _ in range(2)
        )

    def forward(self, image: Tensor, text: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the fused image (B, 1 + P, D) and text (B, 1 + N, D)."""
        text = self.text_projection(text) + self.modalities.weight[0]
        image = self.image_projection(image) + self.modalities.weight[1]
        for image_layer, text_layer in zip(self.image_layers, self.text_layers, strict=True):
            image, text = image_layer(image, None, text, mask), text_layer(text, mask, image)
        return image, text
