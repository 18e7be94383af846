"""Grad-CAM of HAMMER's fake logit over the image patches."""

import math

import torch
from torch import Tensor, nn

from hammer.layers import Attention
from hammer.model import Hammer

FUSION_LAYER = 2  # Text layer 8 at full size, as in ALBEF's visualizations.


def compute_grad_cam(model: Hammer, pixels: Tensor, ids: Tensor) -> Tensor:
    """Return Grad-CAM of the fake logit on the cross-attention, (grid, grid), for one pair."""
    attention_weights: list[Tensor] = []

    def compute_explicit_attention(
        attention: nn.Module, inputs: tuple[Tensor, Tensor], _: Tensor
    ) -> Tensor:
        assert isinstance(attention, Attention)
        query, key, value = attention.project_heads(*inputs)
        weights = (query @ key.mT / math.sqrt(query.shape[-1])).softmax(-1)
        attention_weights.append(weights.requires_grad_())
        return attention.merge_heads(weights @ value)

    layer = min(FUSION_LAYER, model.config.fusion_layers - 1)
    attention = model.get_submodule(f"fusion_encoder.layers.{layer}.cross_attention")
    with torch.enable_grad(), attention.register_forward_hook(compute_explicit_attention):
        logits = model(pixels, ids, torch.ones_like(ids, dtype=torch.bool)).binary_logits[0]
        (gradient,) = torch.autograd.grad(logits[1] - logits[0], attention_weights)
    heatmap = (attention_weights[0].detach() * gradient.clamp(min=0)).mean(dim=(0, 1, 2))[1:]
    return heatmap.reshape(math.isqrt(len(heatmap)), -1)
