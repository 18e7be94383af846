"""DINOv2, whose patch tokens give the scene head its masks and `fg_bg`."""

from dataclasses import dataclass, fields
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hammer.vit import PreNormLayer
from sgs.base.errors import InputError
from sgs.runtime.device import Runtime
from sgs.scoring.backbones.base import read_model_json, select_feature_layers
from sgs.scoring.backbones.checkpoint import Checkpoint, NameTable, convert_weight_errors

GRID_SIZE = 12
"""Tokens along each side of the image, which is 168 pixels at DINOv2's patch size."""
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_PUBLISHED_NAMES: NameTable = {
    "class_token": "embeddings.cls_token",
    "positions": "embeddings.position_embeddings",
    "patches": "embeddings.patch_embeddings.projection",
    "layers": "encoder.layer",
    "attn": "attention",
    "qkv": ("attention.query", "attention.key", "attention.value"),
    "proj": "output.dense",
}


@dataclass(frozen=True)
class Dinov2Config:
    """Keys of config.json, with transformers' defaults."""

    hidden_size: int = 768
    mlp_ratio: int = 4
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    layer_norm_eps: float = 1e-6
    image_size: int = 224
    patch_size: int = 14


class _Tower(nn.Module):
    def __init__(self, config: Dinov2Config) -> None:
        super().__init__()
        width, patch_size = config.hidden_size, config.patch_size
        self.feature_layers = select_feature_layers(config.num_hidden_layers)
        self.class_token = nn.Parameter(torch.empty(1, 1, width))
        position_count = 1 + (config.image_size // patch_size) ** 2
        self.positions = nn.Parameter(torch.empty(1, position_count, width))
        self.patches = nn.Conv2d(3, width, patch_size, stride=patch_size)
        sizes = width, config.num_attention_heads, config.mlp_ratio * width
        self.layers = nn.ModuleList(
            PreNormLayer(*sizes, nn.GELU(), config.layer_norm_eps)
            for _ in range(config.num_hidden_layers)
        )

    def forward(self, images: Tensor) -> Tensor:
        patches = self.patches(images).flatten(2).mT
        hidden = torch.cat([self.class_token.expand(len(images), -1, -1), patches], dim=1)
        states = [hidden + self.positions]
        for layer in self.layers:
            states.append(layer(states[-1]))
        tokens = torch.stack([states[depth][:, 1:] for depth in self.feature_layers], dim=1)
        return F.layer_norm(tokens, tokens.shape[-1:])


class PatchEncoder:
    """A frozen DINOv2 model without register tokens. `width` is the length of a token."""

    def __init__(self, model: str, runtime: Runtime) -> None:
        values = read_model_json(model, "config.json")
        if (model_type := values.get("model_type")) != "dinov2":
            raise InputError(f"The model {model} has model_type {model_type!r}; expected dinov2.")
        config = Dinov2Config(
            **{f.name: values[f.name] for f in fields(Dinov2Config) if f.name in values}
        )
        self.width, self._image_size = config.hidden_size, GRID_SIZE * config.patch_size
        with convert_weight_errors(model):
            checkpoint = Checkpoint(model, _PUBLISHED_NAMES)
            tower = checkpoint.load_network(partial(_Tower, config))
            _fold_layer_scales(tower, checkpoint)
        _resample_positions(tower, config.image_size // config.patch_size)
        self._tower = runtime.optimize(tower)
        self._mean, self._std = torch.tensor([MEAN, STD], device=runtime.device)[..., None, None]

    def encode_images(self, images: Tensor) -> Tensor:
        """Map images (B, 3, S, S) in [-1, 1] to normalized tokens (B, 4, GRID_SIZE², width)."""
        resized = F.interpolate(images, self._image_size, mode="bilinear", antialias=True)
        tokens: Tensor = self._tower((resized / 2 + 0.5 - self._mean) / self._std)
        return tokens


def _fold_layer_scales(tower: _Tower, checkpoint: Checkpoint) -> None:
    """Multiply each residual branch's last linear layer by DINOv2's LayerScale."""
    for index, layer in enumerate(tower.layers):
        for number, path in enumerate(("attn.proj", "mlp.fc2"), start=1):
            name = f"encoder.layer.{index}.layer_scale{number}.lambda1"
            scale, linear = checkpoint.read_tensors([name])[name].float(), layer.get_submodule(path)
            assert isinstance(linear, nn.Linear)
            linear.weight.data, linear.bias.data = (
                linear.weight * scale[:, None],
                linear.bias * scale,
            )


def _resample_positions(tower: _Tower, published_grid_size: int) -> None:
    grid = tower.positions[:, 1:].mT.unflatten(2, (published_grid_size, -1))
    resampled = F.interpolate(grid, GRID_SIZE, mode="bicubic").flatten(2).mT
    tower.positions.data = torch.cat([tower.positions[:, :1], resampled], dim=1)
