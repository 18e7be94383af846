"""The interface of a loaded scene head of any format. Importing this does not import torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from sgs.data.masks import Mask
from sgs.scoring.base import Scores
from sgs.scoring.head_file import read_head_info

if TYPE_CHECKING:
    from torch import Tensor

    from sgs.runtime.device import Runtime


class HeadOutputs(NamedTuple):
    """The scores of N captions, and the subject masks (U, H, W) of their U images.

    A mask is empty if its image has no subject.
    """

    scores: list[Scores]
    masks: NDArray[np.bool_]


class SceneHead(ABC):
    image_size: int
    """The side S of the square images that `submit_batch` takes."""

    @staticmethod
    def load(
        path: Path, runtime: "Runtime", model: str | None = None, patch_model: str | None = None
    ) -> "SceneHead":
        """Load the head in `path`. `model` and `patch_model` are copies of those that it names."""
        info = read_head_info(path).replace_models(model, patch_model)
        return info.format.load_head(path, info.format.select_runtime(runtime), info)

    @abstractmethod
    def submit_batch(
        self,
        pixels: "Tensor",
        image_index: Sequence[int],
        captions: Sequence[str],
        masks: Sequence[Mask | None] | None = None,
    ) -> Callable[[], HeadOutputs]:
        """Score N captions against U images (U, S, S, 3); `image_index` gives each one's image.

        `masks`, at any resolution, replace the predicted masks. The device may still be running
        when this returns: calling the result, from any thread, waits for the outputs.
        """

    @abstractmethod
    def encode_scenes(
        self, images: Sequence[Image]
    ) -> tuple[list[Mask | None], NDArray[np.float32]]:
        """Return the subject masks (H, W), and the embeddings (B, E) of the backgrounds."""

    def segment_images(self, images: Sequence[Image]) -> list[Mask | None]:
        """Return each RGB image's subject mask (H, W), or None where it has no subject."""
        return self.encode_scenes(images)[0] if images else []

    def stack_images(self, images: Sequence[Image]) -> "Tensor":
        """Return RGB images as the uint8 pixels (B, S, S, 3) that `submit_batch` takes."""
        from sgs.scoring.head.images import stack_images

        return stack_images(images, self.image_size)
