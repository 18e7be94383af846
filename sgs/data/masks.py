"""Resize, pack and unpack subject masks."""

import base64
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Mask = NDArray[np.bool_]


def resize_mask(mask: Mask, size: tuple[int, int]) -> Mask:
    """Return the mask at `size`, (width, height), with smooth edges."""
    greyscale = Image.fromarray(mask.astype(np.uint8) * 255).resize(size, Image.Resampling.BILINEAR)
    return np.asarray(greyscale) > 127


@dataclass(frozen=True)
class PackedMask:
    """A subject mask as it is stored: its box, as corners from 0 to 1, and its compressed bits."""

    box: Sequence[float]
    shape: Sequence[int]
    bits: str


def pack_mask(mask: Mask | None) -> PackedMask | None:
    """Pack a boolean mask (H, W) into bits; return None if `mask` is None or empty."""
    return None if mask is None else pack_masks(mask[None])[0]


def pack_masks(masks: NDArray[np.bool_]) -> list[PackedMask | None]:
    """Pack boolean masks (B, H, W) into bits; an empty mask gives None."""
    columns, rows = masks.any(axis=1), masks.any(axis=2)
    starts = [lines.argmax(1) / lines.shape[1] for lines in (columns, rows)]
    ends = [
        (lines.shape[1] - lines[:, ::-1].argmax(1)) / lines.shape[1] for lines in (columns, rows)
    ]
    boxes, shape = map(tuple, np.column_stack(starts + ends).tolist()), masks.shape[1:]
    packed = np.packbits(masks.reshape(len(masks), -1), axis=1)
    return [
        PackedMask(box, shape, base64.b64encode(zlib.compress(bits, 1)).decode())
        if has_pixels
        else None
        for box, bits, has_pixels in zip(boxes, packed, rows.any(1).tolist(), strict=True)
    ]


def unpack_mask(packed: PackedMask | None) -> Mask | None:
    if packed is None:
        return None
    height, width = packed.shape
    bits = np.frombuffer(zlib.decompress(base64.b64decode(packed.bits)), dtype=np.uint8)
    return np.unpackbits(bits, count=height * width).reshape(height, width).astype(bool)
