"""Apply a `Perturbation` to images, masks and boxes. Every perturbation keeps the image's size."""

import hashlib
import io

import numpy as np
from PIL import Image, ImageFilter

from sgs.base.errors import InputError
from sgs.config.perturbation import Perturbation
from sgs.data.masks import Mask

MAX_JPEG_SIDE = 65_500  # The limit of libjpeg.
MIN_VISIBLE_BOX_SHARE = 0.5


def perturb_image(image: Image.Image, perturbation: Perturbation) -> Image.Image:
    """Return a perturbed copy of an RGB image. Equal pixels give equal results."""
    strength = perturbation.strength
    match perturbation.kind:
        case "jpeg":
            if max(image.size) > MAX_JPEG_SIDE:
                raise InputError(f"JPEG cannot encode a side of over {MAX_JPEG_SIDE:,} pixels.")
            image.save(buffer := io.BytesIO(), "JPEG", quality=int(strength), subsampling="4:2:0")
            return Image.open(buffer).convert("RGB")
        case "resize":
            width, height = (max(round(side * strength), 1) for side in image.size)
            reduced = image.resize((width, height), Image.Resampling.BICUBIC)
            return reduced.resize(image.size, Image.Resampling.BICUBIC)
        case "blur":
            return image.filter(ImageFilter.GaussianBlur(strength))
        case "noise":
            pixels = np.asarray(image)
            generator = np.random.default_rng(int.from_bytes(hashlib.sha256(pixels.data).digest()))
            noisy = generator.standard_normal(pixels.shape, dtype=np.float32) * strength + pixels
            return Image.fromarray(noisy.round().clip(0, 255).astype(np.uint8))
    return _enlarge_centre(image, strength, Image.Resampling.BICUBIC)


def transform_mask(mask: Mask, perturbation: Perturbation | None) -> Mask:
    """Map a mask (H, W), of any resolution, to the perturbed image. Only `crop` changes it."""
    if perturbation is None or perturbation.kind != "crop":
        return mask
    image = Image.fromarray(mask)
    return np.asarray(_enlarge_centre(image, perturbation.strength, Image.Resampling.NEAREST)) > 0


def transform_box(
    box: tuple[float, ...] | None, size: tuple[int, int], perturbation: Perturbation | None
) -> tuple[float, ...] | None:
    """Map a box's pixel corners to the perturbed image, whose width and height are `size`.

    A box that `crop` cuts is clipped to the image. If less than MIN_VISIBLE_BOX_SHARE of its area
    remains, the result is None, which marks the box as unannotated.
    """
    if not box or perturbation is None or perturbation.kind != "crop":
        return box
    centre = np.array(size) / 2
    corners = (np.reshape(box, (2, 2)) - centre) / perturbation.strength + centre
    # DGM4's grading treats a box whose left edge is 0 as no box, so clipping must not create one.
    clipped = corners.clip((int(box[0] >= 1), 0), size)
    area, visible_area = np.diff([corners, clipped], axis=1).prod(axis=(1, 2))
    is_visible = visible_area >= MIN_VISIBLE_BOX_SHARE * area
    return tuple(clipped.ravel().round(3).tolist()) if is_visible else None


def _enlarge_centre(image: Image.Image, share: float, resampling: Image.Resampling) -> Image.Image:
    """Resize the central `share` of each side of `image` to the image's full size."""
    left, top = (side * (1 - share) / 2 for side in image.size)
    return image.resize(image.size, resampling, (left, top, image.width - left, image.height - top))
