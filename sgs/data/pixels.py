"""Convert a decoded image to the 8-bit RGB pixels that a viewer shows."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

type ImageTransform = Callable[[Image.Image], NDArray[np.uint8]]
"""From an RGB image to a model's fixed-size input (S, S, 3)."""

TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# The maximum sample values that identify each bit depth. A maximum between two ranges could be
# that of a bright image of one depth or a dark image of the next.
DEPTH_RANGES = {
    8: range(1 << 8),
    10: range(1 << 8, 1 << 10),
    12: range(1 << 10, 1 << 12),
    16: range(1 << 14, 1 << 16),
    31: range(1 << 29, 1 << 31),
    32: range(1 << 31, 1 << 32),
}
MAX_ASPECT_RATIO = 16
FLOAT_OVERSHOOT = 0.1  # Resampling leaves float samples slightly outside their range.
MIN_BYTE_SCALE_PEAK = 16
# Below this, floats over 255 are more likely brightened 8-bit samples than 10- or 12-bit samples.
MIN_DEEP_FLOAT_PEAK = DEPTH_RANGES[16].start


def convert_to_rgb(
    image: Image.Image, *, applies_orientation: bool, background: str | None
) -> Image.Image:
    """Return an 8-bit RGB copy, rotated by its EXIF orientation if `applies_orientation`.

    Transparency is composited on `background`, or dropped if `background` is None.
    """
    transposition = TRANSPOSITIONS.get(get_orientation(image)) if applies_orientation else None
    if has_high_bit_depth(image):
        converted = _scale_to_8_bits(image, background)
    elif background and image.has_transparency_data:
        canvas = Image.new("RGBA", image.size, background)
        converted = Image.alpha_composite(canvas, image.convert("RGBA"))
    else:
        converted = image
    converted = converted.convert("RGB")
    converted.info = {}  # A consumer must not apply the orientation or transparency again.
    return converted if transposition is None else converted.transpose(transposition)


def resize_image(image: Image.Image, size: int) -> NDArray[np.uint8]:
    """Return the pixels (size, size, 3) of an RGB image, resized without cropping."""
    return np.array(image.resize((size, size), Image.Resampling.BICUBIC))


def clamp_aspect_ratio(image: Image.Image) -> Image.Image:
    """Resize `image` so that its aspect ratio is at most MAX_ASPECT_RATIO.

    A processor that scales the shorter side to a fixed length would otherwise exhaust memory.
    """
    max_side = MAX_ASPECT_RATIO * min(image.size)
    return image.resize((min(image.width, max_side), min(image.height, max_side)))


def has_high_bit_depth(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def get_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, or 1 if it is absent or malformed."""
    # `ImageOps.exif_transpose` also re-encodes every tag, which fails on tags of the wrong type.
    with suppress(Exception):
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _scale_to_8_bits(image: Image.Image, background: str | None) -> Image.Image:
    samples = np.asarray(image)
    tags = getattr(image, "tag_v2", {})
    if tags and image.mode == "I" and tags.get(ExifTags.Base.SampleFormat, (1,)) == (1,):
        samples = samples.view(np.uint32)  # Pillow reads unsigned 32-bit TIFF samples as signed.
    minimum, maximum = float(samples.min()), float(samples.max())
    scaled: NDArray[Any] | None = None
    if image.mode == "F":
        full_scale = 255 if maximum >= MIN_BYTE_SCALE_PEAK else 1
        margin = FLOAT_OVERSHOOT * full_scale
        if -margin <= minimum <= maximum <= full_scale + margin:
            scaled = (samples * (255 / full_scale)).round().clip(0, 255)
    if (
        scaled is None
        and 0 <= minimum <= maximum < 1 << 32
        and (image.mode != "F" or maximum >= MIN_DEEP_FLOAT_PEAK)
    ):
        depth = next(
            (bits for bits, maxima in DEPTH_RANGES.items() if int(maximum) in maxima), None
        )
        if tags.get(ExifTags.Base.BitsPerSample) == (12,):
            depth = 12
        scaled = None if depth is None else samples.astype(np.uint32) >> (depth - 8)
    if scaled is None:
        raise ValueError(
            f"its samples run from {minimum:g} to {maximum:g}, so their full range is ambiguous. "
            "Save it with 8 bits a channel"
        )
    converted = Image.fromarray(scaled.astype(np.uint8))
    if background and "transparency" in image.info:
        converted.paste(background, mask=Image.fromarray(samples == image.info["transparency"]))
    return converted
