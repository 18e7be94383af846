"""CLIP as a backbone, on transformers' implementation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import AutoImageProcessor, CLIPConfig, CLIPModel

from sgs.base import hub
from sgs.runtime.device import Runtime
from sgs.runtime.pretrained import load_network
from sgs.scoring.backbones.base import (
    Dimensions,
    ImageFeatures,
    Widths,
    select_feature_layers,
)
from sgs.scoring.backbones.tokenization import JsonTokenizer
from sgs.scoring.backbones.vocabulary import Vocabulary


class ClipBackbone:
    """Embeds a region as the class token, with its last attention restricted to the region."""

    def __init__(self, model: str, runtime: Runtime) -> None:
        self.runtime, self.dimensions = runtime, self.read_dimensions(model)
        self._network = load_network(CLIPModel, model, runtime, torch.float32)
        embeddings = self._network.text_model.embeddings.token_embedding.weight
        self._tokenizer = JsonTokenizer(hub.resolve_model_file(model, "tokenizer.json"))
        self.vocabulary = Vocabulary(self._tokenizer, embeddings, runtime.device)
        processor = hub.load_pretrained(AutoImageProcessor, model)
        self._mean, self._std = (
            torch.tensor(values, device=runtime.device)[:, None, None]
            for values in (processor.image_mean, processor.image_std)
        )

    @staticmethod
    def read_dimensions(model: str) -> Dimensions:
        config = hub.load_pretrained(CLIPConfig, model)
        vision, text = config.vision_config, config.text_config
        return Dimensions(
            vision.image_size, Widths(vision.hidden_size, config.projection_dim, text.hidden_size)
        )

    def encode_images(self, images: Tensor) -> ImageFeatures:
        tower = self._network.vision_model
        states = [tower.pre_layrnorm(tower.embeddings((images / 2 + 0.5 - self._mean) / self._std))]
        # The last layer's patch tokens have no effect on CLIP's output, and so were never trained.
        for layer in tower.encoder.layers[:-1]:
            states.append(layer(states[-1], None))
        patches = torch.stack([states[i][:, 1:] for i in select_feature_layers(len(states) - 1)], 1)
        return ImageFeatures(F.layer_norm(patches, patches.shape[-1:]), states[-1])

    def pool_regions(self, features: ImageFeatures, weights: Tensor) -> Tensor:
        tower, hidden = self._network.vision_model, features.pooling_input
        layer: Any = tower.encoder.layers[-1]
        attention, normed = layer.self_attn, layer.layer_norm1(hidden)
        queries = attention.q_proj(normed[:, 0]).unsqueeze(1).expand(-1, weights.shape[1], -1)
        query, key, value = (
            part.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)
            for part in (queries, attention.k_proj(normed), attention.v_proj(normed))
        )
        # The class token attends to itself in proportion to the region's area.
        bias = torch.cat([weights.mean(-1, keepdim=True), weights], dim=-1).log()[:, None]
        attended = F.scaled_dot_product_attention(query, key, value, bias)
        pooled = hidden[:, :1] + attention.out_proj(attended.transpose(1, 2).flatten(2))
        pooled = tower.post_layernorm(pooled + layer.mlp(layer.layer_norm2(pooled)))
        return F.normalize(self._network.visual_projection(pooled), dim=-1)

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        limit = self._network.config.text_config.max_position_embeddings
        tokenized = self._tokenizer.encode_texts(texts, special=True)
        length = min(limit, max(map(len, tokenized)))
        # Attention is causal and the first end token is pooled, so repeating it changes nothing.
        padded = [(ids[:-1][: length - 1] + ids[-1:] * length)[:length] for ids in tokenized]
        outputs = self._network.get_text_features(torch.tensor(padded, device=self.runtime.device))
        return F.normalize(outputs.pooler_output, dim=-1)

    def embed_words(self, words: Sequence[str]) -> Tensor:
        return self.vocabulary.embed_words(words)
