"""Decode a batch's images into models' inputs. Worker processes import this, but not torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from sgs.base.errors import InputError
from sgs.base.store import Row
from sgs.data.images import decode_record_image
from sgs.data.pixels import ImageTransform
from sgs.data.record import Record


@dataclass(frozen=True)
class ImageInfo:
    size: tuple[int, int]
    truncated: bool

    @classmethod
    def parse(cls, row: Row) -> Self:
        return cls(tuple(row["size"]), row["truncated"])


MISSING_IMAGE = ImageInfo((1, 1), truncated=False)
"""Compared by identity. Dividing by its size leaves a box in pixels, which preserves every IoU."""


@dataclass(frozen=True)
class DecodedImages:
    """U distinct images. `indices` indexes `infos`, `images` and `pixels` (U, S, S, 3)."""

    indices: dict[str, int] = field(default_factory=dict)  # By image key.
    errors: dict[str, str] = field(default_factory=dict)  # By image key.
    infos: list[ImageInfo] = field(default_factory=list)
    images: list[Image] = field(default_factory=list)
    pixels: dict[str, NDArray[np.uint8]] = field(default_factory=dict)  # By transform name.


def decode_images(
    records: Mapping[str, Record], transforms: Mapping[str, ImageTransform], keep_images: bool
) -> DecodedImages:
    """Decode `records`, a mapping by image key, and apply each of `transforms`.

    Without `keep_images`, the result's `images` is empty.
    """
    result = DecodedImages()
    arrays: dict[str, list[NDArray[np.uint8]]] = {name: [] for name in transforms}
    for key, record in records.items():
        try:
            decoded = decode_record_image(record)
        except InputError as error:
            result.errors[key] = str(error)
            continue
        result.indices[key] = len(result.infos)
        result.infos.append(ImageInfo(decoded.image.size, decoded.truncated))
        if keep_images:
            result.images.append(decoded.image)
        for name, transform in transforms.items():
            arrays[name].append(transform(decoded.image))
    result.pixels.update({name: np.stack(arrays[name]) for name in arrays if result.infos})
    return result
