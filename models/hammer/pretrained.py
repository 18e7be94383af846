"""Initialize the encoders from public ViT, DINOv2 and BERT weights in Hugging Face's layout."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from hammer.checkpoint import resize_positions
from hammer.checkpoint_file import CheckpointError
from hammer.config import HammerConfig
from hammer.keys import get_original_key

Weights = Mapping[str, Tensor]

# timm's names, and patterns for Hugging Face's. Query, key and value are stacked.
_VIT_KEYS = {
    "cls_token": ["embeddings.cls_token"],
    "pos_embed": ["embeddings.position_embeddings"],
    "patch_embed.proj": ["embeddings.patch_embeddings.projection"],
    "norm": ["layernorm"],
    "norm1": ["(layernorm_before|norm1)"],
    "norm2": ["(layernorm_after|norm2)"],
    "attn.qkv": [f"attention.attention.{part}" for part in ("query", "key", "value")],
    "attn.proj": ["attention.output.dense"],
    "mlp.fc1": ["(intermediate.dense|mlp.fc1)"],
    "mlp.fc2": ["(output.dense|mlp.fc2)"],
    "ls1.gamma": ["layer_scale1.lambda1"],
    "ls2.gamma": ["layer_scale2.lambda1"],
}


def load_vit(vit: nn.Module, weights: Weights, config: HammerConfig) -> None:
    """Load a ViT with timm's names, resizing the position embedding to the config's resolution."""
    weights = {re.sub(r"^(vit|dinov2)\.", "", key): value for key, value in weights.items()}
    state = {}
    for name in vit.state_dict():
        match = re.fullmatch(r"(?:blocks\.(\d+)\.)?(.+?)(\.weight|\.bias)?", name)
        assert match
        block, part, suffix = match.groups("")
        prefix = f"encoder.layer.{block}." if block else ""
        state[name] = torch.cat(
            [_find_tensor(weights, prefix + key + suffix) for key in _VIT_KEYS[part]]
        )
    state["pos_embed"] = resize_positions(state["pos_embed"], config)
    _assign_weights(vit, state)


def load_bert(encoder: nn.Module, prefix: str, weights: Weights, config: HammerConfig) -> None:
    """Load the `text_encoder` or `fusion_encoder` (`prefix`), except its cross-attention."""
    weights = {
        key.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias"): value
        for key, value in weights.items()
    }
    state = encoder.state_dict()
    for name in state:
        if ".cross_" not in name:
            key, _ = get_original_key(f"{prefix}.{name}", config)
            state[name] = _find_tensor(weights, key.removeprefix("text_encoder.bert."))
    _assign_weights(encoder, state)


def _find_tensor(weights: Weights, pattern: str) -> Tensor:
    for key in filter(re.compile(pattern).fullmatch, weights):
        return weights[key].float()
    raise CheckpointError(f"it has no tensor named {pattern}")


def _assign_weights(module: nn.Module, state: Weights) -> None:
    for name, current in module.state_dict().items():
        if state[name].shape != current.shape:
            raise CheckpointError(
                f"its {name} has shape {list(state[name].shape)}, not {list(current.shape)}"
            )
    module.load_state_dict(state, assign=True)
