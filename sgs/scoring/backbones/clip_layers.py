"""CLIP's networks, split into the parts that the scene head runs.

transformers has them too, but importing its models takes longer than the rest of a prediction.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hammer.vit import PreNormLayer, SelfAttention
from sgs.scoring.backbones.base import select_feature_layers


@dataclass(frozen=True)
class TowerConfig:
    """The keys of `vision_config` or `text_config` in config.json, with transformers' defaults."""

    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    projection_dim: int
    num_hidden_layers: int = 12
    hidden_act: str = "quick_gelu"
    layer_norm_eps: float = 1e-5
    image_size: int = 224
    patch_size: int = 32
    max_position_embeddings: int = 77


class QuickGelu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * (1.702 * x).sigmoid()


ACTIVATIONS = {"gelu": nn.GELU, "quick_gelu": QuickGelu}


class _CausalAttention(SelfAttention):
    def forward(self, x: Tensor, start: int) -> Tensor:
        query, key, value = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        output: Tensor = self.proj(attended[:, :, start:].transpose(1, 2).flatten(2))
        return output


def _build_layer(config: TowerConfig) -> PreNormLayer:
    sizes = config.hidden_size, config.num_attention_heads, config.intermediate_size
    return PreNormLayer(*sizes, ACTIVATIONS[config.hidden_act](), config.layer_norm_eps)


class ImageTower(nn.Module):
    """Every layer but the last, whose patch tokens have no effect on CLIP's output."""

    def __init__(self, config: TowerConfig) -> None:
        super().__init__()
        width, patch_size = config.hidden_size, config.patch_size
        self.class_token = nn.Parameter(torch.empty(width))
        self.patches = nn.Conv2d(3, width, patch_size, stride=patch_size, bias=False)
        position_count = 1 + (config.image_size // patch_size) ** 2
        self.positions = nn.Parameter(torch.empty(position_count, width))
        self.input_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.layers = nn.ModuleList(
            _build_layer(config) for _ in range(config.num_hidden_layers - 1)
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Map normalized images to the fields of `ImageFeatures`."""
        patches = self.patches(images).flatten(2).mT
        hidden = torch.cat([self.class_token.expand(len(images), 1, -1), patches], dim=1)
        states = [self.input_norm(hidden + self.positions)]
        for layer in self.layers:
            states.append(layer(states[-1]))
        depths = select_feature_layers(len(self.layers))
        tokens = torch.stack([states[depth][:, 1:] for depth in depths], dim=1)
        return F.layer_norm(tokens, tokens.shape[-1:]), states[-1]


class RegionPool(nn.Module):
    """The last image layer for the class token alone, with its attention restricted to regions.

    The key projection folds into the one query, and values are projected after they are averaged.
    That gives the same result without any projection of every token.
    """

    def __init__(self, config: TowerConfig) -> None:
        super().__init__()
        self.layers = nn.ModuleDict({str(config.num_hidden_layers - 1): _build_layer(config)})
        self.image_norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.image_projection = nn.Linear(config.hidden_size, config.projection_dim, bias=False)

    def forward(self, hidden: Tensor, weights: Tensor) -> Tensor:
        """Pool tokens (B, 1 + T, W) under positive weights (B, R, T) to unit vectors (B, R, E)."""
        (layer,) = self.layers.values()
        assert isinstance(layer, PreNormLayer)
        attention, tokens = layer.attn, layer.norm1(hidden)
        query, key, value = attention.qkv.weight.view(3, attention.heads, -1, hidden.shape[-1])
        query_bias, _, value_bias = attention.qkv.bias.view(3, attention.heads, -1)
        queries = torch.einsum("bw,hdw->bhd", tokens[:, 0], query) + query_bias
        folded = torch.einsum("bhd,hdw->bhw", queries, key) / key.shape[1] ** 0.5
        # The class token attends to itself in proportion to the region's area.
        bias = torch.cat([weights.mean(-1, keepdim=True), weights], dim=-1).log()
        shares = ((folded @ tokens.mT)[:, None] + bias[:, :, None]).softmax(-1)
        averaged = torch.einsum("brht,btw->brhw", shares, tokens)
        values = torch.einsum("brhw,hdw->brhd", averaged, value) + value_bias
        pooled = hidden[:, :1] + attention.proj(values.flatten(2))
        pooled = self.image_norm(pooled + layer.mlp(layer.norm2(pooled)))
        return F.normalize(self.image_projection(pooled), dim=-1)


class TextTower(nn.Module):
    def __init__(self, config: TowerConfig) -> None:
        super().__init__()
        width = config.hidden_size
        self.positions = nn.Parameter(torch.empty(config.max_position_embeddings, width))
        layers = [_build_layer(config) for _ in range(config.num_hidden_layers)]
        for layer in layers:
            layer.attn = _CausalAttention(width, config.num_attention_heads)
        self.layers = nn.ModuleList(layers)
        self.text_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.text_projection = nn.Linear(width, config.projection_dim, bias=False)

    def forward(self, embedded: Tensor, end_index: Tensor) -> Tensor:
        """Map embedded tokens (B, T, W) to the embeddings (B, E) at each text's `end_index`."""
        hidden = embedded + self.positions[: embedded.shape[1]]
        for layer in self.layers:
            hidden = layer(hidden)
        ends = hidden.take_along_dim(end_index[:, None, None], dim=1)[:, 0]
        embeddings: Tensor = self.text_projection(self.text_norm(ends))
        return embeddings
