import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from sgs.scoring.head.borders import ContentBoxes, detect_blank_images
from sgs.scoring.head.images import scale_pixels, stack_images


@pytest.mark.parametrize("colour", ["black", "white"])
@pytest.mark.parametrize("border", [(0, 100, 0, 100), (150, 0, 30, 0), (60, 60, 60, 60)])
def test_a_compressed_border_is_trimmed(photos, colour, border):
    photo, stream = photos["coffee"], io.BytesIO()
    ImageOps.expand(photo, border, colour).save(stream, "JPEG", quality=75)
    pixels = stack_images([photo, Image.open(stream)], 224)
    boxes, images = ContentBoxes.detect(pixels), scale_pixels(pixels)
    plain, trimmed = boxes.crop_images(images)
    assert boxes.rows.tolist() == [1]
    assert torch.equal(plain, images[0])
    assert (trimmed - plain).abs().mean() < 0.12 < 0.3 < (images[1] - plain).abs().mean()
    left, top, right, bottom = border
    share = 600 * 400 / (600 + left + right) / (400 + top + bottom)
    restored = boxes.restore_masks(torch.ones(2, 112, 112, dtype=torch.bool))
    assert restored.float().mean((1, 2)).tolist() == pytest.approx([1, share], abs=0.05)
    assert boxes.crop_masks(restored).float().mean() > 0.97


def test_a_plain_background_is_not_a_border():
    y, x = np.indices((224, 224)) - 112
    disc = Image.fromarray(x**2 + y**2 > 60**2).convert("RGB")
    assert not len(ContentBoxes.detect(stack_images([disc], 224)).rows)


def test_blank_images_may_have_fine_noise(photos):
    noise = np.random.default_rng(0).integers(120, 130, (224, 224, 3), dtype=np.uint8)
    dark = photos["camera"].point(lambda value: value // 8)
    pixels = stack_images([Image.new("RGB", (9, 9), "red"), Image.fromarray(noise), dark], 224)
    assert detect_blank_images(scale_pixels(pixels)).tolist() == [True, True, False]
    assert ContentBoxes.detect(pixels).rows.tolist() == []
