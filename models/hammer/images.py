"""HAMMER's image preprocessing. Decoding workers import this, so it does not import torch."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image

if TYPE_CHECKING:
    from torch import Tensor

MEAN = (0.48145466, 0.4578275, 0.40821073)
STD = (0.26862954, 0.26130258, 0.27577711)


def resize_image(image: Image.Image, size: int) -> NDArray[np.uint8]:
    """Return the RGB image resized to (size, size, 3)."""
    # Width first, as Pillow 8 did; the published numbers depend on it.
    image = image.resize((size, image.height), Image.Resampling.BICUBIC)
    return np.array(image.resize((size, size), Image.Resampling.BICUBIC))


def normalize_pixels(pixels: "Tensor") -> "Tensor":
    """Convert uint8 pixels (B, R, R, 3) to the model's input (B, 3, R, R)."""
    scaled = pixels / 255
    mean, std = scaled.new_tensor([MEAN, STD], device="cpu").to(scaled.device, non_blocking=True)
    return scaled.sub(mean).div(std).permute(0, 3, 1, 2)
