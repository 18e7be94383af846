"""Paste a subject into another scene, erase a subject, or degrade a photo."""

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
    image: Image.Image, mask: Mask, scale: float, position: tuple[float, float]
) -> tuple[Image.Image, Mask]:
    """Shrink the masked (H, W) subject, and shift it within its frame.

    `position` is (x, y), each a fraction of the free space. A side that touches the image's border
    stays on that border, so a subject that touches opposite borders is returned unchanged.
    """
    alpha = Image.fromarray(mask)
    box = alpha.getbbox() or (0, 0, *alpha.size)
    frame, start, end = np.array(alpha.size), np.array(box[:2]), np.array(box[2:])
    touches_start, touches_end = start <= frame / 100, end >= frame * 0.99
    if (touches_start & touches_end).any():
        return image, mask
    size = np.ceil((end - start) * scale).astype(int)
    corner = (frame - size) * np.select([touches_start, touches_end], [0, 1], position)
    canvases = Image.new("RGB", image.size), Image.new("1", image.size)
    for canvas, source in zip(canvases, (image, alpha), strict=True):
        canvas.paste(source.resize(size.tolist(), box=box), corner.astype(int).tolist())
    return canvases[0], np.array(canvases[1])


def erase_region(image: Image.Image, mask: Mask) -> Image.Image:
    """Fill the masked (H, W) region, and a margin, with its surroundings mirrored and blurred."""
    if mask.all() or not mask.any():
        return image
    margin = max(image.size) / 80
    fill_mask = ndimage.distance_transform_edt(~mask) <= margin
    fill_mask = mask if fill_mask.all() else fill_mask
    nearest = ndimage.distance_transform_edt(fill_mask, return_distances=False, return_indices=True)
    max_indices = np.array(mask.shape)[:, None, None] - 1
    mirrored = np.clip(2 * nearest - np.indices(mask.shape), 0, max_indices)
    rows, columns = np.where(fill_mask[tuple(mirrored)], nearest, mirrored)
    filled = Image.fromarray(np.asarray(image)[rows, columns])
    blurred = filled.filter(ImageFilter.GaussianBlur(margin / 3))
    return Image.composite(blurred, image, Image.fromarray(fill_mask))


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
"""Transforms that leave a photo authentic, with a strength from 0 (weakest) to 1 (strongest)."""
