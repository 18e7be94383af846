"""Crops, degradations and text overlays. Every class receives them, so none is evidence."""

import io
import textwrap
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from sgs.data.swaps.compositing import Box

ASPECT_RATIO_SHARES = {16 / 9: 0.4, 400 / 256: 0.35, 4 / 3: 0.1, 1.0: 0.12, 0.8: 0.03}
DEGRADED_SHARE = 0.5
DGM4_HEIGHT = 256
FONT_FILES = (
    "DejaVuSans.ttf",
    "DejaVuSans-Bold.ttf",
    "DejaVuSerif-Bold.ttf",
    "DejaVuSansMono-Bold.ttf",
    "STIXGeneral.ttf",
    "cmss10.ttf",
)
"""Fonts that matplotlib ships, so that every machine renders the same pixels."""
BANNER_COLORS = ((0, 0, 0), (0, 0, 0), (255, 255, 255), (190, 0, 0), (10, 30, 120), (250, 220, 0))


def sample_aspect_crop(size: tuple[int, int], rng: np.random.Generator) -> Box:
    """Return the largest box with a random aspect ratio, near the center of an image of `size`."""
    ratio = rng.choice(list(ASPECT_RATIO_SHARES), p=list(ASPECT_RATIO_SHARES.values()))
    width, height = min(size[0], size[1] * ratio), min(size[1], size[0] / ratio)
    left, top = (
        (size[0] - width) * rng.uniform(0.3, 0.7),
        (size[1] - height) * rng.uniform(0.1, 0.6),
    )
    return int(left), int(top), int(np.ceil(left + width)), int(np.ceil(top + height))


def degrade_image(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """With probability DEGRADED_SHARE, return a small, blurred, noisy or compressed copy."""
    if rng.random() >= DEGRADED_SHARE:
        return image
    height = DGM4_HEIGHT if rng.random() < 0.85 else int(rng.integers(96, DGM4_HEIGHT))
    image = image.resize((max(1, image.width * height // image.height), height))
    if rng.random() < 0.4:
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 2) * height / DGM4_HEIGHT))
    if rng.random() < 0.25:
        noise = rng.standard_normal((height, image.width, 3), np.float32) * rng.uniform(2, 12)
        image = Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))
    if rng.random() < 0.05:
        image = image.convert("L")
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=int(rng.integers(25, 96)))
    return Image.open(stream).convert("RGB")


def overlay_text(
    image: Image.Image, text: str, rng: np.random.Generator
) -> tuple[Image.Image, Box]:
    """Print `text` on a copy of `image`, on a banner or with an outline; also return its box."""
    font_size = max(8, int(image.width * np.exp(rng.uniform(np.log(0.028), np.log(0.075)))))
    font_path = Path(matplotlib.get_data_path(), "fonts/ttf", rng.choice(FONT_FILES))
    font = ImageFont.truetype(font_path, font_size)
    text = text.upper() if rng.random() < 0.3 else text
    line_length = image.width * rng.uniform(0.7, 0.96) * len(text) / max(font.getlength(text), 1)
    text = "\n".join(textwrap.wrap(text, max(1, int(line_length)))[:4])
    image = image.copy()
    draw = ImageDraw.Draw(image, "RGBA")
    _, _, width, height = draw.multiline_textbbox((0, 0), text, font)
    padding = font_size * rng.uniform(0.2, 0.9)
    position = rng.choice([1, 0, rng.random(), rng.uniform(0.8, 1)], p=[0.45, 0.25, 0.15, 0.15])
    top = (image.height - height - 2 * padding) * position
    is_centered, has_banner = rng.random() < 0.5, rng.random() < 0.7
    left = (image.width - width) / 2 if is_centered else padding
    box = [
        left - padding / 2,
        top + padding / 2,
        left + width + padding / 2,
        top + height + padding * 1.5,
    ]
    color = BANNER_COLORS[rng.integers(len(BANNER_COLORS)) if has_banner else 0]
    if has_banner:
        box = [0, top, image.width, top + height + 2 * padding] if rng.random() < 0.8 else box
        draw.rectangle(box, (*color, 255 if rng.random() < 0.6 else int(rng.integers(110, 230))))
    draw.multiline_text(
        (left, top + padding),
        text,
        "black" if sum(color) > 400 else str(rng.choice(["white", "yellow"], p=[0.85, 0.15])),
        font,
        align="center" if is_centered else "left",
        stroke_width=0 if has_banner else int(rng.integers(3)),
        stroke_fill="black",
    )
    x0, y0, x1, y1 = map(round, box)
    return image, (x0, y0, x1, y1)
