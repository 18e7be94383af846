"""The frozen backbones, with their passes cached by the content of each image or text."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from sgs.base import hub
from sgs.runtime.device import Runtime
from sgs.scoring.backbones import load_backbone, read_dimensions
from sgs.scoring.backbones.base import Dimensions, ImageFeatures
from sgs.scoring.backbones.dinov2 import PatchEncoder
from sgs.training.head.cache import TensorCache


def _create_cache(directory: Path, name: str, model: str, runtime: Runtime) -> TensorCache:
    return TensorCache(directory, name, hub.get_revision(model), runtime.describe(exact=False))


def _serialize_rows(images: Tensor) -> list[bytes]:
    return [row.tobytes() for row in images.cpu().numpy()]


class CachedPatchEncoder(PatchEncoder):
    def __init__(self, model: str, runtime: Runtime, cache_directory: Path) -> None:
        super().__init__(model, runtime)
        self._cache = _create_cache(cache_directory, "tokens", model, runtime)

    def encode_images(self, images: Tensor) -> Tensor:
        encode_images = super().encode_images
        (tokens,) = self._cache.get_or_compute(
            _serialize_rows(images), lambda rows: [encode_images(images[rows])]
        )
        return tokens.to(images.device)


class CachedBackbone:
    """`ImageFeatures.patches` has tokens of length 0, since the head reads only its shape."""

    def __init__(self, model: str, runtime: Runtime, cache_directory: Path) -> None:
        self._backbone = backbone = load_backbone(model, runtime)
        self.runtime, self.dimensions = runtime, backbone.dimensions
        self.pool_regions, self.embed_words = backbone.pool_regions, backbone.embed_words
        self._image_cache = _create_cache(cache_directory, "images", model, runtime)
        self._text_cache = _create_cache(cache_directory, "texts", model, runtime)

    @staticmethod
    def read_dimensions(model: str) -> Dimensions:
        return read_dimensions(model)

    def encode_images(self, images: Tensor) -> ImageFeatures:
        def encode_rows(rows: list[int]) -> list[Tensor]:
            features = self._backbone.encode_images(images[rows])
            return [features.patches[..., :0], features.pooling_input]

        parts = self._image_cache.get_or_compute(_serialize_rows(images), encode_rows)
        return ImageFeatures(*(part.to(images.device) for part in parts))

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        (embeddings,) = self._text_cache.get_or_compute(
            [text.encode() for text in texts],
            lambda rows: [self._backbone.embed_texts([texts[row] for row in rows])],
        )
        return embeddings.to(self.runtime.device)
