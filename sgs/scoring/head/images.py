"""Convert images to a backbone's input."""

from collections.abc import Iterable

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sgs.data.pixels import resize_image


def stack_images(images: Iterable[Image.Image], size: int) -> Tensor:
    return torch.from_numpy(np.stack([resize_image(image, size) for image in images]))


def scale_pixels(pixels: Tensor) -> Tensor:
    """Convert uint8 pixels (B, S, S, 3) to floats (B, 3, S, S) in [-1, 1]."""
    return pixels.permute(0, 3, 1, 2) / 127.5 - 1
