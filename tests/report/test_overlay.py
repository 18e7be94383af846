import numpy as np
from PIL import Image, ImageColor

from sgs.report.overlay import COLOURS, draw_attention_overlay, draw_mask_overlay


def test_the_mask_is_scaled_tinted_and_outlined():
    mask = np.zeros((10, 10), dtype=bool)
    mask[:, 5:] = True
    overlay = draw_mask_overlay(Image.new("L", (200, 100), 40), mask)
    assert overlay.getpixel((100, 70)) == ImageColor.getrgb(COLOURS["subject"])
    assert overlay.getpixel((95, 70)) == (40, 40, 40)
    assert 40 < overlay.getpixel((150, 70))[0] < 120


def test_the_input_image_is_not_modified():
    image = Image.new("RGB", (1, 1))
    assert draw_mask_overlay(image, np.ones((4, 4), dtype=bool)) != image
    assert image.getpixel((0, 0)) == (0, 0, 0)


def test_the_attention_overlay_is_brightest_at_the_maximum():
    attention = np.zeros((4, 4), dtype=np.float32)
    image = Image.new("RGB", (80, 40), "grey")
    assert len(draw_attention_overlay(image, attention).getcolors()) == 1
    attention[0, 3] = 1e-6
    brightness = np.asarray(draw_attention_overlay(image, attention).convert("L"))
    y, x = np.unravel_index(brightness.argmax(), brightness.shape)
    assert y < 10 and x >= 60
