"""The shared colours, and raster overlays: a subject mask or an attention map on a photo."""

import base64
import io

import numpy as np
from PIL import Image, ImageFilter

from sgs.data.masks import Mask, resize_mask
from sgs.fusion.outputs import Float32Array

# The Okabe-Ito palette, which is distinguishable under common colour vision deficiencies.
COLOURS = {
    "hammer": "#0072b2",
    "scene": "#cc79a7",
    "subject": "#e69f00",
    "fused": "#d55e00",
    "truth": "#009e73",
}
MASK_OPACITY = 0.22
ATTENTION_OPACITY = 0.6
JPEG_QUALITIES = (80, 50, 20)


def shrink_image(image: Image.Image, max_size: tuple[int, int]) -> Image.Image:
    """Return a copy that fits within `max_size`, (width, height)."""
    scale = min(1, max_size[0] / image.width, max_size[1] / image.height)
    size = max(1, round(scale * image.width)), max(1, round(scale * image.height))
    return image.resize(size, reducing_gap=2)


def draw_mask_overlay(image: Image.Image, mask: Mask | None) -> Image.Image:
    """Return an RGB copy of `image` with `mask` tinted. `mask` is resized to the image."""
    overlay = image.convert("RGB")
    if mask is not None:
        stroke = max(1, round(max(overlay.size) / 250))
        inside = Image.fromarray(resize_mask(mask, overlay.size)).convert("L")
        # After the blur, a value is below 255 only within `stroke` pixels of the mask's edge.
        edge = inside.filter(ImageFilter.BoxBlur(stroke)).point(lambda value: 255 * (value < 255))
        opacity = edge.point(lambda value: max(value, round(255 * MASK_OPACITY)))
        overlay.paste(COLOURS["subject"], mask=Image.composite(opacity, inside, inside))
    return overlay


def draw_attention_overlay(image: Image.Image, attention: Float32Array) -> Image.Image:
    """Blend `attention` (rows, columns), scaled to its own range, over the greyscale image."""
    from matplotlib import colormaps

    scaled = (attention - attention.min()) / (np.ptp(attention) or 1)
    grid = Image.fromarray(scaled.astype(np.float32))
    values = np.asarray(grid.resize(image.size, Image.Resampling.BICUBIC)).clip(0, 1)
    heat_map = Image.fromarray(colormaps["inferno"](values, bytes=True)).convert("RGB")
    return Image.blend(image.convert("L").convert("RGB"), heat_map, ATTENTION_OPACITY)


def encode_jpeg_url(image: Image.Image, max_bytes: int | None = None) -> str:
    """Return a data URL, at the highest of JPEG_QUALITIES that fits within `max_bytes`."""
    for quality in JPEG_QUALITIES:
        image.save(buffer := io.BytesIO(), "JPEG", quality=quality)
        if max_bytes is None or buffer.tell() <= max_bytes:
            break
    return encode_data_url("image/jpeg", buffer.getvalue())


def encode_data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
