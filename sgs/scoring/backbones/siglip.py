"""SigLIP and SigLIP 2 as backbones, read directly from their published safetensors files."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import fields, replace
from itertools import chain, groupby
from math import isqrt

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.nn import functional as F

from hammer.meta import use_meta_device
from sgs.base import hub
from sgs.base.errors import InputError
from sgs.runtime.device import Runtime
from sgs.scoring.backbones.base import (
    WEIGHTS_FILE,
    Dimensions,
    ImageFeatures,
    Widths,
    find_weight_files,
    read_model_json,
)
from sgs.scoring.backbones.siglip_layers import ImageTower, RegionPool, TextTower, TowerConfig
from sgs.scoring.backbones.tokenization import load_tokenizer
from sgs.scoring.backbones.vocabulary import Vocabulary

NAFLEX_PATCH_COUNT = 256
TOKEN_EMBEDDINGS = "text_model.embeddings.token_embedding.weight"
_PUBLISHED_NAMES = {
    "patches": "embeddings.patch_embedding",
    "positions": "embeddings.position_embedding.weight",
    "layers": "encoder.layers",
    "norm1": "layer_norm1",
    "attn": "self_attn",
    "proj": "out_proj",
    "norm2": "layer_norm2",
    "image_norm": "post_layernorm",
    "text_norm": "final_layer_norm",
    "projection": "attention.in_proj_weight",
    "offset": "attention.in_proj_bias",
    "pool_out": "attention.out_proj",
    "pool_norm": "layernorm",
}


class SiglipBackbone:
    def __init__(self, model: str, runtime: Runtime) -> None:
        self.runtime, self.dimensions = runtime, self.read_dimensions(model)
        vision, text = _read_tower_configs(model)
        self._token_count = text.max_position_embeddings
        try:
            # One part at a time, and copies of what is kept: a mapped file counts as our memory.
            checkpoint = _Checkpoint(model)
            embeddings = checkpoint.read_tensors([TOKEN_EMBEDDINGS])[TOKEN_EMBEDDINGS]
            self._tokenizer = load_tokenizer(model)
            self.vocabulary = Vocabulary(self._tokenizer, embeddings, runtime.device)
            load = checkpoint.load_network
            self._pool = deepcopy(load(RegionPool, vision, "vision_model.head")).to(runtime.device)
            self._image_tower = runtime.optimize(load(ImageTower, vision, "vision_model"))
            self._text_tower = runtime.optimize(load(TextTower, text, "text_model"))
        except (SafetensorError, RuntimeError, KeyError) as error:
            raise InputError(
                f"The weights of {model} are damaged, or do not match its config.json: "
                f"{' '.join(str(error).split())[:200]}"
            ) from error
        # SigLIP ends and pads a text with `</s>`; SigLIP 2 has Gemma's two separate tokens.
        get_token_id = self._tokenizer.get_token_id
        names = ("</s>", "</s>") if get_token_id("<eos>") is None else ("<eos>", "<pad>")
        self._end_id, self._padding_id = map(get_token_id, names)
        if None in (self._end_id, self._padding_id):
            raise InputError(f"The tokenizer of {model} lacks {' or '.join(sorted({*names}))}.")

    @staticmethod
    def read_dimensions(model: str) -> Dimensions:
        vision, text = _read_tower_configs(model)
        width = vision.hidden_size
        return Dimensions(vision.image_size, Widths(width, width, text.hidden_size))

    def encode_images(self, images: Tensor) -> ImageFeatures:
        patches = torch.stack(self._image_tower(images), dim=1)
        return ImageFeatures(patches, patches[:, -1])

    def pool_regions(self, features: ImageFeatures, weights: Tensor) -> Tensor:
        pooled: Tensor = self._pool(features.pooling_input, weights)
        return pooled

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        # SigLIP was trained on text padded to full length, with the padding unmasked.
        length = self._token_count - 1
        padded = [
            [*ids[:length], self._end_id, *[self._padding_id] * (length - len(ids))]
            for ids in self._tokenizer.encode_texts(texts)
        ]
        tokens = self.vocabulary.embed_tokens(torch.from_numpy(np.array(padded)))
        (embeddings,) = self._text_tower(tokens)
        return F.normalize(embeddings, dim=-1)

    def embed_words(self, words: Sequence[str]) -> Tensor:
        return self.vocabulary.embed_words(words)


def _read_tower_configs(model: str) -> tuple[TowerConfig, TowerConfig]:
    config = read_model_json(model, "config.json")
    sections = config.get("vision_config") or {}, config.get("text_config") or {}
    vision, text = (
        TowerConfig(**{f.name: section[f.name] for f in fields(TowerConfig) if f.name in section})
        for section in sections
    )
    if config["model_type"] == "siglip2":
        # A NaFlex model accepts any grid; the square one needs no resampling of its positions.
        grid_size = isqrt(sections[0].get("num_patches", NAFLEX_PATCH_COUNT))
        vision = replace(vision, image_size=grid_size * vision.patch_size)
    return vision, text


class _Checkpoint:
    """A model's safetensors file, or its shards. Tensors are memory-mapped."""

    def __init__(self, model: str) -> None:
        self._paths = find_weight_files(model) or [hub.resolve_model_file(model, WEIGHTS_FILE)]

    def read_tensors(self, names: Sequence[str]) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for path in self._paths:
            with safe_open(path, "pt") as file:
                tensors |= {name: file.get_tensor(name) for name in {*names} & {*file.keys()}}
        return tensors

    def load_network[T: nn.Module](
        self, build: Callable[[TowerConfig], T], config: TowerConfig, prefix: str
    ) -> T:
        """Return a frozen network with the tensors under `prefix`."""
        with use_meta_device():
            network = build(config)
        state = {}
        # A mapping stays resident until its last tensor is replaced, so each layer has its own.
        for _, layer in groupby(network.state_dict(), lambda name: name.split(".")[:2]):
            sources = {name: _list_published_names(prefix, name) for name in layer}
            tensors = self.read_tensors(list(chain(*sources.values())))
            for name, keys in sources.items():
                parts = [tensors[key].float() for key in keys]
                state[name] = torch.cat(parts) if len(parts) > 1 else parts[0]
        if (weight := state.get("patches.weight")) is not None and weight.ndim == 2:
            # NaFlex embeds flattened (height, width, channel) patches with a linear layer.
            patch_shape = (config.patch_size, config.patch_size, 3)
            state["patches.weight"] = weight.unflatten(1, patch_shape).permute(0, 3, 1, 2)
        network.load_state_dict(state, assign=True)
        return network.eval().requires_grad_(False)


def _list_published_names(prefix: str, name: str) -> list[str]:
    """Return the names of the tensors that our tensor `name` stacks."""
    key = ".".join([prefix, *(_PUBLISHED_NAMES.get(part, part) for part in name.split("."))])
    return [key.replace(".qkv.", f".{x}_proj.") for x in "qkv"] if ".qkv." in key else [key]
