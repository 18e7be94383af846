"""hammer-small: HAMMER's fusion layers and heads, narrowed, over frozen public encoders.

It learns from a few hundred faces in minutes, so two parts have stronger inductive biases than
at full size: fusion starts from a direct comparison, and boxes are regressed from the patches.
"""

import copy
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn import functional as F

from hammer.checkpoint_file import CheckpointError
from hammer.config import HammerConfig
from hammer.encoders import FusionEncoder
from hammer.meta import use_meta_device
from hammer.model import Hammer
from hammer.small_backbones import BACKBONES, GRID, IMAGE_FEATURES

NO_BOX_LOGIT = -20.0  # Its sigmoid is far below the 1e-4 that means "no box".
FEATURE_DROPOUT = 0.25


class Adapter(nn.Module):
    """Projects frozen features (B, L, F) to (B, L, D). The first token has weights of its own."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.first = nn.Linear(features, width)
        self.rest = nn.Linear(features, width)
        self.mlp = nn.Sequential(nn.GELU(), nn.Linear(width, width))
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        first = self.first(F.dropout(x[:, :1], FEATURE_DROPOUT, self.training))
        if self.training:  # Dropping features from the weights is far cheaper than from each token.
            keep_mask = F.dropout(torch.ones_like(self.rest.weight[0]), FEATURE_DROPOUT)
            rest = F.linear(x, self.rest.weight * keep_mask, self.rest.bias)
        else:
            rest = self.rest(x)
        adapted: Tensor = self.norm(torch.cat([first, (rest + self.mlp(rest))[:, 1:]], dim=1))
        return adapted


class InteractionFusionEncoder(FusionEncoder):
    """Adds each piece's interaction with the global image features before the fusion layers."""

    def __init__(self, config: HammerConfig) -> None:
        super().__init__(config)
        self.agreement = nn.Linear(config.width, config.width)
        self.peaks = nn.Linear(config.width, config.width)

    def forward(self, text: Tensor, mask: Tensor, image: Tensor) -> Tensor:
        peaks = self.peaks(image[:, 1:].max(dim=1, keepdim=True).values)
        return super().forward(text + self.agreement(text * image[:, :1]) + peaks, mask, image)


class PatchBoxHead(nn.Module):
    """Predicts an edit score and a box for each patch; returns the box's logits (B, 4)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = nn.Linear(width, 1)
        self.proposal = nn.Linear(width, 4)

    def compute_patch_logits(self, image: Tensor) -> Tensor:
        """Return logits (B, 1 + P) over "no box" and the patches."""
        return F.pad(self.score(image)[:, 1:, 0].float() - 6, (1, 0))  # Initial odds are near 1.

    def forward(self, image: Tensor, text: Tensor, mask: Tensor) -> Tensor:
        choices = self.compute_patch_logits(image)
        proposals = self.proposal(image)[:, 1:].float()
        centres = get_patch_centres(image.device) + proposals[..., :2].tanh() / GRID
        boxes = torch.cat([centres, (proposals[..., 2:] - 1.5).sigmoid()], dim=-1)
        logits = (choices[:, 1:, None].softmax(dim=1) * boxes).sum(dim=1).logit(eps=1e-3)
        if self.training:
            return logits
        return logits.masked_fill(choices.softmax(dim=1)[:, :1] > 0.5, NO_BOX_LOGIT)


def get_patch_centres(device: torch.device) -> Tensor:
    """Return each patch's normalized (x, y), row by row."""
    steps = (torch.arange(GRID, device=device) + 0.5) / GRID
    return torch.cartesian_prod(steps, steps).flip(1)


class _AdaptedBackbone(nn.Module):
    def __init__(self, backbone: nn.Module, adapter: nn.Module) -> None:
        super().__init__()
        self.backbone, self.adapter = backbone, adapter

    def forward(self, *inputs: Tensor) -> Tensor:
        adapted: Tensor = self.adapter(self.backbone(*inputs))
        return adapted


def build_trainable_model(config: HammerConfig) -> Hammer:
    """Return a new model that takes the backbones' features in place of pixels and ids."""
    adapters = (Adapter(features, config.width) for features in (IMAGE_FEATURES, BACKBONES.width))
    model = Hammer(config, *adapters)
    model.fusion_encoder = InteractionFusionEncoder(config)
    model.register_module("box_pooler", PatchBoxHead(config.width))
    model.register_module("box_head", nn.Identity())
    return model


def attach_backbones(part: Hammer, image: nn.Module, text: nn.Module) -> Hammer:
    """Return a complete model, in evaluation mode, from a copy of the trained part."""
    model = copy.deepcopy(part)
    model.image_encoder = _AdaptedBackbone(image, model.image_encoder)
    model.text_encoder = _AdaptedBackbone(text, model.text_encoder)
    return model.eval()


def save_trainable_model(part: Hammer, path: Path, metadata: Mapping[str, str]) -> None:
    path.write_bytes(save(part.state_dict(), dict(metadata)))  # `save_file` makes it owner-only.


def load_trainable_model(path: Path, config: HammerConfig) -> Hammer:
    with use_meta_device():
        part = build_trainable_model(config)
    try:
        part.load_state_dict({k: v.float() for k, v in load_file(path).items()}, assign=True)
    except RuntimeError as error:
        raise CheckpointError(
            f"The weights in {path} do not fit the config in its metadata."
        ) from error
    return part
