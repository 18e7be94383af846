"""Compute the frozen backbones' features of a training set once, and cache them on disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import batched
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor, nn

from hammer.captions import pad_captions
from hammer.images import normalize_pixels, resize_image
from sgs.base import hub
from sgs.base.errors import raise_problems
from sgs.base.files import write_atomically
from sgs.base.progress import show_progress_bar
from sgs.base.store import hash_values
from sgs.evaluation.inference.batches import decode_batches
from sgs.evaluation.inference.items import Item
from sgs.evaluation.inference.labels import normalize_target_box
from sgs.runtime.device import Runtime
from sgs.training.samples import TrainingDataset

FORMAT_VERSION = 1
SHARD_SIZE = 512  # Images or captions in a file. An interrupted run keeps the finished files.

ImageFeatures = tuple[Tensor, tuple[int, int]]
"""An image's features, and its width and height."""


@dataclass
class FeatureSamples(TrainingDataset):
    """Samples that hold features instead of pixels and ids, and so are never augmented."""

    images: dict[str, ImageFeatures]  # By image key.
    captions: dict[str, Tensor]

    def load_image(self, item: Item) -> tuple[Tensor, tuple[float, ...]]:
        features, size = self.images[item.image_key]
        return features, normalize_target_box(item.record.box, size)

    def load_text(self, item: Item) -> Tensor:
        return self.captions[item.record.text][: len(item.caption.ids)].float()

    def prepare_images(self, images: Tensor) -> Tensor:
        return images if torch.is_autocast_enabled(images.device.type) else images.float()


@dataclass(frozen=True)
class FeatureCache:
    directory: Path
    models: Sequence[str]
    backbones: Sequence[nn.Module]  # Image, then text.
    runtime: Runtime
    show_progress: bool

    def build_samples(
        self, items: Sequence[Item], image_res: int, max_words: int
    ) -> FeatureSamples:
        self.directory.mkdir(parents=True, exist_ok=True)
        with FileLock(self.directory / ".lock"), torch.no_grad():
            images, captions = self._encode_images(items, image_res), self._encode_captions(items)
        return FeatureSamples(items, image_res, max_words, False, images, captions)

    def _encode_images(self, items: Sequence[Item], image_res: int) -> dict[str, ImageFeatures]:
        distinct = list({item.image_key: item for item in items}.values())
        features_by_key: dict[str, ImageFeatures] = {}
        device = self.runtime.device
        with show_progress_bar(
            "Encoding images", len(distinct), self.show_progress
        ) as advance_progress:
            for shard in batched(distinct, SHARD_SIZE):
                keys = [item.image_key for item in shard]
                if not (path := self._get_path(0, keys, image_res)).exists():
                    batches = list(batched(shard, self.runtime.batch_size))
                    transforms = {"pixels": partial(resize_image, size=image_res)}
                    parts, sizes = [], []
                    with decode_batches(batches, transforms, device) as decoded:
                        for batch in decoded:
                            raise_problems(list(batch.decoded.errors.values()))
                            pixels = normalize_pixels(batch.pixels["pixels"].to(device))
                            parts.append(self.backbones[0](pixels).to("cpu", torch.bfloat16))
                            sizes += [info.size for info in batch.decoded.infos]
                    _save_features((torch.cat(parts), sizes), path)
                features_by_key.update(
                    zip(keys, zip(*_load_features(path), strict=True), strict=True)
                )
                advance_progress(len(shard))
        return features_by_key

    def _encode_captions(self, items: Sequence[Item]) -> dict[str, Tensor]:
        by_text = {item.record.text: item for item in items}
        distinct = sorted(by_text.values(), key=lambda item: len(item.caption.ids))
        features_by_key: dict[str, Tensor] = {}
        with show_progress_bar(
            "Encoding captions", len(distinct), self.show_progress
        ) as advance_progress:
            for shard in batched(distinct, SHARD_SIZE):
                ids, mask = pad_captions([item.caption for item in shard])
                if not (path := self._get_path(1, ids.tolist())).exists():
                    inputs = (torch.as_tensor(x, device=self.runtime.device) for x in (ids, mask))
                    _save_features(self.backbones[1](*inputs).to("cpu", torch.bfloat16), path)
                features_by_key.update(
                    zip((item.record.text for item in shard), _load_features(path), strict=True)
                )
                advance_progress(len(shard))
        return features_by_key

    def _get_path(self, backbone_index: int, *inputs: object) -> Path:
        key = hash_values(FORMAT_VERSION, self._revisions[backbone_index], *inputs)
        return self.directory / f"{key[:32]}.pth"

    @cached_property
    def _revisions(self) -> list[str]:
        return list(map(hub.get_revision, self.models))


def _save_features(value: object, path: Path) -> None:
    with write_atomically(path) as partial_path:
        torch.save(value, partial_path)


def _load_features(path: Path) -> Any:
    return torch.load(path, weights_only=True, mmap=True)
