"""The `Backbone` protocol, and its implementations' shared code. It does not import torch."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from sgs.base import hub
from sgs.base.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from sgs.runtime.device import Runtime

FEATURE_LAYER_COUNT = 4
WEIGHTS_FILE, SHARD_INDEX_FILE = "model.safetensors", "model.safetensors.index.json"
PICKLE_FILE = "pytorch_model.bin"


class Widths(NamedTuple):
    """The lengths of a patch token, of a joint image-text embedding and of a token embedding."""

    patch: int
    embedding: int
    word: int


class Dimensions(NamedTuple):
    image_size: int
    widths: Widths


class ImageFeatures(NamedTuple):
    """patches: the normalized tokens (B, 4, T, widths.patch) of a square grid, at four depths.

    pooling_input: what `Backbone.pool_regions` reads; its layout is private to the backbone.
    """

    patches: Tensor
    pooling_input: Tensor


class Backbone(Protocol):
    """A frozen contrastive model. Every result is float32, on the runtime's device."""

    runtime: Runtime
    dimensions: Dimensions

    def __init__(self, model: str, runtime: Runtime) -> None: ...

    @staticmethod
    def read_dimensions(model: str) -> Dimensions: ...

    def encode_images(self, images: Tensor) -> ImageFeatures:
        """Run the one image pass on images (B, 3, image_size, image_size) in [-1, 1]."""

    def pool_regions(self, features: ImageFeatures, weights: Tensor) -> Tensor:
        """Return unit embeddings (B, R, widths.embedding) under positive patch weights (B, R, T).

        Weights of 1 give the model's own image embedding.
        """

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Run the one text pass, and return unit embeddings (N, widths.embedding)."""

    def embed_words(self, words: Sequence[str]) -> Tensor:
        """Return each word's unit mean token embedding (M, widths.word), without a pass."""


def select_feature_layers(layer_count: int) -> list[int]:
    """Return evenly spaced depths, counted from 1 and ending at `layer_count`."""
    quarters = range(1, FEATURE_LAYER_COUNT + 1)
    return [max(1, layer_count * quarter // FEATURE_LAYER_COUNT) for quarter in quarters]


def read_model_json(model: str, filename: str) -> dict[str, Any]:
    path = hub.resolve_model_file(model, filename)
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a JSON object: {error}") from error


def find_checkpoint_files(model: str, *, download: bool = True) -> list[Path]:
    """Return the model's safetensors files, else its pickle, or [] if neither is available."""
    if paths := _find_safetensors_files(model, download=download):
        return paths
    return [path] if (path := hub.find_model_file(model, PICKLE_FILE, download=download)) else []


def resolve_checkpoint_files(model: str) -> list[Path]:
    """Return the files of `find_checkpoint_files`, or raise InputError with the cause."""
    return find_checkpoint_files(model) or [hub.resolve_model_file(model, WEIGHTS_FILE)]


def _find_safetensors_files(model: str, *, download: bool) -> list[Path]:
    """Return the model's safetensors file or all its shards, or [] if they are not available."""
    if path := hub.find_model_file(model, WEIGHTS_FILE, download=download):
        return [path]
    if not hub.find_model_file(model, SHARD_INDEX_FILE, download=download):
        return []
    names = sorted(set(read_model_json(model, SHARD_INDEX_FILE)["weight_map"].values()))
    if download:
        return [hub.resolve_model_file(model, name) for name in names]
    paths = [path for name in names if (path := hub.find_model_file(model, name, download=False))]
    return paths if len(paths) == len(names) else []
