"""The released crop rules: from person masks to a foreground and a background image."""

from collections.abc import Iterable
from typing import Annotated, NamedTuple

import numpy as np
from PIL import Image
from pydantic import Field

from sgs.data.masks import Mask, resize_mask

CENTRE_SIDE = 0.6
TOPK, MIN_AREA_FRAC = 3, 0.01
CLOSE, DILATE = 1, 2

Share = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=32, le=4096)]


class Crops(NamedTuple):
    fg: Image.Image
    bg: Image.Image


def merge_largest_masks(
    person_masks: Iterable[Mask], topk: int, min_area_frac: float
) -> Mask | None:
    """Return the union of the `topk` largest masks that each fill `min_area_frac` of the frame."""
    large_masks = [mask for mask in person_masks if mask.any() and mask.mean() >= min_area_frac]
    large_masks.sort(key=np.count_nonzero, reverse=True)
    return np.logical_or.reduce(large_masks[:topk]) if large_masks else None


def create_centre_mask(size: tuple[int, int], side: float = CENTRE_SIDE) -> Mask:
    """Return a square, `side` of the shorter side, in the middle of a (width, height) frame."""
    width, height = size
    length = max(1, int(side * min(size)))
    left, top = (width - length) // 2, (height - length) // 2
    mask = np.zeros((height, width), dtype=bool)
    mask[top : top + length, left : left + length] = True
    return mask


def cut_crops(
    image: Image.Image, mask: Mask | None, close: int = CLOSE, dilate: int = DILATE
) -> Crops:
    """Return the subject's bounding box, black outside `mask`, and the image, black inside it.

    `mask`, of any size, is first closed with the radius `close` and dilated with `dilate`. If it is
    None or empty, the centre square is used.
    """
    if mask is not None and mask.shape != image.size[::-1]:
        mask = resize_mask(mask, image.size)
    if mask is None or not mask.any():
        mask = create_centre_mask(image.size)
    else:
        mask = dilate_mask(~dilate_mask(~dilate_mask(mask, close), close), dilate)
    mask_image, black = Image.fromarray(mask), Image.new("RGB", image.size)
    subject = Image.composite(image, black, mask_image).crop(mask_image.getbbox())
    return Crops(subject, Image.composite(black, image, mask_image))


def dilate_mask(mask: Mask, radius: int) -> Mask:
    """Dilate by OpenCV's elliptical kernel, which is wider than a disc of that radius."""
    dilated, row, half_width = np.zeros_like(mask), mask.copy(), 0
    # The kernel's rows widen towards its middle, so each one continues from the last.
    for dy in range(radius, -1, -1):
        while half_width < round((radius**2 - dy**2) ** 0.5):
            row[:, 1:] |= row[:, :-1]
            row[:, :-1] |= row[:, 1:]
            half_width += 1
        dilated[dy:] |= row[: -dy or None]
        dilated[: -dy or None] |= row[dy:]
    return dilated
