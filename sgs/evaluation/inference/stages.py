"""The stages of the test loop, one for each model. This module does not import torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sgs.base.errors import InputError
from sgs.base.store import Row
from sgs.config.fields import CueKind
from sgs.data.decoding import ImageInfo
from sgs.data.masks import PackedMask
from sgs.data.pixels import ImageTransform
from sgs.detectors.base import BaseDetector, DetectorOutput
from sgs.evaluation.inference.items import Item
from sgs.fusion.arrays import Float32Array

if TYPE_CHECKING:
    from sgs.evaluation.inference.batches import Batch
    from sgs.runtime.device import Runtime

type Model[T] = Callable[[Batch], Iterable[T]]
"""A lazy result is consumed in another thread, while the device runs the next stage."""


@dataclass(frozen=True)
class SceneOutput:
    """A scorer's `Scores`, a segmenter's `subject`, or both from the scene head."""

    cues: Mapping[str, float] = field(default_factory=dict)
    details: Mapping[str, float | str | None] = field(default_factory=dict)
    words: Mapping[str, Float32Array] = field(default_factory=dict)
    subject: PackedMask | None = None
    embeddings: Mapping[str, Float32Array] = field(default_factory=dict)  # In memory only.

    @classmethod
    def parse(cls, row: Row) -> Self:
        words = {name: np.array(v, np.float32) for name, v in row.get("words", {}).items()}
        subject = row.get("subject")
        cues, details = row.get("cues", {}), row.get("details", {})
        return cls(cues, details, words, subject and PackedMask(**subject))


class Stage[T](ABC):
    name: str
    parse_output: Callable[[Row], T]
    masks: "Stage[SceneOutput] | None" = None  # The stage that supplies `Batch.subjects`.
    cues: Mapping[str, CueKind] = {}
    needs_images = False
    keeps_embeddings = False  # They take 12 kB a row, so only the Python API enables them.
    exact = False  # Whether it runs in float32 under `precision=exact`.

    @abstractmethod
    def get_settings(self) -> dict[str, Any]:
        """Return all that affects the outputs, besides the item: options and weights' hashes."""

    @abstractmethod
    def load_model(self, runtime: "Runtime") -> Model[T]:
        """Return the function from a batch to one output for each of its items."""

    @property
    def display_name(self) -> str:
        return self.name

    @cached_property
    def settings(self) -> dict[str, Any]:
        return self.get_settings()

    def get_image_transform(self) -> ImageTransform | None:
        return None

    def describe_runtime(self, runtime: "Runtime") -> str:
        """Return the device and dtype to record beside the outputs."""
        return runtime.describe(exact=self.exact)

    def get_key(self, item: Item) -> str:
        return item.key


class ImageStage(Stage[ImageInfo]):
    """Stores each image's size, so that a stored run needs no decoding."""

    name = "images"
    parse_output = ImageInfo.parse

    def get_settings(self) -> dict[str, Any]:
        return {}

    def get_key(self, item: Item) -> str:
        return item.image_key

    def load_model(self, runtime: "Runtime") -> Model[ImageInfo]:
        return lambda batch: [batch.decoded.infos[index] for index in batch.indices]


class DetectorStage(Stage[DetectorOutput]):
    parse_output = DetectorOutput.parse
    exact = True

    def __init__(self, detector: BaseDetector) -> None:
        self.name, self.detector = detector.store_name, detector

    @property
    def display_name(self) -> str:
        return self.detector.name

    def get_settings(self) -> dict[str, Any]:
        return self.detector.get_settings()

    def get_image_transform(self) -> ImageTransform:
        return self.detector.get_image_transform()

    def load_model(self, runtime: "Runtime") -> Model[DetectorOutput]:
        model = self.detector.load_model(runtime)

        def run_batch(batch: "Batch") -> Iterator[DetectorOutput]:
            captions = [item.caption for item in batch.items]
            outputs = model(*batch.get_pixels(self.name, runtime.device), captions)
            return self._validate_outputs(outputs)

        return run_batch

    def _validate_outputs(self, outputs: Iterable[DetectorOutput]) -> Iterator[DetectorOutput]:
        """Yield the outputs only if all of them are finite."""
        outputs = list(outputs)
        arrays = [
            array for output in outputs for array in vars(output).values() if array is not None
        ]
        if not np.isfinite(np.concatenate(arrays)).all():
            raise InputError(
                f"{self.detector.name}'s outputs are not finite: its weights are damaged or, "
                "under `precision=fast`, too large for 16 bits."
            )
        yield from outputs
