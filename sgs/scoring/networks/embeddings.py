"""Unit embeddings of images, and of texts in the same space."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor
from torch.nn import functional as F
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer, PreTrainedTokenizerFast

from sgs.base import hub
from sgs.base.errors import InputError
from sgs.data.pixels import clamp_aspect_ratio
from sgs.runtime.device import Runtime
from sgs.runtime.pretrained import load_network, move_inputs, split_batches
from sgs.scoring.backbones.tokenization import disable_special_tokens

Vector = NDArray[np.float32]


class ImageEmbedder:
    """Embeds images by a vision transformer's class token, or by a joint model's image tower."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        self.network = load_network(AutoModel, name, runtime)
        self.processor = hub.load_pretrained(AutoImageProcessor, name)
        self.has_text_tower = hasattr(self.network, "get_text_features")

    def embed_images(self, images: Iterable[Image]) -> list[Vector]:
        vectors = []
        for batch in split_batches(map(clamp_aspect_ratio, images), self.network):
            pixels = self.processor(batch, return_tensors="pt")
            vectors += _normalize_features(
                self._extract_features(move_inputs(self.network, pixels))
            )
        return vectors

    def _extract_features(self, inputs: dict[str, Any]) -> Any:
        if self.has_text_tower:
            return self.network.get_image_features(**inputs).pooler_output
        hidden = self.network(**inputs).last_hidden_state
        return hidden[:, 0] if hidden.ndim == 3 else hidden.mean((2, 3))


class JointEmbedder(ImageEmbedder):
    """Embeds images and texts with a contrastive model, such as CLIP, OpenCLIP or SigLIP."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        super().__init__(name, runtime)
        if not self.has_text_tower:
            raise InputError(f"The model {name!r} embeds no text: use a CLIP or SigLIP model.")
        self.is_siglip = self.network.config.model_type.startswith("siglip")
        # SigLIP's own tokenizer class needs SentencePiece; its tokenizer.json does not.
        self.tokenizer = hub.load_pretrained(
            PreTrainedTokenizerFast if self.is_siglip else AutoTokenizer, name
        )
        disable_special_tokens(self.tokenizer.backend_tokenizer)

    def embed_texts(self, texts: Iterable[str]) -> list[Vector]:
        vectors = []
        for batch in split_batches(texts, self.network):
            # SigLIP was trained on text padded to full length, with the padding unmasked.
            tokens = self.tokenizer(
                batch,
                padding="max_length" if self.is_siglip else True,
                max_length=self.network.config.text_config.max_position_embeddings,
                truncation=True,
                split_special_tokens=True,
                return_attention_mask=not self.is_siglip,
                return_token_type_ids=False,
                return_tensors="pt",
            )
            features = self.network.get_text_features(**move_inputs(self.network, tokens))
            vectors += _normalize_features(features.pooler_output)
        return vectors


def _normalize_features(features: Tensor) -> list[Vector]:
    return list(F.normalize(features.float(), dim=-1).cpu().numpy())
