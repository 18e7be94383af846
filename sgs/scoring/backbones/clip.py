"""CLIP and OpenCLIP as backbones, read directly from their published weights."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import fields
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from sgs.base import hub
from sgs.base.errors import InputError
from sgs.runtime.device import Runtime
from sgs.runtime.transfers import copy_to_device
from sgs.scoring.backbones.base import Dimensions, ImageFeatures, Widths, read_model_json
from sgs.scoring.backbones.checkpoint import Checkpoint, NameTable, convert_weight_errors
from sgs.scoring.backbones.clip_layers import (
    ACTIVATIONS,
    ImageTower,
    RegionPool,
    TextTower,
    TowerConfig,
)
from sgs.scoring.backbones.tokenization import JsonTokenizer
from sgs.scoring.backbones.vocabulary import Vocabulary

TOKEN_EMBEDDINGS = "text_model.embeddings.token_embedding.weight"
_DEFAULT_SIZES = {
    "vision_config": {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12},
    "text_config": {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8},
}
_PUBLISHED_NAMES: NameTable = {
    "class_token": "embeddings.class_embedding",
    "patches": "embeddings.patch_embedding",
    "positions": "embeddings.position_embedding.weight",
    "input_norm": "pre_layrnorm",
    "layers": "encoder.layers",
    "norm1": "layer_norm1",
    "attn": "self_attn",
    "qkv": ("q_proj", "k_proj", "v_proj"),
    "proj": "out_proj",
    "norm2": "layer_norm2",
    "image_norm": "post_layernorm",
    "text_norm": "final_layer_norm",
    "image_projection": "/visual_projection",
    "text_projection": "/text_projection",
}


class ClipBackbone:
    """A region's embedding is the class token, with its last attention restricted to the region."""

    def __init__(self, model: str, runtime: Runtime) -> None:
        self.runtime, self.dimensions = runtime, self.read_dimensions(model)
        vision, text = _read_tower_configs(model)
        self._max_token_count = text.max_position_embeddings
        self._tokenizer = JsonTokenizer(hub.resolve_model_file(model, "tokenizer.json"))
        with convert_weight_errors(model):
            checkpoint = Checkpoint(model, _PUBLISHED_NAMES)
            embeddings = checkpoint.read_tensors([TOKEN_EMBEDDINGS])[TOKEN_EMBEDDINGS]
            self.vocabulary = Vocabulary(self._tokenizer, embeddings, runtime.device)
            load = checkpoint.load_network
            # The copy releases the memory-mapped file.
            pool = deepcopy(load(partial(RegionPool, vision), "vision_model"))
            self._pool = pool.to(runtime.device)
            self._image_tower = runtime.optimize(load(partial(ImageTower, vision), "vision_model"))
            self._text_tower = runtime.optimize(load(partial(TextTower, text), "text_model"))
            processor = read_model_json(model, "preprocessor_config.json")
            moments = [processor["image_mean"], processor["image_std"]]
        self._mean, self._std = torch.tensor(moments, device=runtime.device)[..., None, None]

    @staticmethod
    def read_dimensions(model: str) -> Dimensions:
        vision, text = _read_tower_configs(model)
        return Dimensions(
            vision.image_size, Widths(vision.hidden_size, vision.projection_dim, text.hidden_size)
        )

    def encode_images(self, images: Tensor) -> ImageFeatures:
        return ImageFeatures(*self._image_tower((images / 2 + 0.5 - self._mean) / self._std))

    def pool_regions(self, features: ImageFeatures, weights: Tensor) -> Tensor:
        pooled: Tensor = self._pool(features.pooling_input, weights)
        return pooled

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        tokenized = self._tokenizer.encode_texts(texts, special=True)
        length = min(self._max_token_count, max(map(len, tokenized)))
        # Attention is causal and the first end token is pooled, so repeating it changes nothing.
        padded = [(ids[:-1][: length - 1] + ids[-1:] * length)[:length] for ids in tokenized]
        end_index = copy_to_device([ids.index(ids[-1]) for ids in padded], self.runtime.device)
        tokens = self.vocabulary.embed_tokens(torch.tensor(padded))
        return F.normalize(self._text_tower(tokens, end_index), dim=-1)

    def embed_words(self, words: Sequence[str]) -> Tensor:
        return self.vocabulary.embed_words(words)


def _read_tower_configs(model: str) -> list[TowerConfig]:
    """Return the configs of the image tower and the text tower."""
    config, towers = read_model_json(model, "config.json"), []
    for key, defaults in _DEFAULT_SIZES.items():
        values: dict[str, Any] = defaults | (config.get(key) or {})
        values["projection_dim"] = config.get("projection_dim", 512)
        names = [field.name for field in fields(TowerConfig) if field.name in values]
        towers.append(tower := TowerConfig(**{name: values[name] for name in names}))
        if tower.hidden_act not in ACTIVATIONS:
            raise InputError(
                f"The model {model} has hidden_act {tower.hidden_act!r}; expected "
                f"{' or '.join(ACTIVATIONS)}."
            )
    return towers
