"""The stages of the test loop, one for each model. This module does not import torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sgs.base.store import Row
from sgs.config.fields import CueKind
from sgs.data.decoding import ImageInfo
from sgs.data.pixels import ImageTransform
from sgs.evaluation.inference.items import Item
from sgs.scoring.base import Scores

if TYPE_CHECKING:
    from sgs.evaluation.inference.batches import Batch
    from sgs.runtime.device import Runtime

type Model[T] = Callable[[Batch], Iterable[T]]
"""Maps a batch to its outputs. A lazy result is consumed in the writer thread."""


class Stage[T](ABC):
    name: str
    parse_output: Callable[[Row], T]
    masks: "Stage[Scores] | None" = None  # The stage that supplies `Batch.subjects`.
    cues: Mapping[str, CueKind] = {}
    needs_images = False
    keeps_embeddings = False  # They take 12 kB per row, so only the Python API enables them.
    exact = False  # Whether it runs in float32 under `precision=exact`.

    @abstractmethod
    def get_settings(self) -> dict[str, Any]:
        """Return the options and weight hashes that, with the item, determine the outputs."""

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
        """Return the transform that decoding workers apply for this stage, if it has one."""
        return None

    def describe_runtime(self, runtime: "Runtime") -> str:
        """Return the device and dtype to record beside the outputs."""
        return runtime.describe(exact=self.exact)

    def get_key(self, item: Item) -> str:
        """Return the store key of the output for `item`."""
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
