"""SigLIP and SigLIP 2 as backbones, on transformers' implementation."""

from collections.abc import Sequence
from math import isqrt
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoConfig, AutoModel

from sgs.base import hub
from sgs.base.errors import InputError
from sgs.runtime.device import Runtime
from sgs.scoring.backbones.base import Dimensions, ImageFeatures, Widths, select_feature_layers
from sgs.scoring.backbones.tokenization import load_tokenizer
from sgs.scoring.backbones.vocabulary import Vocabulary


class _ImageTower(nn.Module):
    """Maps images in [-1, 1] to the normalized patch tokens (B, 4, T, W) of the feature layers."""

    def __init__(self, tower: Any) -> None:
        super().__init__()
        self.patch_size, embeddings = tower.config.patch_size, tower.embeddings
        weight = embeddings.patch_embedding.weight
        if weight.ndim == 2:  # NaFlex embeds flattened (height, width, channel) patches.
            weight = weight.unflatten(1, (self.patch_size, self.patch_size, 3)).permute(0, 3, 1, 2)
        self.weight, self.bias = nn.Parameter(weight), embeddings.patch_embedding.bias
        self.positions = embeddings.position_embedding.weight
        self.layers, self.norm = tower.encoder.layers, tower.post_layernorm

    def forward(self, images: Tensor) -> Tensor:
        patches = F.conv2d(images, self.weight, self.bias, self.patch_size)
        states = [patches.flatten(2).mT + self.positions]
        for layer in self.layers:
            states.append(layer(states[-1], None))
        depths = select_feature_layers(len(self.layers))[:-1]
        tokens = [F.layer_norm(states[depth], states[0].shape[-1:]) for depth in depths]
        return torch.stack([*tokens, self.norm(states[-1])], dim=1)


class _TextTower(nn.Module):
    """Maps embedded tokens (B, T, W) to text embeddings (B, E)."""

    def __init__(self, tower: Any) -> None:
        super().__init__()
        self.positions = tower.embeddings.position_embedding.weight
        self.layers, self.norm, self.head = tower.encoder.layers, tower.final_layer_norm, tower.head

    def forward(self, embedded: Tensor) -> Tensor:
        hidden = embedded + self.positions
        for layer in self.layers:
            hidden = layer(hidden, None)
        embeddings: Tensor = self.head(self.norm(hidden[:, -1]))
        return embeddings


class SiglipBackbone:
    """A region's embedding is the model's attention pooling, restricted to the region."""

    def __init__(self, model: str, runtime: Runtime) -> None:
        self.runtime, self.dimensions = runtime, self.read_dimensions(model)
        self._tokenizer = load_tokenizer(model)
        network = hub.load_pretrained_model(AutoModel, model, dtype=torch.float32)
        network.eval().requires_grad_(False)
        self._token_count = network.config.text_config.max_position_embeddings
        embeddings = network.text_model.embeddings.token_embedding.weight
        self.vocabulary = Vocabulary(self._tokenizer, embeddings, runtime.device)
        self._pool = network.vision_model.head.to(runtime.device)
        self._image_tower = runtime.optimize(_ImageTower(network.vision_model))
        self._text_tower = runtime.optimize(_TextTower(network.text_model))
        # SigLIP ends and pads a text with `</s>`; SigLIP 2 has Gemma's two separate tokens.
        get_token_id = self._tokenizer.get_token_id
        names = ("</s>", "</s>") if get_token_id("<eos>") is None else ("<eos>", "<pad>")
        self._end_id, self._padding_id = map(get_token_id, names)
        if None in (self._end_id, self._padding_id):
            raise InputError(f"The tokenizer of {model} lacks {' or '.join(sorted({*names}))}.")

    @staticmethod
    def read_dimensions(model: str) -> Dimensions:
        config = hub.load_pretrained(AutoConfig, model)
        vision, width = config.vision_config, config.vision_config.hidden_size
        # A NaFlex model accepts any grid; the square one needs no resampling of its positions.
        is_naflex = config.model_type == "siglip2"
        size = isqrt(vision.num_patches) * vision.patch_size if is_naflex else vision.image_size
        return Dimensions(size, Widths(width, width, config.text_config.hidden_size))

    def encode_images(self, images: Tensor) -> ImageFeatures:
        patches = self._image_tower(images)
        return ImageFeatures(patches, patches[:, -1])

    def pool_regions(self, features: ImageFeatures, weights: Tensor) -> Tensor:
        pool, tokens = self._pool, features.pooling_input
        probes = pool.probe.expand(*weights.shape[:2], -1)
        bias = weights.log().repeat_interleave(pool.attention.num_heads, dim=0)
        hidden, _ = pool.attention(probes, tokens, tokens, attn_mask=bias, need_weights=False)
        return F.normalize(hidden + pool.mlp(pool.layernorm(hidden)), dim=-1)

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        # SigLIP was trained on text padded to full length, with the padding unmasked.
        length = self._token_count - 1
        padded = [
            [*ids[:length], self._end_id, *[self._padding_id] * (length - len(ids))]
            for ids in self._tokenizer.encode_texts(texts)
        ]
        tokens = self.vocabulary.embed_tokens(torch.tensor(padded))
        return F.normalize(self._text_tower(tokens), dim=-1)

    def embed_words(self, words: Sequence[str]) -> Tensor:
        return self.vocabulary.embed_words(words)
