"""Put a subject into another scene, take one out, or wear a photo down."""

import io
from collections.abc import Callable, Mapping

import numpy as np
from PIL import Image, ImageFilter, ImageOps
from scipy import ndimage

from sgs.base.errors import InputError
from sgs.data.masks import Mask

Box = tuple[int, int, int, int]
"""Pixel corners: left, top, right, bottom."""


def paste_subject(
    subject_image: Image.Image, mask: Mask, scene_image: Image.Image, feather: float = 1.0
) -> tuple[Image.Image, Box]:
    """Replace all but the masked (H, W) subject with a scene; return the picture and subject's box.

    The scene is cropped to fill the subject's frame and the subject stays where it was, so that a
    person whom the frame cuts off is still cut off by it. `feather` blurs the seam, in pixels.
    """
    alpha = Image.fromarray(mask.astype(np.uint8) * 255)
    box = alpha.getbbox()
    if box is None or alpha.size != subject_image.size:
        raise InputError("A subject's mask must have its photo's size and cannot be empty.")
    scene = ImageOps.fit(scene_image, subject_image.size, Image.Resampling.BICUBIC)
    alpha = alpha.filter(ImageFilter.GaussianBlur(feather))
    return Image.composite(subject_image, scene, alpha), box


def move_subject(
    image: Image.Image, mask: Mask, scale: float, place: tuple[float, float]
) -> tuple[Image.Image, Mask]:
    """Shrink the masked (H, W) subject, and shift it within its frame.

    `place` runs from 0 to 1 across and down the room that the subject has. A side that the frame
    cuts off stays at the frame, so a subject cut off on opposite sides cannot shrink.
    """
    alpha = Image.fromarray(mask)
    box = alpha.getbbox() or (0, 0, *alpha.size)
    frame, start, end = np.array(alpha.size), np.array(box[:2]), np.array(box[2:])
    cut_before, cut_after = start <= frame / 100, end >= frame * 0.99
    if (cut_before & cut_after).any():
        return image, mask
    size = np.ceil((end - start) * scale).astype(int)
    corner = (frame - size) * np.select([cut_before, cut_after], [0, 1], place)
    canvases = Image.new("RGB", image.size), Image.new("1", image.size)
    for canvas, source in zip(canvases, (image, alpha), strict=True):
        canvas.paste(source.resize(size.tolist(), box=box), corner.astype(int).tolist())
    return canvases[0], np.array(canvases[1])


def erase_region(image: Image.Image, mask: Mask) -> Image.Image:
    """Fill the masked (H, W) region, and a margin, with its surroundings mirrored and softened."""
    if mask.all() or not mask.any():
        return image
    margin = max(image.size) / 80
    hole = ndimage.distance_transform_edt(~mask) <= margin
    hole = mask if hole.all() else hole
    nearest = ndimage.distance_transform_edt(hole, return_distances=False, return_indices=True)
    limits = np.array(mask.shape)[:, None, None] - 1
    mirrored = np.clip(2 * nearest - np.indices(mask.shape), 0, limits)
    rows, columns = np.where(hole[tuple(mirrored)], nearest, mirrored)
    filled = Image.fromarray(np.asarray(image)[rows, columns])
    softened = filled.filter(ImageFilter.GaussianBlur(margin / 3))
    return Image.composite(softened, image, Image.fromarray(hole))


def blur_image(image: Image.Image, strength: float) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(max(image.size) / 448 * (0.5 + 2.5 * strength)))


def recompress_image(image: Image.Image, strength: float) -> Image.Image:
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=round(50 - 40 * strength))
    return Image.open(stream).convert("RGB")


def convert_to_greyscale(image: Image.Image, strength: float) -> Image.Image:
    return image.convert("L").convert("RGB")


def downscale_image(image: Image.Image, strength: float) -> Image.Image:
    side = round(176 - 96 * strength)
    return ImageOps.contain(image, (side, side)) if max(image.size) > side else image


DEGRADATIONS: Mapping[str, Callable[[Image.Image, float], Image.Image]] = {
    "blurred": blur_image,
    "recompressed": recompress_image,
    "greyscale": convert_to_greyscale,
    "small": downscale_image,
}
"""Changes that leave a photo authentic. Each takes a strength from 0 (mild) to 1 (harsh)."""
