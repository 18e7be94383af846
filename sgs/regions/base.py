"""The `Segmenter` protocol."""

from collections.abc import Sequence
from typing import Protocol

from PIL.Image import Image

from sgs.data.masks import Mask


class Segmenter(Protocol):
    def __call__(self, images: Sequence[Image]) -> list[Mask | None]:
        """Return each image's subject mask (H, W), or None where it has no subject."""
