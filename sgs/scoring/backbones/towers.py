"""Read the options of a backbone's two towers from config.json, without importing torch."""

from typing import Any

from sgs.scoring.backbones.base import read_model_json

_SHARED_DEFAULTS = {"num_hidden_layers": 12, "num_attention_heads": 12}
_SIGLIP_DEFAULTS = {**_SHARED_DEFAULTS, "hidden_act": "gelu_pytorch_tanh"}
_CLIP_DEFAULTS = {**_SHARED_DEFAULTS, "hidden_act": "quick_gelu"}
_SIGLIP_TEXT_DEFAULTS = {**_SIGLIP_DEFAULTS, "max_position_embeddings": 64, "vocab_size": 32_000}
TOWER_DEFAULTS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "siglip": ({**_SIGLIP_DEFAULTS, "image_size": 224, "patch_size": 16}, _SIGLIP_TEXT_DEFAULTS),
    "siglip2": ({**_SIGLIP_DEFAULTS, "num_patches": 256, "patch_size": 16}, _SIGLIP_TEXT_DEFAULTS),
    "clip": (
        {**_CLIP_DEFAULTS, "image_size": 224, "patch_size": 32},
        {**_CLIP_DEFAULTS, "num_attention_heads": 8}
        | {"max_position_embeddings": 77, "vocab_size": 49_408},
    ),
}
"""transformers' defaults for the vision and the text tower, by `model_type`."""


def read_tower_options(model: str) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """Return `model_type`, and the vision and the text tower's values for TOWER_DEFAULTS' keys."""
    config = read_model_json(model, "config.json")
    model_type = str(config.get("model_type"))
    sections = config.get("vision_config") or {}, config.get("text_config") or {}
    vision, text = (
        {key: section.get(key, default) for key, default in defaults.items()}
        for section, defaults in zip(
            sections, TOWER_DEFAULTS.get(model_type, ({}, {})), strict=True
        )
    )
    return model_type, vision, text
