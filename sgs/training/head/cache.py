"""Cache the results of backbone passes, which take nearly all of a fit's time."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Self

from safetensors.torch import load_file, save_file
from torch import Tensor

from sgs.base.files import hash_file, write_atomically
from sgs.data.coco import AnnotatedImage

VERSION = 4
"""Increment this when the code behind a cached stage changes."""


class TensorCache:
    """A directory of tensors. A key covers its own inputs and those of its parents."""

    def __init__(self, directory: Path, *inputs: object) -> None:
        self.directory = directory
        self.key = hashlib.sha256(repr((VERSION, inputs)).encode()).hexdigest()[:16]

    def extend_key(self, *inputs: object) -> Self:
        return type(self)(self.directory, self.key, *inputs)

    def get_or_compute(
        self, stage: str, compute: Callable[[], dict[str, Tensor]]
    ) -> dict[str, Tensor]:
        path = self.directory / f"{stage}-{self.key}.safetensors"
        if not path.exists():
            tensors = {
                name: tensor.cpu().contiguous().clone() for name, tensor in compute().items()
            }
            with write_atomically(path) as temporary:
                save_file(tensors, temporary)
        return load_file(path)


def fingerprint_images(images: Sequence[AnnotatedImage]) -> list[object]:
    """Identify images by their bytes and annotations, wherever they are stored."""
    return [(hash_file(image.path), astuple(image)[1:]) for image in images]
